"""Where a logger's clock starts again within a series, so that sorting by time would be wrong."""

import numpy as np

from jetsc.io.apply.readings import MOST_DISORDER, Readings, Timeline, by_series
from jetsc.io.errors import Ambiguous
from jetsc.io.parse.times import SECOND

_LEAST_ROWS = 5  # of a stretch that is a session, and not a few late rows
_EPOCH_SECONDS = 6e8  # about 1990
_RESET = 1 / 3  # of the time since 1970: a clock that is not set shows 1970, 1980 or 2000
_SET_BACK = 1 / 50  # of that time: about a year


def refuse_restarts(line: Timeline, rows: Readings) -> None:
    """Ask where a series seems to hold several sessions."""
    restarts, resets = find_restarts(line, rows, splits=False)
    if len(restarts):
        row = restarts[0]
        cause = (
            f"{rows.table.place(row)}: the clock seems to start again, at {line.stamps[row]}. If "
            "a column tells series apart, name it with --id. Otherwise, say whether a new series "
            "begins at each such row"
        )
        choices = ["split"] if len(resets) else ["split", "sort"]
        raise Ambiguous("restarts", choices, cause, time="none")


def find_restarts(line: Timeline, rows: Readings, splits: bool) -> tuple[np.ndarray, np.ndarray]:
    """The rows that begin a session, and those of them where the clock is off by decades.

    Other restarts show only in rows that are otherwise in order, forwards or backwards. A stretch
    that is wholly earlier may only be out of place, so it counts if far back or if one `splits`.
    """
    times, none = line.times, np.zeros(0, dtype=np.int64)
    latest = max(float(times.values.max()), 0)
    is_epoch = latest * (times.unit or SECOND) > _EPOCH_SECONDS * SECOND
    if line.in_file_order and not (is_epoch and line.gaps.max() > _RESET * latest):
        return none, none
    order = by_series(rows.series)
    values = times.values[order]
    steps = np.where(line.first, 0, np.diff(values, prepend=0))
    if (steps < 0).sum() > (steps > 0).sum():
        values, steps = -values, -steps
    headings = rows.table.headings
    headed = (
        np.zeros_like(line.first) if headings is None else np.diff(headings[order], prepend=0) != 0
    )
    longest = line.usual_gap() * np.bincount(rows.series).max()
    far = is_epoch & (abs(steps) > max(_RESET * latest, 3 * longest))
    if ((steps < 0) & ~headed & ~far).sum() > max(1, MOST_DISORDER * np.count_nonzero(steps)):
        return np.sort(order[far]), order[far]
    back = np.flatnonzero(line.first | (steps < 0))
    found, ends = far.copy(), np.r_[back[1:], len(order)]
    long = ends - back >= _LEAST_ROWS
    again = headed[back] | (long & np.roll(long, 1))
    for at in np.flatnonzero(again & ~line.first[back]):
        before, after = slice(back[at - 1], back[at]), slice(back[at], ends[at])
        # Late rows fall into one gap of the stretch before, where a session's fall into many.
        places = np.searchsorted(values[before], values[after])
        is_set_back = is_epoch and -steps[back[at]] > max(_SET_BACK * latest, 3 * longest)
        is_earlier = (splits or is_set_back) and not places[1:2].any()  # One stray is no session.
        if headed[back[at]] or is_earlier or np.count_nonzero(np.diff(places)) > 1:
            # One channel's rows may follow another's, over the same times.
            found[back[at]] |= bool(_channels(rows, order[before]) & _channels(rows, order[after]))
    return np.sort(order[found]), order[far]


def _channels(rows: Readings, some: np.ndarray) -> set[int]:
    """The channels that have a reading in some rows."""
    filled = (rows.channel[some][~np.isnan(one.values[some])] for one in rows.samples)
    return {code + offset for offset, own in enumerate(filled) for code in np.unique(own)}
