"""Reading the .ts format of sktime and aeon."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from jetsc.io.apply.long import apply_long
from jetsc.io.errors import prefixing_errors, rewording_errors
from jetsc.io.hints import Hints
from jetsc.io.infer.timeline import infer_timeline
from jetsc.io.limits import MAX_NAME_LENGTH, check_limit
from jetsc.io.parse.cells import parse_number, without
from jetsc.io.table import Table
from jetsc.series.arrays import Dataset, check_size, pad_series
from jetsc.series.labels import parse_labels

_FLAGS = ("@classlabel", "@targetlabel", "@timestamp", "@univariate")
_STAMPED_SAMPLE = re.compile(r"\(([^(),]*),([^(),]*)\)")


class _Header(NamedTuple):
    labelled: bool
    stamped: bool
    equal_length: bool
    channels: int | None
    classes: set[str | float]


class _Case(NamedTuple):
    line: int
    channels: list[np.ndarray]
    stamps: list[str]
    label: str


def read_ts(lines: Iterable[str], hints: Hints) -> Dataset:
    """Parse a .ts file into (cases, channels, time). The rows decide lengths, not the header."""
    stripped = enumerate(map(str.strip, lines), start=1)
    content = ((number, line) for number, line in stripped if line and line[0] not in "#%")
    header = _read_header(content)
    cases: list[_Case] = []
    channels, length = header.channels, 0
    for number, line in content:
        with prefixing_errors(f"line {number}"):
            check_size((len(cases) + 1, line.count(",") // (2 if header.stamped else 1)))
            case = _read_case(number, line, header)
            channels = channels or len(case.channels)
            if len(case.channels) != channels:
                raise ValueError(f"found {len(case.channels)} channel(s), expected {channels}")
            length = max(length, *map(len, case.channels))
            check_size((len(cases) + 1, channels, length))
        cases.append(case)
    if not cases or not channels:
        raise ValueError("there are no series after @data")
    if not header.labelled and length > 1 and all(len(c.channels[-1]) == 1 for c in cases):
        raise ValueError(f"line {cases[0].line}: ends in a label, but @classLabel is false")
    *others, last = (len(case.channels[-1]) for case in cases)
    if header.equal_length and not header.labelled and len(others) > 1 and last < min(others):
        raise ValueError(f"line {cases[-1].line}: is cut off, as @equalLength is true")
    y = parse_labels(case.label for case in cases) if header.labelled else None
    if header.stamped:
        with rewording_errors(lambda text: re.sub(r"\brow (?=\d)", "line ", text)):
            return replace(_from_stamped(cases, hints), y=y)
    x = pad_series([pad_series(case.channels)[:, 0] for case in cases])
    return Dataset(without(x, hints.stated.missing), y)


def _read_header(content: Iterator[tuple[int, str]]) -> _Header:
    tags: dict[str, list[str]] = {}
    for number, line in content:
        tag, *words = line.lower().split()
        tag, first = tag.replace("_", "").removesuffix("s"), "".join(words[:1])
        if not tag.startswith("@"):
            raise ValueError(f"line {number}: expected a header line such as @classLabel or @data")
        if tag in _FLAGS and first not in ("true", "false"):
            raise ValueError(f"line {number}: {line:.40} must be true or false")
        if tag == "@dimension" and not re.fullmatch(r"[1-9][0-9]{0,8}", first):
            raise ValueError(f"line {number}: @dimensions must be a positive whole number")
        if (tag, first) == ("@targetlabel", "true"):
            raise ValueError(f"line {number}: the series have regression targets, not classes")
        if tag == "@data":
            if words or not tags.keys() & {"@classlabel", "@targetlabel"}:
                raise ValueError(f"line {number}: @data must stand alone, after @classLabel")
            true = {name for name, values in tags.items() if values[:1] == ["true"]}
            channels = int(tags.get("@dimension", ["@univariate" in true])[0]) or None
            classes = set(map(_class_key, tags.get("@classlabel", [])[1:]))
            flags = "@classlabel" in true, "@timestamp" in true, "@equallength" in true
            return _Header(*flags, channels, classes)
        tags[tag] = words
    raise ValueError("there is no @data line")


def _read_case(number: int, line: str, header: _Header) -> _Case:
    label = ""
    if header.labelled:
        line, colon, label = line.rpartition(":")
        label = label.strip()
        undeclared_list = "," in label and label.lower() not in header.classes
        if not colon or label in ("", "?") or undeclared_list:
            raise ValueError("the series has no label after its last ':', but @classLabel is true")
        check_limit(len(label), MAX_NAME_LENGTH, "characters in a label")
        if header.classes and not header.classes.issuperset(map(_class_key, label.split())):
            raise ValueError(f"{label!r:.40} is not a label of @classLabel: is the line cut off?")
    if not header.stamped:
        return _Case(number, [parse_cells(part.split(",")) for part in line.split(":")], [], label)
    channels, stamps = [], []
    for part in re.split(r"(?<=\))\s*:", line):
        pairs = _STAMPED_SAMPLE.findall(part)
        if not pairs or _STAMPED_SAMPLE.sub("", part).strip(", \t"):
            raise ValueError("expected samples as (time,value), as @timeStamps is true")
        stamps.append([stamp.strip() for stamp, _ in pairs])
        channels.append(parse_cells([value for _, value in pairs]))
    if any(other != stamps[0] for other in stamps):
        raise ValueError("the channels have different time stamps")
    return _Case(number, channels, stamps[0], label)


def parse_cells(cells: list[str]) -> np.ndarray:
    """Parse one channel's samples as (time,), with NaN for "?" or an empty cell."""
    try:
        samples = np.array([np.nan if cell.strip() in ("?", "") else float(cell) for cell in cells])
    except ValueError as error:
        raise ValueError(f"{error!s:.80}") from None
    if np.isinf(samples).any():
        raise ValueError("a sample is infinite; write ? for a missing one")
    return samples


def _class_key(label: str) -> str | float:
    """A label in a form that compares equal across letter case and notations such as 1 and 1.0."""
    number = parse_number(label, ".")
    return label.lower() if number is None or np.isnan(number) else number


def _from_stamped(cases: list[_Case], hints: Hints) -> Dataset:
    """Read time-stamped series by converting them to a long table, with one sample a row."""
    lines = np.repeat([case.line for case in cases], [len(case.stamps) for case in cases])
    stamps = [stamp for case in cases for stamp in case.stamps]
    samples = np.hstack([case.channels for case in cases])
    channels = tuple(map(str, range(len(samples))))
    table = Table([*map(pa.array, (lines, stamps, *samples))], ["id", "time", *channels], lines)
    roles = {"id": ("id",), "time": ("time",), "label": (), "channel": (), "values": channels}
    schema = infer_timeline(table, hints.stated.replace(**roles, channels=channels), hints)
    data = apply_long(table, schema, recordings=False)[0]
    timing = ("time_format", "time_unit", "every", "step", "provisional")
    schema = hints.stated.replace(**{name: getattr(schema, name) for name in timing})
    return Dataset(data.x, clock=data.clock, schema=schema)
