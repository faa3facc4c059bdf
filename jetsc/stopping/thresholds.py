"""The policy that most built-in rules return: a table of thresholds by time and answer."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np
from jaxtyping import Bool, Float, Int, PyTree

from jetsc.series.namespace import AnyArray, namespace
from jetsc.series.scores import HeldOut, Scored
from jetsc.series.times import period
from jetsc.stopping.policy import Policy
from jetsc.stopping.replay import Replay, first_reaching, make_replay, top_two


@dataclass(frozen=True, eq=False)
class Thresholds(Policy):
    """A policy that stops once a score reaches the threshold for the current time and answer.

    The score is `p1 - rival_weight * p2`, where `p1` is the answer's probability and `p2` is the
    runner-up's. It is the confidence at weight 0, and the margin at weight 1.

    Attributes:
        times: `(times,)` the time from which each row of `thresholds` applies.
        thresholds: `(times, classes)`, or `(times, 1)` if all answers share them. Infinity means
            that it never stops there.
        rival_weight: The weight of the runner-up in the score.
        costs: `(classes, classes)` error costs as `[true class, answer]`, or None. If given, the
            answer is the class of least expected cost, and one minus each class's expected cost
            takes the place of its probability.
        priors: `(classes,)` class frequencies, or None. If given, classes that are rarer than the
            answer are reweighted as if they were as common, before the score is taken.
        least_confidence: A minimum that `p1` must also reach, or None. `Guarantee` sets it.
    """

    times: Int[np.ndarray, " times"] = field(repr=False)
    thresholds: Float[np.ndarray, "times #classes"] = field(repr=False)
    rival_weight: float = 0.0
    costs: Float[np.ndarray, "classes classes"] | None = field(default=None, repr=False)
    priors: Float[np.ndarray, " classes"] | None = field(default=None, repr=False)
    least_confidence: float | None = None

    @classmethod
    def constant(cls, threshold: float, summary: str) -> Self:
        """Make a policy with one confidence `threshold` for all times and classes."""
        return cls(np.array([1]), np.array([[threshold]], float), summary=summary)

    def fit(self, held: HeldOut) -> Self:
        """Return the policy itself, after checking that it is for the same number of classes."""
        classes = held.scores.shape[2]
        widths = {
            len(part) for part in (self.thresholds.T, self.costs, self.priors) if part is not None
        }
        if not widths <= {1, classes}:
            raise ValueError(f"this policy was not fitted for a model of {classes} classes")
        return self

    def step(
        self,
        memory: PyTree,
        proba: Float[AnyArray, "*batch classes"],
        time: Int[AnyArray, "..."] | int,
    ) -> tuple[PyTree, Int[AnyArray, "*batch"], Bool[AnyArray, "*batch"]]:
        """As `Policy.step`, but `proba` may have leading axes, to which `time` is broadcast."""
        answer, confidence, runner_up = top_two(proba, self.costs, self.priors)
        return memory, answer, self._accepts(answer, confidence, runner_up, time)

    def over_time(
        self, proba: Float[AnyArray, "cases time classes"], observed: Bool[AnyArray, "cases time"]
    ) -> tuple[Int[AnyArray, "cases time"], Bool[AnyArray, "cases time"]]:
        """As `Policy.over_time`, in one vectorised call, since there is no memory to carry."""
        return self.step((), proba, np.arange(1, proba.shape[1] + 1))[1:]

    def replay(self, held: HeldOut) -> tuple[Int[np.ndarray, " cases"], Int[np.ndarray, " cases"]]:
        """As `Policy.replay`, but trying only the times at which a score or a threshold changes."""
        times = np.union1d(held.times, self.times.clip(held.times[0], held.horizon))
        replay = make_replay(held, self.costs, times, self.priors)
        stop = self.stop_index(replay)
        return replay.answer[np.arange(held.cases), stop], np.minimum(times[stop], held.lengths)

    def stops_by_confidence(
        self, candidates: Float[np.ndarray, " candidates"], chunk: Scored, horizon: int
    ) -> Int[AnyArray, "cases candidates"]:
        """Find the stopping times under each of several values of `least_confidence`.

        Args:
            candidates: `(candidates,)` the values to try, in increasing order.
            chunk: The probabilities of some series.
            horizon: The time at which a decision is forced.

        Returns:
            `(cases, candidates)` the number of samples seen before each decision.
        """
        answer, confidence, runner_up = top_two(chunk.proba, self.costs, self.priors)
        fires = self._accepts(answer, confidence, runner_up, np.arange(1, answer.shape[1] + 1))
        return _first_stops(confidence, fires & chunk.stoppable, candidates, chunk.lengths, horizon)

    def stop_index(self, replay: Replay) -> Int[np.ndarray, " cases"]:
        """Return `(cases,)` the index in `replay.times` at which each series stops."""
        fires = self._accepts(replay.answer, replay.confidence, replay.runner_up, replay.times)
        return (fires | replay.ended).argmax(axis=1)

    def _accepts(
        self, answer: AnyArray, confidence: AnyArray, runner_up: AnyArray, time: AnyArray | int
    ) -> AnyArray:
        xp = namespace(answer)
        # Compare in float32, so that NumPy and JAX reach the same decisions.
        table, confidence, runner_up = (
            xp.asarray(part, np.float32) for part in (self.thresholds, confidence, runner_up)
        )
        periods = xp.broadcast_to(period(self.times, time), answer.shape)
        threshold = table[periods, answer if table.shape[1] > 1 else 0]
        confident = self.least_confidence is None or confidence >= np.float32(self.least_confidence)
        return confident & (confidence - self.rival_weight * runner_up >= threshold)


def threshold_stops(
    thresholds: Float[AnyArray, " thresholds"], chunk: Scored, horizon: int
) -> Int[AnyArray, "cases thresholds"]:
    """Find the stopping times under each of several constant confidence thresholds.

    Args:
        thresholds: `(thresholds,)` the values to try, in increasing order.
        chunk: The probabilities of some series.
        horizon: The time at which a decision is forced.

    Returns:
        `(cases, thresholds)` the number of samples seen before each decision.
    """
    confidence = chunk.proba.max(axis=-1)
    return _first_stops(confidence, chunk.stoppable, thresholds, chunk.lengths, horizon)


def _first_stops(
    score: AnyArray, allowed: AnyArray, thresholds: AnyArray, lengths: AnyArray, horizon: int
) -> AnyArray:
    """The first `allowed` time at which `score` (cases, time) reaches each of `thresholds`.

    The result is (cases, thresholds). If there is no such time, it is the series' end or `horizon`.
    """
    xp = namespace(score)
    score = xp.where(allowed, score, -np.inf).astype(np.float32)
    reached = first_reaching(score, thresholds.astype(np.float32))
    return xp.minimum(reached + 1, xp.minimum(lengths, horizon)[:, None])
