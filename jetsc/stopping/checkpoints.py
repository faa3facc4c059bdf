"""Base classes for the published rules that are fitted, and may stop, only at a few checkpoints.

These are `CALIMERA`, `ECEC`, `Economy`, `SR` and `TEASER`.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Float, Int, PyTree

from jetsc.series.namespace import AnyArray, namespace
from jetsc.series.scores import HeldOut
from jetsc.series.times import period
from jetsc.stopping.costs import CostRule
from jetsc.stopping.policy import Policy
from jetsc.stopping.replay import Objective, Replay, make_replay, subsample, top_two
from jetsc.stopping.thresholds import Thresholds

State = Sequence[AnyArray]  # What a policy remembers from one checkpoint to the next.


class CheckpointData(NamedTuple):
    """Held-out series at a rule's checkpoints, with the cost of stopping at each.

    Attributes:
        proba: The calibrated probabilities.
        replay: The result of each stop. Its `earliness` is the fraction of the delay cost due.
        objective: The cost to minimise.
        costs: The error costs as [true class, answer], or None for the 0-1 loss.
    """

    proba: Float[np.ndarray, "cases times classes"]
    replay: Replay
    objective: Objective
    costs: Float[np.ndarray, "classes classes"] | None

    @property
    def policy_fields(self) -> tuple[np.ndarray, int, np.ndarray | None]:
        """The `times`, `classes` and `costs` with which every `CheckpointPolicy` begins."""
        return self.replay.times, self.replay.classes, self.costs

    def mean_cost(self, fires: np.ndarray) -> np.ndarray | float:
        """The cost (...) if each series stops at its first True in `fires` (..., cases, times)."""
        replay = self.replay
        at = np.arange(replay.cases), (fires | replay.ended).argmax(axis=-1)
        return self.objective.cost(replay.loss[at].mean(-1), replay.earliness[at].mean(-1))


@dataclass(frozen=True)
class CheckpointRule(CostRule):
    """A cost rule that may stop only at evenly spaced checkpoints.

    A subclass defines `fit_checkpoints`. Unlike in their papers, these rules run on the calibrated
    held-out probabilities of any classifier, for at most 4,000 series. With `costs`, they answer
    the class of least expected cost. With no held-out series, they wait to the end.

    Attributes:
        checkpoints: The number of checkpoints. Checkpoint `k` is the last held-out time at or
            before `ceil(k * horizon / checkpoints)`. If there are fewer such times, all are used.
    """

    checkpoints: int = field(default=20, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_count("checkpoints")

    def fit_checkpoints(self, data: CheckpointData) -> "CheckpointPolicy":
        """Fit the policy to `data`, which has at least one series and two checkpoints."""
        raise NotImplementedError

    def fit(self, held: HeldOut) -> Policy:
        """Reduce `held` to the checkpoints, and pass it to `fit_checkpoints`."""
        objective, costs = self.objective(held.scores.shape[2])
        times = held.times
        if len(times) > self.checkpoints:
            even = -(-held.horizon * np.arange(1, self.checkpoints + 1) // self.checkpoints)
            times = np.unique(times[period(times, even)])
        if not held.cases or len(times) < 2:
            never, summary = np.array([[np.inf]]), "wait for the end of each series"
            return Thresholds(np.array([1]), never, costs=costs, summary=summary)
        held = subsample(held.at(times))
        held = held._replace(scores=held.scores.astype(np.float32))
        replay = objective.linearise(make_replay(held, costs))
        return self.fit_checkpoints(CheckpointData(held.scores, replay, objective, costs))


@dataclass(frozen=True, eq=False)
class CheckpointPolicy(Policy):
    """A policy that decides whether to stop once at each checkpoint before the horizon.

    If a checkpoint's sample is missing, the next observed one takes its place. A subclass defines
    `at_checkpoint`, and also `initial_state` if it has memory.

    Attributes:
        times: The checkpoints, of which the last is the horizon.
        classes: The number of classes.
        costs: The error costs as [true class, answer], or None to answer the most probable class.
    """

    times: Int[np.ndarray, " times"] = field(repr=False)
    classes: int
    costs: Float[np.ndarray, "classes classes"] | None = field(repr=False)

    def initial_state(self) -> State:
        """The state of a series before its first checkpoint."""
        return ()

    def at_checkpoint(
        self, state: State, index: AnyArray | int, proba: AnyArray, answer: AnyArray
    ) -> tuple[State, AnyArray]:
        """Return the new state and whether to stop (...), at the checkpoint `times[index]`.

        `proba` is (..., classes), and `answer` (...) is the class that would be answered. They are
        JAX arrays for one series, or NumPy arrays for a batch.
        """
        raise NotImplementedError

    def fit(self, held: HeldOut) -> Self:
        if (classes := held.scores.shape[2]) != self.classes:
            raise ValueError(f"this policy was not fitted for a model of {classes} classes")
        return self

    def start(self, classes: int) -> PyTree:
        """The memory is the number of checkpoints handled so far, and the subclass's state."""
        return 0, self.initial_state()

    def step(
        self, memory: PyTree, proba: AnyArray, time: AnyArray | int
    ) -> tuple[PyTree, AnyArray, AnyArray]:
        xp, (handled, state) = namespace(proba, time), memory
        passed = (xp.asarray(self.times) <= time).sum(dtype=np.int32)
        due, answer = (handled < passed) & (passed < len(self.times)), self._answer(proba)
        index = xp.clip(passed - 1, 0, len(self.times) - 2)
        updated, stop = self.at_checkpoint(state, index, proba, answer)
        state = tuple(xp.where(due, new, old) for new, old in zip(updated, state, strict=True))
        return (passed, state), answer, due & stop

    def over_time(self, proba: AnyArray, observed: AnyArray) -> tuple[AnyArray, AnyArray]:
        """For NumPy arrays, loop over only the checkpoints, with nothing to compile."""
        if namespace(proba) is not np:
            return super().over_time(proba, observed)
        return self._over_checkpoints(proba, observed, self.times - 1)

    def replay(self, held: HeldOut) -> tuple[np.ndarray, np.ndarray]:
        """Try only the checkpoints, the last of which forces a decision."""
        if held.horizon != self.times[-1]:
            return super().replay(held)
        held, steps = held.at(self.times), np.arange(len(self.times))
        observed = self.times <= held.lengths[:, None]
        answers, stops = self._over_checkpoints(held.scores, observed, steps)
        at = (stops | ~observed | (steps == steps[-1])).argmax(axis=1)
        return answers[np.arange(held.cases), at], np.minimum(self.times[at], held.lengths)

    def _over_checkpoints(
        self, proba: np.ndarray, observed: np.ndarray, columns: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """`over_time` in NumPy, where checkpoint k is at `columns[k]` along the time axis."""
        proba = proba.astype(np.float32, copy=False)
        answers, stops = self._answer(proba), np.zeros(observed.shape, bool)
        state = [np.repeat(np.asarray(part)[None], len(proba), 0) for part in self.initial_state()]
        for index, start in enumerate(columns[:-1][columns[:-1] < proba.shape[1]]):
            # Use each series' first observed sample before the next checkpoint, if it has one.
            window = observed[:, start : columns[index + 1]]
            rows = np.flatnonzero(window.any(axis=1))
            at = rows, start + window[rows].argmax(axis=1)
            current = [part[rows] for part in state]
            updated, stops[at] = self.at_checkpoint(current, index, proba[at], answers[at])
            for part, new in zip(state, updated, strict=True):
                part[rows] = new
        return answers, stops

    def _answer(self, proba: AnyArray) -> AnyArray:
        return proba.argmax(axis=-1) if self.costs is None else top_two(proba, self.costs)[0]


def top_and_margin(proba: Float[AnyArray, "*batch classes"]) -> Float[AnyArray, "*batch 2"]:
    """The highest probability, and its lead over the second highest."""
    _, top, second = top_two(proba)
    return namespace(proba).stack([top, top - second], axis=-1)


def rbf(
    points: Float[AnyArray, "*batch features"],
    centres: Float[AnyArray, "centres features"],
    gamma: float,
) -> Float[AnyArray, "*batch centres"]:
    """The RBF kernel `exp(-gamma * squared distance)` between each point and each centre."""
    xp = namespace(points, centres)
    squares = xp.broadcast_to((centres**2).sum(axis=-1), (*points.shape[:-1], len(centres)))
    squares = squares + (points**2).sum(axis=-1, keepdims=True) - 2 * points @ centres.T
    return xp.exp(-gamma * squares)


def lookup(table: AnyArray, index: AnyArray | int) -> AnyArray:
    """`table[index]`, in a form that also works for a NumPy table and a traced JAX index."""
    return namespace(table, index).asarray(table)[index]
