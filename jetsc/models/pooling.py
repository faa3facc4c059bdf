"""Non-overlapping max pooling along time, the first axis."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jetsc.models.fusion import stored
from jetsc.models.running import reached

_NOTHING = -1e30  # Loses every maximum.


def max_pool(windows: Array, lengths: Array) -> Array:
    """The maximum of each of (windows, size, cases, filters), over the positions in each series.

    A window wholly past a series' end gives its first value.
    """
    count, size = windows.shape[:2]
    if size == 1:
        return windows[:, 0]
    return _window_maximum(windows, reached(count * size, lengths).reshape(count, size, -1, 1))


def provisional_pool(z: Array, size: int) -> Array:
    """Pool (positions, samples, ...) to (positions / size, size * samples, ...).

    Each sample gets the larger of its own value and those that finished earlier in its window.
    """
    grouped = z.reshape(-1, size, *z.shape[1:])
    place = jnp.arange(size).reshape(1, size, 1, 1, 1)
    pooled = grouped
    for earlier in range(size - 1):
        finished = grouped[:, earlier, None, -1:]
        pooled = jnp.maximum(pooled, jnp.where(place > earlier, finished, _NOTHING))
    return pooled.reshape(len(grouped), -1, *z.shape[2:])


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
    return maximum, (stored(winner), positions)


def _credit_winners(saved: tuple[Array, Array], gradient: Array) -> tuple[Array, None]:
    winner, positions = saved
    is_winner = winner[:, None] == positions[None, :, None, None]
    return jnp.where(is_winner, stored(gradient)[:, None], 0), None


_window_maximum.defvjp(_remember_winners, _credit_winners)
