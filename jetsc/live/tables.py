"""Live CSV: its rows, and the form that a file's rules give it, checked against the model."""

import csv
from collections.abc import Callable, Iterator
from typing import NamedTuple

from jetsc.io.errors import Ambiguous
from jetsc.io.hints import Hints
from jetsc.io.infer.dialect import SAMPLE_ROWS, Header, Row, find_header, find_separator
from jetsc.io.infer.roles import recall
from jetsc.io.parse.cells import MISSING, any_number
from jetsc.live.columns import Columns, find_columns, unnamed_columns

Line = tuple[int, str]  # with its number
Rows = list[tuple[int, Row]]  # each with the number of its first line

_MOST_ROW_LINES = 50  # that quoted cells may make a row span
_ENOUGH_ROWS = 3  # of one width, to show that a table has begun


class Table(NamedTuple):
    """The form of CSV lines. `titles` and `start` are numbers of lines above and in its body."""

    sep: str
    names: Row
    roles: Columns
    is_headed: bool
    titles: list[int]
    start: int


def split_rows(
    lines: list[Line], sep: str, is_last: bool, skip: Callable[[int, str], None]
) -> tuple[Rows, list[Line]]:
    """The rows, and the lines of a last one whose quoted cell is still open."""
    if sep == " ":
        lines = [(number, " ".join(text.split())) for number, text in lines]
    rows, done, mark = [], 0, "" if sep == ";" else ";"  # Some loggers end each line so.
    for position, (number, text) in enumerate(lines):
        if position < done:
            continue
        if '"' not in text:
            rows.append((number, text.removesuffix(mark).split(sep)))
            continue
        below = lines[position : position + _MOST_ROW_LINES]
        texts = [*(f"{text.rstrip(' ').removesuffix(mark)}\n" for _, text in below), ""]
        is_open = text.count('"') % 2 == 1
        reader = csv.reader(texts, delimiter=sep, skipinitialspace=True, strict=is_open)
        try:
            rows.append((number, next(reader)))
            done = position + reader.line_num
        except csv.Error as error:
            if len(below) < min(reader.line_num, _MOST_ROW_LINES) and not is_last:
                return rows, below
            skip(number, f"a quotation mark is not paired ({error})")
    return rows, []


def infer_table(lines: list[Line], channels: int, hints: Hints, is_last: bool) -> Table | None:
    """The first form in which the lines hold a sample, or None if more lines must show it."""
    lines, stated = lines[:SAMPLE_ROWS], hints.stated
    found = stated.sep or find_separator([text for _, text in lines])
    others = [] if stated.sep else [hints.known.sep or ",", ",", ";"]  # One line shows little.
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
            if table.is_headed:
                break
        widths = [len(row) for _, row in rows[-_ENOUGH_ROWS:]]
        is_last |= widths.count(max([3, *widths])) == _ENOUGH_ROWS
    if not (is_last or len(lines) == SAMPLE_ROWS):
        return None
    if isinstance(fallback, ValueError):
        raise fallback
    return fallback


def _headers(rows: list[Row], stated: bool | None) -> Iterator[tuple[Header, int]]:
    """The ways to read the top, each with how many rows must then be samples."""
    try:
        header = find_header(rows, stated)
    except Ambiguous:  # A series may be evenly spaced; a sample's channels seldom are names.
        header = Header(None, 0, [])
    except ValueError:  # There is no row below the header yet.
        if not rows:
            return
        header = Header(rows[-1], len(rows), [*range(len(rows) - 1)])
    if header.names:
        yield header, 0
    # The model knows that ON, or an empty cell, is a sample. A file's first rows do not show it.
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
            roles = find_columns(names, channels, recall(names, True, hints), is_json=False)
        else:
            roles = unnamed_columns(names, channels, hints)
    except ValueError as error:
        raise ValueError(f"line {number}: {error}") from None
    titles = [rows[row][0] for row in header.skipped]
    start = rows[header.body - 1][0] + 1 if header.body else 0
    return Table(sep, names, roles, bool(header.names), titles, start)


def _holds_a_sample(table: Table, rows: list[Row], checked: int, hints: Hints) -> bool:
    """Whether the first `checked` rows can be read, and some row is surely a sample."""
    stated, columns = hints.stated, table.roles.values.values()
    words = {word.lower() for pair in (stated.missing, *stated.states.values()) for word in pair}
    units = tuple(stated.units.values())

    def is_readable(row: Row) -> bool:
        return len(row) == len(table.names) and all(
            any_number(row[c]) is not None or row[c].lower() in words or row[c].endswith(units)
            for c in columns
        )

    # What ends in other text may be a preamble and a header.
    return all(map(is_readable, rows[:checked] + rows[-1:] * (not table.is_headed))) and any(
        table.is_headed or any(row[column].lower() not in MISSING for column in columns)
        for row in filter(is_readable, rows)
    )
