"""Inferring a text table's dialect: its separator, titles, header, units and decimal mark."""

import re
from collections.abc import Iterable
from itertools import islice
from statistics import median_low
from typing import NamedTuple

import numpy as np

from jetsc.io.errors import Ambiguous
from jetsc.io.hints import Hints
from jetsc.io.names import role_of
from jetsc.io.parse.cells import SAMPLE_LIKE, any_number

SAMPLE_ROWS = 50  # The dialect is inferred from this many rows.

_FRACTION = re.compile(r"[+-]?\d*([.,])\d+([eE][+-]?\d+)?(?P<unit> ?[^\d\s.,:/-]\S*)?")
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}(?![\deE])")
_STAMP = re.compile(r"\d+([-/.])\w+\1\d+|\d\d?:\d\d")
_MAY_BE_NUMBER = re.compile(r"\W{0,2}(\d[^:/]*$|inf)", re.IGNORECASE)
_NOT_A_UNIT = re.compile(r"^#|\d[-:/.]\d")  # a spreadsheet's error, a date or a time

Row = list[str]


class Header(NamedTuple):
    """How the top of a table is arranged. Row indices refer to the sample of first rows.

    Attributes:
        names: The columns' names, or None if there is no header.
        body: The index of the first row of data.
        skipped: The indices of the other rows above the data: titles, comments and units.
    """

    names: Row | None
    body: int
    skipped: list[int]


def find_separator(lines: list[str]) -> str:
    """The character that separates the cells of some lines. A space means any run of whitespace."""
    lines = [line for line in lines if not line.startswith("# ")] or lines
    starts = [re.sub(r'"[^"]*"', "", line[:10_000]).strip(" \r\n") for line in lines]
    starts = [line.removesuffix(";") if line.count(",") > 1 else line for line in starts]
    counts = {sep: sum(sep in line for line in starts) for sep in "\t;|,"}
    # Commas come last, as they may be decimal marks. Title rows need not have the separator.
    enough = max(*counts.values(), len(starts) / 2) / 2
    return next((sep for sep, count in counts.items() if count > enough), " ")


def infer_decimal(cells: Iterable[str], sep: str | None, hints: Hints) -> str | None:
    """The stated decimal mark, or else the cells' mark; None if they have no fractions."""
    if hints.stated.decimal:
        return hints.stated.decimal
    fractions = list(islice(filter(None, (_FRACTION.fullmatch(c.strip()) for c in cells)), 10_000))
    fractions = [match for match in fractions if not match["unit"]] or fractions
    mark = "," if 2 * sum(match[1] == "," for match in fractions) > len(fractions) else "."
    marked = [match[0] for match in fractions if match[1] == mark]
    is_unexpected = (mark == "," or sep == ";") and mark != hints.known.decimal
    if marked and is_unexpected and all(map(_THOUSANDS.match, marked)):
        cause = f"the {mark!r} in {marked[0]} may mark decimals or thousands"
        raise Ambiguous("decimal", mark, f"{cause}. Remove it from thousands. For decimals,")
    return mark if marked else None


def extent(row: Row) -> int:
    """The number of cells in a row, not counting the empty ones at its end."""
    count = len(row)
    while count and not row[count - 1].strip():
        count -= 1
    return count


def find_header(sample: list[Row], stated: bool | None, from_archive: bool = False) -> Header:
    """Find the header and the start of the data among the first non-empty rows.

    `stated` says whether there is a header, or is None to infer that. `from_archive` says that the
    file is named like the UCR archive's, so an evenly spaced first row is a series and not times.
    """
    if not sample:
        raise ValueError("there are no rows of data")
    numeric = [any(map(_is_number, row)) and not _is_comment(row) for row in sample]
    widths = [extent(row) for row, numbers in zip(sample, numeric, strict=True) if numbers]
    width = median_low(widths or map(extent, sample))
    rows = [_uncommented(row, width) for row in sample]
    start = None if stated is False else _header_row(sample, rows, numeric, width)
    if start is None or not (stated or _is_header(rows[start], rows[start + 1 :], from_archive)):
        titles = [
            _is_comment(row) or (extent(row) < min(width, 3) and not numbers)
            for row, numbers in zip(sample[:-1], numeric, strict=False)
        ]
        body = [*titles, False].index(False)
        return Header(None, body, list(range(body)))
    names, body = rows[start][: extent(rows[start])], start + 1
    while body < min(len(rows), start + 3) and _is_units(rows[body], names, rows[body + 1 :]):
        body += 1
    if body == len(rows):
        raise ValueError("there are no rows of data")
    if len(names) == width - 1 and _has_row_names(names, rows[body:]):
        names = ["", *names]  # R leaves the column of row names out of the header.
    return Header(names, body, [row for row in range(body) if row != start])


def heading_rows(rows: list[Row], below: list[Row]) -> list[Row]:
    """The `rows` with a word in a numeric column, which cannot be confused with rows of data."""
    columns = {i for row in below for i, cell in enumerate(row) if SAMPLE_LIKE.match(cell)}
    return [row for row in rows if any(any_number(row[i]) is None for i in columns if i < len(row))]


def _has_row_names(names: Row, body: list[Row]) -> bool:
    """Whether the rows begin with a row number that has no name in the header."""
    if not all(row[0].isdecimal() for row in body):
        return False
    if role_of(names[0]) in ("id", "time", "counter"):
        return all(not _is_number(cell) for cell in _cells_below(1, body))
    return [row[0] for row in body] == [str(i + 1) for i in range(len(body))]


def _header_row(sample: list[Row], rows: list[Row], numeric: list[bool], width: int) -> int | None:
    """The index of the row most likely to be the header, given the data's typical `width`."""
    full = [i for i, row in enumerate(rows) if extent(row) >= width and not _is_comment(row)]
    # A logger's preamble can be as wide as the table, so prefer the row with the most known column
    # names, such as "time".
    roles = {i: sum(map(bool, map(role_of, filter(None, rows[i])))) for i in full if not numeric[i]}
    if any(roles.values()) and any(numeric[(best := max(roles, key=roles.__getitem__)) :]):
        return best
    first = full[0] if full else 0
    if not numeric[first]:
        return first
    # A header may be one cell short, as R writes it.
    if first and not numeric[first - 1] and extent(rows[first - 1]) == width - 1 > 2:
        return None if _is_comment(sample[first - 1]) else first - 1
    return next((i for i in range(first) if numeric[i] and _count_numbers(rows[i]) > 1), first)


def _is_comment(row: Row) -> bool:
    """Whether a row starts with # or %, unless that is a label such as #1 beside numbers."""
    return (row[0][:1] == "#" or row[0] == "%") and not (
        row[0][1:2].isalnum() and _count_numbers(row)
    )


def _uncommented(row: Row, width: int) -> Row:
    """Strip the mark from a comment as wide as the table: numpy.savetxt writes its header so."""
    if not _is_comment(row):
        return row
    bare = [row[0].lstrip("#% "), *row[1:]]
    bare = bare[1:] if not bare[0] and extent(row) > width else bare
    if extent(bare) != width:  # The names may be separated by commas even if the data are not.
        bare = [name.strip() for name in " ".join(bare).split(",")]
    return bare if extent(bare) == width else row


def _is_number(cell: str) -> bool:
    return bool(_MAY_BE_NUMBER.match(cell)) and any_number(cell) is not None


def _count_numbers(row: Row) -> int:
    return sum(map(_is_number, row))


def _cells_below(column: int, below: list[Row]) -> Row:
    return [row[column] for row in below if column < len(row) and row[column]]


def _has_numbers_below(columns: list[int], below: list[Row]) -> bool:
    """Whether any of the columns holds mostly numbers in the rows below."""
    return any(
        2 * _count_numbers(cells := _cells_below(column, below)) > len(cells) for column in columns
    )


def _is_units(row: Row, names: Row, below: list[Row]) -> bool:
    """Whether a row below the header gives units: it has words above numbers, and is not data."""
    roles = dict(zip(map(role_of, names), row, strict=False))
    named = "time" not in roles and any(
        roles.get(role, "")[:1].isalpha() for role in ("id", "label")
    )
    if named or any(_is_number(cell) or _NOT_A_UNIT.search(cell) for cell in row):
        return False
    words = [i for i, cell in enumerate(row) if any_number(cell) is None]
    return _has_numbers_below(words, below) and not any(
        row[i] in _cells_below(i, below) for i in words
    )


def _is_header(row: Row, below: list[Row], from_archive: bool) -> bool:
    """Whether a row names the columns. An evenly spaced row of numbers may raise `Ambiguous`."""
    words = [i for i, cell in enumerate(row) if any_number(cell) is None]
    numbers = np.array([any_number(cell) for cell in row if _is_number(cell)], dtype=float)
    if any(_STAMP.match(row[i]) and all(map(_STAMP.match, _cells_below(i, below))) for i in words):
        # A date above dates is data, so the row is a header only if a word is above numbers.
        return _has_numbers_below(words, below)
    if len(words) > len(numbers):
        return len(numbers) == 0 or _has_numbers_below(words, below)
    if len(numbers) < 2 or not np.isfinite(numbers).all():
        return False
    # A header may consist of sample times, such as 0, 1, 2 or 0.5, 1.0, 1.5.
    steps = np.diff(numbers)
    is_counting = bool(numbers[0] in (0, 1) and (steps == 1).all())
    if (steps > 0).all() or (steps < 0).all():
        named = any(role_of(row[i]) and row[i] not in _cells_below(i, below) for i in words)
        indexed = not row[0] and any(other[0] for other in below)
        if (
            (named and (below or is_counting))
            or (is_counting and indexed)
            or _has_numbers_below(words, below)
        ):
            return True
    if (
        is_counting
        and len(numbers) > 2
        and any(_FRACTION.fullmatch(c) for r in below for c in r[1:])
    ):
        return True
    if len(numbers) > 3 and steps[0] > 0 and np.allclose(steps, steps[0]) and not from_archive:
        cause = f"the first row ({', '.join(row[:4])}, ...) is evenly spaced"
        raise Ambiguous("header", ["no", "yes"], f"{cause}, so it may be a series or their times")
    return False
