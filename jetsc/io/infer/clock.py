"""Inferring the format, unit and time zone of a column of time stamps from the stamps alone."""

import re

import numpy as np
import pyarrow as pa

from jetsc.io.errors import Ambiguous
from jetsc.io.hints import Hints
from jetsc.io.names import find_each, named_unit
from jetsc.io.parse.cells import Cells
from jetsc.io.parse.times import OFFSET, parse_times, shorten_date
from jetsc.series.schema import Schema

# These zones cover the common rules for summer time, and are offered as examples in errors.
_ZONE_NAMES = (
    "Europe/Berlin Europe/London Europe/Athens America/New_York America/Chicago America/Denver "
    "America/Los_Angeles America/Halifax America/Santiago America/Sao_Paulo America/Mexico_City "
    "Australia/Sydney Australia/Adelaide Pacific/Auckland Africa/Cairo Asia/Jerusalem Asia/Beirut "
    "Europe/Moscow Asia/Kolkata Asia/Shanghai Asia/Tokyo"
)
ZONES = _ZONE_NAMES.split()

_SAMPLE_STAMPS = 100  # Formats are first tried on this many stamps, spread over the column.
_FIELD, _SEPARATOR = r"(\d++|[a-z]{3})", r"([-/., ']{0,2})"
# This matches an optional weekday, and then two or three date fields. The year may follow the time
# of day, as in "Mon Jan 5 08:00:00 2024".
_DAY = re.compile(
    r"(?i)(?:(?:mon|tue|wed|thu|fri|sat|sun|[^\W\d]+\.?(?=,? \d+[-/.] ?\d+[-/.]))(,? ))?"
    rf"{_FIELD}{_SEPARATOR}{_FIELD}"
    rf"(?:{_SEPARATOR}(\d{{4}}|\d\d?+(?!:))|( \S+:.*) (\d{{4}})$)?"
)
_PACKED = re.compile(r"(19|20)\d{6}(\d{4}|\d{6})?(?![\d.])")  # as in 20240131 or 202401310800
_ORDERS = {3: ("dmy", "mdy", "ymd"), 2: ("md", "dm", "ym", "my")}  # by number of fields


def infer_time_format(stamps: Cells, name: str, hints: Hints) -> Schema:
    """The stated schema with the format and unit of the stamps in a column called `name`.

    It is unchanged if no format fits. If several fit, `Ambiguous` is raised.
    """
    choices = time_format_choices(stamps, name, hints)
    if len(choices) > 1:
        raise ambiguous_format(choices, f"{stamps.drop_null()[0]} does not show where its day is")
    return choices[0] if choices else hints.stated


def ambiguous_format(choices: list[Schema], cause: str) -> Ambiguous:
    """The error to raise when several time formats fit."""
    return Ambiguous("time_format", [choice.time_format for choice in choices], cause)


def time_format_choices(stamps: Cells, name: str, hints: Hints) -> list[Schema]:
    """A schema for each format that fits the most stamps.

    There are several if the order of day, month and year is ambiguous, and none if no format fits.
    """
    stated, known = hints.stated, hints.known
    same_column = isinstance(known.time, tuple) and 0 in find_each(known.time, [name])
    unit = stated.time_unit or named_unit(name) or (known.time_unit if same_column else None)
    stamps = stamps.drop_null()
    sample = stamps.take(
        np.linspace(0, len(stamps) - 1, min(_SAMPLE_STAMPS, len(stamps)), dtype=int)
    )
    if stated.time_format:
        formats = [stated.time_format]
    elif pa.types.is_temporal(stamps.type):
        kind = parse_times(sample, Schema()).kind
        formats = [{"date": "%Y-%m-%d %X", "utc": "%Y-%m-%d %X %z"}.get(kind, "duration")]
    else:
        formats = _fitting_formats(stamps, sample, bool(unit), hints)
    choices = [
        stated.replace(time_format=time_format, time_unit=unit if time_format == "number" else None)
        for time_format in formats
    ]
    if choices and "%X %Z" in formats[0] and not stated.timezone:
        zones = [
            z for z in ZONES if _count_valid(sample, choices[0].replace(timezone=z)) == len(sample)
        ]
        raise Ambiguous(
            "timezone", zones, f"{sample[0]} has a zone's short name, which others share"
        )
    return choices


def _fitting_formats(stamps: Cells, sample: Cells, has_unit: bool, hints: Hints) -> list[str]:
    """The formats that fit the most stamps, narrowed to the model's format or order if it fits."""
    known, words = hints.known.time_format, sample.cast(pa.string()).to_pylist()
    # Stamps that differ only in their digits suggest the same formats.
    shapes = {
        re.sub(r"\d", "0", word): shorten_date(" ".join(word.split())) for word in words
    }.values()
    formats = [time_format for word in shapes for time_format in _date_formats(word, has_unit)]
    formats = list(dict.fromkeys([*filter(None, [known]), *formats, "number", "duration"]))
    formats = _best_formats(formats, sample, hints) or _best_formats(["mixed"], sample, hints)
    if len(formats) > 1:  # Only a tie needs the whole column.
        formats = _best_formats(formats, stamps, hints)
    if known in formats:
        return [str(known)]
    # Digits such as 20240131 are dates only if every stamp is one, and the date format is then
    # first.
    if "number" in formats:
        return formats[:1]
    # The model's order of day, month and year applies even if the separators differ.
    same_order = [
        time_format
        for time_format in formats
        if _field_order(time_format) == _field_order(known or "")
    ]
    # Two digits before a month's name are the day, as in 30-Jan-24, wherever they can be.
    return (
        same_order
        or [time_format for time_format in formats if not re.search("%y.*%b", time_format)]
        or formats
    )


def _best_formats(formats: list[str], stamps: Cells, hints: Hints) -> list[str]:
    """The formats that fit the most stamps, with one for each order of day, month and year."""
    fits = [
        _count_valid(stamps, Schema(time_format=f, decimal=hints.stated.decimal)) for f in formats
    ]
    best: dict[str, str] = {}
    for time_format, fit in zip(formats, fits, strict=True):
        if fit == max(fits) > 0:
            best.setdefault(_field_order(time_format), time_format)
    return [*best.values()]


def _count_valid(cells: Cells, schema: Schema) -> int:
    return int(parse_times(cells, schema).valid.sum())


def _field_order(time_format: str) -> str:
    """A format's order of day, month and year, as in "dmy". %Y and %y differ only if first."""
    return re.sub("(?<=.)Y", "y", "".join(re.findall("%([dmbyY])", time_format))) or time_format


def _date_formats(stamp: str, has_unit: bool) -> list[str]:
    """The date formats that one stamp could have, judging by the shape of its fields."""
    zone = (
        " %z"
        if re.search(rf"(?i)(?:\d[:Th]\d\d|[ap]m)[\d:.,]* ?{OFFSET}( \d{{4}})?$", stamp)
        else ""
    )
    zone = zone or " %Z" * bool(re.search(r"[:h]\d\d.* [A-Z]{3,5}( \d{4})?$", stamp))
    if time_first := re.fullmatch(r"(?i)\d\d?:[\d:.]+(?: [ap]m)?(,? )(.+)", stamp):
        return [f"%X{time_first[1]}{day}" for day in _date_formats(time_first[2], has_unit)]
    if _PACKED.match(stamp):
        return [] if has_unit and stamp.isdigit() else ["%Y%m%d" + " %X" * (len(stamp) > 8) + zone]
    if not (match := _DAY.match(stamp)):
        return []
    weekday, first, separator, second, next_separator, third, time_of_day, year = match.groups("")
    parts = [part for part in (first, second, third or year) if part]
    formats = []
    for order in _ORDERS[len(parts)]:
        fields = list(map(_directive, order, parts))
        # Two numbers such as 2024.5 are not a date, and a time of day requires a day of the month.
        is_number = len(parts) == 2 and "%b" not in fields and separator not in ("-", "/")
        if None in fields or is_number or ("d" not in order and match.end() < len(stamp)):
            continue
        day = f"{'%a' * bool(weekday)}{weekday}{fields[0]}{separator}{fields[1]}"
        if time_of_day:
            formats.append(f"{day} %X{zone} {fields[2]}")
        else:
            day += f"{next_separator}{fields[2]}" if third else ""
            formats.append(day + " %X" * (match.end() < len(stamp)) + zone)
    return formats


def _directive(field: str, part: str) -> str | None:
    """The strptime directive that reads the text `part` as the field "d", "m" or "y", or None."""
    if part.isalpha():
        return "%b" if field == "m" else None
    if field == "y":
        return {2: "%y", 4: "%Y"}.get(len(part))
    return f"%{field}" if len(part) <= 2 else None
