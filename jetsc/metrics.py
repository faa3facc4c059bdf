"""Measures of early classification, and the two accuracy-against-earliness curves."""

from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import ArrayLike

PREFIXES = 20

Number = TypeVar("Number", float, np.ndarray)


class Curve(NamedTuple):
    """Accuracy against earliness: two arrays of shape (points,), earliness never falling."""

    earliness: np.ndarray
    accuracy: np.ndarray


def harmonic_mean(accuracy: Number, earliness: Number) -> Number:
    """The harmonic mean of accuracy and 1 - earliness, elementwise; 0 where both are 0."""
    saved = 1 - earliness
    total = accuracy + saved
    return 2 * accuracy * saved / (total + (total == 0))


def average_cost(accuracy: Number, earliness: Number, alpha: float) -> Number:
    """`alpha * error + (1 - alpha) * earliness`, elementwise."""
    if not 0 <= alpha <= 1:
        raise ValueError(f"alpha must be between 0 and 1, not {alpha}")
    return alpha * (1 - accuracy) + (1 - alpha) * earliness


def fraction_seen(times: ArrayLike, lengths: ArrayLike) -> np.ndarray:
    """Samples seen / series length, broadcast. An empty series counts as seen whole."""
    times, lengths = np.asarray(times), np.asarray(lengths)
    return np.where(times < lengths, times / np.maximum(lengths, 1), 1.0)


def prefix_times(lengths: ArrayLike) -> np.ndarray:
    """The prefixes `ceil(k * length / 20)`, at least 1: (cases,) -> (cases, 20)."""
    steps = np.arange(1, PREFIXES + 1)
    return np.maximum(-(-np.asarray(lengths, np.int64)[..., None] * steps // PREFIXES), 1)


def curve_area(curve: Curve) -> float:
    """The area under a curve for earliness from 0 to 1, held level beyond its two ends."""
    earliness = np.concatenate([[0.0], curve.earliness, [1.0]])
    return float(np.trapezoid(np.pad(curve.accuracy, 1, mode="edge"), earliness))


def average_precision(is_positive: np.ndarray, scores: np.ndarray) -> float:
    """The precision at each positive's score, averaged; NaN unless both kinds (n,) are present."""
    if is_positive.all() or not is_positive.any():
        return np.nan
    positives = np.sort(scores[is_positive])
    hits, called = (
        len(own) - np.searchsorted(own, positives) for own in (positives, np.sort(scores))
    )
    return float(np.mean(hits / called))
