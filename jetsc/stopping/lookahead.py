"""Fitting a threshold for each checkpoint and class by backward induction, as in CALIMERA.

Working back from the horizon, a regression predicts the gain from waiting, given that later
decisions follow the thresholds already found. A series stops where that gain is not positive.
"""

import numpy as np

from jetsc.stopping.replay import Replay

RISKS = np.linspace(0, 1, 201) ** 2  # The candidates for 1 - threshold, densest near certainty.
CLASS_SHRINKAGE = 20.0  # A class with this many series has its offset shrunk by half.
_RIDGE = 1e-3  # Just enough to keep the regression solvable when all risks are equal.


def lookahead_thresholds(
    replay: Replay, loss: np.ndarray, delay: float, rival_weight: float = 0.0
) -> np.ndarray:
    """Thresholds (times, classes) that minimise `loss + delay * earliness`.

    `loss` (cases, times) is the loss of stopping each series at each checkpoint. The thresholds
    apply to the score `confidence - rival_weight * runner_up`.
    """
    cost, span = loss + delay * replay.earliness, 1 + rival_weight
    # Rescale the score to run from 0 to 1. The last line undoes this for the thresholds.
    score = (replay.confidence + rival_weight * (1 - replay.runner_up)) / span
    thresholds = np.full((len(replay.times), replay.classes), np.inf)
    future_cost = cost[:, -1]
    for now in reversed(range(len(replay.times) - 1)):
        running, answer = ~replay.ended[:, now], replay.answer[:, now]
        if running.any():
            risk, gain = 1 - score[running, now], (cost[:, now] - future_cost)[running]
            thresholds[now] = _break_even(risk, answer[running], gain, replay.classes)
        stops = ~running | (score[:, now] >= thresholds[now, answer])
        future_cost = np.where(stops, cost[:, now], future_cost)
    return thresholds * span - rival_weight


def _break_even(risk: np.ndarray, answer: np.ndarray, gain: np.ndarray, classes: int) -> np.ndarray:
    """For each class, the score above which the predicted gain from waiting is never positive.

    The gain is modelled as a quadratic in the risk (1 - score), plus an offset for each answer.
    """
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
