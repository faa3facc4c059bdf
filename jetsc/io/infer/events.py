"""The columns of a table of events, or of labels by time."""

import re

from jetsc.io.apply.labels import find_ids, series_ids
from jetsc.io.apply.spans import bound_stamps
from jetsc.io.errors import Ambiguous
from jetsc.io.hints import Hints
from jetsc.io.infer.clock import clock_choices
from jetsc.io.infer.labels import free_columns
from jetsc.io.infer.layout import refuse_lists_in_cells
from jetsc.io.infer.roles import find_roles, time_columns
from jetsc.io.names import extended, find_each, is_subject, name_key, only_one, role_of
from jetsc.io.table import Table
from jetsc.series.arrays import Dataset
from jetsc.series.schema import Schema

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
_RECORDING = re.compile(r"file(name)?|path|record|log|session|experiment")
_LABEL = re.compile(
    r"(event|trial|fault)?(type|kind|label)|(event|trial|fault)name|event|fault|state|annotation"
)


def label_times(table: Table, data: Dataset, hints: Hints) -> list[int]:
    """The time columns of a table of labels, if it has a row for each time and not each series."""
    hints = hints.stating(time=hints.stated.start or hints.stated.time, label=None, group=None)
    roles = find_roles(table.names, hints)
    if hints.stated.time is None:
        keys = [[column] for column in range(len(table.names)) if column not in roles.time]
        keys.append(find_each(data.columns.get("id", ()), table.names) or [-1])
        texts = (table.joined(columns) for columns in keys if -1 not in columns)
        distinct = (text for text in texts if len(text.words) == len(table.rows))
        if not data.clock or any(find_ids(series_ids(data), text).min() >= 0 for text in distinct):
            return []
    return time_columns(roles, table.names, hints)


def infer_event_columns(events: Table, data: Dataset, stated: Schema, dated: bool) -> Schema:
    """Which columns hold the bounds, the recording, the group and the label."""
    start = events.find(stated, "start") or _bound(events, _START, dated) or _start(events, stated)
    stop, duration = _ends(events, start, stated, dated)
    keys, label, group = (events.find(stated, role) for role in ("id", "label", "group"))
    free = free_columns(events, stated, start + stop + duration + label + _called(events, _DATE))
    if stated.id is None:
        keys = _keys(events, free, data)
    if stated.group is None and data.groups is None:
        group = [column for column in free if is_subject(events.names[column])]
        for name, words in ((events.names[column], events.text(column).words) for column in group):
            if not is_subject(name, words):
                cause = f"column {name!r} may hold units of measurement, or name the machines"
                raise Ambiguous("ignore", [extended(stated.ignore, name)], cause, group=name)
    if stated.label is None:
        free = [c for c in free if c not in keys + group and name_key(events.names[c]) != "id"]
        label = [column for column in free if _is_label(events.names[column])] or free
    only_one(label, events.names, "label")
    roles = {"start": start, "duration": duration, "id": keys, "label": label, "group": group}
    ends = "next" if stated.stop == "next" else events.refer(stop)
    return stated.replace(stop=ends, **{role: events.refer(own) for role, own in roles.items()})


def _called(events: Table, usual: re.Pattern[str]) -> list[int]:
    return [c for c, name in enumerate(events.names) if usual.fullmatch(name_key(name))]


def _bound(
    events: Table, usual: re.Pattern[str], dated: bool, date: list[int] | None = None
) -> list[int]:
    """The one column with a bound's usual name. Times of day follow their dates' column."""
    own = _called(events, usual)
    clocks = [c for c in own if all(map(_TIME_OF_DAY.fullmatch, events.text(c).words))]
    dates = [column for column in own if column not in clocks] or date or _called(events, _DATE)
    if dated and len(dates) == len(clocks) == 1:
        return dates + clocks
    return own if len(own) == 1 else []


def _like_times(events: Table, usual: re.Pattern[str], used: list[int]) -> list[str]:
    """The columns that could hold a bound, first those whose names begin like a usual one."""
    lenient = Hints(Schema(decimal=events.dialect.decimal, timezone="UTC"))
    names = [
        name
        for column, name in enumerate(events.names)
        if column not in used and clock_choices(bound_stamps(events, [column]), name, lenient)
    ]
    return sorted(
        filter(None, names), key=lambda n: (not usual.match(name_key(n)), role_of(n) == "id")
    )


def _start(events: Table, stated: Schema) -> list[int]:
    """A column with the time's usual name, as a list of markers has. Otherwise a question."""
    refuse_lists_in_cells(events, free_columns(events, stated, []), ", and a row for each event")
    times = [column for column, name in enumerate(events.names) if role_of(name) == "time"]
    if len(times) == 1 and not _called(events, _START):
        return times
    if not (choices := _like_times(events, _START, [])):
        raise ValueError("events need a column called start, and one called stop or duration")
    raise Ambiguous("start", choices, "no one column is called start")


def _ends(
    events: Table, start: list[int], stated: Schema, dated: bool
) -> tuple[list[int], list[int]]:
    """The columns of the stops, and those of the durations. At most one has any."""
    if stated.stop is not None or stated.duration:
        stop = [] if stated.stop == "next" or stated.duration else events.find(stated, "stop")
        return stop, events.find(stated, "duration")
    if stop := _bound(events, _STOP, dated, start[:-1]):
        return stop, []
    if len(duration := _called(events, _DURATION)) == 1 and not _called(events, _STOP):
        return [], duration
    choices = _like_times(events, _STOP, start)[:2]
    cause = (
        "no one column is called stop or duration. To name it, or else for each event to last "
        "until the next, or for one sample,"
    )
    raise Ambiguous("stop", [*choices, "next", "none"], cause, duration=next(iter(choices), None))


def _keys(events: Table, free: list[int], data: Dataset) -> list[int]:
    """The columns that name the most recordings. A lone recording needs none."""
    ids, same = series_ids(data), find_each(data.columns.get("id", ()), events.names)
    if same and -1 not in same:
        return same
    free = [column for column in free if not _is_label(events.names[column])]
    usual = [column for column in free if _names_recordings(events.names[column])]
    if len(ids) == 1 and not usual:
        return []
    found = {column: (find_ids(ids, events.text(column)) >= 0).sum() for column in usual or free}
    return [max(found, key=found.__getitem__)] if usual or any(found.values()) else []


def _names_recordings(name: str) -> bool:
    key = name_key(name)
    return bool(_RECORDING.fullmatch(key) or (role_of(name) == "id" and "event" not in key))


def _is_label(name: str) -> bool:
    return role_of(name) == "label" or bool(_LABEL.fullmatch(name_key(name)))
