"""Where in its series each reading goes: in even steps, or on a grid filled from the past.

Sample k of a grid is at the series' first time plus k steps. It holds each channel's latest reading
at or before then, so it is final once a later reading has come. `grid_slots` and `even_steps`
serve live lines too; `arrange` applies them to whole series.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jetsc.io.cells import Cells
from jetsc.io.options import ReadOptions
from jetsc.io.times import DAY, HOUR, Times
from jetsc.series.arrays import check_size

JITTER = 0.4  # the share of a step by which even times may stray: rounding, or months' lengths
_MOST_GAPS = 0.25  # the share of a recording's steps that may skip times
_MOST_STRETCH = 10  # how many times as long those may make the recordings

_LONGEST_TELLING_STEP = 6 * HOUR  # Visits a month apart can seem to go on at a longer one.
_GIVE_FORMAT = "give --time-format, such as '%d/%m/%Y %H:%M' or '%y-%m-%d'"

Where = Callable[[int], str]


class Readings(NamedTuple):
    """The rows of a long table.

    Attributes:
        series, channel: (rows,) each row's series, and the first channel that it fills.
        samples: one (rows,) for each channel that a row fills.
        where: says where in the source a row is, for messages.
    """

    series: np.ndarray
    channel: np.ndarray
    samples: list[np.ndarray]
    where: Where


class Placed(NamedTuple):
    """Where readings go.

    Attributes:
        order, slots: (rows,) the rows by series and then by time, and the sample of each of those.
        reading, clock: as a Dataset's.
        times, grid: the rows' times, and the grid's step in their terms.
    """

    order: np.ndarray
    slots: np.ndarray
    reading: dict[str, Any]
    clock: Callable[[int, int], str | None] | None = None
    times: Times | None = None
    grid: float | None = None


def grid_step(times: Times, options: ReadOptions) -> float | None:
    """The step that `every` gives, in the times' own terms; None if there is no grid."""
    if not options.gridded:
        return None
    if (step := times.span(str(options.spacing))) is None:
        raise ValueError(
            f"the times are plain numbers, so give --every in their unit, not as {options.spacing}"
            if times.kind == "number"
            else "the times are not plain numbers, so give a unit, as in --every 30s"
        )
    return int(step) if step == int(step) and step < 2**62 else step


def grid_slots(times: np.ndarray, starts: np.ndarray, step: float) -> np.ndarray:
    """The first sample at or after each time, on grids that begin at `starts`: (readings,)."""
    if times.dtype.kind == "i" and isinstance(step, int):
        return -((starts - times) // step)
    rounding = 4 * np.spacing(np.maximum(abs(times), abs(starts)).astype(np.float64))
    return np.ceil((times - starts - rounding) / step).clip(0, 2**62).astype(np.int64)


def even_steps(gaps: np.ndarray, step: float) -> tuple[np.ndarray, np.ndarray]:
    """How many samples each gap between times moves on, and which gaps are no such count."""
    exact = gaps / step
    counts = np.rint(exact).clip(0, 2**32)
    return counts.astype(np.int64), (abs(exact - counts) > JITTER) | ((counts == 0) & (gaps != 0))


def in_file_order(rows: Readings) -> Placed:
    """The places of readings that have no stamps."""
    slots = pd.Series(rows.series).groupby([rows.series, rows.channel]).cumcount().to_numpy()
    order = _by_series(rows.series)
    return Placed(order, slots[order], {})


def arrange(
    rows: Readings, cases: int, stamps: Cells, ways: list[Times], options: ReadOptions
) -> Placed:
    """The places of readings, given the `ways` to read their stamps."""
    if not ways[0].valid.all():
        row = int(ways[0].valid.argmin())
        hint = f"as {options.time_format}" if options.time_format else "(see --time-format)"
        cell = str(stamps[row].as_py() or "").strip()
        raise ValueError(f"{rows.where(row)}: cannot read the time {cell!r:.60} {hint}")
    ways, order = _agreed(ways, rows, stamps, options.gridded)
    times, series = ways[0], rows.series[order]
    _refuse_clock_changes(
        times, rows.series * (rows.channel.max() + 1) + rows.channel, 1, rows.where
    )
    if times.kind == "date" and rows.channel.any():  # No one channel need show the change.
        _refuse_clock_changes(times, rows.series, 0, rows.where)
    first = np.r_[True, np.diff(series) != 0]
    times = times if len(ways) == 1 else times._replace(order=None)
    day_first = {"dmy": True, "mdy": False}.get(str(times.order))
    clock: Callable[[int, int], str | None]
    every, usual = options.spacing, None
    if step := grid_step(times, options):
        starts = np.zeros(cases, dtype=times.values.dtype)
        starts[series[first]] = times.values[order[first]]
        slots = grid_slots(times.values[order], starts[series], step)
        every = times.spell_span(step)
        clock = partial(_grid_stamp, times._replace(values=starts, valid=np.array(True)), step)
    else:
        moves, usual = _moves(ways, order, first, options, rows.where)
        total = np.cumsum(moves)
        slots = total - np.maximum.accumulate(total * first)
        clock = partial(_own_stamp, stamps, order, slots, series)
    reading = {"every": every, "step": usual, "day_first": day_first}
    return Placed(order, slots, reading, clock, times, step)


def fill(rows: Readings, cases: int, placed: Placed, padded: bool) -> np.ndarray:
    """The series: (cases, channels, time) if `padded`, else (cases,) arrays of (channels, time)."""
    channels, order = int(rows.channel.max()) + len(rows.samples), placed.order
    series, ends = rows.series[order], np.ones(cases, dtype=np.int64)
    np.maximum.at(ends, series, placed.slots + 1)
    shape = (cases, channels, int(ends.max())) if padded else (channels, int(ends.sum()))
    check_size(shape)
    room = np.full(cases, ends.max()) if padded else ends
    starts, stride = channels * (room.cumsum() - room), room[series]
    spots = starts[series] + rows.channel[order] * stride + placed.slots
    if not placed.grid:
        _refuse_repeats(spots, order, rows.where)
    flat = np.full(math.prod(shape), np.nan)
    for samples in (column[order] for column in rows.samples):
        seen = ~np.isnan(samples) if placed.grid else slice(None)
        flat[spots[seen]] = samples[seen]  # The last of several stays.
        spots += stride
    if padded:
        x = flat.reshape(shape)
    else:
        x = np.fromiter((one.reshape(channels, -1) for one in np.split(flat, starts[1:])), object)
    for one, end in zip(x, ends, strict=True) if placed.grid else ():
        latest = np.maximum.accumulate(np.arange(end) * ~np.isnan(one[:, :end]), axis=1)
        one[:, :end] = np.take_along_axis(one, latest, axis=1)
    return x


def _by_series(series: np.ndarray) -> np.ndarray:
    return np.argsort(series.astype(np.min_scalar_type(series.max())), kind="stable")


def _agreed(
    ways: list[Times], rows: Readings, stamps: Cells, gridded: bool
) -> tuple[list[Times], np.ndarray]:
    """The ways to read the dates, if they give one result, and the readings' order."""
    unsorted = _by_series(rows.series)
    within = np.diff(rows.series[unsorted]) == 0
    if len(ways) > 1:
        ways = [way for way in ways if _runs_past_midnight(way, unsorted, within)] or ways
        if ways[0].order == "ymd":  # Only a format can tell later files so.
            raise ValueError(
                f"{rows.where(0)}: {stamps[0]} seems to have the year first: {_GIVE_FORMAT}"
            )
    steady = [not (within & (np.diff(way.values[unsorted]) < 0)).any() for way in ways]
    # A two-digit year is taken as the last part, unless only the other way is in the file's order.
    if len(ways) > 1 and ways[-1].order == "ymd" and not gridded and steady[-1] <= any(steady[:-1]):
        ways = ways[:-1]
    orders = [
        unsorted if in_order else np.lexsort((way.values, rows.series))
        for way, in_order in zip(ways, steady, strict=False)
    ]
    for way, order in zip(ways[1:], orders[1:], strict=True):
        if (differ := way.values != ways[0].values if gridded else order != orders[0]).any():
            doubt = "year first or last" if way.order == "ymd" else "day or the month first"
            row = int(differ.argmax())
            raise ValueError(
                f"{rows.where(row)}: {stamps[row]} may have the {doubt}, and the samples depend on "
                f"which: {_GIVE_FORMAT}"
            )
    return ways, orders[0]


def _runs_past_midnight(dates: Times, order: np.ndarray, within: np.ndarray) -> bool:
    """Whether a series goes into another day at its usual step. Misread, it would skip a month."""
    times = dates.values[order]
    gaps, turns = abs(np.diff(times)), np.diff(times // (DAY // (dates.unit or 1))) != 0
    by_day = gaps[within & ~turns & (gaps > 0)]
    usual = np.median(by_day) if len(by_day) else np.inf
    is_frequent = usual * (dates.unit or 1) <= _LONGEST_TELLING_STEP
    return bool(is_frequent and (gaps[within & turns] <= (1 + JITTER) * usual).any())


def _refuse_clock_changes(times: Times, track: np.ndarray, least: int, where: Where) -> None:
    """Refuse rows that the clock, not the file, put out of order: at midnight, or in autumn.

    Along a `track` (rows,), times should move on by `least` or more.
    """
    hour = HOUR // (times.unit or 1)
    if times.kind != "date" and not (times.kind == "elapsed" and times.values.max() < 24 * hour):
        return
    order = _by_series(track)
    steps = np.diff(times.values[order])
    back = np.flatnonzero((steps < least) & (np.diff(track[order]) == 0))
    hours, after = -steps[back] / hour, order[back + 1]
    if times.kind == "elapsed":
        doubtful = hours > 12
        cause = "the times have no date and seem to cross midnight: add it"
    else:  # Clocks go back by an hour at most, once, in a weekend's night in either autumn.
        when = pd.DatetimeIndex((times.values[after] // (hour // 3600)).astype("M8[s]"))
        once = ~pd.Index(track[after] * 10**4 + when.year).duplicated(keep=False)
        doubtful = (hours <= 1) & once & (when.day_of_week > 4) & when.month.isin([3, 4, 9, 10, 11])
        doubtful &= when.hour.isin([1, 2, 3]) | (when.hour.isin([23, 0]) & (hours > 0))
        cause = "the clock seems to go back, as when summer time ends: add each time's UTC offset"
    if doubtful.any():
        row = after[doubtful.argmax()]
        raise ValueError(f"{where(row)}: {cause}, or give --time none for the file's order")


def _moves(
    ways: list[Times], order: np.ndarray, first: np.ndarray, options: ReadOptions, where: Where
) -> tuple[np.ndarray, str | None]:
    """How many samples each reading is after the one before, and the step if that is settled."""
    even, steps = [], set()
    for way in reversed(ways):
        times = way.values[order]
        gaps = np.where(first, 0, np.diff(times, prepend=times[0]))
        if options.spacing == "none" or not gaps.any():
            return gaps > 0, None
        usual = float(np.quantile(gaps[gaps > 0], 0.5, method="lower"))
        trained = options.known.step and way.span(options.known.step)
        moves, uneven = even_steps(gaps, trained or usual)
        at_rate = abs(usual / (trained or usual) - 1) <= JITTER
        if options.recordings and at_rate and _has_few_gaps(moves[gaps > 0]):
            uneven &= moves < 2  # A logger that pauses need not go on in step.
        elif not (trained and at_rate):  # A series keeps gaps only at training's rate.
            uneven |= moves > 1
        even += [] if uneven.any() else [moves]
        steps.add(way.spell_span(usual))
    for other in even[1:]:
        # Days may be months, which changes no sample but what an event's duration covers.
        if (differ := other != even[0]).any() or (options.events is not None and len(steps) > 1):
            raise ValueError(
                f"{where(order[differ.argmax()])}: the date may have the day or the month first, "
                f"and the gap before it depends on which: {_GIVE_FORMAT}"
            )
    if even:
        # Live lines in doubt have no times, so a series could not keep to a step.
        is_settled = len(ways) == 1 or (options.recordings and len(steps) == 1)
        return even[0], steps.pop() if is_settled else None
    step, whose = way.spell_span(trained or usual), "model's" if trained else "usual"
    raise ValueError(
        f"{where(order[uneven.argmax()])}: the times are uneven: this one is "
        f"{way.spell_span(gaps[uneven.argmax()])} after the last, and the "
        f"{whose} step is {step}. Give --every {step!r} or another "
        "step for a grid, or --every none to take each time as the next sample"
    )


def _has_few_gaps(moves: np.ndarray) -> bool:
    return bool((moves > 1).mean() <= _MOST_GAPS and moves.mean() <= _MOST_STRETCH)


def _refuse_repeats(spots: np.ndarray, rows: np.ndarray, where: Where) -> None:
    if (np.diff(spots) > 0).all() or not (repeated := pd.Index(spots).duplicated()).any():
        return
    earlier, later = rows[spots == spots[repeated.argmax()]][:2]
    raise ValueError(
        f"{where(earlier)} and {where(later)} have the same id and time: name what tells them "
        "apart with --id, --time or --channel, or give --every to keep the later one, or "
        "--time none to count every row"
    )


def _grid_stamp(starts: Times, step: float, case: int, samples: int) -> str:
    return starts.spell(starts.values[case] + (int(samples) - 1) * step)


def _own_stamp(
    stamps: Cells, order: np.ndarray, slots: np.ndarray, series: np.ndarray, case: int, samples: int
) -> str | None:
    start, stop = np.searchsorted(series, [case, case + 1])
    seen = np.searchsorted(slots[start:stop], samples)
    return str(stamps[order[start + seen - 1]].as_py()).strip() if seen else None
