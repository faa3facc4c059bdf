"""Scanning NumPy arrays over time in blocks of one size, so that one compilation fits any data."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import lax

_CASES, _SAMPLES = 64, 64
_ACCELERATOR_CASES = 512  # An accelerator's launches cost the same for any number of cases.
_WIDE, _WIDE_CASES = 64, 8  # Samples of over 64 values go in blocks of only 8 cases.


def scan_in_blocks(
    start: Callable[..., Any], step: Callable[..., Any], params: Any, inputs: Any, state: Any = None
) -> tuple[Any, Any]:
    """Scan `step` over time, one padded block of cases and samples at a time.

    Args:
        start: Gives the initial state, as `start(params, cases)`.
        step: Gives the next state and an output, as `step(params, state, row)`. A row of zeros is
            padding, and must leave the state unchanged.
        params: A tree of arrays that is passed to both functions.
        inputs: A tree of NumPy arrays (time, cases, ...).
        state: A state to continue from, in place of `start`'s: a tree of arrays (cases, ...).

    Returns:
        The final state and the outputs (time, cases, ...), as NumPy arrays.
    """
    time, cases, *width = jax.tree.leaves(inputs)[0].shape
    usual = _CASES if jax.default_backend() == "cpu" else _ACCELERATOR_CASES
    size = _WIDE_CASES if math.prod(width) > _WIDE else usual
    params, states, outputs = jax.device_put(params), [], []
    for first in range(0, max(cases, 1), size):
        rows, blocks = slice(first, first + size), []
        carry = _start(start, size, params) if state is None else _block(state, (rows,), (size,))
        for sample in range(0, time, _SAMPLES):
            block = _block(inputs, (slice(sample, sample + _SAMPLES), rows), (_SAMPLES, size))
            carry, output = _scan(step, params, carry, block)
            blocks.append(output)
        states.append(carry)
        outputs.append(blocks)
    by_time = [join(blocks) for blocks in outputs]
    return (
        jax.tree.map(lambda leaf: leaf[:cases], join(states)),
        jax.tree.map(lambda leaf: leaf[:time, :cases], join(by_time, axis=1)),
    )


def join(trees: list[Any], axis: int = 0) -> Any:
    """Concatenate trees of arrays along `axis`, into one tree of NumPy arrays."""
    trees = jax.device_get(trees)
    if len(trees) == 1:
        return trees[0]
    return jax.tree.map(lambda *leaves: np.concatenate(leaves, axis), *trees)


def take(tree: Any, rows: Any) -> Any:
    """Index the first axis of every array in `tree` by `rows`."""
    return jax.tree.map(lambda leaf: leaf[rows], tree)


def _block(tree: Any, at: tuple[slice, ...], size: tuple[int, ...]) -> Any:
    def padded(part: np.ndarray) -> np.ndarray:
        block = np.zeros((*size, *part.shape[len(size) :]), part.dtype)
        block[tuple(map(slice, part.shape))] = part
        return block

    return jax.tree.map(padded, take(tree, at))


@functools.partial(jax.jit, static_argnums=(0, 1))
def _start(start: Callable[..., Any], cases: int, params: Any) -> Any:
    return start(params, cases)


@functools.partial(jax.jit, static_argnums=0)
def _scan(step: Callable[..., Any], params: Any, state: Any, inputs: Any) -> Any:
    return lax.scan(functools.partial(step, params), state, inputs)
