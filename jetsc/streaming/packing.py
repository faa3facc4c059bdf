"""Many small arrays as one. A compiled call has a cost for each array, whatever its size."""

import math
from typing import Any, NamedTuple

import jax
import numpy as np

from jetsc.series.namespace import namespace

_SMALL = 16  # numbers a row
_WORDS = (np.float32, np.int32, np.bool_)


class Packing(NamedTuple):
    """Turns a tree of NumPy or JAX arrays (rows, ...) into a short list and back, bit for bit.

    The small leaves become the columns of one int32 matrix, which comes first.
    """

    structure: Any
    leaves: tuple[tuple[tuple[int, ...], np.dtype, int], ...]  # row shape, type, columns or 0

    @classmethod
    def of(cls, tree: Any) -> "Packing":
        """For trees like this one, with any number of rows."""
        leaves, structure = jax.tree.flatten(tree)
        sizes = (math.prod(leaf.shape[1:]) for leaf in leaves)
        described = (
            (leaf.shape[1:], leaf.dtype, size * (size <= _SMALL and leaf.dtype in _WORDS))
            for leaf, size in zip(leaves, sizes, strict=True)
        )
        return cls(structure, tuple(described))

    def pack(self, tree: Any) -> list[Any]:
        columns, large = [], []
        for leaf, (_, kind, width) in zip(jax.tree.leaves(tree), self.leaves, strict=True):
            if width:
                flat = leaf.reshape(len(leaf), width).astype(kind)
                columns.append(flat.astype(np.int32) if kind == np.bool_ else flat.view(np.int32))
            else:
                large.append(leaf)
        return [namespace(*columns).concatenate(columns, axis=1), *large]

    def unpack(self, arrays: list[Any]) -> Any:
        matrix, large, leaves, start = arrays[0], iter(arrays[1:]), [], 0
        for shape, kind, width in self.leaves:
            if width:
                words = matrix[:, start : (start := start + width)].reshape(len(matrix), *shape)
                leaves.append(words != 0 if kind == np.bool_ else words.view(kind))
            else:
                leaves.append(next(large))
        return self.structure.unflatten(leaves)
