"""Data augmentation: small random shifts, time stretches and gains."""

import jax.numpy as jnp
from jax import Array

from jetsc.ops.fusion import unfused

# The largest changes at a strength of 1. The shift is a fraction of the series' length.
_SHIFT = 0.03
_STRETCH = 0.08
_GAIN = 0.1

DRAWS = 4  # The random numbers that `jitter` needs for each series.


def jitter(x: Array, lengths: Array, draws: Array, strength: Array) -> Array:
    """Shift, stretch and scale series (time, cases, channels), keeping their lengths.

    `draws` (DRAWS, cases) are uniform on [0, 1). The first sets a series' overall strength, which
    is most often small, so that a network can still learn from series that are exactly aligned.
    """
    size = strength * draws[0] ** 2
    shift, stretch, gain = (2 * draws[1:, None] - 1) * size[None, None]
    last = (lengths - 1).astype(x.dtype)[None]
    time = jnp.arange(len(x), dtype=x.dtype)[:, None]
    source = time + _STRETCH * stretch * (time - last / 2) + _SHIFT * shift * last
    source, x = unfused(jnp.clip(source, 0, last)[..., None]), unfused(x)
    before, after = (
        jnp.take_along_axis(x, index.astype(jnp.int32), axis=0, mode="promise_in_bounds")
        for index in (jnp.floor(source), jnp.ceil(source))
    )
    fraction = source - jnp.floor(source)  # On a CPU, `% 1` is a library call for each sample.
    return (before + (after - before) * fraction) * (1 + _GAIN * gain[..., None])
