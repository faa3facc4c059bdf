"""`Classifier`, the fitted early classifier that `jetsc.fit` returns, and its `Decisions`."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from os import PathLike
from typing import NamedTuple, Self

import jax
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Int, Shaped
from numpy.typing import ArrayLike

from jetsc import pipeline
from jetsc.export import write_onnx
from jetsc.fitted import Fitted
from jetsc.pipeline import Pipeline
from jetsc.series.arrays import as_batch
from jetsc.series.fingerprints import check_new_groups, check_unseen
from jetsc.series.groups import group_names
from jetsc.series.labels import Labels, label_codes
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
    """The early decision on each series, from `Classifier.decide`.

    Attributes:
        label: (cases,) the predicted label.
        time: (cases,) the number of samples seen at the decision.
        confidence: (cases,) the calibrated probability of `label` at that time.
        forced: (cases,) whether the series ended, or reached the horizon, before the rule stopped.
        unfamiliar: (cases,) whether the series is unlike the training data, for example because a
            sensor is stuck. Such a series gets no early decision, except from an `Alarm` rule.
        reason: (cases,) why the series is unfamiliar, such as "flow is stuck", or empty text.
    """

    label: Shaped[np.ndarray, " cases"]
    time: Int[np.ndarray, " cases"]
    confidence: Float[np.ndarray, " cases"]
    forced: Bool[np.ndarray, " cases"]
    unfamiliar: Bool[np.ndarray, " cases"]
    reason: Shaped[np.ndarray, " cases"]


@dataclass(frozen=True, eq=False, kw_only=True)
class Classifier(Fitted):
    """A trained model with its probability calibration and default stopping rule.

    `jetsc.fit` and `jetsc.load` make one. It is immutable, so threads can share it.

    Every method takes series `x` as (cases, time), as (cases, channels, time), or as a list of
    series of any lengths, each (time,) or (channels, time). NaN marks a missing sample, or padding
    at the end of a series. Samples past the `horizon` are not read.

    Attributes:
        classes: (classes,) the labels, in the order of the columns of every probability array.
        priors: (classes,) the frequency of each class in training.
        channel_names: The channels' names, or None if they are known only by position.
        model: The model's settings, including those that were chosen from the training data.
        shape: The numbers of channels and classes, and the horizon.
        held_out: Calibrated probabilities of training series, each scored by a model that was not
            trained on it. Stopping rules are fitted to these.
        policy: The default stopping rule, fitted to `held_out`.

    Examples:
        >>> train, test = jetsc.load_ucr("DemoBellFunnel")
        >>> clf = jetsc.fit(jetsc.CausalRocket(), train.x, train.y)
        >>> clf.prefix_proba(test.x).shape  # (cases, time, classes)
        (180, 64, 3)
        >>> decisions = clf.decide(test.x, jetsc.Threshold(0.9))
        >>> decisions.label[:3].tolist()
        ['cylinder', 'bell', 'funnel']
        >>> bool(decisions.time.mean() < clf.horizon / 2)
        True
    """

    model: Model
    shape: Shape
    held_out: HeldOut = field(repr=False)
    policy: Policy

    def __post_init__(self) -> None:
        # Rules read the classes and priors from `held_out`, but a saved model stores them only
        # once, so they are copied in here.
        held_out = self.held_out._replace(classes=self.classes, priors=self.priors)
        object.__setattr__(self, "held_out", held_out)

    @cached_property
    def network(self) -> Network:
        """The Flax module that `variables` belong to."""
        return self.model.network(self.shape)

    @property
    def pipeline(self) -> Pipeline:
        """The preprocessor, network and calibration, as one JAX pytree."""
        return Pipeline(
            self.network,
            self.variables,
            Preprocessor(self.scaler, self.familiar),
            self.calibration,
            self.priors,
        )

    @property
    def horizon(self) -> int:
        """The length of the longest training series. A decision is forced at this time."""
        return self.shape.horizon

    def scaled(
        self, batch: Float[np.ndarray, "cases channels _"]
    ) -> Float[np.ndarray, "cases channels _"]:
        """Standardise series and fill their gaps, as is done before the network reads them.

        Args:
            batch: (cases, channels, time) raw values.

        Returns:
            (cases, channels, time) scaled values, cut at the horizon.
        """
        return self.pipeline.preprocessor.take(batch[..., : self.horizon], on_host=True)[0]

    def policy_for(self, rule: Rule | None) -> Policy:
        """Fit a stopping rule to the held-out probabilities. The model is not retrained.

        Args:
            rule: A stopping rule or a fitted policy. None uses the classifier's default.

        Returns:
            The fitted rule. Pass it in place of `rule` to avoid fitting it again at each call.
        """
        return self.policy if rule is None else fit_policy(rule, self.held_out)

    def prefix_proba(self, x: ArrayLike) -> Float[np.ndarray, "cases time classes"]:
        """Give the class probabilities of every prefix of each series.

        Args:
            x: The series, in any form that the class's description lists.

        Returns:
            (cases, time, classes), in which row `t - 1` depends on the first `t` samples alone.
                Where no channel is observed, and past the horizon, a row repeats the one before
                it. Rows before the first observed sample hold the `priors`.
        """
        batch = as_batch(x, self.shape.channels)
        proba = np.empty((len(batch), batch.shape[-1], self.shape.classes), np.float32)
        for chunk in self.score_chunks(batch):
            proba[chunk.rows, : self.horizon] = chunk.proba
            proba[chunk.rows, self.horizon :] = chunk.proba[:, -1:]
        return proba

    def predict_proba(self, x: ArrayLike) -> Float[np.ndarray, "cases classes"]:
        """Give the class probabilities of each whole series, with no early stopping.

        Args:
            x: The series, in any form that the class's description lists.

        Returns:
            (cases, classes), the last row of `prefix_proba`.
        """
        return np.concatenate([chunk.proba[:, -1].copy() for chunk in self.score_chunks(x)])

    def predict(self, x: ArrayLike) -> Shaped[np.ndarray, " cases"]:
        """Give the most probable label of each whole series, with no early stopping.

        Args:
            x: The series, in any form that the class's description lists.

        Returns:
            (cases,) labels from `classes`.
        """
        return self.classes[self.predict_proba(x).argmax(axis=-1)]

    def decide(self, x: ArrayLike, rule: Rule | None = None) -> Decisions:
        """Classify each series as early as a stopping rule allows.

        Args:
            x: The series, in any form that the class's description lists.
            rule: A stopping rule or a fitted policy. None uses the classifier's default.

        Returns:
            The label, the time and the confidence of each decision, as arrays (cases,).
        """
        policy, batch = self.policy_for(rule), as_batch(x, self.shape.channels, whole=True)
        stop = pipeline.decide_on_host(self.pipeline, policy, batch)
        return Decisions(
            label=self.classes[stop.answer],
            time=stop.time,
            confidence=stop.confidence,
            forced=stop.forced,
            unfamiliar=stop.doubt > 0,
            reason=self.reasons(stop.doubt),
        )

    def score_chunks(self, x: ArrayLike) -> Iterator[Scored]:
        """Compute `prefix_proba` a few series at a time, for sets too large to score at once.

        Args:
            x: The series, in any form that the class's description lists.

        Returns:
            An iterator over chunks. Each has `rows`, a slice of the series in `x`, and their
                `proba` (rows, time, classes) up to the horizon.
        """
        return pipeline.score_chunks(self.pipeline, as_batch(x, self.shape.channels))

    def scores(self, x: ArrayLike, y: Labels) -> HeldOut:
        """Score labelled series in the form that `jetsc.evaluate_scores` takes.

        Args:
            x: The series, in any form that the class's description lists.
            y: (cases,) labels. One that is not in `classes` gets the code -1.

        Returns:
            The probabilities (cases, horizon, classes) with their labels, like `held_out`.
        """
        batch = as_batch(x, self.shape.channels)
        codes, lengths = label_codes(self.classes, y, len(batch)), self.scaler.lengths(batch)
        proba, times = self.prefix_proba(batch[..., : self.horizon]), np.arange(1, self.horizon + 1)
        return self.held_out.of_new_series(times[: proba.shape[1]], proba, codes, lengths).at(times)

    def as_function(self) -> Callable[[ArrayLike], Float[Array, "cases time classes"]]:
        """Give `prefix_proba` as a pure JAX function, for `jit`, `vmap` and `grad`.

        Returns:
            A function from one array of raw series, (cases, time) or (cases, channels, time), to
                probabilities (cases, time, classes).
        """
        return partial(pipeline.prefix_proba, self.pipeline)

    def as_decider(self, rule: Rule | None = None) -> Callable[[ArrayLike], Stop]:
        """Give `decide` as a pure JAX function, for `jit` and `vmap`.

        Args:
            rule: A stopping rule or a fitted policy. None uses the classifier's default.

        Returns:
            A function from one array of raw series, (cases, time) or (cases, channels, time), to
                a named tuple of arrays (cases,). These are `answer` (an index into `classes`),
                `time`, `confidence`, `forced`, and `doubt` (a fault code, which is positive for
                an unfamiliar series).
        """
        return partial(pipeline.decide, self.pipeline, self.policy_for(rule))

    def as_stepper(self, rule: Rule | None = None) -> Stepper:
        """Give streaming inference as two pure JAX functions, for `jit` and `lax.scan`.

        Args:
            rule: A stopping rule or a fitted policy. None uses the classifier's default.

        Returns:
            An object whose `start(cases)` gives the initial state. Its `step(state, sample)` takes
                a raw sample (cases, channels), and gives the next state and each stream's status.
        """
        variables, policy = jax.device_put((self.variables, self.policy_for(rule)))
        return Stepper(replace(self.pipeline, variables=variables), policy)

    def with_rule(self, rule: Rule) -> Self:
        """Give a copy of this classifier with another default rule. The model is not retrained.

        Args:
            rule: A stopping rule or a fitted policy.
        """
        return replace(self, policy=self.policy_for(rule))

    def expected(self, rule: Rule | None = None) -> Expectation:
        """Estimate the accuracy and earliness on new series, from the held-out training series.

        Args:
            rule: A stopping rule or a fitted policy. None uses the classifier's default.

        Returns:
            The estimates, overall and by class, with 90% intervals for accuracy and recall.
        """
        return expected_outcome(self.policy_for(rule), self.held_out)

    def certify(
        self, guarantee: Rule, x: ArrayLike, y: Labels, *, groups: ArrayLike | None = None
    ) -> Policy:
        """Find the earliest policy that keeps a statistical guarantee, using new labelled series.

        Args:
            guarantee: A `jetsc.Guarantee` or a `jetsc.Alarm`.
            x: Series that were not given to `fit`.
            y: (cases,) their labels.
            groups: (cases,) the subject or machine of each series. The guarantee is then about new
                groups, so none of these may have been in training.

        Returns:
            A policy, to pass as the `rule` of other methods.

        Raises:
            ValueError: If the series or their groups were used in training.
        """
        check_rule_kind(guarantee)
        batch = as_batch(x, self.shape.channels)
        codes = label_codes(self.classes, y, len(batch))
        check_unseen(batch, self.seen)
        names = group_names(groups, len(batch))
        check_new_groups(names, self.seen_groups)
        # Copies of a series are not independent evidence, so they count as one group.
        group_codes = with_copies(self.scaled(batch), codes, names)
        fresh = Fresh(self.score_chunks(batch), codes, group_codes)
        policy = guarantee.certify(fresh, self.held_out)
        return policy.noting(rule=guarantee, certified=True)

    def streams(self, rule: Rule | None = None) -> Streams:
        """Open an empty set of live streams, which are classified as their samples arrive.

        Args:
            rule: A stopping rule or a fitted policy. None uses the classifier's default.
        """
        return Streams(self, rule)

    def save(self, path: str | PathLike[str]) -> None:
        """Save the classifier as a folder that `jetsc.load` reads.

        Args:
            path: A new or empty folder, or one that holds a saved model, which is then replaced
                atomically.

        Raises:
            FileExistsError: If `path` holds anything but a model.
        """
        write_model(self, path)

    def export(self, path: str | PathLike[str], rule: Rule | None = None) -> None:
        """Export one stream's step, from raw sample to decision, as an ONNX file.

        The file runs in onnxruntime, without JAX or jetsc. Writing it needs the `export` extra.

        Args:
            path: A file name that ends in `.onnx`. An existing file is replaced.
            rule: The stopping rule to build into the file. None uses the classifier's default.
        """
        write_onnx(self, self.as_stepper(rule), path, horizon=self.horizon)
