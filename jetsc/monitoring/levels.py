"""Running statistics of each channel: its level and activity at several time scales.

*Activity* is the mean absolute change between samples, and *noise* is the activity over the longest
span. The *baseline* is a slow, robust mean. Means are stored as offsets from the latest sample, so
their rounding error scales with the offset, and a slow mean does not stall in float32.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

STATISTICS = 18  # For each channel.

# The spans are in windows. The last mean is the recent past. The last change is the noise, which
# takes the baseline's span.
_MEAN_SPANS = np.array([1 / 16, 1 / 4, 1, 4], np.float32)
_CHANGE_SPANS = np.array([1 / 16, 1 / 4, 1, 0], np.float32)
_IS_NOISE = np.array([0, 0, 0, 1], np.float32)
_MAX_AGE = 1024.0  # The age stops at so many windows, which is past every span.
_WARM_UP = 1 / 4  # For so many windows, a new baseline is an ordinary mean.
_UNBOUNDED = 1e4  # Until then, this stands for the noise, which lifts the next two limits.
_MAX_PULL = 0.7  # The baseline's error is clipped to this many times the noise, unless it lasts.
_MAX_CHANGE = 20.0  # A change is clipped to this many times the noise before it updates the noise.
_PULL_FLOOR = 1e-3  # This bounds how fast a baseline follows a level that has lasted.
_GAP_GAIN = 3.0  # Differences are linear up to about a third of the noise, and logarithmic beyond.
_MIN_ACTIVITY = 0.05  # This fraction of the noise is added, so a constant channel has a logarithm.


class Scales(NamedTuple):
    """The constants that fitting sets."""

    window: int
    noise_floor: Array  # (channels,)
    baseline_spans: Array  # (channels,) in samples


class Levels(NamedTuple):
    """The running statistics. The field names are keys in saved streams."""

    age: Array  # (...) the samples so far
    means: Array  # (..., 4, channels) the exponential means, less `last`
    changes: Array  # (..., 4, channels) the activity
    last: Array  # (..., channels) the latest sample
    baseline: Array  # (..., channels) less `last`
    away: Array  # (..., channels) from -1 to 1: how steadily the level is above the baseline

    @classmethod
    def blank(cls, cases: int, channels: int) -> "Levels":
        four, one = (jnp.zeros((cases, *spans, channels), jnp.float32) for spans in ((4,), ()))
        return cls(jnp.zeros(cases, jnp.float32), four, four, one, one, one)

    @property
    def swing(self) -> Array:
        """(..., channels): the latest sample less the mean of the recent past."""
        return -self.means[..., -1, :]

    def noise(self, scales: Scales) -> Array:
        """(..., channels): the usual size of a change, which is the unit of most statistics."""
        return self.changes[..., -1, :] + jnp.broadcast_to(scales.noise_floor, self.last.shape)

    def rates(self, spans: Any) -> Array:
        """(..., spans, 1 or channels): a new sample's weight, 1 / age until a span is full."""
        samples = jnp.maximum(spans, 1).reshape(*[1] * self.age.ndim, len(spans), -1)
        return 1 / jnp.minimum(jnp.maximum(self.age, 1)[..., None, None], samples)

    def add(self, scales: Scales, sample: Array, failing: Array, frozen: Array) -> "Levels":
        """Update the statistics with `sample` (cases, channels).

        A channel that is `failing` (cases, channels) is taken to be at its baseline, with its usual
        noise. The baseline and the noise stop adapting as `frozen` (cases,) goes from 0 to 1.
        """
        window, slowest, unfrozen = scales.window, scales.baseline_spans[None], 1 - frozen[:, None]
        sample, noise = jnp.where(failing, self.last + self.baseline, sample), self.noise(scales)
        moved = jnp.where(self.age[:, None] > 0, sample - self.last, 0)
        new = self._replace(age=jnp.minimum(self.age + 1, _MAX_AGE * window))
        means = self.means - moved[:, None]
        means -= new.rates(_MEAN_SPANS * window) * means

        unit = jnp.where(new.age[:, None] > _WARM_UP * window, noise, _UNBOUNDED)
        rates = new.rates(_CHANGE_SPANS[:, None] * window + _IS_NOISE[:, None] * slowest)
        size, usual = jnp.abs(moved), self.changes[:, -1]
        size = jnp.where(failing, usual, size)
        noise_target = usual + unfrozen * (jnp.minimum(size, _MAX_CHANGE * unit) - usual)
        changes = self.changes + rates * (
            jnp.stack([size] * 3 + [noise_target], axis=1) - self.changes
        )

        # An event hardly moves the baseline, but a level that lasts becomes the new one.
        baseline = self.baseline - moved
        gap = unfrozen * (means[:, 0] - baseline)
        pull = unfrozen * _MAX_PULL * unit / jnp.square(1 + _PULL_FLOOR - jnp.abs(self.away))
        baseline += rates[:, -1] * jnp.clip(gap, -pull, pull)
        away = self.away + (jnp.clip(gap / noise, -1, 1) - self.away) / slowest
        return Levels(new.age, means, changes, sample, baseline, away)

    def log_activity(self, scales: Scales) -> Array:
        """(..., 3, channels), from the shortest span to the longest."""
        noise = self.noise(scales)
        floor = jnp.broadcast_to(scales.noise_floor, noise.shape) + _MIN_ACTIVITY * noise
        return jnp.log(self.changes[..., :-1, :] + floor[..., None, :])

    def statistics(self, scales: Scales) -> Array:
        """(..., 18 * channels). Two thirds of them do not depend on a channel's offset or gain."""
        means, recent = self.means[..., :-1, :], self.means[..., -1:, :]
        noise, activity = self.noise(scales)[..., None, :], self.log_activity(scales)
        gaps = _arcsinh((means - self.baseline[..., None, :]) / noise)
        parts = (
            self.last[..., None, :] + means,
            activity,
            activity - jnp.log(noise),
            _arcsinh((means - recent) / noise),
            gaps,
            jnp.abs(gaps),
        )
        return jnp.concatenate(parts, axis=-2).reshape(*self.age.shape, -1)


def _arcsinh(gaps: Array) -> Array:
    size = _GAP_GAIN * jnp.abs(gaps)
    return jnp.sign(gaps) * jnp.log(size + jnp.sqrt(1 + size * size))  # arcsinh, at less cost
