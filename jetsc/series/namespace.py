"""Writing a formula once, for NumPy while fitting and for JAX while deciding."""

from typing import Any

import numpy as np


def namespace(*arrays: Any) -> Any:
    """`jax.numpy` if any of `arrays` is JAX's, else `numpy`."""
    own = (array.__array_namespace__() for array in arrays if hasattr(array, "__array_namespace__"))
    return next((library for library in own if library is not np), np)


def as_floats(values: Any) -> Any:
    """An array of its own library, in float32 or wider."""
    xp = namespace(values)
    array = xp.asarray(values)
    return array.astype(xp.promote_types(array.dtype, np.float32))
