"""A long table as series: each reading is put in its sample."""

import logging
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from jetsc.io.apply.labels import series_labels
from jetsc.io.apply.readings import Readings, Timeline, by_series, readings, series_of, timeline
from jetsc.io.errors import Ambiguous
from jetsc.io.parse.cells import Cells
from jetsc.io.parse.grid import even_steps, grid_slots, grid_step
from jetsc.io.parse.times import Times
from jetsc.io.table import Table, cached_by
from jetsc.series.arrays import Dataset, check_size
from jetsc.series.schema import Schema

_log = logging.getLogger("jetsc")


class Placed(NamedTuple):
    """Where the rows of a long table go.

    Attributes:
        rows, line: the readings, and their times if they have any.
        order, slots: (rows,) the rows by series and then by time, and the sample of each of those.
        starts: (cases + 1,) where each series begins along `order`.
        lengths: (cases,) the series' samples.
        grid: the grid's step, in the times' terms.
    """

    rows: Readings
    line: Timeline | None
    order: np.ndarray
    slots: np.ndarray
    starts: np.ndarray
    lengths: np.ndarray
    grid: float | None

    def of(self, case: int) -> tuple[np.ndarray, np.ndarray]:
        """The rows of one series in time order, and their samples."""
        own = slice(self.starts[case], self.starts[case + 1])
        return self.order[own], self.slots[own]


def apply_long(table: Table, schema: Schema, recordings: bool) -> tuple[Dataset, Placed]:
    """The series in order of first appearance, and where each row went.

    x is (cases, channels, time), or for `recordings` (cases,) arrays of (channels, time), whose
    labels are left to the caller.
    """
    placed, names = place(table, schema), series_of(table, schema).words
    data = Dataset(
        _fill(placed, padded=not recordings, by_sensor=schema.runs == "folder"),
        y=None if recordings else labels_of(table, schema),
        ids=names.astype(str) if names[0] else None,
        channels=placed.rows.channels,
        clock=_clock(placed),
    )
    return data, placed


@cached_by("id label")
def labels_of(table: Table, schema: Schema) -> np.ndarray | None:
    """Each series' one label."""
    label = table.find(schema, "label")
    return series_labels(table, label[0], series_of(table, schema)) if label else None


def place(table: Table, schema: Schema) -> Placed:
    """Each reading's sample: on the grid, at the even step, or else the next one."""
    rows, cases = readings(table, schema), len(series_of(table, schema).words)
    line = timeline(table, schema) if schema.time or schema.rate else None
    order = line.order if line else by_series(rows.series)
    counts = np.bincount(rows.series, minlength=cases)
    starts, grid = np.r_[0, counts.cumsum()], line and grid_step(line.times, schema)
    firsts = starts[:-1].clip(max=len(order) - 1)  # A series may have only channels left out.
    if line is None:
        slots = rows.positions()[order]
    elif grid:
        times = line.times.values[order]
        slots = grid_slots(times, times[firsts].repeat(counts), grid)
    else:
        step = schema.step and line.times.span(schema.step)
        slots = np.cumsum(even_steps(line.gaps, step)[0] if step else line.gaps > 0)
        slots -= slots[firsts].repeat(counts)
    lengths = np.ones(cases, dtype=np.int64)
    lengths[counts > 0] += np.maximum.reduceat(slots, firsts[counts > 0])
    return Placed(rows, line, order, slots, starts, lengths, grid or None)


def _fill(placed: Placed, padded: bool, by_sensor: bool) -> np.ndarray:
    rows, order, ends = placed.rows, placed.order, placed.lengths
    channels, counts = len(rows.channels), np.diff(placed.starts)
    room = np.full(len(ends), ends.max()) if padded else ends
    check_size((len(ends), channels, int(room[0])) if padded else (channels, int(ends.sum())))
    starts, stride = channels * (room.cumsum() - room), room[0] if padded else room.repeat(counts)
    spots = starts.repeat(counts) + placed.slots
    if len(rows.samples) < channels:
        spots += rows.channel[order] * stride
    merging = placed.grid or (by_sensor and placed.line)  # Sensors' rows may share their times.
    lost = _overwritten(placed) if merging else order[:0]
    if not merging or (len(lost) and not placed.grid):
        _refuse_repeats(spots, placed)
    elif len(lost):
        _log.warning(
            f"The grid leaves out {len(lost):,} of {len(order):,} rows, as a later row has the "
            f"same id and time and another value. The first is {rows.table.place(lost.min())}."
        )
    flat = np.full(channels * room.sum(), np.nan)
    for values, _, outage in rows.samples:
        if placed.grid:  # An outage is held like a reading: as infinity, which no reading is.
            values = np.where(outage, np.inf, values)
        seen = ~np.isnan(values[order]) if merging else slice(None)
        flat[spots[seen]] = values[order[seen]]  # The last of several stays.
        spots += stride
    if padded:
        x = flat.reshape(len(ends), channels, -1)
    else:
        x = np.fromiter((one.reshape(channels, -1) for one in np.split(flat, starts[1:])), object)
    for one, end in zip(x, ends, strict=True) if placed.grid else ():
        latest = np.maximum.accumulate(np.arange(end) * ~np.isnan(one[:, :end]), axis=1)
        one[:, :end] = np.take_along_axis(one, latest, axis=1)
        one[np.isinf(one)] = np.nan
    return x


def _refuse_repeats(spots: np.ndarray, placed: Placed) -> None:
    if (spots[1:] > spots[:-1]).all() or not (repeated := pd.Index(spots).duplicated()).any():
        return
    assert placed.line
    earlier, later = map(placed.rows.table.place, placed.order[spots == spots[repeated][0]][:2])
    cause = (
        f"{earlier} and {later} have the same id and time. --id, --time or --channel can name what "
        "tells them apart. "
    )
    step = placed.line.times.spell_span(placed.line.usual_gap() or 1)
    if not len(lost := _overwritten(placed)):
        cause += "To merge such rows on a grid, which loses no value, or to count every row,"
        raise Ambiguous("every", [step], cause, time="none")
    cause += f"A grid keeps only the last, and so drops {len(lost):,} of {len(spots):,} rows. "
    if len(placed.rows.samples) < len(placed.rows.channels):  # Only times align such channels.
        raise Ambiguous("every", [step], f"{cause}For that, or to count every row,", time="none")
    raise Ambiguous("time", ["none"], f"{cause}To count every row, or for a grid,", every=step)


def _overwritten(placed: Placed) -> np.ndarray:
    """The rows with a reading whose channel has another value later on at the very same time."""
    assert placed.line
    rows, later = placed.rows, placed.line.first | (placed.line.gaps > 0)
    if later.all():
        return np.zeros(0, dtype=np.int64)
    keys = later.cumsum() * len(rows.channels) + rows.channel[placed.order]
    by_key = np.argsort(keys, kind="stable")
    tied = np.diff(keys[by_key]) == 0
    by_key = by_key[np.r_[tied, False] | np.r_[False, tied]]
    order, keys, lost = placed.order[by_key], keys[by_key], []
    for values, _, _ in rows.samples:
        seen = ~np.isnan(values[order])
        differs = (np.diff(keys[seen]) == 0) & (np.diff(values[order[seen]]) != 0)
        lost.append(order[seen][:-1][differs])
    return np.unique(np.concatenate(lost))


def _clock(placed: Placed) -> Callable[[int, int], str | None] | None:
    """A Dataset's `clock`, which holds no more of the table than it needs."""
    if not (line := placed.line):
        return None
    if not placed.grid:
        return partial(_own_stamp, line.stamps, placed.order, placed.slots, placed.starts)
    firsts = line.times.values[placed.order[placed.starts[:-1].clip(max=len(placed.order) - 1)]]
    return partial(_grid_stamp, line.times._replace(values=firsts, valid=firsts[:0]), placed.grid)


def _grid_stamp(starts: Times, step: float, case: int, samples: int) -> str:
    return starts.spell(starts.values[case] + (int(samples) - 1) * step)


def _own_stamp(
    stamps: Cells, order: np.ndarray, slots: np.ndarray, starts: np.ndarray, case: int, samples: int
) -> str | None:
    seen = np.searchsorted(slots[starts[case] : starts[case + 1]], samples)
    return str(stamps[order[starts[case] + seen - 1]].as_py()).strip() if seen else None
