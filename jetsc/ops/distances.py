"""Weighted L1 distances from series to prototypes, with a gradient that needs little memory.

`jax.grad` of the plain formula would store an array (values, cases, nodes), which is too large for
a CPU's cache. The tests compare this gradient with that one.
"""

import jax
import jax.numpy as jnp
from jax import Array

from jetsc.ops.running import sum_of


@jax.custom_vjp
def weighted_distances(x: Array, valid: Array, centres: Array, scales: Array) -> Array:
    """Sum `scales * |x - centres|` over each window's values. Only the nodes get a gradient.

    Args:
        x: The series' values (windows, values, cases).
        valid: 1 for a value within its series and 0 past its end, shaped like `x`.
        centres: The prototypes, or nodes (windows, values, nodes).
        scales: Their weights, shaped like `centres`.

    Returns:
        Distances (windows, cases, nodes).
    """

    def of_one_value(x: Array, valid: Array, centres: Array, scales: Array) -> Array:
        return valid[..., None] * scales[:, None] * jnp.abs(x[..., None] - centres[:, None])

    return sum_of(of_one_value, *(part.swapaxes(0, 1) for part in (x, valid, centres, scales)))


def _node_gradients(saved: tuple[Array, ...], gradient: Array) -> tuple[Array | None, ...]:
    x, valid, centres, scales = saved

    def of_one_case(x: Array, valid: Array, gradient: Array) -> tuple[Array, Array]:
        offsets = x[..., None] - centres
        signed = valid[..., None] * jnp.where(offsets >= 0, gradient[:, None], -gradient[:, None])
        return signed, signed * offsets

    by_case = (x.transpose(2, 0, 1), valid.transpose(2, 0, 1), gradient.swapaxes(0, 1))
    by_offset, by_scale = sum_of(of_one_case, *by_case)
    return None, None, -scales * by_offset, by_scale


weighted_distances.defvjp(
    lambda *arguments: (weighted_distances(*arguments), arguments), _node_gradients
)
