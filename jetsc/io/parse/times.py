"""Parsing time stamps into numbers, by the format, unit and time zone that a schema gives.

Nothing is guessed here. Besides strptime formats, a format may be "number", "duration", "ISO8601"
or "mixed". In a date format, %X matches a time of day written in any common way.
"""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from jetsc.io.parse.cells import Cells, Text, as_mask, as_text, is_text, parse_numbers, try_cast
from jetsc.series.schema import NANOSECONDS, Schema, zone_named

MICROSECOND, SECOND, HOUR, DAY = (NANOSECONDS[unit] for unit in ("us", "s", "h", "d"))
OFFSET = (
    r"(?:Z|UTC|GMT|(?:UTC|GMT)?(?P<sign>[+-])"
    r"(?P<offset_hours>[01]?\d):?(?P<offset_minutes>[0-5]\d)?(?: \(.*\))?)"
)

_SPAN = re.compile(r"(-?\d*\.?\d+(?:e[+-]?\d+)?) ?([^\W\d]*)")
_SECONDS, _AM_PM = r"(?P<seconds>[0-6]\d(?:[.,]\d+)?)", r" ?(?:(?P<half>[ap])\.?m\.?)?"
_DURATION = (
    r"(?:(?P<days>-?\d+) days?,? \+?|T)?(?P<minus>-?)(?P<hours>\d+)"
    rf"(?:[:h](?P<minutes>[0-5]?\d)(?:[:m](?:{_SECONDS}s?)?)?)?{_AM_PM}(?: ?{OFFSET})?"
)
_TIME_OF_DAY = (
    r"\.?(?:[-,;:T_@ ]*(?:at )?(?P<hours>[01]?\d|2[0-4])"
    rf"(?:[-:h.]?(?P<minutes>[0-5]\d)(?:[-:.m]?{_SECONDS})?)?[hs.]?{_AM_PM})?"
)
_ZONES = {"": "", "%z": f" ?{OFFSET}", "%Z": " (?P<zone>[A-Z]{3,5})"}
# These dates have only one reading: quarters, and dates with a four-digit year that comes first or
# goes with a month's name.
_UNAMBIGUOUS_DATE = re.compile(
    r"(?i)^\W?\d{4}(?:[-/ ]\d|\. ?\d\d?\.|[- ]?Q)|^[1-4]Q\d|^\d{8}T"
    r"|^(?=.*(?:jan|feb|ma[ry]|apr|ju[nl]|aug|sep|oct|nov|dec)).*\b\d{4}\b"
)
_ZONED = re.compile(r"(?i)(?:[:T]\d\d|[ap]m)[\d:.,]* ?(?:Z\b|UTC|GMT|[+-]\d)")
_FIELDS = {
    "%d": r"\d\d?(?:st|nd|rd|th)?",
    "%m": r"\d\d?",
    "%y": r"\d\d",
    "%Y": r"\d{4}",
    "%a": r"\pL{2,10}\.?",
    "%b": r"[a-z]{3,9}\.?",
    " ": r"\s+",
}
_LONG_NAME = re.compile(
    r"(?i)(?<![a-z])(jan|feb|ma[ry]|apr|ju[nl]|aug|sep|oct|nov|dec|mon|tue|wed|thu|fri|sat|sun)"
    r"[a-z]*\.?|(?<=\d)(?:st|nd|rd|th)\b"
)


class Times(NamedTuple):
    """A batch of parsed time stamps.

    Attributes:
        values: (rows,) int64, or float64 for fractional numbers; 0 where not `valid`.
        valid: (rows,) a mask of the stamps that fit the schema.
        kind: "number", "elapsed" (a duration or time of day), "date" (with no time zone) or "utc"
            (a date with a time zone).
        unit: The nanoseconds in one unit of `values`, or None for numbers of unknown unit.
        zone: The schema's time zone.
        fold: (rows,) or None if no time needs it. When summer time ends, an hour of local times
            occurs twice. For such a time, `values` is the first occurrence, and adding `fold` gives
            the second. It is 0 for other times.
    """

    values: np.ndarray
    valid: np.ndarray
    kind: str
    unit: int | None
    zone: str | None = None
    fold: np.ndarray | None = None

    def span(self, text: str) -> float | None:
        """Convert a length such as "1h" or "0.5" to the units of `values`; None if impossible."""
        match = _SPAN.fullmatch(text)
        if not match or (match[2] and match[2] not in NANOSECONDS) or float(match[1]) <= 0:
            raise ValueError(f"--every must be above 0, written as 0.5, 30s, 5min or 1h: {text!r}")
        if not match[2]:
            return float(match[1]) if self.kind == "number" else None
        return self.unit and round(float(match[1]) * NANOSECONDS[match[2]]) / self.unit

    def format_span(self, span: float) -> str:
        """Write a length in the units of `values` as text. This is the inverse of `span`."""
        if self.unit is None:
            return f"{span:.12g}"
        length = round(np.array(span).item() * self.unit)  # A NumPy integer could overflow.
        unit = next(u for u in ("d", "h", "min", "s", "ms", "ns") if length % NANOSECONDS[u] == 0)
        return f"{length // NANOSECONDS[unit]}{unit}"

    def format_time(self, value: float) -> str:
        """Write one of `values` as text: a number, an ISO date, or hours:minutes:seconds."""
        if self.kind == "number" or self.unit is None:
            return str(value) if isinstance(value, int | np.integer) else f"{value:.15g}"
        nanoseconds = int(value) * self.unit
        if self.kind != "elapsed":
            date = pd.Timestamp(np.datetime64(nanoseconds // 1000, "us"))
            if self.zone:
                return date.tz_localize("UTC").tz_convert(zone_named(self.zone)).isoformat()
            return date.isoformat() + "Z" * (self.kind == "utc")
        minutes, rest = divmod(abs(nanoseconds), 60 * SECOND)
        seconds = f"{rest / SECOND:012.9f}".rstrip("0").rstrip(".")
        return f"{'-' * (nanoseconds < 0)}{minutes // 60:02}:{minutes % 60:02}:{seconds}"


def joined_stamps(parts: Sequence[Cells]) -> Cells:
    """Join the columns that make up a time stamp, such as a date and a time of day."""
    if len(parts) == 1:
        return parts[0]
    texts = [pc.ascii_trim_whitespace(part.cast(pa.string())) for part in parts]
    # Drop the midnight that a spreadsheet attaches to a plain date.
    return pc.replace_substring_regex(
        pc.binary_join_element_wise(*texts, " "), r" 00:00:00\S* ", " "
    )


def parse_times(cells: Cells, schema: Schema) -> Times:
    """Parse stamps by the schema's format, unit and zone. Those that do not fit are not `valid`."""
    time_format, zone_names = schema.time_format or "number", None
    if pa.types.is_temporal(cells.type):
        times = _from_arrow(cells)
    elif time_format == "number":
        times = _parse_numeric(cells, schema)
    elif time_format == "duration":
        times = _parse_durations(_trimmed(cells))
    elif time_format in ("ISO8601", "mixed"):
        times = _parse_unambiguous(as_text(_trimmed(cells)), time_format)
    elif re.search("%[^dmyYaAbBXzZ]", time_format):
        times = _by_strptime(as_text(cells), time_format)
    else:
        times, zone_names = _parse_dates(cells, time_format.replace("%A", "%a").replace("%B", "%b"))
    if schema.timezone and times.kind == "date":
        times = to_utc(times, schema.timezone)
        return times if zone_names is None else _resolve_by_zone_names(times, zone_names)
    return times._replace(zone=schema.timezone) if times.kind == "utc" else times


def to_utc(local: Times, zone: str) -> Times:
    """Convert local dates in `zone` to UTC. A time that summer time skips becomes invalid."""
    unit = next(name for name, length in NANOSECONDS.items() if length == local.unit)
    index = pd.DatetimeIndex(local.values.view(f"M8[{unit}]"))
    occurrences = [
        index.tz_localize(zone_named(zone), np.full(len(index), summer), nonexistent="NaT")
        for summer in (True, False)
    ]
    valid = local.valid & occurrences[0].notna()
    first, second = np.sort([one.asi8 for one in occurrences], axis=0) * valid
    return Times(
        first, valid, "utc", local.unit, zone, (second - first) if (second > first).any() else None
    )


def is_second_occurrence(
    time: float, fold: float, last: float | None, before: float | None
) -> bool:
    """Whether a local time that occurs twice as summer time ends is the second occurrence.

    `time` and `fold` are as in `Times`. `last` is the previous time in the stream and `before` is
    the one before that; each is None if there is none.
    """
    if not fold or last is None:
        return False
    if time == last:  # Only an hourly log has both occurrences in consecutive rows.
        return before is not None and last - before >= fold
    return time < last - fold // 60  # Allow for rows that are a minute out of order.


def shorten_date(text: str) -> str:
    """Cut the names of months and weekdays to three letters, and ordinals such as 1st to 1."""
    return _LONG_NAME.sub(r"\1", text)


def _trimmed(cells: Cells) -> Cells:
    text = pc.utf8_trim_whitespace(cells.cast(pa.string()))
    # Some programs write a narrow no-break space before AM and PM.
    return pc.replace_substring(text, "\N{NARROW NO-BREAK SPACE}", " ")


def _from_arrow(cells: Cells) -> Times:
    valid = as_mask(cells.is_valid())
    if pa.types.is_date(cells.type) or pa.types.is_time(cells.type):
        cells = cells.cast(pa.timestamp("ms") if pa.types.is_date(cells.type) else pa.time64("ns"))
    kind = "utc" if getattr(cells.type, "tz", None) else "date"
    kind = kind if pa.types.is_timestamp(cells.type) else "elapsed"
    values = cells.cast(pa.int64()).fill_null(0).to_numpy()
    return Times(values, valid, kind, NANOSECONDS[cells.type.unit])


def _parse_numeric(cells: Cells, schema: Schema) -> Times:
    """Parse numeric times. Integers stay integers, as floats cannot hold Unix nanoseconds."""
    unit = NANOSECONDS.get(schema.time_unit or "")
    if not (is_text(cells) or pa.types.is_integer(cells.type)):
        whole = None
    elif (whole := try_cast(cells, pa.int64())) is not None:
        return Times(whole.fill_null(0).to_numpy(), as_mask(whole.is_valid()), "number", unit)
    numbers = parse_numbers(cells, schema.decimal).values
    valid = np.isfinite(numbers)
    if is_text(cells) and not (numbers[valid] % 1).any():
        whole = try_cast(pc.if_else(valid, _trimmed(cells), "0"), pa.int64())
    values = np.where(valid, numbers, 0) if whole is None else whole.to_numpy()
    return Times(values, valid, "number", unit)


def _match_groups(cells: Cells, pattern: str) -> tuple[dict[str, Text], np.ndarray]:
    """The text of each named group of a pattern, and a mask of the cells that match it."""
    distinct = pc.unique(cells)
    padded = pc.replace_substring_regex(distinct, r":(\d)\b", r":0\1")  # 8:5:3 becomes 8:05:03.
    parts = pc.extract_regex(padded, f"(?i)^{pattern}$")
    rows = pc.index_in(cells, distinct).to_numpy()
    texts = {one.name: as_text(pc.struct_field(parts, one.name)) for one in parts.type}
    groups = {name: Text(codes[rows], words) for name, (codes, words) in texts.items()}
    return groups, as_mask(parts.is_valid())[rows]


def _total_nanoseconds(groups: dict[str, Text]) -> np.ndarray:
    """Sum matched days, hours, minutes and seconds as nanoseconds, minus any UTC offset."""

    def part(name: str) -> Any:
        if name not in groups:
            return 0
        codes, words = groups[name]
        return np.array([float(word.replace(",", ".") or 0) for word in words])[codes]

    def has(name: str, letters: str) -> Any:
        return name in groups and np.isin(groups[name].words, [*letters])[groups[name].codes]

    hours = np.where(
        has("half", "aApP"), part("hours") % 12 + 12 * has("half", "pP"), part("hours")
    )
    clock = (60 * hours + part("minutes")) * 60 * SECOND + np.round(part("seconds") * SECOND)
    offset = (60 * part("offset_hours") + part("offset_minutes")) * 60 * SECOND
    offset = offset * (1 - 2 * has("sign", "-"))
    return part("days") * DAY + clock * (1 - 2 * has("minus", "-")) - offset


def _parse_durations(cells: Cells) -> Times:
    """Parse times of day and durations such as "45 min". Two parts, as in 25:37, are h:min."""
    groups, is_clock = _match_groups(cells, _DURATION)
    is_clock &= ~(groups["minutes"].blank & groups["half"].blank)
    lengths = np.where(is_clock, _total_nanoseconds(groups), np.nan)
    codes, words = as_text(cells.filter(~is_clock))
    spans = (_SPAN.fullmatch(word.lower()) for word in words)
    others = [float(m[1]) * NANOSECONDS.get(m[2], np.nan) if m else np.nan for m in spans]
    lengths[~is_clock] = np.array(others)[codes]
    valid = abs(lengths) < 2**62
    return Times(np.where(valid, lengths, 0).round().astype(np.int64), valid, "elapsed", 1)


def _by_strptime(text: Text, time_format: str) -> Times:
    words = pd.Series(text.words, dtype=object)
    written = words.where(words.str.contains(r"\d"))  # pandas would accept "now" as a date.
    try:
        dates = pd.to_datetime(written, format=time_format, errors="coerce", utc=True)
    except (re.error, ValueError) as error:
        raise ValueError(f"--time-format {time_format!r} is no strptime format: {error}") from None
    valid = dates.notna().to_numpy()
    values = np.where(valid, dates.dt.tz_localize(None).to_numpy("M8[us]").view(np.int64), 0)
    kind = "utc" if re.search("%z|(Z|UTC|GMT)$", time_format) else "date"
    return Times(values[text.codes], valid[text.codes], kind, MICROSECOND)


def _parse_unambiguous(text: Text, time_format: str) -> Times:
    """Parse "ISO8601" or "mixed" dates. If any has a time zone, those without one are invalid."""
    # pandas inverts the sign of GMT+02:00 and guesses the order of 01/02/2024, so prevent both.
    words = [re.sub("(?i)(GMT|UTC)(?=[+-])", "", word) for word in text.words]
    words = [
        word if time_format == "ISO8601" or _UNAMBIGUOUS_DATE.match(word) else "" for word in words
    ]
    times = _by_strptime(Text(text.codes, np.array(words, dtype=object)), time_format)
    zoned = np.array([bool(_ZONED.search(word)) for word in words], dtype=bool)[text.codes]
    valid = times.valid & (zoned == zoned.any())
    return Times(times.values * valid, valid, "utc" if zoned.any() else "date", times.unit)


def _parse_dates(cells: Cells, time_format: str) -> tuple[Times, Text | None]:
    """Parse dates with any time of day. Also return the zone names, such as EDT, for %Z.

    The day and the time of day are parsed separately, since a column has few distinct days.
    """
    zone = "".join(re.findall("%[zZ]", time_format)[:1])
    time_format = " ".join(time_format.replace(zone, "").split())
    day, _, tail = (part.rstrip(" T") for part in time_format.partition("%X"))
    kind, stamp = "utc" if zone == "%z" else "date", pa.timestamp("us", "UTC" if zone else None)
    if is_text(cells) and zone != "%Z" and not tail:
        if day == "%Y-%m-%d" and (cast := try_cast(cells, stamp)) is not None:
            return _from_arrow(cast), None
        # If the day takes ten characters, as 31/01/2024 does, slicing is far faster than a regex.
        if (cast := try_cast(pc.utf8_replace_slice(cells, 0, 10, "1970-01-01"), stamp)) is not None:
            days = _by_strptime(as_text(pc.utf8_slice_codeunits(cells, 0, 10)), day)
            if days.valid.all():
                return days._replace(values=days.values + _from_arrow(cast).values, kind=kind), None
    # The text after the day must not continue the date, as "24" would after the day 01/02/20.
    is_full_date = len(re.findall("%[dmbyY]", day + tail)) > 2
    rest = ".*?" if day in ("", "%Y%m%d") else r"(?:\D.*?)?" if is_full_date else r"(?: \d+:.*?)?"
    # A weekday adds nothing, so it is skipped in any language.
    weekday, day = re.findall("^(%a,? |)(.*)", day)[0]
    pattern = f"(?P<day>{_as_pattern(day)})(?P<rest>{rest})(?P<tail>{_as_pattern(tail)})"
    parts = pc.extract_regex(_trimmed(cells), f"(?i)^{_as_pattern(weekday)}{pattern}$")
    before, rest_cells, after = (pc.struct_field(parts, [part]) for part in range(3))
    codes, words = as_text(pc.binary_join_element_wise(before, after, ""))
    tidied = Text(codes, np.array([*map(shorten_date, words)], dtype=object))
    days = _by_strptime(tidied, (day + tail).strip())
    groups, is_clock = _match_groups(rest_cells, _TIME_OF_DAY + _ZONES[zone])
    valid = days.valid & is_clock
    values = (days.values + (_total_nanoseconds(groups) // MICROSECOND).astype(np.int64)) * valid
    return Times(values, valid, kind, MICROSECOND), groups.get("zone")


def _as_pattern(time_format: str) -> str:
    """A regular expression that matches a date format."""
    return re.sub("%.|.", lambda part: _FIELDS.get(part[0]) or re.escape(part[0]), time_format)


def _resolve_by_zone_names(times: Times, names: Text) -> Times:
    """Resolve repeated local times by their zone names, such as EDT. A wrong name is invalid."""
    occurrences = [times.values, times.values + (0 if times.fold is None else times.fold)]
    fits = []
    for values in occurrences:
        # A zone's name changes only on a quarter of an hour, so look it up once for each quarter.
        codes, quarters = pd.factorize(values // (HOUR // 4 // MICROSECOND))
        index = pd.to_datetime(quarters * 900, unit="s", utc=True)
        expected = index.tz_convert(zone_named(str(times.zone))).strftime("%Z").to_numpy(object)
        fits.append(expected[codes] == np.array([*map(str.upper, names.words)])[names.codes])
    valid = times.valid & (fits[0] | fits[1])
    return times._replace(values=np.where(fits[0], *occurrences) * valid, valid=valid, fold=None)
