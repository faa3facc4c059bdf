"""Text tables and Excel sheets: find the separator, decimal mark and header, then use pandas."""

import csv
import io
import re
import warnings
import zipfile
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice
from statistics import median_low
from typing import Any

import numpy as np
import pandas as pd

from jetsc.io.columns import role_of
from jetsc.io.options import ReadOptions
from jetsc.io.sources import MAX_BYTES, MAX_COLUMNS, MAX_ROWS, check_limit, open_text
from jetsc.io.table import MISSING, Table, parse_number
from jetsc.series.arrays import check_size

_SAMPLE_ROWS = 50
_FRACTION = re.compile(r"[+-]?\d*([.,])\d+([eE][+-]?\d+)?")
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")

Row = list[str]


def read_delimited(data: bytes, options: ReadOptions, from_archive: bool = False) -> Table:
    """Parse a text table, whose rows may differ in length. Rows are numbered from 1.

    `from_archive` says that the file is named like the archive's, where a first row of numbers is
    a series even if it is evenly spaced.
    """
    sep = _separator(data, options)
    rows = (row for row in enumerate(_rows(data, sep, options)) if _extent(row[1]))
    numbered = [(i, [cell.strip() for cell in row]) for i, row in islice(rows, _SAMPLE_ROWS)]
    if not numbered:
        raise ValueError("there are no rows of data")
    sample = [row for _, row in numbered]
    start, headed = _find_start(sample, options, from_archive)
    if start + headed == len(sample):
        raise ValueError("there are no rows of data")
    skip = numbered[start + headed][0]
    header = sample[start][: _extent(sample[start])] if headed else None
    filled, columns, width = _measure(islice(_rows(data, sep, options), skip, None), skip, header)
    names = header[columns.start :] if header else [str(i) for i in range(len(columns))]
    decimal = options.decimal or _decimal(sample[start + headed :], sep)
    lines = open_text(data, options.encoding)
    for _ in islice(_split(lines, sep), skip):
        pass
    frame = pd.read_csv(
        lines,
        sep=r"\s+" if sep == " " else sep,
        names=range(width),
        nrows=len(filled),
        index_col=False,
        dtype=object,
        na_filter=False,
        skipinitialspace=True,
        skip_blank_lines=False,
        low_memory=False,
    )
    frame.index += skip + 1
    return Table(frame.iloc[filled, columns.start : columns.stop], names, headed, decimal)


def read_excel(data: bytes, options: ReadOptions) -> Table:
    """Read one sheet of an .xlsx workbook, by the rules for text tables."""
    import openpyxl

    with zipfile.ZipFile(io.BytesIO(data)) as parts:
        size = sum(part.file_size for part in parts.infolist())
    check_limit(size, MAX_BYTES, "bytes once decompressed")
    text = io.StringIO()
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # about cell styles
        book = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True)
        # pandas.read_excel would pad to the farthest cell before the size could be checked.
        for count, row in enumerate(_sheet_rows(book, options.sheet), start=1):
            csv.writer(text).writerow(row)
            check_size((count, len(row)))
            check_limit(count, MAX_ROWS, "rows")
            check_limit(text.tell(), MAX_BYTES, "bytes once decompressed")
    return read_delimited(text.getvalue().encode(), replace(options, sep=",", encoding=None))


def _sheet_rows(book: Any, name: str | None) -> Iterator[tuple[Any, ...]]:
    sheets = {sheet.title: sheet for sheet in book.worksheets}
    for sheet in sheets.values():
        sheet.reset_dimensions()  # Some programs record wrong ones.
    if name:
        chosen = [title for title in sheets if title.casefold() == name.casefold()]
    else:  # A sheet without numbers is notes.
        chosen = [title for title in sheets if len(sheets) == 1 or _has_numbers(sheets[title])]
    if len(chosen) != 1:
        raise ValueError(f"choose a sheet with --sheet: {', '.join(map(repr, sheets))}")
    return sheets[chosen[0]].values


def _has_numbers(sheet: Any) -> bool:
    rows = islice(sheet.values, _SAMPLE_ROWS)
    return any(cell is not None and _is_number(str(cell)) for row in rows for cell in row)


def _separator(data: bytes, options: ReadOptions) -> str:
    if options.separator:
        return options.separator
    lines = filter(None, (line.strip(" \n") for line in open_text(data, options.encoding)))
    starts = [re.sub(r'"[^"]*"', "", line[:10_000]) for line in islice(lines, _SAMPLE_ROWS)]
    counts = {sep: sum(sep in line for line in starts) for sep in "\t;|,"}
    # Commas come last, as they may be decimal marks. Title rows need not have the separator.
    enough = max(*counts.values(), len(starts) / 2) / 2
    found = [sep for sep, count in counts.items() if count > enough]
    return found[0] if found else " "


def _rows(data: bytes, sep: str, options: ReadOptions) -> Iterator[Row]:
    number = 0
    try:
        for row in _split(open_text(data, options.encoding), sep):
            number += 1
            yield row
    except csv.Error as error:
        raise ValueError(f"row {number + 1}: a quotation mark is not paired ({error})") from None


def _split(lines: Iterable[str], sep: str) -> Iterator[Row]:
    def checked(line: str) -> str:
        if "\0" in line:
            raise ValueError("this is not UTF-8 text: if it is text, name its --encoding")
        if sep == " ":
            line = " ".join(line.split(maxsplit=MAX_COLUMNS))
        check_limit(line.count(sep) + 1, MAX_COLUMNS, "columns")
        return line

    return csv.reader(map(checked, lines), delimiter=sep, skipinitialspace=True, strict=True)


def _extent(row: Row) -> int:
    """The number of cells up to the last that is not empty."""
    extent = len(row)
    while extent and not row[extent - 1].strip():
        extent -= 1
    return extent


def _measure(rows: Iterable[Row], skip: int, header: Row | None) -> tuple[np.ndarray, range, int]:
    """Which rows are not empty, the columns in use, and the most cells that a row has."""
    filled = bytearray()
    width = last = len(header or ())
    first = next((i for i, cell in enumerate(header or ()) if cell), MAX_COLUMNS)
    for number, row in enumerate(rows, start=skip + 1):
        extent = _extent(row)
        if header and extent > len(header):
            raise ValueError(f"row {number} has {extent} cells, but the header has {len(header)}")
        filled.append(extent > 0)
        width, last = max(width, len(row)), max(last, extent)
        if extent and first:
            first = min(first, next(i for i, cell in enumerate(row) if cell.strip()))
    filled = filled.rstrip(b"\0")
    check_size((len(filled), width))
    return np.frombuffer(filled, dtype=bool), range(first, last), width


def _decimal(rows: list[Row], sep: str) -> str:
    matches = filter(None, (_FRACTION.fullmatch(cell) for row in rows for cell in row))
    fractions = list(islice(matches, 10_000))
    commas = sum(match[1] == "," for match in fractions)
    mark = "," if 2 * commas > len(fractions) else "."
    marked = [match[0] for match in fractions if match[1] == mark]
    if marked and (mark == "," or sep == ";") and all(map(_THOUSANDS.fullmatch, marked)):
        raise ValueError(
            f"the {mark!r} in {marked[0]} may mark decimals or thousands: give --decimal {mark} "
            "for decimals, or save the file without thousands separators"
        )
    return mark


def _number(cell: str) -> float | None:
    return parse_number(cell, "," if "," in cell else ".")


def _is_number(cell: str) -> bool:
    return cell.lower() not in MISSING and _number(cell) is not None


def _find_start(sample: list[Row], options: ReadOptions, from_archive: bool) -> tuple[int, bool]:
    """The first row of the table, below any titles, and whether it names the columns."""
    usual = median_low(map(_extent, [row for row in sample if any(map(_is_number, row))] or sample))
    first_full = next(i for i, row in enumerate(sample) if _extent(row) >= usual)
    stated = options.header in (True, "yes")
    if stated or options.header is None:
        above_is_data = any(sum(map(_is_number, row)) > 1 for row in sample[:first_full])
        start = 0 if above_is_data else first_full
        if stated or _is_header(sample[start], sample[start + 1 :], from_archive):
            return start, True
    is_title = [_extent(row) <= 2 and not any(map(_is_number, row)) for row in sample[:first_full]]
    return [*is_title, False].index(False), False


def _is_header(row: Row, below: list[Row], from_archive: bool) -> bool:
    words = [i for i, cell in enumerate(row) if _number(cell) is None]
    numbers = np.array([_number(cell) for cell in row if _is_number(cell)], dtype=float)

    def under(column: int) -> Row:
        return [other[column] for other in below if column < len(other) and other[column]]

    over_numbers = any(2 * sum(map(_is_number, cells)) > len(cells) for cells in map(under, words))
    if len(words) > len(numbers):
        return over_numbers or len(numbers) == 0
    if len(numbers) < 2 or not np.isfinite(numbers).all():
        return False
    # Sample times can name columns: 0, 1, 2 or 0.5, 1.0, 1.5.
    steps = np.diff(numbers)
    counts = bool(numbers[0] in (0, 1) and (steps == 1).all())
    if (steps > 0).all() or (steps < 0).all():
        named = any(role_of(row[i]) and row[i] not in under(i) for i in words)
        indexed = not row[0] and any(other[0] for other in below)
        if (named and (bool(below) or counts)) or (counts and indexed) or over_numbers:
            return True
    if counts and len(numbers) > 2 and any(_FRACTION.fullmatch(c) for r in below for c in r[1:]):
        return True
    if len(numbers) > 3 and steps[0] > 0 and np.allclose(steps, steps[0]) and not from_archive:
        raise ValueError(
            f"the first row ({', '.join(row[:4])}, ...) is evenly spaced, so it may be a series or "
            "the samples' times: give --header no or --header yes"
        )
    return False
