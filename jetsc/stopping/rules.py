"""The stopping rules: plain, checked settings. A setting left as None is fitted."""

import math
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np


@dataclass(frozen=True)
class BestHarmonicMean:
    """The default: aim for the best harmonic mean of accuracy and 1 - earliness."""


@dataclass(frozen=True)
class Threshold:
    """Stop once the top probability reaches `value`; None picks it for the harmonic mean."""

    value: float | None = None

    def __post_init__(self) -> None:
        if self.value is not None:
            _check_number(self, "value")


@dataclass(frozen=True)
class FixedTime:
    """Stop after a number of `samples`, or a `fraction` of the trained horizon.

    With neither, the time is picked for the harmonic mean.
    """

    samples: int | None = None
    fraction: float | None = None

    def __post_init__(self) -> None:
        if self.samples is not None and self.fraction is not None:
            raise ValueError("FixedTime takes samples or a fraction, not both")
        if self.fraction is not None:
            _check_number(self, "fraction")
        if self.samples is not None:
            if not isinstance(self.samples, Integral) or self.samples < 1:
                raise ValueError(
                    f"FixedTime samples must be a whole number from 1, not {self.samples!r}; "
                    "give a share of the series as fraction"
                )
            object.__setattr__(self, "samples", int(self.samples))


@dataclass(frozen=True)
class ECDIRE:
    """The rule of Mori et al. (2017): a safe time and a least margin for each class.

    A class is safe once it keeps the share `accuracy` of its full-length accuracy.
    """

    accuracy: float = 1.0

    def __post_init__(self) -> None:
        _check_number(self, "accuracy")


@dataclass(frozen=True)
class MarginTime:
    """Stop once the top class leads the next by a margin that changes linearly with time.

    The margin goes from `start` at time 0 to `end` at the horizon; a negative `end` sets a
    deadline. With neither, both are picked for the harmonic mean.
    """

    start: float | None = None
    end: float | None = None

    def __post_init__(self) -> None:
        if (self.start is None) != (self.end is None):
            raise ValueError("MarginTime takes both start and end, or neither")
        if self.start is not None:
            _check_number(self, "start", 0, math.inf)
            _check_number(self, "end", -math.inf, 1)


@dataclass(frozen=True)
class MinCost:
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
            _check_number(self, "alpha")
        elif given == (False, True, True):
            _check_number(self, "delay", 0, math.inf)
            object.__setattr__(self, "costs", _cost_matrix(self.costs))
        else:
            raise ValueError("MinCost takes either alpha, or both costs and delay")


@dataclass(frozen=True)
class Guarantee:
    """With probability 1 - `delta`, at most the share `gap` of series is spoilt by stopping early.

    A series is spoilt if the early answer is wrong where the full-length one is right. Pass this
    to `Classifier.certify` with series that no fitting step has seen.
    """

    gap: float = 0.05
    delta: float = 0.1

    def __post_init__(self) -> None:
        for name in ("gap", "delta"):
            _check_number(self, name)
            if getattr(self, name) in (0, 1):
                raise ValueError(f"Guarantee {name} must be above 0 and below 1")


Rule = BestHarmonicMean | Threshold | FixedTime | ECDIRE | MarginTime | MinCost | Guarantee

RULES: dict[str, type[Rule]] = {
    "best-hm": BestHarmonicMean,
    "threshold": Threshold,
    "fixed-time": FixedTime,
    "ecdire": ECDIRE,
    "margin-time": MarginTime,
    "min-cost": MinCost,
    "guarantee": Guarantee,
}


def _check_number(rule: Rule, name: str, low: float = 0, high: float = 1) -> None:
    """Require a finite number in [low, high], and store it as a plain float."""
    value = getattr(rule, name)
    if not (isinstance(value, Real) and math.isfinite(value) and low <= float(value) <= high):
        raise ValueError(
            f"{type(rule).__name__} {name} must be a finite number from {low} to {high}, "
            f"not {value!r}"
        )
    object.__setattr__(rule, name, float(value))


def _cost_matrix(costs: Any) -> tuple[tuple[float, ...], ...]:
    wanted = "MinCost costs must be a square matrix of finite numbers, a row for each true class"
    try:
        matrix = np.asarray(costs, float)
    except (TypeError, ValueError):
        raise ValueError(wanted) from None
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1] or not np.isfinite(matrix).all():
        raise ValueError(wanted)
    return tuple(map(tuple, matrix.tolist()))
