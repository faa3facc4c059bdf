"""Misclassification costs and delay costs, for the rules that minimise their sum."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Float, Int
from numpy.typing import ArrayLike

from jetsc.metrics import average_cost
from jetsc.settings import Settings
from jetsc.stopping.policy import Rule
from jetsc.stopping.replay import Objective


@dataclass(frozen=True)
class ExponentialDelay(Settings):
    """A delay cost that grows exponentially with earliness `e`: `start * (end / start) ** e`.

    Pass it as the `delay` of a `CostRule`. The default is the benchmark's `exp(t / T * log 100)`.

    Attributes:
        start: The cost at time 0, which must be positive.
        end: The cost at the end of a series.

    References:
        Renault et al. (2024), *Early Classification of Time Series: A Survey and Benchmark*.
    """

    start: float = 1.0
    end: float = 100.0

    def __post_init__(self) -> None:
        self._require_number("start", 0, math.inf)
        self._require("start", lambda start: start > 0, "above 0")
        self._require_number("end", self.start, math.inf)

    def __call__(self, earliness: np.ndarray | float) -> np.ndarray | float:
        """Return the cost at each `earliness`, which is a number or an array of any shape."""
        return self.start * (self.end / self.start) ** earliness


@dataclass(frozen=True)
class CostRule(Rule):
    """The base class of rules that minimise `alpha * error cost + (1 - alpha) * delay cost`.

    Give either `alpha`, or both `costs` and `delay`, which are then added with no weights. With
    `alpha`, `costs` is optional, and `delay` may be a list or an `ExponentialDelay`.

    A subclass defines `fit`, and can score its candidates with `cost`.

    Attributes:
        alpha: The weight of errors against delay, from 0 to 1. A higher value waits longer.
        costs: `(classes, classes)` misclassification costs as `[true class][answer]`, in the order
            of `Classifier.classes`. The answer is then the class of least expected cost. By default
            every error costs 1.
        delay: The cost of waiting. By default it is the earliness, the fraction of the series seen.
            A number is the cost of waiting for a whole series, and accrues linearly. A list gives
            the costs at evenly spaced points from time 0 to the end, interpolated linearly. It may
            also be an `ExponentialDelay`.
    """

    alpha: float | None = None
    costs: Sequence[Sequence[float]] | np.ndarray | None = None  # Stored as a tuple of tuples.
    delay: float | Sequence[float] | np.ndarray | ExponentialDelay | None = None

    def __post_init__(self) -> None:
        name, delay_is_number = type(self).__name__, np.isscalar(self.delay)
        if (self.costs is None or self.delay is None) if self.alpha is None else delay_is_number:
            raise ValueError(
                f"{name} takes either alpha, or both costs and delay. Beside alpha, it takes "
                "costs, and a delay that is a list or an ExponentialDelay"
            )
        if self.alpha is not None:
            self._require_number("alpha")
        if self.costs is not None:
            self._set("costs", _cost_matrix(name, self.costs))
        if delay_is_number:
            self._require_number("delay", 0, math.inf)
        elif not isinstance(self.delay, ExponentialDelay | None):
            self._set("delay", _delay_table(name, self.delay))

    def delay_cost(self, earliness: np.ndarray | float) -> Any:
        """Return the cost of waiting until each `earliness`, before it is weighted by `alpha`."""
        if isinstance(self.delay, tuple):
            return np.interp(earliness, np.linspace(0, 1, len(self.delay)), self.delay)
        if callable(self.delay):
            return self.delay(earliness)
        return earliness if self.delay is None else np.multiply(self.delay, earliness)

    def cost(
        self,
        truth: Int[np.ndarray, " cases"],
        answers: Int[np.ndarray, " cases"],
        earliness: Float[np.ndarray, " cases"],
    ) -> float:
        """Measure decisions by this rule's cost.

        Args:
            truth: `(cases,)` the true classes, as indices. A label that the model does not know is
                -1, and costs as much as the worst error.
            answers: `(cases,)` the classes that were answered.
            earliness: `(cases,)` the fraction of each series that was seen.

        Returns:
            The mean cost over the series.
        """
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
        """Raise `ValueError` if `costs` is not for this number of `classes`."""
        if self.costs is not None and (rows := len(self.costs)) != classes:
            raise ValueError(f"costs has {rows} rows, but the model has {classes} classes")

    def objective(self, classes: int) -> tuple[Objective, np.ndarray | None]:
        """Rescale the cost so that an error costs about 1, as the fitting code assumes.

        Args:
            classes: The number of classes.

        Returns:
            objective: The rescaled delay cost.
            costs: `(classes, classes)` the rescaled error costs, or None if all errors cost 1.
        """
        self.check_classes(classes)
        zero_one = 1 - np.eye(classes)
        costs = zero_one if self.costs is None else np.array(self.costs)
        # Shifting each row and rescaling change no decision, and put the least expected cost of
        # any probabilities in [0, 1].
        regret = costs - costs.min(axis=1, keepdims=True)
        unit = regret.max(axis=0).min() or 1.0
        weight = 1.0 if self.alpha is None else Objective.of_alpha(self.alpha).delay
        full_delay = self.delay_cost(1.0) - self.delay_cost(0.0)
        is_linear = isinstance(self.delay, float | None) or not full_delay
        curve = None if is_linear else self._delay_fraction
        objective = Objective(weight * full_delay / unit, curve)
        return objective, None if np.array_equal(regret / unit, zero_one) else regret / unit

    def _delay_fraction(self, earliness: np.ndarray | float) -> Any:
        start = self.delay_cost(0.0)
        return (self.delay_cost(earliness) - start) / (self.delay_cost(1.0) - start)


def rare_class_costs(
    priors: ArrayLike, factor: float = 100.0
) -> Float[np.ndarray, "classes classes"]:
    """Make a cost matrix in which missing the rarest class costs `factor`, and other errors cost 1.

    Args:
        priors: `(classes,)` each class's frequency, such as `Classifier.priors`.
        factor: The cost of any wrong answer for a series of the rarest class.

    Returns:
        `(classes, classes)` costs as `[true class][answer]`, for `CostRule.costs`.

    Examples:
        >>> jetsc.rare_class_costs([0.9, 0.1]).tolist()
        [[0.0, 1.0], [100.0, 0.0]]

    References:
        Renault et al. (2024), *Early Classification of Time Series: A Survey and Benchmark*.
    """
    costs = 1 - np.eye(np.size(priors))
    costs[np.argmin(priors)] *= factor
    return costs


def _cost_matrix(name: str, costs: object) -> tuple[tuple[float, ...], ...]:
    wanted = f"{name} costs must be a square matrix of finite numbers, a row for each true class"
    matrix = _finite(costs, wanted)
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1]:
        raise ValueError(wanted)
    return tuple(map(tuple, matrix.tolist()))


def _delay_table(name: str, delay: object) -> tuple[float, ...]:
    wanted = (
        f"{name} delay must be a number, an ExponentialDelay, or a list of two or more finite "
        "costs that never fall"
    )
    table = _finite(delay, wanted)
    if table.ndim != 1 or len(table) < 2 or (np.diff(table) < 0).any():
        raise ValueError(wanted)
    return tuple(table.tolist())


def _finite(values: object, wanted: str) -> np.ndarray:
    try:
        array = np.asarray(values, float)
    except (TypeError, ValueError):
        raise ValueError(wanted) from None
    if not np.isfinite(array).all():
        raise ValueError(wanted)
    return array
