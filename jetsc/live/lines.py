"""Parses the cells of live records into messages: an id, a time and values for each line.

Records that arrive together are parsed a column at a time, by the functions that parse files. That
is fast, and it makes a live line mean the same as that line in a file.
"""

import zlib
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import chain, repeat
from typing import Any

import numpy as np
import pyarrow as pa

from jetsc.io.hints import Hints
from jetsc.io.infer.dialect import infer_decimal
from jetsc.io.limits import MAX_NAME_LENGTH
from jetsc.io.names import find_each
from jetsc.io.parse.cells import MISSING, Text, as_text, join_text, parse_samples, without
from jetsc.live.input_format import InputFormat
from jetsc.live.messages import OUTAGE, Diagnostics, Message, Time
from jetsc.live.records import Batch, Part, RecordReader
from jetsc.live.timestamps import TimeParser
from jetsc.streaming.samples import as_chunk

DEFAULT_ID = "0"  # the stream id of input that has no ids

_NESTED = {list, dict}
_END_FLAGS = dict.fromkeys(("false", "0", "no", *MISSING), False)
_END_FLAGS |= dict.fromkeys(("true", "1", "yes"), True)


class LineReader:
    """Turns batches of lines into messages, for a model with the given number of `channels`.

    Attributes:
        records: Splits the lines into cells.
        time_parser: Parses the timestamps.
    """

    def __init__(
        self, channels: int, hints: Hints, input_format: InputFormat, diagnostics: Diagnostics
    ) -> None:
        hints = replace(
            hints, known=hints.known.replace(decimal=input_format.decimal or hints.known.decimal)
        )
        self._decimal = hints.stated.decimal  # None until some number shows the decimal mark
        self.records = RecordReader(channels, hints, input_format.keys, diagnostics)
        self.time_parser = TimeParser(hints, input_format, diagnostics)
        self._channels, self._hints = channels, hints
        self._format, self._diagnostics = input_format, diagnostics
        self._names = np.array(hints.stated.channels or [""] * channels, dtype=object)
        self._channel_index = lru_cache(1024)(
            lambda name: find_each([name], hints.stated.channels)[0]
        )
        self._skipped: set[int] = set()  # line numbers in the current batch

    def read(self, batch: Batch) -> list[Message]:
        """Return the batch's messages in line order.

        A bad line is skipped with a warning. An ambiguity that affects every line, such as the
        decimal mark, raises ValueError.
        """
        self._skipped.clear()
        topics = dict(enumerate(batch.ids or (), self.records.line + 1))
        messages: list[Message] = []
        for part in (parts := self.records.read(batch)):
            stamps, cells = _stamps(part), _value_cells(part)
            if self._decimal is None and (table := self.records.table):
                self._decimal = infer_decimal(chain(cells, stamps), table.sep, self._hints)
            self._format.decimal = self._decimal or self._format.decimal
            name = part.names[part.roles.time[0]] if part.roles.time else ""
            times, folds = self.time_parser.parse(stamps, name, self._decimal)
            ids, ends = self._ids(part, topics), self._ends(part)
            channels, values, checksums = self._values(part, cells, times, ends)
            fields = part.lines, ids, stamps, times, channels, values, ends, folds, checksums
            # This does what `Message._make` does, at half the cost.
            new: list[Message] = [*map(tuple.__new__, repeat(Message), zip(*fields, strict=False))]
            if () in channels:  # Some lines have no channel that the model takes.
                self._skipped.update(m.line for m in new if m.channels == () and not m.ends)
            if self._hints.stated.gridded:
                self._check_grid(new)
            messages += new
        if len(parts) > 1:
            messages.sort()
        return [m for m in messages if m.line not in self._skipped] if self._skipped else messages

    def _skip(self, line: int, cause: str | Exception) -> None:
        """Drop a line from the current batch, with one warning however many faults it has."""
        if line not in self._skipped:
            self._skipped.add(line)
            self._diagnostics.skip(line, cause)

    def _check_grid(self, messages: list[Message]) -> None:
        """Skip what a time grid cannot place: untimed readings and chunks. Ends still count."""
        for m in messages:
            if (m.time is None or m.channels is None) and m.channels != () and not m.only_ends:
                cause = f"the time {m.stamp!r:.40}" if m.time is None else "a chunk"
                self._diagnostics.skip(m.line, f"{cause} has no place on the grid")
                if not m.ends:
                    self._skipped.add(m.line)

    def _channels_of(self, part: Part) -> tuple[list[Any], np.ndarray]:
        """Return each line's channel indices, and the channel index of each of its value cells.

        The cells are in the order of `_value_cells`. A channel that the model lacks has index -1.
        """
        roles, count = part.roles, len(part.lines)
        channels: list[Any] = [tuple(roles.values)] * count
        codes, left_out = np.repeat(np.array(list(roles.values), int), count), roles.left_out
        if roles.channel is not None and roles.values:
            text = as_text(_strings(part.cells[roles.channel]))
            by_word = np.array([self._channel_index(word) for word in text.words])
            codes, left_out = by_word[text.codes], text.words[(by_word < 0) & (text.words != "")]
            channels = [(code,) if code >= 0 else () for code in codes.tolist()]
        for name in left_out:
            self._diagnostics.note("left out, as the model has no such channel", name)
        return channels, codes

    def _values(
        self, part: Part, cells: list[Any], times: list[Time], ends: list[bool]
    ) -> tuple[list[Any], list[Any], list[int]]:
        """Return each line's channels, values and checksum. `cells` are from `_value_cells`."""
        roles, count, (channels, codes) = part.roles, len(part.lines), self._channels_of(part)
        samples, bad = (flat.reshape(-1, count).T for flat in self._numbers(cells, codes))
        summed = np.vstack([np.array([times, ends], float), codes.reshape(-1, count), samples.T])
        checksums = list(map(zlib.crc32, np.ascontiguousarray(summed.T, "<f8")))
        values = samples.tolist()
        whole = () if roles.whole is None else part.cells[roles.whole]
        for row, cell in enumerate(whole if self._channels > 1 or _has_nested(whole) else ()):
            if self._channels > 1 or type(cell) in _NESTED:
                channels[row], values[row] = self._parse_nested(part.lines[row], cell)
                bad[row] = False
                checksums[row] = zlib.crc32(repr(values[row]).encode(), checksums[row])
        # An unreadable value counts as missing, which keeps later samples at their times.
        for row in np.flatnonzero(bad.any(axis=1)):
            cell = part.cells[list(roles.values.values())[bad[row].argmax()]][row]
            if channels[row]:
                cause = f"taken as a missing sample: {cell!r:.40} is not a finite number"
                self._diagnostics.warn_line(part.lines[row], cause)
        return channels, values, checksums

    def _numbers(self, cells: list[Any], codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Parse cells of the channels `codes`. Return the numbers and a mask of invalid cells."""
        typed = pa.array(cells) if set(map(type, cells)) == {float} else _strings(cells)
        schema = replace(self._hints.stated, decimal=self._decimal)
        samples, bad, outage = parse_samples(typed, Text(codes, self._names), schema)
        bad = bad | np.isinf(samples)
        return np.where(outage & schema.gridded, OUTAGE, np.where(bad, np.nan, samples)), bad

    def _parse_nested(self, line: int, cell: Any) -> tuple[Sequence[int] | None, list[Any]]:
        """Return `Message.channels` and `values` for a cell in a form that `push` accepts."""
        names, channels = self._hints.stated.channels, range(self._channels)
        if isinstance(cell, dict) and cell and cell.keys() < set(names):
            channels = sorted(map(names.index, cell))  # type: ignore[assignment]
            names = tuple(names[code] for code in channels)
        try:
            chunk = as_chunk(cell, len(channels), names or None)
            if np.isinf(chunk).any():
                raise ValueError("a value is infinite: use null for a missing sample")
            if len(chunk) != 1 and len(channels) < self._channels:
                raise ValueError("a chunk must hold every channel")
        except ValueError as error:
            self._skip(line, error)
            return (), []
        if (stated := self._hints.stated).missing:
            is_outage = np.isnan(without(chunk, stated.missing)) & ~np.isnan(chunk)
            chunk = np.where(is_outage, OUTAGE if stated.gridded else np.nan, chunk)
        rows = chunk.tolist()
        return (tuple(channels), rows[0]) if len(rows) == 1 else (None, rows)

    def _ids(self, part: Part, topics: dict[int, str]) -> Iterable[Hashable]:
        """Return each line's stream id: from its id columns, else its topic, else `DEFAULT_ID`."""
        columns = []
        for cells in (part.cells[column] for column in part.roles.id):
            if self.records.table:
                is_ascii = "".join(cells).isascii()  # ASCII needs no Unicode normalisation.
                cells = [*map(str.strip, cells)] if is_ascii else as_text(_strings(cells)).at()
            for line, cell in () if _are_ids(cells) else zip(part.lines, cells, strict=True):
                if not _are_ids([cell]):
                    self._skip(line, "its id must be a short text or a whole number")
            columns.append(cells)
        if len(columns) > 1:
            return ("/".join(map(str, ids)) for ids in zip(*columns, strict=True))
        if topics and not columns and self._hints.stated.id is None:
            return map(topics.get, part.lines)
        return columns[0] if columns else repeat(DEFAULT_ID)

    def _ends(self, part: Part) -> list[bool]:
        """Return whether each line ends its run."""
        if part.roles.end is None:
            return [False] * len(part.lines)
        cells = part.cells[part.roles.end]
        ends = [_END_FLAGS.get(str(cell).strip().lower()) for cell in cells]
        for line, cell, end in zip(part.lines, cells, ends, strict=True):
            if end is None and self.records.is_json and part.roles.values:
                self._diagnostics.note("left out, as it is not true or false", "end")
            elif end is None:
                self._skip(line, f"its end must be true or false, not {cell!r:.40}")
        return [*map(bool, ends)]


def _stamps(part: Part) -> list[str]:
    """Return each line's timestamp, with its columns joined. It is "" if any is missing."""
    columns = [as_text(_strings(part.cells[column])) for column in part.roles.time]
    if not columns:
        return [""] * len(part.lines)
    stamps = join_text(columns, " ").at()
    for text in columns:
        stamps[np.array([word.lower() in MISSING for word in text.words])[text.codes]] = ""
    return stamps.tolist()


def _value_cells(part: Part) -> list[Any]:
    """Return the value cells, column after column, with 0 in place of JSON lists and objects."""
    values: list[Any] = []
    for column in part.roles.values.values():
        cells = part.cells[column]
        whole = column == part.roles.whole and _has_nested(cells)
        values += [0.0 if type(cell) in _NESTED else cell for cell in cells] if whole else cells
    return values


def _are_ids(cells: Sequence[Any]) -> bool:
    """Whether the cells are all short non-empty strings, or all integers."""
    kinds = set(map(type, cells))
    is_text = kinds == {str} and all(cells) and max(map(len, cells)) < MAX_NAME_LENGTH
    return is_text or kinds == {int}


def _has_nested(cells: Sequence[Any]) -> bool:
    return not _NESTED.isdisjoint(map(type, cells))


def _strings(cells: Sequence[Any]) -> pa.Array:
    """Return cells as an Arrow string array, each cut to the length that the parsers accept."""
    try:
        if max(map(len, cells), default=0) <= MAX_NAME_LENGTH:
            return pa.array(cells, pa.string())
    except (TypeError, UnicodeError):  # JSON cells may be numbers, or hold lone surrogates.
        pass
    texts = (str(cell)[:MAX_NAME_LENGTH].encode(errors="replace") for cell in cells)
    return pa.array(texts, pa.string())
