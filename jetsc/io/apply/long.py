"""Building series from a long table, which has one sample, or one channel's reading, a row.

Each row is assigned a sample index in its series, and the values are then scattered into an array.
With the `every` option they are resampled on to a grid, by carrying readings forward.
"""

import logging
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from jetsc.io.apply.labels import series_labels
from jetsc.io.apply.readings import (
    Readings,
    Timeline,
    readings_of,
    series_of,
    stable_order,
    timeline_of,
)
from jetsc.io.errors import Ambiguous
from jetsc.io.parse.cells import Cells
from jetsc.io.parse.grid import even_steps, grid_indices, grid_step
from jetsc.io.parse.times import Times
from jetsc.io.table import Table, cached_by
from jetsc.series.arrays import Dataset, check_size
from jetsc.series.schema import Schema

_log = logging.getLogger("jetsc")


class Placement(NamedTuple):
    """The sample that each row of a long table goes to.

    Attributes:
        rows: The rows' series, channels and values.
        timeline: The rows' times, or None if there are none.
        order: (rows,) the row indices, sorted by series and then by time.
        sample_index: (rows,) the sample of each row in `order`, within its series.
        starts: (cases + 1,) where each series begins in `order`, and then the number of rows.
        lengths: (cases,) the number of samples in each series.
        grid: The grid's step in the times' units, or None without a grid.
    """

    rows: Readings
    timeline: Timeline | None
    order: np.ndarray
    sample_index: np.ndarray
    starts: np.ndarray
    lengths: np.ndarray
    grid: float | None

    def of_case(self, case: int) -> tuple[np.ndarray, np.ndarray]:
        """The rows of one series in time order, and their sample indices."""
        part = slice(self.starts[case], self.starts[case + 1])
        return self.order[part], self.sample_index[part]


def apply_long(table: Table, schema: Schema, recordings: bool) -> tuple[Dataset, Placement]:
    """Build the series, in order of first appearance, and say where each row went.

    `x` is (cases, channels, time). For `recordings` it is an object array (cases,) of (channels,
    time) arrays, and the labels are left to the caller.
    """
    placement, names = place_readings(table, schema), series_of(table, schema).words
    data = Dataset(
        _fill(placement, padded=not recordings, by_sensor=schema.runs == "folder"),
        y=None if recordings else labels_of(table, schema),
        ids=names.astype(str) if names[0] else None,
        channels=placement.rows.channels,
        clock=_clock(placement),
    )
    return data, placement


@cached_by("id label")
def labels_of(table: Table, schema: Schema) -> np.ndarray | None:
    """Each series' label, (cases,), or None without labels."""
    label = table.find(schema, "label")
    return series_labels(table, label[0], series_of(table, schema)) if label else None


def place_readings(table: Table, schema: Schema) -> Placement:
    """Assign each row a sample index: by the grid, by the even step, or else consecutively."""
    rows, cases = readings_of(table, schema), len(series_of(table, schema).words)
    timeline = timeline_of(table, schema) if schema.time or schema.rate else None
    order = timeline.order if timeline else stable_order(rows.series)
    counts = np.bincount(rows.series, minlength=cases)
    starts, grid = np.r_[0, counts.cumsum()], timeline and grid_step(timeline.times, schema)
    # A series has no rows if all of its channels are ignored, so its start may be past the end.
    firsts = starts[:-1].clip(max=len(order) - 1)
    if timeline is None:
        sample_index = rows.positions()[order]
    elif grid:
        times = timeline.times.values[order]
        sample_index = grid_indices(times, times[firsts].repeat(counts), grid)
    else:
        step = schema.step and timeline.times.span(schema.step)
        sample_index = np.cumsum(even_steps(timeline.gaps, step)[0] if step else timeline.gaps > 0)
        sample_index -= sample_index[firsts].repeat(counts)
    lengths = np.ones(cases, dtype=np.int64)
    lengths[counts > 0] += np.maximum.reduceat(sample_index, firsts[counts > 0])
    return Placement(rows, timeline, order, sample_index, starts, lengths, grid or None)


def _fill(placement: Placement, padded: bool, by_sensor: bool) -> np.ndarray:
    """Scatter the values into one NaN-padded batch, or an array for each series if not `padded`."""
    rows, order, ends = placement.rows, placement.order, placement.lengths
    channels, counts = len(rows.channels), np.diff(placement.starts)
    widths = np.full(len(ends), ends.max()) if padded else ends
    check_size((len(ends), channels, int(widths[0])) if padded else (channels, int(ends.sum())))
    starts = channels * (widths.cumsum() - widths)
    stride = widths[0] if padded else widths.repeat(counts)
    flat_index = starts.repeat(counts) + placement.sample_index
    if len(rows.samples) < channels:
        flat_index += rows.channel[order] * stride
    # Several rows may fill one sample on a grid, or if each sensor has a separate file.
    merging = placement.grid or (by_sensor and placement.timeline)
    lost = _overwritten(placement) if merging else order[:0]
    if not merging or (len(lost) and not placement.grid):
        _refuse_repeats(flat_index, placement)
    elif len(lost):
        _log.warning(
            f"The grid leaves out {len(lost):,} of {len(order):,} rows, as a later row has the "
            f"same id and time and another value. The first is {rows.table.locate(lost.min())}."
        )
    flat = np.full(channels * widths.sum(), np.nan)
    for values, _, outage in rows.samples:
        # A stated missing value must be carried forward like a reading, so it is stored as infinity
        # for now. Real readings are never infinite.
        if placement.grid:
            values = np.where(outage, np.inf, values)
        seen = ~np.isnan(values[order]) if merging else slice(None)
        flat[flat_index[seen]] = values[order[seen]]  # The last row for a sample wins.
        flat_index += stride
    if padded:
        x = flat.reshape(len(ends), channels, -1)
    else:
        x = np.fromiter((one.reshape(channels, -1) for one in np.split(flat, starts[1:])), object)
    # On a grid, carry each channel's latest reading forward.
    for one, end in zip(x, ends, strict=True) if placement.grid else ():
        latest = np.maximum.accumulate(np.arange(end) * ~np.isnan(one[:, :end]), axis=1)
        one[:, :end] = np.take_along_axis(one, latest, axis=1)
        one[np.isinf(one)] = np.nan
    return x


def _refuse_repeats(flat_index: np.ndarray, placement: Placement) -> None:
    """Raise `Ambiguous` if two rows would fill the same channel of the same sample."""
    is_increasing = (flat_index[1:] > flat_index[:-1]).all()
    if is_increasing or not (repeated := pd.Index(flat_index).duplicated()).any():
        return
    assert placement.timeline
    clashing = placement.order[flat_index == flat_index[repeated][0]]
    earlier, later = map(placement.rows.table.locate, clashing[:2])
    cause = (
        f"{earlier} and {later} have the same id and time. --id, --time or --channel can name what "
        "tells them apart. "
    )
    step = placement.timeline.times.format_span(placement.timeline.median_gap() or 1)
    if not len(lost := _overwritten(placement)):
        cause += "To merge such rows on a grid, which loses no value, or to count every row,"
        raise Ambiguous("every", [step], cause, time="none")
    cause += f"A grid keeps only the last, and so drops {len(lost):,} of {len(flat_index):,} rows. "
    # With one reading a row, only the times align the channels, so suggest the grid first.
    if len(placement.rows.samples) < len(placement.rows.channels):
        raise Ambiguous("every", [step], f"{cause}For that, or to count every row,", time="none")
    raise Ambiguous("time", ["none"], f"{cause}To count every row, or for a grid,", every=step)


def _overwritten(placement: Placement) -> np.ndarray:
    """The rows for which a later row has the same series, channel and time, but another value."""
    assert placement.timeline
    rows, is_new_time = placement.rows, placement.timeline.first | (placement.timeline.gaps > 0)
    if is_new_time.all():
        return np.zeros(0, dtype=np.int64)
    keys = is_new_time.cumsum() * len(rows.channels) + rows.channel[placement.order]
    by_key = np.argsort(keys, kind="stable")
    tied = np.diff(keys[by_key]) == 0
    by_key = by_key[np.r_[tied, False] | np.r_[False, tied]]
    order, keys, lost = placement.order[by_key], keys[by_key], []
    for values, _, _ in rows.samples:
        seen = ~np.isnan(values[order])
        differs = (np.diff(keys[seen]) == 0) & (np.diff(values[order[seen]]) != 0)
        lost.append(order[seen][:-1][differs])
    return np.unique(np.concatenate(lost))


def _clock(placement: Placement) -> Callable[[int, int], str | None] | None:
    """The function behind `Dataset.stamp`. It avoids keeping the whole table in memory."""
    if not (timeline := placement.timeline):
        return None
    times, order, starts = timeline.times, placement.order, placement.starts
    if not placement.grid:
        return partial(_row_stamp, timeline.stamps, order, placement.sample_index, starts)
    firsts = times.values[order[starts[:-1].clip(max=len(order) - 1)]]
    return partial(_grid_stamp, times._replace(values=firsts, valid=firsts[:0]), placement.grid)


def _grid_stamp(starts: Times, step: float, case: int, samples: int) -> str:
    return starts.format_time(starts.values[case] + (int(samples) - 1) * step)


def _row_stamp(
    stamps: Cells,
    order: np.ndarray,
    sample_index: np.ndarray,
    starts: np.ndarray,
    case: int,
    samples: int,
) -> str | None:
    """The stamp, as written, of the last row within a series' first `samples` samples."""
    seen = np.searchsorted(sample_index[starts[case] : starts[case + 1]], samples)
    return str(stamps[order[starts[case] + seen - 1]].as_py()).strip() if seen else None
