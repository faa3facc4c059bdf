"""CausalRocket as a network: running features, and a linear head at each checkpoint."""

from functools import partial
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jetsc.models.rocket.features import (
    LONGEST_LEG,
    Fired,
    Totals,
    advance,
    fire,
    recency,
    views,
)
from jetsc.models.rocket.kernels import BIASES, KERNELS, TAPS, Bank, channels_read
from jetsc.ops.fusion import unfused
from jetsc.series.namespace import namespace
from jetsc.series.times import period
from jetsc.training.network import Network, Weighted
from jetsc.training.padding import round_up

VIEWS = 3  # Features for each share.

_ROUND_LEGS = (2, 8, 16, 32, LONGEST_LEG)
_SOFT_LEAD = 6.0  # In logits: leads grow only with their logarithm past about this.
_SOFT_GAIN = 1.3  # Leaves a lead of middling size, about 4, as it was.


class RocketState(NamedTuple):
    samples: Array
    totals: Totals
    logits: Array


class Phase(NamedTuple):
    """Samples to add at once, with their weight, on the way to the checkpoint of a `head`."""

    start: Any
    stop: Any
    weight: Any
    head: Any


class RocketNetwork(Network, Weighted):
    """Between checkpoints, the last checkpoint's logits stand."""

    groups: int
    checkpoints: tuple[int, ...]
    gated: bool

    @property
    def times(self) -> np.ndarray:
        return np.array(self.checkpoints, np.int32)

    @property
    def output_times(self) -> np.ndarray:
        return self.times

    @property
    def shares(self) -> int:
        return self.groups * BIASES * KERNELS

    @property
    def channels_read(self) -> int:
        channels = self.shape.channels
        return channels_read(channels) if self.gated else channels

    @property
    def legs(self) -> list[Phase]:
        """From the first sample to the horizon."""
        starts = np.r_[0, self.times[:-1]]
        return [
            Phase(np.int32(at), np.int32(min(at + LONGEST_LEG, stop)), weight, head)
            for head, (start, stop, weight) in enumerate(
                zip(starts, self.times, recency(self.times, self.shape.horizon), strict=True)
            )
            for at in range(start, stop, LONGEST_LEG)
        ]

    @property
    def longest_leg(self) -> int:
        """In samples, rounded up so that data sets share programs."""
        return round_up(min(np.diff(self.times, prepend=0).max(), LONGEST_LEG), _ROUND_LEGS)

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
            self.weight("centres", heads, 2 * self.shares),
            self.weight("weights", heads, VIEWS * self.shares, classes),
            self.weight("intercepts", heads, classes),
        )

    def __call__(self, x: Array) -> Array:
        bank, heads, (time, cases, _) = self.bank, self.heads, x.shape
        x, lengths = x.swapaxes(0, 1), jnp.full(cases, time)

        @jax.checkpoint
        def take_leg(totals: Totals, leg: Phase) -> tuple[Totals, Array]:
            totals = advance(bank, totals, x, lengths, leg, self.longest_leg)
            return totals, _read_out(heads, leg.head, totals)

        reached = [leg for leg in self.legs if self.times[leg.head] <= time]
        legs = Phase(*map(np.array, zip(*reached, strict=True)))
        logits = lax.scan(take_leg, self.blank_totals(cases), legs)[1]
        logits = logits[np.isin(legs.stop, self.times)]
        return jax.vmap(lambda seen: logits[period(self.times, seen)])(jnp.arange(1, time + 1))

    def truncated(self, x: Array, lengths: Array) -> Array:
        bank, head, time = self.bank, period(self.times, lengths), jnp.arange(len(x))
        fired = jax.tree.map(
            lambda a: a.swapaxes(0, 1), fire(bank, x.swapaxes(0, 1), time[:, None])
        )
        used = (time[:, None] < jnp.asarray(self.times)[head][None])[..., None]

        def add(totals: Totals, now: tuple[Fired, Array, Array]) -> tuple[Totals, None]:
            new = totals.add(bank, now[0], jnp.ones_like(totals.plain_weight), now[1])
            return jax.tree.map(lambda a, b: jnp.where(now[2], a, b), new, totals), None

        each = fired, self._recency_of(time), used
        totals = lax.scan(add, self.blank_totals(x.shape[1]), each)[0]
        one_by_one = jax.tree.map(lambda total: total[:, None], totals)
        return jax.vmap(_read_out, (None, 0, 0))(self.heads, head, one_by_one)[:, 0]

    def step(self, state: RocketState, sample: Array, time: Array) -> tuple[RocketState, Array]:
        bank, heads, cases = self.bank, self.heads, len(time)
        samples = state.samples.at[jnp.arange(cases), time].set(sample)
        fired = jax.tree.map(lambda looks: unfused(looks[:, 0]), fire(bank, samples, time[None]))
        weight = self._recency_of(time)[:, None]
        totals = state.totals.add(bank, fired, jnp.ones_like(weight), weight)
        head = period(self.times, time + 1)

        def read_one_head(work: tuple[Array, Array]) -> tuple[Array, Array]:
            due, logits = work
            chosen = head[due.argmax()]
            served = due & (head == chosen)
            fresh = _read_out(heads, chosen, totals)
            return due & ~served, jnp.where(served[:, None], fresh, logits)

        due = jnp.asarray(self.times)[head] == time + 1
        if cases == 1:  # For export: an ONNX loop copies the weights at every call.
            logits = read_one_head((due, state.logits))[1]
        else:
            # The compiler lifts the features out of the loop, and would make them at every sample.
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
        return Totals.blank(cases, self.shares, self.gated * self.groups * KERNELS)

    def _recency_of(self, position: Array) -> Array:
        following = jnp.searchsorted(self.times, position + 1, method="compare_all")
        return jnp.asarray(recency(self.times, self.shape.horizon))[following]


def _read_out(heads: tuple[Array, ...], head: Array, totals: Totals) -> Array:
    centre, weights, intercept = (jnp.asarray(part)[head] for part in heads)
    return soften(views(totals, centre) @ weights + intercept[None])


def soften(logits: Any) -> Any:
    """Shrink large leads, in the same order: a linear head is surest of the oddest series."""
    lead = logits.max(axis=-1, keepdims=True) - logits
    return -_SOFT_GAIN * _SOFT_LEAD * namespace(logits).log1p(lead / _SOFT_LEAD)
