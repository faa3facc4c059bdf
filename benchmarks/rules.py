"""Evaluate the baseline's saved logits under its confidence threshold and under jetsc's rules."""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.special import softmax

from benchmarks.minirocket import Scores
from benchmarks.tables import Row
from jetsc.metrics import average_cost, harmonic_mean, prefix_times
from jetsc.series import HeldOut
from jetsc.stopping import BestHarmonicMean, MinCost, fit_calibration, fit_policy
from jetsc.sweep import COST_ALPHAS

THRESHOLDS = np.concatenate([np.arange(100) / 100, [0.995, 0.999, 0.9999, np.inf]])

Outcome = tuple[float, float]  # accuracy, earliness


def with_threshold(scores: Scores) -> Row:
    """Evaluate with the threshold that is best for each objective on the leave-one-out logits."""
    times, train_logits, train_codes, test_logits, test_codes = scores
    train, test = (softmax(logits.astype(float), axis=-1) for logits in (train_logits, test_logits))
    train_right, confidence = train.argmax(axis=-1) == train_codes[:, None], train.max(axis=-1)
    test_right = test.argmax(axis=-1) == test_codes[:, None]
    accuracy, earliness = np.transpose(
        [_outcome(confidence >= threshold, train_right, times) for threshold in THRESHOLDS]
    )

    def outcome(alpha: float | None) -> Outcome:
        if alpha is None:
            best = harmonic_mean(accuracy, earliness).argmax()
        else:
            best = average_cost(accuracy, earliness, alpha).argmin()
        return _outcome(test.max(axis=-1) >= THRESHOLDS[best], test_right, times)

    return _measures(outcome, test_right, times)


def with_our_rule(scores: Scores) -> Row:
    """Evaluate the same logits with jetsc's calibration, `BestHarmonicMean` and `MinCost`."""
    times, train_logits, codes, test_logits, test_codes = scores
    priors = np.bincount(codes) / len(codes)
    if times[0] > 1:  # Until its first checkpoint, the baseline knows only the priors.
        times = np.insert(times, 0, 1)
        prepend_priors = partial(np.insert, obj=0, values=np.log(priors), axis=1)
        train_logits, test_logits = prepend_priors(train_logits), prepend_priors(test_logits)
    logits = _whole_series(times, train_logits, codes)
    calibration, held = fit_calibration(logits, priors)
    test = calibration.apply(test_logits, times)

    def outcome(alpha: float | None) -> Outcome:
        policy = fit_policy(BestHarmonicMean() if alpha is None else MinCost(alpha=alpha), held)
        answers, stops = policy.replay(_whole_series(times, test, test_codes))
        return float(np.mean(answers == test_codes)), float(stops.mean() / times[-1])

    return _measures(outcome, test.argmax(axis=-1) == test_codes[:, None], times)


def _whole_series(times: np.ndarray, scores: np.ndarray, codes: np.ndarray) -> HeldOut:
    cases = len(codes)
    return HeldOut(
        times, scores, codes, np.full(cases, times[-1]), np.arange(cases), np.zeros(cases)
    )


def _outcome(stops: np.ndarray, right: np.ndarray, times: np.ndarray) -> Outcome:
    """Accuracy and earliness at each first stop, or else the end. Masks are (cases, times)."""
    first = np.where(stops.any(axis=1), stops.argmax(axis=1), len(times) - 1)
    return float(right[np.arange(len(first)), first].mean()), float(times[first].mean() / times[-1])


def _measures(
    outcome: Callable[[float | None], Outcome], right: np.ndarray, times: np.ndarray
) -> Row:
    """The sweep's measures. `outcome` takes a cost's alpha, or None for the harmonic mean."""
    accuracy, earliness = outcome(None)
    return {
        "accuracy": accuracy,
        "earliness": earliness,
        "harmonic_mean": harmonic_mean(accuracy, earliness),
        "prefix_auc": right[:, np.searchsorted(times, prefix_times(times[-1]))].mean(),
        "full_error": 1 - right[:, -1].mean(),
        **{f"cost_{alpha}": average_cost(*outcome(alpha), alpha) for alpha in COST_ALPHAS},
    }
