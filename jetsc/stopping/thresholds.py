"""The policy that most rules fit: a table of thresholds by time and answer."""

from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from jetsc.series.namespace import namespace
from jetsc.series.scores import HeldOut, Scored
from jetsc.series.times import period
from jetsc.stopping.policy import Policy
from jetsc.stopping.replay import Replay, first_reaching, make_replay, top_two


@dataclass(frozen=True, eq=False)
class Thresholds(Policy):
    """Stop once a signal reaches the threshold for the current period and the current answer.

    The signal is the answer's probability less `rival_weight` times the runner-up's: the
    confidence at weight 0, the margin at 1. With `costs`, 1 - expected cost stands in for each
    probability. With `priors`, rivals that are rarer than the answer count as if they were as
    common. The confidence must also reach any `least_confidence`.
    """

    times: np.ndarray = field(repr=False)  # (P,) the start of each period, from 1
    thresholds: np.ndarray = field(repr=False)  # (P, K), or (P, 1) if shared; inf: do not stop
    rival_weight: float = 0.0
    costs: np.ndarray | None = field(default=None, repr=False)  # (K, K) [true class, answer]
    priors: np.ndarray | None = field(default=None, repr=False)  # (K,)
    least_confidence: float | None = None

    @classmethod
    def constant(cls, threshold: float, summary: str) -> Self:
        """One confidence threshold for all times and classes."""
        return cls(np.array([1]), np.array([[threshold]], float), summary=summary)

    def fit(self, held: HeldOut) -> Self:
        classes = held.scores.shape[2]
        widths = {
            len(part) for part in (self.thresholds.T, self.costs, self.priors) if part is not None
        }
        if not widths <= {1, classes}:
            raise ValueError(f"this policy was not fitted for a model of {classes} classes")
        return self

    def step(self, memory: Any, proba: Any, time: Any) -> tuple[Any, Any, Any]:
        answer, confidence, rival = top_two(proba, self.costs, self.priors)
        return memory, answer, self._accepts(answer, confidence, rival, time)

    def over_time(self, proba: Any, observed: Any) -> tuple[Any, Any]:
        """With no memory, `step` serves every series and time at once, and needs no compiling."""
        return self.step((), proba, np.arange(1, proba.shape[1] + 1))[1:]

    def replay(self, held: HeldOut) -> tuple[np.ndarray, np.ndarray]:
        """Nothing changes between the held-out times and its own, so only those are tried."""
        times = np.union1d(held.times, self.times.clip(held.times[0], held.horizon))
        replay = make_replay(held, self.costs, times, self.priors)
        stop = self.stop_index(replay)
        return replay.answer[np.arange(held.cases), stop], np.minimum(times[stop], held.lengths)

    def stops_by_confidence(self, levels: np.ndarray, chunk: Scored, horizon: int) -> np.ndarray:
        """The stopping times (n, G) at each increasing `least_confidence` in `levels` (G,)."""
        answer, confidence, rival = top_two(chunk.proba, self.costs, self.priors)
        fires = self._accepts(answer, confidence, rival, np.arange(1, answer.shape[1] + 1))
        return first_stops(confidence, fires & chunk.stoppable, levels, chunk.lengths, horizon)

    def stop_index(self, replay: Replay) -> np.ndarray:
        """The period (N,) in which it stops each series."""
        fires = self._accepts(replay.answer, replay.confidence, replay.rival, replay.times)
        return (fires | replay.ended).argmax(axis=1)

    def _accepts(self, answer: Any, confidence: Any, rival: Any, time: Any) -> Any:
        xp = namespace(answer)
        table, confidence, rival = (
            xp.asarray(part, np.float32) for part in (self.thresholds, confidence, rival)
        )
        periods = xp.broadcast_to(period(self.times, time), answer.shape)
        threshold = table[periods, answer if table.shape[1] > 1 else 0]
        sure_enough = self.least_confidence is None or confidence >= np.float32(
            self.least_confidence
        )
        return sure_enough & (confidence - self.rival_weight * rival >= threshold)


def threshold_stops(levels: np.ndarray, chunk: Scored, horizon: int) -> np.ndarray:
    """The stopping times (n, G) under each of the increasing constant thresholds `levels` (G,)."""
    return first_stops(chunk.proba.max(axis=-1), chunk.stoppable, levels, chunk.lengths, horizon)


def first_stops(
    signal: np.ndarray, allowed: np.ndarray, levels: np.ndarray, lengths: np.ndarray, horizon: int
) -> np.ndarray:
    """When (n, G) a `signal` (n, T) first reaches each level where `allowed`, else the end."""
    xp = namespace(signal)
    signal = xp.where(allowed, signal, -np.inf).astype(np.float32)
    reached = first_reaching(signal, levels.astype(np.float32))
    return xp.minimum(reached + 1, xp.minimum(lengths, horizon)[:, None])
