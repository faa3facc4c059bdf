"""Small smooth fits: SciPy's L-BFGS on JAX's gradients."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from scipy import optimize

_MOST_EVALUATIONS = 40
_TOLERANCE = 1e-6  # Of the loss, which float32 resolves little better.
_FEWEST_ROWS = 4096


def minimise(
    loss: Callable[..., jax.Array], size: int, limits: tuple[float, float], *arrays: np.ndarray
) -> np.ndarray:
    """The point (size,) within `limits` that minimises `loss(point, *arrays)`, from zero."""
    data = jax.device_put(arrays)

    def objective(point: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = _value_and_gradient(loss, point.astype(np.float32), *data)
        return float(value), np.asarray(gradient, float)

    options = {"maxfun": _MOST_EVALUATIONS, "ftol": _TOLERANCE}
    start, bounds = np.zeros(size), [limits] * size
    return optimize.minimize(objective, start, jac=True, bounds=bounds, options=options).x


def padded_rows(*arrays: np.ndarray) -> list[np.ndarray]:
    """`arrays` with rows of zeros up to a power of two, so that like sizes share a compilation."""
    rows = len(arrays[0])
    more = max(_FEWEST_ROWS, 1 << (rows - 1).bit_length()) - rows
    return [np.pad(array, [(0, more)] + [(0, 0)] * (array.ndim - 1)) for array in arrays]


@functools.partial(jax.jit, static_argnums=0)
def _value_and_gradient(loss: Callable[..., jax.Array], *arguments: Any) -> Any:
    with jax.default_matmul_precision("highest"):
        return jax.value_and_grad(loss)(*arguments)
