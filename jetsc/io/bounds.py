"""Which columns of a table of events say when each begins and ends."""

import re
from dataclasses import replace

import numpy as np
import pyarrow as pa

from jetsc.io.cells import Text
from jetsc.io.columns import listed, name_key
from jetsc.io.options import ReadOptions
from jetsc.io.table import Table
from jetsc.io.times import DAY, joined_stamps, parse_times

_START, _STOP, _DURATION = (
    re.compile(
        rf"(event|date|time|row|sample)*({words})(ed)?"
        r"(at|date|day|time|stamp|utc|row|sample|index|idx|[mun]?s|sec|seconds|min|minutes|h|hours)*"
    )
    for words in (
        "start|begin|onset|from",
        "stop|stopp|end|offset|to|until",
        "(duration|length)(hr|d)?",
    )
)
_DATE = re.compile("date")
_TIME_OF_DAY = re.compile(r"(?i)(\d\d?:[\d:.,]+ ?([ap]m)?)?")


def find_bounds(names: list[str]) -> tuple[int, int]:
    """The column of starts, and that of stops or durations."""
    starts, stops, durations = (_called(usual, names) for usual in (_START, _STOP, _DURATION))
    if len(starts) != 1 or len(stops or durations) != 1:
        raise ValueError(
            "events need a header with one column called start, and one called stop or duration; "
            f"the columns are {listed(range(len(names)), names)}"
        )
    return starts[0], (stops or durations)[0]


def is_duration(name: str) -> bool:
    return bool(_DURATION.fullmatch(name_key(name)))


def date_columns(names: list[str]) -> list[int]:
    """Those that may give both bounds' day."""
    return _called(_DATE, names)


def with_dates_joined(events: Table) -> Table:
    """With one column for each bound, where times of day have their dates in other columns.

    A stop with no date of its own becomes a duration, which may run past midnight.
    """
    (start_dates, starts), (stop_dates, stops) = (_parts(events, own) for own in (_START, _STOP))
    dates = start_dates or date_columns(events.names)
    if not len(dates) == len(starts) == 1:
        return events
    columns, names = list(events.columns), list(events.names)
    columns[starts[0]], used = _stamps(events, *dates, *starts), start_dates
    if len(stops) == len(stop_dates) == 1:
        columns[stops[0]], used = _stamps(events, *stop_dates, *stops), used + stop_dates
    elif len(stops) == 1:
        lengths = _lengths(events.text(starts[0]), events.text(stops[0]))
        columns[stops[0]], names[stops[0]] = lengths, "duration"
    kept = [column for column in range(len(names)) if column not in used]
    return replace(events, columns=[columns[c] for c in kept], names=[names[c] for c in kept])


def _called(usual: re.Pattern[str], names: list[str]) -> list[int]:
    return [column for column, name in enumerate(names) if usual.fullmatch(name_key(name))]


def _parts(events: Table, usual: re.Pattern[str]) -> tuple[list[int], list[int]]:
    """The columns with a `usual` name that hold anything else, and that hold times of day."""
    own = _called(usual, events.names)
    clocks = [c for c in own if all(map(_TIME_OF_DAY.fullmatch, events.text(c).words))]
    return [column for column in own if column not in clocks], clocks


def _stamps(events: Table, *columns: int) -> pa.Array:
    """Of a column of dates and one of times of day. A row has both or neither."""
    date, clock = texts = [events.text(column) for column in columns]
    if (lacks := date.blank != clock.blank).any():
        row = lacks.argmax()
        column, what = (columns[0], "date") if date.blank[row] else (columns[1], "time")
        raise ValueError(f"{events.place(row, column)}: the {what} is missing")
    return joined_stamps([pa.array(text.at(), pa.string(), mask=text.blank) for text in texts])


def _lengths(starts: Text, stops: Text) -> pa.Array:
    """The time to each stop, which may be past midnight, as text. One that is no time is kept."""
    start, stop = (
        parse_times(pa.array(text.at(), pa.string()), ReadOptions())[0] for text in (starts, stops)
    )
    lengths = stop.values - start.values
    lengths += DAY * (lengths <= -DAY // 2)  # A smaller step back is likelier to be a slip.
    return pa.array(np.where(stop.valid, [f"{own}ns" for own in lengths], stops.at()), pa.string())
