"""Inferring the schema of a long table, which has one sample, or one channel's reading, a row.

The columns arrive with roles guessed from their names. This module refines those from the cells,
and raises `Ambiguous` where an id, label or time could be mistaken for a channel.
"""

import re

import numpy as np
import pandas as pd

from jetsc.io.apply.long import labels_of
from jetsc.io.apply.readings import Readings, readings_of, series_of, timeline_of
from jetsc.io.errors import Ambiguous
from jetsc.io.hints import Hints
from jetsc.io.infer.channels import infer_channels, two_states
from jetsc.io.infer.clock import time_format_choices
from jetsc.io.infer.roles import Roles, find_roles, time_columns, with_roles, with_subject_group
from jetsc.io.infer.timeline import infer_timeline
from jetsc.io.names import (
    extend_option,
    is_subject,
    is_value,
    listed,
    may_be_measurement,
    name_key,
    only_one,
)
from jetsc.io.parse.cells import Text
from jetsc.io.parse.grid import JITTER
from jetsc.io.table import Table
from jetsc.series.schema import Schema

_SENSOR = "param(eter)?|sensor|signal|metric|measurement|tag|topic|kind"
_CHANNEL, _CHANNEL_ID = re.compile(f"({_SENSOR})(name)?"), re.compile(f"({_SENSOR}|entity)id")
_TIME_NAME = re.compile(r".*(time|elapsed|epoch|clock|millis|micros|seconds).*|ts")
# A column of these states is a channel even if it never changes.
_ALWAYS_STATES = (("off", "on"), ("closed", "open"))
_SAMPLE_ROWS = 10_000  # Some checks look at this many rows first, or only at these.


def infer_long(table: Table, roles: Roles, hints: Hints) -> Schema:
    """Infer the rest of a long table's schema, starting from the roles that its names suggest."""
    table.parse_ahead(roles.id + roles.label + roles.channel, roles.values, hints.stated.missing)
    stated, series = hints.stated, _find_series(table, roles, hints)
    only_one(roles.label, table.names, "label")
    # Report a label that changes within a series before any other problem.
    if hints.use_labels and not hints.recordings:
        labels_of(table, with_roles(table, roles, stated))
    roles = with_subject_group(table, roles, hints, series)
    if table.has_header and not roles.channel and stated.channel is None:
        roles = _with_channel(table, roles, hints, series.codes)
    if table.has_header and stated.values is None:
        roles = _without_free_text(table, roles, hints, series.codes)
    roles = roles._replace(time=time_columns(roles, table.names, hints))
    if not (roles.time or stated.channels) and stated.time is None:
        _refuse_stamps_as_samples(table, roles, stated)
    schema = infer_channels(table, roles, hints)
    rows = readings_of(table, schema)
    channels_inferred = stated.values is None and not stated.channels
    if channels_inferred:
        _refuse_false_counters(roles, stated, rows)
        _refuse_keys_as_channels(roles, stated, rows)
    if stated.time is None:
        _refuse_hidden_time(roles, rows, channels_inferred)
    schema = infer_timeline(table, schema, hints)
    if channels_inferred and roles.time and not roles.channel:
        _refuse_second_clock(table, roles, schema, stated)
    return schema


def _find_series(table: Table, roles: Roles, hints: Hints) -> Text:
    """Each row's series. Raises `Ambiguous` if the id column may name channels or single rows."""
    stated, name = hints.stated, table.names[roles.id[0]] if roles.id else ""
    if stated.id is None:
        only_one(roles.id, table.names, "id")
    series = series_of(table, Schema(id=table.identify(roles.id)))
    if roles.id and stated.id is None and not roles.channel and len(series.words) > 1:
        in_each_file = table.runs and len(series.words) > max(
            len(table.runs.words), len(table.joined_text(roles.id).words)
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
    """Detect a column, such as `sensor` beside `value`, that names each row's channel.

    Another column of words that changes within a series may do the same. That raises `Ambiguous`
    where ignoring it could mix readings from different channels.
    """
    stated = hints.stated
    explicit = roles.values if stated.values is not None else []
    unassigned = find_roles(table.names, hints.stating(values=None)).values
    words = [
        c for c in _word_columns(table, unassigned, stated) if c not in (*explicit, *roles.group)
    ]
    value_columns = [c for c in roles.values if c not in words or is_value(table.names[c])]
    words = [
        c for c in words if c not in value_columns and _may_name_channels(table.text(c), series)
    ]
    named_like_channels = [c for c in words if _name_matches(table, c, _CHANNEL)]
    generic = [c for c in value_columns if is_value(table.names[c])]
    if generic and len(named_like_channels) == 1:
        return roles._replace(
            channel=named_like_channels,
            values=[c for c in roles.values if c not in named_like_channels],
        )
    for column in words:
        several = len(table.text(column).words) > 2
        lone_value = len(value_columns) == 1 and (stated.gridded or (generic and not explicit))
        if lone_value or (several and (stated.gridded or column in named_like_channels)):
            raise _ambiguous_channel(table, roles, stated, column)
    if (
        stated.gridded
        and roles.time
        and not (explicit or stated.channels or stated.runs == "folder")
    ):
        _refuse_merged_rows(table, roles, stated, series)
    return roles


def _without_free_text(table: Table, roles: Roles, hints: Hints, series: np.ndarray) -> Roles:
    """Drop empty columns and free text from the channels, but keep two-state columns."""
    stated, free_text = hints.stated, _word_columns(table, roles.values, hints.stated)
    if free_text == roles.values and roles.channel:
        free_text = [c for c in free_text if len(free_text) > 1 and not is_value(table.names[c])]
    elif not roles.channel:
        free_text = [c for c in free_text if not _is_two_state(table.text(c), series)]
    # Words can safely be dropped only if they cannot be the label or the series' id.
    has_label = roles.label or stated.label is not None or not hints.use_labels
    are_notes = hints.recordings and all("" in table.text(column).words for column in free_text)
    if not (has_label and ((roles.id and roles.time) or table.runs or roles.channel or are_notes)):
        if words := [c for c in free_text if table.parsed(c, stated.missing).unreadable.any()]:
            name, ignore = table.names[words[0]], (table.names[column] for column in words)
            also = f". So too for {listed(words[1:], table.names)}" * (len(words) > 1)
            others = {role: name for role in ("id", "channel") if not getattr(roles, role)}
            others |= {} if has_label else {"label": name}
            cause = f"column {name!r} holds words{also}"
            raise Ambiguous(
                "ignore", [extend_option(stated.ignore, *ignore)], cause, **others, group=name
            )
        free_text = [column for column in free_text if table.text(column).blank.all()]
    return roles._replace(values=[column for column in roles.values if column not in free_text])


def _word_columns(table: Table, columns: list[int], stated: Schema) -> list[int]:
    """The columns that hold only words, except those that are named like a model's channel."""
    wanted = set(map(name_key, stated.channels))
    return [c for c in columns if name_key(table.names[c]) not in wanted and table.holds_words(c)]


def _name_matches(table: Table, column: int, pattern: re.Pattern[str]) -> bool:
    return bool(pattern.fullmatch(name_key(table.names[column])))


def _is_two_state(text: Text, series: np.ndarray) -> bool:
    filled = ~text.blank
    states = two_states(text.words, any_words=bool(filled.mean() > 0.5))
    return states in _ALWAYS_STATES or bool(
        states and _varies_within(text.codes[filled], series[filled])
    )


def _may_name_channels(text: Text, series: np.ndarray) -> bool:
    usual_pair = two_states(text.words, any_words=False)
    return "" not in text.words and not usual_pair and _varies_within(text.codes, series)


def _varies_within(values: np.ndarray, series: np.ndarray) -> bool:
    """Whether any series has two different values, NaN aside. Both are (rows,)."""
    if len(values) > _SAMPLE_ROWS and _varies_within(values[:_SAMPLE_ROWS], series[:_SAMPLE_ROWS]):
        return True
    seen = values == values
    latest = np.zeros(series.max(initial=0) + 1, dtype=values.dtype)
    latest[series[seen]] = values[seen]
    return bool(((latest[series] != values) & seen).any())


def _refuse_merged_rows(table: Table, roles: Roles, stated: Schema, series: np.ndarray) -> None:
    """Raise `Ambiguous` if a column of codes tells apart rows with one time, which a grid mixes."""
    times = [table.columns[column][:_SAMPLE_ROWS].to_pandas() for column in roles.time]
    top = pd.DataFrame(dict(enumerate([series[:_SAMPLE_ROWS], *times])))
    for column in roles.values if top.duplicated().mean() > 0.25 else ():
        cells = table.columns[column][:_SAMPLE_ROWS].to_pandas()
        if 4 * cells.nunique() <= len(top) and top.assign(cell=cells).duplicated().mean() < 0.05:
            raise _ambiguous_channel(table, roles, stated, column)


def _ambiguous_channel(table: Table, roles: Roles, stated: Schema, column: int) -> Ambiguous:
    """The error for a column that may say which channel or series each row belongs to."""
    name = table.names[column]
    usable = len(table.text(column).words) <= 2 or not table.holds_words(column)
    return Ambiguous(
        "channel",
        [name],
        f"column {name!r} may say whose reading each row holds",
        id=_format_columns(table, [*roles.id, column]),
        ignore=extend_option(stated.ignore, name),
        values=_format_columns(table, roles.values) if usable and column in roles.values else None,
    )


def _format_columns(table: Table, columns: list[int]) -> str:
    """Write columns as an option's value, with over three adjacent ones as FIRST:LAST."""
    runs = np.split(columns, np.flatnonzero(np.diff(columns) != 1) + 1)
    named = ([table.names[column] for column in run] for run in runs)
    return ",".join(f"{run[0]}:{run[-1]}" if len(run) > 3 else ",".join(run) for run in named)


def _refuse_stamps_as_samples(table: Table, roles: Roles, stated: Schema) -> None:
    """Raise `Ambiguous` for a column of dates or times of day that is not named like one."""
    for column in roles.values:
        if table.parsed(column, stated.missing).unreadable.all():
            name, stamps = table.names[column], table.columns[column][:100]
            if time_format_choices(stamps, name, Hints(Schema(timezone="UTC"))):
                ignore = extend_option(stated.ignore, name)
                raise Ambiguous("time", [name], f"column {name!r} holds times", ignore=ignore)


def _refuse_false_counters(roles: Roles, stated: Schema, rows: Readings) -> None:
    """Raise `Ambiguous` for a column that is named like a row counter but is not, as the gas NO."""
    for column in (column for column in roles.counter if rows.table.names[column]):
        name, numbers = rows.table.names[column], pd.Series(rows.table.parsed(column).values)
        groups = numbers.groupby(rows.series_channel)
        counts_rows = (groups.nunique() == groups.count()).all() and not (numbers % 1 > 0).any()
        if not counts_rows and (groups.nunique() > 1).any():
            cause = f"column {name!r} is named like a row counter but does not count rows"
            values = _format_columns(rows.table, sorted([*roles.values, column]))
            raise Ambiguous("values", [values], cause, ignore=extend_option(stated.ignore, name))


def _refuse_keys_as_channels(roles: Roles, stated: Schema, rows: Readings) -> None:
    """Raise `Ambiguous` for a channel that may really be a label, a group or an id."""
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
                [extend_option(stated.ignore, name)],
                f"column {name!r} is constant within each series",
                label=None if roles.label else name,
                group=name,
                values=_format_columns(table, roles.values),
            )
        if not (roles.id or table.runs) and stated.id is None and _is_like_subject(name, values):
            cause = f"column {name!r} looks like a subject's number, which may tell series apart"
            raise Ambiguous("id", [name, "none"], cause)
        if stated.gridded and others == [column] and values.max() > 1 and not (values % 1).any():
            raise _ambiguous_channel(table, roles, stated, column)


def _is_like_subject(name: str, values: np.ndarray) -> bool:
    """Whether a column is named like a subject, or has one block of rows for each integer.

    A column of only 0 and 1 does not count, since it may be a switch.
    """
    if is_subject(name):
        return True
    blocks = values[np.r_[True, np.diff(values) != 0]]
    if len(blocks) > len(values) / 2 or (blocks % 1).any():
        return False
    return len(set(blocks)) == len(blocks) and set(blocks) != {0, 1}


def _refuse_hidden_time(roles: Roles, rows: Readings, channels_inferred: bool) -> None:
    """Raise `Ambiguous` if the time column may be a measurement, or another may be the time."""
    table, names = rows.table, rows.table.names

    def steps(column: int) -> pd.Series:
        return pd.Series(table.parsed(column).values).groupby(rows.series_channel).diff().dropna()

    if roles.time:
        name = names[roles.time[0]]
        if (
            may_be_measurement(name)
            and name not in ("t", "ts")
            and (steps(roles.time[0]) < 0).any()
        ):
            cause = f"column {name!r} may be the time or a measurement"
            raise Ambiguous("time", [name, "none"], cause)
    elif unsorted := [column for column in roles.counter if (steps(column) < 0).any()]:
        cause = f"no column is named like the time, and {listed(unsorted, names)} is out of order"
        raise Ambiguous("time", [*filter(None, (names[c] for c in unsorted)), "none"], cause)
    elif len(roles.values) > 1 and channels_inferred:
        differences = zip(roles.values, map(steps, roles.values), strict=True)
        rising = [
            names[c] for c, step in differences if (step >= 0).all() and (step > 0).mean() > 0.5
        ]
        if rising or (roles.id and not table.runs):
            cause = f"none of the columns {listed(roles.values, names)} is named like the time"
            raise Ambiguous("time", [*rising[:3], "none"], f"{cause}, so name it if there is one")


def _refuse_second_clock(table: Table, roles: Roles, schema: Schema, stated: Schema) -> None:
    """Raise `Ambiguous` for a channel that copies the time, which a model could learn from."""
    timeline = timeline_of(table, schema)
    for column, samples in zip(roles.values, readings_of(table, schema).samples, strict=True):
        if len(roles.values) == 1 or not _name_matches(table, column, _TIME_NAME):
            continue
        name, advanced = table.names[column], timeline.gaps[1:] > 0
        rates = np.diff(samples.values[timeline.order])[advanced] / timeline.gaps[1:][advanced]
        median_rate = np.median(rates) if len(rates) > 1 else 0
        if median_rate > 0 and np.mean(abs(rates / median_rate - 1) <= JITTER) > 0.9:
            cause = f"column {name!r} rises with the time, so it may be a second clock"
            others = {
                "ignore": extend_option(stated.ignore, name),
                "values": _format_columns(table, roles.values),
            }
            if stated.time is None:
                raise Ambiguous("time", [name], cause, **others)
            raise Ambiguous("ignore", [others.pop("ignore")], cause, **others)
