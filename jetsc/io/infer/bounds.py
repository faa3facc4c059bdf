"""Inferring how to read the bounds (starts and stops) in a table of events.

Bounds either count the recording's rows or are times, in which case they need a format, and perhaps
a unit and a time zone.
"""

import re

import numpy as np

from jetsc.io.apply.long import Placement
from jetsc.io.apply.spans import bound_columns, bound_stamps, event_spans, has_two_parts
from jetsc.io.errors import Ambiguous
from jetsc.io.hints import Hints
from jetsc.io.infer.clock import ambiguous_format, time_format_choices
from jetsc.io.names import name_key, named_unit
from jetsc.io.parse.grid import likely_units
from jetsc.io.parse.times import Times, parse_times
from jetsc.io.table import Table, concat_cells
from jetsc.series.schema import NANOSECONDS, Schema

_BY_ROW = re.compile(r"row|sample|index|idx")
_DATES = ("date", "utc")


def infer_bounds(
    events: Table, schema: Schema, cases: np.ndarray, placement: Placement, recordings: Schema
) -> Schema:
    """The events' schema, with `by` ("rows" or "times") and the bounds' time format filled in.

    The candidate that puts the most events inside their recordings wins. If another fits at least
    half of the events and gives different samples, the recordings' order of day and month decides,
    or else `Ambiguous` is raised.

    Args:
        events: The table of events.
        schema: Its schema so far, with the columns' roles.
        cases: (events,) the index of each event's recording.
        placement: The sample that each row of the recordings went to.
        recordings: The recordings' schema.
    """
    candidates, like_recordings = _candidate_schemas(events, schema, placement, recordings)
    spans = [event_spans(events, candidate, cases, placement) for candidate in candidates]
    # Prefer the highest fraction of events that fit, and then the recordings' date order.
    scores = [
        (span.fit.mean(), candidate == like_recordings)
        for candidate, span in zip(candidates, spans, strict=True)
    ]
    best = scores.index(max(scores))
    alternatives = [
        candidate
        for candidate, span in zip(candidates, spans, strict=True)
        if span.fit.mean() >= 0.5 and (span.samples != spans[best].samples).any()
    ]
    if alternatives and not scores[best][1]:
        if alternatives[0].by != candidates[best].by:
            raise Ambiguous("by", ["rows", "times"], "the starts may count rows or be times")
        raise ambiguous_format(
            [candidates[best], *alternatives], "the dates may have the day or the month first"
        )
    # If some events do not fit, the recordings' dates may be what was misread.
    if placement.timeline and scores[best][0] < 1 and "time_format" in recordings.provisional:
        choices = time_format_choices(
            placement.timeline.stamps, "", Hints(Schema(timezone=recordings.timezone))
        )
        cause = f"{spans[best].problem}. Its dates may have the day and month the other way round"
        raise Ambiguous("source_time_format", [one.time_format for one in choices[1:]], cause)
    if candidates[best].by == "rows" or not recordings.time:
        _check_row_counting(placement, bool(recordings.time))
    return candidates[best]


def _candidate_schemas(
    events: Table, schema: Schema, placement: Placement, recordings: Schema
) -> tuple[list[Schema], Schema | None]:
    """The candidate schemas, and the one with the recordings' order of day and month, if any."""
    start, stop, _ = bound_columns(events, schema)
    stamps = concat_cells([bound_stamps(events, bound) for bound in (start, stop) if bound])
    name, known = events.names[start[-1]], Schema(time_format=recordings.lasting().time_format)
    alike = time_format_choices(stamps, name, Hints(schema, known))
    others = time_format_choices(stamps, name, Hints(schema))
    formats = alike + [one for one in others if one not in alike]
    # A unit may be stated for durations, though the starts are dates.
    formats = [c.replace(time_unit=c.time_unit or schema.time_unit) for c in formats or [schema]]
    times = parse_times(stamps, formats[0])
    recorded = placement.timeline and placement.timeline.times
    whole = _are_whole(events, schema, times)
    by = schema.by or _implied_by(events, start[-1], whole, recorded, bool(recordings.time))
    if by != "times" and whole:
        either = not by and recorded and recorded.kind == "number"
        meanings = ["rows", "times"] if either else ["rows"]
        return [formats[0].replace(by=by) for by in meanings], None
    if by == "rows" or not recorded:
        cause = f"{events.locate(0, start[-1])}: the bounds must be whole numbers that count rows"
        cause += "" if recorded else ", as the recordings have no times"
        if recorded or times.kind in _DATES:
            raise ValueError(cause)
        raise Ambiguous("rate", [], f"{cause}. For their samples a second,")
    _check_comparable(events, formats[0], times, recorded)
    candidates = [one.replace(by="times") for one in formats]
    return candidates, candidates[0] if len(alike) == 1 < len(candidates) else None


def _are_whole(events: Table, schema: Schema, times: Times) -> bool:
    """Whether the bounds and durations are whole numbers with no unit, which may count rows."""
    for column in events.find(schema, "duration"):
        lengths, unreadable, _ = events.parsed(column)
        if unreadable.any() or (lengths % 1 > 0).any() or named_unit(events.names[column]):
            return False
    return times.kind == "number" and not times.unit and not (times.values % 1).any()


def _implied_by(
    events: Table, start: int, whole: bool, recorded: Times | None, has_time_column: bool
) -> str | None:
    """ "rows" or "times", if the starts' name or notation implies one of them; otherwise None."""
    name, keys = events.names[start].lower(), set(map(name_key, events.names))
    if _BY_ROW.search(name):
        return "rows"
    if not whole or (recorded and "time" in name):
        return "times"
    if recorded and "date" in keys:
        cause = "beside a date, the starts may count rows or be times of day. Write times as 10:30"
        raise Ambiguous("by", ["rows"], f"{cause}. For rows,")
    # A start such as 2.0 suggests seconds. So does a trial_type column, which marks the BIDS format
    # for events.
    as_fractions = not events.typed and re.search(r"\d[.,]\d", " ".join(events.text(start).words))
    if not (as_fractions or "time" in name or "trialtype" in keys):
        return None
    cause = "the starts may be seconds or count rows"
    if not recorded:
        raise Ambiguous("rate", [], f"{cause}, and seconds need the samples a second", by="rows")
    if recorded.kind != "number":
        raise Ambiguous("time_unit", ["s"], cause, by="rows")
    return None if has_time_column else "times"


def _check_comparable(events: Table, schema: Schema, times: Times, recorded: Times) -> None:
    """Raise if the bounds need a unit or zone to be compared with the recordings' times."""
    if not times.valid.any():
        return
    durations = events.find(schema, "duration")
    has_units = any(map(events.holds_text, durations))  # such as "45 min"
    if recorded.kind == "number" and not recorded.unit and (times.kind != "number" or has_units):
        cause = "the recordings' times are plain numbers, and the events need their unit"
        raise Ambiguous("source_time_unit", likely_units(recorded), cause)
    if times.kind == "number" and not times.unit and recorded.kind != "number":
        raise Ambiguous("time_unit", likely_units(times), "the starts have no unit of time")
    is_epoch = times.kind == "number" and len(likely_units(times)) == 1
    if recorded.kind == "date" and (times.kind == "utc" or is_epoch):
        cause = "the events have a time zone, and the recordings are dates with no time zone"
        raise Ambiguous("source_timezone", [], cause)
    if times.kind == "date" and recorded.kind in ("utc", "number"):
        raise Ambiguous("timezone", [], "the events have no time zone, unlike the recordings")
    if "elapsed" in (kinds := {times.kind, recorded.kind}) and kinds & {*_DATES}:
        raise ValueError(
            f"{events.locate(0)}: the bounds must count rows, or be written like the recordings' "
            f"times, such as {recorded.format_time(recorded.values[0])}"
        )
    for column in durations:
        _check_duration_unit(events, column, schema, times)


def _check_duration_unit(events: Table, column: int, schema: Schema, starts: Times) -> None:
    """Raise if durations such as 2 or 30:00 have no unit.

    If the starts are plain numbers, `time_unit` describes them and cannot settle a duration such as
    30:00.
    """
    name, text, numeric_starts = events.names[column], events.text(column), starts.kind == "number"
    unit = named_unit(name) or (None if numeric_starts else schema.time_unit)
    if not (numeric_starts or unit or events.holds_text(column)):
        raise Ambiguous("time_unit", ["s", "min", "h"], f"column {name!r} has no unit of time")
    two_parts = has_two_parts(text)
    is_min_or_hours = NANOSECONDS.get(unit or "") in (NANOSECONDS["min"], NANOSECONDS["h"])
    if two_parts.any() and not is_min_or_hours:
        row = two_parts.argmax()
        cause = f"{events.locate(row, column)}: {text.at(row)} may begin with minutes or with hours"
        if numeric_starts or named_unit(name):
            raise ValueError(f"{cause}: write three parts, or call the column 'duration (min)'")
        raise Ambiguous("time_unit", ["min", "h"], cause)


def _check_row_counting(placement: Placement, has_time_column: bool) -> None:
    """Raise if events count rows, but the recordings' rows were reordered or empty ones dropped."""
    order, table, series = placement.order, placement.rows.table, placement.rows.series
    if (back := (np.diff(series[order]) == 0) & (np.diff(order) < 0)).any():
        raise ValueError(
            f"the events count rows, but {table.locate(order[back.argmax()])} of the recordings is "
            "out of time order: give the events' times"
        )
    steps = np.diff(table.rows)[np.diff(series) == 0]
    if not has_time_column and len(steps) and steps.min() < steps.max():
        row = np.flatnonzero(np.diff(series) == 0)[steps.argmax()]
        raise ValueError(
            f"the events count rows, and there are empty ones after {table.locate(row)} of the "
            "recordings: remove them, or write NaN in them if they count"
        )
