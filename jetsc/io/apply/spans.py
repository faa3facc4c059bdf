"""The samples that each event covers, whether its bounds count rows or are times."""

import re
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from jetsc.io.apply.long import Placed
from jetsc.io.names import named_unit
from jetsc.io.parse.cells import MISSING, Cells, Text
from jetsc.io.parse.grid import grid_slots, likely_units
from jetsc.io.parse.times import DAY, Times, in_zone, joined_stamps, parse_times
from jetsc.io.table import Table
from jetsc.series.schema import NANOSECONDS, Schema


class Spans(NamedTuple):
    """Where events lie.

    Attributes:
        samples: (events, 2) each one's first sample, and the one after its last.
        order: (events,) their starts, to sort them by.
        fit: (events,) which have a sample in their recording; `fault` says why the first has none.
        instant, unknown: (events,) which have no length, and which of those say so as "n/a" does.
    """

    samples: np.ndarray
    order: np.ndarray
    fit: np.ndarray
    fault: str
    instant: np.ndarray
    unknown: np.ndarray


def bound_columns(events: Table, schema: Schema) -> list[list[int]]:
    """The columns of the starts, of the stops and of the durations."""
    own = schema.replace(stop=()) if schema.stop == "next" else schema
    return [events.find(own, role) for role in ("start", "stop", "duration")]


def bound_stamps(events: Table, columns: list[int]) -> Cells:
    """A bound's stamps, from one column or from a date and a time of day. Null where missing."""
    texts = [events.text(column) for column in columns]
    return joined_stamps([pa.array(one.at(), pa.string(), mask=_is_missing(one)) for one in texts])


def _is_missing(text: Text) -> np.ndarray:
    return np.isin([word.lower() for word in text.words], MISSING)[text.codes]


def event_spans(events: Table, schema: Schema, cases: np.ndarray, placed: Placed) -> Spans:
    """The events' samples, by a schema that says whether they are given `by` rows or times."""
    start, stop, endless, unknown = _bounds(events, schema, cases, placed)
    start, stop = _tidied(start), _tidied(stop)
    zero_is_instant = schema.stop != "next" and (schema.by == "times" or not schema.stop)
    instant = unknown | ((start == stop) & ~endless & zero_is_instant)
    samples = np.zeros((len(cases), 2), dtype=np.int64)
    for case, own in pd.Series(cases).groupby(cases).indices.items():
        marks = np.stack([start[own], stop[own]], axis=1)
        samples[own] = _samples(
            marks, endless[own], instant[own], placed, case, schema.by == "rows"
        )
    fit, fault = samples[:, 0] < samples[:, 1], ""
    if not fit.all():
        event = int(fit.argmin())
        backwards = start[event] >= stop[event] and not (endless[event] or instant[event])
        fault = f"{events.place(event)}: {_fault(backwards, placed, cases[event], schema)}"
    return Spans(samples, start, fit, fault, instant, unknown)


def _bounds(
    events: Table, schema: Schema, cases: np.ndarray, placed: Placed
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Starts and stops in rows or in the recordings' terms; which stops are empty, which n/a."""
    (starts, *ends), never = bound_columns(events, schema), np.zeros(len(cases), dtype=bool)
    start = _in_terms(_parsed(events, starts, schema, never), placed, cases, schema)
    if schema.stop == "next":
        order = np.lexsort((start, cases))
        stop, endless = np.empty_like(start), never.copy()
        stop[order], endless[order] = np.roll(start[order], -1), np.diff(cases[order], append=-1)
        return start, stop, endless, never
    if not (stops := ends[0] or ends[1]):
        return start, start, never, never
    text, unit = events.text(stops[-1]), named_unit(events.names[stops[-1]])
    absent = _is_missing(text)
    if unit and (unit != named_unit(events.names[starts[-1]]) or not schema.time_unit):
        schema = schema.replace(time_unit=unit)
    if schema.duration:
        stop = _later(start, _durations(events, stops, schema, absent), placed, schema)
    elif len(stops) > 1 and stops[0] == starts[0]:
        stop = _in_terms(_past_midnight(events, starts, stops, schema), placed, cases, schema)
    else:
        absent &= events.text(stops[0]).blank | (len(stops) == 1)  # A date needs its time.
        stop = _in_terms(_parsed(events, stops, schema, absent), placed, cases, schema)
    return start, stop, text.blank, absent & ~text.blank


def _parsed(events: Table, bound: list[int], schema: Schema, absent: np.ndarray) -> Times:
    """A bound's times. Each must be there, unless it is `absent`, and mean one moment."""
    times, text = parse_times(bound_stamps(events, bound), schema), events.text(bound[-1])
    twice = np.zeros_like(absent) if times.fold is None else times.fold > 0
    if (bad := (twice | ~times.valid) & ~absent).any():
        row = bad.argmax()
        for column, part in zip(bound, ("date", "time")[-len(bound) :], strict=False):
            if not events.text(column).at(row):
                raise ValueError(f"{events.place(row, column)}: the {part} is missing")
        cause = ", which came twice as summer time ended: add the UTC offset" * bool(twice[row])
        raise ValueError(f"{events.place(row, bound[-1])}: cannot read {text.at(row)!r:.60}{cause}")
    return times


def _durations(events: Table, column: list[int], schema: Schema, absent: np.ndarray) -> Times:
    """Events' lengths. The unit of time is that of plain numbers, and of the 30 in 30:00."""
    if not events.holds_text(column[0]):
        return _parsed(events, column, schema.replace(time_format="number"), absent)
    lengths = _parsed(events, column, schema.replace(time_format="duration"), absent)
    if NANOSECONDS.get(schema.time_unit or "") != NANOSECONDS["min"]:
        return lengths
    in_minutes = has_two_parts(events.text(column[0]))
    return lengths._replace(values=np.where(in_minutes, lengths.values // 60, lengths.values))


def has_two_parts(text: Text) -> np.ndarray:
    """Which rows have a length such as 30:00, of hours and minutes or of minutes and seconds."""
    return np.array([bool(re.fullmatch(r"\d+:\d+", word)) for word in text.words])[text.codes]


def _past_midnight(events: Table, starts: list[int], stops: list[int], schema: Schema) -> Times:
    """Stops that have only the starts' date. A step back of under 12 hours is likelier a slip."""
    local, absent = schema.replace(timezone=None), events.text(stops[-1]).blank
    first, last = (_parsed(events, bound, local, absent) for bound in (starts, stops))
    day = DAY // (last.unit or 1)
    last = last._replace(values=last.values + day * (last.values - first.values <= -day // 2))
    return in_zone(last, schema.timezone) if schema.timezone and last.kind == "date" else last


def _in_terms(times: Times, placed: Placed, cases: np.ndarray, schema: Schema) -> np.ndarray:
    """Times in the recordings' terms. Beside dates, numbers are an epoch or the time elapsed."""
    if schema.by == "rows" or not placed.line:
        return times.values
    clock = placed.line.times
    if times.kind == "number" and clock.kind in ("date", "utc") and len(likely_units(times)) > 1:
        firsts = clock.values[placed.order[placed.starts[cases]]]
        return _later(firsts, times, placed, schema)
    return _scaled(times, clock)


def _scaled(times: Times, clock: Times) -> np.ndarray:
    if not (times.unit and clock.unit):
        return times.values
    if times.unit >= clock.unit:
        return times.values * (times.unit // clock.unit)
    whole, part = np.divmod(times.values, clock.unit // times.unit)
    return whole + part / (clock.unit // times.unit) if part.any() else whole


def _later(times: np.ndarray, lengths: Times, placed: Placed, schema: Schema) -> np.ndarray:
    """Whole times stay whole, since a float cannot hold a date to the nanosecond."""
    if schema.by == "rows" or not placed.line:
        return times + lengths.values
    scaled = _scaled(lengths, placed.line.times)
    if times.dtype.kind == placed.line.times.values.dtype.kind == "i":
        scaled = np.ceil(scaled * (1 - 1e-15)).astype(np.int64)
    return times + scaled


def _tidied(times: np.ndarray) -> np.ndarray:
    """So that 0.1 + 0.2 is 0.3. A large number has no such digits, and rounding would move it."""
    return np.where(abs(times) < 1e6, times.round(9), times)


def _samples(
    marks: np.ndarray,
    endless: np.ndarray,
    instant: np.ndarray,
    placed: Placed,
    case: int,
    by_row: bool,
) -> np.ndarray:
    """One recording's `Spans.samples`, from bounds (events, 2). One that misses it is empty."""
    (rows, slots), length = placed.of(case), placed.lengths[case]
    inside = np.ones(len(marks), dtype=bool)
    if not by_row and placed.line:
        times = _tidied(placed.line.times.values[rows])
        inside = ~instant | (marks[:, 0] >= times[:1])
        if placed.grid:  # The marks are then samples, each of which counts as a row.
            marks = grid_slots(marks, times[:1], placed.grid).clip(0, length)
            slots = np.arange(length)
        else:
            marks = np.searchsorted(times, marks)
    marks[:, 1] = np.select([endless, instant], [len(slots), marks[:, 0] + 1], marks[:, 1])
    fits = inside & (marks[:, 0] >= 0) & (marks[:, 0] < marks[:, 1]) & (marks[:, 1] <= len(slots))
    (start, stop), slots = marks[fits].astype(np.int64).T, np.r_[slots, length]
    last = slots[stop] if placed.grid else np.minimum(slots[stop], slots[stop - 1] + 1)
    samples = np.zeros(marks.shape, dtype=np.int64)
    samples[fits] = np.stack([slots[start], last], axis=1)
    return samples


def _fault(backwards: bool, placed: Placed, case: int, schema: Schema) -> str:
    rows = placed.of(case)[0]
    if backwards:
        return "the stop must be after the start, as it is not part of the event"
    if schema.by == "rows" or not placed.line:
        return (
            f"the event does not fit in its recording, which has {len(rows):,} rows, counted from 0"
        )
    first, last = map(placed.line.times.spell, placed.line.times.values[rows[[0, -1]]])
    return f"the event has no sample in its recording, which runs from {first} to {last}"
