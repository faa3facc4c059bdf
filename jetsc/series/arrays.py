"""`Dataset`, and the conversion of a user's series to a checked (cases, channels, time) array."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from jaxtyping import Float, Int, Shaped
from numpy.typing import ArrayLike

from jetsc.series.schema import Schema
from jetsc.series.times import last_true

MAX_VALUES = 250_000_000  # The largest batch, padding included. It is 2 GB of float64.

_LAYOUTS = "(cases, time), (cases, channels, time) or a list of series"
_TIME_AXIS = re.compile(r"t|(time|date|step|sample|frame).*", re.IGNORECASE)
_CHANNEL_AXIS = re.compile(r"(ch|band|var|feature|sensor|signal|axis).*", re.IGNORECASE)


@dataclass(frozen=True, eq=False)
class Dataset:
    """A set of series with their labels and metadata, from `read_series` or `load_ucr`.

    Attributes:
        x: The series as float64: `(cases, time)` for one channel, and otherwise
            `(cases, channels, time)`. Shorter series are padded with NaN.
        y: `(cases,)` labels, or None if the source has none.
        ids: `(cases,)` the series' names as text, or None if the source has none.
        channels: The channels' names, or None if the source has none.
        name: The name of the data set or file.
        synthetic: Whether jetsc generated the series.
        groups: `(cases,)` the subject or machine of each series as text, or None.
        reading: The part of `schema` that also applies to later files, as plain JSON. Pass it
            to `read_series(..., reading=)` to read such a file in the same way.
        columns: The names of the source's columns by role, such as "label". Unused columns are
            under "left out".
        clock: The function behind `stamp`, or None if the source has no times.
        schema: Everything that the reader was told or inferred, for `read_series(..., schema=)`.
    """

    x: Float[np.ndarray, "cases ... time"]
    y: Shaped[np.ndarray, " cases"] | None = None
    ids: Shaped[np.ndarray, " cases"] | None = None
    channels: tuple[str, ...] | None = None
    name: str = ""
    synthetic: bool = False
    groups: Shaped[np.ndarray, " cases"] | None = None
    reading: dict[str, Any] | None = None
    columns: dict[str, tuple[str, ...]] = field(default_factory=dict)
    clock: Callable[[int, int], str | None] | None = field(default=None, repr=False)
    schema: Schema | None = field(default=None, repr=False)

    def stamp(self, case: int, samples: int) -> str | None:
        """Look up the timestamp of a sample, such as the one at which a series was decided.

        Args:
            case: The series' index, from 0.
            samples: The number of its samples seen, so 1 is the first.

        Returns:
            The timestamp as text, or None if the source has no times or `samples` is 0.
        """
        return self.clock(case, samples) if self.clock and samples > 0 else None


class TimeLast(np.ndarray):
    """Marks an array whose last axis is known to be time, although its shape suggests otherwise."""

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        """Drop the mark from the results of arithmetic and reductions."""
        return np.asarray(array)[()]


def time_last(x: ArrayLike | Sequence[ArrayLike]) -> np.ndarray:
    """Declare that the last axis of `x` is time, so that it is not refused as transposed.

    This is needed only for series with more channels than samples, or with a single sample.

    Args:
        x: `(cases, time)`, `(cases, channels, time)`, or a list of series.

    Returns:
        The same values as an array that passes the check of axis order. A list of series is
            padded with NaN to `(cases, channels, time)`.
    """
    array = pad_series(x) if _is_list_of_series(x) else np.asarray(x)  # type: ignore[arg-type]
    return array.view(TimeLast) if _looks_transposed(array.shape) else array


def as_batch(
    x: Any, channels: int | None = None, whole: bool = False
) -> Float[np.ndarray, "cases channels time"]:
    """Check a user's series and convert them to the array that the rest of jetsc takes.

    Args:
        x: `(cases, time)`, `(cases, channels, time)`, or a list of series of any lengths, each
            `(time,)` or `(channels, time)`. It may also be a data frame with one series in each
            row, or an xarray, whose axes are identified by name.
        channels: The number of channels to require, if any.
        whole: Whether these are whole series rather than prefixes. If so, the shape `(cases, 1)`
            is refused, as it is probably one series given as a column.

    Returns:
        A float64 array `(cases, channels, time)`, padded with NaN. It may share memory with `x`.

    Raises:
        ValueError: `x` is empty, too large, not numeric, infinite, or of the wrong shape.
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
    if not (is_marked := isinstance(x, TimeLast)):
        _check_axes(batch.shape, channels, whole or channels is None)
    if batch.ndim == 2:
        batch = batch[:, None, :]
    if channels is not None and batch.shape[1] != channels:
        raise ValueError(
            f"the series have {batch.shape[1]} channel(s) and the model takes {channels}: "
            f"expected (cases, {channels}, time)"
        )
    check_finite(batch)
    return time_last(batch) if is_marked else batch


def series_lengths(batch: Float[np.ndarray, "cases channels time"]) -> Int[np.ndarray, " cases"]:
    """Measure each series without its padding.

    Args:
        batch: `(cases, channels, time)`, padded with NaN.

    Returns:
        `(cases,)` the number of samples up to the last observed one, or 0 if none is observed.
    """
    return last_true(~np.isnan(batch).all(axis=1))


def pad_series(series: Sequence[ArrayLike] | np.ndarray) -> np.ndarray:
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
    """Accept a pandas or polars frame only if each row is clearly one series.

    That is so if every cell holds a channel's whole series, or if the columns are numbered
    samples with a common stem, such as t0, t1, t2.
    """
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
    """Transpose an xarray to (cases, channels, time) if its time axis can be told by name."""
    if not hasattr(x, "dtype"):
        raise ValueError("x is an xarray Dataset: pass x.to_dataarray('channel')")
    times = [dim for dim in x.dims if _TIME_AXIS.fullmatch(str(dim))]
    # An axis called "sample" may hold the cases, so it is taken for time only as a last resort.
    times = [dim for dim in times if not str(dim).lower().startswith("sample")] or times[1:]
    if len(times) != 1:
        return x
    channel_axes = [dim for dim in x.dims if _CHANNEL_AXIS.fullmatch(str(dim))]
    array = np.asarray(x.transpose(..., *channel_axes, *times))
    return time_last(array[None] if array.ndim == 2 and channel_axes else array)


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
    """Whether a shape is a single column, or has more channels than samples."""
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
