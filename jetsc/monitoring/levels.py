"""Each channel's level and liveliness at several time scales, and against its own baseline.

Means are kept as offsets from the latest sample. Their rounding is then a share of the offset, and
not of the signal, and a slow mean never stalls on a step too small for float32.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

MEASURES = 18  # For each channel.

# In windows. The last mean is the recent past. The last change is the noise, and has the
# baseline's span.
_MEAN_SPANS = np.array([1 / 16, 1 / 4, 1, 4], np.float32)
_CHANGE_SPANS = np.array([1 / 16, 1 / 4, 1, 8], np.float32)
_IS_RECENT = np.arange(len(_MEAN_SPANS)) == len(_MEAN_SPANS) - 1
_HOME_SPAN = 1024.0
_SETTLING = 1 / 4  # The windows for which a new baseline is a plain mean.
_UNBOUNDED = 1e4  # Until then, this stands for the noise in both limits below.
_PULL = 0.7  # In noises: the most that a level counts for in its baseline, unless it lasts.
_JOLT = 20.0  # In noises: the most that one change counts for in the noise.
_GAP_GAIN = 3.0  # Gaps are linear up to about a third of the noise, and logarithmic beyond.
_LEAST_CHANGE = 0.05  # In noises, so that a still channel has a logarithm.
_LEAST_DOUBT = 1e-3  # Bounds how fast a baseline follows a level that has lasted.
_HOMING_GAIN = 3.0  # A held baseline slows within a third of a noise of home.


class Levels(NamedTuple):
    """Arrays (..., channels), but for the first three."""

    age: Array  # (...) samples so far, which stops at the longest span
    means: Array  # (..., 4, channels) less `last`
    changes: Array  # (..., 4, channels) the mean size of a change from one sample to the next
    last: Array
    baseline: Array  # less `last`
    away: Array  # from -1 to 1: how steadily the level has been to one side of the baseline
    home: Array  # less `last`: the level of the first windows, which then creeps after the baseline

    @classmethod
    def blank(cls, cases: int, channels: int) -> "Levels":
        four, one = (jnp.zeros((cases, *spans, channels), jnp.float32) for spans in ((4,), ()))
        return cls(jnp.zeros(cases, jnp.float32), four, four, one, one, one, one)

    @property
    def swing(self) -> Array:
        """(..., channels): the latest sample less the mean of the recent past."""
        return -self.means[..., -1, :]

    def rates(self, spans: np.ndarray, window: int) -> Array:
        """(..., spans, 1): the latest sample's weight in a mean that is plain until it is full."""
        samples = np.maximum(spans * window, 1).reshape(*[1] * self.age.ndim, -1)
        return 1 / jnp.minimum(jnp.maximum(self.age, 1)[..., None], samples)[..., None]

    def add(self, sample: Array, least_noise: Array, window: int, hold: Array) -> "Levels":
        """After `sample` (cases, channels).

        Under a `hold` (cases,) of 1, the baseline follows the level only as far as home, and the
        recent past waits with it. So a fault lasts, and the end of an excursion does not.
        """
        slowest = float(_CHANGE_SPANS[-1] * window)
        moved = jnp.where(self.age[:, None] > 0, sample - self.last, 0)
        new = self._replace(age=jnp.minimum(self.age + 1, slowest))
        noise = self.changes[:, -1] + least_noise[None]
        to_level, to_home = (
            jnp.clip(_HOMING_GAIN * (own - self.baseline) / noise, -1, 1)
            for own in (self.means[:, -2], self.home)
        )
        pace = jnp.maximum(to_level * to_home, 1 - hold[:, None])
        paces = jnp.where(_IS_RECENT[None, :, None], pace[:, None], 1)
        means = (self.means - moved[:, None]) * (1 - paces * new.rates(_MEAN_SPANS, window))

        unit = jnp.where(new.age[:, None] > _SETTLING * window, noise, _UNBOUNDED)
        rates, size = new.rates(_CHANGE_SPANS, window), jnp.abs(moved)
        sizes = jnp.stack([size, size, size, jnp.minimum(size, _JOLT * unit)], axis=1)
        changes = self.changes + rates * (sizes - self.changes)

        # An event hardly moves the baseline, but a level that lasts becomes the new one.
        gap = means[:, 0] - (self.baseline - moved)
        pull = _PULL * unit / jnp.square(1 + _LEAST_DOUBT - jnp.abs(self.away))
        baseline = self.baseline - moved + pace * rates[:, -1] * jnp.clip(gap, -pull, pull)
        away = self.away + pace * (jnp.clip(gap / noise, -1, 1) - self.away) / slowest
        home = self.home - moved
        creep = (baseline - home) / (_HOME_SPAN * window)
        home += jnp.where(new.age[:, None] < slowest, -rates[:, -1] * home, creep)
        return Levels(new.age, means, changes, sample, baseline, away, home)

    def measures(self, least_noise: Array) -> Array:
        """(..., 18 * channels). Two thirds of them do not depend on a channel's offset or gain."""
        means, recent = self.means[..., :-1, :], self.means[..., -1:, :]
        floor = jnp.broadcast_to(least_noise, recent.shape)
        noise = self.changes[..., -1:, :] + floor
        gaps = _squashed((means - self.baseline[..., None, :]) / noise)
        liveliness = jnp.log(self.changes[..., :-1, :] + floor + _LEAST_CHANGE * noise)
        parts = (
            self.last[..., None, :] + means,
            liveliness,
            liveliness - jnp.log(noise),
            _squashed((means - recent) / noise),
            gaps,
            jnp.abs(gaps),
        )
        return jnp.concatenate(parts, axis=-2).reshape(*self.age.shape, -1)


def _squashed(gaps: Array) -> Array:
    size = _GAP_GAIN * jnp.abs(gaps)
    return jnp.sign(gaps) * jnp.log(size + jnp.sqrt(1 + size * size))  # arcsinh, at less cost
