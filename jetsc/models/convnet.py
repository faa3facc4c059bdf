"""Earliness-Aware Deep Convolutional Networks: the settings, and the network they describe."""

import math
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple, Self

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jetsc.models.base import Examples, GradientModel, Network, Shape, Variables
from jetsc.models.heads import LinearHead, ShepardHead
from jetsc.models.shepard import initial_shepard
from jetsc.models.trunk import FILTERS, Summary, Taps, Trunk, TrunkState
from jetsc.ops import convolution
from jetsc.ops.running import delayed

_KERNEL_SHARES = (0.03, 0.05, 0.10)
_MOST_TAPS = 96  # Without a cap, cost grows with the square of the length.
_SHORT_DEEP_TAPS = (3, 5, 9)
_DEEP_POSITIONS = 32


@dataclass(frozen=True, kw_only=True)
class EAConvNet(GradientModel):
    """Three convolutional branches, max-over-time and a softmax, trained on truncated series.

    The defaults are our recipe; `EAConvNet.paper()` is the printed one.

    Attributes:
        pool: The pooling factor; by default, one that leaves about 32 positions to the last layer.
        differences: Add each channel's first differences as an input.
        channel_norm: Scale each position's activations to unit root mean square.
        short_deep_kernels: Layers two and three have 3, 5 and 9 taps, not the first layer's.
        rich_features: Read each last filter's mean and newest value beside its maximum.
        knots: The head's weights are interpolated between this many times; 1 fixes them.
        head: "linear", or "sinn" for Shepard interpolation between one node a class.
        initialisation: "scaled" by each layer's inputs, or "uniform" on [-0.5, 0.5].
    """

    pool: int | None = None
    differences: bool = True
    channel_norm: bool = True
    short_deep_kernels: bool = True
    rich_features: bool = True
    knots: int = 4
    head: Literal["linear", "sinn"] = "linear"
    initialisation: Literal["scaled", "uniform"] = "scaled"
    dropout: float = 0.1
    weight_decay: float = 0.05
    learning_rate: float = 0.003
    label_smoothing: float = 0.05
    augment: float = 2.0

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_count("pool", optional=True)
        self._require_count("knots")
        self._require_choice("head", ("linear", "sinn"))
        self._require_choice("initialisation", ("scaled", "uniform"))

    @classmethod
    def paper(cls, **changes: Any) -> Self:
        """The recipe as printed. docs/papers.md lists the gaps that had to be filled."""
        printed = cls(
            pool=3,
            differences=False,
            channel_norm=False,
            short_deep_kernels=False,
            rich_features=False,
            knots=1,
            initialisation="uniform",
            truncation="drawn",
            dropout=0.4,
            weight_decay=1e-5,
            steps=3000,
            batch=50,
            optimiser="rmsprop",
            learning_rate=0.003,
            label_smoothing=0.0,
            augment=0.0,
            refit=False,
        )
        return replace(printed, **changes)

    def default_steps(self, cases: int) -> int:
        return int(np.clip(60 * round(math.sqrt(cases)), 400, 3000))

    def network(self, shape: Shape) -> "ConvNetwork":
        taps = [int(np.clip(round(s * shape.horizon), 2, _MOST_TAPS)) for s in _KERNEL_SHARES]
        deep_taps = _SHORT_DEEP_TAPS if self.short_deep_kernels else taps
        pool = self.pool or max(1, round(math.sqrt(shape.horizon / _DEEP_POSITIONS)))
        return ConvNetwork(
            shape,
            taps=(tuple(taps), tuple(deep_taps), tuple(deep_taps)),
            pool=min(pool, shape.horizon),
            differences=self.differences,
            channel_norm=self.channel_norm,
            rich_features=self.rich_features,
            knots=self.knots,
            shepard_head=self.head == "sinn",
        )

    def initial_variables(
        self, shape: Shape, examples: Examples, rng: np.random.Generator
    ) -> Variables:
        def draw(path: tuple[Any, ...], blank: np.ndarray) -> np.ndarray:
            name = path[-1].key
            if self.initialisation == "uniform":
                return rng.uniform(-0.5, 0.5, blank.shape).astype(np.float32)
            if name.startswith("kernel"):
                spread = math.sqrt(2 / blank[..., 0].size)
            else:
                spread = {"bias_0": 0.5, "centres": 0.3}.get(name, 0.0)
            return rng.normal(0, spread, blank.shape).astype(np.float32)

        blank = self.network(shape).blank_variables()
        variables = jax.tree_util.tree_map_with_path(draw, blank)
        if self.differences:
            variables["constants"]["difference_gain"] = _difference_gain(examples)
        if self.head == "sinn":
            variables["params"]["head"]["shepard"] = initial_shepard(shape.classes, 1)
        return variables


def _difference_gain(examples: Examples) -> np.ndarray:
    """(channels,): the gain that gives first differences unit root mean square."""
    squares = np.square(np.diff(examples.x, axis=-1)).sum(axis=(0, 2), dtype=np.float64)
    spread = np.sqrt(squares / max(1, (examples.lengths - 1).sum()))
    return (1 / np.where(spread > 1e-4, spread, 1)).astype(np.float32)


class ConvState(NamedTuple):
    previous: Array
    trunk: TrunkState


class ConvNetwork(Network):
    """`taps` holds each layer's three kernel sizes; the rest is as in `EAConvNet`."""

    taps: Taps
    pool: int
    differences: bool
    channel_norm: bool
    rich_features: bool
    knots: int
    shepard_head: bool

    @property
    def stride(self) -> int:
        return self.pool**2

    @property
    def droppable(self) -> int:
        return len(_KERNEL_SHARES) * FILTERS[-1]

    @property
    def inputs(self) -> int:
        return self.shape.channels * (1 + self.differences)

    def setup(self) -> None:
        self.trunk = Trunk(self.inputs, self.taps, self.pool, self.channel_norm)
        features = self.droppable * (3 if self.rich_features else 1)
        head = ShepardHead if self.shepard_head else LinearHead
        self.head = head(features, self.shape.classes, self.knots)
        if self.differences:
            self.gain = self.variable(
                "constants", "difference_gain", jnp.zeros, self.shape.channels, jnp.float32
            )

    def __call__(self, x: Array) -> Array:
        parts = self._features(self.trunk.every_prefix(self._series_inputs(x)))
        seen = jnp.arange(1, len(parts[0]) + 1)
        return jax.vmap(self.head.at_time)(parts, self._phase(seen))[: len(x)]

    def truncated(self, x: Array, lengths: Array) -> Array:
        summary = self.trunk.truncated(self._series_inputs(x), lengths, convolution.exact)
        return self.head(self._features(summary), self._phase(lengths))

    def windows(self, x: Array, lengths: Array, keep: Array) -> Array:
        parts = self._features(self.trunk.windows(self._series_inputs(x), lengths), keep)
        seen = jnp.arange(1, len(parts[0]) + 1) * self.stride
        return jax.vmap(self.head.at_time)(parts, self._phase(seen))

    def ends(self, x: Array, lengths: Array, keep: Array) -> Array:
        summary = self.trunk.truncated(self._series_inputs(x), lengths, convolution.trainable)
        return self.head(self._features(summary, keep), self._phase(lengths))

    def feature_maps(self, x: Array) -> list[Array]:
        """Each layer's activations (positions, cases, branches * filters) on whole series."""
        lengths = jnp.full(x.shape[1], len(x))
        layers = self.trunk.layers(self._series_inputs(x), lengths, convolution.exact)
        return [jnp.concatenate(branches, axis=-1) for branches in layers]

    def step(self, state: ConvState, sample: Array, time: Array) -> tuple[ConvState, Array]:
        inputs = self._inputs(sample, state.previous, (time > 0)[:, None])
        trunk, summary = self.trunk.step(state.trunk, inputs, time)
        return ConvState(sample, trunk), self.head(self._features(summary), self._phase(time + 1))

    @nn.nowrap
    def start(self, cases: int) -> ConvState:
        previous = jnp.zeros((cases, self.shape.channels), jnp.float32)
        return ConvState(previous, TrunkState.blank(cases, self.inputs, self.taps))

    @nn.nowrap
    def floats_per_sample(self) -> int:
        floats = 4 * self.droppable + self.inputs + self.knots * self.shape.classes
        padded = math.ceil(self.shape.horizon / self.stride) * self.stride
        return floats * padded // self.shape.horizon

    def _series_inputs(self, x: Array) -> Array:
        return self._inputs(x, delayed(x), (jnp.arange(len(x)) > 0)[:, None, None])

    def _inputs(self, x: Array, previous: Array, has_previous: Array) -> Array:
        if not self.differences:
            return x
        change = jnp.where(has_previous, x - previous, 0)
        return jnp.concatenate([x, change * jnp.broadcast_to(self.gain.value, x.shape)], axis=-1)

    def _features(self, summary: Summary, keep: Array | None = None) -> list[Array]:
        """The head's inputs, in parts of 288. Dropout is spatial: a filter goes at all times."""
        parts = list(summary) if self.rich_features else [summary.maximum]
        if keep is None:
            return parts
        return [part * jnp.broadcast_to(keep, part.shape) for part in parts]

    def _phase(self, seen: Array) -> Array:
        """Where `seen` samples fall between the head's knots, which are denser at the start."""
        return jnp.sqrt(jnp.minimum(seen.astype(jnp.float32) / self.shape.horizon, 1))
