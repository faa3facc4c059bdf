"""Each channel's level and activity at several time scales, and against its own baseline.

Activity is the mean size of a change from one sample to the next. Means are kept as offsets from
the latest sample. Their rounding is then a fraction of the offset, and not of the signal, and a
slow mean never stalls on a step too small for float32.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

MEASURES = 18  # For each channel.

# In windows. The last mean is the recent past. The last change is the noise, whose span is the
# baseline's.
_MEAN_SPANS = np.array([1 / 16, 1 / 4, 1, 4], np.float32)
_CHANGE_SPANS = np.array([1 / 16, 1 / 4, 1, 0], np.float32)
_IS_NOISE = np.array([0, 0, 0, 1], np.float32)
_OLDEST = 1024.0  # The age stops at so many windows, which is past every span.
_SETTLING = 1 / 4  # The windows for which a new baseline is a plain mean.
_UNBOUNDED = 1e4  # Until then, this stands for the noise in the next two limits.
_LARGEST_PULL = 0.7  # In noises: the most that a level counts for in its baseline, unless it lasts.
_LARGEST_CHANGE = 20.0  # In noises: the most that one change counts for in the noise.
_PULL_FLOOR = 1e-3  # Bounds how fast a baseline follows a level that has lasted.
_GAP_GAIN = 3.0  # Gaps are linear up to about a third of the noise, and logarithmic beyond.
_LEAST_ACTIVITY = 0.05  # In noises, so that a still channel has a logarithm.


class Scales(NamedTuple):
    """What fitting fixes about the levels."""

    window: int
    least_noise: Array  # (channels,)
    baseline_spans: Array  # (channels,) in samples


class Levels(NamedTuple):
    """Arrays (..., channels), but for the first three."""

    age: Array  # (...) the samples so far
    means: Array  # (..., 4, channels) less `last`
    changes: Array  # (..., 4, channels) the activity
    last: Array
    baseline: Array  # less `last`
    away: Array  # from -1 to 1: how steadily the level has been to one side of the baseline

    @classmethod
    def blank(cls, cases: int, channels: int) -> "Levels":
        four, one = (jnp.zeros((cases, *spans, channels), jnp.float32) for spans in ((4,), ()))
        return cls(jnp.zeros(cases, jnp.float32), four, four, one, one, one)

    @property
    def swing(self) -> Array:
        """(..., channels): the latest sample less the mean of the recent past."""
        return -self.means[..., -1, :]

    def noise(self, scales: Scales) -> Array:
        """(..., channels): the usual size of a change, which is the unit of most measures."""
        return self.changes[..., -1, :] + jnp.broadcast_to(scales.least_noise, self.last.shape)

    def rates(self, spans: Any) -> Array:
        """(..., spans, 1 or channels): a sample's weight in means that are plain until full."""
        samples = jnp.maximum(spans, 1).reshape(*[1] * self.age.ndim, len(spans), -1)
        return 1 / jnp.minimum(jnp.maximum(self.age, 1)[..., None, None], samples)

    def add(self, scales: Scales, sample: Array, failing: Array, frozen: Array) -> "Levels":
        """After `sample` (cases, channels).

        A channel that is `failing` (cases, channels) is taken to be at its baseline, with its usual
        noise. The baseline and the noise stand still as `frozen` (cases,) goes from 0 to 1.
        """
        window, slowest, free = scales.window, scales.baseline_spans[None], 1 - frozen[:, None]
        sample, noise = jnp.where(failing, self.last + self.baseline, sample), self.noise(scales)
        moved = jnp.where(self.age[:, None] > 0, sample - self.last, 0)
        new = self._replace(age=jnp.minimum(self.age + 1, _OLDEST * window))
        means = self.means - moved[:, None]
        means -= new.rates(_MEAN_SPANS * window) * means

        unit = jnp.where(new.age[:, None] > _SETTLING * window, noise, _UNBOUNDED)
        rates = new.rates(_CHANGE_SPANS[:, None] * window + _IS_NOISE[:, None] * slowest)
        size, usual = jnp.abs(moved), self.changes[:, -1]
        size = jnp.where(failing, usual, size)
        towards = usual + free * (jnp.minimum(size, _LARGEST_CHANGE * unit) - usual)
        changes = self.changes + rates * (jnp.stack([size] * 3 + [towards], axis=1) - self.changes)

        # An event hardly moves the baseline, but a level that lasts becomes the new one.
        baseline = self.baseline - moved
        gap = free * (means[:, 0] - baseline)
        pull = free * _LARGEST_PULL * unit / jnp.square(1 + _PULL_FLOOR - jnp.abs(self.away))
        baseline += rates[:, -1] * jnp.clip(gap, -pull, pull)
        away = self.away + (jnp.clip(gap / noise, -1, 1) - self.away) / slowest
        return Levels(new.age, means, changes, sample, baseline, away)

    def log_activity(self, scales: Scales) -> Array:
        """(..., 3, channels), from the shortest span to the longest."""
        noise = self.noise(scales)
        floor = jnp.broadcast_to(scales.least_noise, noise.shape) + _LEAST_ACTIVITY * noise
        return jnp.log(self.changes[..., :-1, :] + floor[..., None, :])

    def measures(self, scales: Scales) -> Array:
        """(..., 18 * channels). Two thirds of them do not depend on a channel's offset or gain."""
        means, recent = self.means[..., :-1, :], self.means[..., -1:, :]
        noise, activity = self.noise(scales)[..., None, :], self.log_activity(scales)
        gaps = _squashed((means - self.baseline[..., None, :]) / noise)
        parts = (
            self.last[..., None, :] + means,
            activity,
            activity - jnp.log(noise),
            _squashed((means - recent) / noise),
            gaps,
            jnp.abs(gaps),
        )
        return jnp.concatenate(parts, axis=-2).reshape(*self.age.shape, -1)


def _squashed(gaps: Array) -> Array:
    size = _GAP_GAIN * jnp.abs(gaps)
    return jnp.sign(gaps) * jnp.log(size + jnp.sqrt(1 + size * size))  # arcsinh, at less cost
