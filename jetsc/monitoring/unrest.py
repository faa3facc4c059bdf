"""When to hold the baseline: a long event would otherwise become it, and seem to be over."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

_LONG_EVENT = 1.0  # Windows of unrest, past which the baseline slows. One more, and it is held.
_ROOTED = 5.0  # Until so many, an event must lead the kinds that never hold, and be no small jump.
_MOST_UNREST = 8.0  # The windows to spare keep it held through a flicker.
_LEEWAY = 1.5  # In log odds: how far an event that has begun may trail rest, and still count.
CERTAIN = _LEEWAY + 1
_SUDDEN = 0.6  # The least share of an excursion that is a leap, if it is a jump.
_SLIGHT, _SHORT = 0.3, 0.75  # The share of a class's size that any move must come to; and a jump.
_FIRMNESS = 40.0  # In log odds, for each excursion by which it falls short.
_LEAST_EXCURSION = 1e-5


class Review(NamedTuple):
    """How things stand at the end of a round."""

    leads: Array  # (cases, classes) over rest, in log odds
    excursion: Array  # (cases, channels), as in `Levels`
    leap: Array
    gain: Array  # under 1 where a stream is quieter than usual, and so may be a smaller machine

    def likeness(self, climbs: Array, reaches: Array) -> tuple[Array, Array]:
        """The most that each class may count as leading by: ever, and as an event begins.

        The head may take a slight move for the start of an event. It is none while it is far short
        of what that `reaches`, or if it jumped a little way and the event `climbs` gradually. Both
        are (cases, classes, channels + 1).
        """
        excursion, leap, gain = (jnp.pad(own, ((0, 0), (0, 1)))[:, None] for own in self[1:])

        def past(least: Array) -> Array:
            return jnp.maximum(_FIRMNESS * (1 - least / (excursion + _LEAST_EXCURSION)), -CERTAIN)

        jump = jnp.minimum(leap / _SUDDEN, _SHORT * climbs[None])
        return past(_SLIGHT * gain * reaches[None]), past(jump)


class Unrest(NamedTuple):
    """The windows for which an event has been likelier than rest, less those for which it was not.

    The head is asked once in a round of heard samples, and heeded a round later, so that a batch
    can take a round's worth at once.
    """

    heeded: Array  # (cases, channels + 1) for the events that shift each channel; and for any
    latest: Array
    place: Array  # (cases,) the samples so far in this round

    def hold(self, is_next_round: Any = False) -> Array:
        """From 0 to 1."""
        return jnp.clip(jnp.where(is_next_round, self.latest, self.heeded) - _LONG_EVENT, 0, 1)

    def places(self, heard: Array) -> Array:
        """(time, cases): `place` after each of some more samples, if the round never ended."""
        return self.place[None] + jnp.cumsum(heard, axis=0, dtype=jnp.float32)

    def after(
        self, windows: float, review: Review, holds: Array, climbs: Array, reaches: Array
    ) -> Array:
        """The new `latest`, once a round of so many `windows` has ended in `review`.

        It uses ramps, not steps, so that rounding cannot set a stream apart from a batch.
        """
        is_held, leads = holds[None] > 0, review.leads[..., None]
        rival = jnp.where(is_held[..., -1:], 0, leads).max(axis=1, keepdims=True)
        ever, at_first = review.likeness(climbs, reaches)
        wary = jnp.minimum(leads - rival, at_first)
        leads += jnp.clip(_ROOTED - self.latest, 0, 1)[:, None] * (wary - leads)
        lead = jnp.where(is_held, jnp.minimum(leads, ever), -CERTAIN).max(axis=1)
        lead = jnp.clip(lead + _LEEWAY * jnp.minimum(self.latest, 1), -1, 1)
        return jnp.clip(self.latest + lead * windows, 0, _MOST_UNREST)
