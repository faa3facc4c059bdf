"""Random changes to training series that leave their class alone."""

import jax.numpy as jnp
from jax import Array

from jetsc.ops.fusion import unfused

_SHIFT = 0.03  # Of the series' length.
_STRETCH = 0.08  # All three are the most that a strength of 1 gives.
_GAIN = 0.1
DRAWS = 4


def jitter(x: Array, lengths: Array, draws: Array, strength: Array) -> Array:
    """Shift, stretch and amplify series (time, cases, channels), keeping their lengths.

    `draws` (DRAWS, cases) are uniform on [0, 1). Each series has its own overall strength, most
    often a small one, so that sets whose series are exactly aligned keep that cue.
    """
    size = strength * draws[0] ** 2
    shift, stretch, gain = (2 * draws[1:, None] - 1) * size[None, None]
    last = (lengths - 1).astype(x.dtype)[None]
    time = jnp.arange(len(x), dtype=x.dtype)[:, None]
    source = time + _STRETCH * stretch * (time - last / 2) + _SHIFT * shift * last
    source, x = unfused(jnp.clip(source, 0, last)[..., None]), unfused(x)
    before, after = (
        jnp.take_along_axis(x, whole.astype(jnp.int32), axis=0, mode="promise_in_bounds")
        for whole in (jnp.floor(source), jnp.ceil(source))
    )
    between = source - jnp.floor(source)  # On a CPU, `% 1` is a library call for each sample.
    return (before + (after - before) * between) * (1 + _GAIN * gain[..., None])
