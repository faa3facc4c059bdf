"""Shepard Interpolation Neural Networks, on every prefix of a series."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from jetsc.models.shepard import ShepardLayer
from jetsc.ops.distances import weighted_distances
from jetsc.ops.running import accumulate, in_windows, reached
from jetsc.training.network import Network, Weighted

_TRAINED_PREFIXES = 24


class SINNNetwork(Network, Weighted):
    """Metric neurons `|alpha * (w * x + b)|`, held as `exp(log_scale) * |x - centre|`.

    Their sum is a weighted L1 distance, so its running sum is the distance of every prefix.
    """

    nodes: int

    @property
    def stride(self) -> int:
        return -(-self.shape.horizon // _TRAINED_PREFIXES)

    def setup(self) -> None:
        size = (self.shape.horizon, self.shape.channels, self.nodes)
        self.centres = self.weight("centres", *size)
        self.log_scales = self.weight("log_scales", *size)
        self.shepard = ShepardLayer(self.nodes, self.shape.classes)

    def __call__(self, x: Array) -> Array:
        return jax.vmap(self.shepard)(accumulate(jnp.add, self._metrics(x)))

    def truncated(self, x: Array, lengths: Array) -> Array:
        return self.shepard(jnp.where(reached(len(x), lengths), self._metrics(x), 0).sum(axis=0))

    def windows(self, x: Array, lengths: Array, keep: Array) -> Array:
        return self.shepard(accumulate(jnp.add, self._by_window(x, lengths)))

    def ends(self, x: Array, lengths: Array, keep: Array) -> Array:
        return self.shepard(self._by_window(x, lengths).sum(axis=0))

    def step(self, state: Array, sample: Array, time: Array) -> tuple[Array, Array]:
        now = (jnp.asarray(values)[time] for values in (self.centres, self.log_scales))
        distances = state + _metric(sample, *now)
        return distances, self.shepard(distances)

    @nn.nowrap
    def start(self, cases: int) -> Array:
        return jnp.zeros((cases, self.nodes), jnp.float32)

    @nn.nowrap
    def floats_per_sample(self) -> int:
        return self.nodes * (self.shape.channels + 3)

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
