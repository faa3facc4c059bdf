"""Standardising CausalRocket's features for the ridge regression, and rounding them to bfloat16.

The features are handled in two *halves*, because the heads for short prefixes use only the first.
The halves take alternate blocks of 42 kernels, so each is a smaller bank of the same kind.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jetsc.models.rocket.features import Totals, head_features
from jetsc.models.rocket.kernels import KERNELS
from jetsc.ops.fusion import unfused

HALVES = 2

# Each feature's variance is increased by this fraction of the mean variance of its kind (below), so
# that nearly constant features stay small.
_VARIANCE_FLOOR = 0.2
_MIN_VARIANCE = 1e-4
# The weight in the Gram matrix of each kind of feature: proportions of positive values (PPV),
# recency-weighted PPVs, maxima, and absolute centred PPVs.
_KIND_WEIGHTS = (1.0, 0.5, 0.5, 0.25)


class Scaling(NamedTuple):
    """A half's scaled features are `(head_features(totals, centre) - mean) * gain`."""

    centre: Any
    mean: Any
    gain: Any


@jax.jit
def fit_scaling(chunks: list[Totals], row_weights: Array, half: Array) -> Scaling:
    """Fit a scaling that gives the features of one `half` a mean square norm near 1.

    `row_weights` (rows,) sum to one over the chunks' rows, and are zero for padding.
    """

    def mean_row(rows: Array) -> Array:  # On a CPU, a product is faster than a column sum.
        return jnp.matmul(row_weights, rows, precision="highest")

    totals = _half(jax.tree.map(lambda *parts: jnp.concatenate(parts), *chunks), half)
    centre = mean_row(totals.ppv())
    features = head_features(totals, centre)
    mean = mean_row(features)
    edges = np.cumsum([part.shape[1] for part in (totals.plain, totals.recent, totals.peaks)])
    by_kind = jnp.split(mean_row(jnp.square(features - mean[None])), edges)
    weight = sum(
        kind_weight * len(kind) for kind_weight, kind in zip(_KIND_WEIGHTS, by_kind, strict=True)
    )
    gains = [
        kind_weight / weight / (variance + _VARIANCE_FLOOR * variance.mean() + _MIN_VARIANCE)
        for kind_weight, variance in zip(_KIND_WEIGHTS, by_kind, strict=True)
        if len(variance)
    ]
    return Scaling(centre, mean, jnp.sqrt(jnp.concatenate(gains)))


@jax.jit
def scaled_features(totals: Totals, scaling: Scaling, half: Array) -> Array:
    """The scaled features (cases, features / 2) of one `half`, in bfloat16 on every device.

    Products of bfloat16 values are exact in float32, and are faster on hardware that supports them.
    """
    features = head_features(_half(totals, half), scaling.centre)
    return ((features - scaling.mean[None]) * scaling.gain[None]).astype(jnp.bfloat16)


def join_halves(halves: list[np.ndarray]) -> np.ndarray:
    """Interleave the halves' values into (..., features), with zeros for a missing half."""
    *rest, width = halves[0].shape
    whole = np.zeros((*rest, width * HALVES // KERNELS, HALVES, KERNELS // HALVES), np.float32)
    for half, values in enumerate(halves):
        whole[..., half, :] = values.reshape(whole[..., half, :].shape)
    return whole.reshape(*rest, -1)


def _half(totals: Totals, half: Array) -> Totals:

    def select(columns: Array) -> Array:
        cases, width = columns.shape
        blocks = columns.reshape(cases, width // KERNELS, HALVES, KERNELS // HALVES)
        return unfused(blocks[:, :, half]).reshape(cases, width // HALVES)

    return totals._replace(
        plain=select(totals.plain), recent=select(totals.recent), peaks=select(totals.peaks)
    )
