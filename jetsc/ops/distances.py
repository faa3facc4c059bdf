"""Weighted L1 distances whose gradient stays in a CPU's cache.

`jax.grad` of the plain formula, which the tests compare with, writes out an array of every value,
case and node.
"""

import jax
import jax.numpy as jnp
from jax import Array

from jetsc.ops.running import sum_of


@jax.custom_vjp
def weighted_distances(x: Array, within: Array, centres: Array, scales: Array) -> Array:
    """Weighted L1 distances (windows, cases, nodes), with a gradient for the nodes alone.

    Series are (windows, values, cases) and nodes (windows, values, nodes).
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


weighted_distances.defvjp(
    lambda *arguments: (weighted_distances(*arguments), arguments), _node_gradients
)
