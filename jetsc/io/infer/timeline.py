"""Inferring the time format of a long table (one sample a row), and its step or resampling grid.

The order and spacing of the rows help to tell the day from the month, and reveal clock changes.
"""

from contextlib import suppress
from dataclasses import replace

import numpy as np
import pandas as pd

from jetsc.io.apply.long import place_readings
from jetsc.io.apply.readings import (
    Readings,
    Timeline,
    readings_of,
    series_of,
    stable_order,
    stamps_of,
    timeline_of,
)
from jetsc.io.errors import Ambiguous
from jetsc.io.hints import Hints
from jetsc.io.infer.clock import ZONES, ambiguous_format, time_format_choices
from jetsc.io.infer.restarts import find_restarts, refuse_restarts
from jetsc.io.parse.grid import JITTER, even_steps, grid_step
from jetsc.io.parse.times import DAY, HOUR, to_utc
from jetsc.io.table import Table
from jetsc.series.schema import Schema

# Skipped times in recordings become missing samples, provided that at most this fraction of the
# steps skip, and that filling them makes the recordings at most this many times as long.
_MAX_GAP_FRACTION = 0.25
_MAX_GAP_EXPANSION = 10
# Crossing midnight reveals the date order only at steps up to this. At longer ones, visits a month
# apart could be misread as consecutive days.
_MAX_MIDNIGHT_STEP = 6 * HOUR


def infer_timeline(table: Table, schema: Schema, hints: Hints) -> Schema:
    """Add the time format, and the step or grid, to a schema whose columns have their roles."""
    rows = readings_of(table, schema)
    if schema.time:
        name = table.names[table.find(schema, "time")[0]]
        choices = time_format_choices(stamps_of(rows, schema), name, replace(hints, stated=schema))
    elif schema.rate:
        choices = [schema.replace(time_format="number", time_unit="s")]
    else:
        return schema.replace(step=None)
    choices = _plausible_formats(table, choices or [schema])
    if len(choices) > 1:
        return _any_equivalent_format(table, choices, hints)
    _refuse_clock_change(timeline_of(table, choices[0]), rows, choices[0])
    return _with_step(table, choices[0], hints.recordings)


def sessions_of(table: Table, schema: Schema) -> np.ndarray | None:
    """The number of clock restarts so far in each row's series, or None if there are none."""
    rows, begins = readings_of(table, schema), np.zeros(len(table.rows), dtype=np.int64)
    restarts, _ = find_restarts(timeline_of(table, schema), rows, splits=True)
    begins[np.arange(len(begins))[rows.kept][restarts]] = 1
    series = series_of(table, schema).codes
    return pd.Series(begins).groupby(series).cumsum().to_numpy() if begins.any() else None


def _plausible_formats(table: Table, choices: list[Schema]) -> list[Schema]:
    """The candidate date orders that the sequence of the rows does not rule out."""
    if len(choices) > 1:
        choices = [choice for choice in choices if _runs_past_midnight(table, choice)] or choices
    *others, last = (timeline_of(table, choice) for choice in choices)
    # A two-digit year comes last, unless putting it first sorts the rows better or brings them
    # closer together.
    if others and _is_year_first(choices[-1]) and not choices[0].gridded:
        scores = [(timeline.in_file_order, -timeline.median_gap()) for timeline in (*others, last)]
        if scores[-1] <= max(scores[:-1]):
            return choices[:-1]
    return choices


def _is_year_first(schema: Schema) -> bool:
    return str(schema.time_format).startswith("%y")


def _runs_past_midnight(table: Table, schema: Schema) -> bool:
    """Whether a series crosses midnight at its usual step. The wrong date order skips a month."""
    series, dates = readings_of(table, schema).series, timeline_of(table, schema).times
    order = stable_order(series)
    times, within = dates.values[order], np.diff(series[order]) == 0
    gaps, new_day = abs(np.diff(times)), np.diff(times // (DAY // (dates.unit or 1))) != 0
    same_day_gaps = gaps[within & ~new_day & (gaps > 0)]
    step = np.median(same_day_gaps) if len(same_day_gaps) else np.inf
    is_frequent = step * (dates.unit or 1) <= _MAX_MIDNIGHT_STEP
    return bool(is_frequent and (gaps[within & new_day] <= (1 + JITTER) * step).any())


def _any_equivalent_format(table: Table, choices: list[Schema], hints: Hints) -> Schema:
    """The first of several formats if all give the same samples; otherwise raise `Ambiguous`.

    The format is marked provisional, so that it is inferred again for later files.
    """
    timelines = [timeline_of(table, choice) for choice in choices]
    rows, stamps = readings_of(table, choices[0]), timelines[0].stamps

    def refuse_if(differs: np.ndarray) -> None:
        if differs.any():
            row = int(differs.argmax())
            ambiguity = (
                "year first or last" if _is_year_first(choices[-1]) else "day or the month first"
            )
            cause = f"{stamps[row]} may have the {ambiguity}, and the samples depend on which"
            raise ambiguous_format(choices, f"{rows.table.locate(row)}: {cause}")

    for timeline in timelines[1:]:
        refuse_if(timeline.order != timelines[0].order)
        refuse_if((timeline.times.values != timelines[0].times.values) & choices[0].gridded)
    _refuse_clock_change(timelines[0], rows, choices[0])
    even = []
    for choice in choices:
        with suppress(Ambiguous):
            even.append(_with_step(table, choice, hints.recordings))
    first, *others = even or [_with_step(table, choices[0], hints.recordings)]
    one_step = len({timeline.median_gap() for timeline in timelines}) == 1
    for other in others:
        # Reading days as months may change no sample, yet change what an event's duration covers.
        differs = (
            place_readings(table, other).sample_index != place_readings(table, first).sample_index
        )
        refuse_if(differs | (hints.second_option == "events" and not one_step))
    open_step = () if hints.recordings and one_step else ("step",)
    return first.replace(provisional=(*first.provisional, "time_format", *open_step))


def _with_step(table: Table, schema: Schema, recordings: bool) -> Schema:
    """The schema with its grid, or with the step of even times. Uneven times raise `Ambiguous`."""
    timeline = timeline_of(table, schema)
    times, median = timeline.times, timeline.median_gap()
    if not schema.restarts:
        refuse_restarts(timeline, readings_of(table, schema))
    if grid := grid_step(times, schema):
        return schema.replace(every=times.format_span(grid), step=None)
    if schema.every == "none" or not median:
        return schema.replace(step=None)
    model_step = schema.step and times.span(schema.step)
    step_counts, uneven = even_steps(timeline.gaps, model_step or median)
    at_rate = abs(median / (model_step or median) - 1) <= JITTER
    step = times.format_span(model_step or median)
    if recordings and at_rate and _has_few_gaps(step_counts[timeline.gaps > 0]):
        uneven &= (
            step_counts < 2
        )  # After a pause, a logger need not resume on a multiple of the step.
    elif not (model_step and at_rate):  # Series may have gaps only at the model's step.
        uneven |= step_counts > 1
    if not uneven.any():
        return schema.replace(step=step)
    rows, at = readings_of(table, schema), uneven.argmax()
    whose = "model's" if model_step else "usual"
    cause = (
        f"{rows.table.locate(timeline.order[at])}: the times are uneven: this one is "
        f"{times.format_span(timeline.gaps[at])} after the last, and the "
        f"{whose} step is {step}. For a grid at that or another step, "
        "or to take each time as the next sample,"
    )
    gaps = np.diff(times.values[~np.isnan(rows.samples[0].values)])
    # With a file for each sensor, suggest one sensor's step, since the others' times lie between.
    if schema.runs == "folder" and (gaps > 0).any():
        step = times.format_span(float(np.median(gaps[gaps > 0])))
    raise Ambiguous("every", [step, "none"], cause)


def _has_few_gaps(step_counts: np.ndarray) -> bool:
    return bool(
        (step_counts > 1).mean() <= _MAX_GAP_FRACTION and step_counts.mean() <= _MAX_GAP_EXPANSION
    )


def _refuse_clock_change(timeline: Timeline, rows: Readings, schema: Schema) -> None:
    """Raise `Ambiguous` if the clock wraps at midnight or New Year, or shifts for summer time."""
    times, step, hour = timeline.times, timeline.median_gap(), HOUR // (timeline.times.unit or 1)
    if timeline.in_file_order and (timeline.first | (timeline.gaps == step)).all():
        return
    daily = times.kind == "elapsed" and times.values.max() < 24 * hour
    if daily or (times.kind == "date" and "%y" not in str(schema.time_format).lower()):
        after, steps = _steps_back(times.values, rows.series_channel, 0)
        # A step back of over half a day, or half a year, is taken as the clock wrapping round.
        absent_part, boundary, hours = (
            ("date", "midnight", 12) if daily else ("year", "New Year", 4400)
        )
        if (steps > hours * hour).any():
            cause = (
                f"the times have no {absent_part} and seem to cross {boundary}. Add it, or else,"
            )
            raise Ambiguous(
                "time", ["none"], f"{rows.table.locate(after[steps.argmax()])}: {cause}"
            )
    if times.kind == "date" and (changes := _summer_time_changes(timeline, rows)):
        cause = (
            f"{rows.table.locate(min(changes.values()))}: the clock seems to change by an hour for "
            "summer time. These zones would explain it, and UTC keeps the times as they stand"
        )
        raise Ambiguous("timezone", [*[*changes][:3], "UTC"], cause, time="none")


def _summer_time_changes(timeline: Timeline, rows: Readings) -> dict[str, int]:
    """The zones whose summer time explains a step back or a skipped hour, each with that row."""
    times, step, hour = timeline.times, timeline.median_gap(), HOUR // (timeline.times.unit or 1)
    back = np.r_[
        _isolated_steps_back(timeline, rows.series_channel, 1),
        _isolated_steps_back(timeline, rows.series, 0),
    ]
    ahead = timeline.order[(abs(timeline.gaps - step - hour) <= JITTER * step) & (step <= hour)]
    moments = np.r_[times.values[back], times.values[ahead] - int(hour + step) // 2]
    suspects, changes = np.r_[back, ahead], {}
    for zone in ZONES if len(suspects) else ():
        local = to_utc(times._replace(values=moments, valid=np.array(True)), zone)
        repeated = np.zeros(len(moments), dtype=bool) if local.fold is None else local.fold > 0
        if (explained := np.r_[repeated[: len(back)], ~local.valid[len(back) :]]).any():
            changes[zone] = suspects[explained][0]
    return changes


def _steps_back(
    times: np.ndarray, groups: np.ndarray, min_step: int
) -> tuple[np.ndarray, np.ndarray]:
    """The rows whose time advances by under `min_step` within their group, and how far back."""
    order = stable_order(groups)
    steps = np.diff(times[order])
    back = np.flatnonzero((steps < min_step) & (np.diff(groups[order]) == 0))
    return order[back + 1], -steps[back]


def _isolated_steps_back(timeline: Timeline, groups: np.ndarray, min_step: int) -> np.ndarray:
    """The rows where a group's time goes back by up to an hour, for the only time that year."""
    times, hour = timeline.times.values, HOUR // (timeline.times.unit or 1)
    newest_first = (np.diff(times) < 0).sum() > max(1, len(times) / 2)
    after, steps = _steps_back(-times if newest_first else times, groups, min_step)
    # The key combines the group and the year, which has 8766 hours on average.
    once = ~pd.Index(groups[after] * 10**4 + times[after] // (8766 * hour)).duplicated(keep=False)
    return after[once & (steps <= hour)]
