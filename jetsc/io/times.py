"""What time stamps spell: numbers, dates, or time elapsed."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from jetsc.io.cells import Cells, Text, as_text, is_text, join_text, parse_numbers, try_cast
from jetsc.io.columns import NANOSECONDS, time_unit
from jetsc.io.options import ReadOptions

SECOND, HOUR, DAY = (NANOSECONDS[unit] for unit in ("s", "h", "d"))

_SPAN = re.compile(r"(-?\d*\.?\d+(?:e[+-]?\d+)?) ?([^\W\d]*)")
_CLOCK = (
    r"(?i)^(?:(?P<days>-?\d+) days?,? \+?)?(?P<minus>-?)(?P<hours>\d+):(?P<minutes>[0-5]\d)"
    r"(?::(?P<seconds>[0-6]\d(?:[.,]\d+)?))? ?(?P<half>[ap]m)?$"
)
_DAY_AND_CLOCK = r"^(?P<day>.*?)(?:[,T ]+(?P<clock>\d+:\d\d.*?))?(?P<year> \d{4})?$"
_NUMERIC_DAY = re.compile(r"\D*(\d\d?)[./-] ?(\d\d?)[./-] ?(\d{4}|\d\d)")
_ZONE = r":\d\d(?:\.\d+)? ?(?:Z|UTC|GMT|[+-]\d\d:?(?:\d\d)?)$"
_PACKED = {8: "%Y%m%d", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}  # by the number of digits
_TRIAL = 32  # cells that decide the kind


class Times(NamedTuple):
    """One way to read a batch of stamps.

    Attributes:
        values: (rows,) int64, or float64 for numbers with fractions; 0 where not `valid`.
        valid: (rows,) which stamps could be read.
        kind: "number", "elapsed", "date", or "utc" for dates with a time zone.
        unit: the nanoseconds in 1; None for numbers whose column names no unit.
        order: how dates such as 01/02/24 were read: "dmy", "mdy" or "ymd".
    """

    values: np.ndarray
    valid: np.ndarray
    kind: str
    unit: int | None
    order: str | None = None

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
            date = np.datetime64(nanoseconds // 1000, "us").item().isoformat()
            return date + "Z" if self.kind == "utc" else date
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


def parse_times(
    cells: Cells, options: ReadOptions, decimal: str = ".", name: str = ""
) -> list[Times]:
    """The ways to read the most stamps: more than one if the day or the month may be first.

    `name` is the column's, which may give the unit of plain numbers.
    """
    if time_format := options.time_format or options.known.time_format:
        order = "".join(re.findall("%([dmyY])", time_format)).lower()
        times = _dates(as_text(cells), time_format)._replace(order=order or None)
        if options.time_format or times.valid.any():
            return [times]
    if is_text(cells):
        for kind in (pa.int64(), pa.timestamp("us"), pa.timestamp("us", "UTC")):
            if (cast := try_cast(cells, kind)) is not None:
                return [_typed(cast, name)]
    elif pa.types.is_temporal(cells.type) or pa.types.is_integer(cells.type):
        return [_typed(cells, name)]
    trial, words = parse_numbers(cells[:_TRIAL], decimal)
    if words.sum() <= np.isfinite(trial).sum():
        numbers = parse_numbers(cells, decimal)[0]
        valid = np.isfinite(numbers)
        return [Times(np.where(valid, numbers, 0), valid, "number", time_unit(name))]
    cells = pc.ascii_trim_whitespace(cells.cast(pa.string()))
    if _elapsed(as_text(cells[:_TRIAL])).valid.any():
        return [_elapsed(as_text(cells))]
    return _written_dates(cells, options.known.day_first)


def _typed(cells: Cells, name: str) -> Times:
    valid = cells.is_valid().to_numpy(zero_copy_only=False)
    if pa.types.is_date(cells.type) or pa.types.is_time(cells.type):
        cells = cells.cast(pa.timestamp("ms") if pa.types.is_date(cells.type) else pa.time64("ns"))
    values = cells.cast(pa.int64()).fill_null(0).to_numpy()
    if not pa.types.is_integer(cells.type):
        kind = "utc" if getattr(cells.type, "tz", None) else "date"
        kind = kind if pa.types.is_timestamp(cells.type) else "elapsed"
        return Times(values, valid, kind, NANOSECONDS[cells.type.unit])
    first = str(values[0])
    if not time_unit(name) and len(first) in _PACKED and first.startswith(("19", "20")):
        dates = _dates(as_text(cells), _PACKED[len(first)])
        if dates.valid.all():
            return dates
    return Times(values, valid, "number", time_unit(name))


def _elapsed(text: Text) -> Times:
    """Times of day and durations. Two parts are hours and minutes."""
    parts = pc.extract_regex(pa.array(text.words, pa.string()), _CLOCK)
    days, minus, hours, minutes, seconds, half = parts.flatten()
    days, hours, minutes, seconds = (
        np.nan_to_num(parse_numbers(pc.replace_substring(part, ",", "."), ".")[0])
        for part in (days, hours, minutes, seconds)
    )
    half = pc.ascii_lower(half).to_numpy(zero_copy_only=False)
    hours = np.select([half == "am", half == "pm"], [hours % 12, hours % 12 + 12], hours)
    sign = np.where(minus.to_numpy(zero_copy_only=False) == "-", -1, 1)
    lengths = days * DAY + sign * (
        (60 * hours + minutes) * 60 * SECOND + (seconds * SECOND).round()
    )
    for other in np.flatnonzero(parts.is_null()):
        match = _SPAN.fullmatch(text.words[other].lower())
        lengths[other] = float(match[1]) * NANOSECONDS.get(match[2], np.nan) if match else np.nan
    valid = abs(lengths) < 2**62
    values = np.where(valid, lengths, 0).round().astype(np.int64)
    return Times(values[text.codes], valid[text.codes], "elapsed", 1)


def _dates(text: Text, time_format: str) -> Times:
    words = pd.Series(text.words, dtype=object)
    written = words.where(words.str.contains(r"\d"))  # pandas would read "now".
    dates = pd.to_datetime(written, format=time_format, errors="coerce", utc=True)
    valid = dates.notna().to_numpy()
    values = np.where(valid, dates.dt.tz_localize(None).to_numpy("M8[us]").view(np.int64), 0)
    kind = "utc" if words[:_TRIAL].str.contains(_ZONE).any() else "date"
    return Times(values[text.codes], valid[text.codes], kind, NANOSECONDS["us"])


def _written_dates(cells: Cells, day_first: bool | None) -> list[Times]:
    """Days and times of day are read apart, as few days are distinct."""
    days, clock = _split_dates(cells)
    formats: dict[str | None, str] = {None: "mixed"}
    if any(numeric := [_NUMERIC_DAY.fullmatch(word.strip()) for word in days.words]):
        days = Text(days.codes, np.array(["/".join(m.groups()) if m else "" for m in numeric]))
        year = "%Y" if any(m and len(m[3]) == 4 for m in numeric) else "%y"
        formats = {"dmy": f"%d/%m/{year}", "mdy": f"%m/%d/{year}"}
        if year == "%y" and day_first is None:
            formats["ymd"] = "%y/%m/%d"
    ways = []
    for order, spelling in formats.items():
        day = _dates(days, spelling)
        valid = day.valid & clock.valid
        ways.append(Times((day.values + clock.values) * valid, valid, clock.kind, day.unit, order))
    most = max(np.count_nonzero(way.valid) for way in ways)
    ways = [way for way in ways if np.count_nonzero(way.valid) == most]
    remembered = {True: "dmy", False: "mdy", None: ""}[day_first]
    return [way for way in ways if way.order == remembered] or ways


def _split_dates(cells: Cells) -> tuple[Text, Times]:
    """Each stamp's day as text, and its time of day in microseconds."""
    # Where days take ten characters, as 31/01/2024 does, slices are far faster than a pattern.
    clocks = try_cast(pc.utf8_replace_slice(cells, 0, 10, "1970-01-01"), pa.timestamp("us"))
    if clocks is not None:
        return as_text(pc.utf8_slice_codeunits(cells, 0, 10)), _typed(clocks, "")
    parts = pc.extract_regex(cells, _DAY_AND_CLOCK)
    day, clock, year = (as_text(pc.struct_field(parts, [part])) for part in range(3))
    clock.words[clock.words == ""] = "0:00"
    times = _elapsed(clock)
    times = times._replace(values=times.values // 1000, kind="date")
    if not times.valid.all():  # such as those with a time zone
        times = _dates(Text(clock.codes, "1970-01-01 " + clock.words), "mixed")
    return join_text([day, year], " ") if any(year.words) else day, times
