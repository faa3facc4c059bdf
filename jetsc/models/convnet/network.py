"""The EA-ConvNet as a network: a trunk of three branches, and a head that varies in time."""

import math
from typing import Any, ClassVar, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from jetsc.models.convnet.heads import LinearHead, ShepardHead
from jetsc.models.convnet.trunk import FILTERS, Summary, Taps, Trunk, TrunkState
from jetsc.ops import convolution
from jetsc.ops.running import delayed
from jetsc.training.network import TRUE_SIZES, Network, Shape
from jetsc.training.padding import round_up

_CLASSES = (16, 32, 48, 64)


class ConvState(NamedTuple):
    previous: Array
    trunk: TrunkState


class ConvNetwork(Network):
    """`taps` holds each layer's three kernel sizes; the rest is as in `EAConvNet`.

    With a `round_horizon`, it trains and scores padded to that length.
    """

    taps: Taps
    pool: int
    differences: bool
    channel_norm: bool
    rich_features: bool
    knots: int
    shepard_head: bool
    round_horizon: int | None

    # On a CPU, XLA's older code generator compiles this network twice as fast, to run as fast.
    compiler_options: ClassVar[dict[str, Any]] = (
        {"xla_cpu_use_fusion_emitters": False} if jax.__version_info__ < (0, 11) else {}
    )

    @property
    def stride(self) -> int:
        return self.pool**2

    @property
    def droppable(self) -> int:
        return len(self.taps[0]) * FILTERS[-1]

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

    def declare_variables(self) -> None:
        self.trunk.declare_variables()
        self.head.declare_variables()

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
        widths = zip(self.taps, (self.inputs, *FILTERS), strict=False)
        # An accelerator lays out the samples under every tap.
        floats += max(max(own) * width // self.pool**k for k, (own, width) in enumerate(widths))
        padded = math.ceil(self.shape.horizon / self.stride) * self.stride
        return floats * padded // self.shape.horizon

    @nn.nowrap
    def with_padding(self) -> "ConvNetwork":
        if self.round_horizon is None:
            return self
        channels, _, classes = self.shape
        classes = classes if self.shepard_head else round_up(classes, _CLASSES)
        return self.clone(shape=Shape(channels, self.round_horizon, classes))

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
        horizon = self.get_variable(TRUE_SIZES, "horizon", self.shape.horizon)
        return jnp.sqrt(jnp.minimum(seen.astype(jnp.float32) / horizon, 1))
