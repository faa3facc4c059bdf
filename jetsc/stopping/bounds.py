"""Testing, with a finite-sample guarantee, that a risk is under a limit: Learn-then-Test."""

import math

import numpy as np
import scipy

# Fixed before any data are seen, as a guarantee requires. Increasing; tested from the top.
LEVELS = np.concatenate([[0.0], 1 / (1 + np.exp(-np.arange(-100, 161) / 10))])


def groups_needed(limit: float, delta: float) -> int:
    """The fewest independent series or groups that can pass: those that do so with no loss."""
    return math.ceil(math.log(delta) / math.log1p(-limit))


def lowest_safe_level(
    losses: np.ndarray, groups: np.ndarray, limit: float, delta: float
) -> float | None:
    """The lowest of LEVELS whose risk is under `limit`, from `losses` (N, levels) of 0 or 1.

    Levels are tested from the highest down, and testing ends at the first failure, which keeps the
    chance of any false pass within `delta`. None if even the highest fails.
    """
    passed = np.logical_and.accumulate(_p_values(losses, groups, limit)[::-1] <= delta)
    return float(LEVELS[-passed.sum()]) if passed[0] else None


def _p_values(losses: np.ndarray, groups: np.ndarray, limit: float) -> np.ndarray:
    """Exact binomial ones for lone series; for groups, the Hoeffding-Bentkus bound."""
    _, codes, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    count = len(sizes)
    if count == len(losses):
        return scipy.special.bdtr(losses.sum(axis=0), count, limit)
    # The worse of the means over series and over groups, so that a large group cannot hide.
    risk = np.maximum(losses.mean(axis=0), (1 / sizes[codes]) @ losses / count).clip(max=limit)
    hoeffding = np.exp(
        -count * (scipy.special.rel_entr(risk, limit) + scipy.special.rel_entr(1 - risk, 1 - limit))
    )
    return np.minimum(hoeffding, math.e * scipy.special.bdtr(np.ceil(count * risk), count, limit))
