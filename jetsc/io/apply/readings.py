"""Parsing the rows of a long table (one sample a row) into series, channels, values and times.

The results are cached in the table, because inference and the final read both need them.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from jetsc.io.errors import Ambiguous
from jetsc.io.names import match_channels, select
from jetsc.io.parse.cells import Cells, Samples, Text, join_text, with_states_and_units
from jetsc.io.parse.times import Times, is_second_occurrence, joined_stamps, parse_times
from jetsc.io.table import Table, cached_by
from jetsc.series.schema import Schema

_READINGS_FIELDS = "id channel values ignore channels missing states units"
# Rows count as ordered in time if at most this fraction of their steps go the other way.
MAX_DISORDER = 0.1


class Readings(NamedTuple):
    """The rows of a long table that hold the schema's channels.

    Attributes:
        table: Those rows.
        kept: The mask or slice that selects them from the whole table.
        series: (rows,) the index of each row's series.
        channel: (rows,) the index of each row's channel, or 0 if every row has all the channels.
        samples: The parsed values of each column of samples.
        channels: The names of the schema's channels that the table has.
    """

    table: Table
    kept: np.ndarray | slice
    series: np.ndarray
    channel: np.ndarray
    samples: list[Samples]
    channels: tuple[str, ...]

    @property
    def series_channel(self) -> np.ndarray:
        """An integer (rows,) that identifies each row's pair of series and channel."""
        return self.series * len(self.channels) + self.channel

    def positions(self) -> np.ndarray:
        """The number of earlier rows with the same series and channel: (rows,)."""
        return pd.Series(self.series).groupby(self.series_channel).cumcount().to_numpy()


class Timeline(NamedTuple):
    """The time of each row, and the rows' order in time.

    Attributes:
        stamps: (rows,) the times as written.
        times: The parsed times.
        order: (rows,) the row indices, sorted by series and then by time.
        first: (rows,) a mask of the positions in `order` where a series begins.
        gaps: (rows,) the time since the previous row in `order`, or 0 where a series begins.
        in_file_order: Whether each series' rows were already in time order.
    """

    stamps: Cells
    times: Times
    order: np.ndarray
    first: np.ndarray
    gaps: np.ndarray
    in_file_order: bool

    def median_gap(self) -> float:
        """The median of the positive gaps, or 0 if there are none."""
        gaps = self.gaps[self.gaps > 0]
        if not len(gaps) or gaps.min() == gaps.max():
            return float(gaps.max(initial=0))
        return float(np.quantile(gaps, 0.5, method="lower"))


@cached_by("id")
def series_of(table: Table, schema: Schema) -> Text:
    """Each row's series id. If series "a" is split at clock restarts, its second part is "a/2"."""
    series = _by_id(table, schema)
    if table.sessions is None:
        return series
    numbers = Text.of(table.sessions, map(str, range(1, table.sessions.max() + 2)))
    codes, words = join_text([series, numbers])
    return Text.of(codes, (word.removeprefix("/").removesuffix("/1") for word in words))


def _by_id(table: Table, schema: Schema) -> Text:
    if not schema.id:
        return table.runs or Text(np.zeros(len(table.rows), np.int64), np.array([""], object))
    series = table.required_text(table.find(schema, "id"), "id")
    if not table.runs:
        return series
    # Ids may repeat across files, so use the simplest name that tells the series apart.
    both = join_text([table.runs, series])
    return next(text for text in (series, table.runs, both) if len(text.words) == len(both.words))


def offered_channels(table: Table, schema: Schema) -> dict[int, str]:
    """The table's channel names, keyed by column index, or by code if a column names channels."""
    if not schema.channel:
        return {column: table.names[column] for column in table.find(schema, "values")}
    words = table.required_text(table.find(schema, "channel"), "channel").words.tolist()
    unused = select(words, schema.ignore, "ignore", strict=False)
    return {code: words[code] for code in np.argsort(words).tolist() if code not in unused}


def picked_channels(table: Table, schema: Schema) -> dict[int, str]:
    """The `offered_channels` that the schema uses, in its order and with its names for them."""
    offered = offered_channels(table, schema)
    keys, order = [*offered], match_channels([*offered.values()], schema, bool(schema.channel))
    return {keys[i]: name for i, name in zip(order, schema.channels, strict=True) if i >= 0}


@cached_by(_READINGS_FIELDS)
def readings_of(table: Table, schema: Schema) -> Readings:
    """Parse the series, channel and values of each row. An unreadable value is an error."""
    series, picked = series_of(table, schema).codes, picked_channels(table, schema)
    columns, channel = list(picked), np.zeros(len(series), dtype=np.int64)
    kept: np.ndarray | slice = slice(None)
    if schema.channel:
        named, columns = table.text(table.find(schema, "channel")[0]), table.find(schema, "values")
        positions = np.full(len(named.words), -1)
        positions[list(picked)] = range(len(picked))
        kept = positions[named.codes] >= 0
        table, series, channel = table.keep(kept), series[kept], positions[named.codes[kept]]
    names, samples = np.array([*picked.values()], dtype=object), []
    for offset, column in enumerate(columns):
        numbers, row_channel = table.parsed(column, schema.missing), Text(channel, names[offset:])
        numbers = with_states_and_units(numbers, table.columns[column], row_channel, schema)
        samples.append(table.check_samples(numbers, [column], schema))
    return Readings(table, kept, series, channel, samples, tuple(names))


def stamps_of(rows: Readings, schema: Schema) -> Cells:
    """The cells of the time columns, or else each row's time in seconds at the schema's `rate`."""
    if not schema.time:
        return pa.array(rows.positions() / schema.rate)
    return joined_stamps([rows.table.columns[c] for c in rows.table.find(schema, "time")])


@cached_by(f"{_READINGS_FIELDS} time rate time_format time_unit timezone")
def timeline_of(table: Table, schema: Schema) -> Timeline:
    """Parse and order the rows' times. A stamp that does not fit the schema is an error."""
    rows = readings_of(table, schema)
    times = parse_times(stamps := stamps_of(rows, schema), schema)
    if not times.valid.all():
        row = int(times.valid.argmin())
        cell = str(stamps[row].as_py() or "").strip()
        cause = f"{rows.table.locate(row)}: cannot read the time {cell!r:.60}"
        if not times.valid.any():
            raise Ambiguous("time_format", [], cause, time="none")
        zone = f" in {times.zone}" if times.zone else ""
        raise ValueError(f"{cause} like the others, as {schema.time_format!r}{zone}")
    times = times if times.fold is None else _resolve_repeated_hour(times, rows)
    order = stable_order(rows.series)
    first = np.r_[True, np.diff(rows.series[order]) != 0]
    gaps = _gaps(times.values[order], first)
    if not (in_file_order := bool(gaps.min() >= 0)):
        order = np.lexsort((times.values, rows.series))
        gaps = _gaps(times.values[order], first)
    return Timeline(stamps, times, order, first, gaps, in_file_order)


def stable_order(codes: np.ndarray) -> np.ndarray:
    """A stable argsort of non-negative integer codes, which is fast if they are already sorted."""
    if (codes[1:] >= codes[:-1]).all():
        return np.arange(len(codes))
    return np.argsort(codes.astype(np.min_scalar_type(codes.max())), kind="stable")


def _gaps(times: np.ndarray, first: np.ndarray) -> np.ndarray:
    gaps = np.empty_like(times)
    np.subtract(times[1:], times[:-1], out=gaps[1:])
    gaps[first] = 0
    return gaps


def _resolve_repeated_hour(times: Times, rows: Readings) -> Times:
    """Use the rows' order to resolve local times in the hour that repeats when summer time ends."""
    values, fold = times.values.copy(), np.array(times.fold)
    # Look for the step back within each channel, and then among all the channels of a series.
    for codes in (rows.series_channel, rows.series):
        for code in np.unique(codes[fold > 0]):
            group = np.flatnonzero(codes == code)
            signs = np.sign(np.diff(values[group[fold[group] == 0]]))
            if min((signs > 0).sum(), (signs < 0).sum()) > MAX_DISORDER * len(signs):
                raise ValueError(
                    f"{rows.table.locate(group[fold[group].argmax()])}: this local time came "
                    "twice, as summer time ended, and the rows are out of order: add each time's "
                    "UTC offset"
                )
            group = group[::-1] if signs.sum() < 0 else group
            for at in np.flatnonzero(fold[group]):
                before, last = [None, None, *values[group[max(at - 2, 0) : at]]][-2:]
                hourly = before if rows.channel[group[at]] == rows.channel[group[at - 1]] else None
                if is_second_occurrence(values[group[at]], fold[group[at]], last, hourly):
                    values[group[at]] += fold[group[at]]
                    fold[group[at]] = 0
            # A series that starts in the repeated hour and leaves it with no step back must have
            # started in its second occurrence.
            leading = group[: (fold[group] > 0).argmin()]
            if codes is rows.series and not np.array(times.fold)[group[len(leading)]]:
                values[leading] += fold[leading]
    return times._replace(values=values, fold=None)
