"""Finding fill values and glitches, which would otherwise scale a signal to nothing."""

import re

import numpy as np
import scipy  # Its parts load on first use, and `stats` is seldom needed.

MOST_FILLS = 3

_LARGEST = 1e150  # Keeps float64 squares finite.
# How many times further out than all the rest a value is: to be a usual fill, or to be wild.
_FILL_GAP, _WILD_GAP = 10.0, 100.0
_MOST_GLITCHES = 0.02  # Of the samples: more such values are a second level of the signal.
_FENCE = 20.0  # In widths of the central 99.8% of the values.
_CHANCE = 0.01  # A value that follows the classes more closely than this is a signal.
_NINES = re.compile(r"9{3,}(\.9+)?|99\.9+")
_INTEGER_LIMITS = {2.0**bits - less for bits in (15, 16, 23, 24, 31, 32, 63, 64) for less in (0, 1)}
_FLOAT_LIMITS_FROM = 1e20


def without_outliers(series: np.ndarray, codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The values that should set one channel's scale, and its fill values.

    `series` is (cases, time), and `codes` (cases,) their classes. A fill value, such as 65535, is
    far from all the rest, and comes without regard to the class.
    """
    values = series[~np.isnan(series)]
    if not values.size:
        return values, values
    distinct = np.unique(values)
    odd, wild = (_beyond_a_gap(distinct, gap) for gap in (_FILL_GAP, _WILD_GAP))
    suspects = [*filter(_is_usual_fill, odd), *(wild if len(wild) <= MOST_FILLS else ())]
    fills = np.array([v for v in np.unique(suspects)[:MOST_FILLS] if _is_fill(v, series, codes)])
    values = values[~np.isin(values, fills)]
    if (is_wild := np.isin(values, wild)).mean() <= _MOST_GLITCHES:
        values = values[~is_wild]
    tame = np.clip(values, -_LARGEST, _LARGEST)
    low, high = np.quantile(tame, 0.001, method="higher"), np.quantile(tame, 0.999, method="lower")
    reach = _FENCE * (high - low)
    return np.clip(tame, low - reach, high + reach) if reach > 0 else tame, fills


def _beyond_a_gap(distinct: np.ndarray, gap: float) -> np.ndarray:
    """Of sorted, distinct values, those past the first wide gap on the way out from the middle."""
    distances = np.abs(distinct / 2 - distinct[(len(distinct) - 1) // 2] / 2)
    outer = np.sort(distances)[len(distinct) // 2 :]
    gaps = np.flatnonzero(outer[1:] / gap > outer[:-1])
    return distinct[distances > outer[gaps[0]]] if len(gaps) else distinct[:0]


def _is_usual_fill(value: float) -> bool:
    size = abs(value)
    is_limit = size in _INTEGER_LIMITS or size >= _FLOAT_LIMITS_FROM
    return is_limit or bool(_NINES.fullmatch(f"{size:.7g}"))


def _is_fill(value: float, series: np.ndarray, codes: np.ndarray) -> bool:
    """Any other value may be a signal, such as a power cut, so it needs two classes to have it."""
    found = series == value
    with np.errstate(over="ignore"):  # Fills are recognised in float32.
        is_distinct = np.array_equal(found, series.astype(np.float32) == np.float32(value))
    is_shared = _is_usual_fill(value) or len(np.unique(codes[found.any(axis=1)])) > 1
    return is_distinct and is_shared and not _follows_the_class(found, codes)


def _follows_the_class(found: np.ndarray, codes: np.ndarray) -> bool:
    """Whether how often, or how soon, a value is `found` (cases, time) differs between classes."""
    first = np.where(found.any(axis=1), found.argmax(axis=1), found.shape[1])
    for measure in filter(np.ptp, (found.sum(axis=1), first)):
        by_class = (measure[codes == code] for code in np.unique(codes))
        if scipy.stats.kruskal(*by_class).pvalue < _CHANCE:
            return True
    return False
