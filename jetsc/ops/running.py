"""Reductions and windows along the first axis, which is usually time."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

Operator = Callable[[Array, Array], Array]


def accumulate(operator: Operator, x: Array) -> Array:
    """The cumulative fold of `operator` along the first axis of `x`, starting from zero."""

    def in_order(x: Array) -> Array:
        def fold(total: Array, row: Array) -> tuple[Array, Array]:
            return (operator(total, row),) * 2

        return lax.scan(fold, jnp.zeros_like(x[0]), x)[1]

    def in_parallel(x: Array) -> Array:
        return lax.associative_scan(operator, x.at[0].set(operator(jnp.zeros_like(x[0]), x[0])))

    # On a CPU a loop is ten times faster than `cummax`. On a GPU it would launch once a row.
    return lax.platform_dependent(x, cpu=in_order, default=in_parallel)


def sum_of(term: Callable[..., Any], *arrays: Array) -> Any:
    """Sum `term(*rows)`, an array or a tuple of arrays, over the first axis of `arrays`."""

    def in_order(*arrays: Array) -> Any:
        def add(total: Any, rows: tuple[Array, ...]) -> tuple[Any, None]:
            return jax.tree.map(jnp.add, total, term(*rows)), None

        zero = jax.tree.map(jnp.zeros_like, term(*(array[0] for array in arrays)))
        return lax.scan(add, zero, arrays)[0]

    def in_parallel(*arrays: Array) -> Any:
        return jax.tree.map(lambda terms: terms.sum(axis=0), jax.vmap(term)(*arrays))

    # On a CPU, XLA would store every term before summing, while a loop's total stays in the cache.
    return lax.platform_dependent(*arrays, cpu=in_order, default=in_parallel)


def delayed(x: Array) -> Array:
    """Shift `x` one position later along its first axis, with zeros in the first position."""
    return jnp.concatenate([jnp.zeros_like(x[:1]), x[:-1]])


def in_windows(x: Array, size: int) -> Array:
    """Cut `x` into windows (windows, size, ...), padding the last one with zeros."""
    padding = [(0, -len(x) % size)] + [(0, 0)] * (x.ndim - 1)
    return jnp.pad(x, padding).reshape(-1, size, *x.shape[1:])


def valid_mask(positions: int, lengths: Array) -> Array:
    """Whether each position lies within each series (positions, cases, 1)."""
    return (jnp.arange(positions)[:, None] < lengths[None, :])[..., None]
