"""The network of CausalRocket: running features, and a linear head at each checkpoint."""

from functools import partial
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float, Int

from jetsc.models.rocket.features import (
    MAX_SEGMENT,
    Increments,
    Totals,
    advance,
    head_features,
    increments_at,
    recency,
)
from jetsc.models.rocket.kernels import BIASES, KERNELS, TAPS, Bank, channels_read
from jetsc.ops.fusion import unfused
from jetsc.series.namespace import namespace
from jetsc.series.times import period
from jetsc.training.network import HostInitialised, Network
from jetsc.training.padding import round_up

FEATURES_PER_PPV = 3

_ROUNDED_SEGMENTS = (2, 8, 16, 32, MAX_SEGMENT)
_SOFT_LEAD = 6.0  # A class's lead over another, in logits, grows only logarithmically past this.
_SOFT_GAIN = 1.3  # This leaves a typical lead, of about 4, unchanged.


class RocketState(NamedTuple):
    """A stream's state.

    Attributes:
        samples: Its samples so far (cases, horizon, channels), which the dilated kernels read.
        totals: The running totals of its features.
        logits: The logits from the last checkpoint (cases, classes).
    """

    samples: Array
    totals: Totals
    logits: Array


class Segment(NamedTuple):
    """Samples `start:stop`, which are added to the totals at once with one recency `weight`.

    `head` is the index of the first checkpoint at or after `stop`.
    """

    start: Any
    stop: Any
    weight: Any
    head: Any


class RocketNetwork(Network, HostInitialised):
    """CausalRocket on every prefix. Between checkpoints, the logits are those of the last one.

    Attributes:
        groups: The number of groups of 84 kernels.
        checkpoints: The prefix lengths that have a head, from 1 to the horizon.
        gated: As in `CausalRocket`.
    """

    groups: int
    checkpoints: tuple[int, ...]
    gated: bool

    @property
    def times(self) -> Int[np.ndarray, " times"]:
        """The checkpoints, as an array."""
        return np.array(self.checkpoints, np.int32)

    @property
    def output_times(self) -> Int[np.ndarray, " times"]:
        return self.times

    @property
    def ppvs(self) -> int:
        """The number of PPV features of each kind: one for each kernel and bias."""
        return self.groups * BIASES * KERNELS

    @property
    def channels_read(self) -> int:
        """The number of channels that each group of kernels reads."""
        channels = self.shape.channels
        return channels_read(channels) if self.gated else channels

    @property
    def segments(self) -> list[Segment]:
        """Segments that cover the horizon in order. Each checkpoint is the end of one."""
        starts = np.r_[0, self.times[:-1]]
        return [
            Segment(np.int32(at), np.int32(min(at + MAX_SEGMENT, stop)), weight, head)
            for head, (start, stop, weight) in enumerate(
                zip(starts, self.times, recency(self.times, self.shape.horizon), strict=True)
            )
            for at in range(start, stop, MAX_SEGMENT)
        ]

    @property
    def longest_segment(self) -> int:
        """The longest segment's length, rounded up so that data sets share compilations."""
        return round_up(min(np.diff(self.times, prepend=0).max(), MAX_SEGMENT), _ROUNDED_SEGMENTS)

    def setup(self) -> None:
        def positions(name: str, width: int) -> Array:
            return self.param(name, nn.initializers.zeros, (self.groups, width), jnp.int32)

        read, by_bias = self.channels_read, (self.groups, BIASES, KERNELS)
        self.bank = Bank(
            positions("lags", TAPS),
            self.weight("differenced", self.groups),
            self.weight("kernels", self.groups, TAPS * read, KERNELS),
            self.weight("biases", *by_bias),
            positions("channels", read) if read < self.shape.channels else None,
            self.weight("gates", *by_bias) if self.gated else None,
            self.weight("peak_gains", self.groups, KERNELS) if self.gated else None,
        )
        heads, classes = len(self.times), self.shape.classes
        self.heads = (
            self.weight("centres", heads, 2 * self.ppvs),
            self.weight("weights", heads, FEATURES_PER_PPV * self.ppvs, classes),
            self.weight("intercepts", heads, classes),
        )

    def __call__(
        self, x: Float[Array, "time cases channels"]
    ) -> Float[Array, "time cases classes"]:
        bank, heads, (time, cases, _) = self.bank, self.heads, x.shape
        x, lengths = x.swapaxes(0, 1), jnp.full(cases, time)

        @jax.checkpoint
        def add_segment(totals: Totals, segment: Segment) -> tuple[Totals, Array]:
            totals = advance(bank, totals, x, lengths, segment, self.longest_segment)
            return totals, _read_out(heads, segment.head, totals)

        reached = [segment for segment in self.segments if self.times[segment.head] <= time]
        segments = Segment(*map(np.array, zip(*reached, strict=True)))
        logits = lax.scan(add_segment, self.blank_totals(cases), segments)[1]
        logits = logits[np.isin(segments.stop, self.times)]
        return jax.vmap(lambda seen: logits[period(self.times, seen)])(jnp.arange(1, time + 1))

    def truncated(
        self, x: Float[Array, "time cases channels"], lengths: Int[Array, " cases"]
    ) -> Float[Array, "cases classes"]:
        bank, head, time = self.bank, period(self.times, lengths), jnp.arange(len(x))
        increments = jax.tree.map(
            lambda a: a.swapaxes(0, 1), increments_at(bank, x.swapaxes(0, 1), time[:, None])
        )
        used = (time[:, None] < jnp.asarray(self.times)[head][None])[..., None]

        def add(totals: Totals, now: tuple[Increments, Array, Array]) -> tuple[Totals, None]:
            new = totals.add(bank, now[0], jnp.ones_like(totals.plain_weight), now[1])
            return jax.tree.map(lambda a, b: jnp.where(now[2], a, b), new, totals), None

        each = increments, self._recency_of(time), used
        totals = lax.scan(add, self.blank_totals(x.shape[1]), each)[0]
        one_by_one = jax.tree.map(lambda total: total[:, None], totals)
        return jax.vmap(_read_out, (None, 0, 0))(self.heads, head, one_by_one)[:, 0]

    def step(
        self, state: RocketState, sample: Float[Array, "cases channels"], time: Int[Array, " cases"]
    ) -> tuple[RocketState, Float[Array, "cases classes"]]:
        bank, heads, cases = self.bank, self.heads, len(time)
        samples = state.samples.at[jnp.arange(cases), time].set(sample)
        increments = jax.tree.map(
            lambda a: unfused(a[:, 0]), increments_at(bank, samples, time[None])
        )
        weight = self._recency_of(time)[:, None]
        totals = state.totals.add(bank, increments, jnp.ones_like(weight), weight)
        head = period(self.times, time + 1)

        def read_one_head(work: tuple[Array, Array]) -> tuple[Array, Array]:
            """Apply the first due stream's head to every stream that is due for that head."""
            due, logits = work
            chosen = head[due.argmax()]
            served = due & (head == chosen)
            fresh = _read_out(heads, chosen, totals)
            return due & ~served, jnp.where(served[:, None], fresh, logits)

        due = jnp.asarray(self.times)[head] == time + 1
        # This is for ONNX export, where a loop would copy the weights at every call.
        if cases == 1:
            logits = read_one_head((due, state.logits))[1]
        else:
            # Without the `cond`, the compiler would hoist the features out of the loop and compute
            # them at every sample, even when no stream is at a checkpoint.
            loop = partial(lax.while_loop, lambda work: work[0].any(), read_one_head)
            logits = lax.cond(due.any(), loop, lambda work: work, (due, state.logits))[1]
        return RocketState(samples, totals, logits), logits

    @nn.nowrap
    def start(self, cases: int) -> RocketState:
        samples = jnp.zeros((cases, self.shape.horizon, self.shape.channels), jnp.float32)
        logits = jnp.zeros((cases, self.shape.classes), jnp.float32)
        return RocketState(samples, jax.tree.map(jnp.asarray, self.blank_totals(cases)), logits)

    @nn.nowrap
    def blank_totals(self, cases: int) -> Totals:
        return Totals.blank(cases, self.ppvs, self.gated * self.groups * KERNELS)

    def _recency_of(self, position: Array) -> Array:
        following = jnp.searchsorted(self.times, position + 1, method="compare_all")
        return jnp.asarray(recency(self.times, self.shape.horizon))[following]


def _read_out(heads: tuple[Array, ...], head: Array, totals: Totals) -> Array:
    centre, weights, intercept = (jnp.asarray(part)[head] for part in heads)
    return soften(head_features(totals, centre) @ weights + intercept[None])


def soften(logits: Any) -> Any:
    """Compress large gaps between logits (..., classes), keeping the order of the classes.

    A linear head is otherwise most confident about the most unusual series.
    """
    lead = logits.max(axis=-1, keepdims=True) - logits
    return -_SOFT_GAIN * _SOFT_LEAD * namespace(logits).log1p(lead / _SOFT_LEAD)
