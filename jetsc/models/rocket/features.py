"""CausalRocket's features: running shares of each kernel's outputs that lie above a bias."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jetsc.models.rocket.kernels import Bank, ramps, responses

VIEWS = 3  # Of each share: over the whole prefix, over its end, and how unusual it is.

_BLOCK = 4  # Samples to one matrix product.
_RECENCY_POWER = 3  # Puts half of a prefix's weight on its last sixth.


class Totals(NamedTuple):
    """Sums (cases, shares) of the ramps so far, plain and by recency, and their weights."""

    plain: Array
    recent: Array
    plain_weight: Array
    recent_weight: Array

    @classmethod
    def blank(cls, cases: int, shares: int) -> "Totals":
        return cls(*(jnp.zeros((cases, width), jnp.float32) for width in (shares, shares, 1, 1)))

    def add(self, above: Array, count: Array, recency: Array) -> "Totals":
        terms = (above, above * recency, count, count * recency)
        return Totals(*(total + term for total, term in zip(self, terms, strict=True)))

    def shares(self) -> Array:
        """(cases, 2 * shares): the mean ramp over the prefix, then over its last part."""
        return jnp.concatenate(
            [self.plain / self.plain_weight, self.recent / self.recent_weight], axis=-1
        )


def views(shares: Array, centre: Array) -> Array:
    """A head's features (cases, 3 * shares). The absolute values let it bend."""
    centred = shares - centre[None]
    return jnp.concatenate([centred, jnp.abs(centred[:, : len(centre) // 2])], axis=-1)


def recency(checkpoint: Array, horizon: Array | int) -> Array:
    """The weight of the samples that lead up to `checkpoint`."""
    share = jnp.asarray(checkpoint, jnp.float32) / jnp.asarray(horizon, jnp.float32)
    return share**_RECENCY_POWER


def advance(
    bank: Bank,
    totals: Totals,
    x: Array,
    lengths: Array,
    start: Array,
    stop: Array,
    weight: Array,
    longest: int | None = None,
) -> Totals:
    """Add samples `start` to `stop` of `x` (cases, time, channels), up to each series' end.

    A gradient needs `longest`, the most samples that can lie between them.
    """
    ends = jnp.clip(lengths, start, stop)
    above = _summed_ramps(longest, bank, x, start, ends, -((start - stop) // _BLOCK))
    count = (ends - start).astype(jnp.float32)[:, None]
    return totals.add(above.reshape(len(x), -1), count, weight)


def _sum_blocks(bank: Bank, x: Array, start: Array, ends: Array, blocks: Array | int) -> Array:
    @jax.checkpoint
    def block_sum(block: Array, total: Array) -> Array:
        time = start + block * _BLOCK + jnp.arange(_BLOCK)
        outputs = responses(bank, x, time[:, None])
        for look in range(_BLOCK):
            within = (time[look] < ends)[:, None, None, None]
            total += jnp.where(within, ramps(bank, outputs[:, look]), 0)
        return total

    nothing = jnp.zeros((len(x), *bank.biases.shape), jnp.float32)
    return lax.fori_loop(0, blocks, block_sum, nothing)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _summed_ramps(longest: int | None, *arguments: Any) -> Array:
    return _sum_blocks(*arguments)


@_summed_ramps.defjvp
def _through_a_fixed_loop(longest: int, arguments: Any, tangents: Any) -> tuple[Array, Array]:
    """JAX cannot reverse a loop of unknown length. Blocks past the end add nothing."""
    fixed = functools.partial(_sum_blocks, blocks=-(-longest // _BLOCK))
    return jax.jvp(fixed, arguments[:-1], tangents[:-1])
