"""Causal scaling of raw series, and the filling of their missing samples.

A signal may be so much smaller than its offset that float32 would lose it. So `Scaler.read` first
converts raw values to `Readings`, working in the precision that they came in. Everything after that
is float32.
"""

from typing import Any, Literal, NamedTuple, get_args

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array, lax

from jetsc.series.namespace import namespace
from jetsc.series.outliers import MAX_FILLS, without_outliers
from jetsc.series.times import last_true

Normalisation = Literal["global", "running"]
"""Scale by the training set's statistics ("global"), or by each series' so far ("running")."""

_MAX_ABS_VALUE = 100.0  # Scaled values are clipped here, so that one outlier cannot swamp a model.
_MAX_ABS_READING = 1e15  # This keeps float32 sums of squares finite.


class Readings(NamedTuple):
    """Raw values brought near unit size, each held as the float32 sum `coarse + fine`.

    `fine` is the rounding error of `coarse`. Both are zero where `present` is False.
    """

    coarse: Any
    fine: Any
    present: Any

    def less(self, other: "Readings") -> Array:
        """`self - other`, computed so that an offset that they share cancels exactly."""
        return (self.coarse - other.coarse) + (self.fine - other.fine)


class Running(NamedTuple):
    """The state of running normalisation. Each array is (cases, channels).

    Values are measured from the channel's `first` reading, to keep their precision.
    """

    first: Readings
    last: Any  # The latest value.
    samples: Any  # The number of readings so far.
    mean: Any
    squares: Any  # The sum of squared distances from the mean.


@struct.dataclass
class Scaler:
    """Standardises each channel, and fills a missing sample with the last one seen.

    A channel that has had no sample yet is scaled to zero.

    Attributes:
        kind: "global" standardises by `centre` and `scale`. "running" uses the mean and standard
            deviation of each series so far, so that its offset and gain do not matter.
        centre: Each channel's mean in training (channels,), without outliers.
        scale: Each channel's standard deviation in training (channels,), without outliers.
        fills: Sentinel values that mean a missing sample, such as -999 (at most 3, channels),
            padded with NaN.
        used: False for each channel that was empty in training (channels,).
    """

    kind: Normalisation = struct.field(pytree_node=False)
    centre: np.ndarray
    scale: np.ndarray
    fills: np.ndarray
    used: np.ndarray

    @classmethod
    def fit(cls, batch: np.ndarray, codes: np.ndarray, kind: Normalisation) -> "Scaler":
        """Fit to training series (cases, channels, time), whose classes are `codes` (cases,)."""
        if kind not in get_args(Normalisation):
            raise ValueError(f"normalise must be 'global' or 'running', not {kind!r}")
        channels = batch.shape[1]
        centre, scale = np.zeros(channels), np.ones(channels)
        fills, used = np.full((MAX_FILLS, channels), np.nan), np.zeros(channels, bool)
        for channel, series in enumerate(batch.swapaxes(0, 1)):
            values, found = without_outliers(series, codes)
            fills[: len(found), channel], used[channel] = found, values.size > 0
            if values.size:
                centre[channel] = values.mean()
                spread = values.std() if np.ptp(values) else abs(centre[channel])
                scale[channel] = spread or 1.0
        return cls(kind, centre, scale, fills[~np.isnan(fills).all(axis=1)], used)

    def usable(self, x: Any) -> Any:
        """Whether each raw value (..., channels) is present: not NaN, a sentinel or unused."""
        xp = namespace(x)
        present = ~xp.isnan(x) & _like(self.used, x)
        for fill in self.fills:
            # A sentinel may have been stored as float32 or as float64.
            with np.errstate(over="ignore"):
                present &= x.astype(np.float32) != _like(fill.astype(np.float32), x)
        return present

    @property
    def unit(self) -> np.ndarray:
        """The raw size (channels,) of a reading of 1. For "running" it is an exact power of 2."""
        return self.scale if self.kind == "global" else np.exp2(np.round(np.log2(self.scale)))

    def read(self, x: Any) -> Readings:
        """Convert raw values (..., channels): NumPy's or JAX's floats, with NaN for missing."""
        xp = namespace(x)
        origin = self.centre * (self.kind == "global")

        def by_channel(values: np.ndarray) -> np.ndarray:
            return _like(values.astype(x.dtype), x)

        present = self.usable(x)
        # The origin is subtracted in two parts, because the type of `x` may be too narrow to hold
        # it. The clip between them also stops the compiler from merging the two subtractions.
        limit = by_channel(self.unit * _MAX_ABS_READING)
        shifted = xp.clip(xp.where(present, x - by_channel(origin), 0), -limit, limit)
        value = (
            (shifted - by_channel(origin - origin.astype(x.dtype)))
            / by_channel(self.unit)
            * present
        )
        coarse = value.astype(np.float32)
        return Readings(coarse, (value - coarse.astype(x.dtype)).astype(np.float32), present)

    def lengths(self, batch: np.ndarray) -> np.ndarray:
        """The length (cases,) of raw series (cases, channels, time), to the last usable sample."""
        return last_true(self.usable(batch.swapaxes(1, 2)).any(axis=-1))

    def start(self, cases: int) -> Any:
        """The state of streams that have seen nothing."""
        zeros = jnp.zeros((cases, len(self.centre)), jnp.float32)
        if self.kind == "global":
            return zeros
        return Running(Readings(zeros, zeros, zeros > 0), zeros, zeros, zeros, zeros)

    def step(self, state: Any, readings: Readings) -> tuple[Any, Array]:
        """Take `readings` (cases, channels), and return the new state and the scaled sample."""
        if self.kind == "global":
            state = scaled = jnp.where(readings.present, readings.coarse, state)
        else:
            state, scaled = _standardise(state, readings)
        return state, jnp.clip(scaled, -_MAX_ABS_VALUE, _MAX_ABS_VALUE)


def _standardise(state: Running, readings: Readings) -> tuple[Running, Array]:
    """Update the mean and variance by Welford's method, and give the last reading's z-score."""
    started, present = state.first.present, readings.present
    first = jax.tree.map(lambda old, new: jnp.where(started, old, new), state.first, readings)
    last = jnp.where(present, readings.less(first), state.last)
    count = state.samples + present.astype(jnp.float32)
    delta = jnp.where(present, last - state.mean, 0)
    mean = state.mean + delta / jnp.maximum(count, 1)
    squares = state.squares + delta * (last - mean)
    varies = squares > 0
    score = (last - mean) * lax.rsqrt(jnp.where(varies, squares / jnp.maximum(count, 1), 1))
    return Running(first, last, count, mean, squares), jnp.where(varies, score, 0)


def _like(by_channel: np.ndarray, x: Any) -> np.ndarray:
    """Reshape an array (channels,) to broadcast against `x` (..., channels)."""
    return by_channel.reshape(*[1] * (x.ndim - 1), -1)
