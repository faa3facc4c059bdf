"""Where in its series each reading goes: in even steps, or on a grid filled from the past.

Sample k of a grid is at the series' first time plus k steps. It holds each channel's latest reading
at or before then, so it is final once a later reading has come. `grid_slots`, `even_steps` and
`hold` say this for any batch of readings; `place` applies them to whole series.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jetsc.io.cells import Cells
from jetsc.io.options import ReadOptions
from jetsc.io.times import DAY, HOUR, Times, parse_times
from jetsc.series.arrays import blank_batch, check_size

JITTER = 0.4  # the share of a step by which even times may stray: rounding, or months' lengths

Where = Callable[[int], str]  # says where in the source a reading is, for messages


class Timeline(NamedTuple):
    """Readings in time order, by series.

    Attributes:
        order: (readings,) the readings, sorted by series and then by time.
        slots: (readings,) the sample that each of those is, or counts towards.
        held: whether they are on a grid.
        clock: gives the time stamp of a series after some samples.
        learned: fields of `Reading`.
    """

    order: np.ndarray
    slots: np.ndarray
    held: bool = False
    clock: Callable[[int, int], str | None] | None = None
    learned: dict[str, Any] | None = None


def grid_step(times: Times, options: ReadOptions) -> float | None:
    """The step that `every` gives, in the times' own terms; None if there is no grid."""
    if options.spacing in (None, "none"):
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


def hold(x: np.ndarray) -> np.ndarray:
    """Fill each NaN of (..., time) with the latest value before it."""
    latest = np.maximum.accumulate(np.where(np.isnan(x), 0, np.arange(x.shape[-1])), axis=-1)
    return np.take_along_axis(x, latest, axis=-1)


def place(
    stamps: Cells,
    series: np.ndarray,
    channel: np.ndarray,
    options: ReadOptions,
    where: Where,
    decimal: str = ".",
    name: str = "",
) -> Timeline:
    """Place readings by their stamps. `series` and `channel` are codes: (readings,)."""
    ways = parse_times(stamps, options, decimal, name)
    if not ways[0].valid.all():
        row = int(ways[0].valid.argmin())
        hint = f"as {options.time_format}" if options.time_format else "(see --time-format)"
        cell = str(stamps[row].as_py() or "").strip()
        raise ValueError(f"{where(row)}: cannot read the time {cell!r:.60} {hint}")
    ways, order = _agreed(ways, series, options, lambda row: f"{where(row)}: {stamps[row]}")
    if _may_turn_back(ways[0]):
        _refuse_clock_changes(ways[0], series * (channel.max() + 1) + channel, where)
    first = np.r_[True, np.diff(series[order]) != 0]
    learned: dict[str, Any] = {}
    if len(ways) == 1 and ways[0].order in ("dmy", "mdy"):
        learned["day_first"] = ways[0].order == "dmy"
    if step := grid_step(ways[0], options):
        times = ways[0].values[order]
        starts = np.zeros(series.max() + 1, dtype=times.dtype)
        starts[series[order[first]]] = times[first]
        slots = grid_slots(times, starts[series[order]], step)
        bare = ways[0]._replace(values=starts, valid=np.array(True))
        learned["every"] = bare.spell_span(step)
        return Timeline(order, slots, True, partial(_grid_stamp, bare, step), learned)
    moves, learned["step"] = _moves(ways, order, first, options, where)
    total = np.cumsum(moves)
    slots = total - np.maximum.accumulate(total * first)
    learned["every"] = options.spacing
    clock = partial(_own_stamp, stamps, order, slots, series[order])
    return Timeline(order, slots, False, clock, learned)


def in_file_order(series: np.ndarray, channel: np.ndarray) -> Timeline:
    """Place readings that have no stamps."""
    slots = pd.Series(series).groupby([series, channel]).cumcount().to_numpy()
    return Timeline(np.arange(len(series)), slots)


def fill(
    line: Timeline,
    series: np.ndarray,
    readings: list[tuple[np.ndarray, np.ndarray]],
    shape: tuple[int, int],
    where: Where,
) -> np.ndarray:
    """The batch (cases, channels, time) of a `shape` (cases, channels).

    Each of `readings` is a column's channel codes and samples, both (readings,).
    """
    length = int(line.slots.max()) + 1
    check_size((*shape, length))
    cases = series[line.order]
    spots = cases * (shape[1] * length) + line.slots
    if not line.held:
        _refuse_repeats(spots + readings[0][0][line.order] * length, line.order, where)
    x = blank_batch(*shape, length)
    for channel, samples in readings:
        targets, samples = spots + channel[line.order] * length, samples[line.order]
        seen = ~np.isnan(samples) if line.held else slice(None)
        x.reshape(-1)[targets[seen]] = samples[seen]  # Of several for one sample, the last stays.
    if line.held:
        ends = np.zeros(len(x), dtype=np.int64)
        ends[cases] = line.slots + 1
        for one, end in zip(x, ends, strict=True):
            one[:, :end] = hold(one[:, :end])
    return x


def _by_series(series: np.ndarray) -> np.ndarray:
    return np.argsort(series.astype(np.min_scalar_type(series.max())), kind="stable")


def _agreed(
    ways: list[Times], series: np.ndarray, options: ReadOptions, stamp: Where
) -> tuple[list[Times], np.ndarray]:
    """The ways to read the dates, if they give one result, and the readings' order."""
    unsorted = _by_series(series)
    within = np.diff(series[unsorted]) == 0
    steady = [not (within & (np.diff(way.values[unsorted]) < 0)).any() for way in ways]
    gridded = options.spacing not in (None, "none")
    # A two-digit year is taken as the last part, unless only the other way is in the file's order.
    if len(ways) > 1 and ways[-1].order == "ymd" and not gridded and steady[-1] <= any(steady[:-1]):
        ways = ways[:-1]
    orders = [
        unsorted if in_order else np.lexsort((way.values, series))
        for way, in_order in zip(ways, steady, strict=False)
    ]
    for way, order in zip(ways[1:], orders[1:], strict=True):
        if (differ := way.values != ways[0].values if gridded else order != orders[0]).any():
            doubt = "year first or last" if way.order == "ymd" else "day or the month first"
            raise ValueError(
                f"{stamp(int(differ.argmax()))} may have the {doubt}, and the samples depend on "
                "which: give --time-format, such as '%d/%m/%Y %H:%M' or '%y-%m-%d'"
            )
    return ways, orders[0]


def _may_turn_back(times: Times) -> bool:
    if times.kind == "elapsed":
        return bool(times.values.max() < DAY // (times.unit or 1))
    return times.kind == "date"


def _refuse_clock_changes(times: Times, track: np.ndarray, where: Where) -> None:
    """Refuse rows that the clock, not the file, put out of order: at midnight, or in autumn."""
    order = _by_series(track)
    steps = np.diff(times.values[order])
    back = np.flatnonzero((steps <= 0) & (np.diff(track[order]) == 0))
    hours, rows = -steps[back] * (float(times.unit or 1) / HOUR), order[back + 1]
    if times.kind == "elapsed":
        doubtful, cause = hours > 12, "the times have no date and seem to cross midnight: add it"
    else:  # Clocks go back by an hour at most, once, in a weekend's night in either autumn.
        when = pd.DatetimeIndex((times.values[rows] / (10**9 / (times.unit or 1))).astype("M8[s]"))
        doubtful = (hours <= 1) & ~pd.Index(track[rows] * 10**4 + when.year).duplicated(keep=False)
        doubtful &= (when.day_of_week > 4) & when.month.isin([3, 4, 9, 10, 11])
        doubtful &= when.hour.isin([23, 0, 1, 2, 3]) & ((hours > 0) | when.hour.isin([1, 2, 3]))
        cause = "the clock seems to go back, as when summer time ends: add each time's UTC offset"
    if doubtful.any():
        raise ValueError(
            f"{where(rows[doubtful.argmax()])}: {cause}, or give --time none for the file's order"
        )


def _moves(
    ways: list[Times], order: np.ndarray, first: np.ndarray, options: ReadOptions, where: Where
) -> tuple[np.ndarray, str | None]:
    """How many samples each reading is after the one before, and the step if that is settled."""
    for way in reversed(ways):
        times = way.values[order]
        gaps = np.where(first, 0, np.diff(times, prepend=times[0]))
        if options.spacing == "none" or not gaps.any():
            return gaps > 0, None
        usual = float(np.quantile(gaps[gaps > 0], 0.5, method="lower"))
        trained = options.known.step and way.span(options.known.step)
        moves, uneven = even_steps(gaps, trained or usual)
        # A gap is kept as missing samples only at the rate that training showed.
        if not trained or abs(usual / trained - 1) > JITTER:
            uneven |= moves > 1
        if not uneven.any():
            settled = all(
                (np.diff(w.values[order]) == gaps[1:])[~first[1:]].all() for w in ways[1:]
            )
            return moves, way.spell_span(usual) if settled and way is ways[0] else None
    step, whose = way.spell_span(trained or usual), "model's" if trained else "usual"
    raise ValueError(
        f"{where(order[uneven.argmax()])}: the times are uneven: this one is "
        f"{way.spell_span(gaps[uneven.argmax()])} after the last, and the "
        f"{whose} step is {step}. Give --every {step!r} or another "
        "step for a grid, or --every none to take each time as the next sample"
    )


def _refuse_repeats(spots: np.ndarray, rows: np.ndarray, where: Where) -> None:
    if (np.diff(spots) > 0).all() or not (repeated := pd.Index(spots).duplicated()).any():
        return
    earlier, later = rows[spots == spots[repeated.argmax()]][:2]
    raise ValueError(
        f"{where(earlier)} and {where(later)} have the same id and time: name what tells them "
        "apart with --id, --time or --channel, or give --every to keep the later one"
    )


def _grid_stamp(starts: Times, step: float, case: int, samples: int) -> str:
    return starts.spell(starts.values[case] + (int(samples) - 1) * step)


def _own_stamp(
    stamps: Cells, order: np.ndarray, slots: np.ndarray, series: np.ndarray, case: int, samples: int
) -> str | None:
    start, stop = np.searchsorted(series, [case, case + 1])
    seen = np.searchsorted(slots[start:stop], samples)
    return str(stamps[order[start + seen - 1]].as_py()).strip() if seen else None
