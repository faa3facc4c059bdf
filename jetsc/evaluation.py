"""`evaluate` and its variants, which measure accuracy and earliness on labelled series.

Each chunk of series is reduced to a small summary as soon as it is scored, so the probabilities of
every prefix of a large test set are never in memory at once.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int, Shaped
from numpy.typing import ArrayLike

from jetsc.classifier import Classifier
from jetsc.metrics import (
    PREFIXES,
    Curve,
    average_cost,
    curve_area,
    fraction_seen,
    harmonic_mean,
    prefix_times,
)
from jetsc.ops.blocks import join, take
from jetsc.pipeline import reduce_chunks
from jetsc.series.arrays import as_batch
from jetsc.series.labels import Labels, label_codes
from jetsc.series.namespace import namespace
from jetsc.series.scores import HeldOut, Scored
from jetsc.stopping.costs import CostRule, ExponentialDelay
from jetsc.stopping.expectation import Expectation, expected_outcome
from jetsc.stopping.policy import Policy, Rule, check_answers, decide_chunk, fit_policy
from jetsc.stopping.thresholds import threshold_stops

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# The confidence thresholds of the threshold curve, from "stop at once" to "never stop". They are
# evenly spaced in probability up to 0.9, and in log odds above it.
CURVE_THRESHOLDS = np.concatenate(
    [np.arange(45) / 50, 1 / (1 + np.exp(-np.arange(2.2, 14, 0.4))), [np.inf]]
)


class AlarmMeasures(NamedTuple):
    """The results of an `Alarm` rule. A measure is NaN if there are no series to average over.

    Attributes:
        recall: The fraction of the alarm class's series that raised the alarm.
        false_alarms: The fraction of the other series that raised it.
        time: The mean number of samples seen at a true alarm.
        earliness: The mean fraction of the series seen at a true alarm.
    """

    recall: float
    false_alarms: float
    time: float
    earliness: float


@dataclass(frozen=True, eq=False)
class Evaluation:
    """A classifier's results on labelled series under one stopping rule, from `evaluate`.

    The two curves, their areas and `full_error` describe the model alone, whatever the rule.

    Attributes:
        accuracy: The fraction of early decisions that were correct.
        earliness: The mean fraction of a series seen at its decision. Lower is earlier.
        harmonic_mean: The harmonic mean of `accuracy` and `1 - earliness`.
        full_error: The error rate on whole series, with no early stopping.
        prefix_auc: The mean accuracy along `prefix_curve`.
        threshold_auc: The area under `threshold_curve`.
        normalise: The classifier's normalisation, "global" or "running". It is "unknown" in the
            result of `evaluate_scores`.
        majority_accuracy: The accuracy of always predicting the commonest training class.
        estimate: The function that computes `expected` on first use.
        policy: The fitted stopping rule that made the decisions.
        prefix_curve: The accuracy after 5%, 10% and so on to 100% of each series.
        threshold_curve: The earliness and accuracy of stopping at a confidence threshold, for
            thresholds from "stop at once" to "never stop".
        classes: (classes,) the labels. A class's code is its index in this array.
        true_codes: (cases,) the code of each true label, or -1 if it is not in `classes`.
        decision_codes: (cases,) the code of each predicted label.
        decision_times: (cases,) the number of samples seen at each decision.
        forced: (cases,) as in `Decisions`.
        confidence: (cases,) as in `Decisions`.
        unfamiliar: (cases,) as in `Decisions`.
        reason: (cases,) as in `Decisions`.
        lengths: (cases,) the length of each series, without padding.
        final_proba: (cases, classes) the probabilities of the whole series.
    """

    accuracy: float
    earliness: float
    harmonic_mean: float
    full_error: float
    prefix_auc: float
    threshold_auc: float
    normalise: str
    majority_accuracy: float
    estimate: Callable[[], Expectation] = field(repr=False)
    policy: Policy = field(repr=False)
    prefix_curve: Curve = field(repr=False)
    threshold_curve: Curve = field(repr=False)
    classes: Shaped[np.ndarray, " classes"] = field(repr=False)
    true_codes: Int[np.ndarray, " cases"] = field(repr=False)
    decision_codes: Int[np.ndarray, " cases"] = field(repr=False)
    decision_times: Int[np.ndarray, " cases"] = field(repr=False)
    forced: Bool[np.ndarray, " cases"] = field(repr=False)
    confidence: Float[np.ndarray, " cases"] = field(repr=False)
    unfamiliar: Bool[np.ndarray, " cases"] = field(repr=False)
    reason: Shaped[np.ndarray, " cases"] = field(repr=False)
    lengths: Int[np.ndarray, " cases"] = field(repr=False)
    final_proba: Float[np.ndarray, "cases classes"] = field(repr=False)

    def plot(self) -> "Figure":
        """Draw both curves with this rule's result, and a histogram of the decision times."""
        from jetsc.plots import plot_evaluation

        return plot_evaluation(self)

    @cached_property
    def expected(self) -> Expectation:
        """The results that the held-out training series predicted for this rule."""
        return self.estimate()

    def cost(
        self,
        alpha: float | None = None,
        costs: Sequence[Sequence[float]] | np.ndarray | None = None,
        delay: float | Sequence[float] | ExponentialDelay | None = None,
    ) -> float:
        """Give the mean cost of the decisions.

        With `alpha` alone, this is `alpha * error + (1 - alpha) * earliness`. The arguments combine
        as they do in `jetsc.CostRule`.

        Args:
            alpha: The weight of errors against delay, from 0 to 1. Without it, `costs` and `delay`
                are both needed, and are added unweighted.
            costs: (classes, classes) the cost of each true class (row) and prediction (column).
            delay: The cost of waiting, as in `jetsc.CostRule`.
        """
        if alpha is not None and costs is None and delay is None:
            return average_cost(self.accuracy, self.earliness, alpha)
        rule = CostRule(alpha, costs, delay)
        rule.check_classes(len(self.classes))
        return rule.cost(self.true_codes, self.decision_codes, self._fraction_seen)

    @property
    def confusion(self) -> Int[np.ndarray, "classes classes"]:
        """The confusion matrix, with a row for each true class and a column for each prediction.

        Series whose label is not in `classes` are left out.
        """
        count, known = len(self.classes), self.true_codes >= 0
        cells = (self.true_codes * count + self.decision_codes)[known]
        return np.bincount(cells, minlength=count**2).reshape(count, count)

    @property
    def recall(self) -> Float[np.ndarray, " classes"]:
        """The recall of each class, or NaN for a class with no series."""
        return self._mean_by_class(self.decision_codes == self.true_codes)

    @property
    def full_recall(self) -> Float[np.ndarray, " classes"]:
        """The recall of each class on whole series, with no early stopping."""
        return self._mean_by_class(self.final_proba.argmax(axis=-1) == self.true_codes)

    @property
    def balanced_accuracy(self) -> float:
        """The mean recall of the classes that have series."""
        return float(np.nanmean(self.recall))

    @property
    def class_earliness(self) -> Float[np.ndarray, " classes"]:
        """The mean earliness within each true class, or NaN for a class with no series."""
        return self._mean_by_class(self._fraction_seen)

    @property
    def rule_cost(self) -> float | None:
        """The mean cost as the rule defines it, or None if the rule defines no cost."""
        return self._rule.cost(self.true_codes, self.decision_codes, self._fraction_seen)

    @property
    def alarm(self) -> AlarmMeasures | None:
        """The recall, false alarm rate and timing of an `Alarm` rule, or None for other rules."""
        if (code := self._rule.watched_class(self.classes)) is None:
            return None
        raised, is_alarm_class = self.decision_codes == code, self.true_codes == code
        parts = (
            raised[is_alarm_class],
            raised[~is_alarm_class],
            self.decision_times[raised & is_alarm_class],
            self._fraction_seen[raised & is_alarm_class],
        )
        return AlarmMeasures(*(float(part.mean()) if len(part) else np.nan for part in parts))

    @property
    def _rule(self) -> Rule:
        return self.policy.rule or self.policy

    @property
    def _fraction_seen(self) -> np.ndarray:
        return fraction_seen(self.decision_times, self.lengths)

    def _mean_by_class(self, values: np.ndarray) -> np.ndarray:
        known = self.true_codes >= 0
        codes, count = self.true_codes[known], len(self.classes)
        cases = np.bincount(codes, minlength=count)
        return np.bincount(codes, values[known], count) / np.where(cases, cases, np.nan)


class _Summary(NamedTuple):
    """What an evaluation needs of each series, so that its other probabilities can be dropped."""

    lengths: Int[np.ndarray, " cases"]
    proba: Float[np.ndarray, "cases times classes"]  # At the kept times, which end at the horizon.
    prefix_correct: Bool[np.ndarray, "cases prefixes"]
    threshold_correct: Bool[np.ndarray, "cases thresholds"]
    threshold_times: Int[np.ndarray, "cases thresholds"]
    codes: Int[np.ndarray, "cases rules"]
    times: Int[np.ndarray, "cases rules"]
    forced: Bool[np.ndarray, "cases rules"]
    confidence: Float[np.ndarray, "cases rules"]
    fault_codes: Int[np.ndarray, "cases rules"]


def evaluate(clf: Classifier, x: ArrayLike, y: Labels, rule: Rule | None = None) -> Evaluation:
    """Measure a classifier's accuracy and earliness on labelled series.

    Args:
        clf: The fitted classifier.
        x: (cases, time), (cases, channels, time), or a list of series of any lengths.
        y: (cases,) the true labels. One that the classifier does not know counts as an error.
        rule: A stopping rule or a fitted policy. None uses the classifier's default.

    Returns:
        The overall measures, the measures by class, and the decision on each series.

    Examples:
        >>> train, test = jetsc.load_ucr("DemoBellFunnel")
        >>> clf = jetsc.fit(jetsc.CausalRocket(), train.x, train.y)
        >>> result = jetsc.evaluate(clf, test.x, test.y)
        >>> result.accuracy > 0.9, result.earliness < 0.6
        (True, True)
        >>> result.confusion.shape
        (3, 3)
    """
    return evaluate_rules(clf, x, y, [rule])[0]


def evaluate_rules(
    clf: Classifier, x: ArrayLike, y: Labels, rules: Iterable[Rule | None]
) -> list[Evaluation]:
    """Evaluate several stopping rules, running the model over the series only once.

    Args:
        clf: The fitted classifier.
        x: (cases, time), (cases, channels, time), or a list of series of any lengths.
        y: (cases,) the true labels.
        rules: Stopping rules or fitted policies. None stands for the classifier's default.

    Returns:
        What `evaluate` gives for each rule, in order.
    """
    rules = list(rules)
    return evaluate_and_score(clf, x, y, rules, np.array([clf.horizon]))[0] if rules else []


def evaluate_and_score(
    clf: Classifier, x: ArrayLike, y: Labels, rules: Sequence[Rule | None], times: np.ndarray
) -> tuple[list[Evaluation], HeldOut]:
    """`evaluate_rules`, and from the same pass the probabilities at `times`.

    `times` (times,) must increase to the horizon.
    """
    batch = as_batch(x, clf.shape.channels)
    truth = label_codes(clf.classes, y, len(batch))
    policies, lengths = [clf.policy_for(rule) for rule in rules], clf.scaler.lengths(batch)
    by_series = truth, prefix_times(lengths)
    summary = reduce_chunks(clf.pipeline, batch, _summarise, by_series, (policies, times))
    evaluations = [
        _evaluation(clf.held_out, truth, summary, policy, index, clf.scaler.kind, clf.reasons)
        for index, policy in enumerate(policies)
    ]
    return evaluations, clf.held_out.of_new_series(times, summary.proba, truth, lengths)


def evaluate_scores(rule: Rule, held: HeldOut, test: HeldOut) -> Evaluation:
    """Evaluate a stopping rule on the probabilities of any classifier, from jetsc or elsewhere.

    Args:
        rule: The stopping rule.
        held: The probabilities to fit the rule to, from `HeldOut.from_proba` or
            `Classifier.held_out`.
        test: The probabilities to evaluate it on, from `HeldOut.from_proba` or
            `Classifier.scores`. They must have the same classes as `held`.

    Returns:
        The same measures as `evaluate` gives.

    Examples:
        >>> rising = np.linspace(0.5, 1, 6)  # The probability of the true class at each time.
        >>> proba = np.stack([rising, 1 - rising], axis=-1)
        >>> scores = jetsc.HeldOut.from_proba([proba, proba[:, ::-1]], ["a", "b"])
        >>> jetsc.evaluate_scores(jetsc.Threshold(0.75), scores, scores).decision_times.tolist()
        [4, 4]
    """
    _check_compatible(held, test)
    policy = fit_policy(rule, held)
    if test.horizon > held.horizon:
        test = test.at(held.times)
    by_series, summaries = (test.codes, prefix_times(test.lengths)), []
    for chunk in test._replace(priors=held.priors).chunks():
        summaries.append(
            _summarise(chunk, take(by_series, chunk.rows), ([policy], test.times[-1:]))
        )
    no_reasons = partial(np.zeros_like, dtype=str)
    return _evaluation(held, test.codes, join(summaries), policy, 0, "unknown", no_reasons)


def _check_compatible(held: HeldOut, test: HeldOut) -> None:
    for name, part in {"held": held, "test": test}.items():
        if not isinstance(part, HeldOut) or part.classes is None or part.priors is None:
            raise ValueError(f"{name} must come from HeldOut.from_proba, or from a classifier")
    if not test.cases or (held.codes < 0).any():
        raise ValueError("test must have some series, and held no label that is not in its classes")
    if list(held.classes) != list(test.classes):
        raise ValueError(
            f"held has the classes {held.classes}, but test has {test.classes}: "
            "give both the same labels, and the same classes="
        )
    # If both have a row for every sample, their horizons may differ with their longest series.
    is_dense = all(len(part.times) == part.horizon for part in (held, test))
    if held.horizon != test.horizon and not is_dense:
        raise ValueError(
            f"the times of held end at {held.horizon}, but those of test at {test.horizon}: "
            "give both the same times="
        )


def _summarise(
    chunk: Scored, by_series: tuple[np.ndarray, np.ndarray], shared: tuple[list[Policy], np.ndarray]
) -> _Summary:
    """Reduce a chunk of scored series. It runs on NumPy arrays, and also under `jit`.

    `by_series` holds each series' true class code and its times on the prefix curve. `shared` holds
    the policies to apply and the times at which to keep the probabilities.
    """
    (truth, prefixes), (policies, kept_times) = by_series, shared
    proba, xp, horizon = chunk.proba, namespace(chunk.proba), kept_times[-1]
    correct = proba.argmax(axis=-1) == truth[:, None]

    def after(times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The index of each series' row after `times` samples, or of its last row."""
        return np.arange(len(proba))[:, None], xp.clip(times, 1, proba.shape[1]) - 1

    stops = [decide_chunk(policy, chunk, horizon) for policy in policies]
    codes, times, confidence, forced, fault_codes = (
        xp.stack(part, axis=1) for part in zip(*stops, strict=True)
    )
    curve_times = threshold_stops(CURVE_THRESHOLDS, chunk, horizon)
    return _Summary(
        lengths=chunk.lengths,
        proba=proba[after(kept_times)],
        prefix_correct=correct[after(prefixes)],
        threshold_correct=correct[after(curve_times)],
        threshold_times=curve_times,
        codes=codes,
        times=times,
        forced=forced,
        confidence=confidence,
        fault_codes=fault_codes,
    )


def _evaluation(
    held: HeldOut,
    truth: np.ndarray,
    summary: _Summary,
    policy: Policy,
    index: int,
    normalise: str,
    reasons: Callable[[np.ndarray], np.ndarray],
) -> Evaluation:
    """The results of `policy`, whose decisions are column `index` of the summary."""
    check_answers(policy, summary.codes[:, index], len(held.classes))
    accuracy = float(np.mean(summary.codes[:, index] == truth))
    earliness = float(fraction_seen(summary.times[:, index], summary.lengths).mean())
    prefix_curve = Curve(np.arange(1, PREFIXES + 1) / PREFIXES, summary.prefix_correct.mean(axis=0))
    threshold_curve = Curve(
        fraction_seen(summary.threshold_times, summary.lengths[:, None]).mean(axis=0),
        summary.threshold_correct.mean(axis=0),
    )
    return Evaluation(
        accuracy=accuracy,
        earliness=earliness,
        harmonic_mean=harmonic_mean(accuracy, earliness),
        full_error=float(np.mean(summary.proba[:, -1].argmax(axis=-1) != truth)),
        prefix_auc=float(prefix_curve.accuracy.mean()),
        threshold_auc=curve_area(threshold_curve),
        normalise=normalise,
        estimate=partial(expected_outcome, policy, held),
        policy=policy,
        prefix_curve=prefix_curve,
        threshold_curve=threshold_curve,
        classes=held.classes,
        majority_accuracy=float(np.mean(truth == held.priors.argmax())),
        true_codes=truth,
        decision_codes=summary.codes[:, index],
        decision_times=summary.times[:, index],
        forced=summary.forced[:, index],
        confidence=summary.confidence[:, index],
        unfamiliar=summary.fault_codes[:, index] > 0,
        reason=reasons(summary.fault_codes[:, index]),
        lengths=summary.lengths,
        final_proba=summary.proba[:, -1],
    )
