"""Held-out series reduced to what stopping depends on, so that a policy is cheap to try."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jetsc.metrics import harmonic_mean, share_seen
from jetsc.series.scores import HeldOut, period
from jetsc.stopping.policy import Policy, top_two

MAX_SERIES = 4000  # more hardly change a policy, and fitting must stay interactive
TRUST_SERIES = 100  # with this many, observed and predicted losses weigh the same


class Replay(NamedTuple):
    """What would happen on stopping each of N series at each of P times. Arrays are (N, P)."""

    confidence: np.ndarray  # 1 - the expected loss of the answer
    rival: np.ndarray  # the same for the runner-up
    answer: np.ndarray
    loss: np.ndarray  # 0 or 1, or the entry of the cost matrix
    earliness: np.ndarray
    ended: np.ndarray  # whether the decision is forced by now
    codes: np.ndarray  # (N,)
    times: np.ndarray  # (P,)
    classes: int

    @property
    def cases(self) -> int:
        return len(self.codes)

    @property
    def progress(self) -> np.ndarray:
        """Each time as a share of the horizon (P,)."""
        return self.times / self.times[-1]

    @property
    def margin(self) -> np.ndarray:
        return self.confidence - self.rival

    def take(self, rows: np.ndarray) -> "Replay":
        """The same for some of the series."""
        *per_series, times, classes = self
        return Replay._make([*(np.asarray(part)[rows] for part in per_series), times, classes])

    def steady_loss(self) -> np.ndarray:
        """Observed loss blended with the loss that the probabilities predict (N, P).

        Observed loss is unbiased but noisy, and a search among rules would fit that noise. The
        prediction is smooth, so it leads where series are few.
        """
        trust = self.cases / (self.cases + TRUST_SERIES)
        return trust * self.loss + (1 - trust) * (1 - self.confidence)

    def stop_index(self, policy: Policy) -> np.ndarray:
        """The period (N,) in which `policy` stops each series."""
        fires = policy.accepts(self.answer, self.confidence, self.rival, self.times)
        return (fires | self.ended).argmax(axis=1)


class Outcome(NamedTuple):
    """How each of N series ended; arrays are (N,)."""

    correct: np.ndarray
    loss: np.ndarray  # the steady loss
    earliness: np.ndarray


class Objective(NamedTuple):
    """What to minimise: `loss + delay * earliness` or, with no `delay`, minus the harmonic mean."""

    delay: float | None = None

    def cost(self, loss: np.ndarray, earliness: np.ndarray) -> np.ndarray:
        """The value at a mean loss and earliness, in units of about one error per series."""
        if self.delay is None:
            return -2 * harmonic_mean(1 - loss, earliness)
        return loss + self.delay * earliness

    def of(self, outcome: Outcome) -> float:
        return float(self.cost(outcome.loss.mean(), outcome.earliness.mean()))

    def delay_at(self, loss: float, earliness: float) -> float:
        """The errors that waiting for a whole series is worth, near a mean loss and earliness."""
        if self.delay is None:
            return (max(1 - loss, 0.05) / max(1 - earliness, 0.05)) ** 2
        return self.delay


def make_replay(
    held: HeldOut, costs: np.ndarray | None = None, times: np.ndarray | None = None
) -> Replay:
    """Reduce calibrated probabilities, at their own times or at the given `times`."""
    # A fixed shuffle, so that a sample or a fold is not one stretch of a sorted file.
    rows = np.random.default_rng(0).permutation(len(held.codes))[:MAX_SERIES]
    codes, lengths = held.codes[rows], held.lengths[rows, None]
    times = held.times if times is None else times
    ended = times >= np.minimum(lengths, held.times[-1])
    at = np.where(ended, len(held.times) - 1, period(held.times, times))
    answer, confidence, rival = (
        np.take_along_axis(part, at, axis=1) for part in top_two(held.scores[rows], costs)
    )
    loss = answer != codes[:, None] if costs is None else costs[codes[:, None], answer]
    return Replay(
        confidence,
        rival,
        answer,
        loss.astype(float),
        share_seen(times, lengths),
        ended,
        codes,
        times,
        held.scores.shape[2],
    )


def outcome_at(replay: Replay, stop: np.ndarray) -> Outcome:
    """The result of stopping each series in the period `stop` (N,)."""
    at = np.arange(replay.cases), stop
    correct = replay.answer[at] == replay.codes
    return Outcome(correct, replay.steady_loss()[at], replay.earliness[at])


def cross_validate(fit: Callable[[Replay], Policy], replay: Replay) -> Outcome:
    """The result of stopping each series by a policy that was fitted without it."""
    folds = min(5 if replay.cases <= 300 else 3 if replay.cases <= 1000 else 2, replay.cases)
    fold = np.arange(replay.cases) % folds
    stop = np.zeros(replay.cases, int)
    for held_back in range(folds):
        policy = fit(replay.take(fold != held_back))
        stop[fold == held_back] = replay.take(fold == held_back).stop_index(policy)
    return outcome_at(replay, stop)
