"""How events' starts and stops are read: as rows, or as times in some format, unit and zone."""

import re

import numpy as np

from jetsc.io.apply.long import Placed
from jetsc.io.apply.spans import bound_columns, bound_stamps, event_spans, has_two_parts
from jetsc.io.errors import Ambiguous
from jetsc.io.hints import Hints
from jetsc.io.infer.clock import clock_choices, which_format
from jetsc.io.names import name_key, named_unit
from jetsc.io.parse.grid import likely_units
from jetsc.io.parse.times import Times, parse_times
from jetsc.io.table import Table, chained
from jetsc.series.schema import NANOSECONDS, Schema

_BY_ROW = re.compile(r"row|sample|index|idx")
_DATES = ("date", "utc")


def infer_bounds(
    events: Table, schema: Schema, cases: np.ndarray, placed: Placed, recordings: Schema
) -> Schema:
    """The events' schema with `by` and its clock, given the schema of the `recordings`.

    Of several ways to read the bounds, only those that put most events in their recordings count.
    Among those, dates are in the order of the recordings' own.
    """
    ways, like_recordings = _ways(events, schema, placed, recordings)
    spans = [event_spans(events, way, cases, placed) for way in ways]
    merits = [
        (own.fit.mean(), way == like_recordings) for way, own in zip(ways, spans, strict=True)
    ]
    best = merits.index(max(merits))
    rivals = [
        way
        for way, own in zip(ways, spans, strict=True)
        if own.fit.mean() >= 0.5 and (own.samples != spans[best].samples).any()
    ]
    if rivals and not merits[best][1]:
        if rivals[0].by != ways[best].by:
            raise Ambiguous("by", ["rows", "times"], "the starts may count rows or be times")
        raise which_format([ways[best], *rivals], "the dates may have the day or the month first")
    if placed.line and merits[best][0] < 1 and "time_format" in recordings.provisional:
        choices = clock_choices(placed.line.stamps, "", Hints(Schema(timezone=recordings.timezone)))
        cause = f"{spans[best].fault}. Its dates may have the day and month the other way round"
        raise Ambiguous("source_time_format", [one.time_format for one in choices[1:]], cause)
    if ways[best].by == "rows" or not recordings.time:
        _refuse_unsure_rows(placed, bool(recordings.time))
    return ways[best]


def _ways(
    events: Table, schema: Schema, placed: Placed, recordings: Schema
) -> tuple[list[Schema], Schema | None]:
    """The ways to read the bounds, and that with the recordings' order of day and month if any."""
    start, stop, _ = bound_columns(events, schema)
    stamps = chained([bound_stamps(events, bound) for bound in (start, stop) if bound])
    name, known = events.names[start[-1]], Schema(time_format=recordings.lasting().time_format)
    alike = clock_choices(stamps, name, Hints(schema, known))
    clocks = alike + [one for one in clock_choices(stamps, name, Hints(schema)) if one not in alike]
    # A unit may be stated for durations, though the starts are dates.
    clocks = [c.replace(time_unit=c.time_unit or schema.time_unit) for c in clocks or [schema]]
    times, clock = parse_times(stamps, clocks[0]), placed.line and placed.line.times
    whole = _are_whole(events, schema, times)
    by = schema.by or _implied(events, start[-1], whole, clock, bool(recordings.time))
    if by != "times" and whole:
        either = not by and clock and clock.kind == "number"
        return [clocks[0].replace(by=by) for by in ["rows", "times"][: 2 if either else 1]], None
    if by == "rows" or not clock:
        cause = f"{events.place(0, start[-1])}: the bounds must be whole numbers that count rows"
        cause += "" if clock else ", as the recordings have no times"
        if clock or times.kind in _DATES:
            raise ValueError(cause)
        raise Ambiguous("rate", [], f"{cause}. For their samples a second,")
    _refuse_other_kind(events, clocks[0], times, clock)
    ways = [one.replace(by="times") for one in clocks]
    return ways, ways[0] if len(alike) == 1 < len(ways) else None


def _are_whole(events: Table, schema: Schema, times: Times) -> bool:
    """Whether the bounds and durations are whole numbers with no unit, which may count rows."""
    for column in events.find(schema, "duration"):
        lengths, unreadable, _ = events.parsed(column)
        if unreadable.any() or (lengths % 1 > 0).any() or named_unit(events.names[column]):
            return False
    return times.kind == "number" and not times.unit and not (times.values % 1).any()


def _implied(
    events: Table, start: int, whole: bool, clock: Times | None, timed: bool
) -> str | None:
    """Whether the starts' name or spelling says that they are rows or times."""
    name, keys = events.names[start].lower(), set(map(name_key, events.names))
    if _BY_ROW.search(name):
        return "rows"
    if not whole or (clock and "time" in name):
        return "times"
    if clock and "date" in keys:
        cause = "beside a date, the starts may count rows or be times of day. Write times as 10:30"
        raise Ambiguous("by", ["rows"], f"{cause}. For rows,")
    # Seconds are written as 2.0, and are the rule in a BIDS table, which has a trial_type.
    as_fractions = not events.typed and re.search(r"\d[.,]\d", " ".join(events.text(start).words))
    if not (as_fractions or "time" in name or "trialtype" in keys):
        return None
    cause = "the starts may be seconds or count rows"
    if not clock:
        raise Ambiguous("rate", [], f"{cause}, and seconds need the samples a second", by="rows")
    if clock.kind != "number":
        raise Ambiguous("time_unit", ["s"], cause, by="rows")
    return None if timed else "times"


def _refuse_other_kind(events: Table, schema: Schema, times: Times, clock: Times) -> None:
    """Ask for the unit or zone that the bounds need to be compared with the recordings' times."""
    if not times.valid.any():
        return
    lengths = events.find(schema, "duration")
    spelled = any(map(events.holds_text, lengths))  # as "45 min" is
    if clock.kind == "number" and not clock.unit and (times.kind != "number" or spelled):
        cause = "the recordings' times are plain numbers, and the events need their unit"
        raise Ambiguous("source_time_unit", likely_units(clock), cause)
    if times.kind == "number" and not times.unit and clock.kind != "number":
        raise Ambiguous("time_unit", likely_units(times), "the starts have no unit of time")
    is_epoch = times.kind == "number" and len(likely_units(times)) == 1
    if clock.kind == "date" and (times.kind == "utc" or is_epoch):
        cause = "the events have a time zone, and the recordings are dates with no time zone"
        raise Ambiguous("source_timezone", [], cause)
    if times.kind == "date" and clock.kind in ("utc", "number"):
        raise Ambiguous("timezone", [], "the events have no time zone, unlike the recordings")
    if "elapsed" in (kinds := {times.kind, clock.kind}) and kinds & {*_DATES}:
        raise ValueError(
            f"{events.place(0)}: the bounds must count rows, or be written like the recordings' "
            f"times, such as {clock.spell(clock.values[0])}"
        )
    for column in lengths:
        _refuse_unsure_lengths(events, column, schema, times)


def _refuse_unsure_lengths(events: Table, column: int, schema: Schema, starts: Times) -> None:
    """Ask for the unit of durations such as 2 or 30:00. Plain starts have the option's."""
    name, text, plain = events.names[column], events.text(column), starts.kind == "number"
    unit = named_unit(name) or (None if plain else schema.time_unit)
    if not (plain or unit or events.holds_text(column)):
        raise Ambiguous("time_unit", ["s", "min", "h"], f"column {name!r} has no unit of time")
    two = has_two_parts(text)
    if two.any() and NANOSECONDS.get(unit or "") not in (NANOSECONDS["min"], NANOSECONDS["h"]):
        row = two.argmax()
        cause = f"{events.place(row, column)}: {text.at(row)} may begin with minutes or with hours"
        if plain or named_unit(name):
            raise ValueError(f"{cause}: write three parts, or call the column 'duration (min)'")
        raise Ambiguous("time_unit", ["min", "h"], cause)


def _refuse_unsure_rows(placed: Placed, timed: bool) -> None:
    """Refuse to count rows where the file's may differ from those that were read."""
    order, table, series = placed.order, placed.rows.table, placed.rows.series
    if (back := (np.diff(series[order]) == 0) & (np.diff(order) < 0)).any():
        raise ValueError(
            f"the events count rows, but {table.place(order[back.argmax()])} of the recordings is "
            "out of time order: give the events' times"
        )
    steps = np.diff(table.rows)[np.diff(series) == 0]
    if not timed and len(steps) and steps.min() < steps.max():
        row = np.flatnonzero(np.diff(series) == 0)[steps.argmax()]
        raise ValueError(
            f"the events count rows, and there are empty ones after {table.place(row)} of the "
            "recordings: remove them, or write NaN in them if they count"
        )
