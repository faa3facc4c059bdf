"""Several models that answer as one."""

from dataclasses import dataclass
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jetsc.models.base import Model, Network, Shape, Weighted
from jetsc.models.convnet import EAConvNet
from jetsc.models.rocket import CausalRocket


@dataclass(frozen=True)
class Ensemble(Model):
    """A weighted sum of its members' logits, with weights fitted on held-out series."""

    members: tuple[Model, ...] = (CausalRocket(), EAConvNet())

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require(
            "members",
            lambda members: len(members) > 0 and all(isinstance(m, Model) for m in members),
            "one or more models, such as (CausalRocket(), SINN())",
        )

    def network(self, shape: Shape) -> "EnsembleNetwork":
        return EnsembleNetwork(shape, tuple(member.network(shape) for member in self.members))

    def usual_sharpness(self, share_seen: np.ndarray) -> np.ndarray:
        # One overconfident member is enough to make the sum so.
        return np.min([member.usual_sharpness(share_seen) for member in self.members], axis=0)


class EnsembleNetwork(Network, Weighted):
    members: tuple[Network, ...]

    def setup(self) -> None:
        self.weights = self.weight("weights", len(self.members))

    def __call__(self, x: Array) -> Array:
        return self._combine([member(x) for member in self.members])

    def truncated(self, x: Array, lengths: Array) -> Array:
        return self._combine([member.truncated(x, lengths) for member in self.members])

    def step(self, state: tuple[Any, ...], sample: Array, time: Array) -> tuple[Any, Array]:
        pairs = zip(self.members, state, strict=True)
        states, logits = zip(*(m.step(own, sample, time) for m, own in pairs), strict=True)
        return states, self._combine(list(logits))

    @nn.nowrap
    def start(self, cases: int) -> tuple[Any, ...]:
        return tuple(member.start(cases) for member in self.members)

    @nn.nowrap
    def floats_per_sample(self) -> int:
        return max(member.floats_per_sample() for member in self.members)

    def _combine(self, logits: list[Array]) -> Array:
        terms = (w * jax.nn.log_softmax(own) for w, own in zip(self.weights, logits, strict=True))
        return sum(terms, jnp.zeros((), jnp.float32))
