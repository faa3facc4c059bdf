"""Ridge regression from a Gram matrix, with exact left-out scores. Pure JAX, in float32.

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
    """Scores are `features @ weights.T + intercept`."""

    weights: Any  # (classes, features)
    intercept: Any  # (classes,)
    left_out: Any  # (rows, classes): each case's scores had its group been left out


def gram_matrix(
    chunks: Sequence[Array], cases: Cases, picked: Array
) -> tuple[list[Array], Array, Array]:
    """The features in panels, their inner products' lower triangle, and that of `picked` rows."""
    real, size = cases.targets.sum(axis=1), len(chunks[0])
    bounds = _panels(len(chunks), max(1, _LEAST_GRAM_PANEL // size))
    panels = [jnp.concatenate(chunks[first:last]) for first, last in bounds]
    tiles = [
        [
            _inner(left, right) if j <= i else jnp.zeros((len(left), len(right)), jnp.float32)
            for j, right in enumerate(panels)
        ]
        for i, left in enumerate(panels)
    ]
    gram = (jnp.block(tiles) + _constant(cases)) * real[:, None] * real[None]
    return panels, gram, gram[picked][:, picked]


def next_penalty(gram: Array, previous: Array, cases: Cases) -> Array:
    """The place in PENALTIES, at or beside the `previous` one, with the least left-out error.

    The best penalty is a ratio of noise to signal. It changes slowly along a series, and little
    with the number of cases, so a few hundred can choose it.
    """

    def error(place: Array) -> Array:
        return jnp.square(_dual_and_residuals(gram, place, cases)[1]).sum()

    places = jnp.clip(previous + jnp.arange(-1, 2, dtype=jnp.int32), 0, len(PENALTIES) - 1)
    # On a CPU, a batch of factorisations holds one of XLA's threads while it waits for others, so
    # as many fits at once as there are cores would wait for ever.
    errors = lax.platform_dependent(places, cpu=partial(lax.map, error), default=jax.vmap(error))
    return places[errors.argmin()]


def solve_ridge(panels: list[Array], gram: Array, penalty: Array, cases: Cases) -> Ridge:
    """With the `penalty` at that place in PENALTIES."""
    dual, residuals = _dual_and_residuals(gram, penalty, cases)
    shares = jnp.split(dual, np.cumsum([len(panel) for panel in panels[:-1]], dtype=int))
    weights = sum(
        jnp.matmul(own.T, panel, precision="highest")
        for own, panel in zip(shares, panels, strict=True)
    )
    return Ridge(weights, _constant(cases) * dual.sum(axis=0), cases.targets - residuals)


def _dual_and_residuals(gram: Array, penalty: Array, cases: Cases) -> tuple[Array, Array]:
    """The dual solution, and each case's error had its group been left out."""
    rows, grouped = len(gram), len(cases.groups)
    ridge = jnp.diag(gram) * (_JITTER * rows) + jnp.asarray(PENALTIES)[penalty]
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
    return dual, jnp.concatenate(residuals)


def _constant(cases: Cases) -> Array:
    """What the constant feature adds to each inner product."""
    return _INTERCEPT / cases.targets.sum()


def _inner(left: Array, right: Array) -> Array:
    return jnp.einsum("if,jf->ij", left, right, precision="highest")


def _panels(rows: int, least: int) -> list[tuple[int, int]]:
    """Bands of a triangular matrix. Taking them in turn skips most of the other triangle."""
    count = min(-(-rows // least), _MOST_PANELS)
    return list(itertools.pairwise(np.linspace(0, rows, count + 1).astype(int).tolist()))
