"""Detecting where a logger's clock restarts within a series.

The rows between restarts are a session. Sorting by time would interleave the sessions.
"""

import numpy as np

from jetsc.io.apply.readings import MAX_DISORDER, Readings, Timeline, stable_order
from jetsc.io.errors import Ambiguous
from jetsc.io.parse.times import SECOND

_MIN_SESSION_ROWS = 5  # A shorter segment is taken to be a few late rows.
_MIN_UNIX_SECONDS = 6e8  # Times past this, about 1990, are taken to be dates.
# These two are jumps in time, as fractions of the time since 1970. The first is a jump of decades,
# as when an unset clock shows 1970, 1980 or 2000. The second is about a year.
_RESET_FRACTION = 1 / 3
_SET_BACK_FRACTION = 1 / 50


def refuse_restarts(timeline: Timeline, rows: Readings) -> None:
    """Raise `Ambiguous` if a series seems to hold several sessions."""
    restarts, resets = find_restarts(timeline, rows, splits=False)
    if len(restarts):
        row = restarts[0]
        cause = (
            f"{rows.table.locate(row)}: the clock seems to start again, at "
            f"{timeline.stamps[row]}. If a column tells series apart, name it with --id. "
            "Otherwise, say whether a new series begins at each such row"
        )
        choices = ["split"] if len(resets) else ["split", "sort"]
        raise Ambiguous("restarts", choices, cause, time="none")


def find_restarts(
    timeline: Timeline, rows: Readings, splits: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The rows that begin a session, and those among them where the clock jumps by decades.

    Smaller restarts are detected only if the rows are otherwise in order, forwards or backwards. A
    segment that lies wholly before the previous one may just be misplaced, so it counts only if it
    is far earlier, or if `splits` says that the user asked to split at restarts.
    """
    times, none = timeline.times, np.zeros(0, dtype=np.int64)
    latest = max(float(times.values.max()), 0)
    is_epoch = latest * (times.unit or SECOND) > _MIN_UNIX_SECONDS * SECOND
    if timeline.in_file_order and not (is_epoch and timeline.gaps.max() > _RESET_FRACTION * latest):
        return none, none
    order = stable_order(rows.series)
    values = times.values[order]
    steps = np.where(timeline.first, 0, np.diff(values, prepend=0))
    # Treat a file that runs newest first as if it ran forwards.
    if (steps < 0).sum() > (steps > 0).sum():
        values, steps = -values, -steps
    headings = rows.table.headings
    after_header = (
        np.zeros_like(timeline.first)
        if headings is None
        else np.diff(headings[order], prepend=0) != 0
    )
    longest = timeline.median_gap() * np.bincount(rows.series).max()
    resets = is_epoch & (abs(steps) > max(_RESET_FRACTION * latest, 3 * longest))
    unexplained = (steps < 0) & ~after_header & ~resets
    if unexplained.sum() > max(1, MAX_DISORDER * np.count_nonzero(steps)):
        return np.sort(order[resets]), order[resets]
    # Cut the rows into segments wherever a series begins or the time goes back.
    starts = np.flatnonzero(timeline.first | (steps < 0))
    found, ends = resets.copy(), np.r_[starts[1:], len(order)]
    is_long = ends - starts >= _MIN_SESSION_ROWS
    candidates = after_header[starts] | (is_long & np.roll(is_long, 1))
    for at in np.flatnonzero(candidates & ~timeline.first[starts]):
        before, after = slice(starts[at - 1], starts[at]), slice(starts[at], ends[at])
        # Late rows fall into one gap of the previous segment, but a session's fall into many.
        positions = np.searchsorted(values[before], values[after])
        threshold = max(_SET_BACK_FRACTION * latest, 3 * longest)
        is_set_back = is_epoch and -steps[starts[at]] > threshold
        # Test the second row, so that one outlying time does not start a session.
        is_earlier = (splits or is_set_back) and not positions[1:2].any()
        if after_header[starts[at]] or is_earlier or np.count_nonzero(np.diff(positions)) > 1:
            # It is no restart if one channel's rows follow another's over the same times.
            found[starts[at]] |= bool(
                _channels(rows, order[before]) & _channels(rows, order[after])
            )
    return np.sort(order[found]), order[resets]


def _channels(rows: Readings, subset: np.ndarray) -> set[int]:
    """The channels that have a reading in a subset of the rows."""
    filled = (rows.channel[subset][~np.isnan(one.values[subset])] for one in rows.samples)
    return {code + offset for offset, codes in enumerate(filled) for code in np.unique(codes)}
