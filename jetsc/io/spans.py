"""The samples that each event covers, whether its bounds count rows or are times."""

import re
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from jetsc.io.bounds import date_columns, is_duration
from jetsc.io.columns import time_unit
from jetsc.io.grid import grid_slots
from jetsc.io.options import Reading, ReadOptions
from jetsc.io.table import Rows, Table
from jetsc.io.times import Times, parse_times

_BY_ROW = re.compile(r"row|sample|index|idx")


class _Bounds(NamedTuple):
    """One way to read the events: `start` and `stop` are (events,), in rows or the times' terms."""

    by_row: bool
    start: np.ndarray
    stop: np.ndarray
    order: str | None = None  # of a date's parts, as in `Times`


def find_spans(
    events: Table, columns: tuple[int, int], cases: np.ndarray, rows: Rows, options: ReadOptions
) -> np.ndarray:
    """Each event's first sample, and the one after its last: (events, 2).

    Of several ways to read the bounds, only those that put most events in their recordings count.
    Among those, dates are in the order of the recordings' own.
    """
    endless = events.text(columns[1]).blank
    ways = _ways(events, columns, rows, options)
    spans = [_samples(way, endless, cases, rows) for way in ways]
    shares = [np.mean(span[:, 0] < span[:, 1]) for span in spans]
    alike = [bool(rows.times and way.order and way.order == rows.times.order) for way in ways]
    best = max(range(len(ways)), key=lambda way: (shares[way], alike[way]))
    for way, span, share in zip(ways, spans, shares, strict=True):
        if share >= 0.5 and not alike[best] and (span != spans[best]).any():
            raise ValueError(
                "the dates may have the day or the month first: write them as 2024-01-31"
                if way.by_row == ways[best].by_row
                else "the starts may count rows or be times: give --events-by rows, or "
                "--events-by times"
            )
    if ways[best].by_row:
        _refuse_unsure_rows(rows)
    if shares[best] < 1:
        event = int(np.argmax(spans[best][:, 0] >= spans[best][:, 1]))
        raise ValueError(f"{events.place(event)}: {_fault(ways[best], event, cases[event], rows)}")
    return spans[best]


def _ways(
    events: Table, columns: tuple[int, int], rows: Rows, options: ReadOptions
) -> list[_Bounds]:
    name = events.names[columns[0]]
    timed = rows.times and (time_unit(name) or "time" in name.lower())
    said = options.events_by or ("rows" if _BY_ROW.search(name.lower()) else timed and "times")
    ways = []
    for start, stop in _parsed(events, columns, options):
        lasts = is_duration(events.names[columns[1]])
        counts = all(
            t.kind == "number" and not (t.unit or (t.values % 1).any()) for t in (start, stop)
        )
        if counts and not said and rows.times and date_columns(events.names):
            raise ValueError(
                "beside a date, the starts may count rows or be times of day: give --events-by "
                "rows, or write them as 10:30"
            )
        if counts and said != "times":
            ways.append(_Bounds(True, start.values, stop.values + lasts * start.values))
        if rows.times and said != "rows":
            if lasts and stop.kind == "number" and not stop.unit and start.kind != "number":
                raise ValueError(
                    f"column {events.names[columns[1]]!r} has no unit of time: name one in the "
                    "header, as in duration (min), or in each cell"
                )
            first, last = _as(start, rows.times, False), _as(stop, rows.times, lasts, start.unit)
            if first is not None and last is not None:
                last = _later(first, last, rows.times) if lasts else last
                ways.append(_Bounds(False, first, last, start.order))
    if not ways:
        kinds = {"utc": "a date with a time zone", "date": "a date with no time zone"}
        raise ValueError(
            f"{events.place(0, columns[0])}: the bounds must be whole numbers that count rows"
            + (
                f", or be written like the recordings' times: "
                f"{kinds.get(rows.times.kind, 'such')} as {rows.times.spell(rows.times.values[0])}"
                if rows.times
                else ", as the recordings have no times"
            )
        )
    return ways


def _parsed(
    events: Table, columns: tuple[int, int], options: ReadOptions
) -> list[tuple[Times, Times]]:
    """The ways to read the two columns, which agree on whether a day comes before its month."""
    own = ReadOptions(known=Reading(time_format=options.time_format or options.known.time_format))
    both = []
    for column in columns:
        text, name = events.text(column), events.names[column]
        cells = pa.array(text.at(), pa.string(), mask=text.blank)
        both.append(parse_times(cells, own, events.decimal, name))
        if not (valid := both[-1][0].valid | (text.blank & (column == columns[1]))).all():
            row = valid.argmin()
            raise ValueError(f"{events.place(row, column)}: cannot read {text.at(row)!r:.60}")
    starts, stops = both
    if not stops[0].valid.any():
        return [(start, start) for start in starts]
    pairs = [(a, b) for a in starts for b in stops if b.order in (a.order, None) or not a.order]
    return pairs or [(starts[0], stops[0])]


def _as(times: Times, clock: Times, is_span: bool, usual: int | None = None) -> np.ndarray | None:
    """Times, or lengths of time, in a clock's terms; None if they are of another kind."""
    unit = times.unit or usual
    plain = {times.kind, "number" if is_span else clock.kind} <= {"number", "elapsed"}
    if not (unit and clock.unit):
        return times.values if times.kind == clock.kind == "number" else None
    if not (plain or times.kind == clock.kind):
        return None
    if unit >= clock.unit:
        return times.values * (unit // clock.unit)
    whole, part = np.divmod(times.values, clock.unit // unit)
    return whole + part / (clock.unit // unit)


def _later(times: np.ndarray, lengths: np.ndarray, clock: Times) -> np.ndarray:
    """Whole times stay whole, since a float cannot hold a date to the nanosecond."""
    if times.dtype.kind == clock.values.dtype.kind == "i":
        lengths = np.ceil(lengths * (1 - 1e-15)).astype(np.int64)
    return times + lengths


def _tidied(times: np.ndarray) -> np.ndarray:
    """So that 0.1 + 0.2 is 0.3. A large number has no such digits, and rounding would move it."""
    return np.where(abs(times) < 1e6, times.round(9), times)


def _samples(way: _Bounds, endless: np.ndarray, cases: np.ndarray, rows: Rows) -> np.ndarray:
    """`find_spans` for one way. An event that does not fit its recording is empty."""
    spans = np.zeros((len(cases), 2), dtype=np.int64)
    bounds = _tidied(np.stack([way.start, way.stop], axis=1))
    for case, events in pd.Series(cases).groupby(cases).indices.items():
        own, length = rows.of(case), rows.lengths[case]
        marks, is_open = bounds[events], endless[events]
        if not way.by_row and rows.times:
            times = _tidied(rows.times.values[own])
            if rows.grid:
                spans[events] = grid_slots(marks, times[:1], rows.grid).clip(0, length)
                spans[events[is_open], 1] = length
                continue
            marks = np.searchsorted(times, marks)
        marks[is_open, 1] = len(own)
        fits = (marks[:, 0] >= 0) & (marks[:, 0] < marks[:, 1]) & (marks[:, 1] <= len(own))
        (start, stop), slots = marks[fits].astype(np.int64).T, np.r_[rows.slots[own], length]
        last = slots[stop] if rows.grid else np.minimum(slots[stop], slots[stop - 1] + 1)
        spans[events[fits]] = np.stack([slots[start], last], axis=1)
    return spans


def _refuse_unsure_rows(rows: Rows) -> None:
    """Refuse to count rows where the file's may differ from those that were read."""
    order, table = rows.order, rows.table
    within = np.diff(rows.series[order]) == 0
    if (back := within & (np.diff(order) < 0)).any():
        raise ValueError(
            f"the events count rows, but {table.place(order[back.argmax()])} of the recordings is "
            "out of time order: give the events' times"
        )
    steps = np.diff(table.rows)[np.diff(rows.series) == 0]
    if not rows.times and len(steps) and steps.min() < steps.max():
        row = np.flatnonzero(np.diff(rows.series) == 0)[steps.argmax()]
        raise ValueError(
            f"the events count rows, and there are empty ones after {table.place(row)} of the "
            "recordings: remove them, or write NaN in them if they count"
        )


def _fault(way: _Bounds, event: int, case: int, rows: Rows) -> str:
    own = rows.of(case)
    if way.by_row or not rows.times:
        extent = f"has {len(own):,} rows, counted from 0"
    else:
        first, last = map(rows.times.spell, rows.times.values[own[[0, -1]]])
        extent = f"runs from {first} to {last}"
    if way.start[event] >= way.stop[event] != 0:
        return "the stop must be after the start, as it is not part of the event"
    fault = "does not fit in" if way.by_row else "has no sample in"
    return f"the event {fault} its recording, which {extent}"
