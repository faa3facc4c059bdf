"""Causal convolution over time-major arrays, in the form that suits each shape and platform.

Every form computes `y[t] = sum_j x[t - taps + 1 + j] @ kernel[j]`, with zeros before the start:
`x` is (time, cases, inputs), `kernel` is (taps, inputs, outputs), and its last tap is the newest.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

_MOST_DIRECT_INPUTS = 4
_MOST_DIRECT_TAPS = 11
_BLOCK_IN_KERNELS = 4


def exact(x: Array, kernel: Array) -> Array:
    """The form to decide with: no output is touched, even by rounding, by a later sample."""
    return lax.platform_dependent(x, kernel, cpu=direct, default=native)


def trainable(x: Array, kernel: Array) -> Array:
    """The form with the fastest gradient."""
    if x.shape[-1] <= _MOST_DIRECT_INPUTS or len(kernel) <= _MOST_DIRECT_TAPS:
        return exact(x, kernel)
    return lax.platform_dependent(x, kernel, cpu=spectral, default=native)


def native(x: Array, kernel: Array) -> Array:
    """XLA's own convolution and gradient, which is cuDNN on a GPU."""
    return lax.conv_general_dilated(
        x, kernel, (1,), [(len(kernel) - 1, 0)], dimension_numbers=("WNC", "WIO", "WNC")
    )


def _as_image(x: Array, kernel: Array, padding: tuple[int, int]) -> Array:
    """Time and cases as the rows and columns of one image, so that nothing is transposed."""
    layout = ("NHWC", "HWIO", "NHWC")
    return lax.conv_general_dilated(
        x[None], kernel[:, None], (1, 1), [padding, (0, 0)], dimension_numbers=layout
    )[0]


@jax.custom_vjp
def direct(x: Array, kernel: Array) -> Array:
    """`native`, with both gradients spelled in the one layout that XLA's fast CPU kernel takes.

    XLA rewrites other layouts only outside loops; inside one they run 30 times slower.
    """
    return _as_image(x, kernel, (len(kernel) - 1, 0))


def _direct_gradients(saved: tuple[Array, Array], dy: Array) -> tuple[Array, Array]:
    x, kernel = saved
    history = len(kernel) - 1
    dx = _as_image(dy, kernel[::-1].swapaxes(1, 2), (0, history))
    dkernel = lax.conv_general_dilated(
        x.transpose(2, 0, 1), dy, (1,), [(history, 0)], dimension_numbers=("NWC", "WIO", "NWC")
    )
    return dx, dkernel.swapaxes(0, 1)


direct.defvjp(lambda x, kernel: (direct(x, kernel), (x, kernel)), _direct_gradients)


def spectral(x: Array, kernel: Array) -> Array:
    """Overlap-save, with the Fourier transforms as real matrix products: best with many taps.

    A transform spreads rounding error from later samples to earlier ones, so this only trains.
    """
    time, cases, inputs = x.shape
    taps, _, outputs = kernel.shape
    blocks = -(-time // max(128, _BLOCK_IN_KERNELS * taps))
    hop = -(-time // blocks)
    hop += (hop + taps - 1) % 2
    size = hop + taps - 1
    of_input, of_kernel, inverse = _fourier_matrices(size, taps)

    padded = jnp.pad(x, ((taps - 1, blocks * hop - time), (0, 0), (0, 0)))
    pieces = jnp.concatenate([padded[b * hop : b * hop + size] for b in range(blocks)], axis=1)
    spectrum = (of_input @ pieces.reshape(size, -1)).reshape(size // 2, -1, inputs)
    response = (of_kernel @ kernel.reshape(taps, -1)).reshape(2, size // 2, inputs, outputs)
    by_real, by_imaginary = ((spectrum @ part).reshape(size // 2, 2, -1) for part in response)
    product = by_real + by_imaginary[:, ::-1] * np.array([-1, 1], np.float32)[None, :, None]
    y = (inverse @ product.reshape(size, -1)).reshape(hop, blocks, cases, outputs)
    return y.swapaxes(0, 1).reshape(-1, cases, outputs)[:time]


@functools.cache
def _fourier_matrices(size: int, taps: int) -> tuple[np.ndarray, ...]:
    """The transform of a block, of a kernel, and back to the block's unwrapped outputs.

    Half-integer frequencies pair up exactly, so `size` real numbers hold a block's spectrum.
    """
    angle = 2 * np.pi * np.outer(np.arange(size // 2) + 0.5, np.arange(size)) / size
    basis = np.stack([np.cos(angle), -np.sin(angle)], axis=1)
    of_input = basis.reshape(size, size)
    of_kernel = basis.swapaxes(0, 1).reshape(size, size)[:, taps - 1 :: -1]
    inverse = of_input[:, taps - 1 :].T * 2 / size
    return tuple(matrix.astype(np.float32) for matrix in (of_input, of_kernel, inverse))
