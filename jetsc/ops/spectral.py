"""Causal convolution by overlap-save, with the Fourier transforms as real matrix products.

Time is measured from the middle of each block. Its even part then holds only cosines and its odd
part only sines, which halves the transforms. Half-integer frequencies need no special first or
last one.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jetsc.ops.fusion import unfused

_PRODUCT_COST = 6  # Measured: a frequency's small products against the transforms' large ones.


def spectral(x: Array, kernel: Array) -> Array:
    """`x` (time, cases, inputs) through `kernel` (taps, inputs, outputs): best with many taps.

    A transform spreads rounding error from later samples to earlier ones, so this only trains.
    """
    time, cases, inputs = x.shape
    taps, _, outputs = kernel.shape
    history = taps // 2 * 2
    blocks, hop = _cheapest_blocks(time, history, inputs, outputs)
    half = (history + hop) // 2
    overlap = history if blocks > 1 else 0  # A lone block's history is zeros, and need not be read.
    cosines, sines = _waves(half, np.arange((overlap + hop) // 2) + 0.5)
    tap_cosines, tap_sines = _waves(half, np.arange(1 - taps, 1) + overlap // 2)

    def transform(waves: np.ndarray, values: Array, width: int) -> Array:
        return (waves @ values.reshape(len(values), -1)).reshape(half, -1, width)

    def invert(waves: np.ndarray, spectrum: Array) -> Array:
        halves = waves[:, : hop // 2].T / np.float32(half) @ spectrum.reshape(half, -1)
        return unfused(halves.reshape(hop // 2, blocks, -1))

    even, odd = _fold(x.reshape(time, -1), overlap, blocks, hop)
    by_cosine, by_sine = transform(cosines, even, inputs), transform(sines, odd, inputs)
    # Gauss's complex product: three real ones, not four.
    shared = (by_cosine + by_sine) @ transform(tap_cosines, kernel, outputs)
    even = invert(cosines, shared + by_sine @ transform(tap_sines - tap_cosines, kernel, outputs))
    odd = invert(sines, shared + by_cosine @ transform(-tap_sines - tap_cosines, kernel, outputs))
    y = jnp.concatenate([(even - odd)[::-1], even + odd]).swapaxes(0, 1)
    return unfused(y).reshape(-1, cases, outputs)[:time]


def _fold(x: Array, overlap: int, blocks: int, hop: int) -> tuple[Array, Array]:
    """The even and odd parts (half a block, blocks, columns) of `x` (time, columns).

    Each block is `hop` new samples after the `overlap` before them.
    """
    padded = unfused(
        jnp.pad(x, ((hop, blocks * hop - len(x)), (0, 0))).reshape(blocks + 1, hop, -1)
    )
    pieces = jnp.concatenate([padded[:-1, hop - overlap :], padded[1:]], axis=1).swapaxes(0, 1)
    before, after = jnp.split(pieces, 2)
    return unfused(after + before[::-1]), unfused(after - before[::-1])


def _cheapest_blocks(time: int, history: int, inputs: int, outputs: int) -> tuple[int, int]:
    """How many blocks, and their even hop. Short ones transform cheaply, but repeat more."""

    def cost(choice: tuple[int, int]) -> float:
        blocks, hop = choice
        read = hop + (history if blocks > 1 else 0)
        each_frequency = read * inputs + hop * outputs + _PRODUCT_COST * inputs * outputs
        return blocks * (history + hop) * each_frequency

    most = max(1, time // max(history, 1))  # A block's history lies within the one before.
    return min(((n, -(-time // (2 * n)) * 2) for n in range(1, most + 1)), key=cost)


def _waves(frequencies: int, times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Cosines and sines (frequencies, times), for blocks of `2 * frequencies` samples."""
    angles = np.pi * np.outer(np.arange(frequencies) + 0.5, times) / frequencies
    return np.cos(angles).astype(np.float32), np.sin(angles).astype(np.float32)
