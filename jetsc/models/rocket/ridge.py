"""Ridge regression in its dual form, from a Gram matrix, with exact leave-one-group-out scores.

It is pure JAX, and accumulates in float32. Triangular matrices are processed in bands of rows, or
*panels*, which skips most of the other triangle.
"""

import itertools
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

# These suit features whose mean square norm is about 1.
PENALTIES = np.logspace(1, -3, 9, dtype=np.float32)

# The intercept is a constant feature with this eigenvalue, so large that it is barely penalised.
_INTERCEPT = 100.0
_JITTER = 2e-6  # This much for each row is added to the diagonal, to cover float32's rounding.
_MIN_PANEL, _MIN_GRAM_PANEL, _MAX_PANELS = 256, 128, 8


class Cases(NamedTuple):
    """The rows to fit. Rows that share a group must be among the last `len(groups)`."""

    targets: Any  # (rows, classes) one-hot, or zeros for padding
    groups: Any  # (last rows,)


class Ridge(NamedTuple):
    """A solution. A new case's scores are `products @ dual + intercept`.

    Here `products` are its inner products with the rows, weighted as in the Gram matrix.
    """

    dual: Any  # (rows, classes)
    intercept: Any  # (classes,)
    fitted: Any  # (rows, classes): each case's scores
    left_out: Any  # (rows, classes): each case's scores, had its group been left out


@jax.jit
def inner_products(chunks: Sequence[Array], weight: Array, total: Array) -> tuple[Any, Array]:
    """Add `weight` times the features' Gram matrix to `total`, in the lower triangle only.

    `chunks` holds the features (rows, features) in equal pieces. Returns the features regrouped in
    panels, and the new total.
    """
    bounds = _panels(len(chunks), max(1, _MIN_GRAM_PANEL // len(chunks[0])))
    panels = [jnp.concatenate(chunks[first:last]) for first, last in bounds]
    tiles = [
        [
            _inner(left, right) if j <= i else jnp.zeros((len(left), len(right)), jnp.float32)
            for j, right in enumerate(panels)
        ]
        for i, left in enumerate(panels)
    ]
    return panels, total + weight * jnp.block(tiles)


@jax.jit
def primal_weights(panels: Sequence[Array], dual: Array) -> Array:
    """The weights (classes, features) of the `dual` solution, on the features in `panels`."""
    duals = jnp.split(dual, np.cumsum([len(panel) for panel in panels[:-1]], dtype=int))
    return sum(  # type: ignore[return-value]
        jnp.matmul(part.T, panel.astype(jnp.float32), precision="highest")
        for part, panel in zip(duals, panels, strict=True)
    )


@jax.jit
def submatrix(products: Array, rows: Array) -> Array:
    """The Gram matrix of only some `rows`."""
    return products[rows][:, rows]


@jax.jit
def next_penalty(products: Array, previous: Array, cases: Cases) -> Array:
    """The index in PENALTIES, within one of `previous`, with the least leave-one-out error.

    The best penalty is a ratio of noise to signal. It changes slowly from one checkpoint to the
    next, and little with the number of cases, so a few hundred cases are enough to choose it.
    """

    def error(index: Array) -> Array:
        return jnp.square(_solve(products, index, cases).left_out - cases.targets).sum()

    indices = jnp.clip(previous + jnp.arange(-1, 2, dtype=jnp.int32), 0, len(PENALTIES) - 1)
    # On a CPU, a batched factorisation blocks one of XLA's threads while it waits for others. With
    # as many concurrent fits as cores that would deadlock, so a CPU uses a loop.
    errors = lax.platform_dependent(indices, cpu=partial(lax.map, error), default=jax.vmap(error))
    return indices[errors.argmin()]


def _solve(products: Array, penalty: Array, cases: Cases) -> Ridge:
    """Solve the ridge for the Gram matrix `products`, with the penalty `PENALTIES[penalty]`."""
    real, rows, grouped = cases.targets.sum(axis=1), len(products), len(cases.groups)
    constant = _INTERCEPT / real.sum()  # What a constant feature adds to each product.
    gram = (products + constant) * real[:, None] * real[None]
    ridge = jnp.diag(gram) * (_JITTER * real.sum()) + jnp.asarray(PENALTIES)[penalty]
    factor = lax.linalg.cholesky(gram + jnp.diag(ridge), symmetrize_input=False)
    dual = jax.scipy.linalg.cho_solve((factor, True), cases.targets)

    def inverse_columns(first: int, count: int) -> Array:
        """`count` columns of the Cholesky factor's inverse, from row and column `first` on."""
        unit = jnp.eye(rows - first, count, dtype=jnp.float32)
        return jax.scipy.linalg.solve_triangular(factor[first:, first:], unit, lower=True)

    # A row's leave-one-out residual is its dual weight over its entry on the inverse's diagonal. A
    # group's residuals come from the group's block of the inverse.
    residuals = [
        dual[a:b] / jnp.square(inverse_columns(a, b - a)).sum(axis=0)[:, None]
        for a, b in _panels(rows - grouped, _MIN_PANEL)
    ]
    if grouped:
        corner = inverse_columns(rows - grouped, grouped)
        blocks = jnp.matmul(corner.T, corner, precision="highest")
        blocks *= cases.groups[:, None] == cases.groups[None]
        residuals.append(jax.scipy.linalg.solve(blocks, dual[-grouped:], assume_a="pos"))
    fitted, left_out = (cases.targets - e for e in (ridge[:, None] * dual, jnp.vstack(residuals)))
    return Ridge(dual, constant * dual.sum(axis=0), fitted, left_out)


solve = jax.jit(_solve)


def _inner(left: Array, right: Array) -> Array:
    return jnp.einsum("if,jf->ij", left, right, preferred_element_type=jnp.float32)


def _panels(rows: int, min_rows: int) -> list[tuple[int, int]]:
    """The (start, stop) of a few bands that cover `rows`, each of about `min_rows` rows or more."""
    count = min(-(-rows // min_rows), _MAX_PANELS)
    return list(itertools.pairwise(np.linspace(0, rows, count + 1).astype(int).tolist()))
