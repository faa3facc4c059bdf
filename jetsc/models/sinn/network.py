"""Shepard Interpolation Neural Networks, on every prefix of a series."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from jetsc.models.shepard import ShepardLayer
from jetsc.ops.distances import weighted_distances
from jetsc.ops.running import accumulate, in_windows, reached
from jetsc.training.network import TRUE_SIZES, Network, Shape, Weighted
from jetsc.training.padding import round_up

_TRAINED_PREFIXES = 32  # Of the round horizon.
# A whole fit costs less than its compilation, so the round sizes are few and far apart.
_HORIZONS = (32, 64, 128, 256, 512, 1024, 2048, 4096)
_NODES, _CLASSES = (64, 256), (16, 64)


class SINNNetwork(Network, Weighted):
    """Metric neurons `|alpha * (w * x + b)|`, held as `exp(log_scale) * |x - centre|`.

    Their sum is a weighted L1 distance, so its running sum is the distance of every prefix.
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

    def __call__(self, x: Array) -> Array:
        return jax.vmap(self._interpolate)(accumulate(jnp.add, self._metrics(x)))

    def truncated(self, x: Array, lengths: Array) -> Array:
        metrics = jnp.where(reached(len(x), lengths), self._metrics(x), 0)
        return self._interpolate(metrics.sum(axis=0))

    def windows(self, x: Array, lengths: Array, keep: Array) -> Array:
        return self._interpolate(accumulate(jnp.add, self._by_window(x, lengths)))

    def ends(self, x: Array, lengths: Array, keep: Array) -> Array:
        return self._interpolate(self._by_window(x, lengths).sum(axis=0))

    def step(self, state: Array, sample: Array, time: Array) -> tuple[Array, Array]:
        now = (jnp.asarray(values)[time] for values in (self.centres, self.log_scales))
        distances = state + _metric(sample, *now)
        return distances, self._interpolate(distances)

    @nn.nowrap
    def start(self, cases: int) -> Array:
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

    def _interpolate(self, distances: Array) -> Array:
        return self.shepard(distances, self.variables.get(TRUE_SIZES))

    def _metrics(self, x: Array) -> Array:
        """(time, cases, nodes): what each sample adds to its distance from each node."""
        return _metric(x, self.centres[: len(x), None], self.log_scales[: len(x), None])

    def _by_window(self, x: Array, lengths: Array) -> Array:
        """(windows, cases, nodes): `_metrics` summed over each window, up to each series' end."""

        def grouped(values: Array) -> Array:
            windows = in_windows(values, self.stride)
            return windows.reshape(len(windows), -1, values.shape[-1])

        within = jnp.broadcast_to(reached(len(x), lengths), x.shape).astype(x.dtype)
        series = (grouped(values.swapaxes(1, 2)) for values in (x, within))
        nodes = (grouped(values[: len(x)]) for values in (self.centres, jnp.exp(self.log_scales)))
        return weighted_distances(*series, *nodes)


def _metric(sample: Array, centres: Array, log_scales: Array) -> Array:
    """Equation 3 summed over channels: (..., channels) and (..., channels, nodes)."""
    return (jnp.exp(log_scales) * jnp.abs(sample[..., None] - centres)).sum(axis=-2)
