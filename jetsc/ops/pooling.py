"""Non-overlapping max pooling along time, the first axis."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jetsc.ops.fusion import unfused
from jetsc.ops.running import valid_mask

# XLA recomputes a fused chain of maxima for each of its outputs, at a quadratic cost, so chains are
# broken at this length.
_MAX_FUSED_CHAIN = 8


def max_pool(windows: Array, lengths: Array) -> Array:
    """Pool (windows, size, cases, filters) over `size`, ignoring positions past `lengths`.

    A window that lies wholly past a series' end gives its first value.
    """
    count, size = windows.shape[:2]
    if size == 1:
        return windows[:, 0]
    return _window_maximum(windows, valid_mask(count * size, lengths).reshape(count, size, -1, 1))


def provisional_pool(windows: Array) -> Array:
    """The maximum so far in each pooling window, at every input sample.

    `windows` is (windows, size, samples, ...). Each of a window's `size` positions covers several
    samples of the series, and has its final value at the last of them. The result is (windows, size
    * samples, ...): at each sample, the maximum of its provisional value and the final values of
    the window's earlier positions.
    """
    pooled = [windows[:, 0]]
    for place in range(1, windows.shape[1]):
        latest = jnp.maximum(windows[:, place], pooled[-1][:, -1:])
        pooled.append(latest if place % _MAX_FUSED_CHAIN else unfused(latest))
    return unfused(jnp.concatenate(pooled, axis=1))


@jax.custom_vjp
def _window_maximum(windows: Array, valid: Array) -> Array:
    """The maximum over axis 1. In a tie, the whole gradient goes to the first position."""
    return _maximum_forward(windows, valid)[0]


def _maximum_forward(windows: Array, valid: Array) -> tuple[Array, tuple[Array, Array]]:
    positions = np.arange(windows.shape[1], dtype=np.min_scalar_type(windows.shape[1]))
    maximum = windows[:, 0]
    winner = jnp.zeros(maximum.shape, positions.dtype)
    for position in positions[1:]:
        wins = valid[:, position] & (windows[:, position] > maximum)
        maximum = lax.select(wins, windows[:, position], maximum)
        winner = lax.select(wins, jnp.full_like(winner, position), winner)
    return unfused(maximum), (unfused(winner), jnp.asarray(positions))


def _maximum_backward(saved: tuple[Array, Array], gradient: Array) -> tuple[Array, None]:
    winner, positions = saved
    is_winner = winner[:, None] == positions[None, :, None, None]
    return jnp.where(is_winner, unfused(gradient)[:, None], 0), None


_window_maximum.defvjp(_maximum_forward, _maximum_backward)
