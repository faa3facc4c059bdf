"""One-class SVMs (Schölkopf et al. 2001), solved side by side by moving two weights at a time."""

import numpy as np

_TOLERANCE = 1e-5  # Of a score, as a share of the total weight.
_MOST_STEPS = 20_000


def one_class_svms(
    points: np.ndarray, members: np.ndarray, nu: float, gamma: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """An SVM for the `members` (P, N) of each set of `points` (P, N, F), with an RBF kernel.

    Returns support vectors (P, M, F), their weights (P, M), and the levels (P,) that a point's
    weighted kernels must reach. A point on the boundary is inside, and with no members none is.
    """
    weights, scores = _solve(points.astype(float), members, nu, gamma)
    levels = np.where(members & (weights < 1), scores, np.inf).min(axis=1)
    levels -= _TOLERANCE * weights.sum(axis=1)
    count = max((weights > 0).sum(axis=1).max(), 1)
    kept = np.arange(len(points))[:, None], np.argsort(-weights, axis=1)[:, :count]
    return points[kept], weights[kept].astype(np.float32), levels.astype(np.float32)


def _solve(
    points: np.ndarray, members: np.ndarray, nu: float, gamma: float
) -> tuple[np.ndarray, np.ndarray]:
    """Weights `w` and scores `K w`, each (P, N), for the least `w K w`.

    Each weight is from 0 to 1, and they sum to `nu` times the members.
    """
    sets, squares = np.arange(len(points)), np.square(points).sum(axis=-1)

    def kernel(at: np.ndarray) -> np.ndarray:
        products = (points @ points[sets, at, :, None])[..., 0]
        return np.exp(gamma * (2 * products - squares - squares[sets, at, None]))

    earlier = members.cumsum(axis=1) - 1
    weights = members * np.clip(nu * members.sum(axis=1, keepdims=True) - earlier, 0, 1)
    scores = np.zeros(weights.shape)
    for at in np.argsort(-weights, axis=1).T[: (weights > 0).sum(axis=1).max()]:
        scores += weights[sets, at, None] * kernel(at)
    for _ in range(_MOST_STEPS):
        # Weight goes to the lowest score that can take it, from where that gains the most.
        taker = np.where(members & (weights < 1), scores, np.inf).argmin(axis=1)
        gaps = np.maximum(scores - scores[sets, taker, None], 0) * (weights > 0)
        if (gaps.max(axis=1) <= _TOLERANCE * weights.sum(axis=1)).all():
            break
        near = kernel(taker)
        steps = gaps / np.maximum(2 - 2 * near, 1e-12)
        giver = (gaps * steps).argmax(axis=1)
        moved = np.min([steps[sets, giver], weights[sets, giver], 1 - weights[sets, taker]], axis=0)
        weights[sets, taker] += moved
        weights[sets, giver] -= moved
        scores += moved[:, None] * (near - kernel(giver))
    return weights, scores
