"""Arrays, and NumPy and Parquet files, whose stated sizes are checked before they are loaded."""

import io
import zipfile
from dataclasses import replace

import numpy as np
import pandas as pd

from jetsc.io.cells import without
from jetsc.io.headerless import refuse_hidden_labels
from jetsc.io.options import ReadOptions
from jetsc.io.sources import MAX_BYTES, MAX_ROWS, check_limit, read_member
from jetsc.io.table import Table, frame_table
from jetsc.series.arrays import MAX_VALUES, Dataset, as_batch, check_size, time_last

_USUAL_ARRAYS = {
    "values": ("x", "data", "series", "values"),
    "label": ("y", "labels", "label", "target", "targets"),
    "id": ("ids", "id"),
    "channel": ("channels",),
    "group": ("groups",),
}


def read_array(array: np.ndarray, options: ReadOptions, one_run: bool = False) -> Dataset | Table:
    """An array of series; or a table, if it is one run or some columns are not samples."""
    columns = (options.label, options.id, options.values, options.ignore, options.time)
    is_table = array.ndim == 2 and any(c not in (None, "none") for c in columns)
    if one_run and array.ndim <= 2:
        return replace(frame_table(pd.DataFrame(array), options.recordings), typed=False)
    if array.dtype.names or (is_table and options.labels is None):
        return frame_table(pd.DataFrame(array))
    return Dataset(_series(array, options, options.label is None and options.labels is None))


def read_npz(data: bytes, options: ReadOptions) -> Dataset:
    """Arrays x, and optionally y, ids, channels and groups; the options can give other names."""
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        members = {name.removesuffix(".npy"): name for name in archive.namelist()}
        keys = {option: _key(list(members), option, options) for option in _USUAL_ARRAYS}
        if keys["values"] is None and len(members) == 1:
            keys["values"] = next(iter(members))
        if keys["values"] is None:
            raise ValueError(
                f"none of the arrays ({', '.join(members):.200}) is called x: "
                "name the series with --values and the labels with --label"
            )
        x, y, ids, channels, groups = (
            None if key is None else load_array(read_member(archive, members[key]))
            for key in keys.values()
        )
    batch = _series(np.asarray(x), options, y is None and options.label is None)
    y = _one_each(y, len(batch), "labels", "series") if options.use_labels else None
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


def read_parquet(data: bytes, options: ReadOptions) -> Table:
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
    return frame_table(table.to_pandas(use_threads=False), options.recordings)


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


def _series(array: np.ndarray, options: ReadOptions, check_edges: bool) -> np.ndarray:
    array, axis = np.atleast_2d(array), options.axis
    if options.time_axis is not None or (axis is not None and array.ndim == 3):
        array = np.moveaxis(array, axis or 0, -1)
    elif array.ndim == 3 and array.shape[2] == 1:
        array = array[..., 0]
    elif array.ndim == 3 and array.shape[1] > array.shape[2]:
        raise ValueError(
            f"the array has shape {array.shape}: give --time-axis 1 if that is (cases, time, "
            "channels), or --time-axis 2 if it is (cases, channels, time)"
        )
    batch = without(np.asarray(as_batch(time_last(array))), options.sentinels)
    if check_edges and array.ndim == 2:
        refuse_hidden_labels(batch[:, 0], ["first", "last"])
    return batch


def _key(keys: list[str], option: str, options: ReadOptions) -> str | None:
    wanted = getattr(options, option)
    if wanted is None:
        found = [key for usual in _USUAL_ARRAYS[option] for key in keys if key.lower() == usual]
        return found[0] if found else None
    if wanted not in (*keys, "none"):
        raise ValueError(f"--{option}: no array is called {wanted!r} ({', '.join(keys):.200})")
    return wanted if wanted in keys else None


def _one_each(array: np.ndarray | None, count: int, what: str, owners: str) -> np.ndarray | None:
    if array is not None and array.shape not in ((count,), (count, 1)):
        raise ValueError(f"there are {count} {owners}, but the {what} have shape {array.shape}")
    return None if array is None else array.ravel()
