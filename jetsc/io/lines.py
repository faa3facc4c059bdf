"""Live lines as messages. Lines that arrive together are parsed together, as a file's cells are."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import chain, repeat
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from jetsc.io.cells import MISSING, Text, as_text, find_decimal, join_text, parse_samples, without
from jetsc.io.columns import find_each, role_of
from jetsc.io.forms import Columns, Form
from jetsc.io.header import SAMPLE_ROWS
from jetsc.io.messages import Message, Remarks
from jetsc.io.options import ReadOptions
from jetsc.io.sources import MAX_NAME_LENGTH
from jetsc.io.stamps import StampReader
from jetsc.streaming.samples import as_chunk

LONE_STREAM = "0"  # the id of input that has no ids
MAX_LINE_BYTES = 2**20

_CELL = re.compile(r"[^,;|\t]+")
_NESTED = {list, dict}
_ENDS = dict.fromkeys(("false", "0", "no", *MISSING), False)
_ENDS |= dict.fromkeys(("true", "1", "yes"), True)


class _Part(NamedTuple):
    """Lines whose cells have the same names."""

    roles: Columns
    lines: Sequence[int]
    cells: list[Sequence[Any]]  # by column
    codes: list[int]  # each line's channel, where a column names it; -1 if the model lacks it


class LineReader:
    """Reads UTF-8 lines in the form that the first one shows, for a model of some `channels`."""

    def __init__(self, channels: int, options: ReadOptions, remarks: Remarks) -> None:
        self.form: Form | None = None
        self.line = 0  # the number of the last line read
        self.decimal = options.decimal  # None until a fraction shows it
        self.stamps = StampReader(options, remarks)
        self._channels, self._options, self._remarks = channels, options, remarks
        self._names = np.array(options.channel_names or [""] * channels, dtype=object)
        self._code = lru_cache(1024)(lambda name: find_each([name], options.channel_names)[0])
        self._skipped: set[int] = set()  # among the lines in hand
        self._titles: dict[str, int] = {}  # why each line above the form fits none, and its cells

    def read(self, lines: list[bytes]) -> list[Message]:
        """What the lines say, in order. A bad line is a remark; a doubt about all is an error."""
        self._skipped.clear()
        if not (parts := list(self._parts(lines))):
            return []
        stamps = [stamp for part in parts for stamp in _stamps(part)]
        cells = [cell for part in parts for cell in _value_cells(part)]
        self._settle_decimal(chain(cells, stamps))
        times = self.stamps.read(stamps, self.decimal or ".")
        samples, bad = self._numbers(cells, parts)
        messages: list[Message] = []
        for part in parts:
            shape = len(part.roles.values), len(part.lines)
            size = shape[0] * shape[1]
            own = self._values(part, samples[:size].reshape(shape).T, bad[:size].reshape(shape).T)
            samples, bad = samples[size:], bad[size:]
            timing, stamps, times = (stamps, times), stamps[shape[1] :], times[shape[1] :]
            fields = zip(part.lines, self._ids(part), *timing, *own, self._ends(part), strict=False)
            messages += map(tuple.__new__, repeat(Message), fields)  # `_make`, at half the cost
        if len(parts) > 1:
            messages.sort()
        skipped = self._skipped
        return [m for m in messages if m.line not in skipped and (m.channels != () or m.ends)]

    def refuse_titles(self) -> None:
        """If no line has fitted the model, say what is wrong with the first of the widest."""
        if self._titles:
            raise ValueError(max(self._titles, key=self._titles.__getitem__))

    def _start(self, number: int, raw: bytes, below: list[bytes]) -> None:
        """Take the form from this line, unless it is empty or may be a title."""
        width = len(_CELL.findall(raw[:MAX_LINE_BYTES].decode(errors="replace").strip("\ufeff \r")))
        if not width or number <= int(self._options.skip_rows or 0):
            return
        widths = list(self._titles.values())
        try:
            form = Form(_text(raw), self._channels, self._options)
            if not form.has_names and any(map(self._is_header, below)):
                raise ValueError("it is above the header")
        except ValueError as error:
            self._titles[f"line {number}: {error}"] = width
            if len(widths) >= SAMPLE_ROWS or (width > 2 and widths[-1:] == [width]):
                self.refuse_titles()
            return
        if not form.has_names and max(widths, default=0) >= width:
            self.refuse_titles()  # That was a header.
        for cause in self._titles:
            self._remarks.notice("passed over, as a title", cause.partition(":")[0])
        self.form, self._titles = form, {}

    def _is_header(self, raw: bytes) -> bool:
        with suppress(ValueError):
            form = Form(text := _text(raw), self._channels, self._options)
            return form.has_names and any(map(role_of, _CELL.findall(text)))
        return False

    def _skip(self, line: int, cause: Any) -> None:
        if line not in self._skipped:
            self._skipped.add(line)
            self._remarks.complain(line, f"skipped: {cause}")

    def _parts(self, lines: list[bytes]) -> Iterator[_Part]:
        rows = defaultdict(list)
        first, self.line = self.line + 1, self.line + len(lines)
        for number, raw in enumerate(lines, first):
            if not self.form:
                self._start(number, raw, lines[number - first : number - first + SAMPLE_ROWS])
            try:
                if self.form and (text := _text(raw)).strip() and (row := self.form.split(text)):
                    rows[row[0]].append((number, *row[1]))
            except ValueError as error:
                self._skip(number, error)
        for names, alike in rows.items():
            numbers, *cells = zip(*alike, strict=True)
            try:
                yield self._part(names, numbers, list(cells))
            except ValueError as error:
                for number in numbers:
                    self._skip(number, error)

    def _part(self, names: tuple[str, ...], lines: Sequence[int], cells: list[Any]) -> _Part:
        assert self.form
        roles = self.form.columns(names)
        left_out, codes = roles.left_out, []
        if roles.time:
            self.stamps.name = names[roles.time[0]]
        if roles.channel is not None:
            if not self._options.channel_names:
                raise ValueError("the model's channels have no names, so a line must hold them all")
            text = as_text(_strings(cells[roles.channel]))
            by_word = np.array([self._code(word) for word in text.words])
            left_out, codes = text.words[by_word < 0].tolist(), by_word[text.codes].tolist()
        for name in left_out:
            self._remarks.notice("left out, as the model has no such channel", name)
        return _Part(roles, lines, cells, codes)

    def _settle_decimal(self, cells: Iterable[Any]) -> None:
        if self.decimal is None and self.form and not self.form.is_json:
            self.decimal = find_decimal(cells, self.form.sep, self._options)

    def _numbers(self, cells: list[Any], parts: list[_Part]) -> tuple[np.ndarray, np.ndarray]:
        """The cells as numbers, and which are neither that nor missing: both (cells,)."""
        codes = [np.zeros(0, np.int64)] + [
            np.array(part.codes) if part.codes else np.full(len(part.lines), code)
            for part in parts
            for code in part.roles.values
        ]
        options, channel = self._options, Text(np.concatenate(codes), self._names)
        typed = pa.array(cells) if set(map(type, cells)) == {float} else _strings(cells)
        samples, bad = parse_samples(
            typed, channel, self.decimal or ".", options.sentinels, options.known.states
        )
        bad |= np.isinf(samples)
        return np.where(bad, np.nan, samples), bad

    def _values(self, part: _Part, samples: np.ndarray, bad: np.ndarray) -> tuple[Any, Any]:
        """Each line's channels and values, from its `samples` and which are `bad`."""
        roles, values = part.roles, samples.tolist()
        channels: list[Any] = [tuple(roles.values)] * len(values)
        if part.codes and roles.values:
            channels = [(code,) if code >= 0 else () for code in part.codes]
        for row, cell in enumerate(() if roles.whole is None else part.cells[roles.whole]):
            if self._channels > 1 or type(cell) in _NESTED:
                channels[row], values[row] = self._whole(part.lines[row], cell)
                bad[row] = False
        # An unreadable value counts as missing, which keeps later samples at their times.
        for row in np.flatnonzero(bad.any(axis=1)):
            cell = part.cells[list(roles.values.values())[bad[row].argmax()]][row]
            if channels[row]:
                cause = f"taken as a missing sample: {cell!r:.40} is not a finite number"
                self._remarks.complain(part.lines[row], cause)
        return channels, values

    def _whole(self, line: int, cell: Any) -> tuple[Sequence[int] | None, list[Any]]:
        """The channels and values of a sample or chunk that is written as `push` takes it."""
        names, channels = self._options.channel_names, range(self._channels)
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
        sentinels = self._options.sentinels
        rows = (without(chunk, sentinels) if sentinels else chunk).tolist()
        return (tuple(channels), rows[0]) if len(rows) == 1 else (None, rows)

    def _ids(self, part: _Part) -> Iterable[Any]:
        assert self.form
        columns = []
        for cells in (part.cells[column] for column in part.roles.id):
            if not self.form.is_json:
                cells = as_text(_strings(cells)).at().tolist()
            for line, cell in zip(part.lines, cells, strict=True):
                if not (
                    0 < len(cell) < MAX_NAME_LENGTH if type(cell) is str else type(cell) is int
                ):
                    self._skip(line, "its id must be a short text or a whole number")
            columns.append(cells)
        if len(columns) > 1:
            return ("/".join(map(str, ids)) for ids in zip(*columns, strict=True))
        return columns[0] if columns else repeat(LONE_STREAM)

    def _ends(self, part: _Part) -> Iterable[Any]:
        if part.roles.end is None:
            return repeat(False)
        cells = part.cells[part.roles.end]
        ends = [_ENDS.get(str(cell).strip().lower()) for cell in cells]
        for line, cell, end in zip(part.lines, cells, ends, strict=True):
            if end is None:
                self._skip(line, f"its end must be true or false, not {cell!r:.40}")
        return ends


def _stamps(part: _Part) -> list[str]:
    columns = [as_text(_strings(part.cells[column])) for column in part.roles.time]
    if not columns:
        return [""] * len(part.lines)
    stamps = join_text(columns, " ").at()
    for text in columns:
        stamps[np.array([word.lower() in MISSING for word in text.words])[text.codes]] = ""
    return stamps.tolist()


def _value_cells(part: _Part) -> Iterable[Any]:
    """The cells of values, column after column. `_whole` reads the others."""
    for column in part.roles.values.values():
        cells = part.cells[column]
        whole = column == part.roles.whole
        yield from (0.0 if type(c) in _NESTED else c for c in cells) if whole else cells


def _strings(cells: Sequence[Any]) -> pa.Array:
    """Cells as text, cut to the length that the readers of cells take."""
    try:
        if max(map(len, cells), default=0) <= MAX_NAME_LENGTH:
            return pa.array(cells, pa.string())
    except (TypeError, UnicodeError):  # JSON has other types, and may spell half a character.
        pass
    texts = (str(cell)[:MAX_NAME_LENGTH].encode(errors="replace") for cell in cells)
    return pa.array(texts, pa.string())


def _text(raw: bytes) -> str:
    if len(raw) > MAX_LINE_BYTES:
        raise ValueError(f"it is past the limit of {MAX_LINE_BYTES:,} bytes")
    try:
        return raw.decode().removeprefix("\ufeff").rstrip("\r")
    except UnicodeDecodeError:
        raise ValueError("it is not UTF-8 text") from None
