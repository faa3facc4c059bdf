"""Converting the bounds of events (start, and stop or duration) to ranges of samples.

Bounds either count a recording's rows or are times, as the schema's `by` says.
"""

import re
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from jetsc.io.apply.long import Placement
from jetsc.io.names import named_unit
from jetsc.io.parse.cells import MISSING, Cells, Text
from jetsc.io.parse.grid import grid_indices, likely_units
from jetsc.io.parse.times import DAY, Times, joined_stamps, parse_times, to_utc
from jetsc.io.table import Table
from jetsc.series.schema import NANOSECONDS, Schema


class Spans(NamedTuple):
    """The samples that events cover.

    Attributes:
        samples: (events, 2) each event's first sample, and the one after its last.
        order: (events,) the starts, as a key to sort the events by.
        fit: (events,) a mask of the events that cover at least one sample of their recording.
        problem: An error message about the first event that does not fit, or "".
        instant: (events,) a mask of the events of zero or unknown length, which label one sample.
        unknown: (events,) a mask of those whose stop or duration is written like "n/a".
    """

    samples: np.ndarray
    order: np.ndarray
    fit: np.ndarray
    problem: str
    instant: np.ndarray
    unknown: np.ndarray


def bound_columns(events: Table, schema: Schema) -> list[list[int]]:
    """The start columns, the stop columns and the duration columns."""
    resolved = schema.replace(stop=()) if schema.stop == "next" else schema
    return [events.find(resolved, role) for role in ("start", "stop", "duration")]


def bound_stamps(events: Table, columns: list[int]) -> Cells:
    """A bound's stamps, from one column or from a date and a time of day; null where missing."""
    texts = [events.text(column) for column in columns]
    return joined_stamps([pa.array(one.at(), pa.string(), mask=_is_missing(one)) for one in texts])


def _is_missing(text: Text) -> np.ndarray:
    return np.isin([word.lower() for word in text.words], MISSING)[text.codes]


def event_spans(events: Table, schema: Schema, cases: np.ndarray, placement: Placement) -> Spans:
    """Find the samples that each event covers. `cases` (events,) gives each one's recording."""
    start, stop, open_ended, unknown = _bounds(events, schema, cases, placement)
    start, stop = _rounded(start), _rounded(stop)
    zero_is_instant = schema.stop != "next" and (schema.by == "times" or not schema.stop)
    instant = unknown | ((start == stop) & ~open_ended & zero_is_instant)
    samples = np.zeros((len(cases), 2), dtype=np.int64)
    for case, indices in pd.Series(cases).groupby(cases).indices.items():
        bounds = np.stack([start[indices], stop[indices]], axis=1)
        samples[indices] = _sample_ranges(
            bounds, open_ended[indices], instant[indices], placement, case, schema.by == "rows"
        )
    fit, problem = samples[:, 0] < samples[:, 1], ""
    if not fit.all():
        event = int(fit.argmin())
        backwards = start[event] >= stop[event] and not (open_ended[event] or instant[event])
        cause = _describe_problem(backwards, placement, cases[event], schema)
        problem = f"{events.locate(event)}: {cause}"
    return Spans(samples, start, fit, problem, instant, unknown)


def _bounds(
    events: Table, schema: Schema, cases: np.ndarray, placement: Placement
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The starts and stops, as rows or in the recordings' time units, and two masks.

    The masks mark the stops that are empty (open-ended) and those written like "n/a" (unknown).
    """
    (starts, *ends), no_rows = bound_columns(events, schema), np.zeros(len(cases), dtype=bool)
    start = _converted(_parse_bound(events, starts, schema, no_rows), placement, cases, schema)
    # Each event lasts until the next one in its recording, and the last is open-ended.
    if schema.stop == "next":
        order = np.lexsort((start, cases))
        stop, open_ended = np.empty_like(start), no_rows.copy()
        stop[order], open_ended[order] = np.roll(start[order], -1), np.diff(cases[order], append=-1)
        return start, stop, open_ended, no_rows
    if not (stops := ends[0] or ends[1]):
        return start, start, no_rows, no_rows
    text, unit = events.text(stops[-1]), named_unit(events.names[stops[-1]])
    absent = _is_missing(text)
    if unit and (unit != named_unit(events.names[starts[-1]]) or not schema.time_unit):
        schema = schema.replace(time_unit=unit)
    if schema.duration:
        stop = _add_durations(start, _durations(events, stops, schema, absent), placement, schema)
    elif len(stops) > 1 and stops[0] == starts[0]:
        stop = _converted(_past_midnight(events, starts, stops, schema), placement, cases, schema)
    else:
        # A stop that has a date but no time of day is an error, not an absent stop.
        absent &= events.text(stops[0]).blank | (len(stops) == 1)
        stop = _converted(_parse_bound(events, stops, schema, absent), placement, cases, schema)
    return start, stop, text.blank, absent & ~text.blank


def _parse_bound(events: Table, bound: list[int], schema: Schema, absent: np.ndarray) -> Times:
    """Parse a bound's times, each of which must be valid and unambiguous unless `absent`."""
    times, text = parse_times(bound_stamps(events, bound), schema), events.text(bound[-1])
    twice = np.zeros_like(absent) if times.fold is None else times.fold > 0
    if (bad := (twice | ~times.valid) & ~absent).any():
        row = bad.argmax()
        for column, part in zip(bound, ("date", "time")[-len(bound) :], strict=False):
            if not events.text(column).at(row):
                raise ValueError(f"{events.locate(row, column)}: the {part} is missing")
        cause = ", which came twice as summer time ended: add the UTC offset" * bool(twice[row])
        raise ValueError(
            f"{events.locate(row, bound[-1])}: cannot read {text.at(row)!r:.60}{cause}"
        )
    return times


def _durations(events: Table, column: list[int], schema: Schema, absent: np.ndarray) -> Times:
    """Parse durations. `time_unit` is the unit of plain numbers, and of the 30 in 30:00."""
    if not events.holds_text(column[0]):
        return _parse_bound(events, column, schema.replace(time_format="number"), absent)
    lengths = _parse_bound(events, column, schema.replace(time_format="duration"), absent)
    if NANOSECONDS.get(schema.time_unit or "") != NANOSECONDS["min"]:
        return lengths
    in_minutes = has_two_parts(events.text(column[0]))
    return lengths._replace(values=np.where(in_minutes, lengths.values // 60, lengths.values))


def has_two_parts(text: Text) -> np.ndarray:
    """A mask of the cells like 30:00, which may be hours and minutes or minutes and seconds."""
    return np.array([bool(re.fullmatch(r"\d+:\d+", word)) for word in text.words])[text.codes]


def _past_midnight(events: Table, starts: list[int], stops: list[int], schema: Schema) -> Times:
    """Parse stops that share their start's date, moving those past midnight to the next day.

    A stop must be at least 12 hours before its start to be moved. Less is more likely a mistake.
    """
    local, absent = schema.replace(timezone=None), events.text(stops[-1]).blank
    first, last = (_parse_bound(events, bound, local, absent) for bound in (starts, stops))
    day = DAY // (last.unit or 1)
    last = last._replace(values=last.values + day * (last.values - first.values <= -day // 2))
    return to_utc(last, schema.timezone) if schema.timezone and last.kind == "date" else last


def _converted(times: Times, placement: Placement, cases: np.ndarray, schema: Schema) -> np.ndarray:
    """Convert bounds to the units of the recordings' times.

    If those are dates, a numeric bound is a Unix time if it is large enough, and otherwise the time
    since the recording began.
    """
    if schema.by == "rows" or not placement.timeline:
        return times.values
    recorded = placement.timeline.times
    if times.kind == "number" and recorded.kind in ("date", "utc") and len(likely_units(times)) > 1:
        firsts = recorded.values[placement.order[placement.starts[cases]]]
        return _add_durations(firsts, times, placement, schema)
    return _scaled(times, recorded)


def _scaled(times: Times, target: Times) -> np.ndarray:
    """The values of `times` in the unit of `target`, as integers where that is exact."""
    if not (times.unit and target.unit):
        return times.values
    if times.unit >= target.unit:
        return times.values * (times.unit // target.unit)
    whole, part = np.divmod(times.values, target.unit // times.unit)
    return whole + part / (target.unit // times.unit) if part.any() else whole


def _add_durations(
    times: np.ndarray, durations: Times, placement: Placement, schema: Schema
) -> np.ndarray:
    """Add durations to times. Integers stay integers, as floats cannot hold Unix nanoseconds."""
    if schema.by == "rows" or not placement.timeline:
        return times + durations.values
    scaled = _scaled(durations, placement.timeline.times)
    if times.dtype.kind == placement.timeline.times.values.dtype.kind == "i":
        scaled = np.ceil(scaled * (1 - 1e-15)).astype(np.int64)
    return times + scaled


def _rounded(times: np.ndarray) -> np.ndarray:
    """Round so that 0.1 + 0.2 equals 0.3, but not large numbers, which it would distort."""
    return np.where(abs(times) < 1e6, times.round(9), times)


def _sample_ranges(
    bounds: np.ndarray,
    open_ended: np.ndarray,
    instant: np.ndarray,
    placement: Placement,
    case: int,
    by_row: bool,
) -> np.ndarray:
    """Convert one recording's `bounds` (events, 2) to sample ranges, empty for those outside it."""
    (rows, index), length = placement.of_case(case), placement.lengths[case]
    inside = np.ones(len(bounds), dtype=bool)
    if not by_row and placement.timeline:
        times = _rounded(placement.timeline.times.values[rows])
        inside = ~instant | (bounds[:, 0] >= times[:1])
        # Convert the times to grid points, and then treat each grid point as a row.
        if placement.grid:
            bounds = grid_indices(bounds, times[:1], placement.grid).clip(0, length)
            index = np.arange(length)
        else:
            bounds = np.searchsorted(times, bounds)
    bounds[:, 1] = np.select([open_ended, instant], [len(index), bounds[:, 0] + 1], bounds[:, 1])
    fits = (
        inside & (bounds[:, 0] >= 0) & (bounds[:, 0] < bounds[:, 1]) & (bounds[:, 1] <= len(index))
    )
    (start, stop), index = bounds[fits].astype(np.int64).T, np.r_[index, length]
    last = index[stop] if placement.grid else np.minimum(index[stop], index[stop - 1] + 1)
    samples = np.zeros(bounds.shape, dtype=np.int64)
    samples[fits] = np.stack([index[start], last], axis=1)
    return samples


def _describe_problem(backwards: bool, placement: Placement, case: int, schema: Schema) -> str:
    rows = placement.of_case(case)[0]
    if backwards:
        return "the stop must be after the start, as it is not part of the event"
    if schema.by == "rows" or not placement.timeline:
        return (
            f"the event does not fit in its recording, which has {len(rows):,} rows, counted from 0"
        )
    times = placement.timeline.times
    first, last = map(times.format_time, times.values[rows[[0, -1]]])
    return f"the event has no sample in its recording, which runs from {first} to {last}"
