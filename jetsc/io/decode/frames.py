"""Converting pandas data frames to tables."""

import pandas as pd
import pyarrow as pa

from jetsc.io.limits import MAX_COLUMNS, check_limit
from jetsc.io.parse.cells import Cells, Text
from jetsc.io.table import Table, concat_cells
from jetsc.series.arrays import check_size, nested_columns
from jetsc.series.schema import Schema


def frame_table(frame: pd.DataFrame, keep_empty_rows: bool = False) -> Table:
    """A data frame as a table. Its index becomes columns, unless it only counts the rows.

    If cells hold whole series, each row is expanded into a run with one sample a row. Empty rows
    are dropped, except that `keep_empty_rows` keeps them as missing samples in a frame of floats.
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
    has_header = not numbered or any(name for name in names[: len(names) - frame.shape[1]])
    cells, runs = cells.set_axis(range(len(names)), axis=1), None
    if not (keep_empty_rows and all(kind.kind == "f" for kind in cells.dtypes)):
        cells = cells.dropna(how="all")
    if nested := nested_columns(cells):
        cells = cells.explode(nested)
        runs = Text.of(cells.index.to_numpy(), map(str, range(len(frame))))
    columns = [_as_cells(column) for _, column in cells.items()]
    return Table(
        columns, names, cells.index.to_numpy(), Schema(header=has_header), typed=True, runs=runs
    )


def _as_cells(column: pd.Series) -> Cells:
    """A column as an Arrow array, falling back to text for mixed, nested or extension types."""
    try:
        cells = pa.array(column, from_pandas=True)
        if not (pa.types.is_nested(cells.type) or isinstance(cells.type, pa.BaseExtensionType)):
            return concat_cells([cells])
    except (pa.ArrowException, OverflowError):  # Its cells are of several types.
        pass
    return pa.array(list(map(str, column)), pa.large_string(), mask=column.isna().to_numpy())
