"""The rows of a long table as readings: whose each is, what it says, and when."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from jetsc.io.errors import Ambiguous
from jetsc.io.names import match_channels, select
from jetsc.io.parse.cells import Cells, Samples, Text, join_text, with_words
from jetsc.io.parse.times import Times, is_second_pass, joined_stamps, parse_times
from jetsc.io.table import Table, cached_by
from jetsc.series.schema import Schema

_FIELDS = "id channel values ignore channels missing states units"
MOST_DISORDER = 0.1  # the share of steps that may go against the rest, for rows to show an order


class Readings(NamedTuple):
    """The rows of a long table that hold the schema's channels.

    Attributes:
        table, kept: those rows, and which of the whole table's they are.
        series, channel: (rows,) each row's series, and the first channel that it fills.
        samples: one for each channel that a row fills.
        channels: the names of those of the schema's channels that the table has.
    """

    table: Table
    kept: np.ndarray | slice
    series: np.ndarray
    channel: np.ndarray
    samples: list[Samples]
    channels: tuple[str, ...]

    @property
    def track(self) -> np.ndarray:
        """A code for each row's series and channel: (rows,)."""
        return self.series * len(self.channels) + self.channel

    def positions(self) -> np.ndarray:
        """How many rows of its series and channel come before each: (rows,)."""
        return pd.Series(self.series).groupby(self.track).cumcount().to_numpy()


class Timeline(NamedTuple):
    """When each reading was taken.

    Attributes:
        stamps, times: (rows,) as written, and as read.
        order: (rows,) the rows by series and then by time.
        first, gaps: along `order`, where a series begins, and the time since its reading before.
        in_file_order: whether each series' rows were already in time order.
    """

    stamps: Cells
    times: Times
    order: np.ndarray
    first: np.ndarray
    gaps: np.ndarray
    in_file_order: bool

    def usual_gap(self) -> float:
        """The median time between a series' readings; 0 if no series has two times."""
        gaps = self.gaps[self.gaps > 0]
        if not len(gaps) or gaps.min() == gaps.max():
            return float(gaps.max(initial=0))
        return float(np.quantile(gaps, 0.5, method="lower"))


@cached_by("id")
def series_of(table: Table, schema: Schema) -> Text:
    """Each row's series, in order of first appearance. A later session of a is a/2."""
    series = _by_id(table, schema)
    if table.sessions is None:
        return series
    numbers = Text.of(table.sessions, map(str, range(1, table.sessions.max() + 2)))
    codes, words = join_text([series, numbers])
    return Text.of(codes, (word.removeprefix("/").removesuffix("/1") for word in words))


def _by_id(table: Table, schema: Schema) -> Text:
    if not schema.id:
        return table.runs or Text(np.zeros(len(table.rows), np.int64), np.array([""], object))
    series = table.named(table.find(schema, "id"), "id")
    if not table.runs:
        return series
    both = join_text([table.runs, series])  # Each file may have its own trial 1.
    return next(text for text in (series, table.runs, both) if len(text.words) == len(both.words))


def offered_channels(table: Table, schema: Schema) -> dict[int, str]:
    """The channels' names as the table has them, by column or else by the code of their word."""
    if not schema.channel:
        return {column: table.names[column] for column in table.find(schema, "values")}
    words = table.named(table.find(schema, "channel"), "channel").words.tolist()
    unused = select(words, schema.ignore, "ignore", strict=False)
    return {code: words[code] for code in np.argsort(words).tolist() if code not in unused}


def picked_channels(table: Table, schema: Schema) -> dict[int, str]:
    """Those of `offered_channels` that the schema takes, in its order and by its names."""
    offered = offered_channels(table, schema)
    keys, order = [*offered], match_channels([*offered.values()], schema, bool(schema.channel))
    return {keys[i]: name for i, name in zip(order, schema.channels, strict=True) if i >= 0}


@cached_by(_FIELDS)
def readings(table: Table, schema: Schema) -> Readings:
    """The table's readings. A cell that is not a sample is an error."""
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
        numbers, own = table.parsed(column, schema.missing), Text(channel, names[offset:])
        numbers = with_words(numbers, table.columns[column], own, schema)
        samples.append(table.checked(numbers, [column], schema))
    return Readings(table, kept, series, channel, samples, tuple(names))


def stamps_of(rows: Readings, schema: Schema) -> Cells:
    """The cells of the time columns, or else each row's seconds at the schema's rate."""
    if not schema.time:
        return pa.array(rows.positions() / schema.rate)
    return joined_stamps([rows.table.columns[c] for c in rows.table.find(schema, "time")])


@cached_by(f"{_FIELDS} time rate time_format time_unit timezone")
def timeline(table: Table, schema: Schema) -> Timeline:
    """The readings' times. A stamp that does not fit the schema is an error."""
    rows = readings(table, schema)
    times = parse_times(stamps := stamps_of(rows, schema), schema)
    if not times.valid.all():
        row = int(times.valid.argmin())
        cell = str(stamps[row].as_py() or "").strip()
        cause = f"{rows.table.place(row)}: cannot read the time {cell!r:.60}"
        if not times.valid.any():
            raise Ambiguous("time_format", [], cause, time="none")
        zone = f" in {times.zone}" if times.zone else ""
        raise ValueError(f"{cause} like the others, as {schema.time_format!r}{zone}")
    times = times if times.fold is None else _unfolded(times, rows)
    order = by_series(rows.series)
    first = np.r_[True, np.diff(rows.series[order]) != 0]
    gaps = _gaps(times.values[order], first)
    if not (in_file_order := bool(gaps.min() >= 0)):
        order = np.lexsort((times.values, rows.series))
        gaps = _gaps(times.values[order], first)
    return Timeline(stamps, times, order, first, gaps, in_file_order)


def by_series(series: np.ndarray) -> np.ndarray:
    """The rows by their code, and otherwise in the file's order."""
    if (series[1:] >= series[:-1]).all():
        return np.arange(len(series))
    return np.argsort(series.astype(np.min_scalar_type(series.max())), kind="stable")


def _gaps(times: np.ndarray, first: np.ndarray) -> np.ndarray:
    gaps = np.empty_like(times)
    np.subtract(times[1:], times[:-1], out=gaps[1:])
    gaps[first] = 0
    return gaps


def _unfolded(times: Times, rows: Readings) -> Times:
    """The times, with those of autumn's repeated hour in the pass that the rows' order shows."""
    values, fold = times.values.copy(), np.array(times.fold)
    # A channel's own rows can show the second pass, and so can the other channels' between them.
    for codes in (rows.track, rows.series):
        for code in np.unique(codes[fold > 0]):
            own = np.flatnonzero(codes == code)
            signs = np.sign(np.diff(values[own[fold[own] == 0]]))
            if min((signs > 0).sum(), (signs < 0).sum()) > MOST_DISORDER * len(signs):
                raise ValueError(
                    f"{rows.table.place(own[fold[own].argmax()])}: this local time came twice, as "
                    "summer time ended, and the rows are out of order: add each time's UTC offset"
                )
            own = own[::-1] if signs.sum() < 0 else own
            for at in np.flatnonzero(fold[own]):
                before, last = [None, None, *values[own[max(at - 2, 0) : at]]][-2:]
                hourly = before if rows.channel[own[at]] == rows.channel[own[at - 1]] else None
                if is_second_pass(values[own[at]], fold[own[at]], last, hourly):
                    values[own[at]] += fold[own[at]]
                    fold[own[at]] = 0
            # A series that begins in that hour and leaves it with no step back began in the second.
            leading = own[: (fold[own] > 0).argmin()]
            if codes is rows.series and not np.array(times.fold)[own[len(leading)]]:
                values[leading] += fold[leading]
    return times._replace(values=values, fold=None)
