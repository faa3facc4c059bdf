"""Non-overlapping max pooling along time, the first axis."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jetsc.ops.fusion import unfused
from jetsc.ops.running import reached

_LONGEST_FUSED_CHAIN = 8  # Fused maxima each start over, at a cost that grows with the square.


def max_pool(windows: Array, lengths: Array) -> Array:
    """The maximum of each of (windows, size, cases, filters), over the positions in each series.

    A window wholly past a series' end gives its first value.
    """
    count, size = windows.shape[:2]
    if size == 1:
        return windows[:, 0]
    return _window_maximum(windows, reached(count * size, lengths).reshape(count, size, -1, 1))


def provisional_pool(windows: Array) -> Array:
    """Pool (windows, size, samples, ...) to (windows, size * samples, ...).

    Each sample gets the larger of its own value and those that finished earlier in its window.
    """
    pooled = [windows[:, 0]]
    for place in range(1, windows.shape[1]):
        latest = jnp.maximum(windows[:, place], pooled[-1][:, -1:])
        pooled.append(latest if place % _LONGEST_FUSED_CHAIN else unfused(latest))
    return unfused(jnp.concatenate(pooled, axis=1))


@jax.custom_vjp
def _window_maximum(windows: Array, within: Array) -> Array:
    """The maximum over axis 1, whose gradient goes to the first winner without counting ties."""
    return _remember_winners(windows, within)[0]


def _remember_winners(windows: Array, within: Array) -> tuple[Array, tuple[Array, Array]]:
    positions = np.arange(windows.shape[1], dtype=np.min_scalar_type(windows.shape[1]))
    maximum = windows[:, 0]
    winner = jnp.zeros(maximum.shape, positions.dtype)
    for position in positions[1:]:
        wins = within[:, position] & (windows[:, position] > maximum)
        maximum = lax.select(wins, windows[:, position], maximum)
        winner = lax.select(wins, jnp.full_like(winner, position), winner)
    return unfused(maximum), (unfused(winner), jnp.asarray(positions))


def _credit_winners(saved: tuple[Array, Array], gradient: Array) -> tuple[Array, None]:
    winner, positions = saved
    is_winner = winner[:, None] == positions[None, :, None, None]
    return jnp.where(is_winner, unfused(gradient)[:, None], 0), None


_window_maximum.defvjp(_remember_winners, _credit_winners)
