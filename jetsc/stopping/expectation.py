"""What to expect of a policy on new series."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import betaincinv

from jetsc.metrics import harmonic_mean, share_seen
from jetsc.series.scores import HeldOut
from jetsc.stopping.policy import Policy, fit_policy
from jetsc.stopping.replay import rule_folds, sample


class Expectation(NamedTuple):
    """What to expect on new series like the training ones. NaN if no series was held out."""

    accuracy: float
    earliness: float
    accuracy_low: float  # a 90% interval for the accuracy
    accuracy_high: float
    cases: int  # the held-out series behind these figures

    @property
    def harmonic_mean(self) -> float:
        return harmonic_mean(self.accuracy, self.earliness)


def expected_outcome(policy: Policy, held: HeldOut) -> Expectation:
    """Estimate a policy's accuracy and earliness from calibrated held-out probabilities.

    A fitted rule is cross-validated, so it gets no credit for the series it was tuned on, and
    Laplace's rule of succession keeps a few lucky series from promising perfection.
    """
    if not held.cases:
        return Expectation(math.nan, math.nan, math.nan, math.nan, 0)
    held = sample(held)
    if policy.rule is None or policy.certified:
        answers, times = policy.replay(held)
    else:
        answers, times = np.zeros((2, held.cases), int)
        for train, held_back in rule_folds(held.cases):
            own = fit_policy(policy.rule, held.take(train))
            answers[held_back], times[held_back] = own.replay(held.take(held_back))
    right, cases = int((answers == held.codes).sum()), held.cases
    low, high = betaincinv(right + 1, cases - right + 1, [0.05, 0.95]).tolist()
    earliness = float(share_seen(times, held.lengths).mean())
    return Expectation((right + 1) / (cases + 2), earliness, low, high, cases)
