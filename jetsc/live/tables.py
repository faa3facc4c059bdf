"""Splits live CSV into rows, and infers its separator, header and column roles.

The inference is that used for files, but it must work from the first few lines. So it tries each
plausible layout, and accepts the first under which some row is a sample that the model can take.
"""

import csv
from collections.abc import Callable, Iterator
from typing import NamedTuple

from jetsc.io.errors import Ambiguous
from jetsc.io.hints import Hints
from jetsc.io.infer.dialect import SAMPLE_ROWS, Header, Row, find_header, find_separator
from jetsc.io.infer.roles import with_training_roles
from jetsc.io.parse.cells import MISSING, any_number
from jetsc.live.columns import Columns, find_columns, unnamed_columns

Line = tuple[int, str]  # the line's number and its text
Rows = list[tuple[int, Row]]  # each row's first line number and its cells

_MAX_ROW_LINES = 50  # A row whose quoted cells hold line breaks may span this many lines.
_ENOUGH_ROWS = 3  # This many rows of equal width show that the data have begun.


class Table(NamedTuple):
    """The layout of CSV input.

    Attributes:
        sep: The separator between cells.
        names: The header's names or, with no header, the cells of the first row.
        roles: The role of each column.
        has_header: Whether `names` came from a header.
        titles: The numbers of the lines above the data that are skipped, such as titles and units.
        start: The number of the line at which the data start.
    """

    sep: str
    names: Row
    roles: Columns
    has_header: bool
    titles: list[int]
    start: int


def split_rows(
    lines: list[Line], sep: str, is_last: bool, skip: Callable[[int, str], None]
) -> tuple[Rows, list[Line]]:
    """Split lines into rows of cells.

    Args:
        lines: The lines, with their numbers.
        sep: The separator between cells.
        is_last: Whether the input ends here, so that an open quotation mark can never be closed.
        skip: Called with the number of each line that cannot be split, and the cause.

    Returns:
        The rows, and the lines of a last row whose quoted cell is still open.
    """
    if sep == " ":
        lines = [(number, " ".join(text.split())) for number, text in lines]
    rows, done, suffix = [], 0, "" if sep == ";" else ";"  # Some loggers end each line with ";".
    for position, (number, text) in enumerate(lines):
        if position < done:
            continue
        if '"' not in text:
            rows.append((number, text.removesuffix(suffix).split(sep)))
            continue
        below = lines[position : position + _MAX_ROW_LINES]
        texts = [*(f"{text.rstrip(' ').removesuffix(suffix)}\n" for _, text in below), ""]
        is_open = text.count('"') % 2 == 1
        reader = csv.reader(texts, delimiter=sep, skipinitialspace=True, strict=is_open)
        try:
            rows.append((number, next(reader)))
            done = position + reader.line_num
        except csv.Error as error:
            if len(below) < min(reader.line_num, _MAX_ROW_LINES) and not is_last:
                return rows, below
            skip(number, f"a quotation mark is not paired ({error})")
    return rows, []


def infer_table(lines: list[Line], channels: int, hints: Hints, is_last: bool) -> Table | None:
    """Return the first layout under which the lines hold a sample, or None if more are needed.

    Once more lines cannot help, the first layout tried is returned, or its error is raised.
    """
    lines, stated = lines[:SAMPLE_ROWS], hints.stated
    found = stated.sep or find_separator([text for _, text in lines])
    # A separator guessed from so few lines may be wrong, so the usual ones are tried too.
    others = [] if stated.sep else [hints.known.sep or ",", ",", ";"]
    fallback: Table | ValueError | None = None
    for sep in sorted(dict.fromkeys([found, *others]), key=lambda sep: sep == stated.decimal):
        split, _ = split_rows(lines, sep, is_last, lambda *_: None)
        rows = [(n, cells) for n, row in split if any(cells := [cell.strip() for cell in row])]
        for header, checked in _headers([row for _, row in rows], stated.header):
            try:
                table = _table(sep, rows, header, channels, hints)
            except ValueError as error:
                fallback = fallback or error
                continue
            if _holds_a_sample(table, [row for _, row in rows[header.body :]], checked, hints):
                return table
            fallback = fallback or table
            if table.has_header:
                break
        widths = [len(row) for _, row in rows[-_ENOUGH_ROWS:]]
        is_last |= widths.count(max([3, *widths])) == _ENOUGH_ROWS
    if not (is_last or len(lines) == SAMPLE_ROWS):
        return None
    if isinstance(fallback, ValueError):
        raise fallback
    return fallback


def _headers(rows: list[Row], stated: bool | None) -> Iterator[tuple[Header, int]]:
    """Yield each possible reading of the first rows as a header, or as none.

    With each comes the number of leading rows that must be samples for that reading to be right.
    """
    try:
        header = find_header(rows, stated)
    except Ambiguous:  # Numbers such as 0,1,2 could name columns, but are more likely a sample.
        header = Header(None, 0, [])
    except ValueError:  # There is no row below the header yet.
        if not rows:
            return
        header = Header(rows[-1], len(rows), [*range(len(rows) - 1)])
    if header.names:
        yield header, 0
    # What looks like a header may be a sample with empty cells, or with words such as ON that the
    # model knows as values.
    if header.body and not stated and (header.names or len(rows[0]) == len(rows[header.body])):
        yield Header(None, 0, []), header.body
    if not header.names:
        yield header, 0


def _table(sep: str, rows: Rows, header: Header, channels: int, hints: Hints) -> Table:
    top = next(row for row in range(len(rows)) if row not in header.skipped)
    number, names = rows[top][0], header.names or rows[top][1]
    try:
        if header.names:
            names = names + [""] * (len(rows[top][1]) - len(names))
            roles = find_columns(
                names, channels, with_training_roles(names, True, hints), is_json=False
            )
        else:
            roles = unnamed_columns(names, channels, hints)
    except ValueError as error:
        raise ValueError(f"line {number}: {error}") from None
    titles = [rows[row][0] for row in header.skipped]
    start = rows[header.body - 1][0] + 1 if header.body else 0
    return Table(sep, names, roles, bool(header.names), titles, start)


def _holds_a_sample(table: Table, rows: list[Row], checked: int, hints: Hints) -> bool:
    """Whether the first `checked` rows are readable, and some row is certainly a sample."""
    stated, columns = hints.stated, table.roles.values.values()
    words = {word.lower() for pair in (stated.missing, *stated.states.values()) for word in pair}
    units = tuple(stated.units.values())

    def is_readable(row: Row) -> bool:
        return len(row) == len(table.names) and all(
            any_number(row[c]) is not None or row[c].lower() in words or row[c].endswith(units)
            for c in columns
        )

    # With no header the last row must be readable too, or it may be the header after a preamble.
    return all(map(is_readable, rows[:checked] + rows[-1:] * (not table.has_header))) and any(
        table.has_header or any(row[column].lower() not in MISSING for column in columns)
        for row in filter(is_readable, rows)
    )
