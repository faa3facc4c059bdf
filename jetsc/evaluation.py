"""Accuracy and earliness of a classifier on labelled series."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from scipy.special import expit

from jetsc.metrics import (
    PREFIXES,
    Curve,
    average_cost,
    curve_area,
    harmonic_mean,
    prefix_times,
    share_seen,
)
from jetsc.series.arrays import as_batch
from jetsc.series.labels import label_codes
from jetsc.stopping import Expectation, Policy, Rule, Scored, first_stop, threshold_stops

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from jetsc.classifier import Classifier

# The thresholds of the threshold curve: from "stop at once" to "never stop".
CURVE_THRESHOLDS = np.concatenate([np.arange(45) / 50, expit(np.arange(2.2, 14, 0.4)), [np.inf]])


@dataclass(frozen=True, eq=False)
class Evaluation:
    """The result of `evaluate`. The rule affects the decisions, but neither curve."""

    accuracy: float  # of the early decisions
    earliness: float  # mean of samples seen / series length
    harmonic_mean: float
    full_error: float  # of the most probable class after whole series
    prefix_auc: float  # mean of the prefix curve
    threshold_auc: float  # area under the threshold curve
    protocol: str  # the classifier's normalisation: "global" or "running"
    expected: Expectation = field(repr=False)  # what the training data predicted
    policy: Policy = field(repr=False)
    prefix_curve: Curve = field(repr=False)  # at 20 fixed shares of each series
    threshold_curve: Curve = field(repr=False)  # at each of CURVE_THRESHOLDS
    classes: np.ndarray = field(repr=False)  # (K,) the labels that codes index
    true_codes: np.ndarray = field(repr=False)  # (cases,) -1 for a label not in `classes`
    decision_codes: np.ndarray = field(repr=False)  # (cases,)
    decision_times: np.ndarray = field(repr=False)  # (cases,) samples seen
    forced: np.ndarray = field(repr=False)  # (cases,)
    lengths: np.ndarray = field(repr=False)  # (cases,)
    final_proba: np.ndarray = field(repr=False)  # (cases, K) after whole series

    def cost(self, alpha: float) -> float:
        """The average cost `alpha * error + (1 - alpha) * earliness`."""
        return average_cost(self.accuracy, self.earliness, alpha)

    def plot(self) -> "Figure":
        """Both curves and the rule's own point, as a Matplotlib figure."""
        from jetsc.plots import plot_evaluation

        return plot_evaluation(self)


class _Tally(NamedTuple):
    """What is kept of n series once their probabilities are dropped."""

    lengths: np.ndarray  # (n,)
    final_proba: np.ndarray  # (n, K)
    prefix_correct: np.ndarray  # (n, 20)
    threshold_correct: np.ndarray  # (n, thresholds)
    threshold_earliness: np.ndarray  # (n, thresholds)
    codes: np.ndarray  # (n, rules)
    times: np.ndarray  # (n, rules)
    forced: np.ndarray  # (n, rules)


def evaluate(clf: "Classifier", x: Any, y: Any, rule: Rule | Policy | None = None) -> Evaluation:
    """Score series `x` with labels `y` (cases,) under `rule`; None is the classifier's own.

    A label that the classifier never saw counts as an error.
    """
    return evaluate_rules(clf, x, y, [rule])[0]


def evaluate_rules(
    clf: "Classifier", x: Any, y: Any, rules: Iterable[Rule | Policy | None]
) -> list[Evaluation]:
    """`evaluate` for each rule, from one scoring pass in bounded memory."""
    batch = as_batch(x, clf.shape.channels)
    truth = label_codes(clf.classes, y, len(batch))
    policies = [clf.policy_for(rule) for rule in rules]
    if not policies:
        return []
    tallies = [
        _tally(chunk, truth[chunk.rows], policies, clf.horizon) for chunk in clf.score_chunks(batch)
    ]
    tally = _Tally(*map(np.concatenate, zip(*tallies, strict=True)))
    return [_evaluation(clf, truth, tally, policy, index) for index, policy in enumerate(policies)]


def _tally(chunk: Scored, truth: np.ndarray, policies: list[Policy], horizon: int) -> _Tally:
    _, proba, observed, lengths = chunk
    correct = proba.argmax(axis=-1) == truth[:, None]

    def after(times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return np.arange(len(proba))[:, None], np.clip(times, 1, proba.shape[1]) - 1

    stops = [first_stop(policy, proba, observed, lengths, horizon) for policy in policies]
    times, forced = (np.stack(part, axis=1) for part in zip(*stops, strict=True))
    at_stop = proba[after(times)]
    codes = np.stack([policy.choose(at_stop[:, i]) for i, policy in enumerate(policies)], axis=1)
    curve_times = threshold_stops(CURVE_THRESHOLDS, proba, observed, lengths, horizon)
    return _Tally(
        lengths=lengths,
        final_proba=proba[:, -1].copy(),
        prefix_correct=correct[after(prefix_times(lengths))],
        threshold_correct=correct[after(curve_times)],
        threshold_earliness=share_seen(curve_times, lengths[:, None]),
        codes=codes,
        times=times,
        forced=forced,
    )


def _evaluation(
    clf: "Classifier", truth: np.ndarray, tally: _Tally, policy: Policy, index: int
) -> Evaluation:
    accuracy = float(np.mean(tally.codes[:, index] == truth))
    earliness = float(share_seen(tally.times[:, index], tally.lengths).mean())
    prefix_curve = Curve(np.arange(1, PREFIXES + 1) / PREFIXES, tally.prefix_correct.mean(axis=0))
    threshold_curve = Curve(
        tally.threshold_earliness.mean(axis=0), tally.threshold_correct.mean(axis=0)
    )
    return Evaluation(
        accuracy=accuracy,
        earliness=earliness,
        harmonic_mean=harmonic_mean(accuracy, earliness),
        full_error=float(np.mean(tally.final_proba.argmax(axis=-1) != truth)),
        prefix_auc=float(prefix_curve.accuracy.mean()),
        threshold_auc=curve_area(threshold_curve),
        protocol=clf.scaler.kind,
        expected=clf.expected(policy),
        policy=policy,
        prefix_curve=prefix_curve,
        threshold_curve=threshold_curve,
        classes=clf.classes,
        true_codes=truth,
        decision_codes=tally.codes[:, index],
        decision_times=tally.times[:, index],
        forced=tally.forced[:, index],
        lengths=tally.lengths,
        final_proba=tally.final_proba,
    )
