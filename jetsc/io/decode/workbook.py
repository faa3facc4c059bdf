"""Reading Excel workbooks, by converting one sheet to CSV."""

import csv
import io
import warnings
import zipfile
from collections.abc import Iterator
from itertools import islice
from typing import Any

import openpyxl

from jetsc.io.errors import Ambiguous
from jetsc.io.hints import Hints
from jetsc.io.infer.dialect import SAMPLE_ROWS
from jetsc.io.limits import MAX_BYTES, MAX_ROWS, check_limit
from jetsc.io.parse.cells import SAMPLE_LIKE, UNSTORED_FORMULA
from jetsc.series.arrays import check_size


def sheet_as_csv(data: bytes, hints: Hints) -> bytes:
    """One sheet of an .xlsx workbook as CSV, with one line for each row."""
    with zipfile.ZipFile(io.BytesIO(data)) as parts:
        size = sum(part.file_size for part in parts.infolist())
    check_limit(size, MAX_BYTES, "bytes once decompressed")
    text = io.StringIO()
    # openpyxl warns about cell styles, which do not matter here.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        # pandas.read_excel would pad to the farthest cell before the size could be checked.
        for count, row in enumerate(_rows(data, hints), start=1):
            csv.writer(text).writerow(c.replace("\n", " ") if type(c) is str else c for c in row)
            check_size((count, len(row)))
            check_limit(count, MAX_ROWS, "rows")
            check_limit(text.tell(), MAX_BYTES, "bytes once decompressed")
    return text.getvalue().encode()


def _rows(data: bytes, hints: Hints) -> Iterator[list[Any]]:
    """Yield each row's values, with a placeholder for a formula that has no stored value."""
    stored, formulas = _sheets(data, data_only=True), _sheets(data, data_only=False)
    title = _choose_sheet(stored, hints)
    for cells, written in zip(stored[title].rows, formulas[title].values, strict=True):
        yield [
            UNSTORED_FORMULA
            if cell.value is None and cell.data_type == "n" and formula
            else cell.value
            for cell, formula in zip(cells, written, strict=True)
        ]


def _sheets(data: bytes, data_only: bool) -> dict[str, Any]:
    book = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=data_only)
    for sheet in book.worksheets:
        sheet.reset_dimensions()  # Some programs record the wrong dimensions.
    return {sheet.title: sheet for sheet in book.worksheets}


def _choose_sheet(sheets: dict[str, Any], hints: Hints) -> str:
    name = (hints.stated.sheet or hints.known.sheet or "").casefold()
    chosen = [title for title in sheets if title.casefold() == name]
    # A sheet with no numbers is taken to be notes.
    if not (chosen or hints.stated.sheet):
        chosen = [title for title in sheets if len(sheets) == 1 or _has_numbers(sheets[title])]
    if len(chosen) != 1:
        raise Ambiguous("sheet", chosen or sheets, "one of the workbook's sheets must be chosen")
    return chosen[0]


def _has_numbers(sheet: Any) -> bool:
    cells = (str(cell) for row in islice(sheet.values, SAMPLE_ROWS) for cell in row)
    return any(SAMPLE_LIKE.match(cell) and " " not in cell for cell in cells)
