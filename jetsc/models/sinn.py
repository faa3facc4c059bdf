"""Shepard Interpolation Neural Networks, on every prefix of a series."""

from dataclasses import dataclass, replace
from typing import Any, Self

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jetsc.models.base import Examples, GradientModel, Network, Shape, Variables, Weighted
from jetsc.models.shepard import ShepardLayer, class_centres, initial_shepard
from jetsc.ops.running import accumulate, in_windows, reached, sum_of

_NODE_CHOICES = (1, 4, 16)
_MOST_NODES = 256
_TRAINED_PREFIXES = 24


@dataclass(frozen=True, kw_only=True)
class SINN(GradientModel):
    """Learned prototypes, each with its own weighted distance. Small, quick and easy to read.

    Attributes:
        nodes: Prototypes for each class; by default 1, 4 or 16, whichever validates best.
    """

    nodes: int | None = None
    learning_rate: float = 0.02
    augment: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_count("nodes", optional=True)

    @classmethod
    def paper(cls, **changes: Any) -> Self:
        """As published: one node a class, trained on whole series with no augmentation."""
        return replace(cls(nodes=1, rho=None, augment=0.0), **changes)

    def default_steps(self, cases: int) -> int:
        return int(np.clip(30 * cases // self.batch, 400, 2000))

    def candidates(self, shape: Shape, codes: np.ndarray) -> list[Self]:
        most = max(1, min(len(codes), _MOST_NODES) // shape.classes)
        choices = [self.nodes] if self.nodes else sorted({min(n, most) for n in _NODE_CHOICES})
        (settled,) = super().candidates(shape, codes)
        return [replace(settled, nodes=nodes) for nodes in choices]

    def network(self, shape: Shape) -> "SINNNetwork":
        return SINNNetwork(shape, (self.nodes or 1) * shape.classes)

    def usual_sharpness(self, share_seen: np.ndarray) -> np.ndarray:
        # Only ratios of distances count, so the logits are as sure after one sample as after all.
        return np.minimum(1, 2 * share_seen)

    def initial_variables(
        self, shape: Shape, examples: Examples, rng: np.random.Generator
    ) -> Variables:
        count = self.nodes or 1
        points = examples.x.reshape(len(examples.x), -1)
        centres = class_centres(points, examples.codes, shape.classes, count, rng)
        centres = centres.reshape(-1, shape.channels, shape.horizon).transpose(2, 1, 0)
        shepard = initial_shepard(shape.classes, count)
        scales = np.zeros_like(centres)
        return {"params": {"centres": centres, "log_scales": scales, "shepard": shepard}}


class SINNNetwork(Network, Weighted):
    """Metric neurons `|alpha * (w * x + b)|`, held as `exp(log_scale) * |x - centre|`.

    Their sum is a weighted L1 distance, so its running sum is the distance of every prefix.
    """

    nodes: int
    droppable = 0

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
        return _distances(*series, *nodes)


@jax.custom_vjp
def _distances(x: Array, within: Array, centres: Array, scales: Array) -> Array:
    """Weighted L1 distances (windows, cases, nodes), with a gradient for the nodes alone.

    Series are (windows, values, cases) and nodes (windows, values, nodes). Neither direction holds
    an array of every value, case and node.
    """

    def of_one_value(x: Array, within: Array, centres: Array, scales: Array) -> Array:
        return within[..., None] * scales[:, None] * jnp.abs(x[..., None] - centres[:, None])

    return sum_of(of_one_value, *(part.swapaxes(0, 1) for part in (x, within, centres, scales)))


def _node_gradients(saved: tuple[Array, ...], gradient: Array) -> tuple[Array | None, ...]:
    x, within, centres, scales = saved

    def of_one_case(x: Array, within: Array, gradient: Array) -> tuple[Array, Array]:
        offsets = x[..., None] - centres
        signed = within[..., None] * jnp.where(offsets >= 0, gradient[:, None], -gradient[:, None])
        return signed, signed * offsets

    by_case = (x.transpose(2, 0, 1), within.transpose(2, 0, 1), gradient.swapaxes(0, 1))
    by_offset, by_scale = sum_of(of_one_case, *by_case)
    return None, None, -scales * by_offset, by_scale


_distances.defvjp(lambda *arguments: (_distances(*arguments), arguments), _node_gradients)


def _metric(sample: Array, centres: Array, log_scales: Array) -> Array:
    """Equation 3 summed over channels: (..., channels) and (..., channels, nodes)."""
    return (jnp.exp(log_scales) * jnp.abs(sample[..., None] - centres)).sum(axis=-2)
