"""CausalRocket's features as its ridge reads them: in two halves, standardised, in bfloat16.

Each half has every second run of 42 kernels, so either alone is a smaller bank of the same kind.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jetsc.models.rocket.features import Totals, views
from jetsc.models.rocket.kernels import KERNELS
from jetsc.ops.fusion import unfused

HALVES = 2

_VARIANCE_FLOOR = 0.2  # Of a view's mean variance, so that nearly constant features stay small.
_LEAST_VARIANCE = 1e-4
# In the Gram matrix: plain and recent shares, peaks, distances.
_VIEW_WEIGHTS = (1.0, 0.5, 0.5, 0.25)


class Scaling(NamedTuple):
    """A half's features are `(views(totals, centre) - mean) * gain`."""

    centre: Any
    mean: Any
    gain: Any


@jax.jit
def fit_scaling(chunks: list[Totals], shares: Array, half: Array) -> Scaling:
    """Scaling that gives a half's features a mean square norm near 1.

    `shares` (rows,) sum to one over the chunks' rows, and are zero for padding.
    """

    def mean_row(rows: Array) -> Array:  # A CPU multiplies faster than it sums down columns.
        return jnp.matmul(shares, rows, precision="highest")

    totals = _half(jax.tree.map(lambda *parts: jnp.concatenate(parts), *chunks), half)
    centre = mean_row(totals.shares())
    features = views(totals, centre)
    mean = mean_row(features)
    edges = np.cumsum([part.shape[1] for part in (totals.plain, totals.recent, totals.peaks)])
    by_view = jnp.split(mean_row(jnp.square(features - mean[None])), edges)
    weight = sum(own * len(view) for own, view in zip(_VIEW_WEIGHTS, by_view, strict=True))
    gains = [
        own / weight / (variance + _VARIANCE_FLOOR * variance.mean() + _LEAST_VARIANCE)
        for own, variance in zip(_VIEW_WEIGHTS, by_view, strict=True)
        if len(variance)
    ]
    return Scaling(centre, mean, jnp.sqrt(jnp.concatenate(gains)))


@jax.jit
def scaled_features(totals: Totals, scaling: Scaling, half: Array) -> Array:
    """(cases, half the features), rounded alike on every device.

    Products of bfloat16 values are exact in float32, and faster where the hardware has them.
    """
    features = views(_half(totals, half), scaling.centre)
    return ((features - scaling.mean[None]) * scaling.gain[None]).astype(jnp.bfloat16)


def joined(halves: list[np.ndarray]) -> np.ndarray:
    """Values (..., features) from those of the halves that a head reads; the rest are zeros."""
    *rest, width = halves[0].shape
    whole = np.zeros((*rest, width * HALVES // KERNELS, HALVES, KERNELS // HALVES), np.float32)
    for half, values in enumerate(halves):
        whole[..., half, :] = values.reshape(whole[..., half, :].shape)
    return whole.reshape(*rest, -1)


def _half(totals: Totals, half: Array) -> Totals:
    def own(columns: Array) -> Array:
        cases, width = columns.shape
        runs = columns.reshape(cases, width // KERNELS, HALVES, KERNELS // HALVES)
        return unfused(runs[:, :, half]).reshape(cases, width // HALVES)

    return totals._replace(
        plain=own(totals.plain), recent=own(totals.recent), peaks=own(totals.peaks)
    )
