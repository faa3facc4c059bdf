"""A user's table, whatever it came from, before its columns have roles."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import wraps
from itertools import groupby
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from jetsc.io.errors import Ambiguous
from jetsc.io.names import extended, select
from jetsc.io.parse.cells import (
    SAMPLE_LIKE,
    UNSTORED,
    Cells,
    Samples,
    Text,
    as_text,
    join_text,
    parse_number,
    parse_numbers,
)
from jetsc.series.schema import Schema

_MOST_STATUS_WORDS = 8  # A column with more is text, not samples with gaps.
_MOST_TITLES = 50

_Result = TypeVar("_Result")


@dataclass(frozen=True, eq=False)
class Table:
    """Cells by position.

    Attributes:
        columns, names: the cells, and the columns' names: "0", "1", ... if there is no header.
        rows: (rows,) the row numbers that messages give.
        dialect: how the table was written: its header, separator, decimal mark and so on.
        typed: whether the source records types, so that the text "1" is not the number 1.
        runs: the run that each row belongs to, where the source is several files or frames.
        skipped: what was passed over, such as titles.
        headings: (rows,) how often the header has come again above each row, if it ever does.
        sessions: (rows,) how often its series' clock has started again, where that splits series.
    """

    columns: list[Cells]
    names: list[str]
    rows: np.ndarray
    dialect: Schema = field(default_factory=lambda: Schema(header=True))
    typed: bool = False
    runs: Text | None = None
    skipped: tuple[str, ...] = ()
    headings: np.ndarray | None = None
    sessions: np.ndarray | None = None
    _cache: dict[Any, Any] = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        if not (self.columns and len(self.rows)):
            raise ValueError("there are no rows of data")

    @property
    def headed(self) -> bool:
        """Whether the columns have names of their own."""
        return bool(self.dialect.header)

    def cached(self, key: Any, compute: Callable[[], _Result]) -> _Result:
        """What `compute` gives, which is worked out once for each key."""
        if key not in self._cache:
            self._cache[key] = compute()
        return self._cache[key]

    def find(self, schema: Schema, role: str) -> list[int]:
        """The columns that a schema gives a role."""
        return select(self.names, getattr(schema, role), role)

    def refer(self, columns: Sequence[int]) -> tuple[str | int, ...]:
        """Columns as a schema gives them: by name, or by position if the name is shared."""
        counts = self.cached("names", lambda: Counter(self.names))
        return tuple(self.names[c] if counts[self.names[c]] == 1 else c for c in columns)

    def keep(self, rows: np.ndarray) -> "Table":
        """The rows that a mask (rows,) picks."""
        if rows.all():
            return self
        mask, runs = pa.array(rows), self.runs and Text(self.runs.codes[rows], self.runs.words)
        columns = [cells.filter(mask) for cells in self.columns]
        each = {name: getattr(self, name) for name in ("rows", "headings", "sessions")}
        kept = {name: own[rows] for name, own in each.items() if own is not None}
        return replace(self, columns=columns, runs=runs, **kept)

    def place(self, row: Any, column: int | None = None) -> str:
        """Where a row or cell is, for a message."""
        where = f"{self.runs.at(row)}, " * (len(self.runs.words) > 1) if self.runs else ""
        where += f"row {self.rows[row]}"
        return where if column is None else f"{where}, column {self.names[column]!r:.60}"

    def text(self, column: int) -> Text:
        """A column as text, with "" for an empty cell."""
        text = self.cached(("text", column), lambda: as_text(self.columns[column]))
        if UNSTORED in text.words:
            raise ValueError(
                f"column {self.names[column]!r} has formulas with no stored values: open the "
                "workbook in a spreadsheet and save it, or leave the column out with --ignore"
            )
        return text

    def joined(self, columns: Sequence[int]) -> Text:
        """The text of one or more columns."""
        return join_text([self.text(column) for column in columns])

    def named(self, columns: Sequence[int], what: str) -> Text:
        """The same, where no row may leave them empty."""
        for column in columns:
            if "" in self.text(column).words:
                row = self.text(column).blank.argmax()
                raise ValueError(f"{self.place(row, column)}: the {what} is missing")
        return self.joined(columns)

    def parsed(self, column: int, missing: tuple[str, ...] = ()) -> Samples:
        """A column as numbers."""
        cells, decimal = self.columns[column], self.dialect.decimal
        return self.cached((column, missing), lambda: parse_numbers(cells, decimal, missing))

    def parse_ahead(self, texts: list[int], numbers: list[int], missing: tuple[str, ...]) -> None:
        """Parse some columns on every core. Any error is raised again when the column is used."""
        with ThreadPoolExecutor(pa.cpu_count()) as pool:
            for column in texts:
                pool.submit(self.text, column)
            for column in numbers:
                pool.submit(self.parsed, column, missing)

    def holds_words(self, column: int) -> bool:
        """Whether a column has only words, none of which could be a sample written wrongly."""
        start = as_text(self.columns[column][:20]).words  # This settles most columns at once.
        return not any(map(SAMPLE_LIKE.match, start)) and not any(
            map(SAMPLE_LIKE.match, self.text(column).words)
        )

    def holds_text(self, column: int) -> bool:
        """Whether most of a column's filled cells are not numbers."""
        numbers, unreadable, _ = self.parsed(column)
        return bool(unreadable.sum() > (~np.isnan(numbers)).sum())

    def numbers(self, columns: Sequence[int], schema: Schema) -> np.ndarray:
        """Columns as float64 (rows, columns), with NaN for a missing sample."""

        def block(alike: list[int]) -> np.ndarray:
            cells = chained([self.columns[column] for column in alike])
            samples = parse_numbers(cells, self.dialect.decimal, schema.missing)
            return self.checked(samples, alike, schema).values

        groups = groupby(columns, lambda column: self.columns[column].type)
        blocks = [block(list(alike)) for _, alike in groups]
        return np.ascontiguousarray(np.concatenate(blocks).reshape(len(columns), -1).T)

    def checked(self, samples: Samples, columns: Sequence[int], schema: Schema) -> Samples:
        """The samples of columns laid end to end, unless one is unreadable or infinite."""
        if not (bad := samples.unreadable | np.isinf(samples.values)).any():
            return samples
        slot, row = divmod(int(bad.argmax()), len(self.rows))
        column, decimal = columns[slot], self.dialect.decimal or "."
        if np.isinf(samples.values[bad.argmax()]):
            raise ValueError(f"{self.place(row, column)}: the sample is infinite")
        cell, name = self.text(column).at(row), self.names[column]
        cause = f"{self.place(row, column)}: {cell!r:.60} is not a number"
        if parse_number(cell, "." if decimal == "," else ",") is not None:
            raise ValueError(f"{cause} with {decimal!r} as the decimal mark (see --decimal)")
        if re.fullmatch(r"[+-]?\d{1,3}([.,'\s]\d{3})+([.,]\d+)?", cell):
            raise ValueError(f"{cause}: save the file without thousands separators")
        bad = bad.reshape(len(columns), -1)[slot]
        words, ignore = dict.fromkeys(self.text(column).at(bad)), extended(schema.ignore, name)
        if row == 0 and len(words) > 1 and not (self.headed or self.typed or self.runs):
            above = int(self.rows[:_MOST_TITLES][bad[:_MOST_TITLES]][-1]) - 1
            raise Ambiguous("skip_rows", [above], f"{cause}. If the table starts further down,")
        if name in schema.units:
            raise ValueError(f"{cause} of {schema.units[name]}")
        if len(words) > _MOST_STATUS_WORDS or any(SAMPLE_LIKE.match(w) or "," in w for w in words):
            raise ValueError(f"{cause}: correct it, or name it with --missing or --ignore")
        raise Ambiguous("missing", [extended(schema.missing, *words)], cause, ignore=ignore)


def cached_by(fields: str) -> Callable[[Callable[..., _Result]], Callable[..., _Result]]:
    """Keep a function's result for a table and some fields of a schema.

    Inference tries schemas out, and applying the one that it chose then costs nothing more.
    """

    def decorate(function: Callable[..., _Result]) -> Callable[..., _Result]:
        @wraps(function)
        def cached(table: Table, schema: Schema) -> _Result:
            key = function, repr([getattr(schema, name) for name in fields.split()])
            return table.cached(key, lambda: function(table, schema))

        return cached

    return decorate


def chained(parts: Sequence[Cells]) -> Cells:
    """Cells end to end, without a copy unless their types differ."""
    kinds = {part.type for part in parts if part.null_count < len(part)} or {pa.string()}
    kind = kinds.pop() if len(kinds) == 1 else pa.large_string()
    parts = [pa.nulls(len(p), kind) if p.null_count == len(p) else p for p in parts]
    chunks = (chunk for part in parts for chunk in getattr(part, "chunks", [part]))
    return pa.chunked_array([c if c.type == kind else c.cast(kind) for c in chunks], kind)
