"""What to expect of a policy on new series."""

import math
from typing import NamedTuple

import numpy as np
import scipy

from jetsc.metrics import fraction_seen, harmonic_mean
from jetsc.series.groups import effective_cases
from jetsc.series.scores import HeldOut
from jetsc.stopping.policy import Policy, fit_policy
from jetsc.stopping.replay import rule_folds, sample

# Held-out scores share their training series, which multiplies the variance of their mean: by the
# first for a perfect model, and by the second for one that guesses.
_OVERLAP = (1.25, 2.25)
_LEARNING = 0.5  # Errors fall with about this power of the training series in a class.


class Expectation(NamedTuple):
    """What to expect on new series like the training ones. NaN if no series was held out."""

    accuracy: float
    earliness: float
    accuracy_low: float  # a 90% interval for the accuracy
    accuracy_high: float
    cases: int  # the held-out series behind these figures
    # For each class, in the order of `Classifier.classes`; NaN if none of it was held out.
    recall: tuple[float, ...]
    recall_low: tuple[float, ...]
    recall_high: tuple[float, ...]
    class_earliness: tuple[float, ...]
    cost: float | None  # in the rule's own terms, if it has any

    @property
    def harmonic_mean(self) -> float:
        return harmonic_mean(self.accuracy, self.earliness)


def expected_outcome(policy: Policy, held: HeldOut) -> Expectation:
    """Estimate a policy's accuracy and earliness from calibrated held-out probabilities.

    A fitted rule's answers are cross-validated, so it gets no credit for the series it was tuned
    on. Its times are the policy's own, since the folds' policies may wait more or less than it.
    Laplace's rule of succession keeps a few lucky series from promising perfection.
    """
    held = sample(held)
    answers, times = policy.replay(held)
    if policy.rule is not None and not policy.certified:
        for train, held_back in rule_folds(held.groups):
            own = fit_policy(policy.rule, held.take(train))
            answers[held_back], _ = own.replay(held.take(held_back))
    seen = fraction_seen(times, held.lengths)
    classes = held.scores.shape[2]
    parts = answers == held.codes, seen, held.groups, held.withheld
    accuracy, low, high, earliness = _estimate(classes, *parts)
    # A class that was never held out may be all right or all wrong.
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
    """The share that is `right` (N,), the two ends of its 90% interval, and the mean earliness.

    The final model saw more series than the scorers did. The top of the interval allows for what
    it may have gained, the bottom does not, and the estimate lies between.
    """
    if not len(right):
        return (math.nan,) * 4
    cases = effective_cases(right.astype(float), groups)
    errors = np.array([np.mean(~right), np.mean(~right * (1 - withheld) ** _LEARNING)])
    # With half of a class withheld, its rivals had twice its series, and nothing bounds the gain.
    ends = np.array(
        [errors[0], np.mean(~right * np.maximum(1 - 2 * withheld, 0) ** (_LEARNING / 2))]
    )
    worth = cases / np.interp(errors[0], [0, 1 - 1 / classes], _OVERLAP)
    # The top is Clopper and Pearson's, which does not rule out perfection.
    wins, losses = worth * (1 - ends) + 1, worth * ends + [1, 0]
    low, high = np.where(
        losses > 0, scipy.special.betaincinv(wins, losses, [0.05, 0.95]), 1
    ).tolist()
    return (
        float((cases * (1 - errors.mean()) + 1) / (cases + 2)),
        low,
        high,
        float(earliness.mean()),
    )
