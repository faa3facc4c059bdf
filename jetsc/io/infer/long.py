"""The roles of a long table's columns, where only their cells can tell or raise a question."""

import re

import numpy as np
import pandas as pd

from jetsc.io.apply.long import labels_of
from jetsc.io.apply.readings import Readings, readings, series_of, timeline
from jetsc.io.errors import Ambiguous
from jetsc.io.hints import Hints
from jetsc.io.infer.channels import infer_channels, two_states
from jetsc.io.infer.clock import clock_choices
from jetsc.io.infer.roles import Roles, find_roles, time_columns, with_roles, with_subject
from jetsc.io.infer.timeline import infer_timeline
from jetsc.io.names import (
    extended,
    is_subject,
    is_value,
    listed,
    may_be_measured,
    name_key,
    only_one,
)
from jetsc.io.parse.cells import Text
from jetsc.io.parse.grid import JITTER
from jetsc.io.table import Table
from jetsc.series.schema import Schema

_SENSOR = "param(eter)?|sensor|signal|metric|measurement|tag|topic|kind"
_CHANNEL, _CHANNEL_ID = re.compile(f"({_SENSOR})(name)?"), re.compile(f"({_SENSOR}|entity)id")
_CLOCK = re.compile(r".*(time|elapsed|epoch|clock|millis|micros|seconds).*|ts")
_PLAIN_SWITCHES = (("off", "on"), ("closed", "open"))  # channels even if they never change
_SAMPLE = 10_000  # rows that settle most questions


def infer_long(table: Table, roles: Roles, hints: Hints) -> Schema:
    """The schema of a table with a sample, or one channel's reading, a row."""
    table.parse_ahead(roles.id + roles.label + roles.channel, roles.values, hints.stated.missing)
    stated, series = hints.stated, _series(table, roles, hints)
    only_one(roles.label, table.names, "label")
    if hints.use_labels and not hints.recordings:  # A label that changes is the first thing to say.
        labels_of(table, with_roles(table, roles, stated))
    roles = with_subject(table, roles, hints, series)
    if table.headed and not roles.channel and stated.channel is None:
        roles = _with_channel(table, roles, hints, series.codes)
    if table.headed and stated.values is None:
        roles = _without_remarks(table, roles, hints, series.codes)
    roles = roles._replace(time=time_columns(roles, table.names, hints))
    if not (roles.time or stated.channels) and stated.time is None:
        _refuse_stamps_as_samples(table, roles, stated)
    schema = infer_channels(table, roles, hints)
    rows, guessed = readings(table, schema), stated.values is None and not stated.channels
    if guessed:
        _refuse_false_counters(roles, stated, rows)
        _refuse_keys_as_channels(roles, stated, rows)
    if stated.time is None:
        _refuse_hidden_time(roles, rows, guessed)
    schema = infer_timeline(table, schema, hints)
    if guessed and roles.time and not roles.channel:
        _refuse_second_clock(table, roles, schema, stated)
    return schema


def _series(table: Table, roles: Roles, hints: Hints) -> Text:
    """Each row's series, unless the column of ids may be something else."""
    stated, name = hints.stated, table.names[roles.id[0]] if roles.id else ""
    if stated.id is None:
        only_one(roles.id, table.names, "id")
    series = series_of(table, Schema(id=table.refer(roles.id)))
    if roles.id and stated.id is None and not roles.channel and len(series.words) > 1:
        in_each_file = table.runs and len(series.words) > max(
            len(table.runs.words), len(table.joined(roles.id).words)
        )
        of_sensors = _CHANNEL_ID.fullmatch(name_key(name)) and any(
            is_value(table.names[column]) for column in roles.values
        )
        unlabelled = not roles.label and stated.label is None
        if (in_each_file and len(roles.values) == 1) or (of_sensors and unlabelled):
            raise Ambiguous("channel", [name], f"{name!r} may name channels or series", id=name)
    if roles.id and len(series.words) == len(table.rows) > 1 and stated.layout is None:
        cause = f"every row has its own {listed(roles.id, table.names)}, so it may name no series"
        raise Ambiguous("id", ["none"], cause, layout=None if hints.recordings else "wide")
    return series


def _with_channel(table: Table, roles: Roles, hints: Hints, series: np.ndarray) -> Roles:
    """Take a column such as `sensor` beside `value` as naming each row's channel.

    Other words that change within a series may do so too, and a grid would then mix the channels.
    """
    stated = hints.stated
    vouched = roles.values if stated.values is not None else []
    free = find_roles(table.names, hints.stating(values=None)).values
    words = [c for c in _word_columns(table, free, stated) if c not in (*vouched, *roles.group)]
    plain = [c for c in roles.values if c not in words or is_value(table.names[c])]
    words = [c for c in words if c not in plain and _may_name_rows(table.text(c), series)]
    usual = [c for c in words if _is_called(table, c, _CHANNEL)]
    generic = [c for c in plain if is_value(table.names[c])]
    if generic and len(usual) == 1:
        return roles._replace(channel=usual, values=[c for c in roles.values if c not in usual])
    for column in words:
        several = len(table.text(column).words) > 2
        lone_value = len(plain) == 1 and (stated.gridded or (generic and not vouched))
        if lone_value or (several and (stated.gridded or column in usual)):
            raise _whose_rows(table, roles, stated, column)
    if (
        stated.gridded
        and roles.time
        and not (vouched or stated.channels or stated.runs == "folder")
    ):
        _refuse_merged_rows(table, roles, stated, series)
    return roles


def _without_remarks(table: Table, roles: Roles, hints: Hints, series: np.ndarray) -> Roles:
    """A column of words is a two-state channel or a remark. An empty one is neither."""
    stated, remarks = hints.stated, _word_columns(table, roles.values, hints.stated)
    if remarks == roles.values and roles.channel:
        remarks = [c for c in remarks if len(remarks) > 1 and not is_value(table.names[c])]
    elif not roles.channel:
        remarks = [c for c in remarks if not _is_two_state(table.text(c), series)]
    # With the label and the series' identity accounted for, other words are remarks.
    has_label = roles.label or stated.label is not None or not hints.use_labels
    are_notes = hints.recordings and all("" in table.text(column).words for column in remarks)
    if not (has_label and ((roles.id and roles.time) or table.runs or roles.channel or are_notes)):
        if words := [c for c in remarks if table.parsed(c, stated.missing).unreadable.any()]:
            name, ignore = table.names[words[0]], (table.names[column] for column in words)
            also = f". So too for {listed(words[1:], table.names)}" * (len(words) > 1)
            others = {role: name for role in ("id", "channel") if not getattr(roles, role)}
            others |= {} if has_label else {"label": name}
            cause = f"column {name!r} holds words{also}"
            raise Ambiguous(
                "ignore", [extended(stated.ignore, *ignore)], cause, **others, group=name
            )
        remarks = [column for column in remarks if table.text(column).blank.all()]
    return roles._replace(values=[column for column in roles.values if column not in remarks])


def _word_columns(table: Table, columns: list[int], stated: Schema) -> list[int]:
    wanted = set(map(name_key, stated.channels))
    return [c for c in columns if name_key(table.names[c]) not in wanted and table.holds_words(c)]


def _is_called(table: Table, column: int, usual: re.Pattern[str]) -> bool:
    return bool(usual.fullmatch(name_key(table.names[column])))


def _is_two_state(text: Text, series: np.ndarray) -> bool:
    filled = ~text.blank
    states = two_states(text.words, any_words=bool(filled.mean() > 0.5))
    return states in _PLAIN_SWITCHES or bool(
        states and _varies_within(text.codes[filled], series[filled])
    )


def _may_name_rows(text: Text, series: np.ndarray) -> bool:
    usual_pair = two_states(text.words, any_words=False)
    return "" not in text.words and not usual_pair and _varies_within(text.codes, series)


def _varies_within(values: np.ndarray, series: np.ndarray) -> bool:
    """Whether any series has two different values, NaN aside. Both are (rows,)."""
    if len(values) > _SAMPLE and _varies_within(values[:_SAMPLE], series[:_SAMPLE]):
        return True
    seen = values == values
    latest = np.zeros(series.max(initial=0) + 1, dtype=values.dtype)
    latest[series[seen]] = values[seen]
    return bool(((latest[series] != values) & seen).any())


def _refuse_merged_rows(table: Table, roles: Roles, stated: Schema, series: np.ndarray) -> None:
    """Refuse a column of a few codes that tells apart rows of one time, which a grid would mix."""
    times = [table.columns[column][:_SAMPLE].to_pandas() for column in roles.time]
    top = pd.DataFrame(dict(enumerate([series[:_SAMPLE], *times])))
    for column in roles.values if top.duplicated().mean() > 0.25 else ():
        cells = table.columns[column][:_SAMPLE].to_pandas()
        if 4 * cells.nunique() <= len(top) and top.assign(cell=cells).duplicated().mean() < 0.05:
            raise _whose_rows(table, roles, stated, column)


def _whose_rows(table: Table, roles: Roles, stated: Schema, column: int) -> Ambiguous:
    name = table.names[column]
    usable = len(table.text(column).words) <= 2 or not table.holds_words(column)
    return Ambiguous(
        "channel",
        [name],
        f"column {name!r} may say whose reading each row holds",
        id=_listing(table, [*roles.id, column]),
        ignore=extended(stated.ignore, name),
        values=_listing(table, roles.values) if usable and column in roles.values else None,
    )


def _listing(table: Table, columns: list[int]) -> str:
    """Columns as an option lists them, with neighbours as FIRST:LAST."""
    runs = np.split(columns, np.flatnonzero(np.diff(columns) != 1) + 1)
    ends = ([table.names[c] for c in (run[[0, -1]] if len(run) > 3 else run)] for run in runs)
    return ",".join(":,"[len(run) <= 3].join(own) for run, own in zip(runs, ends, strict=True))


def _refuse_stamps_as_samples(table: Table, roles: Roles, stated: Schema) -> None:
    """Ask about a column of dates or times of day whose name is not a usual one."""
    for column in roles.values:
        if table.parsed(column, stated.missing).unreadable.all():
            name, stamps = table.names[column], table.columns[column][:100]
            if clock_choices(stamps, name, Hints(Schema(timezone="UTC"))):
                ignore = extended(stated.ignore, name)
                raise Ambiguous("time", [name], f"column {name!r} holds times", ignore=ignore)


def _refuse_false_counters(roles: Roles, stated: Schema, rows: Readings) -> None:
    """Refuse to take a channel, such as the gas NO, for a row counter."""
    for column in (column for column in roles.counter if rows.table.names[column]):
        name, numbers = rows.table.names[column], pd.Series(rows.table.parsed(column).values)
        groups = numbers.groupby(rows.track)
        counts_rows = (groups.nunique() == groups.count()).all() and not (numbers % 1 > 0).any()
        if not counts_rows and (groups.nunique() > 1).any():
            cause = f"column {name!r} is named like a row counter but does not count rows"
            values = _listing(rows.table, sorted([*roles.values, column]))
            raise Ambiguous("values", [values], cause, ignore=extended(stated.ignore, name))


def _refuse_keys_as_channels(roles: Roles, stated: Schema, rows: Readings) -> None:
    """Refuse to take a label or an id for a channel."""
    table = rows.table
    if len(roles.values) == 1 or rows.series.max() + 1 == len(rows.series):
        return
    others = [column for column in roles.values if not is_value(table.names[column])]
    for column, (values, _, _) in zip(roles.values, rows.samples, strict=True):
        name = table.names[column]
        if not _varies_within(values, rows.series):
            if not np.fmin.reduce(values) < np.fmax.reduce(values):
                continue
            raise Ambiguous(
                "ignore",
                [extended(stated.ignore, name)],
                f"column {name!r} is constant within each series",
                label=None if roles.label else name,
                group=name,
                values=_listing(table, roles.values),
            )
        if not (roles.id or table.runs) and stated.id is None and _is_like_subject(name, values):
            cause = f"column {name!r} looks like a subject's number, which may tell series apart"
            raise Ambiguous("id", [name, "none"], cause)
        if stated.gridded and others == [column] and values.max() > 1 and not (values % 1).any():
            raise _whose_rows(table, roles, stated, column)


def _is_like_subject(name: str, values: np.ndarray) -> bool:
    """Whether it is named so, or has each whole number in one block of rows, unlike a switch."""
    if is_subject(name):
        return True
    blocks = values[np.r_[True, np.diff(values) != 0]]
    if len(blocks) > len(values) / 2 or (blocks % 1).any():
        return False
    return len(set(blocks)) == len(blocks) and set(blocks) != {0, 1}


def _refuse_hidden_time(roles: Roles, rows: Readings, guessed: bool) -> None:
    """Refuse to take a temperature for the time, or the file's order where a column may differ."""
    table, names = rows.table, rows.table.names

    def steps(column: int) -> pd.Series:
        return pd.Series(table.parsed(column).values).groupby(rows.track).diff().dropna()

    if roles.time:
        name = names[roles.time[0]]
        if may_be_measured(name) and name not in ("t", "ts") and (steps(roles.time[0]) < 0).any():
            cause = f"column {name!r} may be the time or a measurement"
            raise Ambiguous("time", [name, "none"], cause)
    elif unsorted := [column for column in roles.counter if (steps(column) < 0).any()]:
        cause = f"no column is named like the time, and {listed(unsorted, names)} is out of order"
        raise Ambiguous("time", [*filter(None, (names[c] for c in unsorted)), "none"], cause)
    elif len(roles.values) > 1 and guessed:
        moves = zip(roles.values, map(steps, roles.values), strict=True)
        rising = [names[c] for c, own in moves if (own >= 0).all() and (own > 0).mean() > 0.5]
        if rising or (roles.id and not table.runs):
            cause = f"none of the columns {listed(roles.values, names)} is named like the time"
            raise Ambiguous("time", [*rising[:3], "none"], f"{cause}, so name it if there is one")


def _refuse_second_clock(table: Table, roles: Roles, schema: Schema, stated: Schema) -> None:
    """Refuse to take a copy of the clock for a channel: a model would learn the time from it."""
    line = timeline(table, schema)
    for column, samples in zip(roles.values, readings(table, schema).samples, strict=True):
        if len(roles.values) == 1 or not _is_called(table, column, _CLOCK):
            continue
        name, moved = table.names[column], line.gaps[1:] > 0
        rates = np.diff(samples.values[line.order])[moved] / line.gaps[1:][moved]
        usual = np.median(rates) if len(rates) > 1 else 0
        if usual > 0 and np.mean(abs(rates / usual - 1) <= JITTER) > 0.9:
            cause = f"column {name!r} rises with the time, so it may be a second clock"
            others = {
                "ignore": extended(stated.ignore, name),
                "values": _listing(table, roles.values),
            }
            if stated.time is None:
                raise Ambiguous("time", [name], cause, **others)
            raise Ambiguous("ignore", [others.pop("ignore")], cause, **others)
