"""Decodes lines of live input, and splits them into cells as JSON objects or as CSV rows."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from jetsc.io.hints import Hints
from jetsc.io.infer.dialect import SAMPLE_ROWS
from jetsc.io.infer.roles import with_training_roles
from jetsc.io.names import find_each
from jetsc.live.columns import Columns, find_columns
from jetsc.live.messages import Diagnostics
from jetsc.live.tables import Line, Table, infer_table, split_rows

MAX_LINE_BYTES = 2**20

_DECODER = json.JSONDecoder()


class Batch(NamedTuple):
    """Lines that arrived together.

    Attributes:
        lines: The lines, without their line breaks.
        ids: For each line, the stream id to use if it names none, such as its MQTT topic.
        is_last: Whether the input ends here. A line in such a batch had no line break.
        is_queued: Whether the source keeps the lines until they are acknowledged, as a broker does.
    """

    lines: list[bytes]
    ids: list[str] | None = None
    is_last: bool = False
    is_queued: bool = False


class Part(NamedTuple):
    """Records that have the same columns, stored column by column.

    Attributes:
        names: The name of each column.
        roles: The role of each column.
        lines: The line number of each record.
        cells: For each column, its cell in each record.
    """

    names: Sequence[str]
    roles: Columns
    lines: Sequence[int]
    cells: list[Sequence[Any]]


class RecordReader:
    """Splits UTF-8 lines into records. A line that cannot be read is skipped with a warning.

    Args:
        channels: The model's number of channels.
        hints: The reading options, and how the model's training files were read.
        keys: The JSON keys by role. If empty, it is filled in from the first sample. Later records
            keep these roles, so a key that the source adds cannot change how they are read.
        diagnostics: Receives the warnings.

    Attributes:
        is_json: Whether the input is JSON or CSV. None until the first lines show which.
        table: The layout, if the input is CSV.
        line: The number of the last line read.
    """

    def __init__(
        self, channels: int, hints: Hints, keys: dict[str, list[str]], diagnostics: Diagnostics
    ) -> None:
        self.is_json: bool | None = None
        self.table: Table | None = None
        self._keys = keys
        self.line, self._channels, self._hints, self._diagnostics = 0, channels, hints, diagnostics
        self._waiting: list[Line] = []  # until the format is known, or a quoted cell is closed
        self._json_columns = lru_cache(1024)(self._find_json_columns)

    def read(self, batch: Batch) -> list[Part]:
        """Return the batch's records. Lines that cannot be split yet are kept for the next call."""
        lines, self._waiting = [*self._waiting, *self._decoded(batch.lines)], []
        if self.is_json is None:
            lines = self._start([line for line in lines if line[1].strip()], batch.is_last)
        if self.table:
            return list(self._table_parts(self.table, lines, batch.is_last))
        return list(self._json_parts(lines))

    def _decoded(self, lines: list[bytes]) -> Iterator[Line]:
        """Number and decode the lines, except those that `--skip-rows` drops."""
        first, self.line = self.line + 1, self.line + len(lines)
        top = max((self._hints.stated.skip_rows or 0) + 1 - first, 0)
        for number, raw in enumerate(lines[top:], first + top):
            if len(raw) > MAX_LINE_BYTES:
                self._diagnostics.skip(number, f"it is past the limit of {MAX_LINE_BYTES:,} bytes")
                continue
            try:
                yield number, raw.decode().removeprefix("\ufeff").rstrip("\r")
            except UnicodeDecodeError:
                self._diagnostics.skip(number, "it is not UTF-8 text")

    def _start(self, lines: list[Line], is_last: bool) -> list[Line]:
        """Detect JSON or CSV from the first lines, if possible. Return the lines of data."""
        objects = [number for number, text in lines[:SAMPLE_ROWS] if text.lstrip()[0] == "{"]
        above = [line for line in lines if not objects or line[0] < objects[0]]
        self.table = infer_table(above, self._channels, self._hints, is_last and not objects)
        if self.table:
            self.is_json, titles, start = False, self.table.titles, self.table.start
        elif objects:
            self.is_json, titles, start = True, [number for number, _ in above], objects[0]
        else:
            self._waiting = lines[-SAMPLE_ROWS:]
            return []
        for number in titles:
            self._diagnostics.note("passed over, as a title", f"line {number}")
        return [line for line in lines if line[0] >= start]

    def _table_parts(self, table: Table, lines: list[Line], is_last: bool) -> Iterator[Part]:
        """Yield the CSV rows as one part, without blank rows and repeats of the header."""
        rows, self._waiting = split_rows(lines, table.sep, is_last, self._diagnostics.skip)
        names, header = table.names, table.names if table.has_header else [""]
        numbers, kept, width, suspect_starts = [], [], len(names), {"", header[0]}
        for number, row in rows:
            if len(row) != width or row[0].strip() in suspect_starts:
                if (stripped := [cell.strip() for cell in row]) == header or not any(stripped):
                    continue
                if len(row) < width or any(stripped[width:]):
                    self._diagnostics.skip(number, f"it has {len(row)} cell(s), not {width}")
                    continue
            numbers.append(number)
            kept.append(row)
        if kept:
            yield Part(names, table.roles, numbers, list(zip(*kept, strict=False)))

    def _json_parts(self, lines: list[Line]) -> Iterator[Part]:
        """Yield a part for each sequence of keys that the JSON objects have."""
        by_keys = defaultdict(list)
        for number, text in lines:
            try:
                record, end = _DECODER.raw_decode(text := text.strip())
            except (ValueError, RecursionError):
                record = end = None
            if type(record) is dict and end == len(text):
                by_keys[tuple(record)].append((number, *record.values()))
            elif text:
                self._diagnostics.skip(number, "it is not a JSON object")
        for names, records in by_keys.items():
            numbers, *cells = zip(*records, strict=True)
            try:
                yield Part(names, self._json_columns(names), numbers, list(cells))
            except ValueError as error:
                for number in numbers:
                    self._diagnostics.skip(number, error)

    def _find_json_columns(self, keys: tuple[str, ...]) -> Columns:
        names, hints = list(keys), self._hints
        # Keep the first sample's roles. One that it left empty stays empty, unless a new key has
        # the standard name for it.
        usual = find_each([*self._keys.get("values", ()), *hints.stated.channels], names)
        is_by_row = "value" in keys and max(usual, default=-1) < 0
        has_standard_key = {"id": "id" in keys, "time": "time" in keys, "channel": is_by_row}
        settled = {
            role: role_keys
            for role, role_keys in self._keys.items()
            if getattr(hints.stated, role) is None
            and (set(role_keys) <= set(keys) if role_keys else not has_standard_key.get(role, True))
        }
        hints = with_training_roles(names, True, hints.stating(**settled))
        roles = find_columns(names, self._channels, hints, is_json=True)
        if roles.values and not self._keys:
            channel = [] if roles.channel is None else [roles.channel]
            values = () if hints.stated.channels and roles.whole is None else roles.values.values()
            found = {"id": roles.id, "time": roles.time, "channel": channel}
            for role, columns in (found | {"values": values}).items():
                self._keys[role] = [keys[column] for column in columns]
        return roles
