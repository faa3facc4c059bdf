"""CausalRocket's features: running proportions of positive values (PPV), and running maxima.

A kernel's PPV is the fraction of samples at which its output is above a bias. With *gates*, a
sample counts only if a kernel of a neighbouring group is above a threshold too, so the PPV says how
often two patterns occur together. All the features come from running totals, which are advanced
over a *segment* of samples at a time.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jetsc.models.rocket.kernels import BIASES, Bank, responses
from jetsc.ops.fusion import unfused

MAX_SEGMENT = 64  # The most samples that `advance` adds at once.

_CPU_BLOCK = 4  # The samples in one matrix product on a CPU, few enough to stay in the cache.
_RECENCY_POWER = 3  # This puts half of a prefix's weight on its last sixth.
# This is added under a square root, whose steep slope at zero would amplify rounding.
_PPV_OFFSET = 0.002
_NO_PEAK = -1e9  # This is below any kernel's output.


class Totals(NamedTuple):
    """The running totals from which a prefix's features are computed.

    Attributes:
        plain: The soft count of positive values for each kernel and bias (cases, PPVs).
        recent: The same count with later samples weighted more (cases, PPVs).
        plain_weight: The number of samples (cases, 1).
        recent_weight: The sum of the samples' weights in `recent` (cases, 1).
        peaks: Each kernel's scaled maximum output (cases, kernels). Without gates it is (cases, 0).
    """

    plain: Any
    recent: Any
    plain_weight: Any
    recent_weight: Any
    peaks: Any

    @classmethod
    def blank(cls, cases: int, ppvs: int, peaks: int) -> "Totals":
        """The totals of no samples, as NumPy arrays."""
        sums = (np.zeros((cases, width), np.float32) for width in (ppvs, ppvs, 1, 1))
        return cls(*sums, np.full((cases, peaks), _NO_PEAK, np.float32))  # type: ignore[call-arg]

    def add(self, bank: Bank, increments: "Increments", count: Array, recency: Array) -> "Totals":
        """Add the `increments` of `count` (cases, 1) samples, whose weight is `recency`."""

        def by_case(groups_first: Array) -> Array:
            return unfused(groups_first.swapaxes(0, 1)).reshape(len(count), -1)

        # On a CPU, selecting by bias is several times faster than `jnp.stack`.
        which = np.arange(BIASES).reshape(1, 1, -1, 1)
        above = sum(
            jnp.where(which == b, sums[:, :, None], 0) for b, sums in enumerate(increments.sums)
        )
        above, peaks = by_case(jnp.asarray(above)), self.peaks
        if bank.gates is not None:
            peaks = jnp.maximum(peaks, by_case(increments.peaks * bank.peak_gains[:, None]))
        terms = (above, above * recency, count, count * recency)
        return Totals(*map(jnp.add, self[:-1], terms), peaks)  # type: ignore[call-arg]

    def ppv(self) -> Array:
        """The PPV features (cases, 2 * PPVs): the plain ones, and then the recency-weighted."""
        means = self.plain / self.plain_weight, self.recent / self.recent_weight
        ppv = jnp.concatenate(means, axis=-1)
        # Two kernels are seldom positive together, and a square root spreads out small values.
        return jnp.sqrt(ppv + _PPV_OFFSET) if self.peaks.shape[-1] else ppv


class Increments(NamedTuple):
    """What some samples add to the totals. Each array is (groups, cases, kernels)."""

    sums: tuple[Array, ...]  # One array for each bias.
    peaks: Array


def head_features(totals: Totals, centre: Array) -> Array:
    """The features (cases, 3 * PPVs) that a head reads.

    They are both kinds of PPV less their training mean `centre`, the log-scaled peaks, and the
    absolute values of some of the centred PPVs. Those last let a linear head fit a nonlinear
    boundary. There are as many of them as it takes to fill the width.
    """
    centred = totals.ppv() - centre[None]
    peaks = jnp.sign(totals.peaks) * jnp.log1p(jnp.abs(totals.peaks))
    distances = jnp.abs(centred[:, peaks.shape[1] : totals.plain.shape[1]])
    return jnp.concatenate([centred, peaks, distances], axis=-1)


def recency(checkpoint: Any, horizon: int) -> np.ndarray:
    """The weight of the samples between each `checkpoint` and the one before it."""
    return np.asarray((np.asarray(checkpoint) / horizon) ** _RECENCY_POWER, np.float32)


def increments_at(bank: Bank, x: Array, time: Array) -> Increments:
    """The increments of single samples, at positions `time` (samples, cases or 1) of `x`.

    The arrays keep an axis of samples: (groups, samples, cases, kernels).
    """
    outputs, groups = _outputs(bank, x, time), len(bank.biases)
    return Increments(_ramps(bank, outputs), outputs[:groups])


def advance(
    bank: Bank,
    totals: Totals,
    x: Array,
    lengths: Array,
    segment: Any,
    longest: int = MAX_SEGMENT,
) -> Totals:
    """Add a segment of `x` (cases, time, channels) to the totals, up to each series' end.

    `segment` is (start, stop, recency weight). An accelerator always computes `longest` samples,
    and masks those past the stop.
    """
    start, stop, weight, *_ = segment
    ends, at_once = jnp.clip(lengths, start, stop), partial(_vectorised, samples=longest)
    with jax.default_matmul_precision("highest"):
        increments = lax.platform_dependent(bank, x, start, ends, cpu=_looped, default=at_once)
    return totals.add(bank, increments, (ends - start).astype(jnp.float32)[:, None], weight)


def _outputs(bank: Bank, x: Array, time: Array) -> Array:
    """The kernels' outputs. With gates, the first groups are repeated to gate the last ones."""
    if bank.gates is not None:
        again = np.arange(len(bank.biases) + BIASES) % len(bank.biases)
        bank = jax.tree.map(lambda part: part[again], bank)
    return unfused(responses(bank, x, time))


def _ramps(bank: Bank, outputs: Array) -> tuple[Array, ...]:
    """For each bias, a soft test (groups, ..., kernels) of whether each output is above it.

    Its range is [-1, 1] without gates, and [0, 1] with them.
    """
    groups = len(bank.biases)

    def excess(biases: Array, which: int, first_group: int) -> Array:
        threshold = jnp.expand_dims(biases[:, which], range(1, outputs.ndim - 1))
        return outputs[first_group : first_group + groups] - threshold

    if bank.gates is None:
        return tuple(jnp.clip(excess(bank.biases, b, 0), -1, 1) for b in range(BIASES))
    return tuple(
        jnp.clip(excess(bank.biases, b, 0), 0, 1) * jnp.clip(excess(bank.gates, b, 1 + b), 0, 1)
        for b in range(BIASES)
    )


def _vectorised(
    bank: Bank, x: Array, start: Array, ends: Array, samples: int = MAX_SEGMENT
) -> Increments:
    """Sum a segment with no loop, for which an accelerator would have to wait on the host."""
    time = start + jnp.arange(samples)[:, None]
    sums, peaks = increments_at(bank, x, time)
    valid = (time < ends[None])[None, ..., None]
    return Increments(
        tuple(jnp.where(valid, ramps, 0).sum(axis=1) for ramps in sums),
        jnp.where(valid, peaks, _NO_PEAK).max(axis=1),
    )


@jax.custom_jvp
def _looped(bank: Bank, x: Array, start: Array, ends: Array) -> Increments:
    """The CPU's form of `_vectorised`, which computes only the samples that are needed."""
    groups, _, kernels = bank.biases.shape

    def add_block(block: Array, increments: Increments) -> Increments:
        time = start + block * _CPU_BLOCK + jnp.arange(_CPU_BLOCK)
        outputs, (sums, peaks) = _outputs(bank, x, time[:, None]), increments
        for offset in range(_CPU_BLOCK):
            valid, now = (time[offset] < ends)[None, :, None], outputs[:, offset]
            terms = (jnp.where(valid, ramps, 0) for ramps in _ramps(bank, now))
            sums = tuple(map(jnp.add, sums, terms))
            peaks = jnp.maximum(peaks, jnp.where(valid, now[:groups], _NO_PEAK))
        return Increments(sums, peaks)

    zeros = jnp.zeros((groups, len(x), kernels), jnp.float32)
    blocks = -((start - ends.max()) // _CPU_BLOCK)
    return lax.fori_loop(0, blocks, add_block, Increments((zeros,) * BIASES, zeros + _NO_PEAK))


@_looped.defjvp
def _looped_jvp(arguments: Any, tangents: Any) -> tuple[Increments, Increments]:
    """Differentiate `_vectorised` instead, as JAX cannot reverse a loop of variable length."""
    return jax.jvp(_vectorised, arguments, tangents)
