"""Measures of early classification.

Earliness is the fraction of a series that was seen before the decision, so lower is earlier.
"""

from typing import NamedTuple, TypeVar

import numpy as np
from jaxtyping import Float, Int
from numpy.typing import ArrayLike

PREFIXES = 20  # Accuracy is reported at this many evenly spaced prefixes of each series.

Number = TypeVar("Number", float, np.ndarray)


class Curve(NamedTuple):
    """Accuracy as a function of earliness.

    Attributes:
        earliness: `(points,)` the mean fraction of each series seen, in non-decreasing order.
        accuracy: `(points,)` the accuracy at each point.
    """

    earliness: Float[np.ndarray, " points"]
    accuracy: Float[np.ndarray, " points"]


def harmonic_mean(accuracy: Number, earliness: Number) -> Number:
    """The harmonic mean of `accuracy` and `1 - earliness`, elementwise. It is 0 if both are 0."""
    saved = 1 - earliness
    total = accuracy + saved
    return 2 * accuracy * saved / (total + (total == 0))


def average_cost(accuracy: Number, earliness: Number, alpha: float) -> Number:
    """`alpha * error + (1 - alpha) * earliness`, elementwise."""
    if not 0 <= alpha <= 1:
        raise ValueError(f"alpha must be between 0 and 1, not {alpha}")
    return alpha * (1 - accuracy) + (1 - alpha) * earliness


def fraction_seen(times: ArrayLike, lengths: ArrayLike) -> Float[np.ndarray, "..."]:
    """The earliness `times / lengths`, broadcast and capped at 1. It is 1 for an empty series."""
    times, lengths = np.asarray(times), np.asarray(lengths)
    return np.where(times < lengths, times / np.maximum(lengths, 1), 1.0)


def prefix_times(lengths: ArrayLike) -> Int[np.ndarray, "... prefixes"]:
    """For each length, the prefix lengths `ceil(k * length / 20)` for k = 1 to 20, at least 1."""
    steps = np.arange(1, PREFIXES + 1)
    return np.maximum(-(-np.asarray(lengths, np.int64)[..., None] * steps // PREFIXES), 1)


def curve_area(curve: Curve) -> float:
    """The area under a curve for earliness from 0 to 1, extended as a constant beyond each end."""
    earliness = np.concatenate([[0.0], curve.earliness, [1.0]])
    return float(np.trapezoid(np.pad(curve.accuracy, 1, mode="edge"), earliness))


def average_precision(is_positive: np.ndarray, scores: np.ndarray) -> float:
    """The mean, over positive cases, of the precision when the threshold is that case's score.

    Both arrays are (cases,). The result is NaN unless there are both positives and negatives.
    """
    if is_positive.all() or not is_positive.any():
        return np.nan
    positives = np.sort(scores[is_positive])
    true_positives = len(positives) - np.searchsorted(positives, positives)
    predicted_positives = len(scores) - np.searchsorted(np.sort(scores), positives)
    return float(np.mean(true_positives / predicted_positives))
