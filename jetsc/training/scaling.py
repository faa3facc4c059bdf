"""From raw series to what a network sees, from past samples only.

A signal may be far smaller than its offset, which float32 cannot hold. So `read` first takes raw
values to `Readings`, in the precision that they came in; all that follows is float32.
"""

from typing import Any, Literal, NamedTuple, get_args

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array, lax

from jetsc.series.namespace import namespace
from jetsc.series.outliers import MOST_FILLS, without_outliers
from jetsc.series.times import last_true

Normalisation = Literal["global", "running"]

_LARGEST = 100.0  # In standard deviations, so that one wild sample cannot swamp a model.
_LARGEST_READING = 1e15  # Keeps float32 sums of squares finite.


class Readings(NamedTuple):
    """Values near unit size, each the sum of two float32 parts. Missing ones are zero."""

    coarse: Any
    fine: Any
    present: Any

    def less(self, other: "Readings") -> Array:
        """The difference, in which a shared offset cancels exactly."""
        return (self.coarse - other.coarse) + (self.fine - other.fine)


class Running(NamedTuple):
    """Each channel so far (cases, channels), measured from its `first` reading."""

    first: Readings
    last: Any
    samples: Any
    mean: Any
    squares: Any  # The sum of squared distances from the mean.


@struct.dataclass
class Scaler:
    """Standardises each channel and fills its missing samples with the last one seen.

    "global" uses the training set's `centre` and `scale`, each (channels,). "running" uses the
    mean and standard deviation of each series so far, so its offset and gain do not matter.
    A channel that has had no sample yet reads zero.
    """

    kind: Normalisation = struct.field(pytree_node=False)
    centre: np.ndarray
    scale: np.ndarray
    fills: np.ndarray  # (at most 3, channels) values that stand for a missing sample, or NaN
    used: np.ndarray  # (channels,) False for a channel that was empty in training

    @classmethod
    def fit(cls, batch: np.ndarray, codes: np.ndarray, kind: Normalisation) -> "Scaler":
        """From training series (cases, channels, time) of the classes `codes` (cases,)."""
        if kind not in get_args(Normalisation):
            raise ValueError(f"normalise must be 'global' or 'running', not {kind!r}")
        channels = batch.shape[1]
        centre, scale = np.zeros(channels), np.ones(channels)
        fills, used = np.full((MOST_FILLS, channels), np.nan), np.zeros(channels, bool)
        for channel, series in enumerate(batch.swapaxes(0, 1)):
            values, found = without_outliers(series, codes)
            fills[: len(found), channel], used[channel] = found, values.size > 0
            if values.size:
                centre[channel] = values.mean()
                spread = values.std() if np.ptp(values) else abs(centre[channel])
                scale[channel] = spread or 1.0
        return cls(kind, centre, scale, fills[~np.isnan(fills).all(axis=1)], used)

    def usable(self, x: Any) -> Any:
        """Whether each raw value (..., channels) counts as present."""
        xp = namespace(x)
        present = ~xp.isnan(x) & _like(self.used, x)
        for fill in self.fills:
            with np.errstate(over="ignore"):  # Either float width may have spelled it.
                present &= x.astype(np.float32) != _like(fill.astype(np.float32), x)
        return present

    @property
    def unit(self) -> np.ndarray:
        """(channels,): a reading of 1. Under "running" it is a power of two, which is exact."""
        return self.scale if self.kind == "global" else np.exp2(np.round(np.log2(self.scale)))

    def read(self, x: Any) -> Readings:
        """Raw values (..., channels), NumPy's or JAX's, of any float width; NaN is missing."""
        xp = namespace(x)
        origin = self.centre * (self.kind == "global")

        def each(values: np.ndarray) -> np.ndarray:
            return _like(values.astype(x.dtype), x)

        present = self.usable(x)
        # The origin goes in two parts, as `x` may be too narrow for it. The clip between them also
        # keeps the compiler from adding them up again.
        reach = each(self.unit * _LARGEST_READING)
        shifted = xp.clip(xp.where(present, x - each(origin), 0), -reach, reach)
        value = (shifted - each(origin - origin.astype(x.dtype))) / each(self.unit) * present
        coarse = value.astype(np.float32)
        return Readings(coarse, (value - coarse.astype(x.dtype)).astype(np.float32), present)

    def lengths(self, batch: np.ndarray) -> np.ndarray:
        """(cases,): how far each raw series (cases, channels, time) has usable samples."""
        return last_true(self.usable(batch.swapaxes(1, 2)).any(axis=-1))

    def start(self, cases: int) -> Any:
        """The state of streams that have seen nothing."""
        zeros = jnp.zeros((cases, len(self.centre)), jnp.float32)
        if self.kind == "global":
            return zeros
        return Running(Readings(zeros, zeros, zeros > 0), zeros, zeros, zeros, zeros)

    def step(self, state: Any, readings: Readings) -> tuple[Any, Array]:
        """The new state and the scaled sample, after `readings` (cases, channels)."""
        if self.kind == "global":
            state = scaled = jnp.where(readings.present, readings.coarse, state)
        else:
            state, scaled = _standardise(state, readings)
        return state, jnp.clip(scaled, -_LARGEST, _LARGEST)


def _standardise(state: Running, readings: Readings) -> tuple[Running, Array]:
    """Welford's update, and the standard score of the last reading."""
    started, present = state.first.present, readings.present
    first = jax.tree.map(lambda old, new: jnp.where(started, old, new), state.first, readings)
    last = jnp.where(present, readings.less(first), state.last)
    count = state.samples + present.astype(jnp.float32)
    surprise = jnp.where(present, last - state.mean, 0)
    mean = state.mean + surprise / jnp.maximum(count, 1)
    squares = state.squares + surprise * (last - mean)
    varies = squares > 0
    score = (last - mean) * lax.rsqrt(jnp.where(varies, squares / jnp.maximum(count, 1), 1))
    return Running(first, last, count, mean, squares), jnp.where(varies, score, 0)


def _like(by_channel: np.ndarray, x: Any) -> np.ndarray:
    """(channels,) with as many axes as `x` (..., channels)."""
    return by_channel.reshape(*[1] * (x.ndim - 1), -1)
