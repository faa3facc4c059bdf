"""Accuracy and earliness of a classifier on labelled series."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from jetsc.classifier import Classifier
from jetsc.metrics import (
    PREFIXES,
    Curve,
    curve_area,
    harmonic_mean,
    prefix_times,
    share_seen,
)
from jetsc.pipeline import reduce_chunks
from jetsc.results import Measures
from jetsc.series.arrays import as_batch
from jetsc.series.labels import label_codes
from jetsc.series.namespace import namespace
from jetsc.series.scores import Scored
from jetsc.stopping.expectation import expected_outcome
from jetsc.stopping.policy import Policy, Rule, check_answers, decide_chunk
from jetsc.stopping.thresholds import threshold_stops

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# The thresholds of the threshold curve: from "stop at once" to "never stop".
CURVE_THRESHOLDS = np.concatenate(
    [np.arange(45) / 50, 1 / (1 + np.exp(-np.arange(2.2, 14, 0.4))), [np.inf]]
)


@dataclass(frozen=True, eq=False)
class Evaluation(Measures):
    """The result of `evaluate`. The rule affects the decisions, but neither curve."""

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
    threshold_times: np.ndarray  # (n, thresholds)
    codes: np.ndarray  # (n, rules)
    times: np.ndarray  # (n, rules)
    forced: np.ndarray  # (n, rules)
    confidence: np.ndarray  # (n, rules)
    doubts: np.ndarray  # (n, rules)


def evaluate(clf: Classifier, x: Any, y: Any, rule: Rule | None = None) -> Evaluation:
    """Score series `x` with labels `y` (cases,) under `rule`; None is the classifier's own.

    A label that the classifier never saw counts as an error.
    """
    return evaluate_rules(clf, x, y, [rule])[0]


def evaluate_rules(
    clf: Classifier, x: Any, y: Any, rules: Iterable[Rule | None]
) -> list[Evaluation]:
    """`evaluate` for each rule, from one scoring pass in bounded memory."""
    batch = as_batch(x, clf.shape.channels)
    truth = label_codes(clf.classes, y, len(batch))
    policies = [clf.policy_for(rule) for rule in rules]
    if not policies:
        return []
    pipeline = clf.pipeline
    prefixes = prefix_times(pipeline.intake.scaler.lengths(batch))
    tally = reduce_chunks(pipeline, batch, _tally, (truth, prefixes), (policies, clf.horizon))
    return [_evaluation(clf, truth, tally, policy, index) for index, policy in enumerate(policies)]


def _tally(chunk: Scored, by_series: tuple[Any, Any], shared: tuple[list[Policy], Any]) -> _Tally:
    """From each series' class and its twenty prefixes, with NumPy or under `jit`."""
    (truth, prefixes), (policies, horizon) = by_series, shared
    proba, xp = chunk.proba, namespace(chunk.proba)
    correct = proba.argmax(axis=-1) == truth[:, None]

    def after(times: Any) -> tuple[Any, Any]:
        return np.arange(len(proba))[:, None], xp.clip(times, 1, proba.shape[1]) - 1

    stops = [decide_chunk(policy, chunk, horizon) for policy in policies]
    codes, times, confidence, forced, doubts = (
        xp.stack(part, axis=1) for part in zip(*stops, strict=True)
    )
    curve_times = threshold_stops(CURVE_THRESHOLDS, chunk, horizon)
    return _Tally(
        lengths=chunk.lengths,
        final_proba=proba[:, -1].copy(),
        prefix_correct=correct[after(prefixes)],
        threshold_correct=correct[after(curve_times)],
        threshold_times=curve_times,
        codes=codes,
        times=times,
        forced=forced,
        confidence=confidence,
        doubts=doubts,
    )


def _evaluation(
    clf: Classifier, truth: np.ndarray, tally: _Tally, policy: Policy, index: int
) -> Evaluation:
    check_answers(policy, tally.codes[:, index], len(clf.classes))
    accuracy = float(np.mean(tally.codes[:, index] == truth))
    earliness = float(share_seen(tally.times[:, index], tally.lengths).mean())
    prefix_curve = Curve(np.arange(1, PREFIXES + 1) / PREFIXES, tally.prefix_correct.mean(axis=0))
    threshold_curve = Curve(
        share_seen(tally.threshold_times, tally.lengths[:, None]).mean(axis=0),
        tally.threshold_correct.mean(axis=0),
    )
    return Evaluation(
        accuracy=accuracy,
        earliness=earliness,
        harmonic_mean=harmonic_mean(accuracy, earliness),
        full_error=float(np.mean(tally.final_proba.argmax(axis=-1) != truth)),
        prefix_auc=float(prefix_curve.accuracy.mean()),
        threshold_auc=curve_area(threshold_curve),
        normalise=clf.scaler.kind,
        estimate=partial(expected_outcome, policy, clf.evidence),
        policy=policy,
        prefix_curve=prefix_curve,
        threshold_curve=threshold_curve,
        classes=clf.classes,
        majority_accuracy=float(np.mean(truth == clf.priors.argmax())),
        true_codes=truth,
        decision_codes=tally.codes[:, index],
        decision_times=tally.times[:, index],
        forced=tally.forced[:, index],
        confidence=tally.confidence[:, index],
        unfamiliar=tally.doubts[:, index] > 0,
        reason=clf.reasons(tally.doubts[:, index]),
        lengths=tally.lengths,
        final_proba=tally.final_proba,
    )
