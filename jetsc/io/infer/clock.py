"""The one format, unit and zone of a column of times, from its stamps alone."""

import re

import numpy as np
import pyarrow as pa

from jetsc.io.errors import Ambiguous
from jetsc.io.hints import Hints
from jetsc.io.names import find_each, named_unit
from jetsc.io.parse.cells import Cells
from jetsc.io.parse.times import OFFSET, parse_times, tidy_day
from jetsc.series.schema import Schema

# One for each way in which clocks change, to offer as examples.
_ZONE_NAMES = (
    "Europe/Berlin Europe/London Europe/Athens America/New_York America/Chicago America/Denver "
    "America/Los_Angeles America/Halifax America/Santiago America/Sao_Paulo America/Mexico_City "
    "Australia/Sydney Australia/Adelaide Pacific/Auckland Africa/Cairo Asia/Jerusalem Asia/Beirut "
    "Europe/Moscow Asia/Kolkata Asia/Shanghai Asia/Tokyo"
)
ZONES = _ZONE_NAMES.split()

_SAMPLE = 100  # stamps, spread over the column
_FIELD, _JOINT = r"(\d++|[a-z]{3})", r"([-/., ']{0,2})"
_DAY = re.compile(
    r"(?i)(?:(?:mon|tue|wed|thu|fri|sat|sun|[^\W\d]+\.?(?=,? \d+[-/.] ?\d+[-/.]))(,? ))?"
    rf"{_FIELD}{_JOINT}{_FIELD}"
    rf"(?:{_JOINT}(\d{{4}}|\d\d?+(?!:))|( \S+:.*) (\d{{4}})$)?"
)
_PACKED = re.compile(r"(19|20)\d{6}(\d{4}|\d{6})?(?![\d.])")
_ORDERS = {3: ("dmy", "mdy", "ymd"), 2: ("md", "dm", "ym", "my")}


def infer_clock(stamps: Cells, name: str, hints: Hints) -> Schema:
    """The stated schema with the format, unit and zone of the stamps in a column called `name`."""
    choices = clock_choices(stamps, name, hints)
    if len(choices) > 1:
        raise which_format(choices, f"{stamps.drop_null()[0]} does not show where its day is")
    return choices[0] if choices else hints.stated


def which_format(choices: list[Schema], cause: str) -> Ambiguous:
    """The question that is left when several formats fit."""
    return Ambiguous("time_format", [choice.time_format for choice in choices], cause)


def clock_choices(stamps: Cells, name: str, hints: Hints) -> list[Schema]:
    """The schemas that fit the most stamps: several if the day, month or year may be first."""
    stated, known = hints.stated, hints.known
    same_column = isinstance(known.time, tuple) and 0 in find_each(known.time, [name])
    unit = stated.time_unit or named_unit(name) or (known.time_unit if same_column else None)
    stamps = stamps.drop_null()
    sample = stamps.take(np.linspace(0, len(stamps) - 1, min(_SAMPLE, len(stamps)), dtype=int))
    if stated.time_format:
        formats = [stated.time_format]
    elif pa.types.is_temporal(stamps.type):
        kind = parse_times(sample, Schema()).kind
        formats = [{"date": "%Y-%m-%d %X", "utc": "%Y-%m-%d %X %z"}.get(kind, "duration")]
    else:
        formats = _fitting_formats(stamps, sample, bool(unit), hints)
    choices = [
        stated.replace(time_format=spelling, time_unit=unit if spelling == "number" else None)
        for spelling in formats
    ]
    if choices and "%X %Z" in formats[0] and not stated.timezone:
        zones = [z for z in ZONES if _fit(sample, choices[0].replace(timezone=z)) == len(sample)]
        raise Ambiguous(
            "timezone", zones, f"{sample[0]} has a zone's short name, which others share"
        )
    return choices


def _fitting_formats(stamps: Cells, sample: Cells, has_unit: bool, hints: Hints) -> list[str]:
    known, words = hints.known.time_format, sample.cast(pa.string()).to_pylist()
    # Stamps that differ only in their digits suggest the same formats.
    shapes = {re.sub(r"\d", "0", word): tidy_day(" ".join(word.split())) for word in words}.values()
    formats = [spelling for word in shapes for spelling in _date_formats(word, has_unit)]
    formats = list(dict.fromkeys([*filter(None, [known]), *formats, "number", "duration"]))
    formats = _best(formats, sample, hints) or _best(["mixed"], sample, hints)
    if len(formats) > 1:  # Only a tie needs the whole column.
        formats = _best(formats, stamps, hints)
    if known in formats:
        return [str(known)]
    # Digits are a date only if every stamp is one. A model's order holds in any spelling.
    if "number" in formats:
        return formats[:1]
    alike = [spelling for spelling in formats if _order(spelling) == _order(known or "")]
    # Two digits before a month's name are the day, as in 30-Jan-24, wherever they can be.
    return (
        alike or [spelling for spelling in formats if not re.search("%y.*%b", spelling)] or formats
    )


def _best(formats: list[str], stamps: Cells, hints: Hints) -> list[str]:
    """The formats that fit the most stamps, with one for each order of day, month and year."""
    fits = [_fit(stamps, Schema(time_format=f, decimal=hints.stated.decimal)) for f in formats]
    best: dict[str, str] = {}
    for spelling, fit in zip(formats, fits, strict=True):
        if fit == max(fits) > 0:
            best.setdefault(_order(spelling), spelling)
    return [*best.values()]


def _fit(cells: Cells, schema: Schema) -> int:
    return int(parse_times(cells, schema).valid.sum())


def _order(spelling: str) -> str:
    """The order of a format's day, month and year. A year in full at the front says no more."""
    return re.sub("(?<=.)Y", "y", "".join(re.findall("%([dmbyY])", spelling))) or spelling


def _date_formats(stamp: str, has_unit: bool) -> list[str]:
    """The formats that a stamp's shape allows."""
    zone = (
        " %z"
        if re.search(rf"(?i)(?:\d[:Th]\d\d|[ap]m)[\d:.,]* ?{OFFSET}( \d{{4}})?$", stamp)
        else ""
    )
    zone = zone or " %Z" * bool(re.search(r"[:h]\d\d.* [A-Z]{3,5}( \d{4})?$", stamp))
    if clock_first := re.fullmatch(r"(?i)\d\d?:[\d:.]+(?: [ap]m)?(,? )(.+)", stamp):
        return [f"%X{clock_first[1]}{day}" for day in _date_formats(clock_first[2], has_unit)]
    if _PACKED.match(stamp):
        return [] if has_unit and stamp.isdigit() else ["%Y%m%d" + " %X" * (len(stamp) > 8) + zone]
    if not (match := _DAY.match(stamp)):
        return []
    weekday, first, joint, second, next_joint, third, clock, year = match.groups("")
    parts = [part for part in (first, second, third or year) if part]
    formats = []
    for order in _ORDERS[len(parts)]:
        fields = list(map(_directive, order, parts))
        # Two numbers alone are no date as 2024.5, and a time of day needs its day.
        plain = len(parts) == 2 and "%b" not in fields and joint not in ("-", "/")
        if None in fields or plain or ("d" not in order and match.end() < len(stamp)):
            continue
        day = f"{'%a' * bool(weekday)}{weekday}{fields[0]}{joint}{fields[1]}"
        if clock:
            formats.append(f"{day} %X{zone} {fields[2]}")
        else:
            day += f"{next_joint}{fields[2]}" if third else ""
            formats.append(day + " %X" * (match.end() < len(stamp)) + zone)
    return formats


def _directive(field: str, part: str) -> str | None:
    if part.isalpha():
        return "%b" if field == "m" else None
    if field == "y":
        return {2: "%y", 4: "%Y"}.get(len(part))
    return f"%{field}" if len(part) <= 2 else None
