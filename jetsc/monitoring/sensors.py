"""A monitor's preprocessing: scaling, and a check for dead, stuck and out-of-range sensors.

It builds on a classifier's health check, but here a sensor can recover, and the other channels are
read meanwhile. Two kinds of *run* are counted for each channel, of missing readings and of constant
ones. Saved fields call them `spells`.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from flax import struct

from jetsc.training.familiarity import CAUSES, USUAL_LOSS, HealthState, TrainingLimits
from jetsc.training.scaling import Readings, Scaler

OUTAGES = ("no channel has readings", "no channel is changing")

_BRIEF = 4  # A channel may always be missing for this many samples.
_LEEWAY = 1.5  # Past this many times its longest run in training, a channel is not read.
_UNLIMITED_RUN = 0.5  # A run over this fraction of a training excerpt lifts the limit on such runs.
_MAX_COUNT = 2**30
_IS_MISSING_RUN = np.array([True, False])[None, :, None]  # Selects the first kind of run.
_OUTSIDE = CAUSES.index("is far outside its training range")
_LOSSY = CAUSES.index("has lost more readings than in training")
_MOSTLY_LOST = 0.5  # Past this loss, even a channel's briefest gaps count as longer than usual.


def first_outage_code(channels: int) -> int:
    """The fault code of the first of OUTAGES, which come after the codes for single channels."""
    return _LOSSY * channels + 1


class Sample(NamedTuple):
    """Scaled samples, for the network."""

    value: Any  # (..., channels)
    valid: Any  # (...) False while the monitor pauses, as no channel can be read
    failing: Any  # (..., channels) hidden from the head: dead, stuck, a glitch or saturated
    blind: Any  # the same for the model of normal, to which a saturated value is evidence


class Health(NamedTuple):
    """The health check's results, which the trigger reads. Arrays (...)."""

    valid: Any
    extreme: Any  # whether a value is being read although it is far outside its training range
    fault: Any  # a positive code for the cause, until a window after a channel was last broken
    loss: Any  # the fraction of recent readings that were missing, beyond what is usual


class SensorState(NamedTuple):
    """The preprocessor's state. Its field names are keys in saved streams."""

    scaler: Any  # (cases, channels) the latest scaled values
    last: Readings  # each channel's latest reading
    spells: Any  # (cases, 2, channels) the current run lengths
    strain: Any  # (cases, 2, channels) a CUSUM: +1 in a run longer than usual, and otherwise -1
    lost: Any  # (cases, channels) the fraction of readings that were missing, over about a window
    doubt: Any  # (cases,) the fault code
    lasting: Any  # (cases,) the samples until that code expires, unless it is renewed
    offset: Any  # (cases, channels) subtracted from each reading, once a new level is accepted


@struct.dataclass
class SensorCheck:
    """Scales readings and checks the sensors.

    With `pauses`, one failing channel pauses the whole monitor. Monitors saved in format version 2
    were fitted that way.
    """

    scaler: Scaler
    familiar: TrainingLimits
    window: Any
    pauses: bool = struct.field(pytree_node=False, default=False)

    @classmethod
    def fit(cls, excerpts: np.ndarray, codes: np.ndarray, window: int) -> "SensorCheck":
        """Fit to raw excerpts of recordings (cases, channels, time), with a class code for each.

        An endless signal will outlast every run in training, so the limits are generous.
        """
        scaler = Scaler.fit(excerpts, codes, "global")
        readings = scaler.read(excerpts.transpose(2, 0, 1))
        familiar = TrainingLimits.fit(readings, scaler.kind)
        longest = familiar.usual_spells
        longest = np.where(longest > _UNLIMITED_RUN * excerpts.shape[-1], np.inf, longest)
        usual = _LEEWAY * longest + np.array([[_BRIEF], [0]], np.float32)
        limits = TrainingLimits.anything(excerpts.shape[1])._replace(
            low=familiar.low,
            high=familiar.high,
            least_change=familiar.least_change,
            usual_spells=usual,
            longest_spells=usual + np.maximum(usual, window / 2),
            usual_loss=_usual_loss(readings.present, window).astype(np.float32),
        )
        return cls(scaler, limits, window)

    def start(self, cases: int) -> SensorState:
        checked, none = self.familiar.start(cases), jnp.zeros(cases, jnp.int32)
        strain, scaler = jnp.zeros(checked.spells.shape, jnp.float32), self.scaler.start(cases)
        zeros = strain[:, 0]
        return SensorState(scaler, checked.last, checked.spells, strain, zeros, none, none, zeros)

    def step(self, state: SensorState, readings: Readings) -> tuple[SensorState, Any]:
        """Check readings (cases, channels). Give the new state, and the `Sample` and `Health`."""
        readings = readings._replace(coarse=readings.coarse - state.offset)
        scaler, scaled = self.scaler.step(state.scaler, readings)
        observed, checked = readings.present.any(axis=-1), self._check(state, readings)
        # A channel that may be missing or constant for ever does not count as lost.
        is_optional = (self.familiar.usual_spells > _MAX_COUNT).any(axis=0)
        is_dropped = is_optional[None] & observed[:, None] & (checked.spells[:, 0] > _BRIEF)
        lost = _update_loss(state.lost, ~readings.present & ~is_dropped, self.window)
        excess = jnp.maximum(lost - self.familiar.usual_loss[None], 0)
        strain, now = self._fault(checked, state.strain, excess > _MOSTLY_LOST)

        reported, expired = state.doubt, state.lasting == 0
        renewed = (now > 0) & (expired | (now == reported))
        fault = jnp.where(renewed, now, jnp.where(expired, 0, reported))
        lasting = jnp.where(renewed, self.window, jnp.maximum(state.lasting - 1, 0))
        is_moving = checked.spells[:, 1] == 0
        extreme = (self._is_named_outside(now) & is_moving).any(axis=-1) & (reported > 0)
        if self.pauses:
            valid, none = observed & ((checked.doubt == 0) | extreme), jnp.zeros_like(is_moving)
            sample = Sample(scaled, valid, none, none)
        else:
            failing, blind = self._masks(state, checked, readings.present)
            sample = Sample(scaled, observed & ~(blind.all(axis=1) & (fault > 0)), failing, blind)
        loss = jnp.where(sample.failing, 0, excess).mean(axis=1)
        new = checked.last, checked.spells, strain, lost, fault, lasting, state.offset
        return SensorState(scaler, *new), (sample, Health(sample.valid, extreme, fault, loss))

    def is_glitch(self, state: SensorState, read: Any) -> Any:
        """(cases, channels): whether the latest reading was ignored as a lone outlier.

        `read` (cases, channels) holds the values that the network read for that sample.
        """
        was_replaced = ~self._is_outside(state.last._replace(coarse=read))
        return self._is_outside(state.last) & was_replaced & (state.spells[:, 1] == 0)

    def _check(self, state: SensorState, readings: Readings) -> HealthState:
        """Run a classifier's health check on this sample."""
        # To a classifier, a sample with no channel is padding. Here it extends every missing run.
        gap = ~readings.present.any(axis=-1)[:, None, None] & _IS_MISSING_RUN
        spells = jnp.minimum(state.spells + gap, _MAX_COUNT)
        checked = self.familiar.start(len(spells))._replace(last=state.last, spells=spells)
        checked = self.familiar.counted(checked, readings)
        # A classifier also checks the total variation since the start, but a monitor has no start.
        return self._masking_limits.judge(checked, readings, jnp.zeros(spells.shape, bool))

    def _masks(self, state: SensorState, checked: HealthState, present: Any) -> tuple[Any, Any]:
        """Give a sample's `failing` and `blind` masks.

        One outlying value is a glitch, and one that repeats exactly is a saturated sensor. Others
        may be an event larger than any in training.
        """
        is_long = (checked.spells > self._masking_limits.usual_spells[None]).any(axis=1)
        outside = self._is_outside(checked.last)
        again = self._is_outside(state.last) | self._is_named_outside(state.doubt)
        confirmed = outside & again & present
        failing = is_long | (outside & (~confirmed | (checked.spells[:, 1] > 0)))
        return failing, failing & ~confirmed

    def _is_outside(self, readings: Readings) -> Any:
        value, limits = readings.coarse, self.familiar
        return readings.present & ((value < limits.low[None]) | (value > limits.high[None]))

    def _is_named_outside(self, fault: Any) -> Any:
        """(cases, channels): whether the code `fault` (cases,) reports a channel's range."""
        channels = len(self.familiar.low)
        return fault[:, None] == 1 + _OUTSIDE * channels + np.arange(channels, dtype=np.int32)[None]

    @property
    def _steady(self) -> Any:
        """(channels,): whether each may stay constant for ever, as a switch can."""
        return self.familiar.usual_spells[1] > _MAX_COUNT

    @property
    def _masking_limits(self) -> TrainingLimits:
        """The limits past which a channel is masked. A steady channel keeps its last value."""
        spared, limits = self._steady[None], self.familiar
        return limits._replace(
            usual_spells=jnp.where(spared, np.inf, limits.usual_spells),
            longest_spells=jnp.where(spared, np.inf, limits.longest_spells),
        )

    def _fault(self, checked: HealthState, strain: Any, mostly_lost: Any) -> tuple[Any, Any]:
        """Give the new `strain`, and the fault code (cases,) that this sample calls for."""
        longest = self.familiar.longest_spells[None]
        no_leeway = mostly_lost[:, None] & _IS_MISSING_RUN
        is_long = checked.spells > jnp.where(no_leeway, 0, self.familiar.usual_spells[None])
        # Runs that are each too short to report may still take up most of the time.
        strain = jnp.clip(strain + 2 * is_long.astype(jnp.float32) - 1, 0, longest + 1)
        faults = ((checked.spells > longest) | (is_long & (strain > longest))).reshape(
            len(is_long), -1
        )
        first = faults.argmax(axis=1).astype(jnp.int32) + 1
        code = jnp.where((checked.doubt <= 0) & faults.any(axis=1), first, checked.doubt)

        missing, constant = checked.spells[:, 0] > _BRIEF, checked.spells[:, 1] > _BRIEF
        stuck = (constant & ~missing & ~self._steady[None]).astype(jnp.int32).sum(axis=1)
        none = first_outage_code(len(self._steady))
        wider = jnp.where((missing | constant).all(axis=1) & (stuck > 1), none + 1, code)
        return strain, jnp.where(code > 0, jnp.where(missing.all(axis=1), none, wider), code)


def _update_loss(fraction: Any, missing: Any, window: Any) -> Any:
    return fraction + (missing.astype(np.float32) - fraction) / window


def _usual_loss(present: np.ndarray, window: int) -> np.ndarray:
    """A high quantile (channels,) of `lost`, for readings `present` (time, cases, channels).

    A short recording's excerpt starts with padding, which is no loss.
    """
    observed = present.any(axis=-1)
    lost = (~present & np.logical_or.accumulate(observed)[..., None]).astype(np.float32)
    fraction = np.zeros_like(lost[0])
    for time, missing in enumerate(lost):
        lost[time] = fraction = _update_loss(fraction, missing, window)
    return np.quantile(lost[observed], USUAL_LOSS, axis=0) if observed.any() else fraction[0]
