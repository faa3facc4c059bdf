"""CALIMERA (Bilski and Jastrzebska 2023): regress the cost of waiting, from the end backwards."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from jetsc.ops.blas import one_blas_thread
from jetsc.series.namespace import namespace
from jetsc.stopping.checkpoints import (
    CheckpointPolicy,
    CheckpointRule,
    Trials,
    rbf,
    row,
    top_and_margin,
)

MOST_CENTRES = 256  # The kernel is so smooth that more add nothing.
_JITTER = 1e-7  # Only keeps the regression solvable when centres coincide.


@dataclass(frozen=True, eq=False)
class CalimeraPolicy(CheckpointPolicy):
    """Stop where a kernel regression predicts that waiting costs more."""

    centres: np.ndarray = field(repr=False)  # (P - 1, M, K + 2)
    weights: np.ndarray = field(repr=False)  # (P - 1, M)

    def consult(self, state: Any, index: Any, proba: Any, answer: Any) -> tuple[Any, Any]:
        kernel = _kernel(_features(proba), row(self.centres, index))
        return state, kernel @ row(self.weights, index) > 0


@dataclass(frozen=True)
class CALIMERA(CheckpointRule):
    """Stop once waiting is predicted to cost more than it gains, if later choices are the same.

    Costs are those that the probabilities expect, so the labels play no part.
    """

    def fit_trials(self, trials: Trials) -> CalimeraPolicy:
        replay = trials.replay
        cost = trials.objective.cost(1 - replay.confidence, replay.earliness)
        features = _features(trials.proba[:, :-1]).swapaxes(0, 1).astype(float)
        centres = features[:, :MOST_CENTRES]
        weights, ahead = np.zeros(centres.shape[:2]), cost[:, -1].copy()
        with one_blas_thread():
            for now in reversed(range(len(features))):
                kernel, running = _kernel(features[now], centres[now]), ~replay.ended[:, now]
                weights[now] = _ridge(kernel, running, ahead - cost[:, now])
                ahead = np.where(~running | (kernel @ weights[now] > 0), cost[:, now], ahead)
        tables = centres.astype(np.float32), weights.astype(np.float32)
        summary = "stop when CALIMERA's regression predicts a loss from waiting"
        return CalimeraPolicy(*trials.layout, *tables, summary=summary)


def _ridge(kernel: np.ndarray, rows: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Kernel ridge weights (M,) at penalty 1, for some `rows` (N,) of `target` (N,).

    `kernel` (N, M) is from every series to the first M of them.
    """
    count, design = kernel.shape[1], kernel[rows]
    gram = design.T @ design + kernel[:count] + _JITTER * np.eye(count)
    return np.linalg.solve(gram, design.T @ target[rows])


def _features(proba: Any) -> Any:
    return namespace(proba).concatenate([proba, top_and_margin(proba)], axis=-1)


def _kernel(features: Any, centres: Any) -> Any:
    return rbf(features, centres, 1 / centres.shape[-1])
