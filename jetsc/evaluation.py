"""Accuracy and earliness of a classifier on labelled series."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from jetsc.classifier import Classifier
from jetsc.metrics import (
    PREFIXES,
    Curve,
    curve_area,
    fraction_seen,
    harmonic_mean,
    prefix_times,
)
from jetsc.ops.blocks import join, take
from jetsc.pipeline import reduce_chunks
from jetsc.results import Measures
from jetsc.series.arrays import as_batch
from jetsc.series.labels import label_codes
from jetsc.series.namespace import namespace
from jetsc.series.scores import HeldOut, Scored
from jetsc.stopping.expectation import expected_outcome
from jetsc.stopping.policy import Policy, Rule, check_answers, decide_chunk, fit_policy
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
    proba: np.ndarray  # (n, P, K) at the times that are kept, of which the last is the horizon
    prefix_correct: np.ndarray  # (n, 20)
    threshold_correct: np.ndarray  # (n, thresholds)
    threshold_times: np.ndarray  # (n, thresholds)
    codes: np.ndarray  # (n, rules)
    times: np.ndarray  # (n, rules)
    forced: np.ndarray  # (n, rules)
    confidence: np.ndarray  # (n, rules)
    fault_codes: np.ndarray  # (n, rules)


def evaluate(clf: Classifier, x: Any, y: Any, rule: Rule | None = None) -> Evaluation:
    """Score series `x` with labels `y` (cases,) under `rule`; None is the classifier's own.

    A label that the classifier never saw counts as an error.
    """
    return evaluate_rules(clf, x, y, [rule])[0]


def evaluate_rules(
    clf: Classifier, x: Any, y: Any, rules: Iterable[Rule | None]
) -> list[Evaluation]:
    """`evaluate` for each rule, from one scoring pass in bounded memory."""
    rules = list(rules)
    return evaluate_and_score(clf, x, y, rules, np.array([clf.horizon]))[0] if rules else []


def evaluate_and_score(
    clf: Classifier, x: Any, y: Any, rules: Sequence[Rule | None], times: np.ndarray
) -> tuple[list[Evaluation], HeldOut]:
    """`evaluate_rules`, and from the same pass `clf.scores` at `times`, ending at the horizon."""
    batch = as_batch(x, clf.shape.channels)
    truth = label_codes(clf.classes, y, len(batch))
    policies, lengths = [clf.policy_for(rule) for rule in rules], clf.scaler.lengths(batch)
    by_series = truth, prefix_times(lengths)
    tally = reduce_chunks(clf.pipeline, batch, _tally, by_series, (policies, times))
    evaluations = [
        _evaluation(clf.held_out, truth, tally, policy, index, clf.scaler.kind, clf.reasons)
        for index, policy in enumerate(policies)
    ]
    return evaluations, clf.held_out.of_new_series(times, tally.proba, truth, lengths)


def evaluate_scores(rule: Rule, held: HeldOut, test: HeldOut) -> Evaluation:
    """Fit `rule` to the probabilities `held`, and score it on the probabilities `test`.

    Each comes from `HeldOut.from_proba`, or from a classifier's `held_out` and `scores`.
    """
    _check_alike(held, test)
    policy = fit_policy(rule, held)
    if test.horizon > held.horizon:
        test = test.at(held.times)
    by_series, tallies = (test.codes, prefix_times(test.lengths)), []
    for chunk in test._replace(priors=held.priors).chunks():
        tallies.append(_tally(chunk, take(by_series, chunk.rows), ([policy], test.times[-1:])))
    no_reasons = partial(np.zeros_like, dtype=str)
    return _evaluation(held, test.codes, join(tallies), policy, 0, "unknown", no_reasons)


def _check_alike(held: HeldOut, test: HeldOut) -> None:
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
    # With a row for every sample, the horizon is only the length of the longest series.
    is_dense = all(len(part.times) == part.horizon for part in (held, test))
    if held.horizon != test.horizon and not is_dense:
        raise ValueError(
            f"the times of held end at {held.horizon}, but those of test at {test.horizon}: "
            "give both the same times="
        )


def _tally(chunk: Scored, by_series: tuple[Any, Any], shared: tuple[list[Policy], Any]) -> _Tally:
    """From each series' class and its twenty prefixes, with NumPy or under `jit`."""
    (truth, prefixes), (policies, kept_times) = by_series, shared
    proba, xp, horizon = chunk.proba, namespace(chunk.proba), kept_times[-1]
    correct = proba.argmax(axis=-1) == truth[:, None]

    def after(times: Any) -> tuple[Any, Any]:
        return np.arange(len(proba))[:, None], xp.clip(times, 1, proba.shape[1]) - 1

    stops = [decide_chunk(policy, chunk, horizon) for policy in policies]
    codes, times, confidence, forced, fault_codes = (
        xp.stack(part, axis=1) for part in zip(*stops, strict=True)
    )
    curve_times = threshold_stops(CURVE_THRESHOLDS, chunk, horizon)
    return _Tally(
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
    tally: _Tally,
    policy: Policy,
    index: int,
    normalise: str,
    reasons: Callable[[np.ndarray], np.ndarray],
) -> Evaluation:
    check_answers(policy, tally.codes[:, index], len(held.classes))
    accuracy = float(np.mean(tally.codes[:, index] == truth))
    earliness = float(fraction_seen(tally.times[:, index], tally.lengths).mean())
    prefix_curve = Curve(np.arange(1, PREFIXES + 1) / PREFIXES, tally.prefix_correct.mean(axis=0))
    threshold_curve = Curve(
        fraction_seen(tally.threshold_times, tally.lengths[:, None]).mean(axis=0),
        tally.threshold_correct.mean(axis=0),
    )
    return Evaluation(
        accuracy=accuracy,
        earliness=earliness,
        harmonic_mean=harmonic_mean(accuracy, earliness),
        full_error=float(np.mean(tally.proba[:, -1].argmax(axis=-1) != truth)),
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
        decision_codes=tally.codes[:, index],
        decision_times=tally.times[:, index],
        forced=tally.forced[:, index],
        confidence=tally.confidence[:, index],
        unfamiliar=tally.fault_codes[:, index] > 0,
        reason=reasons(tally.fault_codes[:, index]),
        lengths=tally.lengths,
        final_proba=tally.proba[:, -1],
    )
