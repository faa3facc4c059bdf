"""The stopping rule SR1 of Mori et al. (2018): a line through confidence, margin and time."""

import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np

from jetsc.ops.blas import one_blas_thread
from jetsc.stopping.checkpoints import CheckpointPolicy, CheckpointRule, Trials, row, top_and_margin

# Only a direction matters, so the surface of the cube stands for all of it.
_CUBE = np.array(list(itertools.product(np.arange(-10, 11) / 10, repeat=3)), np.float32)
CANDIDATES = _CUBE[np.abs(_CUBE).max(axis=1) == 1]
ROUNDING = 1e-6  # Round weights and probabilities of 1 sum to 0, which must not count as above it.
_BLOCK_VALUES = 500_000


@dataclass(frozen=True, eq=False)
class SrPolicy(CheckpointPolicy):
    """Stop once a weighted sum of the top probability, its margin and the time is positive."""

    weights: np.ndarray  # (3,)

    def consult(self, state: Any, index: Any, proba: Any, answer: Any) -> tuple[Any, Any]:
        progress = (row(self.times, index) / self.times[-1]).astype(np.float32)
        score = top_and_margin(proba) @ self.weights[:2] + self.weights[2] * progress
        return state, score > ROUNDING


@dataclass(frozen=True)
class SR(CheckpointRule):
    """Stop once `w1 * p1 + w2 * (p1 - p2) + w3 * t / T > 0`, with the weights of least cost.

    `p1` and `p2` are the two highest probabilities, and `t / T` is the share of the horizon.
    """

    def fit_trials(self, trials: Trials) -> SrPolicy:
        shape = trials.replay.loss.shape
        progress = np.broadcast_to(trials.replay.progress, shape)
        features = np.dstack([top_and_margin(trials.proba), progress]).astype(np.float32)
        terms, size = features.reshape(-1, 3).T.copy(), max(_BLOCK_VALUES // progress.size, 1)
        blocks = np.split(CANDIDATES, range(size, len(CANDIDATES), size))
        fires = ((block @ terms > ROUNDING).reshape(-1, *shape) for block in blocks)
        with one_blas_thread():
            cost = np.concatenate([trials.mean_cost(own) for own in fires])
        # Few series leave many ties, of which the most central is the least likely to be luck.
        best = CANDIDATES[cost <= cost.min() + 1e-12]
        weights = best[np.square(best - best.mean(axis=0)).sum(axis=1).argmin()]
        summary = "stop once {:+.1f} p1 {:+.1f} (p1 - p2) {:+.1f} t / T is above 0".format(*weights)
        return SrPolicy(*trials.layout, weights, summary=summary)
