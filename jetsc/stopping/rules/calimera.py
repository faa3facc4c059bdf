"""CALIMERA (Bilski and Jastrzebska 2023): backward induction with kernel ridge regression."""

from dataclasses import dataclass, field

import numpy as np
from jaxtyping import Float

from jetsc.ops.blas import one_blas_thread
from jetsc.series.namespace import AnyArray, namespace
from jetsc.stopping.checkpoints import (
    CheckpointData,
    CheckpointPolicy,
    CheckpointRule,
    State,
    lookup,
    rbf,
    top_and_margin,
)

MAX_CENTRES = 256  # The kernel is so smooth that more centres hardly change the regression.
_JITTER = 1e-7  # Just enough to keep the regression solvable when centres coincide.


@dataclass(frozen=True, eq=False)
class CalimeraPolicy(CheckpointPolicy):
    """Stop where a kernel regression predicts that waiting costs more than stopping.

    Attributes:
        centres: The kernel's centres, for each checkpoint but the last.
        weights: The regression weight of each centre.
    """

    centres: Float[np.ndarray, "times-1 centres features"] = field(repr=False)
    weights: Float[np.ndarray, "times-1 centres"] = field(repr=False)

    def at_checkpoint(
        self, state: State, index: AnyArray | int, proba: AnyArray, answer: AnyArray
    ) -> tuple[State, AnyArray]:
        kernel = _kernel(_features(proba), lookup(self.centres, index))
        return state, kernel @ lookup(self.weights, index) > 0


@dataclass(frozen=True)
class CALIMERA(CheckpointRule):
    """CALIMERA: stop once a regression predicts that waiting would raise the expected cost.

    Working back from the last checkpoint, it fits a kernel ridge regression at each one. The inputs
    are the class probabilities, their maximum and their margin. The target is the cost of
    continuing under the later regressions, minus the cost of stopping now. These are expected costs
    under the probabilities, so the labels are not used.

    It takes `alpha`, `costs` and `delay` as any `CostRule` does, and may stop only at `checkpoints`
    evenly spaced times (20 by default).

    Departures from the paper:
        - It runs on any classifier's calibrated held-out probabilities, not the paper's own.
        - The kernel has at most 256 centres, although the regression is fitted to every series.

    References:
        Bilski and Jastrzebska (2023).
    """

    def fit_checkpoints(self, data: CheckpointData) -> CalimeraPolicy:
        """Fit one regression for each checkpoint but the last."""
        replay = data.replay
        cost = data.objective.cost(1 - replay.confidence, replay.earliness)
        features = _features(data.proba[:, :-1]).swapaxes(0, 1).astype(float)
        centres = features[:, :MAX_CENTRES]
        weights, future_cost = np.zeros(centres.shape[:2]), cost[:, -1].copy()
        with one_blas_thread():
            for now in reversed(range(len(features))):
                kernel, running = _kernel(features[now], centres[now]), ~replay.ended[:, now]
                weights[now] = _ridge(kernel, running, future_cost - cost[:, now])
                stops = ~running | (kernel @ weights[now] > 0)
                future_cost = np.where(stops, cost[:, now], future_cost)
        tables = centres.astype(np.float32), weights.astype(np.float32)
        summary = "stop when CALIMERA's regression predicts a loss from waiting"
        return CalimeraPolicy(*data.policy_fields, *tables, summary=summary)


def _ridge(kernel: np.ndarray, rows: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Kernel ridge weights (centres,) with a penalty of 1, fitted to the series masked by `rows`.

    `kernel` is (cases, centres), where the centres are the first series. `target` is (cases,).
    """
    count, design = kernel.shape[1], kernel[rows]
    gram = design.T @ design + kernel[:count] + _JITTER * np.eye(count)
    return np.linalg.solve(gram, design.T @ target[rows])


def _features(proba: AnyArray) -> AnyArray:
    return namespace(proba).concatenate([proba, top_and_margin(proba)], axis=-1)


def _kernel(features: AnyArray, centres: AnyArray) -> AnyArray:
    return rbf(features, centres, 1 / centres.shape[-1])
