"""What the field's triggers share: they are fitted, and may stop, only at a few checkpoints."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np

from jetsc.series.namespace import namespace
from jetsc.series.scores import HeldOut
from jetsc.series.times import period
from jetsc.stopping.costs import CostRule
from jetsc.stopping.policy import Policy
from jetsc.stopping.replay import Objective, Replay, make_replay, sample, top_two
from jetsc.stopping.thresholds import Thresholds


class Trials(NamedTuple):
    """N held-out series at P checkpoints, with what it would cost to stop at each."""

    proba: np.ndarray  # (N, P, K)
    replay: Replay  # whose `earliness` is the share of the delay cost that has accrued
    objective: Objective
    costs: np.ndarray | None  # (K, K)

    @property
    def layout(self) -> tuple[np.ndarray, int, np.ndarray | None]:
        """The first fields of a `CheckpointPolicy`."""
        return self.replay.times, self.replay.classes, self.costs

    def mean_cost(self, fires: np.ndarray) -> np.ndarray:
        """The objective (...) if each series stops where it first `fires` (..., N, P)."""
        replay = self.replay
        at = np.arange(replay.cases), (fires | replay.ended).argmax(axis=-1)
        return self.objective.cost(replay.loss[at].mean(-1), replay.earliness[at].mean(-1))


@dataclass(frozen=True)
class CheckpointRule(CostRule):
    """A cost rule with evenly spaced `checkpoints`. A subclass defines `fit_trials`."""

    checkpoints: int = field(default=20, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_count("checkpoints")

    def fit_trials(self, trials: Trials) -> "CheckpointPolicy":
        """The policy for at least one series and two checkpoints."""
        raise NotImplementedError

    def fit(self, held: HeldOut) -> Policy:
        objective, costs = self.objective(held.scores.shape[2])
        times = held.times
        if len(times) > self.checkpoints:
            even = -(-held.horizon * np.arange(1, self.checkpoints + 1) // self.checkpoints)
            times = np.unique(times[period(times, even)])
        if not held.cases or len(times) < 2:
            never, summary = np.array([[np.inf]]), "wait for the end of each series"
            return Thresholds(np.array([1]), never, costs=costs, summary=summary)
        held = sample(held.at(times))
        held = held._replace(scores=held.scores.astype(np.float32))
        replay = objective.accrue(make_replay(held, costs))
        return self.fit_trials(Trials(held.scores, replay, objective, costs))


@dataclass(frozen=True, eq=False)
class CheckpointPolicy(Policy):
    """Is consulted once for each checkpoint but the last, at the first observed sample from it on.

    A subclass defines `consult`, and `first_state` if it has memory.
    """

    times: np.ndarray = field(repr=False)  # (P,) the checkpoints, of which the last is the horizon
    classes: int
    costs: np.ndarray | None = field(repr=False)  # (K, K) [true class, answer]

    def first_state(self) -> tuple[Any, ...]:
        """The arrays that a series starts with."""
        return ()

    def consult(self, state: Any, index: Any, proba: Any, answer: Any) -> tuple[Any, Any]:
        """The new state and whether to stop (...), from `proba` (..., K) and its `answer` (...).

        `index` is the checkpoint's, below P - 1. The arrays may be NumPy's or JAX's.
        """
        raise NotImplementedError

    def fit(self, held: HeldOut) -> Self:
        if (classes := held.scores.shape[2]) != self.classes:
            raise ValueError(f"this policy was not fitted for a model of {classes} classes")
        return self

    def start(self, classes: int) -> Any:
        return 0, self.first_state()

    def step(self, memory: Any, proba: Any, time: Any) -> tuple[Any, Any, Any]:
        xp, (consulted, state) = namespace(proba, time), memory
        passed = (xp.asarray(self.times) <= time).sum(dtype=np.int32)
        due, answer = (consulted < passed) & (passed < len(self.times)), self._answer(proba)
        new, stop = self.consult(state, xp.clip(passed - 1, 0, len(self.times) - 2), proba, answer)
        state = tuple(xp.where(due, now, was) for now, was in zip(new, state, strict=True))
        return (passed, state), answer, due & stop

    def over_time(self, proba: Any, observed: Any) -> tuple[Any, Any]:
        """On the host only the checkpoints are visited, and nothing is compiled."""
        if namespace(proba) is not np:
            return super().over_time(proba, observed)
        return self._visit(proba, observed, self.times - 1)

    def replay(self, held: HeldOut) -> tuple[np.ndarray, np.ndarray]:
        """Only the checkpoints are tried, and the last of them forces a decision."""
        if held.horizon != self.times[-1]:
            return super().replay(held)
        held, steps = held.at(self.times), np.arange(len(self.times))
        observed = self.times <= held.lengths[:, None]
        answers, stops = self._visit(held.scores, observed, steps)
        at = (stops | ~observed | (steps == steps[-1])).argmax(axis=1)
        return answers[np.arange(held.cases), at], np.minimum(self.times[at], held.lengths)

    def _visit(self, proba: np.ndarray, observed: np.ndarray, starts: np.ndarray) -> Any:
        """`over_time`, with the checkpoints in the columns `starts` (P,)."""
        proba = proba.astype(np.float32, copy=False)
        answers, stops = self._answer(proba), np.zeros(observed.shape, bool)
        state = [np.repeat(np.asarray(part)[None], len(proba), 0) for part in self.first_state()]
        for index, start in enumerate(starts[:-1][starts[:-1] < proba.shape[1]]):
            window = observed[:, start : starts[index + 1]]
            rows = np.flatnonzero(window.any(axis=1))
            at = rows, start + window[rows].argmax(axis=1)
            new, stops[at] = self.consult([a[rows] for a in state], index, proba[at], answers[at])
            for part, now in zip(state, new, strict=True):
                part[rows] = now
        return answers, stops

    def _answer(self, proba: Any) -> Any:
        return proba.argmax(axis=-1) if self.costs is None else top_two(proba, self.costs)[0]


def top_and_margin(proba: Any) -> Any:
    """The top probability, and its lead over the next: (..., K) -> (..., 2)."""
    _, top, second = top_two(proba)
    return namespace(proba).stack([top, top - second], axis=-1)


def rbf(points: Any, centres: Any, gamma: float) -> Any:
    """`exp(-gamma * squared distance)` (..., M), from `points` (..., F) to `centres` (M, F)."""
    xp = namespace(points, centres)
    squares = xp.broadcast_to((centres**2).sum(axis=-1), (*points.shape[:-1], len(centres)))
    squares = squares + (points**2).sum(axis=-1, keepdims=True) - 2 * points @ centres.T
    return xp.exp(-gamma * squares)


def row(table: Any, index: Any) -> Any:
    """`table[index]`, where a NumPy table may meet an index that JAX traces."""
    return namespace(table, index).asarray(table)[index]
