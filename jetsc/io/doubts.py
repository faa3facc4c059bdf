"""Columns of a long table that only their cells explain. Where those leave doubt, a check asks."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd

from jetsc.io.cells import Text, parse_numbers, two_states
from jetsc.io.columns import Roles, find_roles, listed, may_be_measured, name_key
from jetsc.io.grid import Readings
from jetsc.io.options import ReadOptions
from jetsc.io.table import Table

SUBJECT = re.compile(r"(subj(ect)?|patient|participant|person|user|machine|unit|device)(n[or])?")
_CHANNEL = re.compile(r"(param(eter)?|sensor|signal|metric|measurement|tag|topic|kind)(name)?")
_VALUE = re.compile(r"values?|val|reading|result|state")
_PLAIN_SWITCHES = (["off", "on"], ["closed", "open"])  # channels even if they never change
_TRIAL = 10_000  # rows in which to look for times that repeat


def find_channel(table: Table, roles: Roles, options: ReadOptions, series: np.ndarray) -> Roles:
    """Take a column such as `sensor` beside `value` as naming each row's channel.

    Other words that change within a series may do so too, and a grid would then mix the channels.
    """
    vouched = roles.values if options.values is not None else []
    free = find_roles(table.names, replace(options, values=None)).values
    words = [c for c in _word_columns(table, free, options) if c not in vouched]
    plain = [c for c in roles.values if c not in words or _is_called(table, c, _VALUE)]
    words = [c for c in words if c not in plain and _may_name_rows(table.text(c), series)]
    usual = [c for c in words if _is_called(table, c, _CHANNEL)]
    generic = [c for c in plain if _is_called(table, c, _VALUE)]
    if generic and len(usual) == 1:
        return roles._replace(channel=usual, values=[c for c in roles.values if c not in usual])
    for column in words:
        several = len(table.text(column).words) > 2
        lone_value = len(plain) == 1 and (options.gridded or (generic and not vouched))
        if lone_value or (several and (options.gridded or column in usual)):
            raise _whose_rows(table, roles, column)
    if options.gridded and not (vouched or options.channel_names):
        _refuse_merged_rows(table, roles, series)
    return roles


def sort_out_words(table: Table, roles: Roles, options: ReadOptions, series: np.ndarray) -> Roles:
    """A column of words is a two-state channel or a remark."""
    remarks = _word_columns(table, roles.values, options)
    if remarks == roles.values and roles.channel:
        remarks = [c for c in remarks if len(remarks) > 1 and not _is_called(table, c, _VALUE)]
    elif not roles.channel:
        remarks = [c for c in remarks if not _is_two_state(table.text(c), series)]
    # With the label and the series' identity accounted for, other words are remarks.
    has_label = roles.label or options.label is not None or not options.use_labels
    are_notes = options.recordings and all("" in table.text(column).words for column in remarks)
    if has_label and ((roles.id and roles.time) or table.runs or roles.channel or are_notes):
        return roles._replace(values=[c for c in roles.values if c not in remarks])
    if remarks := list(filter(table.holds_text, remarks)):
        first, *others = (repr(table.names[column]) for column in remarks)
        also = f". So too for {', '.join(others):.200}" if others else ""
        raise ValueError(
            f"column {first} holds words: name it with --label, --id, --group, --time or "
            f"--channel, or leave it out with --ignore{also}"
        )
    return roles


def _word_columns(table: Table, columns: list[int], options: ReadOptions) -> list[int]:
    wanted = set(map(name_key, options.channel_names))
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


def _refuse_merged_rows(table: Table, roles: Roles, series: np.ndarray) -> None:
    """Refuse a column of a few codes that tells apart rows of one time, which a grid would mix."""
    times = [table.columns[column][:_TRIAL].to_pandas() for column in roles.time]
    top = pd.DataFrame(dict(enumerate([series[:_TRIAL], *times])))
    for column in roles.values if times and top.duplicated().mean() > 0.25 else ():
        cells = table.columns[column][:_TRIAL].to_pandas()
        if 4 * cells.nunique() <= len(top) and top.assign(cell=cells).duplicated().mean() < 0.05:
            raise _whose_rows(table, roles, column)


def _whose_rows(table: Table, roles: Roles, column: int) -> ValueError:
    fix = "name it with --channel or --id, or leave it out with --ignore"
    usable = len(table.text(column).words) <= 2 or not table.holds_words(column)
    if usable and column in roles.values:
        fix += f"; {_listing(table, roles)} uses it as a channel"
    return ValueError(f"column {table.names[column]!r} may say whose reading each row holds: {fix}")


def _listing(table: Table, roles: Roles) -> str:
    names = ",".join(table.names[column] for column in roles.values)
    return f"--values {names!r}" if len(names) < 200 else "--values FIRST:LAST"


def _varies_within(values: np.ndarray, series: np.ndarray) -> bool:
    """Whether any series has two different values, NaN aside. Both are (rows,)."""
    seen = values == values
    latest = np.zeros(series.max(initial=0) + 1, dtype=values.dtype)
    latest[series[seen]] = values[seen]
    return bool(((latest[series] != values) & seen).any())


def refuse_hidden_roles(table: Table, roles: Roles, options: ReadOptions, rows: Readings) -> None:
    """Refuse to take a label or id for a channel, or a channel for a row counter."""
    if options.values is not None or options.channel_names:
        return
    for column in (column for column in roles.counter if table.names[column]):
        numbers = pd.Series(parse_numbers(table.columns[column], table.decimal)[0])
        groups = numbers.groupby([rows.series, rows.channel])
        counts_rows = (groups.nunique() == groups.count()).all() and not (numbers % 1 > 0).any()
        if not counts_rows and (groups.nunique() > 1).any():  # as the gas NO does not
            raise ValueError(
                f"column {table.names[column]!r} is named like a row counter but does not count "
                "rows: list the channels with --values, or leave it out with --ignore"
            )
    if len(roles.values) == 1 or rows.series.max() + 1 == len(rows.series):
        return
    others = [column for column in roles.values if not _is_called(table, column, _VALUE)]
    for column, values in zip(roles.values, rows.samples, strict=True):
        name = table.names[column]
        if not np.fmin.reduce(values) < np.fmax.reduce(values):
            continue
        if not _varies_within(values, rows.series):
            raise ValueError(
                f"column {name!r} is constant within each series: name it with --label, --id or "
                f"--group, leave it out with --ignore, or use it with {_listing(table, roles)}"
            )
        if not (roles.id or table.runs or options.id) and _is_like_subject(name, values):
            raise ValueError(
                f"column {name!r} looks like a subject's number: name it with --id if it tells "
                "series apart, or give --id none for a single series"
            )
        if options.gridded and others == [column] and values.max() > 1 and not (values % 1).any():
            raise _whose_rows(table, roles, column)


def refuse_hidden_time(table: Table, roles: Roles, options: ReadOptions, rows: Readings) -> None:
    """Refuse to take a temperature for the time, or the file's order where a column may differ."""

    def steps(numbers: np.ndarray) -> pd.Series:
        return pd.Series(numbers).groupby([rows.series, rows.channel]).diff().dropna()

    def falls(column: int) -> bool:
        return bool((steps(parse_numbers(table.columns[column], table.decimal)[0]) < 0).any())

    if roles.time:
        name = table.names[roles.time[0]]
        if may_be_measured(name) and name not in ("t", "ts") and falls(roles.time[0]):
            raise ValueError(
                f"column {name!r} may be the time or a measurement: give --time {name!r} to sort "
                "by it, or --time none to keep the file's order and read it as a channel"
            )
        return
    fix = "give --time COLUMN, or --time none to keep the file's order"
    if unsorted := listed(list(filter(falls, roles.counter)), table.names):
        raise ValueError(f"no column is named like the time, and {unsorted} is out of order: {fix}")
    if len(roles.values) > 1 and options.values is None and not options.channel_names:
        rising = ((s >= 0).all() and (s > 0).mean() > 0.5 for s in map(steps, rows.samples))
        if (roles.id and not table.runs) or any(rising):
            columns = listed(roles.values, table.names)
            raise ValueError(f"none of the columns {columns} is named like the time: {fix}")


def _is_like_subject(name: str, values: np.ndarray) -> bool:
    """Whether it is named so, or has each whole number in one block of rows, unlike a switch."""
    if SUBJECT.fullmatch(name_key(name)):
        return True
    blocks = values[np.r_[True, np.diff(values) != 0]]
    if len(blocks) > len(values) / 2 or (blocks % 1).any():
        return False
    return len(set(blocks)) == len(blocks) and set(blocks) != {0, 1}
