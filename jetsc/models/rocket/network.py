"""CausalRocket as a network: running features, and a linear head at each checkpoint."""

from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jetsc.models.rocket.features import VIEWS, Totals, advance, recency, views
from jetsc.models.rocket.kernels import BIASES, KERNELS, TAPS, Bank, ramps, responses
from jetsc.ops.fusion import unfused
from jetsc.series.namespace import namespace
from jetsc.training.network import Network, Weighted

_SOFT_LEAD = 6.0  # In logits: leads grow only with their logarithm past about this.
_SOFT_GAIN = 1.3  # Leaves a lead of middling size, about 4, as it was.
_PADDING_COST = 64  # Memory hardly grows with length, but a padding row costs a whole pass.


class RocketState(NamedTuple):
    samples: Array
    totals: Totals
    logits: Array


class RocketNetwork(Network, Weighted):
    """Between checkpoints, the last checkpoint's logits stand."""

    groups: int
    checkpoints: tuple[int, ...]

    @property
    def times(self) -> np.ndarray:
        return np.array(self.checkpoints, np.int32)

    @property
    def shares(self) -> int:
        return self.groups * BIASES * KERNELS

    def setup(self) -> None:
        self.bank = Bank(
            self.param("lags", nn.initializers.zeros, (self.groups, TAPS), jnp.int32),
            self.weight("differenced", self.groups),
            self.weight("kernels", self.groups, TAPS * self.shape.channels, KERNELS),
            self.weight("biases", self.groups, BIASES, KERNELS),
        )
        heads, classes = len(self.times), self.shape.classes
        self.heads = (
            self.weight("centres", heads, 2 * self.shares),
            self.weight("weights", heads, VIEWS * self.shares, classes),
            self.weight("intercepts", heads, classes),
        )

    def __call__(self, x: Array) -> Array:
        bank, heads, horizon = self.bank, self.heads, self.shape.horizon
        time, cases, _ = x.shape
        x, lengths = x.swapaxes(0, 1), jnp.full(cases, time)
        longest_leg = int(np.diff(self.times, prepend=0).max())

        def to_checkpoint(totals: Totals, leg: Any) -> tuple[Totals, Array]:
            head, start, stop = leg
            weight = recency(stop, horizon)
            totals = advance(bank, totals, x, lengths, start, stop, weight, longest_leg)
            return totals, _read_out(heads, head, totals)

        stops = self.times[self.times <= time]
        legs = (jnp.arange(len(stops)), jnp.asarray(np.r_[0, stops[:-1]], stops.dtype), stops)
        logits = lax.scan(to_checkpoint, Totals.blank(cases, self.shares), legs)[1]
        return jax.vmap(lambda seen: logits[self._latest_head(seen)])(jnp.arange(1, time + 1))

    def truncated(self, x: Array, lengths: Array) -> Array:
        time = jnp.arange(len(x))
        outputs = responses(self.bank, x.swapaxes(0, 1), time[:, None])
        above = jax.vmap(ramps, (None, 1))(self.bank, outputs).reshape(*x.shape[:2], -1)
        head = self._latest_head(lengths)
        used = (time[:, None] < jnp.asarray(self.times)[head][None])[..., None].astype(x.dtype)
        weight = used * self._recency_of(time)[:, None, None]
        totals = Totals(*(a.sum(axis=0) for a in (above * used, above * weight, used, weight)))
        one_by_one = jax.tree.map(lambda total: total[:, None], totals)
        return jax.vmap(_read_out, (None, 0, 0))(self.heads, head, one_by_one)[:, 0]

    def step(self, state: RocketState, sample: Array, time: Array) -> tuple[RocketState, Array]:
        bank, heads, cases = self.bank, self.heads, len(time)
        samples = state.samples.at[jnp.arange(cases), time].set(sample)
        outputs = responses(bank, samples, time[None])[:, 0]
        above = unfused(ramps(bank, outputs))
        weight = self._recency_of(time)[:, None]
        totals = state.totals.add(above.reshape(cases, -1), jnp.ones_like(weight), weight)
        head = self._latest_head(time + 1)

        def read_one_head(work: tuple[Array, Array]) -> tuple[Array, Array]:
            due, logits = work
            chosen = head[due.argmax()]
            served = due & (head == chosen)
            fresh = _read_out(heads, chosen, totals)
            return due & ~served, jnp.where(served[:, None], fresh, logits)

        due = jnp.asarray(self.times)[head] == time + 1
        logits = lax.while_loop(lambda work: work[0].any(), read_one_head, (due, state.logits))[1]
        return RocketState(samples, totals, logits), logits

    @nn.nowrap
    def start(self, cases: int) -> RocketState:
        samples = jnp.zeros((cases, self.shape.horizon, self.shape.channels), jnp.float32)
        logits = jnp.zeros((cases, self.shape.classes), jnp.float32)
        return RocketState(samples, Totals.blank(cases, self.shares), logits)

    @nn.nowrap
    def floats_per_sample(self) -> int:
        return self.shape.channels + self.shape.classes + _PADDING_COST

    def _latest_head(self, seen: Array) -> Array:
        return jnp.searchsorted(self.times, seen, side="right", method="compare_all") - 1

    def _recency_of(self, position: Array) -> Array:
        following = jnp.searchsorted(self.times, position + 1, method="compare_all")
        return recency(jnp.asarray(self.times)[following], self.shape.horizon)


def _read_out(heads: tuple[Array, ...], head: Array, totals: Totals) -> Array:
    centre, weights, intercept = (jnp.asarray(part)[head] for part in heads)
    return soften(views(totals.shares(), centre) @ weights + intercept[None])


def soften(logits: Any) -> Any:
    """Shrink large leads, in the same order: a linear head is surest of the oddest series."""
    lead = logits.max(axis=-1, keepdims=True) - logits
    return -_SOFT_GAIN * _SOFT_LEAD * namespace(logits).log1p(lead / _SOFT_LEAD)
