"""Non-overlapping max pooling along time, the first axis."""

import functools

import jax
import jax.numpy as jnp
from jax import Array

from jetsc.models.running import in_windows, reached

_NOTHING = -1e30  # Loses every maximum.


def max_pool(z: Array, lengths: Array, size: int) -> Array:
    """The maximum of each window of (time, cases, filters), over the positions in each series.

    A window wholly past a series' end gives zero.
    """
    if size == 1:
        return z
    windows = in_windows(z, size)
    within = reached(len(windows) * size, lengths).reshape(len(windows), size, -1, 1)
    return _window_maximum(jnp.where(within, windows, jnp.where(within[:, :1], _NOTHING, 0)))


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
def _window_maximum(windows: Array) -> Array:
    """`windows.max(axis=1)`, whose gradient goes to the first winner without counting ties."""
    return functools.reduce(jnp.maximum, jnp.unstack(windows, axis=1))


def _remember_winners(windows: Array) -> tuple[Array, tuple[Array, Array]]:
    maximum = _window_maximum(windows)
    winner = jnp.zeros(maximum.shape, jnp.int32)
    for position in reversed(range(windows.shape[1])):
        winner = jnp.where(windows[:, position] == maximum, position, winner)
    return maximum, (winner, jnp.arange(windows.shape[1], dtype=jnp.int32))


def _credit_winners(saved: tuple[Array, Array], gradient: Array) -> tuple[Array]:
    winner, positions = saved
    return (jnp.where(winner[:, None] == positions[None, :, None, None], gradient[:, None], 0),)


_window_maximum.defvjp(_remember_winners, _credit_winners)
