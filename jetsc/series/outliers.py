"""Finding the fill values and outliers in a training channel, so that they do not set its scale.

A fill value is a number, such as -999 or 65535, that a logger writes when it has no reading.
"""

import re

import numpy as np
import scipy  # Its submodules load on first use, and `stats` is seldom needed.

MAX_FILLS = 3  # The most fill values that one channel may have.

_MAX_ABS_VALUE = 1e150  # Values are clipped to this, which keeps their squares finite in float64.
# How many times further from the median than all other values a value must be: to count as a fill
# value if it is a conventional one such as -999, and to count as an outlier whatever it is.
_FILL_GAP, _OUTLIER_GAP = 10.0, 100.0
_MAX_OUTLIER_FRACTION = 0.02  # More outliers than this are taken for a second level of the signal.
_CLIP_WIDTHS = 20.0  # Values are clipped this many widths beyond the central 99.8% of them.
_SIGNIFICANCE = 0.01  # A value whose occurrence depends on the class at this level is a signal.
_NINES = re.compile(r"9{3,}(\.9+)?|99\.9+")
_INTEGER_LIMITS = {2.0**bits - less for bits in (15, 16, 23, 24, 31, 32, 63, 64) for less in (0, 1)}
_FLOAT_LIMITS_FROM = 1e20


def without_outliers(series: np.ndarray, codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the values that should set one channel's scale, and the channel's fill values.

    `series` is (cases, time), and `codes` (cases,) holds their classes. A fill value is far from
    all other values, and occurs independently of the class.
    """
    values = series[~np.isnan(series)]
    if not values.size:
        return values, values
    distinct = np.unique(values)
    distant, outliers = (_beyond_a_gap(distinct, gap) for gap in (_FILL_GAP, _OUTLIER_GAP))
    suspects = [*filter(_is_sentinel, distant), *(outliers if len(outliers) <= MAX_FILLS else ())]
    fills = np.array([v for v in np.unique(suspects)[:MAX_FILLS] if _is_fill(v, series, codes)])
    values = values[~np.isin(values, fills)]
    if (is_outlier := np.isin(values, outliers)).mean() <= _MAX_OUTLIER_FRACTION:
        values = values[~is_outlier]
    kept = np.clip(values, -_MAX_ABS_VALUE, _MAX_ABS_VALUE)
    low, high = np.quantile(kept, 0.001, method="higher"), np.quantile(kept, 0.999, method="lower")
    margin = _CLIP_WIDTHS * (high - low)
    return np.clip(kept, low - margin, high + margin) if margin > 0 else kept, fills


def _beyond_a_gap(distinct: np.ndarray, gap: float) -> np.ndarray:
    """Of sorted distinct values, those past the first `gap`-fold jump in distance from the median.

    Only the outer half is searched. Values are halved so that their differences cannot overflow.
    """
    distances = np.abs(distinct / 2 - distinct[(len(distinct) - 1) // 2] / 2)
    outer = np.sort(distances)[len(distinct) // 2 :]
    gaps = np.flatnonzero(outer[1:] / gap > outer[:-1])
    return distinct[distances > outer[gaps[0]]] if len(gaps) else distinct[:0]


def _is_sentinel(value: float) -> bool:
    """Whether a value is a conventional fill: all nines, or the limit of a numeric type."""
    size = abs(value)
    is_limit = size in _INTEGER_LIMITS or size >= _FLOAT_LIMITS_FROM
    return is_limit or bool(_NINES.fullmatch(f"{size:.7g}"))


def _is_fill(value: float, series: np.ndarray, codes: np.ndarray) -> bool:
    """Whether a distant value is a fill value rather than a real event, such as a power cut.

    Its occurrence must not depend on the class. Unless it is a conventional fill, it must also
    occur in at least two classes.
    """
    found = series == value
    with np.errstate(over="ignore"):  # Fills are recognised in float32.
        is_distinct = np.array_equal(found, series.astype(np.float32) == np.float32(value))
    is_shared = _is_sentinel(value) or len(np.unique(codes[found.any(axis=1)])) > 1
    return is_distinct and is_shared and not _depends_on_class(found, codes)


def _depends_on_class(found: np.ndarray, codes: np.ndarray) -> bool:
    """Whether how often, or how soon, a value is `found` (cases, time) differs between classes."""
    first = np.where(found.any(axis=1), found.argmax(axis=1), found.shape[1])
    for measure in filter(np.ptp, (found.sum(axis=1), first)):
        by_class = (measure[codes == code] for code in np.unique(codes))
        if scipy.stats.kruskal(*by_class).pvalue < _SIGNIFICANCE:
            return True
    return False
