"""Reductions and windows along the first axis, which is usually time."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

Operator = Callable[[Array, Array], Array]


def accumulate(operator: Operator, x: Array) -> Array:
    """`operator` folded over every prefix of `x`, from zero; the shape is unchanged."""

    def in_order(x: Array) -> Array:
        def fold(total: Array, row: Array) -> tuple[Array, Array]:
            return (operator(total, row),) * 2

        return lax.scan(fold, jnp.zeros_like(x[0]), x)[1]

    def in_parallel(x: Array) -> Array:
        return lax.associative_scan(operator, x.at[0].set(operator(jnp.zeros_like(x[0]), x[0])))

    # A loop is ten times faster than `cummax` on a CPU, and one launch a row on a GPU.
    return lax.platform_dependent(x, cpu=in_order, default=in_parallel)


def sum_of(term: Callable[..., Any], *arrays: Array) -> Any:
    """The sum of `term`, an array or a tuple of them, over the rows of `arrays`."""

    def in_order(*arrays: Array) -> Any:
        def add(total: Any, rows: tuple[Array, ...]) -> tuple[Any, None]:
            return jax.tree.map(jnp.add, total, term(*rows)), None

        zero = jax.tree.map(jnp.zeros_like, term(*(array[0] for array in arrays)))
        return lax.scan(add, zero, arrays)[0]

    def in_parallel(*arrays: Array) -> Any:
        return jax.tree.map(lambda terms: terms.sum(axis=0), jax.vmap(term)(*arrays))

    # On a CPU, XLA would write out every term first; a loop's total stays in the cache.
    return lax.platform_dependent(*arrays, cpu=in_order, default=in_parallel)


def delayed(x: Array) -> Array:
    """`x` one position later, so that each row sees only those before it."""
    return jnp.concatenate([jnp.zeros_like(x[:1]), x[:-1]])


def in_windows(x: Array, size: int) -> Array:
    """(windows, size, ...): `x` cut into windows, the last one padded with zeros."""
    padding = [(0, -len(x) % size)] + [(0, 0)] * (x.ndim - 1)
    return jnp.pad(x, padding).reshape(-1, size, *x.shape[1:])


def reached(positions: int, lengths: Array) -> Array:
    """(positions, cases, 1): whether each position lies within each series."""
    return (jnp.arange(positions)[:, None] < lengths[None, :])[..., None]
