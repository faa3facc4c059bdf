"""One-class SVMs (Schölkopf et al. 2001), for TEASER.

Several are solved at once in NumPy by sequential minimal optimisation, which moves weight between
two points at each step.
"""

import numpy as np

_TOLERANCE = 1e-5  # Scores are equal if they differ by less than this times the total weight.
_MAX_STEPS = 20_000


def one_class_svms(
    points: np.ndarray, members: np.ndarray, nu: float, gamma: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Fit an SVM with an RBF kernel to each set of `points` (sets, cases, features).

    `members` (sets, cases) marks the points to fit to. Returns the support vectors (sets, vectors,
    features), their weights (sets, vectors), and the offsets (sets,). A point is accepted if its
    weighted sum of kernels reaches the offset. An SVM with no members accepts nothing.
    """
    weights, scores = _solve(points.astype(float), members, nu, gamma)
    offsets = np.where(members & (weights < 1), scores, np.inf).min(axis=1)
    offsets -= _TOLERANCE * weights.sum(axis=1)
    count = max((weights > 0).sum(axis=1).max(), 1)
    kept = np.arange(len(points))[:, None], np.argsort(-weights, axis=1)[:, :count]
    return points[kept], weights[kept].astype(np.float32), offsets.astype(np.float32)


def _solve(
    points: np.ndarray, members: np.ndarray, nu: float, gamma: float
) -> tuple[np.ndarray, np.ndarray]:
    """Solve the dual problem: minimise `w K w`, with `0 <= w <= 1` and `sum(w) = nu * members`.

    Returns the weights `w` and the scores `K w`, each (sets, cases).
    """
    sets, squares = np.arange(len(points)), np.square(points).sum(axis=-1)

    def kernel(at: np.ndarray) -> np.ndarray:
        products = (points @ points[sets, at, :, None])[..., 0]
        return np.exp(gamma * (2 * products - squares - squares[sets, at, None]))

    # Start from a feasible point, with all of the weight on the first members.
    earlier = members.cumsum(axis=1) - 1
    weights = members * np.clip(nu * members.sum(axis=1, keepdims=True) - earlier, 0, 1)
    scores = np.zeros(weights.shape)
    for at in np.argsort(-weights, axis=1).T[: (weights > 0).sum(axis=1).max()]:
        scores += weights[sets, at, None] * kernel(at)
    for _ in range(_MAX_STEPS):
        # Move weight to the lowest-scoring point that is below its bound (`up`), from the point
        # (`down`) for which that lowers the objective most.
        up = np.where(members & (weights < 1), scores, np.inf).argmin(axis=1)
        gaps = np.maximum(scores - scores[sets, up, None], 0) * (weights > 0)
        if (gaps.max(axis=1) <= _TOLERANCE * weights.sum(axis=1)).all():
            break
        up_kernel = kernel(up)
        steps = gaps / np.maximum(2 - 2 * up_kernel, 1e-12)
        down = (gaps * steps).argmax(axis=1)
        moved = np.min([steps[sets, down], weights[sets, down], 1 - weights[sets, up]], axis=0)
        weights[sets, up] += moved
        weights[sets, down] -= moved
        scores += moved[:, None] * (up_kernel - kernel(down))
    return weights, scores
