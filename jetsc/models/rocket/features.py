"""CausalRocket's features: running shares of the samples at which kernels fire, and their peaks.

A kernel fires when its output is above a bias. With gates, it counts only while a kernel of a
neighbouring group fires too, so a share says how often two patterns come together.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jetsc.models.rocket.kernels import BIASES, Bank, responses
from jetsc.ops.fusion import unfused

LONGEST_LEG = 64  # Samples that `advance` adds at once.

_CPU_BLOCK = 4  # Samples to one matrix product, which then stays in the cache.
_RECENCY_POWER = 3  # Puts half of a prefix's weight on its last sixth.
_LEAST_SHARE = 0.002  # Added under a square root, whose slope at zero would amplify rounding.
_NO_PEAK = -1e9  # Below any output.


class Totals(NamedTuple):
    """Sums (cases, shares) of firing so far, plain and by recency, their weights, and the peaks."""

    plain: Any
    recent: Any
    plain_weight: Any
    recent_weight: Any
    peaks: Any  # (cases, kernels), of no width without gates

    @classmethod
    def blank(cls, cases: int, shares: int, peaks: int) -> "Totals":
        sums = (np.zeros((cases, width), np.float32) for width in (shares, shares, 1, 1))
        return cls(*sums, np.full((cases, peaks), _NO_PEAK, np.float32))  # type: ignore[call-arg]

    def add(self, bank: Bank, fired: "Fired", count: Array, recency: Array) -> "Totals":
        """With `count` (cases, 1) more samples."""

        def by_case(groups_first: Array) -> Array:
            return unfused(groups_first.swapaxes(0, 1)).reshape(len(count), -1)

        # A choice by bias is several times faster on a CPU than a stack.
        which = np.arange(BIASES).reshape(1, 1, -1, 1)
        above = sum(jnp.where(which == b, own[:, :, None], 0) for b, own in enumerate(fired.sums))
        above, peaks = by_case(jnp.asarray(above)), self.peaks
        if bank.gates is not None:
            peaks = jnp.maximum(peaks, by_case(fired.peaks * bank.peak_gains[:, None]))
        terms = (above, above * recency, count, count * recency)
        return Totals(*map(jnp.add, self[:-1], terms), peaks)  # type: ignore[call-arg]

    def shares(self) -> Array:
        """(cases, 2 * shares): how much each fired over the prefix, then over its last part."""
        means = self.plain / self.plain_weight, self.recent / self.recent_weight
        shares = jnp.concatenate(means, axis=-1)
        # Two kernels seldom fire together, and a root spreads out the small shares.
        return jnp.sqrt(shares + _LEAST_SHARE) if self.peaks.shape[-1] else shares


class Fired(NamedTuple):
    """What some samples add to the totals. Arrays are (groups, cases, kernels)."""

    sums: tuple[Array, ...]  # for each bias
    peaks: Array


def views(totals: Totals, centre: Array) -> Array:
    """A head's features (cases, 3 * shares): both shares, the peaks, and distances from `centre`.

    The distances let a linear head bend. They take the room that the peaks leave.
    """
    centred = totals.shares() - centre[None]
    peaks = jnp.sign(totals.peaks) * jnp.log1p(jnp.abs(totals.peaks))
    distances = jnp.abs(centred[:, peaks.shape[1] : totals.plain.shape[1]])
    return jnp.concatenate([centred, peaks, distances], axis=-1)


def recency(checkpoint: Any, horizon: int) -> np.ndarray:
    """The weight of the samples that lead up to each `checkpoint`."""
    return np.asarray((np.asarray(checkpoint) / horizon) ** _RECENCY_POWER, np.float32)


def fire(bank: Bank, x: Array, time: Array) -> Fired:
    """At each of `time` (looks, cases or 1) in `x`: arrays are (groups, looks, cases, kernels)."""
    outputs, groups = _outputs(bank, x, time), len(bank.biases)
    return Fired(_firing(bank, outputs), outputs[:groups])


def advance(
    bank: Bank, totals: Totals, x: Array, lengths: Array, leg: Any, longest: int = LONGEST_LEG
) -> Totals:
    """Add a `leg` of `x` (cases, time, channels), up to each series' end.

    A leg is a start, a stop and a weight. An accelerator computes `longest` samples for any leg.
    """
    start, stop, weight, *_ = leg
    ends, at_once = jnp.clip(lengths, start, stop), partial(_at_once, looks=longest)
    with jax.default_matmul_precision("highest"):
        fired = lax.platform_dependent(bank, x, start, ends, cpu=_in_turn, default=at_once)
    return totals.add(bank, fired, (ends - start).astype(jnp.float32)[:, None], weight)


def _outputs(bank: Bank, x: Array, time: Array) -> Array:
    """`responses`. With gates, the first groups come again at the end, to gate the last ones."""
    if bank.gates is not None:
        again = np.arange(len(bank.biases) + BIASES) % len(bank.biases)
        bank = jax.tree.map(lambda part: part[again], bank)
    return unfused(responses(bank, x, time))


def _firing(bank: Bank, outputs: Array) -> tuple[Array, ...]:
    """For each bias, (groups, ..., kernels): from -1 to 1 without gates, from 0 to 1 with them."""
    groups = len(bank.biases)

    def past(biases: Array, which: int, first_group: int) -> Array:
        level = jnp.expand_dims(biases[:, which], range(1, outputs.ndim - 1))
        return outputs[first_group : first_group + groups] - level

    if bank.gates is None:
        return tuple(jnp.clip(past(bank.biases, b, 0), -1, 1) for b in range(BIASES))
    return tuple(
        jnp.clip(past(bank.biases, b, 0), 0, 1) * jnp.clip(past(bank.gates, b, 1 + b), 0, 1)
        for b in range(BIASES)
    )


def _at_once(bank: Bank, x: Array, start: Array, ends: Array, looks: int = LONGEST_LEG) -> Fired:
    """A whole leg with no loop: an accelerator would wait for the host at each turn of one."""
    time = start + jnp.arange(looks)[:, None]
    sums, peaks = fire(bank, x, time)
    within = (time < ends[None])[None, ..., None]
    return Fired(
        tuple(jnp.where(within, own, 0).sum(axis=1) for own in sums),
        jnp.where(within, peaks, _NO_PEAK).max(axis=1),
    )


@jax.custom_jvp
def _in_turn(bank: Bank, x: Array, start: Array, ends: Array) -> Fired:
    groups, _, kernels = bank.biases.shape

    def add_block(block: Array, fired: Fired) -> Fired:
        time = start + block * _CPU_BLOCK + jnp.arange(_CPU_BLOCK)
        outputs, (sums, peaks) = _outputs(bank, x, time[:, None]), fired
        for look in range(_CPU_BLOCK):
            within, now = (time[look] < ends)[None, :, None], outputs[:, look]
            terms = (jnp.where(within, own, 0) for own in _firing(bank, now))
            sums = tuple(map(jnp.add, sums, terms))
            peaks = jnp.maximum(peaks, jnp.where(within, now[:groups], _NO_PEAK))
        return Fired(sums, peaks)

    zeros = jnp.zeros((groups, len(x), kernels), jnp.float32)
    blocks = -((start - ends.max()) // _CPU_BLOCK)
    return lax.fori_loop(0, blocks, add_block, Fired((zeros,) * BIASES, zeros + _NO_PEAK))


@_in_turn.defjvp
def _without_a_loop(arguments: Any, tangents: Any) -> tuple[Fired, Fired]:
    """JAX cannot reverse a loop of unknown length."""
    return jax.jvp(_at_once, arguments, tangents)
