"""Maximum a posteriori fits of a few parameters, by SciPy's L-BFGS-B on JAX's gradients."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
import scipy  # SciPy loads its submodules on first use, so this import is cheap.

_MAX_EVALUATIONS = 40
_TOLERANCE = 1e-6  # The relative tolerance on the loss, which is near the precision of float32.
_BLOCK = 4096  # The rows in one compiled call, so that data of any size share a compilation.


def map_estimate(
    loss: Callable[..., jax.Array],
    rows: Sequence[np.ndarray],
    precision: np.ndarray,
    limits: tuple[float, float],
) -> np.ndarray:
    """Minimise a negative log likelihood plus a Gaussian prior of mean zero.

    Args:
        loss: The negative log likelihood, as `loss(point, *rows)`. It must be a sum over the rows,
            to which a row of zeros adds nothing.
        rows: The data: arrays with the same first axis.
        precision: The prior's precision matrix (size, size).
        limits: The lower and upper bound of every coordinate.

    Returns:
        The best point (size,).
    """
    padded = [np.pad(a, [(0, -len(a) % _BLOCK)] + [(0, 0)] * (a.ndim - 1)) for a in rows]
    starts = range(0, len(padded[0]), _BLOCK)
    blocks = jax.device_put([[np.float32(a[at : at + _BLOCK]) for a in padded] for at in starts])

    def objective(point: np.ndarray) -> tuple[float, np.ndarray]:
        parts = [_value_and_gradient(loss, np.float32(point), *block) for block in blocks]
        prior_gradient = precision @ point
        value, gradient = point @ prior_gradient / 2, prior_gradient
        for block_value, block_gradient in jax.device_get(parts):
            value, gradient = value + block_value, gradient + block_gradient
        return value, gradient

    options = {"maxfun": _MAX_EVALUATIONS, "ftol": _TOLERANCE}
    start, bounds = np.zeros(len(precision)), [limits] * len(precision)
    return scipy.optimize.minimize(objective, start, jac=True, bounds=bounds, options=options).x


@functools.partial(jax.jit, static_argnums=0)
def _value_and_gradient(loss: Callable[..., jax.Array], *arguments: Any) -> Any:
    with jax.default_matmul_precision("highest"):
        return jax.value_and_grad(loss)(*arguments)
