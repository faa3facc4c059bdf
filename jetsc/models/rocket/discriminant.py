"""Turning a ridge regression's scores into logits. It is small, and runs on the host."""

from typing import NamedTuple

import numpy as np
import scipy

_GUESSED_SHARPNESS = 3.0  # A score of 1 is then worth this many times log(4 * classes) in logits.

_PRIOR_CASES = 8.0  # The groups that a class needs before its own mean counts by half.
_SCORE_NOISE = 0.05  # The least spread of a score within a class.
_LEAST_SLOPE, _CLEAR_SLOPE = 0.02, 0.1  # How much a class raises its own score.
_HEAVY_TAILS = 0.5  # Scores are not Gaussian: unscaled, the logits are about twice too sharp.


class Discriminant(NamedTuple):
    """Logits are `scores @ weights + intercept`; `left_out` are the fitted cases' own."""

    weights: np.ndarray
    intercept: np.ndarray
    left_out: np.ndarray


def guess_discriminant(scores: np.ndarray, fraction_seen: float) -> Discriminant:
    """With under two classes to leave series out of: trust scores more as more is seen."""
    classes = scores.shape[1]
    weights = _GUESSED_SHARPNESS * np.sqrt(fraction_seen) * np.log(4 * classes) * np.eye(classes)
    return Discriminant(weights, np.zeros(classes), scores @ weights)


def fit_discriminant(
    scores: np.ndarray, codes: np.ndarray, priors: np.ndarray, group_size: float
) -> Discriminant:
    """Linear discriminant analysis of leave-one-out `scores` (cases, classes).

    Ridge scores are not logits, and they let a class that lies between others be masked. The class
    means and covariance are shrunk towards "a class raises its own score, with even noise".
    """
    cases, classes = scores.shape
    members = np.eye(classes)[codes]
    counts, offsets = members.sum(axis=0), members - members.mean(axis=0)
    slope = (scores * offsets).sum() / max(np.square(offsets).sum(), 1e-9)
    # Where scores say nothing, leaving a case out lowers its own class: that must not be learned.
    pull = np.clip(slope / _CLEAR_SLOPE, 0, 1) / (counts + _PRIOR_CASES * group_size)
    plain = scores.mean(axis=0) + max(slope, _LEAST_SLOPE) * (
        np.eye(classes) - members.mean(axis=0)
    )
    means = plain + pull[:, None] * (members.T @ scores - counts[:, None] * plain)

    residuals = scores - means[codes]
    prior_cases = classes + cases
    noise = prior_cases * np.square(residuals).mean() + cases * _SCORE_NOISE**2 / classes
    inverse_scatter = scipy.linalg.inv(residuals.T @ residuals + noise * np.eye(classes))
    precision = _HEAVY_TAILS * (cases + prior_cases)
    weights = precision * inverse_scatter @ means.T
    intercept = _HEAVY_TAILS * np.log(priors) - np.einsum("ck,kc->c", means, weights) / 2

    # Take each case back out of the scatter (Sherman-Morrison). Its pull on its class mean stays:
    # residuals within a class offset each other, and removing it understates accuracy.
    whitened = residuals @ inverse_scatter
    leverage = (whitened * residuals).sum(axis=1, keepdims=True)
    along = (whitened * scores).sum(axis=1, keepdims=True) - whitened @ means.T
    left_out = scores @ weights + intercept - precision * along**2 / (1 - leverage) / 2
    return Discriminant(weights, intercept, left_out)
