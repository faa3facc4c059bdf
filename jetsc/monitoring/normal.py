"""A model of normal: how far a sample is from the resting ones, by four Mahalanobis distances.

The four *views* of a sample are its level, the error in predicting it from each channel's past,
its level against the stream's own baseline, and its activity against the stream's own noise. The
logarithm of each distance is smoothed over two spans. The anomaly score is the largest of those
eight, once each is scaled so that held-out resting samples have a median of 0 and a high quantile
of 1.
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

_LEVEL, _CHANGE = 0, 1  # Among the views.
_LEAST_DISTANCE = 0.1  # Keeps the logarithm from dwelling on samples that are nearer than usual.
_SHRINKAGE = 0.05  # Of the correlations, towards none.
_TRIMMED, _REFITS = 0.05, 2  # The furthest samples are left out, as they may be faults.
_VARIANCE_FLOOR = 0.01  # A fraction of the variance before trimming, for a channel that is sparse.
# For each view. Any move of a channel that was constant is far from normal, but a fraction of its
# noise is not.
_LEAST_VARIANCES = (1e-6, 1e-6, 0.25, 0.01)
_RELATIVE_PENALTY, _LEAST_PENALTY = 0.01, 1e-4  # Of the ridge regression that predicts a change.
_LEAST_SPREAD = 0.05


class Views(NamedTuple):
    """What the model of normal reads of some samples."""

    values: Any  # (..., 4, channels), with the plain change in place of the prediction error
    predictors: Any  # (..., 5, channels) the level and its means, as they were before the sample

    @classmethod
    def of(cls, sample: Array, before: Levels, after: Levels, scales: Scales) -> "Views":
        """For `sample` (..., channels), which took the levels from `before` to `after`."""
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
        """(rows, 4, channels): the values, less the change that `coefficients` predict."""
        predicted = (self.predictors * coefficients[None]).sum(axis=1, keepdims=True)
        is_change = (np.arange(VIEWS) == _CHANGE)[None, :, None]
        return self.values - namespace(predicted).where(is_change, predicted, 0)


class NormalModel(NamedTuple):
    coefficients: Any  # (5, channels) of the predictors
    mean: Any  # (4, channels)
    precision: Any  # (4, channels, channels)
    diagonal: Any  # (4, channels) of the precision
    level_variance: Any  # (channels,) of the first view
    median: Any  # (2, 4) of the smoothed log distances on held-out resting samples
    spread: Any  # (2, 4) from there to a high quantile

    @classmethod
    def fit(cls, views: Views) -> "NormalModel":
        """From the views (rows, ...) of mostly resting samples. `scaled_to` completes it."""
        coefficients = _fit_predictor(views)
        residuals = views.residuals(coefficients).astype(float)
        mean, precision = map(
            np.stack,
            zip(*map(_fit_gaussian, residuals.swapaxes(0, 1), _LEAST_VARIANCES), strict=True),
        )
        unit = np.ones((len(SMOOTHING), VIEWS))
        diagonal, variance = np.einsum("vcc->vc", precision), np.linalg.inv(precision[_LEVEL])
        parts = coefficients, mean, precision, diagonal, variance.diagonal(), 0 * unit, unit
        return cls(*(part.astype(np.float32) for part in parts))

    def scaled_to(self, distances: np.ndarray, quantile: float) -> "NormalModel":
        """Given the smoothed log `distances` (rows, 2, 4) of held-out resting samples."""
        median, high = np.quantile(distances, [0.5, quantile], axis=0).astype(np.float32)
        return self._replace(median=median, spread=np.maximum(high - median, _LEAST_SPREAD))

    def distances(self, views: Views, blind: Array) -> tuple[Array, Array]:
        """Log distances (rows, 4), and each channel's contribution to them (rows, channels).

        A contribution is how much less the squared distance would be without that channel (Alcala
        and Qin 2009). Taking it off is exact for one channel that is `blind` (rows, channels), and
        approximate for several.
        """
        blind = blind[:, None]
        offsets = jnp.where(blind, 0, views.residuals(self.coefficients) - self.mean[None])
        weighted = (offsets.swapaxes(0, 1) @ self.precision).swapaxes(0, 1)
        contributions = jnp.square(weighted) / self.diagonal[None]
        squares = jnp.where(blind, -contributions, weighted * offsets).mean(axis=-1)
        usual = jnp.exp(self.median[0] + self.spread[0])[None, :, None]
        by_channel = jnp.where(blind, 0, contributions / usual).sum(axis=1)
        return jnp.log(jnp.maximum(squares, 0) + _LEAST_DISTANCE), by_channel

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
    """(5, channels): each channel is predicted from its own past, so a dead one harms no other."""
    inputs = (views.predictors - views.predictors.mean(axis=0, dtype=float)).transpose(2, 1, 0)
    rows, change = inputs.shape[-1], views.values[:, _CHANGE].T[..., None]
    gram = inputs @ inputs.swapaxes(1, 2) / rows
    gram += np.eye(inputs.shape[1]) * (_RELATIVE_PENALTY * gram + _LEAST_PENALTY)
    return np.linalg.solve(gram, inputs @ change / rows)[..., 0].T


def _fit_gaussian(values: np.ndarray, least_variance: float) -> tuple[np.ndarray, np.ndarray]:
    """The mean and shrunk precision of the nearest of `values` (rows, channels)."""
    floor, kept = np.maximum(_VARIANCE_FLOOR * values.var(axis=0), least_variance), values
    for _ in range(_REFITS + 1):
        mean = kept.mean(axis=0)
        covariance = (kept - mean).T @ (kept - mean) / len(kept)
        added = np.diag(_SHRINKAGE * covariance.diagonal() + floor)
        precision = np.linalg.inv((1 - _SHRINKAGE) * covariance + added)
        squares = ((values - mean) @ precision * (values - mean)).sum(axis=1)
        kept = values[squares <= np.quantile(squares, 1 - _TRIMMED)]
    return mean, precision
