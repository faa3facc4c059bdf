"""A model of normal: how far a sample is from the resting ones, by four Mahalanobis distances.

There is one distance for each *view* of a sample: its level, the error of an autoregressive
prediction of it, its level less the stream's baseline, and its activity relative to the stream's
noise. Each log distance is smoothed over two spans, and scaled so that held-out resting samples
have a median of 0 and a high quantile of 1. The anomaly score is the largest of the eight.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jetsc.monitoring.levels import Levels, Scales
from jetsc.series.namespace import namespace

VIEWS = 4
SMOOTHING = np.array([2, 16], np.float32)  # In samples.
ANOMALY_GAIN = 3.0  # The log odds that one unit of the anomaly score counts as.

_LEVEL, _CHANGE = 0, 1  # The positions of two of the views.
_MIN_DISTANCE = 0.1  # Added before the logarithm, so that very near samples do not dominate.
_SHRINKAGE = 0.05  # Correlations are shrunk towards 0 by this fraction.
_TRIMMED, _REFITS = 0.05, 2  # Refits leave out the furthest samples, as they may be faults.
_VARIANCE_FLOOR = 0.01  # This fraction of the untrimmed variance is added, for sparse channels.
# A floor for each view. The first two are tiny, so any move of a constant channel stands out.
_MIN_VARIANCES = (1e-6, 1e-6, 0.25, 0.01)
_RELATIVE_PENALTY, _MIN_PENALTY = 0.01, 1e-4  # The ridge penalties of the autoregression.
_MIN_SPREAD = 0.05


class Views(NamedTuple):
    """The inputs of the model of normal, for some samples."""

    values: Any  # (..., 4, channels), with the raw change in place of the prediction error
    predictors: Any  # (..., 5, channels) the previous sample, and the running means at that time

    @classmethod
    def of(cls, sample: Array, before: Levels, after: Levels, scales: Scales) -> "Views":
        """Compute the views of `sample` (..., channels), from the levels before and after it."""
        noise, has_past = after.noise(scales), before.age[..., None] > 0
        values = (
            sample,
            jnp.where(has_past, sample - before.last, 0),
            (sample - after.last - after.baseline) / noise,
            after.log_activity(scales)[..., 1, :] - jnp.log(noise),
        )
        last = jnp.where(has_past, before.last, sample)[..., None, :]
        return cls(jnp.stack(values, axis=-2), jnp.concatenate([last, before.means], axis=-2))

    def residuals(self, coefficients: Any) -> Any:
        """Give the values (rows, 4, channels), less the change that `coefficients` predict."""
        predicted = (self.predictors * coefficients[None]).sum(axis=1, keepdims=True)
        is_change = (np.arange(VIEWS) == _CHANGE)[None, :, None]
        return self.values - namespace(predicted).where(is_change, predicted, 0)


class NormalModel(NamedTuple):
    """A Gaussian for each view. The field names are keys in saved models."""

    coefficients: Any  # (5, channels) the autoregression's weights
    mean: Any  # (4, channels)
    precision: Any  # (4, channels, channels)
    diagonal: Any  # (4, channels) the diagonal of the precision
    level_variance: Any  # (channels,) the variance of the first view
    median: Any  # (2, 4) the median of the smoothed log distances on held-out resting samples
    spread: Any  # (2, 4) the gap between that median and a high quantile

    @classmethod
    def fit(cls, views: Views) -> "NormalModel":
        """Fit to the views (rows, ...) of mostly resting samples. Call `scaled_to` afterwards."""
        coefficients = _fit_predictor(views)
        residuals = views.residuals(coefficients).astype(float)
        gaussians = map(_fit_gaussian, residuals.swapaxes(0, 1), _MIN_VARIANCES)
        mean, precision = map(np.stack, zip(*gaussians, strict=True))
        unit = np.ones((len(SMOOTHING), VIEWS))
        diagonal, variance = np.einsum("vcc->vc", precision), np.linalg.inv(precision[_LEVEL])
        parts = coefficients, mean, precision, diagonal, variance.diagonal(), 0 * unit, unit
        return cls(*(part.astype(np.float32) for part in parts))

    def scaled_to(self, distances: np.ndarray, quantile: float) -> "NormalModel":
        """Set the scale from the smoothed log `distances` (rows, 2, 4) of held-out rest."""
        median, high = np.quantile(distances, [0.5, quantile], axis=0).astype(np.float32)
        return self._replace(median=median, spread=np.maximum(high - median, _MIN_SPREAD))

    def distances(self, views: Views, blind: Array) -> tuple[Array, Array]:
        """Give log distances (rows, 4), and each channel's contribution to them (rows, channels).

        The contributions are reconstruction-based (Alcala and Qin 2009): how much smaller the
        squared distance would be without that channel. They are subtracted for the channels that
        are `blind` (rows, channels), which is exact for one channel and approximate for several.
        """
        blind = blind[:, None]
        offsets = jnp.where(blind, 0, views.residuals(self.coefficients) - self.mean[None])
        weighted = (offsets.swapaxes(0, 1) @ self.precision).swapaxes(0, 1)
        contributions = jnp.square(weighted) / self.diagonal[None]
        squares = jnp.where(blind, -contributions, weighted * offsets).mean(axis=-1)
        scale = jnp.exp(self.median[0] + self.spread[0])[None, :, None]
        by_channel = jnp.where(blind, 0, contributions / scale).sum(axis=1)
        return jnp.log(jnp.maximum(squares, 0) + _MIN_DISTANCE), by_channel

    def score(self, distances: Any) -> Any:
        """The anomaly score (rows,), from smoothed log distances (rows, 2, 4)."""
        return ((distances - self.median[None]) / self.spread[None]).max(axis=(1, 2))

    def excess_level(self, level: Array) -> Array:
        """What to subtract from `level` (cases, channels) to make it normal.

        The channel that most disagrees with the others, if by two standard deviations, is moved to
        where they predict it. Any that is then as far from its own mean is moved to that mean.
        """
        offsets, diagonal = level - self.mean[None, _LEVEL], self.diagonal[None, _LEVEL]
        errors = offsets @ self.precision[_LEVEL] / diagonal
        squares = jnp.square(errors) * diagonal
        is_worst = squares >= jnp.maximum(squares.max(axis=1, keepdims=True), 4)
        excess = jnp.where(is_worst, errors, 0)
        is_far = jnp.square(offsets - excess) > 4 * self.level_variance[None]
        return jnp.where(is_far, offsets, excess)


def _fit_predictor(views: Views) -> np.ndarray:
    """Fit weights (5, channels). Each channel is fitted alone, so a dead one harms no other."""
    inputs = (views.predictors - views.predictors.mean(axis=0, dtype=float)).transpose(2, 1, 0)
    rows, change = inputs.shape[-1], views.values[:, _CHANGE].T[..., None]
    gram = inputs @ inputs.swapaxes(1, 2) / rows
    gram += np.eye(inputs.shape[1]) * (_RELATIVE_PENALTY * gram + _MIN_PENALTY)
    return np.linalg.solve(gram, inputs @ change / rows)[..., 0].T


def _fit_gaussian(values: np.ndarray, min_variance: float) -> tuple[np.ndarray, np.ndarray]:
    """Estimate a trimmed mean and a shrunk precision matrix from `values` (rows, channels)."""
    floor, kept = np.maximum(_VARIANCE_FLOOR * values.var(axis=0), min_variance), values
    for _ in range(_REFITS + 1):
        mean = kept.mean(axis=0)
        covariance = (kept - mean).T @ (kept - mean) / len(kept)
        added = np.diag(_SHRINKAGE * covariance.diagonal() + floor)
        precision = np.linalg.inv((1 - _SHRINKAGE) * covariance + added)
        squares = ((values - mean) @ precision * (values - mean)).sum(axis=1)
        kept = values[squares <= np.quantile(squares, 1 - _TRIMMED)]
    return mean, precision
