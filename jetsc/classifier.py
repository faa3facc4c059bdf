"""The fitted classifier that a user holds, and `fit`, which makes one."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from os import PathLike
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import numpy as np

from jetsc import stopping
from jetsc.models import Model, Network, Shape
from jetsc.models.base import Variables
from jetsc.series.arrays import as_batch, series_lengths
from jetsc.series.fingerprints import check_unseen, fingerprints
from jetsc.series.labels import label_codes
from jetsc.stopping import Calibration, Expectation, Guarantee, HeldOut, Policy, Rule, Scored
from jetsc.training.blas import one_blas_thread
from jetsc.training.fitting import train
from jetsc.training.preparation import check_model, check_rule, check_seeds, prepare, progress_bar
from jetsc.training.scaling import Normalisation, Scaler, latest_present
from jetsc.training.scoring import chunk_size, logit_chunks

if TYPE_CHECKING:
    from jetsc.streaming import Streams

_CHUNK_PROBABILITIES = 2_000_000


class Decisions(NamedTuple):
    """For each series (cases,): the answer, the samples seen, and the answer's probability.

    `forced` marks series that ended, or reached the horizon, before the rule was satisfied.
    """

    label: np.ndarray
    time: np.ndarray
    confidence: np.ndarray
    forced: np.ndarray


@dataclass(frozen=True, eq=False)
class Classifier:
    """A fitted model with its calibration and default stopping rule. It never changes.

    Every `x` is (cases, time), (cases, channels, time) or a list of series of any lengths. NaN is
    a missing sample, or padding at the end. Samples past the `horizon` are not read.
    """

    model: Model
    shape: Shape
    classes: np.ndarray
    priors: np.ndarray = field(repr=False)
    scaler: Scaler = field(repr=False)
    variables: Variables = field(repr=False)
    calibration: Calibration = field(repr=False)
    held_out: HeldOut = field(repr=False)
    policy: Policy
    seen: np.ndarray = field(repr=False)  # Fingerprints of the training series.
    channel_names: tuple[str, ...] | None = None

    @cached_property
    def network(self) -> Network:
        return self.model.network(self.shape)

    @property
    def horizon(self) -> int:
        """The longest training length, at which a decision is forced."""
        return self.shape.horizon

    def prefix_proba(self, x: Any) -> np.ndarray:
        """(cases, time, classes): row `t - 1` is the answer for the first `t` samples alone."""
        batch = as_batch(x, self.shape.channels)
        proba = np.empty((len(batch), batch.shape[-1], self.shape.classes), np.float32)
        for chunk in self.score_chunks(batch):
            proba[chunk.rows, : self.horizon] = chunk.proba
            proba[chunk.rows, self.horizon :] = chunk.proba[:, -1:]
        return proba

    def predict_proba(self, x: Any) -> np.ndarray:
        """(cases, classes), from all that was observed."""
        return np.concatenate([chunk.proba[:, -1].copy() for chunk in self.score_chunks(x)])

    def predict(self, x: Any) -> np.ndarray:
        """The likeliest labels (cases,), from all that was observed."""
        return self.classes[self.predict_proba(x).argmax(axis=-1)]

    def decide(self, x: Any, rule: Rule | Policy | None = None) -> Decisions:
        """Stop each series as early as `rule` allows; None is this classifier's own rule."""
        policy, parts = self.policy_for(rule), []
        for _, proba, observed, lengths in self.score_chunks(x):
            time, forced = stopping.first_stop(policy, proba, observed, lengths, self.horizon)
            cases = np.arange(len(time))
            at_stop = proba[cases, np.maximum(time, 1) - 1]
            codes = policy.choose(at_stop)
            parts.append((self.classes[codes], time, at_stop[cases, codes], forced))
        return Decisions(*map(np.concatenate, zip(*parts, strict=True)))

    def score_chunks(self, x: Any) -> Iterator[Scored]:
        """`prefix_proba` up to the horizon, a few rows at a time, in bounded memory."""
        batch = as_batch(x, self.shape.channels)
        variables, size = jax.device_put(self.variables), chunk_size(self.network)
        width = self.horizon * max(self.shape.classes, self.shape.channels)
        size *= max(1, _CHUNK_PROBABILITIES // (size * width))
        for start in range(0, len(batch), size):
            series = batch[start : start + size]
            within = series[..., : self.horizon]
            observed = ~np.isnan(within).all(axis=1)
            times = np.arange(1, within.shape[-1] + 1)
            chunks = logit_chunks(self.network, variables, self.scaler.transform(within))
            proba = np.concatenate([self.calibration.apply(part, times) for _, part in chunks])
            if not observed.all():
                proba[~observed[:, 0], 0] = self.priors
                proba = proba[np.arange(len(proba))[:, None], latest_present(observed)]
            yield Scored(slice(start, start + len(series)), proba, observed, series_lengths(series))

    def policy_for(self, rule: Rule | Policy | None) -> Policy:
        """`rule` fitted to the held-out probabilities, with no retraining."""
        return self.policy if rule is None else stopping.fit_policy(rule, self.held_out)

    def with_rule(self, rule: Rule | Policy) -> "Classifier":
        """A copy whose own rule is `rule`."""
        return replace(self, policy=self.policy_for(rule))

    def expected(self, rule: Rule | Policy | None = None) -> Expectation:
        """The accuracy and earliness to expect on new series, from held-out training series."""
        return stopping.expected_outcome(self.policy_for(rule), self.held_out)

    def certify(self, guarantee: Guarantee, x: Any, y: Any) -> Policy:
        """The earliest threshold that keeps `guarantee`, from series that `fit` has not seen."""
        batch = as_batch(x, self.shape.channels)
        codes = label_codes(self.classes, y, len(batch))
        check_unseen(batch, self.seen)
        return stopping.certify(guarantee, self.score_chunks(batch), codes, self.horizon)

    def streams(self, rule: Rule | Policy | None = None) -> "Streams":
        """A new, empty set of live streams."""
        from jetsc.streaming import Streams

        return Streams(self, rule)

    def save(self, path: str | PathLike[str]) -> None:
        """Write a folder that `jetsc.load` reads. Only an earlier model is ever replaced."""
        from jetsc.storage.models import save

        save(self, path)


def fit(
    model: Model,
    x: Any,
    y: Any,
    *,
    seed: int = 0,
    normalise: Normalisation = "global",
    rule: Rule | None = None,
    progress: bool = False,
    devices: Sequence[Any] | None = None,
) -> Classifier:
    """Train `model`, then calibrate it and fit its stopping rule on held-out training series.

    Args:
        model: Such as `CausalRocket()`, `EAConvNet()`, `SINN()` or `Ensemble()`.
        x: (cases, time), (cases, channels, time) or a list of series of any lengths.
        y: (cases,) labels, numbers or text.
        normalise: "global" standardises each channel by the training set. "running" uses each
            series' own past, so that its offset and gain change no decision.
        rule: The default stopping rule; None aims for the best harmonic mean.
        progress: Show a bar on standard error.
        devices: The JAX devices to use; by default, all local ones.
    """
    (classifier,) = fit_seeds(
        model, x, y, [seed], normalise=normalise, rule=rule, progress=progress, devices=devices
    )
    return classifier


@one_blas_thread()
def fit_seeds(
    model: Model,
    x: Any,
    y: Any,
    seeds: Sequence[int],
    *,
    normalise: Normalisation = "global",
    rule: Rule | None = None,
    progress: bool = False,
    devices: Sequence[Any] | None = None,
) -> list[Classifier]:
    """`fit` for each of `seeds`, sharded across `devices`."""
    check_model(model)
    seeds, devices = check_seeds(seeds), devices or jax.local_devices()
    batch = as_batch(x)
    data, shape, classes, scaler = prepare(batch, y, normalise)
    check_rule(rule, shape)
    priors = (np.bincount(data.codes) / len(data.codes)).astype(np.float32)
    with progress_bar(type(model).__name__, progress) as advance, jax.default_device(devices[0]):
        fits = train(model, shape, data, seeds, devices, advance)

    classifiers, seen = [], fingerprints(batch)
    for settled, variables, logits, _ in fits:
        # Of the shortest series, so that no series that has ended counts as barely seen.
        guess = settled.usual_sharpness(logits.times / data.lengths.min())
        calibration, held_out = stopping.fit_calibration(logits, priors, guess)
        policy = stopping.fit_policy(rule, held_out)
        parts = (priors, scaler, variables, calibration, held_out, policy, seen)
        classifiers.append(Classifier(settled, shape, classes, *parts))
    return classifiers
