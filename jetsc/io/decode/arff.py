"""Reading Weka's ARFF format, either flat or with a relational attribute for the channels."""

import re
from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from jetsc.io.apply.labels import labels_at
from jetsc.io.decode.ts import parse_cells
from jetsc.io.errors import prefixing_errors
from jetsc.io.parse.cells import without
from jetsc.io.table import Table
from jetsc.series.arrays import Dataset, check_size, pad_series

_QUOTED = r"""'(?:\\.|[^'\\])*+'|"(?:\\.|[^"\\])*+\""""
_ATTRIBUTE = re.compile(rf"@attribute\s+({_QUOTED}|[^\s{{]+)\s*(\{{|\w+)", re.IGNORECASE)
_CELL = re.compile(rf"(?:^|[,\t]) *({_QUOTED}|[^,\t]*)")


def read_arff(lines: Iterable[str], missing: tuple[str, ...]) -> Dataset | Table:
    """Read a relational file as series, or a flat one as a table.

    If the last attribute is nominal, it is the label, as in Weka.
    """
    stripped = enumerate(map(str.strip, lines), start=1)
    content = ((number, line) for number, line in stripped if line and line[0] != "%")
    names, kinds = _attributes(line for _, line in content)
    numbers: list[int] = []
    rows: list[list[str]] = []
    for number, line in content:
        cells = [_unquoted(cell) for cell in _CELL.findall(line)]
        if line[0] == "{" or len(cells) != len(names):
            raise ValueError(f"line {number}: expected {len(names)} values, and not a sparse row")
        check_size((len(rows) + 1, len(names)))
        numbers.append(number)
        rows.append(cells)
    # The kind of a nominal attribute is "{", which opens its list of values.
    if kinds[-1] == "{" and "label" not in names:
        names[-1] = "label"
    table = Table([pa.array(cells) for cells in zip(*rows, strict=True)], names, np.array(numbers))
    if "relational" not in kinds:
        return table
    if kinds not in (["relational"], ["relational", "{"]):
        raise ValueError("expected one relational attribute, then at most a nominal class")
    x = pad_series([_channels(number, row[0]) for number, row in zip(numbers, rows, strict=True)])
    y = labels_at(table, [1], np.arange(len(x))) if len(kinds) > 1 else None
    return Dataset(without(x, missing), y)


def _attributes(lines: Iterable[str]) -> tuple[list[str], list[str]]:
    """The attributes' names and kinds, up to @data, except those inside a relational attribute."""
    names: list[str] = []
    kinds: list[str] = []
    inside = False
    for line in lines:
        if line.lower() == "@data" and names:
            return names, kinds
        if (match := _ATTRIBUTE.match(line)) and not inside:
            names.append(_unquoted(match[1]))
            kinds.append(match[2].lower())
            inside = kinds[-1] == "relational"
        elif line.lower().startswith("@end"):
            inside = False
    raise ValueError("expected @attribute lines, then @data")


def _unquoted(cell: str) -> str:
    quoted = cell[:1] in ("'", '"') and cell[-1] == cell[0]
    return re.sub(r"""\\(['"\\])""", r"\1", cell[1:-1]) if quoted else cell


def _channels(line: int, cell: str) -> np.ndarray:
    """Parse the value of a relational attribute as (channels, time)."""
    with prefixing_errors(f"line {line}"):
        channels = [parse_cells(part.split(",")) for part in cell.split("\\n") if part]
        return pad_series(channels)[:, 0]
