"""When to freeze the baseline: a long event would otherwise become it, and seem to be over."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

_DELAY = 0.25  # Freezing starts at this many windows of evidence, and is complete a window later.
_MAX_EVIDENCE = 8.0  # In windows. The surplus keeps the baseline frozen through a lull.
_HYSTERESIS = 1.5  # Added to an event's log odds while the baseline is frozen.


class Freeze(NamedTuple):
    """The state of the freeze: arrays (cases,) in units of windows, and keys in saved streams.

    The evidence is updated once for each block of samples, so that a batch can process a whole
    block before it evaluates the head. Every step is continuous, so rounding errors cannot make a
    stream diverge from a batch.
    """

    evidence: Array  # the time for which an event was likelier than rest, less the time it was not
    pending: Array  # the evidence from the current block
    rested: Array  # the time at rest, up to 1: a baseline that never saw rest is not worth keeping

    @property
    def frozen(self) -> Array:
        """How far the baseline is frozen, from 0 to 1."""
        return self.rested * jnp.clip(self.evidence - _DELAY, 0, 1)

    def add(self, margins: Array, valid: Array, window: int) -> "Freeze":
        """Add samples of one block, at which an event had log odds `margins` (time, cases)."""
        margins = jnp.clip(margins + _HYSTERESIS * self.frozen[None], -1, 1)
        return self._replace(
            pending=self.pending + jnp.where(valid, margins, 0).sum(axis=0) / window
        )

    def next_block(self) -> "Freeze":
        evidence = jnp.clip(self.evidence + self.pending, 0, _MAX_EVIDENCE)
        rested = jnp.minimum(self.rested + jnp.maximum(-self.pending, 0), 1)
        return Freeze(evidence, jnp.zeros_like(evidence), rested)
