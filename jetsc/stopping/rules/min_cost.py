"""The least cost of errors and waiting together."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from jetsc.metrics import average_cost
from jetsc.series.scores import HeldOut
from jetsc.stopping.least_cost import least_cost
from jetsc.stopping.policy import Rule
from jetsc.stopping.replay import Objective
from jetsc.stopping.thresholds import Thresholds


@dataclass(frozen=True)
class MinCost(Rule):
    """Minimise `alpha * error + (1 - alpha) * earliness`, or a cost in the user's own units.

    The latter is `costs[true class][answer] + delay * earliness`, with classes in the order of
    `Classifier.classes`: `delay` is the cost of waiting for a whole series. The answer is then the
    class of least expected cost, which need not be the most probable.
    """

    alpha: float | None = None
    costs: Any = None  # any (K, K) array-like; kept as a tuple of tuples
    delay: float | None = None

    def __post_init__(self) -> None:
        given = (self.alpha is not None, self.costs is not None, self.delay is not None)
        if given == (True, False, False):
            self._require_number("alpha")
        elif given == (False, True, True):
            self._require_number("delay", 0, math.inf)
            self._set("costs", _cost_matrix(self.costs))
        else:
            raise ValueError("MinCost takes either alpha, or both costs and delay")

    def fit(self, held: HeldOut) -> Thresholds:
        if self.alpha is not None:
            return least_cost(held, Objective.of_alpha(self.alpha))
        assert self.delay is not None
        costs, classes = np.array(self.costs), held.scores.shape[2]
        if len(costs) != classes:
            raise ValueError(f"costs has {len(costs)} rows, but the model has {classes} classes")
        # Neither step changes a decision; together they keep the least expected cost in [0, 1].
        regret = costs - costs.min(axis=1, keepdims=True)
        unit = regret.max(axis=0).min() or 1.0
        is_plain = np.array_equal(regret / unit, 1 - np.eye(classes))
        return least_cost(held, Objective(self.delay / unit), None if is_plain else regret / unit)

    def cost(self, truth: np.ndarray, answers: np.ndarray, earliness: np.ndarray) -> float:
        """A label that the model lacks, coded -1, costs what the worst mistake does."""
        if self.alpha is not None:
            return float(average_cost(np.mean(answers == truth), earliness.mean(), self.alpha))
        costs = np.array(self.costs)
        mistakes = np.where(truth < 0, costs.max(), costs[truth, answers])
        return float(np.mean(mistakes + self.delay * earliness))


def _cost_matrix(costs: Any) -> tuple[tuple[float, ...], ...]:
    wanted = "MinCost costs must be a square matrix of finite numbers, a row for each true class"
    try:
        matrix = np.asarray(costs, float)
    except (TypeError, ValueError):
        raise ValueError(wanted) from None
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1] or not np.isfinite(matrix).all():
        raise ValueError(wanted)
    return tuple(map(tuple, matrix.tolist()))
