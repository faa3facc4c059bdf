"""A monitor's intake: a classifier's scaling and watch for broken channels, which can recover."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from jetsc.training.familiarity import CAUSES, Familiar, Watch
from jetsc.training.scaling import Readings, Scaler

OUTAGES = ("no channel has readings", "no channel is changing")

_BRIEF = 4  # A channel may always be missing for this many samples.
_LEEWAY = 1.5  # Past this many times its longest spell in training, a channel is not heard.
_MOSTLY_STILL = 0.5  # A channel that was still for this share of a piece may be so for ever.
_LONGEST_COUNT = 2**30
_OUTSIDE = CAUSES.index("is far outside its training range")


def outage(channels: int) -> int:
    """The doubt that stands for the first of OUTAGES. They follow those that name a channel."""
    return len(CAUSES) * channels + 1


class Signs(NamedTuple):
    """What the intake makes of some samples."""

    heard: Any  # the model reads it: it is observed, and no channel is failing
    strange: Any  # it is heard, though a value is far outside its training range
    doubt: Any  # positive, and naming the cause, until a window after a channel was last broken

    @classmethod
    def plain(cls, observed: Any) -> "Signs":
        """With no sample in doubt."""
        none = np.zeros(observed.shape, np.int32)
        return cls(observed, none > 0, none)


class Guard(NamedTuple):
    scaler: Any
    last: Readings  # This and `spells` are all that is kept of a `Watch`.
    spells: Any
    strain: Any  # as `spells`: the samples in spells that were longer than usual, less the others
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
        familiar = Familiar.fit(scaler.read(pieces.transpose(2, 0, 1)), scaler.kind)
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
        )
        return cls(scaler, watched, window)

    def start(self, cases: int) -> Guard:
        watch, none = self.familiar.start(cases), jnp.zeros(cases, jnp.int32)
        strain = jnp.zeros(watch.spells.shape, jnp.float32)
        return Guard(self.scaler.start(cases), watch.last, watch.spells, strain, none, none)

    def step(self, guard: Guard, readings: Readings) -> tuple[Guard, tuple[Any, Signs]]:
        """From readings (cases, channels): the new state, the scaled sample and its signs."""
        scaler, scaled = self.scaler.step(guard.scaler, readings)
        (cases, channels), observed = scaled.shape, readings.present.any(axis=-1)
        # To a classifier, a sample with no channel is padding. Here it lengthens every silence.
        gap = ~observed[:, None, None] & np.array([True, False])[None, :, None]
        spells = jnp.minimum(guard.spells + gap, _LONGEST_COUNT)
        watch = self.familiar.start(cases)._replace(last=guard.last, spells=spells)
        watch = self.familiar.counted(watch, readings)
        # Faintness is measured from a start, and there is none.
        watch = self._halting.judge(watch, readings, jnp.zeros(spells.shape, bool))
        strain, now = self._trouble(watch, guard.strain)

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
        signs = Signs(observed & ((watch.doubt == 0) | strange), strange, doubt)
        return Guard(scaler, watch.last, watch.spells, strain, doubt, lasting), (scaled, signs)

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

    def _trouble(self, watch: Watch, strain: Any) -> tuple[Any, Any]:
        """The new `strain`, and the doubt (cases,) that this sample gives cause for."""
        longest = self.familiar.longest_spells[None]
        late = watch.spells > self.familiar.usual_spells[None]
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
