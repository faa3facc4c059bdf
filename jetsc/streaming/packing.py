"""Packing of many small arrays into one, since a compiled call has a fixed cost for each array."""

import math
from typing import Any, NamedTuple

import jax
import numpy as np

from jetsc.series.namespace import namespace

_MAX_PACKED_WIDTH = 16  # A leaf with more values in a row stays a separate array.
_PACKED_DTYPES = (np.float32, np.int32, np.bool_)


class Packing(NamedTuple):
    """A lossless conversion between a pytree of arrays (rows, ...) and a short list of arrays.

    The small leaves become columns of one int32 matrix, which is first in the list. The other
    leaves follow unchanged. The arrays may be NumPy's or JAX's.

    Attributes:
        structure: The pytree's structure.
        leaves: For each leaf, the shape of one row, the dtype, and its number of columns in the
            matrix, which is 0 if the leaf is not packed.
    """

    structure: Any
    leaves: tuple[tuple[tuple[int, ...], np.dtype, int], ...]

    @classmethod
    def of(cls, tree: Any) -> "Packing":
        """The packing for trees like this one, with any number of rows."""
        leaves, structure = jax.tree.flatten(tree)
        described = []
        for leaf in leaves:
            width = math.prod(leaf.shape[1:])
            is_packed = width <= _MAX_PACKED_WIDTH and leaf.dtype in _PACKED_DTYPES
            described.append((leaf.shape[1:], leaf.dtype, width if is_packed else 0))
        return cls(structure, tuple(described))

    def pack(self, tree: Any) -> list[Any]:
        columns, large = [], []
        for leaf, (_, dtype, width) in zip(jax.tree.leaves(tree), self.leaves, strict=True):
            if width:
                flat = leaf.reshape(len(leaf), width).astype(dtype)
                columns.append(flat.astype(np.int32) if dtype == np.bool_ else flat.view(np.int32))
            else:
                large.append(leaf)
        return [namespace(*columns).concatenate(columns, axis=1), *large]

    def unpack(self, arrays: list[Any]) -> Any:
        matrix, large, leaves, start = arrays[0], iter(arrays[1:]), [], 0
        for shape, dtype, width in self.leaves:
            if width:
                columns = matrix[:, start : (start := start + width)].reshape(len(matrix), *shape)
                leaves.append(columns != 0 if dtype == np.bool_ else columns.view(dtype))
            else:
                leaves.append(next(large))
        return self.structure.unflatten(leaves)
