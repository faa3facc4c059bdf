"""Closed-form heads on a Gram matrix, with exact left-out scores. NumPy and SciPy only.

A case is left out with the rest of its group. The cases of a group must be next to each other.
"""

from typing import NamedTuple

import numpy as np
import scipy

_PENALTIES = np.logspace(-3, 1, 9)  # For features whose mean square norm is about 1.
_PENALTY_CASES = 384
_INTERCEPT = 10.0  # A constant feature this large in the Gram matrix is hardly penalised.
_JITTER = 1e-4  # Covers the rounding of a float32 Gram matrix.

GUESSED_PENALTY = 0.1  # For when leaving a series out leaves its class out.
_GUESSED_SHARPNESS = 3.0  # A score of 1 is then worth this many times log(4 * classes) in logits.

_PRIOR_CASES = 8.0  # The groups that a class needs before its own mean counts by half.
_SCORE_NOISE = 0.05  # The least spread of a score within a class.
_LEAST_SLOPE, _CLEAR_SLOPE = 0.02, 0.1  # How much a class raises its own score.
_HEAVY_TAILS = 0.5  # Scores are not Gaussian: unscaled, the logits are about twice too sharp.


class Ridge(NamedTuple):
    """Scores of new cases are `gram_with_training @ dual + intercept`."""

    dual: np.ndarray  # (cases, classes)
    intercept: np.ndarray  # (classes,)
    left_out: np.ndarray  # (cases, classes): each case's scores had its group been left out


def best_penalty(gram: np.ndarray, targets: np.ndarray, groups: np.ndarray) -> float:
    """The penalty with the least left-out error on a few hundred cases, spread over the groups.

    The best penalty is a ratio of noise to signal, which changes little with the number of cases.
    """
    place_in_group = np.arange(len(groups)) - _starts(groups).repeat(_sizes(groups))
    rows = np.sort(np.argsort(place_in_group, kind="stable")[:_PENALTY_CASES])
    gram, groups = gram[np.ix_(rows, rows)], groups[rows]
    values, vectors = scipy.linalg.eigh(gram + _INTERCEPT, driver="evd", check_finite=False)
    projected = vectors.T @ targets[rows]

    def error(penalty: float) -> float:
        root = 1 / np.sqrt(np.maximum(values, 0) + penalty)
        factor = root[:, None] * vectors.T
        return np.square(_residuals(factor, factor.T @ (root[:, None] * projected), groups)).sum()

    return float(min(_PENALTIES, key=error))


def solve_ridge(gram: np.ndarray, targets: np.ndarray, groups: np.ndarray, penalty: float) -> Ridge:
    """Ridge regression of one-hot `targets` (cases, classes), from `gram` (cases, cases)."""
    system = gram.astype(np.float64)
    system[np.diag_indices_from(system)] = np.diag(system) * (1 + _JITTER) + penalty
    system += _INTERCEPT
    factor = scipy.linalg.cholesky(system.T, lower=True, overwrite_a=True, check_finite=False)
    inverse_factor, _ = scipy.linalg.lapack.dtrtri(factor, lower=True, overwrite_c=True)
    dual = inverse_factor.T @ (inverse_factor @ targets)
    left_out = targets - _residuals(inverse_factor, dual, groups)
    # A left-out score carries the others' mean target, as far as its weights on them sum to one.
    # That mean lacks the case's own class, so weak scores would be worse than chance.
    left_out += left_out.sum(axis=1, keepdims=True) * _missing_share(targets, groups)
    return Ridge(dual, _INTERCEPT * dual.sum(axis=0), left_out)


def _residuals(factor: np.ndarray, dual: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Each case's error had its group been left out. The inverse is `factor.T @ factor`."""
    residuals = dual / np.einsum("ij,ij->j", factor, factor)[:, None]
    starts, sizes = _starts(groups), _sizes(groups)
    for size in np.unique(sizes[sizes > 1]):
        rows = starts[sizes == size, None] + np.arange(size)
        own = factor.T[rows]
        residuals[rows] = np.linalg.solve(own @ own.swapaxes(1, 2), dual[rows])
    return residuals


def _starts(groups: np.ndarray) -> np.ndarray:
    return np.flatnonzero(np.diff(groups, prepend=-1))


def _sizes(groups: np.ndarray) -> np.ndarray:
    return np.diff(_starts(groups), append=len(groups))


def _missing_share(targets: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """(cases, classes): how far leaving a case's group out lowers the mean of the targets."""
    sizes = _sizes(groups)
    excess = np.add.reduceat(targets - targets.mean(axis=0), _starts(groups))
    return (excess / np.maximum(len(targets) - sizes, 1)[:, None]).repeat(sizes, axis=0)


class Discriminant(NamedTuple):
    """Logits are `scores @ weights + intercept`; `left_out` are the fitted cases' own."""

    weights: np.ndarray
    intercept: np.ndarray
    left_out: np.ndarray


def guess_discriminant(scores: np.ndarray, share_seen: float) -> Discriminant:
    """With under two classes to leave series out of: trust scores more as more is seen."""
    classes = scores.shape[1]
    weights = _GUESSED_SHARPNESS * np.sqrt(share_seen) * np.log(4 * classes) * np.eye(classes)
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
