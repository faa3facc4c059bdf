"""How a long table's times are read and spaced: their format and zone, and their step or grid."""

from contextlib import suppress
from dataclasses import replace

import numpy as np
import pandas as pd

from jetsc.io.apply.long import place
from jetsc.io.apply.readings import (
    Readings,
    Timeline,
    by_series,
    readings,
    series_of,
    stamps_of,
    timeline,
)
from jetsc.io.errors import Ambiguous
from jetsc.io.hints import Hints
from jetsc.io.infer.clock import ZONES, clock_choices, which_format
from jetsc.io.infer.restarts import find_restarts, refuse_restarts
from jetsc.io.parse.grid import JITTER, even_steps, grid_step
from jetsc.io.parse.times import DAY, HOUR, in_zone
from jetsc.io.table import Table
from jetsc.series.schema import Schema

_MOST_GAPS = 0.25  # the share of a recording's steps that may skip times
_MOST_STRETCH = 10  # how many times as long those may make the recordings
_LONGEST_TELLING_STEP = 6 * HOUR  # Visits a month apart can seem to go on at a longer one.


def infer_timeline(table: Table, schema: Schema, hints: Hints) -> Schema:
    """The schema of a long table whose columns are settled, with all that concerns its times."""
    rows = readings(table, schema)
    if schema.time:
        name = table.names[table.find(schema, "time")[0]]
        choices = clock_choices(stamps_of(rows, schema), name, replace(hints, stated=schema))
    elif schema.rate:
        choices = [schema.replace(time_format="number", time_unit="s")]
    else:
        return schema.replace(step=None)
    choices = _likely(table, choices or [schema])
    if len(choices) > 1:
        return _any_of(table, choices, hints)
    _refuse_clock_change(timeline(table, choices[0]), rows, choices[0])
    return _spaced(table, choices[0], hints.recordings)


def sessions_of(table: Table, schema: Schema) -> np.ndarray | None:
    """A Table's `sessions`; None if no clock starts again."""
    rows, begins = readings(table, schema), np.zeros(len(table.rows), dtype=np.int64)
    restarts, _ = find_restarts(timeline(table, schema), rows, splits=True)
    begins[np.arange(len(begins))[rows.kept][restarts]] = 1
    series = series_of(table, schema).codes
    return pd.Series(begins).groupby(series).cumsum().to_numpy() if begins.any() else None


def _likely(table: Table, choices: list[Schema]) -> list[Schema]:
    """Those orders of day, month and year that the course of the rows does not rule out."""
    if len(choices) > 1:
        choices = [choice for choice in choices if _runs_past_midnight(table, choice)] or choices
    *others, last = (timeline(table, choice) for choice in choices)
    # A two-digit year is the last part, unless the rows are in better order, or closer, otherwise.
    if others and _is_year_first(choices[-1]) and not choices[0].gridded:
        merits = [(line.in_file_order, -line.usual_gap()) for line in (*others, last)]
        if merits[-1] <= max(merits[:-1]):
            return choices[:-1]
    return choices


def _is_year_first(schema: Schema) -> bool:
    return str(schema.time_format).startswith("%y")


def _runs_past_midnight(table: Table, schema: Schema) -> bool:
    """Whether a series goes into another day at its usual step. Misread, it would skip a month."""
    series, dates = readings(table, schema).series, timeline(table, schema).times
    order = by_series(series)
    times, within = dates.values[order], np.diff(series[order]) == 0
    gaps, turns = abs(np.diff(times)), np.diff(times // (DAY // (dates.unit or 1))) != 0
    by_day = gaps[within & ~turns & (gaps > 0)]
    usual = np.median(by_day) if len(by_day) else np.inf
    is_frequent = usual * (dates.unit or 1) <= _LONGEST_TELLING_STEP
    return bool(is_frequent and (gaps[within & turns] <= (1 + JITTER) * usual).any())


def _any_of(table: Table, choices: list[Schema], hints: Hints) -> Schema:
    """The first of several formats, if all give the same samples. Later files choose anew."""
    lines = [timeline(table, choice) for choice in choices]
    rows, stamps = readings(table, choices[0]), lines[0].stamps

    def refuse_if(differs: np.ndarray) -> None:
        if differs.any():
            row = int(differs.argmax())
            doubt = (
                "year first or last" if _is_year_first(choices[-1]) else "day or the month first"
            )
            cause = f"{stamps[row]} may have the {doubt}, and the samples depend on which"
            raise which_format(choices, f"{rows.table.place(row)}: {cause}")

    for line in lines[1:]:
        refuse_if(line.order != lines[0].order)
        refuse_if((line.times.values != lines[0].times.values) & choices[0].gridded)
    _refuse_clock_change(lines[0], rows, choices[0])
    even = []
    for choice in choices:
        with suppress(Ambiguous):
            even.append(_spaced(table, choice, hints.recordings))
    first, *others = even or [_spaced(table, choices[0], hints.recordings)]
    one_step = len({line.usual_gap() for line in lines}) == 1
    for other in others:
        # Days may be months, which changes no sample but what an event's duration covers.
        differs = place(table, other).slots != place(table, first).slots
        refuse_if(differs | (hints.second_option == "events" and not one_step))
    open_step = () if hints.recordings and one_step else ("step",)
    return first.replace(provisional=(*first.provisional, "time_format", *open_step))


def _spaced(table: Table, schema: Schema, recordings: bool) -> Schema:
    """The schema with its grid, or with the step of even times. Uneven times are a question."""
    line = timeline(table, schema)
    times, usual = line.times, line.usual_gap()
    if not schema.restarts:
        refuse_restarts(line, readings(table, schema))
    if grid := grid_step(times, schema):
        return schema.replace(every=times.spell_span(grid), step=None)
    if schema.every == "none" or not usual:
        return schema.replace(step=None)
    trained = schema.step and times.span(schema.step)
    moves, uneven = even_steps(line.gaps, trained or usual)
    at_rate, step = (
        abs(usual / (trained or usual) - 1) <= JITTER,
        times.spell_span(trained or usual),
    )
    if recordings and at_rate and _has_few_gaps(moves[line.gaps > 0]):
        uneven &= moves < 2  # A logger that pauses need not go on in step.
    elif not (trained and at_rate):  # A series keeps gaps only at training's rate.
        uneven |= moves > 1
    if not uneven.any():
        return schema.replace(step=step)
    rows, at = readings(table, schema), uneven.argmax()
    whose = "model's" if trained else "usual"
    cause = (
        f"{rows.table.place(line.order[at])}: the times are uneven: this one is "
        f"{times.spell_span(line.gaps[at])} after the last, and the "
        f"{whose} step is {step}. For a grid at that or another step, "
        "or to take each time as the next sample,"
    )
    own = times.values[~np.isnan(rows.samples[0].values)]
    if schema.runs == "folder" and len(gaps := np.diff(own)[np.diff(own) > 0]):
        step = times.spell_span(float(np.median(gaps)))  # one sensor's, as the others' lie between
    raise Ambiguous("every", [step, "none"], cause)


def _has_few_gaps(moves: np.ndarray) -> bool:
    return bool((moves > 1).mean() <= _MOST_GAPS and moves.mean() <= _MOST_STRETCH)


def _refuse_clock_change(line: Timeline, rows: Readings, schema: Schema) -> None:
    """Ask about steps that the clock made, not the source: as it wraps, or for summer time."""
    times, usual, hour = line.times, line.usual_gap(), HOUR // (line.times.unit or 1)
    if line.in_file_order and (line.first | (line.gaps == usual)).all():
        return
    daily = times.kind == "elapsed" and times.values.max() < 24 * hour
    if daily or (times.kind == "date" and "%y" not in str(schema.time_format).lower()):
        after, steps = _steps_back(times.values, rows.track, 0)
        lack, turn, hours = ("date", "midnight", 12) if daily else ("year", "New Year", 4400)
        if (steps > hours * hour).any():
            cause = f"the times have no {lack} and seem to cross {turn}. Add it, or else,"
            raise Ambiguous("time", ["none"], f"{rows.table.place(after[steps.argmax()])}: {cause}")
    if times.kind == "date" and (changes := _summer_time_changes(line, rows)):
        cause = (
            f"{rows.table.place(min(changes.values()))}: the clock seems to change by an hour for "
            "summer time. These zones would explain it, and UTC keeps the times as they stand"
        )
        raise Ambiguous("timezone", [*[*changes][:3], "UTC"], cause, time="none")


def _summer_time_changes(line: Timeline, rows: Readings) -> dict[str, int]:
    """The zones that explain a step back, or one that skips an hour, each with that step's row."""
    times, usual, hour = line.times, line.usual_gap(), HOUR // (line.times.unit or 1)
    back = np.r_[_lone_steps_back(line, rows.track, 1), _lone_steps_back(line, rows.series, 0)]
    ahead = line.order[(abs(line.gaps - usual - hour) <= JITTER * usual) & (usual <= hour)]
    moments = np.r_[times.values[back], times.values[ahead] - int(hour + usual) // 2]
    suspects, changes = np.r_[back, ahead], {}
    for zone in ZONES if len(suspects) else ():
        local = in_zone(times._replace(values=moments, valid=np.array(True)), zone)
        repeated = np.zeros(len(moments), dtype=bool) if local.fold is None else local.fold > 0
        if (explained := np.r_[repeated[: len(back)], ~local.valid[len(back) :]]).any():
            changes[zone] = suspects[explained][0]
    return changes


def _steps_back(times: np.ndarray, track: np.ndarray, least: int) -> tuple[np.ndarray, np.ndarray]:
    """The rows that move on by under `least` along their track, and how far back each goes."""
    order = by_series(track)
    steps = np.diff(times[order])
    back = np.flatnonzero((steps < least) & (np.diff(track[order]) == 0))
    return order[back + 1], -steps[back]


def _lone_steps_back(line: Timeline, track: np.ndarray, least: int) -> np.ndarray:
    """The rows where a track goes back by up to an hour, as it does at no other time that year."""
    times, hour = line.times.values, HOUR // (line.times.unit or 1)
    newest_first = (np.diff(times) < 0).sum() > max(1, len(times) / 2)
    after, steps = _steps_back(-times if newest_first else times, track, least)
    once = ~pd.Index(track[after] * 10**4 + times[after] // (8766 * hour)).duplicated(keep=False)
    return after[once & (steps <= hour)]
