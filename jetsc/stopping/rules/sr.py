"""The stopping rule SR1 (Mori et al. 2018): a linear function of confidence, margin and time."""

import itertools
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from jetsc.ops.blas import one_blas_thread
from jetsc.series.namespace import AnyArray
from jetsc.stopping.checkpoints import (
    CheckpointData,
    CheckpointPolicy,
    CheckpointRule,
    State,
    lookup,
    top_and_margin,
)

# Scaling the weights does not change the rule, so only the surface of the cube is searched.
_CUBE = np.array(list(itertools.product(np.arange(-10, 11) / 10, repeat=3)), np.float32)
CANDIDATES = _CUBE[np.abs(_CUBE).max(axis=1) == 1]
# Weights on the grid often give a sum of exactly 0, which rounding must not make positive.
ROUNDING = 1e-6
_BLOCK_VALUES = 500_000  # The most (candidate, series, checkpoint) sums to compute at once.


@dataclass(frozen=True, eq=False)
class SrPolicy(CheckpointPolicy):
    """Stop once a weighted sum of the top probability, its margin and the time is positive."""

    weights: Float[np.ndarray, "3"]

    def at_checkpoint(
        self, state: State, index: AnyArray | int, proba: AnyArray, answer: AnyArray
    ) -> tuple[State, AnyArray]:
        progress = (lookup(self.times, index) / self.times[-1]).astype(np.float32)
        score = top_and_margin(proba) @ self.weights[:2] + self.weights[2] * progress
        return state, score > ROUNDING


@dataclass(frozen=True)
class SR(CheckpointRule):
    """SR1: stop once `w1 * p1 + w2 * (p1 - p2) + w3 * t / T > 0`.

    `p1` and `p2` are the two highest class probabilities, and `t / T` is the fraction of the
    horizon seen. The weights are those with the least held-out cost.

    It takes `alpha`, `costs` and `delay` as any `CostRule` does, and may stop only at `checkpoints`
    evenly spaced times (20 by default).

    Departures from the paper:
        - It runs on any classifier's calibrated held-out probabilities, not the paper's own.
        - A grid of 2,402 directions replaces the genetic search. Among ties, the one nearest their
          mean is kept.
        - There is no penalty on the weights.

    References:
        Mori et al. (2018).
    """

    def fit_checkpoints(self, data: CheckpointData) -> SrPolicy:
        """Choose the weights by grid search."""
        shape = data.replay.loss.shape
        progress = np.broadcast_to(data.replay.progress, shape)
        features = np.dstack([top_and_margin(data.proba), progress]).astype(np.float32)
        terms, size = features.reshape(-1, 3).T.copy(), max(_BLOCK_VALUES // progress.size, 1)
        blocks = np.split(CANDIDATES, range(size, len(CANDIDATES), size))
        fires = ((block @ terms > ROUNDING).reshape(-1, *shape) for block in blocks)
        with one_blas_thread():
            cost = np.concatenate([data.mean_cost(block_fires) for block_fires in fires])
        # With few series many candidates tie, and the most central is likeliest to generalise.
        best = CANDIDATES[cost <= cost.min() + 1e-12]
        weights = best[np.square(best - best.mean(axis=0)).sum(axis=1).argmin()]
        summary = "stop once {:+.1f} p1 {:+.1f} (p1 - p2) {:+.1f} t / T is above 0".format(*weights)
        return SrPolicy(*data.policy_fields, weights, summary=summary)
