"""Turning a ridge regression's scores into logits, by linear discriminant analysis in NumPy."""

from typing import NamedTuple

import numpy as np
import scipy

# With no data to fit, a score of 1 is worth this times log(4 * classes) logits.
_GUESSED_SCALE = 3.0

# With this many groups, a class's mean is halfway between its prior and its data.
_PRIOR_CASES = 8.0
_SCORE_NOISE = 0.05  # The least standard deviation of a score within a class.
# The slope is how much a class raises its own score. The prior assumes at least the first value,
# and the data get their full weight only above the second.
_MIN_SLOPE, _CLEAR_SLOPE = 0.02, 0.1
_HEAVY_TAILS = 0.5  # Scores have heavy tails, so Gaussian logits would be twice too large.


class Discriminant(NamedTuple):
    """The logits are `scores @ weights + intercept`.

    `left_out` holds the logits of the fitted cases, each as if it had been left out of the fit.
    """

    weights: np.ndarray
    intercept: np.ndarray
    left_out: np.ndarray


def guess_discriminant(scores: np.ndarray, fraction_seen: float) -> Discriminant:
    """A discriminant whose confidence grows with `fraction_seen`, for when none can be fitted.

    That is when fewer than two classes have a series that can be left out.
    """
    classes = scores.shape[1]
    weights = _GUESSED_SCALE * np.sqrt(fraction_seen) * np.log(4 * classes) * np.eye(classes)
    return Discriminant(weights, np.zeros(classes), scores @ weights)


def fit_discriminant(
    scores: np.ndarray, codes: np.ndarray, priors: np.ndarray, group_size: float
) -> Discriminant:
    """Fit a shrunk linear discriminant to a ridge regression's leave-one-out scores.

    Ridge scores are not logits, and a class that lies between others can be masked by them. The
    class means and the covariance are shrunk towards a prior in which each class raises only its
    own score, and the noise is isotropic.

    Args:
        scores: The ridge's leave-one-out scores (cases, classes).
        codes: The class of each case (cases,).
        priors: The prior probability of each class (classes,).
        group_size: The mean number of cases in a group. A group counts as one independent case.

    Returns:
        The discriminant, with the cases' leave-one-out logits.
    """
    cases, classes = scores.shape
    one_hot = np.eye(classes)[codes]
    counts, offsets = one_hot.sum(axis=0), one_hot - one_hot.mean(axis=0)
    slope = (scores * offsets).sum() / max(np.square(offsets).sum(), 1e-9)
    # If the scores are uninformative, leaving a case out lowers its own class's score. The slope is
    # then negative, and the data must get no weight.
    data_weight = np.clip(slope / _CLEAR_SLOPE, 0, 1) / (counts + _PRIOR_CASES * group_size)
    prior_means = scores.mean(axis=0) + max(slope, _MIN_SLOPE) * (
        np.eye(classes) - one_hot.mean(axis=0)
    )
    means = prior_means + data_weight[:, None] * (
        one_hot.T @ scores - counts[:, None] * prior_means
    )

    residuals = scores - means[codes]
    prior_cases = classes + cases
    noise = prior_cases * np.square(residuals).mean() + cases * _SCORE_NOISE**2 / classes
    inverse_scatter = scipy.linalg.inv(residuals.T @ residuals + noise * np.eye(classes))
    precision = _HEAVY_TAILS * (cases + prior_cases)
    weights = precision * inverse_scatter @ means.T
    intercept = _HEAVY_TAILS * np.log(priors) - np.einsum("ck,kc->c", means, weights) / 2

    # Remove each case from the scatter matrix by Sherman-Morrison. It is not removed from its
    # class's mean: the residuals of a class sum to zero, so that would understate the accuracy.
    whitened = residuals @ inverse_scatter
    leverage = (whitened * residuals).sum(axis=1, keepdims=True)
    along = (whitened * scores).sum(axis=1, keepdims=True) - whitened @ means.T
    left_out = scores @ weights + intercept - precision * along**2 / (1 - leverage) / 2
    return Discriminant(weights, intercept, left_out)
