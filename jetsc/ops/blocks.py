"""Scanning the host's arrays along time in blocks of one size, so one program serves any data."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import lax

_CASES, _SAMPLES = 64, 64
_ACCELERATOR_CASES = 512  # It launches the same kernels for each sample, however many cases.
_WIDE, _WIDE_CASES = 64, 8  # With more values to a sample, fewer cases fill a block.


def scan_in_blocks(
    start: Callable[..., Any], step: Callable[..., Any], own: Any, inputs: Any, state: Any = None
) -> tuple[Any, Any]:
    """`lax.scan` of `step(own, state, row)` over `inputs`, a tree of arrays (time, cases, ...).

    It goes on from `state`, a tree of arrays (cases, ...), or else from `start(own, cases)`. Rows
    of zeros, which are padding, must leave the state as it is.
    """
    time, cases, *width = jax.tree.leaves(inputs)[0].shape
    usual = _CASES if jax.default_backend() == "cpu" else _ACCELERATOR_CASES
    size = _WIDE_CASES if math.prod(width) > _WIDE else usual
    own, states, outputs = jax.device_put(own), [], []
    for first in range(0, max(cases, 1), size):
        rows, along = slice(first, first + size), []
        carry = _start(start, size, own) if state is None else _block(state, (rows,), (size,))
        for sample in range(0, time, _SAMPLES):
            block = _block(inputs, (slice(sample, sample + _SAMPLES), rows), (_SAMPLES, size))
            carry, output = _scan(step, own, carry, block)
            along.append(output)
        states.append(carry)
        outputs.append(along)
    by_time = [join(along) for along in outputs]
    return (
        jax.tree.map(lambda leaf: leaf[:cases], join(states)),
        jax.tree.map(lambda leaf: leaf[:time, :cases], join(by_time, axis=1)),
    )


def join(trees: list[Any], axis: int = 0) -> Any:
    """Trees of arrays as one, on the host."""
    trees = jax.device_get(trees)
    if len(trees) == 1:
        return trees[0]
    return jax.tree.map(lambda *leaves: np.concatenate(leaves, axis), *trees)


def take(tree: Any, rows: Any) -> Any:
    """Some rows of each array."""
    return jax.tree.map(lambda leaf: leaf[rows], tree)


def _block(tree: Any, at: tuple[slice, ...], size: tuple[int, ...]) -> Any:
    def padded(part: np.ndarray) -> np.ndarray:
        block = np.zeros((*size, *part.shape[len(size) :]), part.dtype)
        block[tuple(map(slice, part.shape))] = part
        return block

    return jax.tree.map(padded, take(tree, at))


@functools.partial(jax.jit, static_argnums=(0, 1))
def _start(start: Callable[..., Any], cases: int, own: Any) -> Any:
    return start(own, cases)


@functools.partial(jax.jit, static_argnums=0)
def _scan(step: Callable[..., Any], own: Any, state: Any, inputs: Any) -> Any:
    return lax.scan(functools.partial(step, own), state, inputs)
