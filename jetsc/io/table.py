"""A user's table, whatever it came from, before its columns have roles."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from jetsc.io.cells import (
    MISSING,
    SAMPLE_LIKE,
    UNSTORED,
    Cells,
    Text,
    as_text,
    is_text,
    join_text,
    parse_number,
    parse_numbers,
)
from jetsc.io.columns import Roles
from jetsc.io.sources import MAX_COLUMNS, check_limit
from jetsc.io.times import Times
from jetsc.series.arrays import Dataset, check_size, nested_columns
from jetsc.series.labels import parse_labels

FOR_A_MONITOR = (
    ". A label that changes over time is a task for a monitor: see `jetsc fit --monitor`, or "
    "read_recordings in Python"
)
_MISSING_LABEL = ("", "?", "nan", "NaN", "#N/A", "<NA>")


@dataclass(frozen=True, eq=False)
class Table:
    """Cells by position.

    Attributes:
        columns, names: the cells, and the columns' names: "0", "1", ... if `headed` is false.
        rows: (rows,) the row numbers that messages give.
        typed: whether the source records types, so that the text "1" is not the number 1.
        sep, decimal: the separator, and the decimal mark of numbers that are still text.
        runs: the run that each row belongs to, where the source is several files or frames.
        skipped: what was passed over, such as titles.
    """

    columns: list[Cells]
    names: list[str]
    rows: np.ndarray
    headed: bool = True
    typed: bool = False
    sep: str = ","
    decimal: str = "."
    runs: Text | None = None
    skipped: tuple[str, ...] = ()
    _texts: dict[int, Text] = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        if not (self.columns and len(self.rows)):
            raise ValueError("there are no rows of data")

    def keep(self, rows: np.ndarray) -> "Table":
        """The rows that a mask (rows,) picks."""
        if rows.all():
            return self
        mask, runs = pa.array(rows), self.runs and Text(self.runs.codes[rows], self.runs.words)
        columns = [cells.filter(mask) for cells in self.columns]
        return replace(self, columns=columns, rows=self.rows[rows], runs=runs)

    def place(self, row: Any, column: int | None = None) -> str:
        """Where a row or cell is, for a message."""
        where = f"{self.runs.at(row)}, " * (len(self.runs.words) > 1) if self.runs else ""
        where += f"row {self.rows[row]}"
        return where if column is None else f"{where}, column {self.names[column]!r:.60}"

    def text(self, column: int) -> Text:
        """A column as text, with "" for an empty cell."""
        if column not in self._texts:
            self._texts[column] = as_text(self.columns[column])
        if UNSTORED in self._texts[column].words:
            raise ValueError(
                f"column {self.names[column]!r} has formulas with no stored values: open the "
                "workbook in a spreadsheet and save it, or leave the column out with --ignore"
            )
        return self._texts[column]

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

    def holds_words(self, column: int) -> bool:
        """Whether a column has only words, none of which could be a sample written wrongly."""
        start = as_text(self.columns[column][:20]).words  # This settles most columns at once.
        return not any(map(SAMPLE_LIKE.match, start)) and not any(
            map(SAMPLE_LIKE.match, self.text(column).words)
        )

    def holds_text(self, column: int) -> bool:
        """Whether most of a column's filled cells are not numbers."""
        numbers, unreadable = parse_numbers(self.columns[column], self.decimal)
        return bool(unreadable.sum() > (~np.isnan(numbers)).sum())

    def numbers(self, columns: Sequence[int], missing: Sequence[str] = ()) -> np.ndarray:
        """Columns as float64 (rows, columns), with NaN for a missing sample."""
        blocks = []
        for _, group in groupby(columns, lambda column: self.columns[column].type):
            alike = list(group)
            cells = chained([self.columns[column] for column in alike])
            blocks.append(self.checked(*parse_numbers(cells, self.decimal, missing), alike))
        return np.ascontiguousarray(np.concatenate(blocks).reshape(len(columns), -1).T)

    def checked(self, samples: np.ndarray, bad: np.ndarray, columns: Sequence[int]) -> np.ndarray:
        """The samples of columns laid end to end, unless one is `bad` or infinite."""
        if not (bad := bad | np.isinf(samples)).any():
            return samples
        slot, row = divmod(int(bad.argmax()), len(self.rows))
        column, other_mark = columns[slot], "." if self.decimal == "," else ","
        cell, hint = self.text(column).at(row), ": if it stands for a gap, name it with --missing"
        if np.isinf(samples[bad.argmax()]):
            raise ValueError(f"{self.place(row, column)}: the sample is infinite")
        if parse_number(cell, other_mark) is not None:
            hint = f" with {self.decimal!r} as the decimal mark (see --decimal)"
        elif re.fullmatch(r"[+-]?\d{1,3}([.,'\s]\d{3})+([.,]\d+)?", cell):
            hint = ": save the file without thousands separators"
        elif self.holds_text(column):
            hint = ": name the column with --label, --id, --time or --channel, or with --ignore"
        elif row == 0 or not self.headed:
            hint += "; --skip-rows passes over lines above the table"
        raise ValueError(f"{self.place(row, column)}: {cell!r:.60} is not a number{hint}")

    def label_text(self, column: int) -> Text:
        """A column of labels as text, with "" for a missing one."""
        codes, words = self.text(column)
        text = pd.Series(words, dtype=object)
        if self.decimal == ",":
            text = text.str.replace(r"^(-?\d+),(\d+([eE][+-]?\d+)?)$", r"\1.\2", regex=True)
        marked = text.str.lower().isin(set(MISSING) - {"none"})
        # Among plain numbers, NA is how R writes a gap; among words and codes it is a class.
        if self.typed or marked.all() or parse_labels(text[~marked]).dtype.kind != "i":
            marked = text.isin(_MISSING_LABEL)
        text = text.mask(marked, "")
        return Text(codes, words) if (text == words).all() else Text.of(codes, text)

    def labels(self, columns: Sequence[int], rows: np.ndarray) -> np.ndarray | None:
        """The labels in some rows, or None if all are missing. Typed columns keep their type.

        Several columns are one-hot: the label is the name of the one that holds a 1.
        """
        if len(columns) > 1:
            flags = self.numbers(columns)[rows]
            if not (valid := is_one_hot(flags)).all():
                place = self.place(rows[valid.argmin()])
                raise ValueError(f"{place}: of several label columns, one must be 1 and the rest 0")
            return parse_labels(self.names[columns[slot]] for slot in flags.argmax(axis=1))
        text = self.label_text(columns[0]).at(rows)
        if (text == "").all():
            return None
        if (text == "").any():
            place = self.place(rows[(text == "").argmax()], columns[0])
            raise ValueError(f"{place}: the label is missing")
        if not self.typed:
            return parse_labels(text)
        cells = self.columns[columns[0]]
        labels = text if is_text(cells) else np.array(cells.take(rows).to_pylist())
        return labels if labels.dtype.kind in "biuf" else text.astype(str)

    def coded_labels(self, column: int) -> tuple[np.ndarray, np.ndarray]:
        """Each row's place (rows,) among the column's distinct labels, or -1; and those labels."""
        text = self.label_text(column)
        firsts = pd.Series(text.codes).drop_duplicates().index.to_numpy()[text.words != ""]
        if not len(firsts):
            return np.full(len(self.rows), -1), np.array([])
        labels, codes = np.unique(self.labels([column], firsts), return_inverse=True)  # type: ignore
        by_word = np.full(len(text.words), -1)
        by_word[text.codes[firsts]] = codes
        return by_word[text.codes], labels


class Coded(NamedTuple):
    """Labels for each sample: a (time,) array for each series of places in `labels`, or -1."""

    codes: list[np.ndarray]
    labels: np.ndarray


class Rows(NamedTuple):
    """Where the rows of a long table went.

    Attributes:
        table, label: the rows that were used, and the column of their labels.
        series, slots: (rows,) each row's series, and its sample there.
        order, starts: the rows by series and then by time, and where each series starts in that.
        lengths: (cases,) the series' samples.
        times, grid: the rows' times, and the step of the grid that they were put on.
    """

    table: Table
    label: int | None
    series: np.ndarray
    slots: np.ndarray
    order: np.ndarray
    starts: np.ndarray
    lengths: np.ndarray
    times: Times | None
    grid: float | None

    def of(self, case: int) -> np.ndarray:
        """The rows of one series, in time order."""
        return self.order[self.starts[case] : self.starts[case + 1]]


class Found(NamedTuple):
    """The series in a table, the roles that its columns took, and each row's series."""

    data: Dataset
    roles: Roles
    series: Text
    rows: Rows | None = None  # of recordings


def per_series(table: Table, column: int, text: Text, series: Text, what: str) -> np.ndarray:
    """A row that gives each series' one value, which may be on any or all of its rows: (cases,)."""
    rows = np.zeros(len(series.words), dtype=np.int64)
    backwards, filled = np.arange(len(table.rows))[::-1], ~text.blank
    for candidates in (backwards, backwards[filled[::-1]]):
        rows[series.codes[candidates]] = candidates
    if (differs := (text.codes != text.codes[rows][series.codes]) & filled).any():
        row = differs.argmax()
        owner = f"series {series.at(row)!r}" if series.at(row) else "the one series"
        raise ValueError(
            f"{table.place(row, column)}: {owner} has the {what} "
            f"{text.at(rows[series.codes[row]])!r} and {text.at(row)!r}; --id names the column(s) "
            f"that tell series apart{FOR_A_MONITOR if what == 'labels' else ''}"
        )
    return rows


def series_labels(table: Table, column: int, series: Text) -> np.ndarray | None:
    """One label a series, from a table with several rows for each."""
    rows = per_series(table, column, table.label_text(column), series, "labels")
    return table.labels([column], rows)


def is_one_hot(flags: np.ndarray) -> np.ndarray:
    """Which rows of (rows, columns) hold one 1 among zeros: (rows,)."""
    return ((flags == 1).sum(axis=1) == 1) & ((flags != 0).sum(axis=1) == 1)


def chained(parts: Sequence[Cells]) -> Cells:
    """Cells end to end, without a copy unless their types differ."""
    kinds = {part.type for part in parts if part.null_count < len(part)} or {pa.string()}
    kind = kinds.pop() if len(kinds) == 1 else pa.large_string()
    parts = [pa.nulls(len(p), kind) if p.null_count == len(p) else p for p in parts]
    chunks = (chunk for part in parts for chunk in getattr(part, "chunks", [part]))
    return pa.chunked_array([c if c.type == kind else c.cast(kind) for c in chunks], kind)


def frame_table(frame: pd.DataFrame, gaps: bool = False) -> Table:
    """A DataFrame as a Table. Its index becomes a column, unless that only counts the rows.

    Where cells hold whole series, each row is a run. With `gaps`, an empty row among floats is
    kept, as a missing sample.
    """
    check_size(frame.shape)
    check_limit(frame.shape[1], MAX_COLUMNS, "columns")
    if isinstance(frame.columns, pd.MultiIndex):
        raise ValueError("the columns have several levels: give each one name, such as x_0")
    numbered = list(frame.columns) == list(range(frame.shape[1]))
    names = [str(name).strip() for name in frame.columns]
    index = frame.index
    cells = frame.reset_index(drop=True)
    if index.name is not None or not index.equals(pd.RangeIndex(len(index))):
        unnamed = ["time" if index.dtype.kind in "mM" else ""]
        if index.nlevels > 1:
            unnamed = ["id", "time"] if index.nlevels == 2 else [""] * index.nlevels
        levels = [i for i, name in enumerate(index.names) if name is None or name not in frame]
        cells = pd.concat([*(pd.Series(index.get_level_values(i)) for i in levels), cells], axis=1)
        names = [str(index.names[i] or unnamed[i]) for i in levels] + names
    headed = not numbered or any(name for name in names[: len(names) - frame.shape[1]])
    cells, runs = cells.set_axis(range(len(names)), axis=1), None
    if not (gaps and all(kind.kind == "f" for kind in cells.dtypes)):
        cells = cells.dropna(how="all")
    if nested := nested_columns(cells):
        cells = cells.explode(nested)
        runs = Text.of(cells.index.to_numpy(), map(str, range(len(frame))))
    columns = [_as_cells(column) for _, column in cells.items()]
    return Table(columns, names, cells.index.to_numpy(), headed, typed=True, runs=runs)


def _as_cells(column: pd.Series) -> Cells:
    try:
        cells = pa.array(column, from_pandas=True)
        if not (pa.types.is_nested(cells.type) or isinstance(cells.type, pa.BaseExtensionType)):
            return chained([cells])
    except (pa.ArrowException, OverflowError):  # Its cells are of several types.
        pass
    return pa.array(list(map(str, column)), pa.large_string(), mask=column.isna().to_numpy())
