"""Causal convolution over time-major arrays, in the form that suits each shape and platform.

Every form computes `y[t] = sum_j x[t - taps + 1 + j] @ kernel[j]`, with zeros before the start:
`x` is (time, cases, inputs), `kernel` is (taps, inputs, outputs), and its last tap is the newest.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jetsc.ops.fusion import unfused
from jetsc.ops.running import in_windows
from jetsc.ops.spectral import spectral

Convolve = Callable[[Array, Array], Array]

_FEW_INPUTS = 4
_MAX_DIRECT_TAPS = 8
# Below this product of taps, time and cases, a Fourier transform is not worth compiling.
_MAX_DIRECT_WORK = 12_000


def exact(x: Array, kernel: Array) -> Array:
    """The form for inference: no later sample affects an output, even by rounding."""
    return lax.platform_dependent(x, kernel, cpu=direct, default=as_product)


def trainable(x: Array, kernel: Array) -> Array:
    """The form for training, which has the fastest gradient."""
    time, cases, _ = x.shape
    if len(kernel) <= _MAX_DIRECT_TAPS or len(kernel) * time * cases <= _MAX_DIRECT_WORK:
        return exact(x, kernel)
    return lax.platform_dependent(x, kernel, cpu=spectral, default=as_product)


@jax.custom_vjp
def as_product(x: Array, kernel: Array) -> Array:
    """The form for accelerators: gather each position's taps (im2col), and multiply once.

    Unlike a call to cuDNN, this can be part of a CUDA graph, and can be vmapped over weights. Nor
    is it ever replaced by an FFT, which would carry rounding errors back in time.
    """
    return jnp.tensordot(_taps(x, len(kernel)), kernel, 2)


def _taps(x: Array, taps: int) -> Array:
    """The samples under each tap (time, cases, taps, inputs)."""
    padded = jnp.pad(x, ((taps - 1, 0), (0, 0), (0, 0)))
    places = np.arange(len(x))[:, None] + np.arange(taps)
    return padded.at[places].get(mode="promise_in_bounds").swapaxes(1, 2)


def _product_gradients(saved: tuple[Array, Array], dy: Array) -> tuple[Array, Array]:
    """Both gradients as products. JAX's would scatter, which is not deterministic on a GPU."""
    x, kernel = saved
    dx = as_product(dy[::-1], kernel.swapaxes(1, 2))[::-1]
    return dx, jnp.tensordot(_taps(x, len(kernel)), dy, ((0, 1), (0, 1)))


as_product.defvjp(lambda x, kernel: (as_product(x, kernel), (x, kernel)), _product_gradients)


def _as_image(x: Array, kernel: Array, padding: tuple[int, int]) -> Array:
    """A 2-D convolution with time as rows and cases as columns, which needs no transpose."""
    layout = ("NHWC", "HWIO", "NHWC")
    return lax.conv_general_dilated(
        x[None], kernel[:, None], (1, 1), [padding, (0, 0)], dimension_numbers=layout
    )[0]


@jax.custom_vjp
def direct(x: Array, kernel: Array) -> Array:
    """The form for CPUs: XLA's convolution, with gradients in the layout of its fast kernel.

    XLA converts other layouts only outside loops. Inside a loop, they run 30 times slower.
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


def by_window(convolve: Convolve, x: Array, kernel: Array, size: int) -> Array:
    """Convolve, and group the output in pooling windows (windows, size, cases, outputs).

    With few input channels, `convolve` is not used. A window's samples are then treated as extra
    inputs and its outputs as extra filters, which gives `exact` larger, faster matrix products.
    """
    taps, inputs, outputs = kernel.shape
    if inputs > _FEW_INPUTS:
        return unfused(in_windows(convolve(unfused(x), kernel), size))
    history = -(-(taps - 1) // size) * size
    shifted = [
        jnp.pad(kernel, ((history + 1 - taps + place, size - 1 - place), (0, 0), (0, 0)))
        for place in range(size)
    ]
    wide = jnp.concatenate(shifted, axis=-1).reshape(-1, size * inputs, size * outputs)
    windows = in_windows(x, size).swapaxes(1, 2)
    y = exact(windows.reshape(*windows.shape[:2], -1), wide)
    return unfused(y.reshape(*y.shape[:2], size, outputs)).swapaxes(1, 2)
