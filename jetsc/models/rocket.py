"""CausalRocket: fixed dilated kernels, running shares above biases, and a head a checkpoint.

The kernels are MiniRocket's (Dempster, Schmidt and Webb 2021), made causal. Each comparison with a
bias is a steep ramp, not a step, so that rounding cannot make a stream and a batch disagree.
"""

import itertools
from dataclasses import dataclass
from types import ModuleType
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jetsc.models.base import Examples, Model, Network, Shape, Weighted
from jetsc.ops.fusion import stored
from jetsc.series.times import checkpoints

_TAPS = 9
_PATTERNS = np.array(
    [np.isin(range(_TAPS), high) * 3 - 1 for high in itertools.combinations(range(_TAPS), 3)]
).T  # (9, 84): three weights of 2 and six of -1.
_KERNELS = _PATTERNS.shape[1]
_BIASES = 2
_VIEWS = 3  # Of each share: over the whole prefix, over its end, and how unusual it is.
_DIFFERENCED_ONE_IN = 3
_MOST_MIXED_CHANNELS = 4
_BIAS_SAMPLES = 512
_RAMP_WIDTH = 0.02  # Of the kernel's interquartile range.
_BLOCK = 4
_SOFT_LEAD = 6.0


@dataclass(frozen=True, kw_only=True)
class CausalRocket(Model):
    """Thousands of fixed features and closed-form heads: accurate, and fitted in seconds.

    Attributes:
        features: Roughly how many features each head reads.
        times: The prefix lengths that get a head, besides the first sample and the horizon. By
            default, `fit` spreads them over the training series' lengths.
    """

    features: int = 9000
    times: tuple[int, ...] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_count("features")
        self._require(
            "times",
            lambda times: times is None or all(isinstance(t, int) and t > 0 for t in times),
            "whole numbers of samples, from 1",
        )

    def network(self, shape: Shape) -> "RocketNetwork":
        groups = max(1, round(self.features / (_VIEWS * _BIASES * _KERNELS)))
        asked = checkpoints(shape.horizon).tolist() if self.times is None else self.times
        times = {1, shape.horizon} | {time for time in asked if time < shape.horizon}
        return RocketNetwork(shape, groups, tuple(sorted(times)))


class Bank(NamedTuple):
    """Groups of 84 kernels that share a dilation, and read the series or its differences."""

    lags: Array  # (groups, taps)
    differenced: Array  # (groups,) 0 or 1
    kernels: Array  # (groups, taps * channels, kernels), in units of the ramp's width
    biases: Array  # (groups, biases, kernels)


class Totals(NamedTuple):
    """Sums (cases, shares) of the ramps so far, plain and by recency, and their weights."""

    plain: Array
    recent: Array
    plain_weight: Array
    recent_weight: Array

    @classmethod
    def blank(cls, cases: int, shares: int) -> "Totals":
        return cls(*(jnp.zeros((cases, width), jnp.float32) for width in (shares, shares, 1, 1)))

    def add(self, ramps: Array, count: Array, recency: Array) -> "Totals":
        terms = (ramps, ramps * recency, count, count * recency)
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


def soften(logits: Any, xp: ModuleType = jnp) -> Any:
    """Shrink large leads, in the same order: a linear head is surest of the oddest series."""
    return -1.3 * _SOFT_LEAD * xp.log1p((logits.max(axis=-1, keepdims=True) - logits) / _SOFT_LEAD)


def recency(checkpoint: Array, horizon: Array | int) -> Array:
    """The weight of the samples that lead up to `checkpoint`."""
    return (jnp.asarray(checkpoint, jnp.float32) / jnp.asarray(horizon, jnp.float32)) ** 3


def responses(bank: Bank, x: Array, time: Array) -> Array:
    """(groups, looks, cases, kernels): each kernel's output on `x` (cases, time, channels).

    `time` (looks, cases) or (looks, 1) holds the positions of the kernels' newest taps.
    """
    position = time[None, :, :, None] - bank.lags[:, None, None, :]
    case = jnp.arange(len(x))[None, None, :, None]
    taps, before = (x[case, jnp.clip(at, 0, x.shape[1] - 1)] for at in (position, position - 1))
    taps = taps - before * bank.differenced[:, None, None, None, None]
    taps = jnp.where(position[..., None] >= 0, taps, 0)
    outputs = taps.reshape(len(taps), -1, bank.kernels.shape[1]) @ bank.kernels
    return outputs.reshape(*taps.shape[:3], -1)


def _ramps(bank: Bank, outputs: Array) -> Array:
    """(groups, cases, kernels) -> (cases, groups, biases, kernels), from -1 to 1."""
    return jnp.clip(outputs.swapaxes(0, 1)[:, :, None] - bank.biases[None], -1, 1)


def advance(
    bank: Bank, totals: Totals, x: Array, lengths: Array, start: Array, stop: Array, weight: Array
) -> Totals:
    """Add samples `start` to `stop` of `x` (cases, time, channels), up to each series' end."""
    ends = jnp.clip(lengths, start, stop)

    def add_block(block: Array, total: Array) -> Array:
        time = start + block * _BLOCK + jnp.arange(_BLOCK)
        outputs = responses(bank, x, time[:, None])
        for look in range(_BLOCK):
            within = (time[look] < ends)[:, None, None, None]
            total += jnp.where(within, _ramps(bank, outputs[:, look]), 0)
        return total

    nothing = jnp.zeros((len(x), *bank.biases.shape), jnp.float32)
    ramps = lax.fori_loop(0, -((start - stop) // _BLOCK), add_block, nothing)
    count = (ends - start).astype(jnp.float32)[:, None]
    return totals.add(ramps.reshape(len(x), -1), count, weight)


def draw_bank(groups: int, examples: Examples, rng: np.random.Generator) -> Bank:
    """Dilations that span the horizon, with biases at quantiles of the kernels' outputs."""
    _, channels, horizon = examples.x.shape
    dilations = np.geomspace(1, max(1, (horizon - 1) / (_TAPS - 1)), groups).astype(np.int32)
    lags = dilations[:, None] * np.arange(_TAPS, dtype=np.int32)
    differenced = (np.arange(groups) % _DIFFERENCED_ONE_IN == 1).astype(np.float32)
    mixes = _channel_mixes((groups, _KERNELS, channels), rng)
    kernels = np.einsum("tk,gkc->gtck", _PATTERNS, mixes).reshape(groups, -1, _KERNELS)

    case = rng.integers(len(examples.x), size=_BIAS_SAMPLES)
    time = (rng.random(_BIAS_SAMPLES) ** 1.5 * examples.lengths[case]).astype(int)
    position = time[None, :, None] - lags[:, None, :]
    taps, before = (examples.x[case[:, None], :, at.clip(0)] for at in (position, position - 1))
    taps = (taps - before * differenced[:, None, None, None]) * (position >= 0)[..., None]
    outputs = np.sort(taps.reshape(groups, _BIAS_SAMPLES, -1) @ kernels, axis=1)

    levels = (np.arange(_BIASES)[:, None] + rng.random((groups, _BIASES, _KERNELS))) / _BIASES
    biases = np.take_along_axis(outputs, (levels * _BIAS_SAMPLES).astype(int), axis=1)
    quartiles = outputs[:, [_BIAS_SAMPLES // 4, 3 * _BIAS_SAMPLES // 4]]
    width = _RAMP_WIDTH * np.diff(quartiles, axis=1) + 1e-3 * np.abs(biases).max(1)[:, None] + 1e-4
    return Bank(lags, differenced, *((a / width).astype(np.float32) for a in (kernels, biases)))  # type: ignore[arg-type]


def _channel_mixes(shape: tuple[int, int, int], rng: np.random.Generator) -> np.ndarray:
    """For each kernel, signs on a few channels and zeros on the rest."""
    used = rng.integers(1, min(shape[-1], _MOST_MIXED_CHANNELS) + 1, size=(*shape[:-1], 1))
    return (rng.random(shape).argsort(axis=-1) < used) * rng.choice([-1.0, 1.0], size=shape)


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
        return self.groups * _BIASES * _KERNELS

    def setup(self) -> None:
        self.bank = Bank(
            self.param("lags", nn.initializers.zeros, (self.groups, _TAPS), jnp.int32),
            self.weight("differenced", self.groups),
            self.weight("kernels", self.groups, _TAPS * self.shape.channels, _KERNELS),
            self.weight("biases", self.groups, _BIASES, _KERNELS),
        )
        heads, classes = len(self.times), self.shape.classes
        self.heads = (
            self.weight("centres", heads, 2 * self.shares),
            self.weight("weights", heads, _VIEWS * self.shares, classes),
            self.weight("intercepts", heads, classes),
        )

    def __call__(self, x: Array) -> Array:
        bank, heads, horizon = self.bank, self.heads, self.shape.horizon
        time, cases, _ = x.shape
        x, lengths = x.swapaxes(0, 1), jnp.full(cases, time)

        def to_checkpoint(totals: Totals, leg: Any) -> tuple[Totals, Array]:
            head, start, stop = leg
            totals = advance(bank, totals, x, lengths, start, stop, recency(stop, horizon))
            return totals, _read_out(heads, head, totals)

        stops = self.times[self.times <= time]
        legs = (jnp.arange(len(stops)), jnp.asarray(np.r_[0, stops[:-1]], stops.dtype), stops)
        logits = lax.scan(to_checkpoint, Totals.blank(cases, self.shares), legs)[1]
        return jax.vmap(lambda seen: logits[self._latest_head(seen)])(jnp.arange(1, time + 1))

    def truncated(self, x: Array, lengths: Array) -> Array:
        time = jnp.arange(len(x))
        outputs = responses(self.bank, x.swapaxes(0, 1), time[:, None])
        ramps = jax.vmap(_ramps, (None, 1))(self.bank, outputs).reshape(*x.shape[:2], -1)
        head = self._latest_head(lengths)
        used = (time[:, None] < jnp.asarray(self.times)[head][None])[..., None].astype(x.dtype)
        weight = used * self._recency_of(time)[:, None, None]
        totals = Totals(*(a.sum(axis=0) for a in (ramps * used, ramps * weight, used, weight)))
        one_by_one = jax.tree.map(lambda total: total[:, None], totals)
        return jax.vmap(_read_out, (None, 0, 0))(self.heads, head, one_by_one)[:, 0]

    def step(self, state: RocketState, sample: Array, time: Array) -> tuple[RocketState, Array]:
        bank, heads, cases = self.bank, self.heads, len(time)
        samples = state.samples.at[jnp.arange(cases), time].set(sample)
        outputs = responses(bank, samples, time[None])[:, 0]
        ramps = stored(_ramps(bank, outputs))
        weight = self._recency_of(time)[:, None]
        totals = state.totals.add(ramps.reshape(cases, -1), jnp.ones_like(weight), weight)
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
        # Memory hardly grows with length, but a padding row costs a whole pass, so count 64 more.
        return self.shape.channels + self.shape.classes + 64

    def _latest_head(self, seen: Array) -> Array:
        return jnp.searchsorted(self.times, seen, side="right", method="compare_all") - 1

    def _recency_of(self, position: Array) -> Array:
        following = jnp.searchsorted(self.times, position + 1, method="compare_all")
        return recency(jnp.asarray(self.times)[following], self.shape.horizon)


def _read_out(heads: tuple[Array, ...], head: Array, totals: Totals) -> Array:
    centre, weights, intercept = (jnp.asarray(part)[head] for part in heads)
    return soften(views(totals.shares(), centre) @ weights + intercept[None])
