"""Lines of CSV or JSON, one sample each, as `jetsc stream` reads them."""

import csv
import json
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any, NamedTuple

from jetsc.io.cells import MISSING, parse_number
from jetsc.io.columns import (
    Roles,
    find_each,
    find_roles,
    listed,
    name_key,
    only_one,
    time_columns,
)
from jetsc.io.options import ReadOptions

LONE_STREAM = "0"  # the id of input that has no ids

_PLAIN_VALUE_NAMES = {"value", "values", "sample", "x"}
_SWITCH_VALUES = {"true": 1.0, "false": 0.0}
_YES, _NO = {"true", "1", "yes"}, {"false", "0", "no", "none", ""}


class Reading(NamedTuple):
    """What one line says."""

    stream: str | int
    sample: Any  # as `Streams.push` takes it; None if the line has none
    stamp: str  # the time as written; empty if the line has none
    time: float | None  # the same as a number; None if it is neither a number nor an ISO date
    ends: bool  # whether the stream ends here
    complaint: str | None = None  # about a value that was taken as missing

    @property
    def only_ends(self) -> bool:
        """Whether the line ends its stream and has no value."""
        values = self.sample if isinstance(self.sample, list) else [self.sample]
        return self.ends and all(value is None or value != value for value in values)


class _Columns(NamedTuple):
    id: list[int]
    time: list[int]
    values: list[int]  # in the model's channel order
    end: int | None


class LineReader:
    """Reads lines in the form that the first one shows."""

    def __init__(
        self, first: str, channels: int, channel_names: Sequence[str] | None, options: ReadOptions
    ) -> None:
        self._channels, self._channel_names = channels, tuple(channel_names or ())
        self._options = options
        self._columns: Callable[[tuple[str, ...]], _Columns] = lru_cache(64)(self._find_columns)
        self.is_json = first.lstrip().startswith("{")
        self._sep = "," if self.is_json else options.separator or separator(first)
        if options.decimal == "," and options.sep is None and parse_number(first, ",") is not None:
            self._sep = ";"  # 0,31 is one value, not an id and a value
        if not self.is_json:
            self._start_csv(self._cells(first))

    def read(self, line: str) -> Reading | None:
        """None for a header or an empty row; ValueError for a line that cannot be used."""
        if self.is_json:
            record = _json_object(line)
            return self._reading(list(record.values()), self._columns(tuple(record)))
        cells = self._cells(line)
        if cells == self._header or not any(cells):
            return None
        if len(cells) != self._width:
            raise ValueError(f"it has {len(cells)} cell(s), not {self._width}")
        return self._reading(cells, self._csv_columns)

    def _cells(self, line: str) -> list[str]:
        try:
            row = next(csv.reader([line], delimiter=self._sep, skipinitialspace=True))
        except csv.Error as error:
            raise ValueError(f"it is not CSV: {error}") from None
        return [cell.strip() for cell in row]

    def _start_csv(self, cells: list[str]) -> None:
        stated = self._options.header
        headed = self._is_header(cells) if stated is None else stated in ("yes", True)
        self._header, self._width = cells if headed else None, len(cells)
        if headed:
            self._csv_columns = self._find_columns(tuple(cells))
            return
        if self._options.id is None and self._options.values is None:
            if len(cells) not in (self._channels, self._channels + 1):
                raise ValueError(
                    f"the input has {len(cells)} columns and no header: a line must hold an id and "
                    f"{self._channels} value(s), or the first line must name the columns"
                )
            has_id = len(cells) > self._channels
            if has_id and (self._number(cells[0]) or 0) % 1 > 0:
                raise ValueError(
                    f"the input has no header, and {cells[0]!r:.40} looks like a time or a value, "
                    "not an id: give --id first, or --id none with --time or --values"
                )
            self._options = replace(self._options, id="first" if has_id else "none")
        self._channel_names = ()
        self._csv_columns = self._find_columns(tuple(map(str, range(len(cells)))))

    def _is_header(self, cells: list[str]) -> bool:
        """A line of samples ends in a number, or in the empty cells of missing ones."""
        if cells[0].lower() == "id":
            return True
        if len(cells) > 1 and not any(cells[1:]):  # "value," is a header, and "pump-7," is not
            return self._names_values(cells[0])
        return self._number(next(filter(None, reversed(cells)), "")) is None

    def _names_values(self, name: str) -> bool:
        return name_key(name) in {*_PLAIN_VALUE_NAMES, *map(name_key, self._channel_names)}

    def _find_columns(self, header: tuple[str, ...]) -> _Columns:
        names, options = list(header), self._options
        roles = self._roles(names)
        if roles.channel:
            raise ValueError(f"a line must hold every channel, not one {names[roles.channel[0]]!r}")
        if options.id is None:
            only_one(roles.id, names, "id")
        ends = [column for column in range(len(names)) if name_key(names[column]) == "end"]
        end = ends[0] if ends and names[ends[0]] not in self._channel_names else None
        offered = [column for column in roles.values if column != end]
        values = self._match(offered, names) if offered or end is None else []
        # Without ids, a column of unknown meaning may be what tells the streams apart.
        if not (roles.id or options.id) and not all(self._names_values(names[c]) for c in offered):
            raise ValueError(
                f"none of {listed(range(len(names)), names)} is an id: name it with --id, "
                "or give --id none for a single stream"
            )
        return _Columns(roles.id, time_columns(roles, names, options), values, end)

    def _roles(self, names: list[str]) -> Roles:
        try:
            return find_roles(names, replace(self._options, channel_names=self._channel_names))
        except ValueError:
            # A record that only ends its stream lacks the other keys that the options name.
            bare = find_roles(
                names, ReadOptions(id=self._options.id, channel_names=self._channel_names)
            )
            if self.is_json and [name_key(names[column]) for column in bare.values] == ["end"]:
                return bare._replace(time=[])
            raise

    def _match(self, offered: list[int], names: list[str]) -> list[int]:
        """The columns of the model's channels, in its order."""
        wanted = self._channel_names
        if min(order := find_each(wanted, [names[column] for column in offered]), default=-1) >= 0:
            return [offered[position] for position in order]
        keys = map(name_key, [*wanted, *(names[column] for column in offered)])
        plain = len(offered) == 1 and not _PLAIN_VALUE_NAMES.isdisjoint(keys)
        by_position = not wanted or plain or self._options.values is not None
        if (by_position and len(offered) == self._channels) or (plain and self.is_json):
            return offered
        takes = ", ".join(wanted) or f"{self._channels} channel(s)"
        raise ValueError(
            f"the values are {listed(offered, names) or 'missing'}, but the model takes "
            f"{takes:.200}: list the columns for those, in order, with --values"
        )

    def _reading(self, cells: list[Any], columns: _Columns) -> Reading:
        ids = [cells[column] for column in columns.id] or [LONE_STREAM]
        if any(type(part) not in (str, int) or part == "" for part in ids):
            raise ValueError("its id must be text or a whole number")
        stream = ids[0] if len(ids) == 1 else "/".join(map(str, ids))
        end = "" if columns.end is None else str(cells[columns.end]).lower()
        if end not in _YES | _NO:
            raise ValueError(f"its end must be true or false, not {end!r:.40}")
        parts = [str(cells[column]) for column in columns.time]
        stamp = "" if any(part.lower() in MISSING for part in parts) else " ".join(parts)
        time = self._time(stamp)
        values = [cells[column] for column in columns.values]
        if any(isinstance(value, list | dict) for value in values) or len(values) < self._channels:
            whole = values[0] if len(values) == 1 else values or None
            return Reading(stream, whole, stamp, time, end in _YES)
        sample, complaint = self._sample(values)
        return Reading(stream, sample, stamp, time, end in _YES, complaint)

    def _sample(self, values: list[Any]) -> tuple[Any, str | None]:
        """An unreadable value counts as missing, which keeps later samples at their times."""
        sample, complaint = [], None
        for value in values:
            number = self._number(str(value))
            if number is None or math.isinf(number):
                number, complaint = math.nan, f"{value!r:.40} is not a finite number"
            sample.append(number)
        return sample[0] if len(sample) == 1 else sample, complaint

    def _number(self, cell: str) -> float | None:
        decimal = self._options.decimal or ("," if self._sep != "," and "," in cell else ".")
        return _SWITCH_VALUES.get(cell.lower(), parse_number(cell, decimal))

    def _time(self, cell: str) -> float | None:
        if (number := self._number(cell)) is not None:
            return number if math.isfinite(number) else None
        try:
            moment = datetime.fromisoformat(cell)
        except ValueError:
            return None
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def separator(line: str) -> str:
    """The character between a line's cells. A bar may be part of an id, so it comes last."""
    return next((mark for mark in "\t;,|" if mark in line), ",")


def _json_object(line: str) -> dict[str, Any]:
    try:
        record = json.loads(line)
    except (ValueError, RecursionError):
        record = None
    if not isinstance(record, dict):
        raise ValueError("it is not a JSON object")
    return record
