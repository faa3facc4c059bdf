"""The form of live lines: CSV or JSON, and what each column or key is."""

import csv
import json
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

from jetsc.io.cells import any_number, parse_number
from jetsc.io.columns import (
    find_each,
    find_roles,
    is_like_training,
    listed,
    match_channels,
    name_key,
    only_one,
    recall,
    role_of,
    select,
    time_columns,
)
from jetsc.io.header import find_separator
from jetsc.io.options import ReadOptions

_DECODER = json.JSONDecoder()
_PLAIN_VALUE_NAMES = {"value", "values", "sample", "x"}


class Columns(NamedTuple):
    """Positions of a line's cells, by role."""

    id: list[int]
    time: list[int]
    channel: int | None  # names the channel of the one value
    values: dict[int, int]  # by the model's channel
    whole: int | None  # may hold anything that `push` takes
    end: int | None
    left_out: list[str]


class Form:
    """The form that the first line shows, for a model of some `channels`."""

    def __init__(self, first: str, channels: int, options: ReadOptions) -> None:
        self._channels, self._options = channels, options
        self.columns: Callable[[tuple[str, ...]], Columns] = lru_cache(1024)(self._find_columns)
        self.is_json = first.lstrip().startswith("{")
        self.sep = "," if self.is_json else self._separator(first)
        self._header: list[str] | None = None
        if not self.is_json:
            self._start_csv([cell.strip() for cell in self._cells(first)])
            self._check_columns()

    @property
    def has_names(self) -> bool:
        """Whether the first line names its cells, as a header or JSON does."""
        return self.is_json or self._header is not None

    def split(self, line: str) -> tuple[tuple[str, ...], Any] | None:
        """The names of a line's cells, and the cells; None for a header or an empty row."""
        if self.is_json:
            line = line.strip()
            try:
                record, end = _DECODER.raw_decode(line)
            except (ValueError, RecursionError):
                record = end = None
            if type(record) is not dict or end != len(line):
                raise ValueError("it is not a JSON object")
            return tuple(record), record.values()
        cells = self._cells(line)
        if not (first := cells[0].strip()) or (self._header and first == self._header[0]):
            tidy = [cell.strip() for cell in cells]
            if tidy == self._header or not any(tidy):
                return None
        if len(cells) != len(self._names):
            raise ValueError(f"it has {len(cells)} cell(s), not {len(self._names)}")
        return self._names, cells

    def _separator(self, first: str) -> str:
        options = self._options
        if options.separator or (options.known.sep and options.known.sep in first):
            return str(options.separator or options.known.sep)
        if options.decimal == "," and parse_number(first, ",") is not None:
            return ";"  # 0,31 is one value, not an id and a value
        found = find_separator([first.replace("|", "") if "," in first else first])  # A|7 is an id.
        return (
            "," if found == " " and (" " not in first.strip() or self._is_value(first)) else found
        )

    def _cells(self, line: str) -> list[str]:
        if self.sep != ";":
            line = line.removesuffix(";")  # Some loggers end each line so.
        if self.sep == " ":
            line = " ".join(line.split())
        if '"' not in line:
            return line.split(self.sep)
        try:
            return next(csv.reader([line], delimiter=self.sep, skipinitialspace=True))
        except csv.Error as error:
            raise ValueError(f"it is not CSV: {error}") from None

    def _start_csv(self, cells: list[str]) -> None:
        options = self._options
        if self._is_header(cells) if options.headed is None else options.headed:
            self._header, self._names = cells, tuple(cells)
            return
        self._names = tuple(map(str, range(len(cells))))
        if options.known.layout == "long" and is_like_training(cells, False, options):
            options = recall(list(self._names), False, options)
            options = replace(options, id=options.id or "none")
        elif options.id is None and options.values is None:
            if len(cells) not in (self._channels, self._channels + 1):
                raise ValueError(
                    f"the input has {len(cells)} columns and no header: a line must hold an id and "
                    f"{self._channels} value(s), or the first line must name the columns"
                )
            has_id = len(cells) > self._channels
            if has_id and _has_fraction(cells[0]):
                raise ValueError(
                    f"the input has no header, and {cells[0]!r:.40} looks like a time or a value, "
                    "not an id: give --id first, or --id none with --time or --values"
                )
            options = replace(options, id="first" if has_id else "none")
        self._options = replace(options, channel_names=())

    def _check_columns(self) -> None:
        try:
            self.columns(self._names)
        except ValueError:
            names = self._header or []
            if any(map(_has_fraction, names)) and not any(map(role_of, names)):
                raise ValueError("it holds samples: each run's input needs its header") from None
            raise

    def _is_header(self, cells: list[str]) -> bool:
        """A line of samples ends in a number or a state, or in the empty cells of missing ones."""
        if cells[0].lower() == "id":
            return True
        if len(cells) > 1 and not any(cells[1:]):  # "value," is a header, and "pump-7," is not
            return self._is_value(cells[0])
        last, states = next(filter(None, reversed(cells)), ""), self._options.known.states
        return any_number(last) is None and not any(
            last.lower() in pair for pair in states.values()
        )

    def _is_value(self, name: str) -> bool:
        return name_key(name) in {*_PLAIN_VALUE_NAMES, *map(name_key, self._options.channel_names)}

    def _find_columns(self, header: tuple[str, ...]) -> Columns:
        names, options = list(header), self._options
        names += _lacking(names, options) if self.is_json else []
        if self.has_names:
            options = recall(names, True, options)
        roles = find_roles(names, options)
        if options.id is None:
            only_one(roles.id, names, "id")
        ends = [c for c, name in enumerate(names) if name_key(name) == "end"]
        end = ends[0] if ends and names[ends[0]] not in options.channel_names else None
        offered = [column for column in roles.values if column != end]
        unknown = [c for c in offered if not self._is_value(names[c]) and options.values is None]
        channel = only_one([c for c in roles.channel if c < len(header)], names, "channel")
        if channel is None:
            values, whole = self._match(offered, names, options)
        else:
            offered = [column for column in offered if column not in unknown] or offered
            values, whole = dict(enumerate(offered)), None
            only_one(offered, names, "values")
        # Without ids, a column of unknown meaning may be what tells the streams apart.
        if unknown and not (roles.id or options.id):
            raise ValueError(
                f"none of {listed(range(len(names)), names)} is an id: name it with --id, "
                "or give --id none for a single stream"
            )
        values = {code: column for code, column in values.items() if column < len(header)}
        time = [column for column in time_columns(roles, names, options) if column < len(header)]
        if not values and end is None:
            raise ValueError("it has no values: list their columns with --values")
        if values and not time and options.gridded:
            raise ValueError(
                f"the model's samples are {options.spacing} apart, so each line needs a time: name "
                "its column with --time, or give --every none to take each line as the next sample"
            )
        lacks = channel is None and len(values) < self._channels
        left_out = [names[c] for c in unknown if lacks and c not in values.values()]
        return Columns(roles.id, time, channel, values, whole if values else None, end, left_out)

    def _match(
        self, offered: list[int], names: list[str], options: ReadOptions
    ) -> tuple[dict[int, int], int | None]:
        """The column of each channel that a line has, and any that may hold a whole sample."""
        given = [names[column] for column in offered]
        order = find_each(options.channel_names, given)
        by_name = max(order, default=-1) >= 0
        plain = len(given) == 1 and (options.values or name_key(given[0]) in _PLAIN_VALUE_NAMES)
        if plain and not by_name and (self.is_json or self._channels == 1):
            return {0: offered[0]}, offered[0] if self.is_json else None
        if not order and given:
            order = list(range(len(given)))
            if len(given) != self._channels:
                raise ValueError(
                    f"the values are {listed(offered, names)}, but the model takes "
                    f"{self._channels} channel(s): list the columns for those with --values"
                )
        elif given and not (self.is_json and by_name and options.values is None):
            order = match_channels(given, options)  # Only a JSON message may lack any channel.
        values = {code: offered[found] for code, found in enumerate(order) if found >= 0}
        return values, values.get(0) if self.is_json and self._channels == 1 else None


def _has_fraction(cell: str) -> bool:
    return (any_number(cell) or 0) % 1 > 0


def _lacking(keys: list[str], options: ReadOptions) -> list[str]:
    """The keys that options name and a record lacks, as one with some channels or an end does."""
    stated = (options.time, options.label, options.channel, options.values)
    named = [name.strip() for text in stated if isinstance(text, str) for name in text.split(",")]
    return [n for n in named if n.lower() != "none" and not select(keys, n, "", strict=False)]
