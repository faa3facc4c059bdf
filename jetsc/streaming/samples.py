"""Validation of pushed samples, stream by stream, so that a bad sample affects only its stream.

A *chunk* is several consecutive samples of one stream.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int
from numpy.typing import ArrayLike

_PLAIN_NUMBERS = {float, int, np.float64, np.float32}
_INFINITE = "a value is infinite: use NaN for a missing sample"


class Tick(NamedTuple):
    """The validated samples of one push.

    Attributes:
        values: (total, channels) the samples of each stream in turn, in float64.
        counts: (cases,) the number of samples for each stream, which is 0 if they were refused.
        errors: Why samples were refused, by the stream's position in the push.
    """

    values: Float[np.ndarray, "total channels"]
    counts: Int[np.ndarray, " cases"]
    errors: dict[int, str]


def tick_from_values(values: Sequence[Any], channels: int, names: Sequence[str] | None) -> Tick:
    """Validate a list that holds one sample or chunk for each stream."""
    if channels == 1 and set(map(type, values)) <= _PLAIN_NUMBERS:
        floats = np.asarray(values)
        if floats.dtype != object:  # An integer too large for NumPy gives dtype object.
            return tick_from_array(floats, len(values), channels)
    chunks, errors = [], {}
    for position, value in enumerate(values):
        try:
            chunks.append(as_chunk(value, channels, names))
        except ValueError as error:
            chunks.append(np.empty((0, channels)))
            errors[position] = str(error)
    counts = np.array([len(chunk) for chunk in chunks], np.int64)
    return _without_infinity(
        Tick(np.concatenate([np.empty((0, channels)), *chunks]), counts, errors)
    )


def tick_from_array(samples: ArrayLike, streams: int, channels: int) -> Tick:
    """Validate (streams, channels) or (streams, channels, time). One channel needs no axis."""
    array = _as_floats(samples)
    shape = array.shape
    if channels == 1 and array.ndim in (1, 2):
        array = array[:, None]
    if array.ndim == 2:
        array = array[:, :, None]
    if array.ndim != 3 or array.shape[:2] != (streams, channels):
        wanted = f"{streams}, {channels}" if channels > 1 else f"{streams}"
        raise ValueError(
            f"the samples have shape {shape}: for {streams} id(s) and {channels} channel(s), "
            f"expected ({wanted}{'' if channels > 1 else ','}) or ({wanted}, time)"
        )
    values = array.transpose(0, 2, 1).reshape(-1, channels)
    return _without_infinity(Tick(values, np.full(streams, array.shape[2]), {}))


def tick_from_rows(samples: ArrayLike, counts: ArrayLike, streams: int, channels: int) -> Tick:
    """Validate (total, channels), which holds `counts` samples of each stream in turn."""
    lengths = np.asarray(counts, np.int64)
    if lengths.shape != (streams,) or (lengths < 0).any():
        raise ValueError(f"counts must hold a number from 0 for each of the {streams} id(s)")
    values = _as_floats(samples)
    if values.shape != (lengths.sum(), channels):
        raise ValueError(
            f"the samples have shape {values.shape}: for these counts and {channels} channel(s), "
            f"expected ({lengths.sum()}, {channels})"
        )
    return _without_infinity(Tick(values, lengths, {}))


def as_chunk(value: Any, channels: int, names: Sequence[str] | None) -> np.ndarray:
    """Convert one stream's sample or chunk to (time, channels), or raise ValueError."""
    if isinstance(value, Mapping):
        value = _in_channel_order(value, names)
    array = _as_floats(value)
    if array.ndim == 0 and (channels == 1 or np.isnan(array)):
        return np.full((1, channels), array)
    if array.ndim == 1 and (channels == 1 or len(array) == channels):
        return array.reshape(-1, channels)
    if array.ndim == 2 and len(array) == channels:
        return array.T
    wanted = "a number or (time,)" if channels == 1 else f"({channels},) or ({channels}, time)"
    raise ValueError(
        f"the sample has shape {array.shape} and the model takes {channels} channel(s): "
        f"expected {wanted}"
    )


def _in_channel_order(sample: Mapping[str, Any], names: Sequence[str] | None) -> list[Any]:
    if names is None:
        raise ValueError("the model's channels have no names: give the values in order")
    if sample.keys() != set(names):
        raise ValueError(f"the sample has channels {list(sample)} and the model {list(names)}")
    return [sample[name] for name in names]


def _as_floats(value: Any) -> np.ndarray:
    try:
        array = np.asarray(value)
        if isinstance(value, np.ma.MaskedArray):
            array = np.where(value.mask, np.nan, array)
        if array.dtype.kind in "biufO":
            return array.astype(np.float64, copy=False)
    except (TypeError, ValueError, OverflowError):
        pass
    raise ValueError(f"expected real numbers, not {' '.join(repr(value).split())[:60]}")


def _without_infinity(tick: Tick) -> Tick:
    """Refuse all the samples of each stream that has an infinite value."""
    infinite = np.isinf(tick.values)
    if not infinite.any():
        return tick
    stream_of_row = np.repeat(np.arange(len(tick.counts)), tick.counts)
    refused = np.zeros(len(tick.counts), bool)
    refused[stream_of_row[infinite.any(axis=1)]] = True
    errors = tick.errors | dict.fromkeys(np.flatnonzero(refused).tolist(), _INFINITE)
    return Tick(tick.values[~refused[stream_of_row]], np.where(refused, 0, tick.counts), errors)
