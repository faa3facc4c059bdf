"""A monitor's intake: a classifier's scaling and watch for broken channels, which can recover."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from jetsc.training.familiarity import CAUSES, Familiar
from jetsc.training.scaling import Readings, Scaler

_BRIEF = 4  # A channel may always be missing for this many samples.
_LEEWAY = 1.5  # Past this many times its longest spell in training, a channel is not heard.
_MOSTLY_STILL = 0.5  # A channel that was still for this share of a piece may be so for ever.
_LONGEST_COUNT = 2**30
_OUTSIDE = CAUSES.index("is far outside its training range")


def outage(channels: int) -> int:
    """The doubt that stands for no readings at all. It follows those that name a channel."""
    return len(CAUSES) * channels + 1


class Signs(NamedTuple):
    """What the intake makes of some samples."""

    heard: Any  # the model reads it: it is observed, and no channel is failing
    strange: Any  # it is heard, though a value is far outside its training range
    doubt: Any  # positive, and naming the cause, until a window after a channel was last broken


class Guard(NamedTuple):
    scaler: Any
    last: Readings  # This and `spells` are all that is kept of a `Watch`.
    spells: Any
    doubt: Any  # (cases,) that of `Signs`
    lasting: Any  # (cases,) the samples for which it will stand unless it is renewed


class Sentry(NamedTuple):
    scaler: Scaler
    familiar: Familiar
    window: Any

    @classmethod
    def fit(cls, pieces: np.ndarray, codes: np.ndarray, window: int) -> "Sentry":
        """From raw pieces of recordings (cases, channels, time), with a label's code for each.

        A signal with no end will outlast every spell in training, so the limits are generous.
        """
        scaler = Scaler.fit(pieces, codes, "global")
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
        return Guard(self.scaler.start(cases), watch.last, watch.spells, none, none)

    def step(self, guard: Guard, readings: Readings) -> tuple[Guard, tuple[Any, Signs]]:
        """From readings (cases, channels): the new state, the scaled sample and its signs."""
        scaler, scaled = self.scaler.step(guard.scaler, readings)
        (cases, channels), observed = scaled.shape, readings.present.any(axis=-1)
        # To a classifier, a sample with no channel is padding. Here it lengthens every silence.
        gap = ~observed[:, None, None] & np.array([True, False])[None, :, None]
        spells = jnp.minimum(guard.spells + gap, _LONGEST_COUNT)
        watch = self.familiar.start(cases)._replace(last=guard.last, spells=spells)
        watch = self.familiar.step(watch, readings)
        is_outage = (watch.doubt > 0) & (watch.spells[:, 0] > _BRIEF).all(axis=-1)
        now = jnp.where(is_outage, outage(channels), watch.doubt)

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
        signs = Signs(observed & ((now == 0) | strange), strange, doubt)
        return Guard(scaler, watch.last, watch.spells, doubt, lasting), (scaled, signs)
