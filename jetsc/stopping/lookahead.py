"""Thresholds for each time and class by backward induction, after CALIMERA.

From the horizon backwards, a regression predicts what waiting would gain given that later
decisions follow the thresholds already found. A series stops where the gain is not positive.
"""

import numpy as np

from jetsc.stopping.replay import Replay

RISKS = np.linspace(0, 1, 201) ** 2  # candidate values of 1 - threshold
CLASS_SHRINKAGE = 20.0  # series that a class needs before its own offset counts by half
_RIDGE = 1e-3  # only keeps the regression solvable when all risks are equal


def lookahead_thresholds(
    replay: Replay, loss: np.ndarray, delay: float, rival_weight: float = 0.0
) -> np.ndarray:
    """Thresholds (P, K) that minimise `loss + delay * earliness`, where `loss` is (N, P)."""
    cost, span = loss + delay * replay.earliness, 1 + rival_weight
    # The score, moved to run from 0 to 1.
    signal = (replay.confidence + rival_weight * (1 - replay.rival)) / span
    thresholds = np.full((len(replay.times), replay.classes), np.inf)
    ahead = cost[:, -1]
    for now in reversed(range(len(replay.times) - 1)):
        running, own, answer = ~replay.ended[:, now], signal[:, now], replay.answer[:, now]
        if running.any():
            gain = (cost[:, now] - ahead)[running]
            thresholds[now] = _break_even(1 - own[running], answer[running], gain, replay.classes)
        ahead = np.where(~running | (own >= thresholds[now, answer]), cost[:, now], ahead)
    return thresholds * span - rival_weight


def _break_even(risk: np.ndarray, answer: np.ndarray, gain: np.ndarray, classes: int) -> np.ndarray:
    """For each class (K,), the signal above which the predicted gain is never positive."""
    features = _features(risk)
    weights = np.linalg.solve(features.T @ features + _RIDGE * np.eye(3), features.T @ gain)
    residual = gain - features @ weights
    counts = np.bincount(answer, minlength=classes)
    offset = np.bincount(answer, residual, classes) / (counts + CLASS_SHRINKAGE)
    grid = np.clip(RISKS, risk.min(), risk.max())
    waits = _features(grid) @ weights + offset[:, None] > 0
    first = waits.argmax(axis=1)
    return np.where(waits.any(axis=1), np.where(first > 0, 1 - RISKS[first], np.inf), 0.0)


def _features(risk: np.ndarray) -> np.ndarray:
    return np.stack([np.ones_like(risk), risk, risk**2], axis=1)
