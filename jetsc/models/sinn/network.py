"""The network of a SINN, which measures each prefix's distance from every prototype."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, Int

from jetsc.models.shepard import ShepardLayer
from jetsc.ops.distances import weighted_distances
from jetsc.ops.running import accumulate, in_windows, valid_mask
from jetsc.training.gradient_network import GradientNetwork, OptimiserMasks
from jetsc.training.network import TRUE_SIZES, HostInitialised, Shape, Variables
from jetsc.training.padding import round_up

_TRAINED_PREFIXES = 32  # Training scores this many prefixes of the padded horizon.
# The sizes to pad to. A whole fit costs less than its compilation, so they are few and far apart.
_HORIZONS = (32, 64, 128, 256, 512, 1024, 2048, 4096)
_NODES, _CLASSES = (64, 256), (16, 64)


class SINNNetwork(GradientNetwork, HostInitialised):
    """A SINN on every prefix of a series. `nodes` is the number of prototypes of all classes.

    The paper's metric neurons `|alpha * (w * x + b)|` are stored as `exp(log_scale) * |x -
    centre|`. Their sum is a weighted L1 distance, so a running sum over time gives the distance of
    every prefix. A stream's state is its distance from each node so far.
    """

    nodes: int

    @property
    def stride(self) -> int:
        return -(-round_up(self.shape.horizon, _HORIZONS) // _TRAINED_PREFIXES)

    def setup(self) -> None:
        size = (self.shape.horizon, self.shape.channels, self.nodes)
        self.centres = self.weight("centres", *size)
        self.log_scales = self.weight("log_scales", *size)
        self.shepard = ShepardLayer(self.nodes, self.shape.classes)

    def declare_variables(self) -> None:
        self.shepard.declare_variables()

    def __call__(
        self, x: Float[Array, "time cases channels"]
    ) -> Float[Array, "time cases classes"]:
        return jax.vmap(self._interpolate)(accumulate(jnp.add, self._metrics(x)))

    def truncated(
        self, x: Float[Array, "time cases channels"], lengths: Int[Array, " cases"]
    ) -> Float[Array, "cases classes"]:
        metrics = jnp.where(valid_mask(len(x), lengths), self._metrics(x), 0)
        return self._interpolate(metrics.sum(axis=0))

    def window_logits(
        self,
        x: Float[Array, "time cases channels"],
        lengths: Int[Array, " cases"],
        keep: Float[Array, "cases dropout_width"],
    ) -> Float[Array, "windows cases classes"]:
        return self._interpolate(accumulate(jnp.add, self._by_window(x, lengths)))

    def end_logits(
        self,
        x: Float[Array, "time cases channels"],
        lengths: Int[Array, " cases"],
        keep: Float[Array, "cases dropout_width"],
    ) -> Float[Array, "cases classes"]:
        return self._interpolate(self._by_window(x, lengths).sum(axis=0))

    def step(
        self,
        state: Float[Array, "cases nodes"],
        sample: Float[Array, "cases channels"],
        time: Int[Array, " cases"],
    ) -> tuple[Float[Array, "cases nodes"], Float[Array, "cases classes"]]:
        now = (jnp.asarray(values)[time] for values in (self.centres, self.log_scales))
        distances = state + _metric(sample, *now)
        return distances, self._interpolate(distances)

    @nn.nowrap
    def start(self, cases: int) -> Float[Array, "cases nodes"]:
        return jnp.zeros((cases, self.nodes), jnp.float32)

    @nn.nowrap
    def floats_per_sample(self) -> int:
        return self.nodes * (self.shape.channels + 3)

    @nn.nowrap
    def with_padding(self) -> "SINNNetwork":
        channels, horizon, classes = self.shape
        if horizon > _HORIZONS[-1]:
            return self
        shape = Shape(channels, round_up(horizon, _HORIZONS), round_up(classes, _CLASSES))
        return SINNNetwork(shape, round_up(self.nodes, _NODES))

    @nn.nowrap
    def true_sizes(self) -> dict[str, int]:
        return super().true_sizes() | {"nodes": self.nodes}

    @nn.nowrap
    def optimiser_masks(self, params: Variables) -> OptimiserMasks:
        """No parameter of a SINN is a linear map, so neither weight decay nor Muon applies."""
        nothing = jax.tree.map(lambda _: False, params)
        return OptimiserMasks(weight_decay=nothing, muon=nothing)

    def _interpolate(self, distances: Array) -> Array:
        return self.shepard(distances, self.variables.get(TRUE_SIZES))

    def _metrics(self, x: Array) -> Array:
        """What each sample adds to the distance from each node (time, cases, nodes)."""
        return _metric(x, self.centres[: len(x), None], self.log_scales[: len(x), None])

    def _by_window(self, x: Array, lengths: Array) -> Array:
        """`_metrics` summed over each window (windows, cases, nodes), up to each series' end."""

        def grouped(values: Array) -> Array:
            windows = in_windows(values, self.stride)
            return windows.reshape(len(windows), -1, values.shape[-1])

        valid = jnp.broadcast_to(valid_mask(len(x), lengths), x.shape).astype(x.dtype)
        series = (grouped(values.swapaxes(1, 2)) for values in (x, valid))
        nodes = (grouped(values[: len(x)]) for values in (self.centres, jnp.exp(self.log_scales)))
        return weighted_distances(*series, *nodes)


def _metric(sample: Array, centres: Array, log_scales: Array) -> Array:
    """Equation 3 summed over channels: from a sample (..., channels) to (..., nodes)."""
    return (jnp.exp(log_scales) * jnp.abs(sample[..., None] - centres)).sum(axis=-2)
