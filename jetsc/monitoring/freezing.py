"""When to freeze the baseline: a long event would otherwise become it, and seem to be over."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

_DELAY = 0.25  # The windows of evidence at which freezing starts. It is complete a window later.
_MOST_EVIDENCE = 8.0  # The windows to spare keep it frozen through a lull.
_HYSTERESIS = 1.5  # In log odds: how far an event that has begun may trail rest, and still count.


class Freeze(NamedTuple):
    """Arrays (cases,), in windows.

    Evidence is added up once for each block of samples, so that a batch can take a whole block
    before it asks the head. All of it is continuous, so that rounding cannot set a stream apart
    from a batch.
    """

    evidence: Array  # the time for which an event has led rest, less that for which it has not
    pending: Array  # the same for the current block
    rested: Array  # up to 1. A baseline that has never seen rest is not worth keeping.

    @property
    def frozen(self) -> Array:
        """From 0 to 1."""
        return self.rested * jnp.clip(self.evidence - _DELAY, 0, 1)

    def add(self, leads: Array, valid: Array, window: int) -> "Freeze":
        """After samples (time, cases) of one block, at which an event had `leads` over rest."""
        leads = jnp.clip(leads + _HYSTERESIS * self.frozen[None], -1, 1)
        return self._replace(pending=self.pending + jnp.where(valid, leads, 0).sum(axis=0) / window)

    def next_block(self) -> "Freeze":
        evidence = jnp.clip(self.evidence + self.pending, 0, _MOST_EVIDENCE)
        rested = jnp.minimum(self.rested + jnp.maximum(-self.pending, 0), 1)
        return Freeze(evidence, jnp.zeros_like(evidence), rested)
