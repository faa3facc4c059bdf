"""Columns of a long table that may not be what their names make them. Each check asks."""

import re

import numpy as np
import pandas as pd

from jetsc.io.cells import parse_numbers
from jetsc.io.columns import Roles, listed, may_be_measured
from jetsc.io.options import ReadOptions
from jetsc.io.table import Table

_SUBJECT = re.compile(
    r"subj|patient|particip|person|user|machine|unit|device|engine", re.IGNORECASE
)


def varies_within(values: np.ndarray, series: np.ndarray) -> bool:
    """Whether any series has two different values, NaN aside. Both are (rows,)."""
    seen = values == values
    latest = np.zeros(series.max(initial=0) + 1, dtype=values.dtype)
    latest[series[seen]] = values[seen]
    return bool(((latest[series] != values) & seen).any())


def refuse_hidden_roles(
    table: Table,
    roles: Roles,
    options: ReadOptions,
    series: np.ndarray,
    channel: np.ndarray,
    samples: list[np.ndarray],
) -> None:
    """Refuse to take a label or id for a channel, or a channel for a row counter."""
    for column in (column for column in roles.counter if table.names[column]):
        numbers = pd.Series(parse_numbers(table.columns[column], table.decimal)[0])
        groups = numbers.groupby([series, channel])
        counts_rows = (groups.nunique() == groups.count()).all() and not (numbers % 1 > 0).any()
        if not counts_rows and (groups.nunique() > 1).any():  # as the gas NO does not
            raise ValueError(
                f"column {table.names[column]!r} is named like a row counter but does not count "
                "rows: list the channels with --values, or leave it out with --ignore"
            )
    if len(samples) == 1 or series.max() + 1 == len(series):
        return
    for column, values in zip(roles.values, samples, strict=True):
        if np.fmin.reduce(values) < np.fmax.reduce(values) and not varies_within(values, series):
            raise ValueError(
                f"column {table.names[column]!r} is constant within each series: name it with "
                "--label, --id or --group, leave it out with --ignore, or use it as a channel "
                f"with --values {','.join(table.names[c] for c in roles.values)!r:.200}"
            )
        if not (roles.id or table.runs or options.id) and _comes_in_blocks(table, column, values):
            raise ValueError(
                f"column {table.names[column]!r} has each of its values in one block of rows: name "
                "it with --id if it tells series apart, or give --id none for a single series"
            )


def refuse_hidden_time(
    table: Table,
    roles: Roles,
    options: ReadOptions,
    series: np.ndarray,
    channel: np.ndarray,
    samples: list[np.ndarray],
) -> None:
    """Refuse to take a temperature for the time, or the file's order where a column may differ."""

    def steps(numbers: np.ndarray) -> pd.Series:
        return pd.Series(numbers).groupby([series, channel]).diff().dropna()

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
    doubt = None
    if len(samples) > 1 and options.values is None and not options.channel_names:
        rising = [((s := steps(values)) >= 0).all() and (s > 0).mean() > 0.5 for values in samples]
        if any(rising) or (roles.id and not table.runs):
            doubt = (
                f"none of the columns {listed(roles.values, table.names)} is named like the time"
            )
    if unsorted := list(filter(falls, roles.counter)):
        doubt = (
            f"no column is named like the time, and {listed(unsorted, table.names)} is out of order"
        )
    if doubt:
        raise ValueError(f"{doubt}: give --time COLUMN, or --time none to keep the file's order")


def _comes_in_blocks(table: Table, column: int, values: np.ndarray) -> bool:
    """Whether a column is like a subject's number. A switch that is thrown once is not."""
    blocks = values[np.r_[True, np.diff(values) != 0]]
    if not 1 < len(blocks) <= len(values) / 2 or (blocks != np.round(blocks)).any():
        return False
    is_switch = set(blocks) == {0, 1} and not _SUBJECT.search(table.names[column])
    return len(set(blocks)) == len(blocks) and not is_switch
