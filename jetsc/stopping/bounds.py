"""Learn-then-Test: choosing a threshold whose risk is below a limit with high probability."""

import math

import numpy as np
import scipy

# The thresholds to test, in increasing order: 0, and then a grid that is even in log odds. The
# guarantee holds only if they are fixed before any data are seen.
CANDIDATES = np.concatenate([[0.0], 1 / (1 + np.exp(-np.arange(-100, 161) / 10))])


def groups_needed(limit: float, delta: float) -> int:
    """The fewest independent series that can certify a risk below `limit`, if none has a loss."""
    return math.ceil(math.log(delta) / math.log1p(-limit))


def lowest_safe_threshold(
    losses: np.ndarray, groups: np.ndarray, limit: float, delta: float
) -> float | None:
    """The lowest of CANDIDATES whose risk is certified to be below `limit`, or None if none is.

    `losses` (cases, candidates) is 1 where a series has a loss under a threshold, and 0 elsewhere.
    Thresholds are tested from the highest down until one fails. This fixed-sequence testing keeps
    the probability of certifying any unsafe threshold within `delta`.
    """
    passed = np.logical_and.accumulate(_p_values(losses, groups, limit)[::-1] <= delta)
    return float(CANDIDATES[-passed.sum()]) if passed[0] else None


def _p_values(losses: np.ndarray, groups: np.ndarray, limit: float) -> np.ndarray:
    """P-values (candidates,) for the null hypothesis that the risk is at least `limit`.

    They are exact binomial ones for independent series, and Hoeffding-Bentkus bounds for groups.
    """
    _, codes, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    count = len(sizes)
    if count == len(losses):
        return scipy.special.bdtr(losses.sum(axis=0), count, limit)
    # Use the worse of the mean over series and the mean over groups, whose sizes may differ.
    risk = np.maximum(losses.mean(axis=0), (1 / sizes[codes]) @ losses / count).clip(max=limit)
    hoeffding = np.exp(
        -count * (scipy.special.rel_entr(risk, limit) + scipy.special.rel_entr(1 - risk, 1 - limit))
    )
    return np.minimum(hoeffding, math.e * scipy.special.bdtr(np.ceil(count * risk), count, limit))
