"""Reading arrays, and NumPy and Parquet files. Declared sizes are checked before loading."""

import io
import zipfile
from dataclasses import replace

import numpy as np
import pandas as pd

from jetsc.io.decode.frames import frame_table
from jetsc.io.decode.sources import read_member
from jetsc.io.errors import Ambiguous
from jetsc.io.hints import Hints
from jetsc.io.infer.headerless import refuse_hidden_labels
from jetsc.io.limits import MAX_BYTES, MAX_ROWS, check_limit
from jetsc.io.parse.cells import without
from jetsc.io.table import Table
from jetsc.series.arrays import MAX_VALUES, Dataset, as_batch, check_size, time_last
from jetsc.series.schema import Schema

_USUAL_ARRAYS = {
    "values": ("x", "data", "series", "values"),
    "label": ("y", "labels", "label", "target", "targets"),
    "id": ("ids", "id"),
    "channel": ("channels",),
    "group": ("groups",),
}


def read_array(array: np.ndarray, hints: Hints, one_run: bool = False) -> Dataset | Table:
    """Read an array as series, or as a table if it is one run or has columns with other roles."""
    stated = hints.stated
    columns = (stated.label, stated.id, stated.values, stated.ignore, stated.time)
    is_table = array.ndim == 2 and any(named not in (None, ()) for named in columns)
    if one_run and array.ndim <= 2:
        return replace(frame_table(pd.DataFrame(array), hints.recordings), typed=False)
    if array.dtype.names or (is_table and hints.second_source is None):
        return frame_table(pd.DataFrame(array))
    return Dataset(_as_series(array, stated, stated.label is None and hints.second_source is None))


def read_npz(data: bytes, hints: Hints) -> Dataset:
    """Read the arrays x and, if present, y, ids, channels and groups. Options can rename them."""
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        members = {name.removesuffix(".npy"): name for name in archive.namelist()}
        keys = {
            option: _array_name(list(members), option, hints.stated) for option in _USUAL_ARRAYS
        }
        if keys["values"] is None and len(members) == 1:
            keys["values"] = next(iter(members))
        if keys["values"] is None:
            cause = "none of the arrays is called x. Name any labels with --label. For the series,"
            raise Ambiguous("values", members, cause)
        x, y, ids, channels, groups = (
            None if key is None else load_array(read_member(archive, members[key]))
            for key in keys.values()
        )
    batch = _as_series(np.asarray(x), hints.stated, y is None and hints.stated.label is None)
    y = _one_each(y, len(batch), "labels", "series") if hints.use_labels else None
    ids = _one_each(ids, len(batch), "ids", "series")
    groups = _one_each(groups, len(batch), "groups", "series")
    channels = _one_each(channels, batch.shape[1], "channel names", "channels")
    return Dataset(
        batch,
        y.astype(str) if y is not None and y.dtype.kind == "S" else y,
        None if ids is None else ids.astype(str),
        None if channels is None else tuple(channels.astype(str).tolist()),
        groups=None if groups is None else groups.astype(str),
    )


def read_parquet(data: bytes, hints: Hints) -> Table:
    """Read a Parquet file as a table."""
    import pyarrow.parquet as parquet

    metadata = parquet.read_metadata(io.BytesIO(data))
    check_limit(metadata.num_rows, MAX_ROWS, "rows")
    groups = [metadata.row_group(i) for i in range(metadata.num_row_groups)]
    chunks = [group.column(i) for group in groups for i in range(metadata.num_columns)]
    check_size((sum(chunk.num_values for chunk in chunks),))
    size = sum(chunk.total_uncompressed_size for chunk in chunks)
    check_limit(size, MAX_BYTES, "bytes once decompressed")
    # Repeated text is stored once, and must not be expanded before its length is checked.
    text = sorted({chunk.path_in_schema for chunk in chunks if chunk.physical_type == "BYTE_ARRAY"})
    table = parquet.ParquetFile(io.BytesIO(data), read_dictionary=text).read(use_threads=False)
    return frame_table(table.to_pandas(use_threads=False), hints.recordings)


def load_array(data: bytes) -> np.ndarray:
    """Load a .npy file, refusing pickled objects and shapes that the file is too short for."""
    stream = io.BytesIO(data)
    is_version_1 = np.lib.format.read_magic(stream) == (1, 0)
    read_header = (
        np.lib.format.read_array_header_1_0 if is_version_1 else np.lib.format.read_array_header_2_0
    )
    shape, _, dtype = read_header(stream)
    if dtype.hasobject:
        raise ValueError(
            "the array holds Python objects, and loading those can run code: save labels with "
            "astype(str), and series of unequal lengths padded with NaN"
        )
    check_size(shape)
    if np.prod(shape, dtype=float) * dtype.itemsize > min(len(data), 8 * MAX_VALUES):
        raise ValueError(f"the file is too short for its array of shape {shape}")
    return np.load(io.BytesIO(data), allow_pickle=False)


def _as_series(array: np.ndarray, stated: Schema, check_for_labels: bool) -> np.ndarray:
    """An array as (cases, channels, time), optionally checking its end columns for labels."""
    array, axis = np.atleast_2d(array), stated.time_axis
    if axis is not None and axis < array.ndim:
        array = np.moveaxis(array, axis, -1)
    elif array.ndim == 3 and array.shape[2] == 1:
        array = array[..., 0]
    elif array.ndim == 3 and array.shape[1] > array.shape[2]:
        cause = f"shape {array.shape} may be (cases, time, channels) or (cases, channels, time)"
        raise Ambiguous("time_axis", [1, 2], cause)
    batch = without(np.asarray(as_batch(time_last(array))), stated.missing)
    if check_for_labels and array.ndim == 2:
        refuse_hidden_labels(batch[:, 0], ["first", "last"])
    return batch


def _array_name(keys: list[str], option: str, stated: Schema) -> str | None:
    """The array that an option names, or else the first with a usual name for it, or None."""
    wanted = getattr(stated, option)
    if wanted is None:
        found = [key for usual in _USUAL_ARRAYS[option] for key in keys if key.lower() == usual]
        return found[0] if found else None
    if wanted not in (*keys, ()):
        raise ValueError(f"--{option}: no array is called {wanted!r} ({', '.join(keys):.200})")
    return wanted or None


def _one_each(array: np.ndarray | None, count: int, what: str, owners: str) -> np.ndarray | None:
    """Flatten an optional array, which must have one entry for each of `count` owners."""
    if array is not None and array.shape not in ((count,), (count, 1)):
        raise ValueError(f"there are {count} {owners}, but the {what} have shape {array.shape}")
    return None if array is None else array.ravel()
