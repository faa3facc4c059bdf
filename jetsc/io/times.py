"""What time stamps spell: numbers, dates, or time elapsed."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.tseries.api import guess_datetime_format

from jetsc.io.cells import Cells, Text, as_text, is_text, parse_numbers, try_cast
from jetsc.io.columns import NANOSECONDS, time_unit
from jetsc.io.options import ReadOptions

SECOND, HOUR, DAY = (NANOSECONDS[unit] for unit in ("s", "h", "d"))

_SPAN = re.compile(r"(-?\d*\.?\d+(?:e[+-]?\d+)?) ?([^\W\d]*)")
_CLOCK = re.compile(
    r"(?:(-?\d+) days?,? \+?)?(-?)(\d+):([0-5]\d)(?::([0-6]\d(?:[.,]\d+)?))? ?([ap]m)?"
)
_NUMERIC_DATE = r"^\D*(?P<day>\d\d?[./-] ?\d\d?[./-] ?(?:\d{4}|\d\d))(?:[,T ]+|$)(?P<clock>.*)"
_ZONE = r":\d\d(?:\.\d+)? ?(?:Z|UTC|GMT|[+-]\d\d:?(?:\d\d)?)$"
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
            raise ValueError(f"--every must be above 0, such as 0.5, 30s, 15min or 1h: {text!r}")
        if not match[2]:
            return float(match[1]) if self.kind == "number" else None
        return self.unit and round(float(match[1]) * NANOSECONDS[match[2]]) / self.unit

    def spell_span(self, span: float) -> str:
        """The text that `span` reads as this length."""
        if self.unit is None:
            return f"{span:.12g}"
        length = round(span * self.unit)
        unit = next(u for u in ("d", "h", "min", "s", "ms", "ns") if length % NANOSECONDS[u] == 0)
        return f"{length // NANOSECONDS[unit]}{unit}"

    def spell(self, value: float) -> str:
        """A time as text: a number, an ISO date, or hours, minutes and seconds."""
        if self.kind == "number" or self.unit is None:
            return str(value) if isinstance(value, int | np.integer) else f"{value:.15g}"
        nanoseconds = int(value) * self.unit
        if self.kind != "elapsed":
            return np.datetime64(nanoseconds // 1000, "us").item().isoformat() + "Z" * (
                self.kind == "utc"
            )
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
        text = as_text(cells)
        times = _dates(text, text.words, time_format)
        if options.time_format or times.valid.any():
            return [times]
    if is_text(cells):
        for kind in (pa.int64(), pa.timestamp("us"), pa.timestamp("us", "UTC")):
            if (cast := try_cast(cells, kind)) is not None:
                return [_typed(cast, name)]
    elif pa.types.is_temporal(cells.type) or pa.types.is_integer(cells.type):
        return [_typed(cells, name)]
    if 2 * parse_numbers(cells[:_TRIAL], decimal)[1].sum() <= min(len(cells), _TRIAL):
        numbers = parse_numbers(cells, decimal)[0]
        valid = np.isfinite(numbers)
        return [Times(np.where(valid, numbers, 0), valid, "number", time_unit(name))]
    cells = pc.ascii_trim_whitespace(cells.cast(pa.large_string()))
    trial = as_text(cells[:_TRIAL]).words
    if any(_elapsed(word) is not None for word in trial):
        return [_durations(as_text(cells))]
    if any(re.match(_NUMERIC_DATE, word) for word in trial):
        return _numeric_dates(cells, options.known.day_first)
    text = as_text(cells)
    words = pd.Series(text.words, dtype=object).str.replace(r"(:\d\d),(\d)", r"\1.\2", regex=True)
    named_month = re.match(r"(\d\d?[ -])?[A-Za-z]{3}", words[0])
    # One format for all is far faster than "mixed", which parses each stamp on its own.
    times = _dates(text, words, (named_month and guess_datetime_format(words[0])) or "ISO8601")
    return [times if times.valid.all() else _dates(text, words, "mixed")]


def _typed(cells: Cells, name: str) -> Times:
    valid = cells.is_valid().to_numpy(zero_copy_only=False)
    if pa.types.is_date(cells.type) or pa.types.is_time(cells.type):
        cells = cells.cast(pa.timestamp("ms") if pa.types.is_date(cells.type) else pa.time64("ns"))
    values = cells.cast(pa.int64()).fill_null(0).to_numpy()
    if not pa.types.is_integer(cells.type):
        kind = "utc" if getattr(cells.type, "tz", None) else "date"
        kind = kind if pa.types.is_timestamp(cells.type) else "elapsed"
        return Times(values, valid, kind, NANOSECONDS[cells.type.unit])
    if not time_unit(name) and ((values > 1900_00_00) & (values < 2100_00_00)).all():
        text = as_text(cells)
        if (dates := _dates(text, text.words, "%Y%m%d")).valid.all():
            return dates
    return Times(values, valid, "number", time_unit(name))


def _elapsed(word: str) -> int | None:
    """The nanoseconds in a time of day or a duration. Two parts are hours and minutes."""
    length = None
    if match := _CLOCK.fullmatch(word.lower()):
        days, minus, hours, minutes, seconds, half = match.groups()
        hour = int(hours) % 12 + 12 * (half == "pm") if half else int(hours)
        clock = (60 * hour + int(minutes)) * 60 * SECOND
        clock += round(float((seconds or "0").replace(",", ".")) * SECOND)
        length = int(days or 0) * DAY + (-clock if minus else clock)
    elif (match := _SPAN.fullmatch(word.lower())) and match[2] in NANOSECONDS:
        length = round(min(max(float(match[1]) * NANOSECONDS[match[2]], -1e19), 1e19))
    return length if length is not None and abs(length) < 2**62 else None


def _durations(text: Text) -> Times:
    lengths = [_elapsed(word) for word in text.words]
    values = np.array([length or 0 for length in lengths], dtype=np.int64)
    valid = np.array([length is not None for length in lengths])
    return Times(values[text.codes], valid[text.codes], "elapsed", 1)


def _dates(text: Text, words: np.ndarray | pd.Series | list[str], time_format: str) -> Times:
    """Dates from a spelling of each of the text's words."""
    spellings = pd.Series(words, dtype=object)
    dates = pd.to_datetime(spellings, format=time_format, errors="coerce", utc=True)
    valid = dates.notna().to_numpy()
    values = np.where(valid, dates.dt.tz_localize(None).to_numpy("M8[us]").view(np.int64), 0)
    kind = "utc" if spellings[:_TRIAL].str.contains(_ZONE).any() else "date"
    return Times(values[text.codes], valid[text.codes], kind, NANOSECONDS["us"])


def _numeric_dates(cells: Cells, day_first: bool | None) -> list[Times]:
    """Days and times of day are read apart, as few of either are distinct."""
    parts = pc.extract_regex(cells, _NUMERIC_DATE)
    days, clocks = (as_text(pc.struct_field(parts, name)) for name in ("day", "clock"))
    lengths = [_elapsed(word or "0:00") for word in clocks.words]
    if None in lengths:  # such as those with a time zone
        clock = _dates(clocks, "1970-01-01 " + clocks.words, "mixed")
    else:
        clock = Times(np.array(lengths)[clocks.codes] // 1000, np.array(True), "date", 1000)
    words = [re.sub(r"[./-] ?", "/", word) for word in days.words]
    year = "%Y" if any(re.search(r"\d{4}", word) for word in words) else "%y"
    formats = {"dmy": f"%d/%m/{year}", "mdy": f"%m/%d/{year}"}
    if year == "%y" and day_first is None:
        formats["ymd"] = "%y/%m/%d"
    ways = []
    for order, spelling in formats.items():
        day = _dates(days, words, spelling)
        values, valid = day.values + clock.values, day.valid & clock.valid
        ways.append(clock._replace(values=values * valid, valid=valid, order=order))
    ways = [way for way in ways if way.valid.sum() == max(other.valid.sum() for other in ways)]
    remembered = [
        way for way in ways if way.order == {True: "dmy", False: "mdy", None: ""}[day_first]
    ]
    return remembered or ways
