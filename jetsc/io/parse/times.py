"""Time stamps as numbers, by a schema's one format and one zone. Nothing is guessed here."""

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
    r"(?:Z|UTC|GMT|(?:UTC|GMT)?(?P<sign>[+-])(?P<ahead>[01]?\d):?(?P<beyond>[0-5]\d)?(?: \(.*\))?)"
)

_SPAN = re.compile(r"(-?\d*\.?\d+(?:e[+-]?\d+)?) ?([^\W\d]*)")
_SECONDS, _HALF = r"(?P<seconds>[0-6]\d(?:[.,]\d+)?)", r" ?(?:(?P<half>[ap])\.?m\.?)?"
_DURATION = (
    r"(?:(?P<days>-?\d+) days?,? \+?|T)?(?P<minus>-?)(?P<hours>\d+)"
    rf"(?:[:h](?P<minutes>[0-5]?\d)(?:[:m](?:{_SECONDS}s?)?)?)?{_HALF}(?: ?{OFFSET})?"
)
_TIME_OF_DAY = (
    r"\.?(?:[-,;:T_@ ]*(?:at )?(?P<hours>[01]?\d|2[0-4])"
    rf"(?:[-:h.]?(?P<minutes>[0-5]\d)(?:[-:.m]?{_SECONDS})?)?[hs.]?{_HALF})?"
)
_ZONES = {"": "", "%z": f" ?{OFFSET}", "%Z": " (?P<zone>[A-Z]{3,5})"}
# A year in full that comes first or has a month's name beside it, or a quarter.
_ONE_ORDER = re.compile(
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
    """A batch of stamps, read.

    Attributes:
        values: (rows,) int64, or float64 for numbers with fractions; 0 where not `valid`.
        valid: (rows,) which stamps fit the schema.
        kind: "number", "elapsed", "date", or "utc" for dates with a zone.
        unit: the nanoseconds in 1; None for numbers of no known unit.
        zone: the schema's.
        fold: (rows,) what to add to a local time in autumn's repeated hour if it is the second
            pass, and 0 for other times. None if there is no such time.
    """

    values: np.ndarray
    valid: np.ndarray
    kind: str
    unit: int | None
    zone: str | None = None
    fold: np.ndarray | None = None

    def span(self, text: str) -> float | None:
        """A length of time, such as "1h" or "0.5", in these times' terms; None if it has none."""
        match = _SPAN.fullmatch(text)
        if not match or (match[2] and match[2] not in NANOSECONDS) or float(match[1]) <= 0:
            raise ValueError(f"--every must be above 0, written as 0.5, 30s, 5min or 1h: {text!r}")
        if not match[2]:
            return float(match[1]) if self.kind == "number" else None
        return self.unit and round(float(match[1]) * NANOSECONDS[match[2]]) / self.unit

    def spell_span(self, span: float) -> str:
        """The text that `span` reads as this length."""
        if self.unit is None:
            return f"{span:.12g}"
        length = round(np.array(span).item() * self.unit)  # A NumPy integer could overflow.
        unit = next(u for u in ("d", "h", "min", "s", "ms", "ns") if length % NANOSECONDS[u] == 0)
        return f"{length // NANOSECONDS[unit]}{unit}"

    def spell(self, value: float) -> str:
        """A time as text: a number, an ISO date, or hours, minutes and seconds."""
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
    """The stamps that one or more columns spell together, such as a date and a time of day."""
    if len(parts) == 1:
        return parts[0]
    texts = [pc.ascii_trim_whitespace(part.cast(pa.string())) for part in parts]
    # A spreadsheet's dates come with a time of midnight.
    return pc.replace_substring_regex(
        pc.binary_join_element_wise(*texts, " "), r" 00:00:00\S* ", " "
    )


def parse_times(cells: Cells, schema: Schema) -> Times:
    """The stamps by the schema's format, unit and zone. Those that do not fit are not valid."""
    spelling, names = schema.time_format or "number", None
    if pa.types.is_temporal(cells.type):
        times = _typed(cells)
    elif spelling == "number":
        times = _numbers(cells, schema)
    elif spelling == "duration":
        times = _durations(_trimmed(cells))
    elif spelling in ("ISO8601", "mixed"):
        times = _self_evident(as_text(_trimmed(cells)), spelling)
    elif re.search("%[^dmyYaAbBXzZ]", spelling):
        times = _by_strptime(as_text(cells), spelling)
    else:
        times, names = _dates(cells, spelling.replace("%A", "%a").replace("%B", "%b"))
    if schema.timezone and times.kind == "date":
        times = in_zone(times, schema.timezone)
        return times if names is None else _by_zone_names(times, names)
    return times._replace(zone=schema.timezone) if times.kind == "utc" else times


def in_zone(local: Times, zone: str) -> Times:
    """Local dates as UTC. One that the clocks skip is not valid."""
    unit = next(name for name, length in NANOSECONDS.items() if length == local.unit)
    index = pd.DatetimeIndex(local.values.view(f"M8[{unit}]"))
    passes = [
        index.tz_localize(zone_named(zone), np.full(len(index), summer), nonexistent="NaT")
        for summer in (True, False)
    ]
    valid = local.valid & passes[0].notna()
    first, second = np.sort([one.asi8 for one in passes], axis=0) * valid
    return Times(
        first, valid, "utc", local.unit, zone, (second - first) if (second > first).any() else None
    )


def is_second_pass(time: Any, fold: Any, last: Any, before: Any) -> bool:
    """Whether a time in the repeated hour comes after the clocks went back.

    `last` and `before` are the two times before it in its stream, or None.
    """
    if not fold or last is None:
        return False
    if time == last:  # Only an hourly log repeats a time at once.
        return before is not None and last - before >= fold
    return time < last - fold // 60  # Lines may come a little out of order.


def tidy_day(text: str) -> str:
    """A date with months and weekdays cut to three letters, and 1 for 1st."""
    return _LONG_NAME.sub(r"\1", text)


def _trimmed(cells: Cells) -> Cells:
    text = pc.utf8_trim_whitespace(cells.cast(pa.string()))
    return pc.replace_substring(text, "\N{NARROW NO-BREAK SPACE}", " ")  # as before AM and PM


def _typed(cells: Cells) -> Times:
    valid = as_mask(cells.is_valid())
    if pa.types.is_date(cells.type) or pa.types.is_time(cells.type):
        cells = cells.cast(pa.timestamp("ms") if pa.types.is_date(cells.type) else pa.time64("ns"))
    kind = "utc" if getattr(cells.type, "tz", None) else "date"
    kind = kind if pa.types.is_timestamp(cells.type) else "elapsed"
    values = cells.cast(pa.int64()).fill_null(0).to_numpy()
    return Times(values, valid, kind, NANOSECONDS[cells.type.unit])


def _numbers(cells: Cells, schema: Schema) -> Times:
    """Whole numbers stay whole, since a float cannot hold an epoch to the nanosecond."""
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


def _matched(cells: Cells, pattern: str) -> tuple[dict[str, Text], np.ndarray]:
    """The text of each named group of a pattern, and which cells match it."""
    distinct = pc.unique(cells)
    padded = pc.replace_substring_regex(distinct, r":(\d)\b", r":0\1")  # as for 8:5:3
    parts = pc.extract_regex(padded, f"(?i)^{pattern}$")
    rows = pc.index_in(cells, distinct).to_numpy()
    texts = {one.name: as_text(pc.struct_field(parts, one.name)) for one in parts.type}
    groups = {name: Text(codes[rows], words) for name, (codes, words) in texts.items()}
    return groups, as_mask(parts.is_valid())[rows]


def _lengths(groups: dict[str, Text]) -> np.ndarray:
    """The nanoseconds that matched days, hours, minutes and seconds add up to, less any offset."""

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
    offset = (60 * part("ahead") + part("beyond")) * 60 * SECOND * (1 - 2 * has("sign", "-"))
    return part("days") * DAY + clock * (1 - 2 * has("minus", "-")) - offset


def _durations(cells: Cells) -> Times:
    """Times of day and lengths of time. Two parts are hours and minutes."""
    groups, is_clock = _matched(cells, _DURATION)
    is_clock &= ~(groups["minutes"].blank & groups["half"].blank)
    lengths = np.where(is_clock, _lengths(groups), np.nan)
    codes, words = as_text(cells.filter(~is_clock))
    spans = (_SPAN.fullmatch(word.lower()) for word in words)
    others = [float(m[1]) * NANOSECONDS.get(m[2], np.nan) if m else np.nan for m in spans]
    lengths[~is_clock] = np.array(others)[codes]
    valid = abs(lengths) < 2**62
    return Times(np.where(valid, lengths, 0).round().astype(np.int64), valid, "elapsed", 1)


def _by_strptime(text: Text, spelling: str) -> Times:
    words = pd.Series(text.words, dtype=object)
    written = words.where(words.str.contains(r"\d"))  # pandas would read "now".
    try:
        dates = pd.to_datetime(written, format=spelling, errors="coerce", utc=True)
    except (re.error, ValueError) as error:
        raise ValueError(f"--time-format {spelling!r} is no strptime format: {error}") from None
    valid = dates.notna().to_numpy()
    values = np.where(valid, dates.dt.tz_localize(None).to_numpy("M8[us]").view(np.int64), 0)
    kind = "utc" if re.search("%z|(Z|UTC|GMT)$", spelling) else "date"
    return Times(values[text.codes], valid[text.codes], kind, MICROSECOND)


def _self_evident(text: Text, spelling: str) -> Times:
    """Dates in any spelling that leaves no doubt about the day. All have a zone, or none has."""
    # pandas takes the sign of GMT+02:00 the other way round, and guesses at 01/02/2024.
    words = [re.sub("(?i)(GMT|UTC)(?=[+-])", "", word) for word in text.words]
    words = [word if spelling == "ISO8601" or _ONE_ORDER.match(word) else "" for word in words]
    times = _by_strptime(Text(text.codes, np.array(words, dtype=object)), spelling)
    zoned = np.array([bool(_ZONED.search(word)) for word in words], dtype=bool)[text.codes]
    valid = times.valid & (zoned == zoned.any())
    return Times(times.values * valid, valid, "utc" if zoned.any() else "date", times.unit)


def _dates(cells: Cells, spelling: str) -> tuple[Times, Text | None]:
    """Dates with any time of day, and their zones' names. Few days are distinct: they go apart."""
    zone = "".join(re.findall("%[zZ]", spelling)[:1])
    spelling = " ".join(spelling.replace(zone, "").split())
    day, _, tail = (part.rstrip(" T") for part in spelling.partition("%X"))
    kind, stamp = "utc" if zone == "%z" else "date", pa.timestamp("us", "UTC" if zone else None)
    if is_text(cells) and zone != "%Z" and not tail:
        if day == "%Y-%m-%d" and (cast := try_cast(cells, stamp)) is not None:
            return _typed(cast), None
        # Where days take ten characters, as 31/01/2024 does, slices are far faster than a pattern.
        if (cast := try_cast(pc.utf8_replace_slice(cells, 0, 10, "1970-01-01"), stamp)) is not None:
            days = _by_strptime(as_text(pc.utf8_slice_codeunits(cells, 0, 10)), day)
            if days.valid.all():
                return days._replace(values=days.values + _typed(cast).values, kind=kind), None
    # What follows a day must not be a further part of it, as "24" is of 01/02/2024 and 2024-01-24.
    whole = len(re.findall("%[dmbyY]", day + tail)) > 2
    rest = ".*?" if day in ("", "%Y%m%d") else r"(?:\D.*?)?" if whole else r"(?: \d+:.*?)?"
    weekday, day = re.findall("^(%a,? |)(.*)", day)[0]  # in any language, as it adds nothing
    pattern = f"(?P<day>{_as_pattern(day)})(?P<rest>{rest})(?P<tail>{_as_pattern(tail)})"
    parts = pc.extract_regex(_trimmed(cells), f"(?i)^{_as_pattern(weekday)}{pattern}$")
    before, rest_cells, after = (pc.struct_field(parts, [part]) for part in range(3))
    codes, words = as_text(pc.binary_join_element_wise(before, after, ""))
    tidied = Text(codes, np.array([*map(tidy_day, words)], dtype=object))
    days = _by_strptime(tidied, (day + tail).strip())
    groups, is_clock = _matched(rest_cells, _TIME_OF_DAY + _ZONES[zone])
    valid = days.valid & is_clock
    values = (days.values + (_lengths(groups) // MICROSECOND).astype(np.int64)) * valid
    return Times(values, valid, kind, MICROSECOND), groups.get("zone")


def _as_pattern(spelling: str) -> str:
    return re.sub("%.|.", lambda part: _FIELDS.get(part[0]) or re.escape(part[0]), spelling)


def _by_zone_names(times: Times, names: Text) -> Times:
    """Local times, each in the pass that its zone's name, such as EDT, belongs to."""
    passes = [times.values, times.values + (0 if times.fold is None else times.fold)]
    fits = []
    for values in passes:
        # Zones change their names on a quarter of an hour.
        codes, quarters = pd.factorize(values // (HOUR // 4 // MICROSECOND))
        index = pd.to_datetime(quarters * 900, unit="s", utc=True)
        called = index.tz_convert(zone_named(str(times.zone))).strftime("%Z").to_numpy(object)
        fits.append(called[codes] == np.array([*map(str.upper, names.words)])[names.codes])
    valid = times.valid & (fits[0] | fits[1])
    return times._replace(values=np.where(fits[0], *passes) * valid, valid=valid, fold=None)
