"""A monitor's intake: a classifier's scaling and watch for broken channels, which can recover."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from jetsc.training.familiarity import CAUSES, USUAL_LOSS, Familiar, Watch
from jetsc.training.scaling import Readings, Scaler

OUTAGES = ("no channel has readings", "no channel is changing")

_BRIEF = 4  # A channel may always be missing for this many samples.
_LEEWAY = 1.5  # Past this many times its longest spell in training, a channel is not heard.
_MOSTLY_STILL = 0.5  # A channel that was still for this share of a piece may be so for ever.
_LONGEST_COUNT = 2**30
_IS_SILENCE = np.array([True, False])[None, :, None]  # Of the two kinds of spell.
_OUTSIDE = CAUSES.index("is far outside its training range")
_LOSSY = CAUSES.index("has lost more readings than in training")
_MOSTLY_LOST = 0.5  # Past this loss, even a channel's briefest gaps count as longer than usual.


def outage(channels: int) -> int:
    """The doubt that stands for the first of OUTAGES. They follow a monitor's other causes."""
    return _LOSSY * channels + 1


class Signs(NamedTuple):
    """What the intake makes of some samples."""

    heard: Any  # the model reads it: it is observed, and no channel is failing
    strange: Any  # it is heard, though a value is far outside its training range
    doubt: Any  # positive, and naming the cause, until a window after a channel was last broken
    loss: Any  # the share of recent readings that were missing, beyond what is usual

    @classmethod
    def plain(cls, observed: Any) -> "Signs":
        """With no sample in doubt."""
        none = np.zeros(observed.shape, np.int32)
        return cls(observed, none > 0, none, none.astype(np.float32))


class Guard(NamedTuple):
    scaler: Any
    last: Readings  # This and `spells` are all that is kept of a `Watch`.
    spells: Any
    strain: Any  # as `spells`: the samples in spells that were longer than usual, less the others
    lost: Any  # (cases, channels) the share of readings that were missing, fading over a window
    doubt: Any  # (cases,) that of `Signs`
    lasting: Any  # (cases,) the samples for which it will stand unless it is renewed


class Sentry(NamedTuple):
    scaler: Scaler
    familiar: Familiar
    window: Any

    @classmethod
    def fit(
        cls, pieces: np.ndarray, codes: np.ndarray, varies: np.ndarray, window: int
    ) -> "Sentry":
        """From raw pieces of recordings (cases, channels, time), with a label's code for each.

        A signal with no end will outlast every spell in training, so the limits are generous. A
        channel is read only if it `varies` (channels,): one that taught nothing must stop nothing.
        """
        scaler = Scaler.fit(np.where(varies[:, None], pieces, np.nan), codes, "global")
        readings = scaler.read(pieces.transpose(2, 0, 1))
        familiar = Familiar.fit(readings, scaler.kind)
        seen = familiar.usual_spells
        seen = np.where(seen > _MOSTLY_STILL * pieces.shape[-1], np.inf, seen)
        usual = _LEEWAY * seen + np.array([[_BRIEF], [0]], np.float32)
        longest = usual + np.maximum(usual, window / 2)
        watched = Familiar.anything(pieces.shape[1])._replace(
            low=familiar.low,
            high=familiar.high,
            least_change=familiar.least_change,
            usual_spells=usual,
            longest_spells=longest,
            usual_loss=_usual_loss(readings.present, window).astype(np.float32),
        )
        return cls(scaler, watched, window)

    def start(self, cases: int) -> Guard:
        watch, none = self.familiar.start(cases), jnp.zeros(cases, jnp.int32)
        strain = jnp.zeros(watch.spells.shape, jnp.float32)
        scaler = self.scaler.start(cases)
        return Guard(scaler, watch.last, watch.spells, strain, strain[:, 0], none, none)

    def step(self, guard: Guard, readings: Readings) -> tuple[Guard, tuple[Any, Signs]]:
        """From readings (cases, channels): the new state, the scaled sample and its signs."""
        scaler, scaled = self.scaler.step(guard.scaler, readings)
        (cases, channels), observed = scaled.shape, readings.present.any(axis=-1)
        # To a classifier, a sample with no channel is padding. Here it lengthens every silence.
        gap = ~observed[:, None, None] & _IS_SILENCE
        spells = jnp.minimum(guard.spells + gap, _LONGEST_COUNT)
        watch = self.familiar.start(cases)._replace(last=guard.last, spells=spells)
        watch = self.familiar.counted(watch, readings)
        # Faintness is measured from a start, and there is none.
        watch = self._halting.judge(watch, readings, jnp.zeros(spells.shape, bool))
        # The monitor goes on without a channel that may be silent or still for ever.
        is_optional = (self.familiar.usual_spells > _LONGEST_COUNT).any(axis=0)
        done_without = is_optional[None] & observed[:, None] & (watch.spells[:, 0] > _BRIEF)
        lost = _faded(guard.lost, ~readings.present & ~done_without, self.window)
        excess = jnp.maximum(lost - self.familiar.usual_loss[None], 0)
        strain, now = self._trouble(watch, guard.strain, excess > _MOSTLY_LOST)

        held, expired = guard.doubt, guard.lasting == 0
        renewed = (now > 0) & (expired | (now == held))
        doubt = jnp.where(renewed, now, jnp.where(expired, 0, held))
        lasting = jnp.where(renewed, self.window, jnp.maximum(guard.lasting - 1, 0))
        # One wild value is a glitch, and one repeated is a sensor at its stop. Others may be an
        # event beyond any yet seen.
        outside = (
            now[:, None] == 1 + _OUTSIDE * channels + np.arange(channels, dtype=np.int32)[None]
        )
        strange = (outside & (watch.spells[:, 1] == 0)).any(axis=-1) & (held > 0)
        heard = observed & ((watch.doubt == 0) | strange)
        guard = Guard(scaler, watch.last, watch.spells, strain, lost, doubt, lasting)
        return guard, (scaled, Signs(heard, strange, doubt, excess.mean(axis=1)))

    @property
    def _steady(self) -> Any:
        """(channels,): whether each could hold still for ever in training, as a switch can."""
        return self.familiar.usual_spells[1] > _LONGEST_COUNT

    @property
    def _halting(self) -> Familiar:
        """The limits past which a sample is not heard. A steady channel's last value will serve."""
        spared, own = self._steady[None], self.familiar
        return own._replace(
            usual_spells=jnp.where(spared, np.inf, own.usual_spells),
            longest_spells=jnp.where(spared, np.inf, own.longest_spells),
        )

    def _trouble(self, watch: Watch, strain: Any, mostly_lost: Any) -> tuple[Any, Any]:
        """The new `strain`, and the doubt (cases,) that this sample gives cause for."""
        longest = self.familiar.longest_spells[None]
        no_leeway = mostly_lost[:, None] & _IS_SILENCE
        late = watch.spells > jnp.where(no_leeway, 0, self.familiar.usual_spells[None])
        # Spells that are each too short to report may still take up most of the time.
        strain = jnp.clip(strain + 2 * late.astype(jnp.float32) - 1, 0, longest + 1)
        faults = ((watch.spells > longest) | (late & (strain > longest))).reshape(len(late), -1)
        first = faults.argmax(axis=1).astype(jnp.int32) + 1
        doubt = jnp.where((watch.doubt <= 0) & faults.any(axis=1), first, watch.doubt)

        silent, still = watch.spells[:, 0] > _BRIEF, watch.spells[:, 1] > _BRIEF
        stuck = (still & ~silent & ~self._steady[None]).astype(jnp.int32).sum(axis=1)
        none = outage(len(self._steady))
        wider = jnp.where((silent | still).all(axis=1) & (stuck > 1), none + 1, doubt)
        return strain, jnp.where(doubt > 0, jnp.where(silent.all(axis=1), none, wider), doubt)


def _faded(share: Any, missing: Any, window: Any) -> Any:
    return share + (missing.astype(np.float32) - share) / window


def _usual_loss(present: np.ndarray, window: int) -> np.ndarray:
    """(channels,): a high `Guard.lost` for pieces whose readings are `present` (time, n, channels).

    A short recording's piece starts with padding, which is no loss.
    """
    observed = present.any(axis=-1)
    lost = (~present & np.logical_or.accumulate(observed)[..., None]).astype(np.float32)
    share = np.zeros_like(lost[0])
    for time, missing in enumerate(lost):
        lost[time] = share = _faded(share, missing, window)
    return np.quantile(lost[observed], USUAL_LOSS, axis=0) if observed.any() else share[0]
