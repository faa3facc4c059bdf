"""The EA-ConvNet's heads, which turn features into logits with weights that vary over time.

A head has a set of weights at each of several times, its *knots*, and interpolates linearly between
them. A `phase` in [0, 1] says where a prefix's length falls between the first knot and the last.
Features arrive as a list of parts (cases, width), to avoid copying them into one array.
"""

import functools

import jax.numpy as jnp
from jax import Array

from jetsc.models.shepard import ShepardLayer
from jetsc.ops.fusion import unfused
from jetsc.training.network import HostInitialised


def _knot_weights(phase: Array, knots: int) -> Array:
    """The weights (..., knots) of linear interpolation at each `phase`."""
    positions = jnp.arange(knots, dtype=jnp.float32).reshape((1,) * phase.ndim + (knots,))
    return jnp.maximum(0, 1 - jnp.abs(phase[..., None] * (knots - 1) - positions))


class LinearHead(HostInitialised):
    """A linear layer whose weights and bias are interpolated between the knots."""

    features: int
    classes: int
    knots: int

    def setup(self) -> None:
        self.weights = self.weight("weights", self.features, self.knots, self.classes)
        self.bias = self.weight("bias", self.knots, self.classes)

    def __call__(self, parts: list[Array], phase: Array) -> Array:
        """Logits (cases, classes), with a phase for each case."""
        by_knot = jnp.tensordot(jnp.concatenate(parts, axis=-1), self.weights, 1) + self.bias[None]
        return (by_knot * _knot_weights(phase, self.knots)[..., None]).sum(axis=1)

    def at_time(self, parts: list[Array], phase: Array) -> Array:
        """Logits (cases, classes), with one scalar phase for all cases."""
        mix = _knot_weights(phase, self.knots)
        blocks = jnp.split(self.weights.reshape(self.features, -1), len(parts))
        products = map(jnp.matmul, map(unfused, parts), blocks)
        by_knot = functools.reduce(jnp.add, map(unfused, products))
        by_knot = by_knot.reshape(-1, self.knots, self.classes) + self.bias[None]
        return (by_knot * mix[None, :, None]).sum(axis=1)


class ShepardHead(HostInitialised):
    """A SINN on the features, with one node a class: future work in the SINN paper."""

    features: int
    classes: int
    knots: int

    def setup(self) -> None:
        self.centres = self.weight("centres", self.knots, self.classes, self.features)
        self.log_scales = self.weight("log_scales", self.classes, self.features)
        self.shepard = ShepardLayer(self.classes, self.classes)

    def declare_variables(self) -> None:
        self.shepard.declare_variables()

    def __call__(self, parts: list[Array], phase: Array) -> Array:
        """Logits (cases, classes), with a phase for each case (cases,) or one for all (1,)."""
        centres = jnp.tensordot(_knot_weights(phase, self.knots), self.centres, 1)
        offsets = jnp.concatenate(parts, axis=-1)[:, None] - centres
        return self.shepard((jnp.abs(offsets) * jnp.exp(self.log_scales)[None]).sum(axis=-1))

    def at_time(self, parts: list[Array], phase: Array) -> Array:
        return self(parts, phase[None])
