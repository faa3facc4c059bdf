"""Tables with a sample a row."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from jetsc.io.columns import Roles, listed, may_be_temperature, name_key, only_one, time_columns
from jetsc.io.options import ReadOptions
from jetsc.io.table import Table
from jetsc.io.times import time_ranks
from jetsc.series.arrays import Dataset, blank_batch


def read_long(
    table: Table,
    roles: Roles,
    options: ReadOptions,
    use_labels: bool,
    channel_names: Sequence[str],
) -> Dataset:
    """The series of a long table, in order of first appearance: (cases, channels, time)."""
    if not roles.values:
        raise ValueError("there are no columns of samples: name them with --values")
    series, ids = _series(table, roles, options)
    label = only_one(roles.label, table.names, "label")
    y = _labels(table, label, series, ids) if label is not None and use_labels else None
    samples = table.numbers(roles.values)
    if options.values is None:
        known = set(map(name_key, channel_names))
        doubtful = [column for column in roles.values if name_key(table.names[column]) not in known]
        _refuse_hidden_roles(table, roles, options, doubtful, series, samples)
    channel, names = _channels(table, roles)
    time = _positions(table, roles, options, series, channel)
    cells = pd.DataFrame({"series": series, "channel": channel, "time": time})
    if options.time is None:
        _refuse_temperature_as_time(table, roles, cells)
    if options.values is None and not channel_names:
        _refuse_samples_as_counters(table, roles, cells)
    if (repeated := cells.duplicated().to_numpy()).any():
        row = int(repeated.argmax())
        earlier = int((cells == cells.iloc[row]).all(axis=1).to_numpy().argmax())
        raise ValueError(
            f"{table.place(earlier)} and {table.place(row)} have the same id and time: "
            "remove one, or name what tells them apart with --id, --time or --channel"
        )
    x = blank_batch(int(series.max()) + 1, len(names), int(time.max()) + 1)
    x[series[:, None], channel[:, None] + np.arange(samples.shape[1]), time[:, None]] = samples
    first = np.unique(series, return_index=True)[1]
    groups = table.joined(roles.group, "/")[first].astype(str) if roles.group else None
    return Dataset(x, y, ids, names, groups=groups)


def _series(
    table: Table, roles: Roles, options: ReadOptions
) -> tuple[np.ndarray, np.ndarray | None]:
    """Each row's series (rows,), and the series' ids (cases,)."""
    columns = roles.id
    if not columns:
        return np.zeros(len(table.frame), dtype=np.int64), None
    if options.id is None:
        only_one(columns, table.names, "id")
    for column in columns:
        if (blank := table.text(column) == "").any():
            raise ValueError(f"{table.place(int(blank.argmax()), column)}: the id is missing")
    series, ids = pd.factorize(table.joined(columns, "/"))
    if len(ids) == len(series) > 1 and options.layout is None:
        raise ValueError(
            f"every row has its own {listed(columns, table.names)}: name the series' column with "
            "--id, or give --layout wide (a series a row) or --layout long (a sample a row)"
        )
    return series, ids.astype(str)


def _labels(
    table: Table, column: int, series: np.ndarray, ids: np.ndarray | None
) -> np.ndarray | None:
    """One label a series, which may be written on any or all of its rows."""
    text = table.label_text(column)
    rows = np.unique(series, return_index=True)[1]
    filled = np.flatnonzero(text != "")
    labelled, first = np.unique(series[filled], return_index=True)
    rows[labelled] = filled[first]
    if (differs := text[filled] != text[rows][series[filled]]).any():
        row = filled[differs.argmax()]
        owner = "the one series" if ids is None else f"series {str(ids[series[row]])!r}"
        raise ValueError(
            f"{table.place(row, column)}: {owner} has the labels {text[rows[series[row]]]!r} and "
            f"{text[row]!r}; --id names the column(s) that tell series apart"
        )
    return table.labels(column, rows)


def _refuse_hidden_roles(
    table: Table,
    roles: Roles,
    options: ReadOptions,
    doubtful: list[int],
    series: np.ndarray,
    samples: np.ndarray,
) -> None:
    """Refuse to take for a channel what may be a label, an id or the time under another name."""
    if len(roles.values) == 1 or not doubtful:
        return
    if not roles.time and options.time is None:
        raise ValueError(
            f"none of the columns {listed(roles.values, table.names)} is named like the time: "
            "give --time COLUMN, or --time none to keep the file's order"
        )
    by_series = pd.DataFrame(samples, columns=roles.values)[doubtful].groupby(series)
    low, high = by_series.min(), by_series.max()
    for column in doubtful if len(low) < len(series) else ():
        if not (high[column] > low[column]).any() and low[column].nunique() > 1:
            raise ValueError(
                f"column {table.names[column]!r} is constant within each series: name it with "
                "--label or --id, leave it out with --ignore, or list the channels with --values"
            )


def _refuse_temperature_as_time(table: Table, roles: Roles, cells: pd.DataFrame) -> None:
    """A capital T is the time only if the rows are in its order already."""
    name = table.names[roles.time[0]] if roles.time else ""
    if not (name.startswith("T") and may_be_temperature(name)) or table.holds_text(roles.time[0]):
        return
    if (cells.groupby(["series", "channel"])["time"].diff() < 0).any():
        raise ValueError(
            f"column {name!r} may be the time or a measurement: give --time {name!r} to sort by "
            "it, or --time none to keep the file's order and read it as a channel"
        )


def _refuse_samples_as_counters(table: Table, roles: Roles, cells: pd.DataFrame) -> None:
    """Refuse to leave out a measurement that is named like a row counter, as the gas NO is."""
    for column in roles.counter:
        if not table.names[column]:
            continue
        numbers = pd.to_numeric(
            pd.Series(table.text(column)).str.replace(table.decimal, "."), errors="coerce"
        )
        groups = numbers.groupby([cells["series"], cells["channel"]])
        distinct = groups.nunique()
        counts_rows = (distinct == groups.count()).all() and (numbers.dropna() % 1 == 0).all()
        if not counts_rows and (distinct > 1).any():
            raise ValueError(
                f"column {table.names[column]!r} is named like a row counter but does not count "
                "rows: list the channels with --values, or leave it out with --ignore"
            )


def _channels(table: Table, roles: Roles) -> tuple[np.ndarray, tuple[str, ...]]:
    """The first channel that each row fills (rows,), and the channels' names."""
    column = only_one(roles.channel, table.names, "channel")
    if column is None:
        names = [table.names[value] for value in roles.values]
        if len(set(names)) < len(names):
            raise ValueError(
                f"some of the columns {listed(roles.values, table.names)} share a name"
            )
        return np.zeros(len(table.frame), dtype=np.int64), tuple(names)
    if len(roles.values) > 1:
        raise ValueError(
            f"column {table.names[column]!r} names the channel, so one column must hold the "
            f"samples: choose among {listed(roles.values, table.names)} with --values"
        )
    text = table.text(column)
    if (text == "").any():
        raise ValueError(f"{table.place(int((text == '').argmax()), column)}: no channel is named")
    channel, distinct = pd.factorize(text, sort=True)
    return channel, tuple(distinct)


def _positions(
    table: Table, roles: Roles, options: ReadOptions, series: np.ndarray, channel: np.ndarray
) -> np.ndarray:
    """Each row's position in its series: (rows,)."""
    columns = time_columns(roles, table.names, options)
    if not columns:
        for column in roles.counter if options.time is None else ():
            counter = pd.to_numeric(pd.Series(table.text(column)), errors="coerce")
            if (counter.groupby([series, channel]).diff() < 0).any():
                raise ValueError(
                    f"no column is named like the time, and column {table.names[column]!r} is out "
                    "of order: give --time COLUMN, or --time none to keep the file's order"
                )
        return pd.Series(series).groupby([series, channel]).cumcount().to_numpy()
    stamps = table.frame.iloc[:, columns[0]]
    if len(columns) > 1 or stamps.dtype.kind not in "iufmM":
        # A spreadsheet's dates come with a time of midnight.
        stamps = pd.Series(table.joined(columns, " "))
        stamps = stamps.str.replace(" 00:00:00 ", " ") if len(columns) > 1 else stamps
    return time_ranks(
        stamps,
        series,
        lambda row: table.place(row, columns[0]),
        options.time_format,
        table.decimal,
    )
