"""Inferring the columns' roles in a table of events, or in a table of labels by time.

An event labels a segment of a recording. Its bounds are a start, and a stop or a duration.
"""

import re

from jetsc.io.apply.labels import find_ids, series_ids
from jetsc.io.apply.spans import bound_stamps
from jetsc.io.errors import Ambiguous
from jetsc.io.hints import Hints
from jetsc.io.infer.clock import time_format_choices
from jetsc.io.infer.labels import unused_columns
from jetsc.io.infer.layout import refuse_lists_in_cells
from jetsc.io.infer.roles import find_roles, time_columns
from jetsc.io.names import extend_option, find_each, is_subject, name_key, only_one, role_of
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
    """The time columns of a table of labels, or [] if it has one row a series instead of a time."""
    hints = hints.stating(time=hints.stated.start or hints.stated.time, label=None, group=None)
    roles = find_roles(table.names, hints)
    if hints.stated.time is None:
        # If a column has a distinct value in each row and lists every series, the labels are by
        # series.
        keys = [[column] for column in range(len(table.names)) if column not in roles.time]
        keys.append(find_each(data.columns.get("id", ()), table.names) or [-1])
        texts = (table.joined_text(columns) for columns in keys if -1 not in columns)
        distinct = (text for text in texts if len(text.words) == len(table.rows))
        if not data.clock or any(find_ids(series_ids(data), text).min() >= 0 for text in distinct):
            return []
    return time_columns(roles, table.names, hints)


def infer_event_columns(events: Table, data: Dataset, stated: Schema, dated: bool) -> Schema:
    """The events' schema, with the columns of the bounds, recording id, group and label.

    `dated` says whether the recordings' times are dates.
    """
    start = (
        events.find(stated, "start")
        or _bound_by_name(events, _START, dated)
        or _fallback_start(events, stated)
    )
    stop, duration = _stop_and_duration(events, start, stated, dated)
    keys, label, group = (events.find(stated, role) for role in ("id", "label", "group"))
    unused = unused_columns(
        events, stated, start + stop + duration + label + _columns_matching(events, _DATE)
    )
    if stated.id is None:
        keys = _id_columns(events, unused, data)
    if stated.group is None and data.groups is None:
        group = [column for column in unused if is_subject(events.names[column])]
        for name, words in ((events.names[column], events.text(column).words) for column in group):
            if not is_subject(name, words):
                cause = f"column {name!r} may hold units of measurement, or name the machines"
                raise Ambiguous("ignore", [extend_option(stated.ignore, name)], cause, group=name)
    if stated.label is None:
        unused = [c for c in unused if c not in keys + group and name_key(events.names[c]) != "id"]
        label = [column for column in unused if _is_label(events.names[column])] or unused
    only_one(label, events.names, "label")
    roles = {"start": start, "duration": duration, "id": keys, "label": label, "group": group}
    ends = "next" if stated.stop == "next" else events.identify(stop)
    return stated.replace(
        stop=ends, **{role: events.identify(columns) for role, columns in roles.items()}
    )


def _columns_matching(events: Table, pattern: re.Pattern[str]) -> list[int]:
    return [c for c, name in enumerate(events.names) if pattern.fullmatch(name_key(name))]


def _bound_by_name(
    events: Table, pattern: re.Pattern[str], dated: bool, date: list[int] | None = None
) -> list[int]:
    """The column whose name matches a bound's pattern, or a date column and a time-of-day column.

    `date` is the date column to use if the bound has none. The result is [] if the match is
    unclear.
    """
    named = _columns_matching(events, pattern)
    times_of_day = [c for c in named if all(map(_TIME_OF_DAY.fullmatch, events.text(c).words))]
    dates = (
        [column for column in named if column not in times_of_day]
        or date
        or _columns_matching(events, _DATE)
    )
    if dated and len(dates) == len(times_of_day) == 1:
        return dates + times_of_day
    return named if len(named) == 1 else []


def _time_like_names(events: Table, pattern: re.Pattern[str], used: list[int]) -> list[str]:
    """The names of unused columns that parse as times, first those that start with `pattern`."""
    lenient = Hints(Schema(decimal=events.dialect.decimal, timezone="UTC"))
    names = [
        name
        for column, name in enumerate(events.names)
        if column not in used and time_format_choices(bound_stamps(events, [column]), name, lenient)
    ]
    return sorted(
        filter(None, names), key=lambda n: (not pattern.match(name_key(n)), role_of(n) == "id")
    )


def _fallback_start(events: Table, stated: Schema) -> list[int]:
    """With no column called start, use the only time column, as in a list of markers, or raise."""
    refuse_lists_in_cells(events, unused_columns(events, stated, []), ", and a row for each event")
    times = [column for column, name in enumerate(events.names) if role_of(name) == "time"]
    if len(times) == 1 and not _columns_matching(events, _START):
        return times
    if not (choices := _time_like_names(events, _START, [])):
        raise ValueError("events need a column called start, and one called stop or duration")
    raise Ambiguous("start", choices, "no one column is called start")


def _stop_and_duration(
    events: Table, start: list[int], stated: Schema, dated: bool
) -> tuple[list[int], list[int]]:
    """The stop columns and the duration columns. At least one of the two lists is empty."""
    if stated.stop is not None or stated.duration:
        stop = [] if stated.stop == "next" or stated.duration else events.find(stated, "stop")
        return stop, events.find(stated, "duration")
    if stop := _bound_by_name(events, _STOP, dated, start[:-1]):
        return stop, []
    duration = _columns_matching(events, _DURATION)
    if len(duration) == 1 and not _columns_matching(events, _STOP):
        return [], duration
    choices = _time_like_names(events, _STOP, start)[:2]
    cause = (
        "no one column is called stop or duration. To name it, or else for each event to last "
        "until the next, or for one sample,"
    )
    raise Ambiguous("stop", [*choices, "next", "none"], cause, duration=next(iter(choices), None))


def _id_columns(events: Table, unused: list[int], data: Dataset) -> list[int]:
    """The columns that match the most recording ids. A single recording needs none."""
    ids, same = series_ids(data), find_each(data.columns.get("id", ()), events.names)
    if same and -1 not in same:
        return same
    unused = [column for column in unused if not _is_label(events.names[column])]
    named_like_ids = [column for column in unused if _names_recordings(events.names[column])]
    if len(ids) == 1 and not named_like_ids:
        return []
    matches = {
        column: (find_ids(ids, events.text(column)) >= 0).sum()
        for column in named_like_ids or unused
    }
    return (
        [max(matches, key=matches.__getitem__)] if named_like_ids or any(matches.values()) else []
    )


def _names_recordings(name: str) -> bool:
    key = name_key(name)
    return bool(_RECORDING.fullmatch(key) or (role_of(name) == "id" and "event" not in key))


def _is_label(name: str) -> bool:
    return role_of(name) == "label" or bool(_LABEL.fullmatch(name_key(name)))
