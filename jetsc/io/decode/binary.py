"""Arrays, and NumPy and Parquet files, whose stated sizes are checked before they are loaded."""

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
    """An array of series; or a table, if it is one run or some columns are not samples."""
    stated = hints.stated
    columns = (stated.label, stated.id, stated.values, stated.ignore, stated.time)
    is_table = array.ndim == 2 and any(named not in (None, ()) for named in columns)
    if one_run and array.ndim <= 2:
        return replace(frame_table(pd.DataFrame(array), hints.recordings), typed=False)
    if array.dtype.names or (is_table and hints.second is None):
        return frame_table(pd.DataFrame(array))
    return Dataset(_series(array, stated, stated.label is None and hints.second is None))


def read_npz(data: bytes, hints: Hints) -> Dataset:
    """Arrays x, and optionally y, ids, channels and groups; the options can give other names."""
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        members = {name.removesuffix(".npy"): name for name in archive.namelist()}
        keys = {option: _key(list(members), option, hints.stated) for option in _USUAL_ARRAYS}
        if keys["values"] is None and len(members) == 1:
            keys["values"] = next(iter(members))
        if keys["values"] is None:
            cause = "none of the arrays is called x. Name any labels with --label. For the series,"
            raise Ambiguous("values", members, cause)
        x, y, ids, channels, groups = (
            None if key is None else load_array(read_member(archive, members[key]))
            for key in keys.values()
        )
    batch = _series(np.asarray(x), hints.stated, y is None and hints.stated.label is None)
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
    """A Parquet table."""
    import pyarrow.parquet as parquet

    about = parquet.read_metadata(io.BytesIO(data))
    check_limit(about.num_rows, MAX_ROWS, "rows")
    groups = [about.row_group(i) for i in range(about.num_row_groups)]
    chunks = [group.column(i) for group in groups for i in range(about.num_columns)]
    check_size((sum(chunk.num_values for chunk in chunks),))
    size = sum(chunk.total_uncompressed_size for chunk in chunks)
    check_limit(size, MAX_BYTES, "bytes once decompressed")
    # Repeated text is stored once, and must not be expanded before its length is checked.
    text = sorted({chunk.path_in_schema for chunk in chunks if chunk.physical_type == "BYTE_ARRAY"})
    table = parquet.ParquetFile(io.BytesIO(data), read_dictionary=text).read(use_threads=False)
    return frame_table(table.to_pandas(use_threads=False), hints.recordings)


def load_array(data: bytes) -> np.ndarray:
    """The array in a .npy file."""
    stream = io.BytesIO(data)
    old = np.lib.format.read_magic(stream) == (1, 0)
    read_header = (
        np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0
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


def _series(array: np.ndarray, stated: Schema, check_edges: bool) -> np.ndarray:
    array, axis = np.atleast_2d(array), stated.time_axis
    if axis is not None and axis < array.ndim:
        array = np.moveaxis(array, axis, -1)
    elif array.ndim == 3 and array.shape[2] == 1:
        array = array[..., 0]
    elif array.ndim == 3 and array.shape[1] > array.shape[2]:
        cause = f"shape {array.shape} may be (cases, time, channels) or (cases, channels, time)"
        raise Ambiguous("time_axis", [1, 2], cause)
    batch = without(np.asarray(as_batch(time_last(array))), stated.missing)
    if check_edges and array.ndim == 2:
        refuse_hidden_labels(batch[:, 0], ["first", "last"])
    return batch


def _key(keys: list[str], option: str, stated: Schema) -> str | None:
    wanted = getattr(stated, option)
    if wanted is None:
        found = [key for usual in _USUAL_ARRAYS[option] for key in keys if key.lower() == usual]
        return found[0] if found else None
    if wanted not in (*keys, ()):
        raise ValueError(f"--{option}: no array is called {wanted!r} ({', '.join(keys):.200})")
    return wanted or None


def _one_each(array: np.ndarray | None, count: int, what: str, owners: str) -> np.ndarray | None:
    if array is not None and array.shape not in ((count,), (count, 1)):
        raise ValueError(f"there are {count} {owners}, but the {what} have shape {array.shape}")
    return None if array is None else array.ravel()
