"""Ridge regression from a Gram matrix, with exact left-out scores. Pure JAX, with float32 sums.

A case is left out with the rest of its group.
"""

import itertools
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

PENALTIES = np.logspace(1, -3, 9, dtype=np.float32)  # For a mean square norm of about 1.

_INTERCEPT = 100.0  # The eigenvalue of a constant feature: too large to be penalised much.
_JITTER = 2e-6  # For each row: covers the rounding of float32, even where rows are equal.
_LEAST_PANEL, _LEAST_GRAM_PANEL, _MOST_PANELS = 256, 128, 8


class Cases(NamedTuple):
    """Rows to fit, some of them padding. Those that share a group must be among the last."""

    targets: Any  # (rows, classes) one-hot, or zeros for padding
    groups: Any  # (last rows,)


class Ridge(NamedTuple):
    """A new case's scores are its mean inner products with the rows, `@ dual + intercept`."""

    dual: Any  # (rows, classes)
    intercept: Any  # (classes,)
    fitted: Any  # (rows, classes): each case's scores
    left_out: Any  # (rows, classes): the same had its group been left out


@jax.jit
def inner_products(chunks: Sequence[Array], weight: Array, total: Array) -> tuple[Any, Array]:
    """The features in panels, and `total` plus `weight` times their products' lower triangle."""
    bounds = _panels(len(chunks), max(1, _LEAST_GRAM_PANEL // len(chunks[0])))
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
    """(classes, features): the `dual` solution's weights on the features in `panels`."""
    shares = jnp.split(dual, np.cumsum([len(panel) for panel in panels[:-1]], dtype=int))
    return sum(  # type: ignore[return-value]
        jnp.matmul(own.T, panel.astype(jnp.float32), precision="highest")
        for own, panel in zip(shares, panels, strict=True)
    )


@jax.jit
def submatrix(products: Array, rows: Array) -> Array:
    return products[rows][:, rows]


@jax.jit
def next_penalty(products: Array, previous: Array, cases: Cases) -> Array:
    """The place in PENALTIES, at or beside the `previous` one, with the least left-out error.

    The best penalty is a ratio of noise to signal. It changes slowly along a series, and little
    with the number of cases, so a few hundred can choose it.
    """

    def error(place: Array) -> Array:
        return jnp.square(_solve(products, place, cases).left_out - cases.targets).sum()

    places = jnp.clip(previous + jnp.arange(-1, 2, dtype=jnp.int32), 0, len(PENALTIES) - 1)
    # On a CPU, a batch of factorisations holds one of XLA's threads while it waits for others, so
    # as many fits at once as there are cores would wait for ever.
    errors = lax.platform_dependent(places, cpu=partial(lax.map, error), default=jax.vmap(error))
    return places[errors.argmin()]


def _solve(products: Array, penalty: Array, cases: Cases) -> Ridge:
    """From the rows' inner `products`, with the `penalty` at that place in PENALTIES."""
    real, rows, grouped = cases.targets.sum(axis=1), len(products), len(cases.groups)
    constant = _INTERCEPT / real.sum()  # What a constant feature adds to each product.
    gram = (products + constant) * real[:, None] * real[None]
    ridge = jnp.diag(gram) * (_JITTER * real.sum()) + jnp.asarray(PENALTIES)[penalty]
    factor = lax.linalg.cholesky(gram + jnp.diag(ridge), symmetrize_input=False)
    dual = jax.scipy.linalg.cho_solve((factor, True), cases.targets)

    def inverse_columns(first: int, count: int) -> Array:
        """Of the factor's inverse, from the diagonal down."""
        unit = jnp.eye(rows - first, count, dtype=jnp.float32)
        return jax.scipy.linalg.solve_triangular(factor[first:, first:], unit, lower=True)

    residuals = [
        dual[a:b] / jnp.square(inverse_columns(a, b - a)).sum(axis=0)[:, None]
        for a, b in _panels(rows - grouped, _LEAST_PANEL)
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


def _panels(rows: int, least: int) -> list[tuple[int, int]]:
    """Bands of a triangular matrix. Taking them in turn skips most of the other triangle."""
    count = min(-(-rows // least), _MOST_PANELS)
    return list(itertools.pairwise(np.linspace(0, rows, count + 1).astype(int).tolist()))
