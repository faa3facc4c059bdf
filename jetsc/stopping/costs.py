"""What errors and waiting cost, for every rule that minimises a cost."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from jetsc.metrics import average_cost
from jetsc.settings import Settings
from jetsc.stopping.policy import Rule
from jetsc.stopping.replay import Objective


@dataclass(frozen=True)
class ExponentialDelay(Settings):
    """A delay cost that grows by a constant factor, from `start` at time 0 to `end` at the end.

    The default is Renault et al.'s `exp(t / T * log 100)`.
    """

    start: float = 1.0
    end: float = 100.0

    def __post_init__(self) -> None:
        self._require_number("start", 0, math.inf)
        self._require("start", lambda start: start > 0, "above 0")
        self._require_number("end", self.start, math.inf)

    def __call__(self, earliness: Any) -> Any:
        """The cost at each `earliness` (...)."""
        return self.start * (self.end / self.start) ** earliness


@dataclass(frozen=True)
class CostRule(Rule):
    """The base of rules that minimise `alpha * error cost + (1 - alpha) * delay cost`.

    Attributes:
        alpha: Without it the two costs are added as they are, and both must be given.
        costs: (K, K) as [true class][answer], in the order of `Classifier.classes`. The answer is
            then the class of least expected cost. By default every error costs 1.
        delay: The cost of waiting, by default the earliness. A number is the cost of a whole
            series, which accrues evenly. A list has the costs at evenly spaced points from time 0
            to the end, joined by lines. It may also be an `ExponentialDelay`.
    """

    alpha: float | None = None
    costs: Any = None  # kept as a tuple of tuples
    delay: Any = None

    def __post_init__(self) -> None:
        name, is_line = type(self).__name__, np.isscalar(self.delay)
        if (self.costs is None or self.delay is None) if self.alpha is None else is_line:
            raise ValueError(
                f"{name} takes either alpha, or both costs and delay. Beside alpha, it takes "
                "costs, and a delay that is a list or an ExponentialDelay"
            )
        if self.alpha is not None:
            self._require_number("alpha")
        if self.costs is not None:
            self._set("costs", _cost_matrix(name, self.costs))
        if is_line:
            self._require_number("delay", 0, math.inf)
        elif not isinstance(self.delay, ExponentialDelay | None):
            self._set("delay", _delay_table(name, self.delay))

    def delay_cost(self, earliness: Any) -> Any:
        """The cost of waiting until each `earliness` (...), before `alpha` weighs it."""
        if isinstance(self.delay, tuple):
            return np.interp(earliness, np.linspace(0, 1, len(self.delay)), self.delay)
        if callable(self.delay):
            return self.delay(earliness)
        return earliness if self.delay is None else self.delay * earliness

    def cost(self, truth: np.ndarray, answers: np.ndarray, earliness: np.ndarray) -> float:
        """A label that the model lacks, coded -1, costs what the worst mistake does."""
        waiting = self.delay_cost(earliness)
        if self.costs is None:
            assert self.alpha is not None
            return float(average_cost(np.mean(answers == truth), waiting.mean(), self.alpha))
        costs = np.array(self.costs)
        mistakes = np.where(truth < 0, costs.max(), costs[truth, answers])
        if self.alpha is None:
            return float(np.mean(mistakes + waiting))
        return float(np.mean(self.alpha * mistakes + (1 - self.alpha) * waiting))

    def check_classes(self, classes: int) -> None:
        """Refuse `costs` of another size."""
        if self.costs is not None and (rows := len(self.costs)) != classes:
            raise ValueError(f"costs has {rows} rows, but the model has {classes} classes")

    def objective(self, classes: int) -> tuple[Objective, np.ndarray | None]:
        """The same cost in units of about one error, and its matrix (K, K) unless that is plain."""
        self.check_classes(classes)
        plain = 1 - np.eye(classes)
        costs = plain if self.costs is None else np.array(self.costs)
        # Neither step changes a decision; together they keep the least expected cost in [0, 1].
        regret = costs - costs.min(axis=1, keepdims=True)
        unit = regret.max(axis=0).min() or 1.0
        weight = 1.0 if self.alpha is None else Objective.of_alpha(self.alpha).delay
        whole = self.delay_cost(1.0) - self.delay_cost(0.0)
        is_line = isinstance(self.delay, float | None) or not whole
        objective = Objective(weight * whole / unit, None if is_line else self._accrued)
        return objective, None if np.array_equal(regret / unit, plain) else regret / unit

    def _accrued(self, earliness: Any) -> Any:
        start = self.delay_cost(0.0)
        return (self.delay_cost(earliness) - start) / (self.delay_cost(1.0) - start)


def rare_class_costs(priors: Any, factor: float = 100.0) -> np.ndarray:
    """Costs (K, K): `factor` for missing the class with the least of `priors` (K,), else 1."""
    costs = 1 - np.eye(len(priors))
    costs[np.argmin(priors)] *= factor
    return costs


def _cost_matrix(name: str, costs: Any) -> tuple[tuple[float, ...], ...]:
    wanted = f"{name} costs must be a square matrix of finite numbers, a row for each true class"
    matrix = _finite(costs, wanted)
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1]:
        raise ValueError(wanted)
    return tuple(map(tuple, matrix.tolist()))


def _delay_table(name: str, delay: Any) -> tuple[float, ...]:
    wanted = (
        f"{name} delay must be a number, an ExponentialDelay, or a list of two or more finite "
        "costs that never fall"
    )
    table = _finite(delay, wanted)
    if table.ndim != 1 or len(table) < 2 or (np.diff(table) < 0).any():
        raise ValueError(wanted)
    return tuple(table.tolist())


def _finite(values: Any, wanted: str) -> np.ndarray:
    try:
        array = np.asarray(values, float)
    except (TypeError, ValueError):
        raise ValueError(wanted) from None
    if not np.isfinite(array).all():
        raise ValueError(wanted)
    return array
