"""Finding fill values and glitches, which would otherwise scale a signal to nothing."""

import numpy as np
import scipy  # Its parts load on first use, and `stats` is seldom needed.

MOST_FILLS = 3

_LARGEST = 1e150  # Keeps float64 squares finite.
_GAP = 10.0  # Wild values are this many times further out than all the tame ones.
_MOST_GLITCHES = 0.02  # Of the samples: more such values are a second level of the signal.
_FENCE = 20.0  # In widths of the central 99.8% of the values.
_CHANCE = 0.01  # A value that follows the classes more closely than this is a signal.


def without_wild(series: np.ndarray, codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The values that should set one channel's scale, and its fill values.

    `series` is (cases, time), and `codes` (cases,) their classes. A fill value, such as 65535, is
    one of a very few values far from all the rest, and comes without regard to the class.
    """
    values = series[~np.isnan(series)]
    if not values.size:
        return values, values
    wild = _beyond_a_gap(np.unique(values))
    if len(wild) > max(MOST_FILLS, _MOST_GLITCHES * values.size):
        wild = wild[:0]
    few = wild if len(wild) <= MOST_FILLS else wild[:0]
    fills = np.array([value for value in few if not _follows_the_class(series == value, codes)])
    tame = np.clip(values[~np.isin(values, wild)], -_LARGEST, _LARGEST)
    low, high = np.quantile(tame, 0.001, method="higher"), np.quantile(tame, 0.999, method="lower")
    reach = _FENCE * (high - low)
    return np.clip(tame, low - reach, high + reach) if reach > 0 else tame, fills


def _beyond_a_gap(distinct: np.ndarray) -> np.ndarray:
    """Of sorted, distinct values, those past the first wide gap on the way out from the middle."""
    distances = np.abs(distinct / 2 - distinct[(len(distinct) - 1) // 2] / 2)
    outer = np.sort(distances)[len(distinct) // 2 :]
    gaps = np.flatnonzero(outer[1:] / _GAP > outer[:-1])
    return distinct[distances > outer[gaps[0]]] if len(gaps) else distinct[:0]


def _follows_the_class(found: np.ndarray, codes: np.ndarray) -> bool:
    """Whether how often, or how soon, a value is `found` (cases, time) differs between classes."""
    first = np.where(found.any(axis=1), found.argmax(axis=1), found.shape[1])
    return any(
        np.ptp(measure)
        and scipy.stats.kruskal(*(measure[codes == c] for c in np.unique(codes))).pvalue < _CHANCE
        for measure in (found.sum(axis=1), first)
    )
