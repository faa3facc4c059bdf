"""Estimating a policy's accuracy and earliness on new series from held-out training series."""

import math
from typing import NamedTuple

import numpy as np
import scipy

from jetsc.metrics import fraction_seen, harmonic_mean
from jetsc.series.groups import effective_cases
from jetsc.series.scores import HeldOut
from jetsc.stopping.policy import Policy, fit_policy
from jetsc.stopping.replay import rule_folds, subsample

# Cross-validation folds share training series, so held-out results are correlated. That multiplies
# the variance of their mean: by the first number for a perfect model, and by the second at chance.
_VARIANCE_INFLATION = (1.25, 2.25)
# The error is assumed to fall with this power of the number of training series in a class.
_LEARNING_CURVE_POWER = 0.5


class Expectation(NamedTuple):
    """Estimates for new series that are like the training ones, as `Classifier.expected` returns.

    The figures are NaN if no series was held out. Those by class are in the order of
    `Classifier.classes`, and are NaN for a class that had no series held out.

    Attributes:
        accuracy: The fraction of answers that are right.
        earliness: The mean fraction of a series that is seen before the answer.
        accuracy_low: The lower end of a 90% interval for the accuracy.
        accuracy_high: The upper end of that interval.
        cases: The number of held-out series behind the estimates.
        recall: `(classes,)` the accuracy within each class.
        recall_low: `(classes,)` the lower end of a 90% interval for each recall.
        recall_high: `(classes,)` the upper end of that interval.
        class_earliness: `(classes,)` the earliness within each class.
        cost: The mean cost as the rule defines it, or None if it defines none.
    """

    accuracy: float
    earliness: float
    accuracy_low: float
    accuracy_high: float
    cases: int
    recall: tuple[float, ...]
    recall_low: tuple[float, ...]
    recall_high: tuple[float, ...]
    class_earliness: tuple[float, ...]
    cost: float | None

    @property
    def harmonic_mean(self) -> float:
        """The harmonic mean of `accuracy` and `1 - earliness`."""
        return harmonic_mean(self.accuracy, self.earliness)


def expected_outcome(policy: Policy, held: HeldOut) -> Expectation:
    """Estimate a policy's accuracy and earliness on new series.

    If the policy was fitted from a rule, its answers are cross-validated by refitting that rule, so
    it gets no credit for the series that it was tuned on. The stopping times are those of `policy`
    itself, since the refitted policies may wait more or less than it does. The accuracy is smoothed
    by Laplace's rule of succession, so that a few lucky series never promise an accuracy of 1.

    Args:
        policy: A policy from `fit_policy`.
        held: The calibrated held-out probabilities that it was fitted to.

    Returns:
        The estimates, with 90% intervals for the accuracy and each class's recall.
    """
    held = subsample(held)
    answers, times = policy.replay(held)
    if policy.rule is not None and not policy.certified:
        for train, validation in rule_folds(held.groups):
            refitted = fit_policy(policy.rule, held.take(train))
            answers[validation], _ = refitted.replay(held.take(validation))
    seen = fraction_seen(times, held.lengths)
    classes = held.scores.shape[2]
    parts = answers == held.codes, seen, held.groups, held.withheld
    accuracy, low, high, earliness = _estimate(classes, *parts)
    # A class that was never held out counts as half right, and widens the interval both ways.
    unknown = float(held.priors[held.unscored].sum())
    accuracy, low, high = (
        a * (1 - unknown) + b * unknown for a, b in ((accuracy, 0.5), (low, 0), (high, 1))
    )
    by_class = [
        _estimate(classes, *(part[held.codes == code] for part in parts)) for code in range(classes)
    ]
    recall, lows, highs, class_seen = zip(*by_class, strict=True)
    cost = (policy.rule or policy).cost(held.codes, answers, seen) if held.cases else None
    return Expectation(
        accuracy, earliness, low, high, held.cases, recall, lows, highs, class_seen, cost
    )


def _estimate(
    classes: int, right: np.ndarray, earliness: np.ndarray, groups: np.ndarray, withheld: np.ndarray
) -> tuple[float, ...]:
    """The accuracy, the two ends of its 90% beta interval, and the mean earliness.

    The arrays are (cases,). The final model was trained on more series than the folds' models were.
    The top of the interval allows for what it may have gained, the bottom does not, and the
    estimate assumes half of the gain.
    """
    if not len(right):
        return (math.nan,) * 4
    cases = effective_cases(right.astype(float), groups)
    error = np.mean(~right)
    final_error = np.mean(~right * (1 - withheld) ** _LEARNING_CURVE_POWER)
    accuracy = (cases * (1 - (error + final_error) / 2) + 1) / (cases + 2)

    # If half of a class was withheld, its errors may come from that imbalance alone, so the most
    # optimistic error falls to 0 there.
    best_error = np.mean(~right * np.maximum(1 - 2 * withheld, 0) ** (_LEARNING_CURVE_POWER / 2))
    errors = np.array([error, best_error])
    trials = cases / np.interp(error, [0, 1 - 1 / classes], _VARIANCE_INFLATION)
    # The bottom has a uniform prior. The top is the Clopper-Pearson bound, which can reach 1.
    successes, failures = trials * (1 - errors) + 1, trials * errors + [1, 0]
    quantiles = scipy.special.betaincinv(successes, failures, [0.05, 0.95])
    low, high = np.where(failures > 0, quantiles, 1).tolist()
    return float(accuracy), low, high, float(earliness.mean())
