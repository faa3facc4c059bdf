"""A user's table, whatever file it came from, before its columns have roles."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from jetsc.io.sources import MAX_COLUMNS, MAX_NAME_LENGTH, check_limit
from jetsc.series.arrays import check_size
from jetsc.series.labels import parse_labels

# What stands for a missing sample, in any letter case. As a label, "NA" or "None" can be a class.
MISSING = ("", "nan", "na", "n/a", "#n/a", "<na>", "null", "none", "?")
_MISSING_LABEL = ("", "?", "nan", "NaN", "#N/A", "<NA>")
_SAMPLE_LIKE = re.compile(r"\W*\d|(true|false|[+-]?inf(inity)?)$", re.IGNORECASE)


@dataclass(frozen=True, eq=False)
class Table:
    """Cells by position.

    Attributes:
        frame: the cells, indexed by the row numbers that messages give.
        names: the columns' names; "0", "1", ... if `headed` is false.
        headed: whether the source names its columns.
        decimal: the decimal mark of numbers that are still text.
        typed: whether the source records types, so that the text "1" is not the number 1.
    """

    frame: pd.DataFrame
    names: list[str]
    headed: bool = True
    decimal: str = "."
    typed: bool = False

    def __post_init__(self) -> None:
        if self.frame.empty:
            raise ValueError("there are no rows of data")

    def place(self, row: int, column: int | None = None) -> str:
        """Where a row or cell is, for a message."""
        where = f"row {self.frame.index[row]}"
        return where if column is None else f"{where}, column {self.names[column]!r:.60}"

    def text(self, column: int) -> np.ndarray:
        """A column as an object array of str, with "" for an empty cell: (rows,)."""
        try:
            codes, distinct = pd.factorize(self.frame.iloc[:, column])
        except (TypeError, NotImplementedError):
            raise ValueError(f"column {self.names[column]!r} has lists in its cells") from None
        spellings = [""] * (len(distinct) + 1)  # Empty cells have the code -1.
        for code, value in enumerate(distinct.tolist()):
            check_limit(len(text := str(value).strip()), MAX_NAME_LENGTH, "characters in a cell")
            spellings[code] = unicodedata.normalize("NFC", text)
        return np.array(spellings, dtype=object)[codes]

    def joined(self, columns: Sequence[int], joint: str) -> np.ndarray:
        """The text of several columns as one: (rows,)."""
        text = self.text(columns[0])
        for column in columns[1:]:
            text = text + joint + self.text(column)
        return text

    def holds_remarks(self, column: int) -> bool:
        """Whether a column has only words, none of which could be a sample written wrongly."""
        if self.frame.dtypes.iloc[column].kind in "biuf":
            return bool(self.frame.iloc[:, column].isna().all())
        return not any(map(_SAMPLE_LIKE.match, set(self.text(column))))

    def holds_text(self, column: int) -> bool:
        """Whether most of a column's filled cells are not numbers."""
        numbers, unreadable = self._parse(column)
        return bool(unreadable.sum() > (~np.isnan(numbers)).sum())

    def numbers(self, columns: Sequence[int]) -> np.ndarray:
        """Columns as float64 (rows, columns), with NaN for a missing sample."""
        result = np.empty((len(self.frame), len(columns)))
        numeric = np.array([dtype.kind in "biuf" for dtype in self.frame.dtypes])[list(columns)]
        block = self.frame.iloc[:, np.array(columns)[numeric]]
        result[:, numeric] = block.to_numpy(dtype=np.float64, na_value=np.nan)
        for slot in np.flatnonzero(~numeric):
            result[:, slot], unreadable = self._parse(columns[slot])
            if unreadable.any():
                raise self._not_a_number(int(unreadable.argmax()), columns[slot])
        if np.isinf(result).any():
            row, slot = np.argwhere(np.isinf(result))[0]
            raise ValueError(f"{self.place(row, columns[slot])}: the sample is infinite")
        return result

    def label_text(self, column: int) -> np.ndarray:
        """A column of labels as text, with "" for a missing one: (rows,)."""
        codes, distinct = pd.factorize(self.text(column))
        text = pd.Series(distinct, dtype=object)
        if self.decimal == ",":
            text = text.str.replace(r"^(-?\d+),(\d+([eE][+-]?\d+)?)$", r"\1.\2", regex=True)
        marked = text.str.lower().isin(set(MISSING) - {"none"})
        # Among plain numbers, NA is how R writes a gap; among words and codes it is a class.
        if self.typed or marked.all() or parse_labels(text[~marked]).dtype.kind != "i":
            marked = text.isin(_MISSING_LABEL)
        return text.mask(marked, "").to_numpy(dtype=object)[codes]

    def labels(self, column: int, rows: np.ndarray) -> np.ndarray | None:
        """The labels in some rows, or None if all are missing. Typed columns keep their type."""
        text = self.label_text(column)[rows]
        if (text == "").all():
            return None
        if (text == "").any():
            raise ValueError(
                f"{self.place(rows[(text == '').argmax()], column)}: the label is missing"
            )
        if not self.typed:
            return parse_labels(text)
        labels = np.array(self.frame.iloc[rows, column].tolist())
        return labels if labels.dtype.kind in "biuf" else text.astype(str)

    def _parse(self, column: int) -> tuple[np.ndarray, np.ndarray]:
        """A column's numbers, and which of its cells are neither a number nor missing."""
        cells = self.frame.iloc[:, column]
        # True and False with gaps between them are held as objects.
        if cells.dtype.kind in "biuf" or pd.api.types.infer_dtype(cells) == "boolean":
            return cells.to_numpy(dtype=np.float64, na_value=np.nan), np.zeros(len(cells), bool)
        codes, distinct = pd.factorize(self.text(column))
        parsed = [parse_number(cell, self.decimal) for cell in distinct]
        unreadable = np.array([number is None for number in parsed])
        return np.array(parsed, dtype=np.float64)[codes], unreadable[codes]

    def _not_a_number(self, row: int, column: int) -> ValueError:
        cell = self.text(column)[row]
        hint = ""
        if parse_number(cell, "." if self.decimal == "," else ",") is not None:
            hint = f" with {self.decimal!r} as the decimal mark (see --decimal)"
        elif re.fullmatch(r"[+-]?\d{1,3}([.,'\s]\d{3})+([.,]\d+)?", cell):
            hint = ": save the file without thousands separators"
        elif self.holds_text(column):
            hint = ": name the column with --label, --id or --time, or leave it out with --ignore"
        return ValueError(f"{self.place(row, column)}: {cell!r:.60} is not a number{hint}")


def parse_number(cell: str, decimal: str) -> float | None:
    """The number that a cell spells; NaN for a missing sample; None for other text."""
    if cell.lower() in MISSING:
        return np.nan
    if cell.lower() in ("true", "false"):
        return float(cell.lower() == "true")
    if "_" in cell or (decimal == "," and "." in cell):
        return None
    try:
        return float(cell.replace(decimal, ".").replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        return None


def frame_table(frame: pd.DataFrame, decimal: str | None = None) -> Table:
    """A DataFrame as a Table. Its index becomes a column, unless that only counts the rows."""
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
    return Table(cells.dropna(how="all"), names, headed, decimal or ".", typed=True)
