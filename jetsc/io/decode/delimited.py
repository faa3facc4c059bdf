"""Reading delimited text, such as CSV and TSV, into a table of text cells."""

import csv
import re
from array import array
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import count, islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from jetsc.io.decode.sources import open_text
from jetsc.io.errors import Ambiguous
from jetsc.io.hints import Hints
from jetsc.io.infer.dialect import (
    SAMPLE_ROWS,
    Row,
    extent,
    find_header,
    find_separator,
    heading_rows,
)
from jetsc.io.limits import MAX_COLUMNS, MAX_ROWS, check_limit
from jetsc.io.parse.cells import Cells, as_mask
from jetsc.io.table import Table
from jetsc.series.arrays import check_size
from jetsc.series.schema import Schema

# Wider tables use the csv module, because pyarrow pays a cost for each column of each block.
_MAX_ARROW_COLUMNS = 500
_BATCH_CELLS = 2**16
_BATCH_BYTES = 2**18

Split = tuple[list[Cells], np.ndarray]  # columns of text, and each row's line number


def read_delimited(data: bytes, hints: Hints, from_archive: bool = False) -> Table:
    """Read UTF-8 text as a table, whose rows may differ in length.

    Titles, comments, empty rows and repeated headers are dropped. Rows are numbered by line, from
    1. `from_archive` says that the file is named like those of the UCR archive.
    """
    stated = _with_model_dialect(data, hints)
    skip = stated.skip_rows or 0
    top = list(islice(filter(str.strip, islice(open_text(data), skip, None)), SAMPLE_ROWS))
    sep = stated.sep or find_separator(top)
    if sep != ";" and any(line.rstrip().endswith(";") for line in top[-1:]):
        data = re.sub(rb"(?m);[ \t]*(?=\r|$)", b"", data)  # Some loggers end lines with ";".
    # A quotation mark in a comment need not be paired.
    text = (line.replace('"', "") if line.startswith("# ") else line for line in open_text(data))
    rows = (row for row in _rows(text, sep, skip) if extent(row[1]))
    numbered = [(line, [cell.strip() for cell in row]) for line, row in islice(rows, SAMPLE_ROWS)]
    sample = [row for _, row in numbered]
    header = find_header(sample, stated.header, from_archive)
    # This is the number of lines to skip to reach each row of the sample.
    above = [skip, *(line for line, _ in numbered)]
    columns, lines = split_lines(data, sep, len(sample[header.body]), above[header.body])
    first = next(row for row in range(header.body + 1) if row not in header.skipped)
    empty = _matching_rows(columns, [[""] * len(columns)])
    # A logger that restarts writes its header again.
    repeated_header = _matching_rows(
        columns, heading_rows(sample[first : header.body], sample[header.body :])
    )
    columns, names = _drop_empty_margins(columns, lines, header.names)
    dialect = Schema(skip_rows=above[first], sep=sep, header=bool(header.names))
    skipped = tuple(f"line {numbered[row][0]}" for row in header.skipped)
    headings = repeated_header.cumsum() if repeated_header.any() else None
    table = Table(columns, names, lines, dialect, skipped=skipped, headings=headings)
    return table.keep(~(empty | repeated_header))


def _matching_rows(columns: list[Cells], rows: list[Row]) -> np.ndarray:
    found = np.zeros(len(columns[0]), dtype=bool)
    for row in rows:
        alike = ~found
        for cells, name in zip(columns, row, strict=False):
            if not (alike := alike & _equal(cells, name)).any():
                break
        found |= alike
    return found


def split_lines(data: bytes, sep: str, width: int, skip: int = 0) -> Split:
    """Split UTF-8 text into columns after `skip` lines. Rows of `width` cells are fastest."""
    check_limit(count := _count_lines(data), MAX_ROWS, "rows")
    # pyarrow pads empty lines to the full width, so avoid it if the file is mostly empty lines.
    fits = width <= _MAX_ARROW_COLUMNS and count * width <= 2 * len(data)
    if fits and sep != " " and sep.isascii() and b"\0" not in data:
        with suppress(pa.ArrowInvalid):
            if split := _split_with_arrow(data, sep, width, skip, count):
                return split
    lines, widths, longest = array("q"), array("q"), 1
    batches: list[pa.Array] = []
    cells: list[str] = []
    for line, row in _rows(open_text(data), sep, skip):
        if row:
            lines.append(line)
            widths.append(len(row))
            check_size((len(lines), longest := max(longest, len(row))))
            cells += row
        if len(cells) >= _BATCH_CELLS:
            batches, cells = [*batches, pa.array(cells, pa.large_string())], []
    flat = pa.concat_arrays([*batches, pa.array(cells, pa.large_string())])
    counts, column = np.array(widths, dtype=np.int32), np.arange(longest, dtype=np.int32)[:, None]
    starts = np.cumsum(counts, dtype=np.int32) - counts
    # Reorder the cells from rows to columns, with nulls where a row is short.
    flat = flat.take(pa.array((starts + column).ravel(), mask=(column >= counts).ravel()))
    columns = [flat.slice(i * len(lines), len(lines)) for i in range(longest)]
    return columns, np.array(lines)


def _count_lines(data: bytes) -> int:
    end, codes = b"\n" if b"\n" in data else b"\r", np.frombuffer(data, dtype=np.uint8)
    blocks = (codes[start : start + _BATCH_BYTES] for start in range(0, len(data), _BATCH_BYTES))
    # This is several times as fast as bytes.count.
    return sum(int(np.count_nonzero(block == ord(end))) for block in blocks) + (data[-1:] != end)


def _split_with_arrow(data: bytes, sep: str, width: int, skip: int, lines: int) -> Split | None:
    """Split rows of equal width with pyarrow. Return None if it may have misread the quoting."""
    names = list(map(str, range(width)))
    table = pyarrow.csv.read_csv(
        pa.BufferReader(data),
        pyarrow.csv.ReadOptions(skip_rows=skip, column_names=names),
        pyarrow.csv.ParseOptions(delimiter=sep, ignore_empty_lines=False),
        pyarrow.csv.ConvertOptions(
            column_types=dict.fromkeys(names, pa.string()),
            null_values=[""],
            strings_can_be_null=True,
        ),
    )
    check_size(table.shape)
    if b'"' in data and (data.count(b'"') % 2 or lines != skip + len(table) or b' "' in data):
        return None
    return table.columns, np.arange(len(table)) + skip + 1


def _rows(lines: Iterable[str], sep: str, skip: int) -> Iterator[tuple[int, Row]]:
    """Yield the line number and cells of each row after `skip` lines, using the csv module."""

    def check_line(line: str, row: int) -> str:
        if "\0" in line:
            if row > skip + 1:
                raise ValueError(f"row {row} has NUL bytes, as a power cut can leave: remove them")
            raise Ambiguous("encoding", ["utf-16", "utf-16-le"], "this is not UTF-8 text")
        if sep == " ":
            line = " ".join(line.split(maxsplit=MAX_COLUMNS))
        check_limit(line.count(sep) + 1, MAX_COLUMNS, "columns")
        return line

    below, number = map(check_line, islice(lines, skip, None), count(skip + 1)), skip
    reader = csv.reader(below, delimiter=sep, skipinitialspace=True, strict=True)
    try:
        for row in reader:
            yield (number := skip + reader.line_num), row
    except csv.Error as error:
        hint = "; --skip-rows passes over lines above the table" * (number < SAMPLE_ROWS)
        cause = f"row {number + 1}: a quotation mark is not paired ({error}){hint}"
        raise ValueError(cause) from None


def _with_model_dialect(data: bytes, hints: Hints) -> Schema:
    """The stated schema, plus the model's `skip_rows`, `sep` and `header` if they suit the file."""
    stated, known = hints.stated, hints.known
    if stated.skip_rows is not None or not (known.skip_rows or known.sep or known.header):
        return stated
    lines = list(islice(open_text(data), (skip := known.skip_rows or 0) + 1))
    sep = known.sep or find_separator(lines[-1:])
    rows = [re.split(r" +" if sep == " " else re.escape(sep), line.strip()) for line in lines]
    if len(rows) <= skip:
        return stated
    if known.header:
        suits = known.mark in [cell.strip(' "#') for cell in rows[-1]]
    else:  # Do not skip a first line that has the width of the data.
        suits = extent(rows[-1]) == known.width and (not skip or extent(rows[0]) != known.width)
    header = (known.header or None) if stated.header is None else stated.header
    combined = stated.replace(skip_rows=skip, sep=stated.sep or known.sep, header=header)
    return combined if suits else stated


def _drop_empty_margins(
    columns: list[Cells], lines: np.ndarray, header: Row | None
) -> tuple[list[Cells], list[str]]:
    """The columns and their names, without the unnamed empty columns at either side."""
    columns, names = list(columns), list(header or ())
    while len(columns) > len(names) and not _filled(columns[-1]).any():
        columns.pop()
    if header and len(columns) > len(header):
        raise ValueError(
            f"row {lines[_filled(columns[-1]).argmax()]} has {len(columns)} cells, but the "
            f"header has {len(header)}: name every column, or pass over the header with --skip-rows"
        )
    columns += [pa.nulls(len(lines), pa.string())] * (len(names) - len(columns))
    used = (i for i, cells in enumerate(columns) if any(names[i : i + 1]) or _filled(cells).any())
    first = next(used, 0)
    return columns[first:], names[first:] or list(map(str, range(len(columns) - first)))


def _filled(cells: Cells) -> np.ndarray:
    return ~_equal(cells, "")


def _equal(cells: Cells, text: str) -> np.ndarray:
    """A mask of the cells that equal `text`, ignoring surrounding spaces and byte order marks."""
    if text:
        return as_mask(pc.equal(pc.utf8_trim(cells, " \ufeff"), text))
    return ~as_mask(pc.and_not(pc.not_equal(cells, ""), pc.ascii_is_space(cells)))
