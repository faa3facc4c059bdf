"""The network of an EA-ConvNet: a trunk of three convolutional branches, and a head."""

import math
from typing import Any, ClassVar, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, Int

from jetsc.models.convnet.heads import LinearHead, ShepardHead
from jetsc.models.convnet.trunk import FILTERS, Summary, Taps, Trunk, TrunkState
from jetsc.ops import convolution
from jetsc.ops.running import delayed
from jetsc.training.gradient_network import GradientNetwork, OptimiserMasks
from jetsc.training.network import TRUE_SIZES, Shape, Variables
from jetsc.training.padding import round_up

_CLASSES = (16, 32, 48, 64)  # The numbers of classes to pad to.


class ConvState(NamedTuple):
    """A stream's state: its `previous` sample, for the first differences, and the trunk's."""

    previous: Array
    trunk: TrunkState


class ConvNetwork(GradientNetwork):
    """The EA-ConvNet on every prefix of a series.

    `taps` holds each layer's kernel size in each branch. If `round_horizon` is set, the network is
    padded to that length for training and scoring. The other fields are as in `EAConvNet`.
    """

    taps: Taps
    pool: int
    differences: bool
    channel_norm: bool
    rich_features: bool
    knots: int
    shepard_head: bool
    round_horizon: int | None

    # On a CPU, XLA's older code generator compiles this network in half the time, and the result
    # runs just as fast.
    compiler_options: ClassVar[dict[str, Any]] = (
        {"xla_cpu_use_fusion_emitters": False} if jax.__version_info__ < (0, 11) else {}
    )

    @property
    def stride(self) -> int:
        return self.pool**2

    @property
    def dropout_width(self) -> int:
        return len(self.taps[0]) * FILTERS[-1]

    @property
    def inputs(self) -> int:
        """The number of input channels to the trunk, with any first differences."""
        return self.shape.channels * (1 + self.differences)

    def setup(self) -> None:
        self.trunk = Trunk(self.inputs, self.taps, self.pool, self.channel_norm)
        features = self.dropout_width * (3 if self.rich_features else 1)
        head = ShepardHead if self.shepard_head else LinearHead
        self.head = head(features, self.shape.classes, self.knots)
        if self.differences:
            self.gain = self.variable(
                "constants", "difference_gain", jnp.zeros, self.shape.channels, jnp.float32
            )

    def declare_variables(self) -> None:
        self.trunk.declare_variables()
        self.head.declare_variables()

    def __call__(
        self, x: Float[Array, "time cases channels"]
    ) -> Float[Array, "time cases classes"]:
        parts = self._features(self.trunk.every_prefix(self._series_inputs(x)))
        seen = jnp.arange(1, len(parts[0]) + 1)
        return jax.vmap(self.head.at_time)(parts, self._phase(seen))[: len(x)]

    def truncated(
        self, x: Float[Array, "time cases channels"], lengths: Int[Array, " cases"]
    ) -> Float[Array, "cases classes"]:
        summary = self.trunk.truncated(self._series_inputs(x), lengths, convolution.exact)
        return self.head(self._features(summary), self._phase(lengths))

    def window_logits(
        self,
        x: Float[Array, "time cases channels"],
        lengths: Int[Array, " cases"],
        keep: Float[Array, "cases dropout_width"],
    ) -> Float[Array, "windows cases classes"]:
        parts = self._features(self.trunk.windows(self._series_inputs(x), lengths), keep)
        seen = jnp.arange(1, len(parts[0]) + 1) * self.stride
        return jax.vmap(self.head.at_time)(parts, self._phase(seen))

    def end_logits(
        self,
        x: Float[Array, "time cases channels"],
        lengths: Int[Array, " cases"],
        keep: Float[Array, "cases dropout_width"],
    ) -> Float[Array, "cases classes"]:
        summary = self.trunk.truncated(self._series_inputs(x), lengths, convolution.trainable)
        return self.head(self._features(summary, keep), self._phase(lengths))

    def feature_maps(
        self, x: Float[Array, "time cases channels"]
    ) -> list[Float[Array, "_positions cases _filters"]]:
        """Each layer's activations (positions, cases, branches * filters) on whole series."""
        lengths = jnp.full(x.shape[1], len(x))
        layers = self.trunk.layers(self._series_inputs(x), lengths, convolution.exact)
        return [jnp.concatenate(branches, axis=-1) for branches in layers]

    def step(
        self, state: ConvState, sample: Float[Array, "cases channels"], time: Int[Array, " cases"]
    ) -> tuple[ConvState, Float[Array, "cases classes"]]:
        inputs = self._inputs(sample, state.previous, (time > 0)[:, None])
        trunk, summary = self.trunk.step(state.trunk, inputs, time)
        return ConvState(sample, trunk), self.head(self._features(summary), self._phase(time + 1))

    @nn.nowrap
    def start(self, cases: int) -> ConvState:
        previous = jnp.zeros((cases, self.shape.channels), jnp.float32)
        return ConvState(previous, TrunkState.blank(cases, self.inputs, self.taps))

    @nn.nowrap
    def floats_per_sample(self) -> int:
        floats = 4 * self.dropout_width + self.inputs + self.knots * self.shape.classes
        widths = zip(self.taps, (self.inputs, *FILTERS), strict=False)
        # On an accelerator, a convolution stores the inputs under every tap (im2col).
        floats += max(max(taps) * width // self.pool**k for k, (taps, width) in enumerate(widths))
        padded = math.ceil(self.shape.horizon / self.stride) * self.stride
        return floats * padded // self.shape.horizon

    @nn.nowrap
    def with_padding(self) -> "ConvNetwork":
        if self.round_horizon is None:
            return self
        channels, _, classes = self.shape
        classes = classes if self.shepard_head else round_up(classes, _CLASSES)
        return self.clone(shape=Shape(channels, self.round_horizon, classes))

    @nn.nowrap
    def optimiser_masks(self, params: Variables) -> OptimiserMasks:
        """Muon updates the convolution kernels. They decay, as do a linear head's weights."""
        no_head = {"head": jax.tree.map(lambda _: False, params["head"])}
        kernels = super().optimiser_masks(params).muon | no_head
        head = no_head if self.shepard_head else {"head": {"weights": True, "bias": False}}
        return OptimiserMasks(weight_decay=kernels | head, muon=kernels)

    def _series_inputs(self, x: Array) -> Array:
        return self._inputs(x, delayed(x), (jnp.arange(len(x)) > 0)[:, None, None])

    def _inputs(self, x: Array, previous: Array, has_previous: Array) -> Array:
        if not self.differences:
            return x
        change = jnp.where(has_previous, x - previous, 0)
        return jnp.concatenate([x, change * jnp.broadcast_to(self.gain.value, x.shape)], axis=-1)

    def _features(self, summary: Summary, keep: Array | None = None) -> list[Array]:
        """The head's inputs, in parts. Dropout is spatial: it drops a filter at all times."""
        parts = list(summary) if self.rich_features else [summary.maximum]
        if keep is None:
            return parts
        return [part * jnp.broadcast_to(keep, part.shape) for part in parts]

    def _phase(self, seen: Array) -> Array:
        """Where a prefix of `seen` samples falls among the knots, which are denser early on."""
        horizon = self.get_variable(TRUE_SIZES, "horizon", self.shape.horizon)
        return jnp.sqrt(jnp.minimum(seen.astype(jnp.float32) / horizon, 1))
