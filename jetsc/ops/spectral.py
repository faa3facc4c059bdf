"""Causal convolution by overlap-save, with the Fourier transforms as real matrix products.

Time is measured from the middle of each block. The block's even part then has only cosine terms and
its odd part only sine terms, which halves the cost of the transforms. The frequencies are
half-integers, so there is no special case at zero or at the Nyquist frequency.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jetsc.ops.fusion import unfused

# The measured cost of an operation in each frequency's small matrix products, relative to one in
# the transforms' large products.
_PRODUCT_COST = 6


def spectral(x: Array, kernel: Array) -> Array:
    """Convolve `x` (time, cases, inputs) with a long `kernel` (taps, inputs, outputs).

    A transform spreads rounding errors from later samples to earlier ones, so this is used only in
    training.
    """
    time, cases, inputs = x.shape
    taps, _, outputs = kernel.shape
    history = taps // 2 * 2
    blocks, hop = _cheapest_blocks(time, history, inputs, outputs)
    half = (history + hop) // 2
    overlap = history if blocks > 1 else 0  # A single block has only zeros before it.
    cosines, sines = _fourier_basis(half, np.arange((overlap + hop) // 2) + 0.5)
    tap_cosines, tap_sines = _fourier_basis(half, np.arange(1 - taps, 1) + overlap // 2)

    def transform(waves: np.ndarray, values: Array, width: int) -> Array:
        return (waves @ values.reshape(len(values), -1)).reshape(half, -1, width)

    def invert(waves: np.ndarray, spectrum: Array) -> Array:
        halves = waves[:, : hop // 2].T / np.float32(half) @ spectrum.reshape(half, -1)
        return unfused(halves.reshape(hop // 2, blocks, -1))

    even, odd = _fold(x.reshape(time, -1), overlap, blocks, hop)
    by_cosine, by_sine = transform(cosines, even, inputs), transform(sines, odd, inputs)
    # Gauss's trick gives a complex product in three real products rather than four.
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
    """The number of blocks, and the even number of new samples in each, that costs least.

    Short blocks are cheap to transform, but more of their samples are overlap.
    """

    def cost(choice: tuple[int, int]) -> float:
        blocks, hop = choice
        read = hop + (history if blocks > 1 else 0)
        each_frequency = read * inputs + hop * outputs + _PRODUCT_COST * inputs * outputs
        return blocks * (history + hop) * each_frequency

    most = max(1, time // max(history, 1))  # A block's overlap must fit within the previous block.
    return min(((n, -(-time // (2 * n)) * 2) for n in range(1, most + 1)), key=cost)


def _fourier_basis(frequencies: int, times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Cosines and sines (frequencies, times), for blocks of `2 * frequencies` samples."""
    angles = np.pi * np.outer(np.arange(frequencies) + 0.5, times) / frequencies
    return np.cos(angles).astype(np.float32), np.sin(angles).astype(np.float32)
