"""Shepard Interpolation Neural Networks, on every prefix of a series."""

from dataclasses import dataclass, replace
from typing import Any, Self

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jetsc.models.base import Examples, GradientModel, Network, Shape, Variables, Weighted
from jetsc.models.running import accumulate, in_windows, reached
from jetsc.models.shepard import ShepardLayer, class_centres, initial_shepard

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
        metrics = jnp.where(reached(len(x), lengths), self._metrics(x), 0)
        return self.shepard(accumulate(jnp.add, in_windows(metrics, self.stride).sum(axis=1)))

    def ends(self, x: Array, lengths: Array, keep: Array) -> Array:
        return self.truncated(x, lengths)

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


def _metric(sample: Array, centres: Array, log_scales: Array) -> Array:
    """Equation 3 summed over channels: (..., channels) and (..., channels, nodes)."""
    return (jnp.exp(log_scales) * jnp.abs(sample[..., None] - centres)).sum(axis=-2)
