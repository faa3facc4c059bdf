"""`Table`: the cells of a file or data frame, before its columns have been given roles."""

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
from jetsc.io.names import extend_option, select
from jetsc.io.parse.cells import (
    SAMPLE_LIKE,
    UNSTORED_FORMULA,
    Cells,
    Samples,
    Text,
    as_text,
    join_text,
    parse_number,
    parse_numbers,
)
from jetsc.series.schema import Schema

# A column with more distinct words than this is text, not numbers with status codes such as ERR.
_MAX_STATUS_WORDS = 8
_MAX_TITLE_ROWS = 50

_Result = TypeVar("_Result")


@dataclass(frozen=True, eq=False)
class Table:
    """Columns of raw cells, with cached conversions to text and numbers.

    Attributes:
        columns: The cells, as one Arrow array for each column.
        names: The columns' names, which are "0", "1", ... if there is no header.
        rows: (rows,) each row's number in its source, for error messages.
        dialect: How the table was written: its header, separator, decimal mark and so on.
        typed: Whether the source records types, so that the text "1" is not the number 1.
        runs: The name of each row's file or frame, if the source has one for each run.
        skipped: What was skipped, such as title lines and files of other types.
        headings: (rows,) the number of repeated headers above each row, or None if there are none.
        sessions: (rows,) the number of times that the clock has restarted in each row's series, or
            None unless series are split at restarts.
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
    def has_header(self) -> bool:
        """Whether the source gave the columns names."""
        return bool(self.dialect.header)

    def cached(self, key: Any, compute: Callable[[], _Result]) -> _Result:
        """The result of `compute`, which is called only once for each key."""
        if key not in self._cache:
            self._cache[key] = compute()
        return self._cache[key]

    def find(self, schema: Schema, role: str) -> list[int]:
        """The indices of the columns that have a role, such as "id", in a schema."""
        return select(self.names, getattr(schema, role), role)

    def identify(self, columns: Sequence[int]) -> tuple[str | int, ...]:
        """Columns as a schema stores them: by name, or by index if the name is not unique."""
        counts = self.cached("names", lambda: Counter(self.names))
        return tuple(self.names[c] if counts[self.names[c]] == 1 else c for c in columns)

    def keep(self, rows: np.ndarray) -> "Table":
        """The table with only the rows that a Boolean mask (rows,) selects."""
        if rows.all():
            return self
        mask, runs = pa.array(rows), self.runs and Text(self.runs.codes[rows], self.runs.words)
        columns = [cells.filter(mask) for cells in self.columns]
        per_row = {name: getattr(self, name) for name in ("rows", "headings", "sessions")}
        kept = {name: values[rows] for name, values in per_row.items() if values is not None}
        return replace(self, columns=columns, runs=runs, **kept)

    def locate(self, row: int | np.integer, column: int | None = None) -> str:
        """The location of a row or cell, for an error message."""
        where = f"{self.runs.at(row)}, " * (len(self.runs.words) > 1) if self.runs else ""
        where += f"row {self.rows[row]}"
        return where if column is None else f"{where}, column {self.names[column]!r:.60}"

    def text(self, column: int) -> Text:
        """A column as text, with "" for an empty cell."""
        text = self.cached(("text", column), lambda: as_text(self.columns[column]))
        if UNSTORED_FORMULA in text.words:
            raise ValueError(
                f"column {self.names[column]!r} has formulas with no stored values: open the "
                "workbook in a spreadsheet and save it, or leave the column out with --ignore"
            )
        return text

    def joined_text(self, columns: Sequence[int]) -> Text:
        """The text of one or more columns, joined by "/" in each row."""
        return join_text([self.text(column) for column in columns])

    def required_text(self, columns: Sequence[int], what: str) -> Text:
        """Like `joined_text`, but an empty cell is an error that says the `what` is missing."""
        for column in columns:
            if "" in self.text(column).words:
                row = self.text(column).blank.argmax()
                raise ValueError(f"{self.locate(row, column)}: the {what} is missing")
        return self.joined_text(columns)

    def parsed(self, column: int, missing: tuple[str, ...] = ()) -> Samples:
        """A column as numbers, with unreadable cells flagged instead of raising an error."""
        cells, decimal = self.columns[column], self.dialect.decimal
        return self.cached((column, missing), lambda: parse_numbers(cells, decimal, missing))

    def parse_ahead(self, texts: list[int], numbers: list[int], missing: tuple[str, ...]) -> None:
        """Fill the cache in parallel. Errors are dropped, and recur when the column is used."""
        with ThreadPoolExecutor(pa.cpu_count()) as pool:
            for column in texts:
                pool.submit(self.text, column)
            for column in numbers:
                pool.submit(self.parsed, column, missing)

    def holds_words(self, column: int) -> bool:
        """Whether every cell is a word that could not be a badly written number."""
        # The first few cells rule out most columns, which saves converting them in full.
        start = as_text(self.columns[column][:20]).words
        return not any(map(SAMPLE_LIKE.match, start)) and not any(
            map(SAMPLE_LIKE.match, self.text(column).words)
        )

    def holds_text(self, column: int) -> bool:
        """Whether most of a column's non-empty cells are not numbers."""
        numbers, unreadable, _ = self.parsed(column)
        return bool(unreadable.sum() > (~np.isnan(numbers)).sum())

    def numbers(self, columns: Sequence[int], schema: Schema) -> np.ndarray:
        """Columns as float64 (rows, columns), with NaN for a missing sample."""

        def block(same_type: list[int]) -> np.ndarray:
            cells = concat_cells([self.columns[column] for column in same_type])
            samples = parse_numbers(cells, self.dialect.decimal, schema.missing)
            return self.check_samples(samples, same_type, schema).values

        groups = groupby(columns, lambda column: self.columns[column].type)
        blocks = [block(list(same_type)) for _, same_type in groups]
        return np.ascontiguousarray(np.concatenate(blocks).reshape(len(columns), -1).T)

    def check_samples(self, samples: Samples, columns: Sequence[int], schema: Schema) -> Samples:
        """Return the concatenated `samples` of `columns`, or raise if one is text or infinite."""
        if not (bad := samples.unreadable | np.isinf(samples.values)).any():
            return samples
        # Find the first bad cell, and raise the error with the most likely remedy.
        index, row = divmod(int(bad.argmax()), len(self.rows))
        column, decimal = columns[index], self.dialect.decimal or "."
        if np.isinf(samples.values[bad.argmax()]):
            raise ValueError(f"{self.locate(row, column)}: the sample is infinite")
        cell, name = self.text(column).at(row), self.names[column]
        cause = f"{self.locate(row, column)}: {cell!r:.60} is not a number"
        if parse_number(cell, "." if decimal == "," else ",") is not None:
            raise ValueError(f"{cause} with {decimal!r} as the decimal mark (see --decimal)")
        if re.fullmatch(r"[+-]?\d{1,3}([.,'\s]\d{3})+([.,]\d+)?", cell):
            raise ValueError(f"{cause}: save the file without thousands separators")
        bad = bad.reshape(len(columns), -1)[index]
        words, ignore = dict.fromkeys(self.text(column).at(bad)), extend_option(schema.ignore, name)
        if row == 0 and len(words) > 1 and not (self.has_header or self.typed or self.runs):
            above = int(self.rows[:_MAX_TITLE_ROWS][bad[:_MAX_TITLE_ROWS]][-1]) - 1
            raise Ambiguous("skip_rows", [above], f"{cause}. If the table starts further down,")
        if name in schema.units:
            raise ValueError(f"{cause} of {schema.units[name]}")
        if len(words) > _MAX_STATUS_WORDS or any(SAMPLE_LIKE.match(w) or "," in w for w in words):
            raise ValueError(f"{cause}: correct it, or name it with --missing or --ignore")
        raise Ambiguous("missing", [extend_option(schema.missing, *words)], cause, ignore=ignore)


def cached_by(fields: str) -> Callable[[Callable[..., _Result]], Callable[..., _Result]]:
    """Cache a function of (table, schema) in the table, keyed by these fields of the schema.

    Inference tries out several schemas, and the cache makes applying the chosen one nearly free.
    """

    def decorate(function: Callable[..., _Result]) -> Callable[..., _Result]:
        @wraps(function)
        def cached(table: Table, schema: Schema) -> _Result:
            key = function, repr([getattr(schema, name) for name in fields.split()])
            return table.cached(key, lambda: function(table, schema))

        return cached

    return decorate


def concat_cells(parts: Sequence[Cells]) -> Cells:
    """Concatenate arrays of cells without copying. If their types differ, all become text."""
    kinds = {part.type for part in parts if part.null_count < len(part)} or {pa.string()}
    kind = kinds.pop() if len(kinds) == 1 else pa.large_string()
    parts = [pa.nulls(len(p), kind) if p.null_count == len(p) else p for p in parts]
    chunks = (chunk for part in parts for chunk in getattr(part, "chunks", [part]))
    return pa.chunked_array([c if c.type == kind else c.cast(kind) for c in chunks], kind)
