"""Helpers for code that runs on both NumPy arrays (when fitting) and JAX arrays (when compiled)."""

from typing import Any, TypeAlias

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

# A NumPy or a JAX array, named without importing JAX. In an annotation such as
# `Float[AnyArray, "cases time"]`, jaxtyping still checks the dtype and the shape.
AnyArray: TypeAlias = Any


def namespace(*arrays: object) -> Any:
    """Return the module `jax.numpy` if any of `arrays` is a JAX array, and otherwise `numpy`."""
    libraries = (a.__array_namespace__() for a in arrays if hasattr(a, "__array_namespace__"))
    return next((library for library in libraries if library is not np), np)


def as_floats(values: AnyArray | ArrayLike) -> Float[AnyArray, "..."]:
    """Convert to an array of float32 or wider. A JAX array stays a JAX array."""
    xp = namespace(values)
    array = xp.asarray(values)
    return array.astype(xp.promote_types(array.dtype, np.float32))
