"""A monitor's preprocessing: a classifier's scaling and its check of the sensors' health.

A classifier's series stays unfamiliar once a sensor has failed. Here the sensor can recover, and
the other channels are read meanwhile.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from flax import struct

from jetsc.training.familiarity import CAUSES, USUAL_LOSS, HealthState, TrainingLimits
from jetsc.training.scaling import Readings, Scaler

OUTAGES = ("no channel has readings", "no channel is changing")

_BRIEF = 4  # A channel may always be missing for this many samples.
_LEEWAY = 1.5  # Past this many times its longest spell in training, a channel is not read.
_MOSTLY_STILL = 0.5  # A channel that was still for this fraction of a piece may be so for ever.
_LONGEST_COUNT = 2**30
_IS_SILENCE = np.array([True, False])[None, :, None]  # Of the two kinds of spell.
_OUTSIDE = CAUSES.index("is far outside its training range")
_LOSSY = CAUSES.index("has lost more readings than in training")
_MOSTLY_LOST = 0.5  # Past this loss, even a channel's briefest gaps count as longer than usual.


def outage(channels: int) -> int:
    """The fault code of the first of OUTAGES. They follow a monitor's other causes."""
    return _LOSSY * channels + 1


class Sample(NamedTuple):
    """Scaled samples, for the network."""

    value: Any  # (..., channels)
    valid: Any  # (...) False while the monitor pauses, as no channel can be read
    failing: Any  # (..., channels) hidden from the head: dead, stuck, a glitch or pinned far out
    blind: Any  # the same for the model of normal, to which a pinned value is evidence


class Health(NamedTuple):
    """What the check makes of some samples, for the trigger. Arrays (...)."""

    valid: Any
    extreme: Any  # a value is read, though far outside its training range
    fault: Any  # a positive code for the cause, until a window after a channel was last broken
    loss: Any  # the fraction of recent readings that were missing, beyond what is usual


class SensorState(NamedTuple):
    scaler: Any
    last: Readings  # This and `spells` are all that is kept of a `HealthState`.
    spells: Any
    strain: Any  # as `spells`: the samples in spells that were longer than usual, less the others
    lost: Any  # (cases, channels) the fraction of readings that were missing, fading over a window
    doubt: Any  # (cases,) the fault code
    lasting: Any  # (cases,) the samples for which it will stand unless it is renewed
    offset: Any  # (cases, channels) taken off each reading, since a new level was accepted


@struct.dataclass
class SensorCheck:
    """With `pauses`, one failing channel pauses the monitor, as format version 2 was fitted to."""

    scaler: Scaler
    familiar: TrainingLimits
    window: Any
    pauses: bool = struct.field(pytree_node=False, default=False)

    @classmethod
    def fit(cls, pieces: np.ndarray, codes: np.ndarray, window: int) -> "SensorCheck":
        """From raw pieces of recordings (cases, channels, time), with a label's code for each.

        A signal with no end will outlast every spell in training, so the limits are generous.
        """
        scaler = Scaler.fit(pieces, codes, "global")
        readings = scaler.read(pieces.transpose(2, 0, 1))
        familiar = TrainingLimits.fit(readings, scaler.kind)
        seen = familiar.usual_spells
        seen = np.where(seen > _MOSTLY_STILL * pieces.shape[-1], np.inf, seen)
        usual = _LEEWAY * seen + np.array([[_BRIEF], [0]], np.float32)
        limits = TrainingLimits.anything(pieces.shape[1])._replace(
            low=familiar.low,
            high=familiar.high,
            least_change=familiar.least_change,
            usual_spells=usual,
            longest_spells=usual + np.maximum(usual, window / 2),
            usual_loss=_usual_loss(readings.present, window).astype(np.float32),
        )
        return cls(scaler, limits, window)

    def start(self, cases: int) -> SensorState:
        watch, none = self.familiar.start(cases), jnp.zeros(cases, jnp.int32)
        strain, scaler = jnp.zeros(watch.spells.shape, jnp.float32), self.scaler.start(cases)
        zeros = strain[:, 0]
        return SensorState(scaler, watch.last, watch.spells, strain, zeros, none, none, zeros)

    def step(self, state: SensorState, readings: Readings) -> tuple[SensorState, Any]:
        """From readings (cases, channels): the new state, and the `Sample` and its `Health`."""
        readings = readings._replace(coarse=readings.coarse - state.offset)
        scaler, scaled = self.scaler.step(state.scaler, readings)
        observed, watch = readings.present.any(axis=-1), self._watch(state, readings)
        # The monitor goes on without a channel that may be silent or still for ever.
        is_optional = (self.familiar.usual_spells > _LONGEST_COUNT).any(axis=0)
        done_without = is_optional[None] & observed[:, None] & (watch.spells[:, 0] > _BRIEF)
        lost = _faded(state.lost, ~readings.present & ~done_without, self.window)
        excess = jnp.maximum(lost - self.familiar.usual_loss[None], 0)
        strain, now = self._fault(watch, state.strain, excess > _MOSTLY_LOST)

        standing, expired = state.doubt, state.lasting == 0
        renewed = (now > 0) & (expired | (now == standing))
        fault = jnp.where(renewed, now, jnp.where(expired, 0, standing))
        lasting = jnp.where(renewed, self.window, jnp.maximum(state.lasting - 1, 0))
        is_moving = watch.spells[:, 1] == 0
        extreme = (self._is_named_outside(now) & is_moving).any(axis=-1) & (standing > 0)
        if self.pauses:
            valid, none = observed & ((watch.doubt == 0) | extreme), jnp.zeros_like(is_moving)
            sample = Sample(scaled, valid, none, none)
        else:
            failing, blind = self._masks(state, watch, readings.present)
            sample = Sample(scaled, observed & ~(blind.all(axis=1) & (fault > 0)), failing, blind)
        loss = jnp.where(sample.failing, 0, excess).mean(axis=1)
        new = watch.last, watch.spells, strain, lost, fault, lasting, state.offset
        return SensorState(scaler, *new), (sample, Health(sample.valid, extreme, fault, loss))

    def _watch(self, state: SensorState, readings: Readings) -> HealthState:
        """A classifier's watch over this sample."""
        # To a classifier, a sample with no channel is padding. Here it lengthens every silence.
        gap = ~readings.present.any(axis=-1)[:, None, None] & _IS_SILENCE
        spells = jnp.minimum(state.spells + gap, _LONGEST_COUNT)
        watch = self.familiar.start(len(spells))._replace(last=state.last, spells=spells)
        watch = self.familiar.counted(watch, readings)
        # Faintness is measured from a start, and there is none.
        return self._strict.judge(watch, readings, jnp.zeros(spells.shape, bool))

    def _masks(self, state: SensorState, watch: HealthState, present: Any) -> tuple[Any, Any]:
        """A sample's `failing` and `blind`.

        One outlying value is a glitch, and one that only repeats is a sensor at its stop. Others
        may be an event beyond any yet seen.
        """
        is_late = (watch.spells > self._strict.usual_spells[None]).any(axis=1)
        outside = self._is_outside(watch.last)
        again = self._is_outside(state.last) | self._is_named_outside(state.doubt)
        confirmed = outside & again & present
        failing = is_late | (outside & (~confirmed | (watch.spells[:, 1] > 0)))
        return failing, failing & ~confirmed

    def _is_outside(self, readings: Readings) -> Any:
        value, limits = readings.coarse, self.familiar
        return readings.present & ((value < limits.low[None]) | (value > limits.high[None]))

    def _is_named_outside(self, fault: Any) -> Any:
        """(cases, channels): whether the code `fault` (cases,) says that of each channel."""
        channels = len(self.familiar.low)
        return fault[:, None] == 1 + _OUTSIDE * channels + np.arange(channels, dtype=np.int32)[None]

    @property
    def _steady(self) -> Any:
        """(channels,): whether each could hold still for ever in training, as a switch can."""
        return self.familiar.usual_spells[1] > _LONGEST_COUNT

    @property
    def _strict(self) -> TrainingLimits:
        """The limits past which a channel is not read. A steady channel's last value will serve."""
        spared, limits = self._steady[None], self.familiar
        return limits._replace(
            usual_spells=jnp.where(spared, np.inf, limits.usual_spells),
            longest_spells=jnp.where(spared, np.inf, limits.longest_spells),
        )

    def _fault(self, watch: HealthState, strain: Any, mostly_lost: Any) -> tuple[Any, Any]:
        """The new `strain`, and the fault code (cases,) that this sample gives cause for."""
        longest = self.familiar.longest_spells[None]
        no_leeway = mostly_lost[:, None] & _IS_SILENCE
        late = watch.spells > jnp.where(no_leeway, 0, self.familiar.usual_spells[None])
        # Spells that are each too short to report may still take up most of the time.
        strain = jnp.clip(strain + 2 * late.astype(jnp.float32) - 1, 0, longest + 1)
        faults = ((watch.spells > longest) | (late & (strain > longest))).reshape(len(late), -1)
        first = faults.argmax(axis=1).astype(jnp.int32) + 1
        code = jnp.where((watch.doubt <= 0) & faults.any(axis=1), first, watch.doubt)

        silent, still = watch.spells[:, 0] > _BRIEF, watch.spells[:, 1] > _BRIEF
        stuck = (still & ~silent & ~self._steady[None]).astype(jnp.int32).sum(axis=1)
        none = outage(len(self._steady))
        wider = jnp.where((silent | still).all(axis=1) & (stuck > 1), none + 1, code)
        return strain, jnp.where(code > 0, jnp.where(silent.all(axis=1), none, wider), code)


def _faded(fraction: Any, missing: Any, window: Any) -> Any:
    return fraction + (missing.astype(np.float32) - fraction) / window


def _usual_loss(present: np.ndarray, window: int) -> np.ndarray:
    """(channels,): a high `lost` for pieces whose readings are `present` (time, cases, channels).

    A short recording's piece starts with padding, which is no loss.
    """
    observed = present.any(axis=-1)
    lost = (~present & np.logical_or.accumulate(observed)[..., None]).astype(np.float32)
    fraction = np.zeros_like(lost[0])
    for time, missing in enumerate(lost):
        lost[time] = fraction = _faded(fraction, missing, window)
    return np.quantile(lost[observed], USUAL_LOSS, axis=0) if observed.any() else fraction[0]
