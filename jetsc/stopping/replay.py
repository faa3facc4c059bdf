"""Held-out series reduced to what stopping depends on, so that a policy is cheap to try."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from jetsc.metrics import fraction_seen, harmonic_mean
from jetsc.series.namespace import namespace
from jetsc.series.scores import HeldOut
from jetsc.series.splits import Split, deal
from jetsc.series.times import period

MAX_SERIES = 4000  # more hardly change a policy, and fitting must stay interactive
TRUST_SERIES = 100  # with this many, observed and predicted losses weigh the same

_FOLDS_UP_TO = {300: 5, 1000: 3, np.inf: 2}  # by number of series: more need fewer folds
_LEAST_ALPHA = 1e-6  # at 0, waiting would cost infinitely many errors
_LEAST_SHARE = 0.05  # of accuracy or of time saved, so that their ratio stays finite


class Replay(NamedTuple):
    """What would happen on stopping each of N series at each of P times. Arrays are (N, P)."""

    confidence: np.ndarray  # 1 - the expected loss of the answer
    rival: np.ndarray  # the same for the runner-up
    answer: np.ndarray
    loss: np.ndarray  # 0 or 1, or the entry of the cost matrix
    earliness: np.ndarray
    ended: np.ndarray  # whether the decision is forced by now
    codes: np.ndarray  # (N,)
    groups: np.ndarray  # (N,)
    weights: np.ndarray  # (N,) what each series' loss is worth as evidence
    times: np.ndarray  # (P,)
    classes: int

    @property
    def cases(self) -> int:
        return len(self.codes)

    @property
    def evidence(self) -> float:
        """The number of independent, equal series that these are worth."""
        return float(self.weights.sum())

    @property
    def trust(self) -> float:
        """The weight of observed losses against predicted ones."""
        return self.evidence / (self.evidence + TRUST_SERIES)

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
        return self.trust * self.loss + (1 - self.trust) * (1 - self.confidence)


class Outcome(NamedTuple):
    """How each of N series ended; arrays are (N,)."""

    loss: np.ndarray  # the steady loss
    earliness: np.ndarray


class Objective(NamedTuple):
    """What to minimise: `loss + delay * earliness` or, with no `delay`, minus the harmonic mean.

    With a `shape`, the share of `delay` that has accrued stands in for each series' earliness.
    """

    delay: float | None = None
    shape: Callable[[Any], Any] | None = None  # from earliness to that share; None is a line

    @classmethod
    def of_alpha(cls, alpha: float) -> "Objective":
        """`alpha * loss + (1 - alpha) * earliness`."""
        return cls((1 - alpha) / max(alpha, _LEAST_ALPHA))

    def accrued(self, earliness: Any) -> Any:
        """The share of `delay` that is due at each `earliness` (...)."""
        return earliness if self.shape is None else self.shape(earliness)

    def accrue(self, replay: Replay) -> Replay:
        """`replay` with that share as its earliness."""
        return replay._replace(earliness=self.accrued(replay.earliness))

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
            return (max(1 - loss, _LEAST_SHARE) / max(1 - earliness, _LEAST_SHARE)) ** 2
        return self.delay


def make_replay(
    held: HeldOut,
    costs: np.ndarray | None = None,
    times: np.ndarray | None = None,
    priors: np.ndarray | None = None,
) -> Replay:
    """Reduce calibrated probabilities, at their own times or at the given `times`."""
    held.check()
    codes, lengths = held.codes, held.lengths[:, None]
    times = held.times if times is None else times
    ended = times >= np.minimum(lengths, held.times[-1])
    at = np.where(ended, len(held.times) - 1, period(held.times, times))
    answer, confidence, rival = (
        np.take_along_axis(part, at, axis=1) for part in top_two(held.scores, costs, priors)
    )
    loss = answer != codes[:, None] if costs is None else costs[codes[:, None], answer]
    return Replay(
        confidence.astype(float),
        rival.astype(float),
        answer,
        loss.astype(float),
        fraction_seen(times, lengths),
        ended,
        codes,
        held.groups,
        np.full(held.cases, held.independent_share()),
        times,
        held.scores.shape[2],
    )


def sample(held: HeldOut) -> HeldOut:
    """A fixed shuffle of at most MAX_SERIES, so that no fold is one stretch of a sorted file."""
    return held.take(np.random.default_rng(0).permutation(held.cases)[:MAX_SERIES])


def rule_folds(groups: np.ndarray) -> list[Split]:
    """The splits of a `sample`, whose `groups` are (N,), on which a rule is cross-validated."""
    count = next(count for most, count in _FOLDS_UP_TO.items() if len(groups) <= most)
    order = groups[np.sort(np.unique(groups, return_index=True)[1])]
    return deal(order, min(count, len(order)), groups)


def top_two(proba: Any, costs: Any = None, priors: Any = None) -> tuple[Any, Any, Any]:
    """The best answer, its merit and the runner-up's merit: (..., K) -> three of (...).

    A merit is the class's probability or, with `costs` (K, K), 1 - the answer's expected cost.
    With `priors` (K,), each class that is rarer than the answer counts as if it were as common.
    """
    xp = namespace(proba)
    merit = proba
    if costs is not None:
        exactly = {} if xp is np else {"precision": "highest"}
        merit = xp.matmul(proba, (1 - costs).astype(proba.dtype), **exactly)
    answer = merit.argmax(axis=-1)
    is_answer = answer[..., None] == xp.broadcast_to(xp.arange(merit.shape[-1]), merit.shape)
    if priors is not None:
        priors = xp.asarray(priors)
        merit = merit * xp.maximum(priors[:, None] / priors[None], 1)[answer]
        merit = merit / merit.sum(axis=-1, keepdims=True)
    others = xp.where(is_answer, -xp.inf, merit)
    # Looking up an argmax is several times faster than NumPy's `max` over so short an axis.
    own = xp.take_along_axis(merit, answer[..., None], axis=-1)
    rival = xp.take_along_axis(others, others.argmax(axis=-1)[..., None], axis=-1)
    return answer, own[..., 0], rival[..., 0]


def first_reaching(signal: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """Where each row of `signal` (n, T) first reaches each increasing level (G,); T if never.

    That index is the number of running maxima below the level, so one histogram serves all levels.
    """
    if (xp := namespace(signal)) is not np:  # XLA counts without storing the comparisons.
        return (xp.maximum.accumulate(signal, axis=1)[..., None] < levels[None, None]).sum(axis=1)
    count, bins = len(signal), len(levels) + 1
    reached = np.searchsorted(levels, np.maximum.accumulate(signal, axis=1), side="right")
    cells = reached + bins * np.arange(count)[:, None]
    histogram = np.bincount(cells.ravel(), minlength=count * bins).reshape(count, bins)
    return histogram.cumsum(axis=1)[:, :-1]
