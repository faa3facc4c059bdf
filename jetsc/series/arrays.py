"""The in-memory form of a set of series, and the checks that arrays pass to get there."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from jetsc.series.schema import Schema
from jetsc.series.times import last_true

MAX_VALUES = 250_000_000  # in one batch, padding included: 2 GB of float64

_LAYOUTS = "(cases, time), (cases, channels, time) or a list of series"
_TIME_AXIS = re.compile(r"t|(time|date|step|sample|frame).*", re.IGNORECASE)
_CHANNEL_AXIS = re.compile(r"(ch|band|var|feature|sensor|signal|axis).*", re.IGNORECASE)


@dataclass(frozen=True, eq=False)
class Dataset:
    """Series, with what their source says about them.

    Attributes:
        x: float64 (cases, time) for one channel, else (cases, channels, time); NaN-padded.
        y: (cases,) labels, or None if the source has none.
        ids: (cases,) the series' names as text, or None if the source has none.
        channels: the channels' names, or None if the source has none.
        name: the name of the set or file.
        synthetic: whether jetsc generated the series.
        groups: (cases,) the subject or machine of each series, as text, or None.
        reading: how the source was read, as plain JSON, for `read_series(..., reading=)`.
        columns: what the source's columns became: their names by role, with "left out" for none.
        clock: what `stamp` calls.
        schema: all that the reader was told or inferred, for `read_series(..., schema=)`.
    """

    x: np.ndarray
    y: np.ndarray | None = None
    ids: np.ndarray | None = None
    channels: tuple[str, ...] | None = None
    name: str = ""
    synthetic: bool = False
    groups: np.ndarray | None = None
    reading: dict[str, Any] | None = None
    columns: dict[str, tuple[str, ...]] = field(default_factory=dict)
    clock: Callable[[int, int], str | None] | None = field(default=None, repr=False)
    schema: Schema | None = field(default=None, repr=False)

    def stamp(self, case: int, samples: int) -> str | None:
        """The time of a series once `samples` of it are seen, or None if the source has none."""
        return self.clock(case, samples) if self.clock and samples > 0 else None


class TimeLast(np.ndarray):
    """An array whose last axis is known to be time, whatever its shape suggests."""

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return np.asarray(array)[()]


def time_last(x: Any) -> np.ndarray:
    """Vouch that the last axis of `x` is time, though it is shorter than the channels, or 1."""
    array = pad_series(x) if _is_list_of_series(x) else np.asarray(x)
    return array.view(TimeLast) if _looks_transposed(array.shape) else array


def as_batch(x: Any, channels: int | None = None, whole: bool = False) -> np.ndarray:
    """Check series and return them as float64 (cases, channels, time), NaN-padded.

    Args:
        x: (cases, time), (cases, channels, time), or a list of series of any lengths, each
            (time,) or (channels, time). An xarray's axes go by name. The result may share memory
            with it.
        channels: the number of channels required, if one is.
        whole: whether these are whole series, not prefixes, so that (n, 1) must be a mistake.
    """
    if isinstance(x, Dataset):
        raise ValueError("expected series, not a Dataset: pass its .x")
    x = _by_axis_names(x) if hasattr(x, "dims") else _frame_rows(x) if _is_frame(x) else x
    batch = pad_series(x) if _is_list_of_series(x) else _as_floats(x, "x")
    if batch.ndim >= 1 and len(batch) == 0:
        raise ValueError("x has no series")
    if batch.ndim not in (2, 3):
        hint = "; for one series, pass [x]" if batch.ndim == 1 else ""
        raise ValueError(f"x has shape {batch.shape}: expected {_LAYOUTS}{hint}")
    if batch.size == 0:
        raise ValueError(f"x has shape {batch.shape}, so its series have no samples")
    if not (vouched := isinstance(x, TimeLast)):
        _check_axes(batch.shape, channels, whole or channels is None)
    if batch.ndim == 2:
        batch = batch[:, None, :]
    if channels is not None and batch.shape[1] != channels:
        raise ValueError(
            f"the series have {batch.shape[1]} channel(s) and the model takes {channels}: "
            f"expected (cases, {channels}, time)"
        )
    check_finite(batch)
    return time_last(batch) if vouched else batch


def series_lengths(batch: np.ndarray) -> np.ndarray:
    """Each series' last observed sample + 1, or 0 if none: (cases, channels, time) -> (cases,)."""
    return last_true(~np.isnan(batch).all(axis=1))


def pad_series(series: Sequence[Any]) -> np.ndarray:
    """Stack series, each (time,) or (channels, time), as NaN-padded (cases, channels, time)."""
    if len(series) == 0:
        raise ValueError("x has no series")
    if any(map(_is_frame, series)):
        raise ValueError(
            "x is a list of tables: pass jetsc.read_series(tables).x if each row is a sample, or "
            "[table.to_numpy() for table in tables] if each row is a channel"
        )
    arrays = [np.atleast_2d(_as_floats(one, f"series {i}")) for i, one in enumerate(series)]
    for i, array in enumerate(arrays):
        if array.ndim != 2:
            raise ValueError(
                f"series {i} has shape {array.shape}: expected (time,) or (channels, time)"
            )
        if len(array) != len(arrays[0]):
            raise ValueError(
                f"series {i} has {len(array)} channels and series 0 has {len(arrays[0])}: "
                "each must be (time,) or (channels, time), so transpose any (time, channels)"
            )
    batch = blank_batch(len(arrays), len(arrays[0]), max(array.shape[1] for array in arrays))
    for row, array in zip(batch, arrays, strict=True):
        row[:, : array.shape[1]] = array
    return batch


def blank_batch(cases: int, channels: int, time: int) -> np.ndarray:
    """An all-NaN (cases, channels, time) batch, if it is within the size limit."""
    check_size((cases, channels, time))
    return np.full((cases, channels, time), np.nan)


def check_size(shape: Sequence[int]) -> None:
    """Refuse an array of more than MAX_VALUES values, before it is allocated."""
    if math.prod(shape) > MAX_VALUES:
        raise ValueError(
            f"{' x '.join(f'{n:,}' for n in shape)} values, padding included, is past the limit of "
            f"{MAX_VALUES:,}: use fewer or shorter series at a time"
        )


def check_finite(batch: np.ndarray) -> None:
    """Refuse infinity in (cases, channels, time), naming where the first one is."""
    infinite = np.isinf(batch)
    if infinite.any():
        case, _, sample = np.unravel_index(infinite.argmax(), batch.shape)
        raise ValueError(
            f"series {case} is infinite at sample {sample} (counting from 0): "
            "use NaN for a missing sample"
        )


def nested_columns(frame: Any) -> list[Any]:
    """The columns of a pandas frame whose cells hold whole series."""
    kinds = (frame.dtypes == np.dtype(object)).to_numpy()
    firsts = frame.iloc[:1, kinds].items() if len(frame) else ()
    return [name for name, cells in firsts if np.ndim(cells.iloc[0]) == 1]


def _is_frame(x: Any) -> bool:
    return hasattr(x, "columns") and hasattr(x, "to_numpy")


def _frame_rows(frame: Any) -> Any:
    """The series of a pandas or polars frame that has one a row, and nothing else."""
    index = getattr(frame, "index", None)
    if index is not None and len(nested_columns(frame)) == frame.shape[1] > 0:
        return [pad_series(list(row))[:, 0] for row in frame.to_numpy()]
    by_time = index is not None and (index.nlevels > 1 or index.dtype.kind in "mM")
    names = list(map(str, frame.columns))
    stems = {re.sub(r"[\d\W_]", "", name) if re.search(r"\d", name) else None for name in names}
    if by_time or len(stems) > 1 or None in stems:
        raise ValueError(
            f"x is a table whose {'rows look like' if by_time else 'columns are not all numbered'} "
            f"samples ({', '.join(names):.60}): pass jetsc.read_series(table).x, or "
            "table.to_numpy() if each row is a series and each column a sample"
        )
    return frame


def _by_axis_names(x: Any) -> Any:
    """An xarray as (cases, channels, time), if it names its time axis."""
    if not hasattr(x, "dtype"):
        raise ValueError("x is an xarray Dataset: pass x.to_dataarray('channel')")
    times = [dim for dim in x.dims if _TIME_AXIS.fullmatch(str(dim))]
    times = [dim for dim in times if not str(dim).lower().startswith("sample")] or times[1:]
    if len(times) != 1:
        return x
    bands = [dim for dim in x.dims if _CHANNEL_AXIS.fullmatch(str(dim))]
    array = np.asarray(x.transpose(..., *bands, *times))
    return time_last(array[None] if array.ndim == 2 and bands else array)


def _is_list_of_series(x: Any) -> bool:
    holds_objects = np.ndim(x) == 1 if getattr(x, "dtype", None) == np.dtype(object) else False
    return (isinstance(x, list | tuple) or holds_objects) and any(
        hasattr(one, "__len__") and not isinstance(one, str) for one in x
    )


def _as_floats(x: Any, what: str) -> np.ndarray:
    check_size(getattr(x, "shape", ()))
    try:
        if isinstance(x, np.ma.MaskedArray):
            x = np.ma.where(x.mask, np.nan, x.data).data
        array = np.asarray(x)
        if array.dtype.kind == "O":  # float() refuses pandas' NA.
            without_na = np.frompyfunc(lambda v: None if str(v) == "<NA>" else v, 1, 1)
            array = without_na(array[None])[0, ...]
        if array.dtype.kind in "biufO":
            return array.astype(np.float64, copy=False)
        found = "text" if array.dtype.kind in "SUT" else f"{array.dtype} values"
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"{what} must hold numbers, as {_LAYOUTS}: {error}") from None
    raise ValueError(f"{what} must hold real numbers, not {found}")


def _looks_transposed(shape: tuple[int, ...]) -> bool:
    return len(shape) in (2, 3) and shape[-2] > shape[-1] and (len(shape) == 3 or shape[-1] == 1)


def _check_axes(shape: tuple[int, ...], channels: int | None, whole: bool) -> None:
    if len(shape) == 2:
        if whole and _looks_transposed(shape):
            raise ValueError(
                f"x has shape {shape}, a column: pass x.T if it is one series, or x[:, None] if "
                "it is many series of one sample"
            )
    elif _looks_transposed(shape) if channels is None else 1 < shape[1] != channels == shape[2]:
        raise ValueError(
            f"x has shape {shape}, which looks like (cases, time, channels): expected (cases, "
            "channels, time), so pass x.transpose(0, 2, 1)"
            + ", or jetsc.series.time_last(x) if time is last already"
            * (channels is None)
        )
