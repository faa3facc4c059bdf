"""Each channel's level and liveliness at several time scales, and against its own baseline.

Means are kept as offsets from the latest sample. Their rounding is then a share of the offset, and
not of the signal, and a slow mean never stalls on a step too small for float32.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

MEASURES = 18  # For each channel.

# In windows. The last mean is the recent past. The last change is the noise, and has the
# baseline's span, which fitting sets.
_MEAN_SPANS = np.array([1 / 16, 1 / 4, 1, 4], np.float32)
_CHANGE_SPANS = np.array([1 / 16, 1 / 4, 1, 0], np.float32)
_IS_LAST = np.array([0, 0, 0, 1], np.float32)
_HOME_SPAN = 1024.0
_START_UP = 6.0  # For so long, home follows the level whatever it is: the first samples may be odd.
_SETTLING = 1 / 4  # The windows for which a new baseline is a plain mean.
_UNBOUNDED = 1e4  # Until then, this stands for the noise in both limits below.
_PULL = 0.7  # In noises: the most that a level counts for in its baseline, unless it lasts.
_JOLT = 20.0  # In noises: the most that one change counts for in the noise.
_JITTER = 0.45  # In noises: so much of a leap may be chance.
_STEP_SHAPE = 0.7  # The first gap between means over the second, as a step's leap peaks.
_LEAP_GAIN = 2.9  # So that a step's leap is its size. That of a two-window ramp is under half.
_GAP_GAIN = 3.0  # Gaps are linear up to about a third of the noise, and logarithmic beyond.
_LEAST_CHANGE = 0.05  # In noises, so that a still channel has a logarithm.
_LEAST_DOUBT = 1e-3  # Bounds how fast a baseline follows a level that has lasted.
_HOME_REACH = 2.0  # In noises: the furthest from the baseline that a level counts for in home.
_HOMING_GAIN = 3.0  # For each squared noise by which home is the nearer.
_CALM_FAVOUR = 2.0  # Home's squared distance counts this many times, as a fault may come near it.
_LOUDEST_DISSENT = 4.0  # In squared noises, or else one switch could outvote all other channels.


class Calm(NamedTuple):
    """What a hold goes back to. Arrays are (..., channels), and levels are less the last sample."""

    level: Array  # it trails the baseline, and so knows the level before an event
    noise: Array  # the same for the noise
    home: Array  # the mean level over a long time

    def trailing(
        self, now: "Levels", rate: Array, noise: Array, window: int, hold: Array
    ) -> "Calm":
        """After the sample that gave `now`, at the baseline's `rate`. `noise` is from before it."""
        held, is_settled = hold[:, :-1], now.age[:, None] >= _START_UP * window
        level = now.means[:, -2]
        homing = _homing((self.level - level) / noise, (self.home - level) / noise) / window
        reach = jnp.where(is_settled, _HOME_REACH * noise, _UNBOUNDED)
        near = now.baseline + jnp.clip(level - now.baseline, -reach, reach)
        roaming = (1 - jnp.where(is_settled, held, 0)) / now.age[:, None]
        step = _blend(rate * (now.baseline - self.level), homing * (level - self.level), held)
        return Calm(
            self.level + step,
            self.noise + (1 - hold[:, -1:]) * rate * (now.changes[:, -1] - self.noise),
            self.home + roaming * (near - self.home) + held * homing * (level - self.home),
        )


class Levels(NamedTuple):
    """Arrays (..., channels), but for the first three."""

    age: Array  # (...) samples so far that were not held, up to the longest span
    means: Array  # (..., 4, channels) less `last`
    changes: Array  # (..., 4, channels) the mean size of a change from one sample to the next
    last: Array
    baseline: Array  # less `last`
    away: Array  # from -1 to 1: how steadily the level has been to one side of the baseline
    leap: Array  # how much of the `excursion` came at once, from rest
    calm: Calm

    @classmethod
    def blank(cls, cases: int, channels: int) -> "Levels":
        four, one = (jnp.zeros((cases, *spans, channels), jnp.float32) for spans in ((4,), ()))
        age = jnp.zeros(cases, jnp.float32)
        return cls(age, four, four, one, one, one, one, Calm(one, one, one))

    @property
    def swing(self) -> Array:
        """(..., channels): the latest sample less the mean of the recent past."""
        return -self.means[..., -1, :]

    @property
    def excursion(self) -> Array:
        """(..., channels): how far the level is from what a hold would go back to.

        It is a whole window's mean, which a quick oscillation hardly moves.
        """
        return jnp.abs(self.means[..., 2, :] - self.calm.level)

    def doubting(self, in_doubt: Array) -> "Levels":
        """Where a sensor has just been broken (cases,), what seems a leap may have taken long."""
        return self._replace(leap=jnp.where(in_doubt[:, None], 0, self.leap))

    def rates(self, spans: Any) -> Array:
        """(..., spans, 1 or channels): a sample's weight in means that are plain until full."""
        samples = jnp.maximum(spans, 1).reshape(*[1] * self.age.ndim, len(spans), -1)
        return 1 / jnp.minimum(jnp.maximum(self.age, 1)[..., None, None], samples)

    def add(
        self, sample: Array, least_noise: Array, window: int, slowest: Array, hold: Array
    ) -> "Levels":
        """After `sample` (cases, channels). `slowest` (channels,) is the baseline's span.

        The `hold` (cases, channels + 1) is for each channel's baseline and recent past, and lastly
        for the noise. Under 1, they stop following the signal, and go back within a window to what
        they were before the event.
        """

        def moving(old: Array, step: Array, held: Any, hold: Array = hold[:, :-1]) -> Array:
            return old + _blend(step, (held - old) / window, hold)

        noise = self.changes[:, -1] + least_noise[None]
        moved = jnp.where(self.age[:, None] > 0, sample - self.last, 0)
        calm = self.calm._replace(level=self.calm.level - moved, home=self.calm.home - moved)
        paused = jnp.where(self.age >= _START_UP * window, hold[:, -1], 0)
        new = self._replace(age=jnp.minimum(self.age + 1 - paused, _HOME_SPAN * window))
        last_held = hold[:, None] * _IS_LAST[None, :, None]

        means = self.means - moved[:, None]
        steps = -new.rates(_MEAN_SPANS * window) * means
        means = moving(means, steps, calm.level[:, None], last_held[..., :-1])
        unit = jnp.where(new.age[:, None] > _SETTLING * window, noise, _UNBOUNDED)
        spans = _CHANGE_SPANS[:, None] * window + _IS_LAST[:, None] * slowest[None]
        rates, size = new.rates(spans), jnp.abs(moved)
        sizes = jnp.stack([size, size, size, jnp.minimum(size, _JOLT * unit)], axis=1)
        steps = rates * (sizes - self.changes)
        changes = moving(self.changes, steps, calm.noise[:, None], last_held[..., -1:])

        # An event hardly moves the baseline, but a level that lasts becomes the new one.
        baseline = self.baseline - moved
        gap = means[:, 0] - baseline
        pull = _PULL * unit / jnp.square(1 + _LEAST_DOUBT - jnp.abs(self.away))
        baseline = moving(baseline, rates[:, -1] * jnp.clip(gap, -pull, pull), calm.level)
        away = moving(self.away, (jnp.clip(gap / noise, -1, 1) - self.away) / slowest[None], 0)
        leap = jnp.maximum(self.leap, _leap(means, noise))
        new = Levels(new.age, means, changes, sample, baseline, away, leap, calm)
        new = new._replace(calm=calm.trailing(new, rates[:, -1], noise, window, hold))
        # A leap goes when the level returns. The quicker mean covers it until the slower has moved.
        left = jnp.maximum(jnp.abs(means[:, 1] - new.calm.level), new.excursion)
        return new._replace(leap=jnp.minimum(leap, left))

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


def _blend(free: Array, held: Array, hold: Array) -> Array:
    return free + hold * (held - free)


def _leap(means: Array, noise: Array) -> Array:
    """(cases, channels): how far the level has just gone, less a part of how far it already was.

    A spike moves the means in other proportions than a step does, and so counts for little.
    """
    gone, was = jnp.abs(means[:, 1] - means[:, 2]), jnp.abs(means[:, 2] - means[:, 3])
    spike = jnp.abs(means[:, 0] - means[:, 1] - _STEP_SHAPE * (means[:, 1] - means[:, 2]))
    return _LEAP_GAIN * (gone - (was + spike) / 2 - _JITTER * noise)


def _homing(to_calm: Array, to_home: Array) -> Array:
    """From 0 to 1: whether each channel (cases, channels) is coming home from an excursion.

    The distances are in noises. Channels must agree, each with a say as large as its own move.
    """
    moved = jnp.square(to_calm)
    nearer = jnp.maximum(
        moved - _CALM_FAVOUR * jnp.square(to_home), -jnp.minimum(moved, _LOUDEST_DISSENT)
    )
    return jnp.clip(_HOMING_GAIN * jnp.minimum(nearer, nearer.sum(axis=1, keepdims=True)), 0, 1)


def _squashed(gaps: Array) -> Array:
    size = _GAP_GAIN * jnp.abs(gaps)
    return jnp.sign(gaps) * jnp.log(size + jnp.sqrt(1 + size * size))  # arcsinh, at less cost
