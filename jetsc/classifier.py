"""The classifier that a user holds."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from os import PathLike
from typing import Any, NamedTuple, Self

import jax
import numpy as np
from jax import Array

from jetsc import pipeline
from jetsc.export import write_onnx
from jetsc.fitted import Fitted
from jetsc.pipeline import Pipeline
from jetsc.series.arrays import as_batch
from jetsc.series.fingerprints import check_new_groups, check_unseen
from jetsc.series.groups import group_names
from jetsc.series.labels import label_codes
from jetsc.series.scores import Fresh, HeldOut, Scored
from jetsc.stopping.expectation import Expectation, expected_outcome
from jetsc.stopping.policy import Policy, Rule, Stop, check_rule_kind, fit_policy
from jetsc.storage.models import write_model
from jetsc.streaming.step import Stepper
from jetsc.streaming.streams import Streams
from jetsc.training.model import Model
from jetsc.training.network import Network, Shape
from jetsc.training.preparation import with_copies
from jetsc.training.preprocessor import Preprocessor


class Decisions(NamedTuple):
    """For each series (cases,): the answer, the samples seen, and the answer's probability.

    `forced` marks series that ended, or reached the horizon, before the rule was satisfied.
    `unfamiliar` marks those unlike the training series, which get no early answer but an alarm;
    `reason` then says which channel is at fault, and how.
    """

    label: np.ndarray
    time: np.ndarray
    confidence: np.ndarray
    forced: np.ndarray
    unfamiliar: np.ndarray
    reason: np.ndarray


@dataclass(frozen=True, eq=False, kw_only=True)
class Classifier(Fitted):
    """A fitted model with its calibration and default stopping rule. It never changes.

    Every `x` is (cases, time), (cases, channels, time) or a list of series of any lengths. NaN is
    a missing sample, or padding at the end. Samples past the `horizon` are not read.
    """

    model: Model
    shape: Shape
    held_out: HeldOut = field(repr=False)
    policy: Policy

    def __post_init__(self) -> None:
        # Rules need the classes and priors too, which a saved model stores only once.
        held_out = self.held_out._replace(classes=self.classes, priors=self.priors)
        object.__setattr__(self, "held_out", held_out)

    @cached_property
    def network(self) -> Network:
        return self.model.network(self.shape)

    @property
    def pipeline(self) -> Pipeline:
        return Pipeline(
            self.network,
            self.variables,
            Preprocessor(self.scaler, self.familiar),
            self.calibration,
            self.priors,
        )

    @property
    def horizon(self) -> int:
        """The longest training length, at which a decision is forced."""
        return self.shape.horizon

    @property
    def evidence(self) -> HeldOut:
        """What a rule is fitted to."""
        return self.held_out

    def scaled(self, batch: np.ndarray) -> np.ndarray:
        """Raw series (cases, channels, time) as the network reads them, up to the horizon."""
        return self.pipeline.preprocessor.take(batch[..., : self.horizon], on_host=True)[0]

    def policy_for(self, rule: Rule | None) -> Policy:
        """`rule` fitted to the held-out probabilities, with no retraining; None is its own."""
        return self.policy if rule is None else fit_policy(rule, self.evidence)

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

    def decide(self, x: Any, rule: Rule | None = None) -> Decisions:
        """Stop each series as early as `rule` allows; None is this classifier's own rule."""
        policy, batch = self.policy_for(rule), as_batch(x, self.shape.channels, whole=True)
        stop = pipeline.decide_on_host(self.pipeline, policy, batch)
        return Decisions(
            self.classes[stop.answer],
            stop.time,
            stop.confidence,
            stop.forced,
            stop.doubt > 0,
            self.reasons(stop.doubt),
        )

    def score_chunks(self, x: Any) -> Iterator[Scored]:
        """`prefix_proba` up to the horizon, a few rows at a time, in bounded memory."""
        return pipeline.score_chunks(self.pipeline, as_batch(x, self.shape.channels))

    def scores(self, x: Any, y: Any) -> HeldOut:
        """Probabilities at every sample up to the horizon, with labels `y` (cases,).

        They have the form of `held_out`, for `evaluate_scores`. An unknown label has the code -1.
        """
        batch = as_batch(x, self.shape.channels)
        codes, lengths = label_codes(self.classes, y, len(batch)), self.scaler.lengths(batch)
        proba, times = self.prefix_proba(batch[..., : self.horizon]), np.arange(1, self.horizon + 1)
        return self.held_out.of_new_series(times[: proba.shape[1]], proba, codes, lengths).at(times)

    def as_function(self) -> Callable[[Any], Array]:
        """`prefix_proba` as a pure JAX function of an array, for `jit`, `vmap` and `grad`."""
        return partial(pipeline.prefix_proba, self.pipeline)

    def as_decider(self, rule: Rule | None = None) -> Callable[[Any], Stop]:
        """`decide` as a pure JAX function. Its `answer` is a position in `classes`."""
        return partial(pipeline.decide, self.pipeline, self.policy_for(rule))

    def as_stepper(self, rule: Rule | None = None) -> Stepper:
        """Streams as two pure JAX functions: `start(cases)`, and `step(state, sample)`."""
        variables, policy = jax.device_put((self.variables, self.policy_for(rule)))
        return Stepper(replace(self.pipeline, variables=variables), policy)

    def with_rule(self, rule: Rule) -> Self:
        """A copy whose own rule is `rule`."""
        return replace(self, policy=self.policy_for(rule))

    def expected(self, rule: Rule | None = None) -> Expectation:
        """The accuracy and earliness to expect on new series, from held-out training series."""
        return expected_outcome(self.policy_for(rule), self.evidence)

    def certify(self, guarantee: Rule, x: Any, y: Any, *, groups: Any = None) -> Policy:
        """The earliest policy that keeps `guarantee`, from series that `fit` has not seen.

        With `groups` (cases,), the promise is about new groups, and none may have been in training.
        """
        check_rule_kind(guarantee)
        batch = as_batch(x, self.shape.channels)
        codes = label_codes(self.classes, y, len(batch))
        check_unseen(batch, self.seen)
        names = group_names(groups, len(batch))
        check_new_groups(names, self.seen_groups)
        alike = with_copies(self.scaled(batch), codes, names)
        policy = guarantee.certify(Fresh(self.score_chunks(batch), codes, alike), self.evidence)
        return policy.noting(rule=guarantee, certified=True)

    def streams(self, rule: Rule | None = None) -> Streams:
        """A new, empty set of live streams."""
        return Streams(self, rule)

    def save(self, path: str | PathLike[str]) -> None:
        """Write a folder that `jetsc.load` reads. Only an earlier model is ever replaced."""
        write_model(self, path)

    def export(self, path: str | PathLike[str], rule: Rule | None = None) -> None:
        """Write a stream's whole step as one ONNX file, which runs without JAX or jetsc."""
        write_onnx(self, self.as_stepper(rule), path, horizon=self.horizon)
