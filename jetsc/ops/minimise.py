"""Small smooth fits: SciPy's L-BFGS on JAX's gradients."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
import scipy  # Its parts load on first use, and only fitting needs them.

_MOST_EVALUATIONS = 40
_TOLERANCE = 1e-6  # Of the loss, which float32 resolves little better.
_BLOCK = 4096  # Rows to a compiled call, so that data of any size share one program.


def most_probable(
    loss: Callable[..., jax.Array],
    rows: Sequence[np.ndarray],
    precision: np.ndarray,
    limits: tuple[float, float],
) -> np.ndarray:
    """The point within `limits` that minimises `loss(point, *rows)` under a Gaussian prior.

    The prior has mean zero and `precision` (size, size). `loss` must be a sum over the first axis
    of `rows`, to which rows of zeros add nothing.
    """
    padded = [np.pad(a, [(0, -len(a) % _BLOCK)] + [(0, 0)] * (a.ndim - 1)) for a in rows]
    starts = range(0, len(padded[0]), _BLOCK)
    blocks = jax.device_put([[np.float32(a[at : at + _BLOCK]) for a in padded] for at in starts])

    def objective(point: np.ndarray) -> tuple[float, np.ndarray]:
        parts = [_value_and_gradient(loss, np.float32(point), *block) for block in blocks]
        pull = precision @ point
        value, gradient = point @ pull / 2, pull
        for block_value, block_gradient in jax.device_get(parts):
            value, gradient = value + block_value, gradient + block_gradient
        return value, gradient

    options = {"maxfun": _MOST_EVALUATIONS, "ftol": _TOLERANCE}
    start, bounds = np.zeros(len(precision)), [limits] * len(precision)
    return scipy.optimize.minimize(objective, start, jac=True, bounds=bounds, options=options).x


@functools.partial(jax.jit, static_argnums=0)
def _value_and_gradient(loss: Callable[..., jax.Array], *arguments: Any) -> Any:
    with jax.default_matmul_precision("highest"):
        return jax.value_and_grad(loss)(*arguments)
