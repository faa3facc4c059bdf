"""Tools for fitting rules: the result of every possible stop on held-out series, and its cost.

A `Replay` tabulates what would happen if each series stopped at each checkpoint, so that trying a
candidate policy is only a table lookup. An `Objective` turns such results into a cost.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from jetsc.metrics import fraction_seen, harmonic_mean
from jetsc.series.namespace import AnyArray, namespace
from jetsc.series.scores import HeldOut
from jetsc.series.splits import Split, assign_folds
from jetsc.series.times import period

MAX_SERIES = 4000  # Rules are fitted to at most this many series. More hardly change the result.
SMOOTHING_SERIES = 100  # With this many, `smoothed_loss` weighs observed and expected loss equally.

_FOLDS_UP_TO = {300: 5, 1000: 3, np.inf: 2}  # The number of folds for up to so many series.
_MIN_ALPHA = 1e-6  # At an alpha of 0, waiting would cost infinitely many errors.
_MIN_FRACTION = 0.05  # A floor on accuracy and on 1 - earliness, which keeps their ratio finite.


class Replay(NamedTuple):
    """What would happen if each held-out series were stopped at each checkpoint.

    Attributes:
        confidence: One minus the answer's expected loss. Without costs, that is its probability.
        runner_up: The same for the second-best class.
        answer: The class that would be answered.
        loss: The answer's actual loss: 0 or 1, or an entry of the cost matrix.
        earliness: The fraction of the series seen.
        ended: Whether the series has ended or reached the horizon, which forces a decision.
        codes: Each series' true class.
        groups: Each series' group.
        weights: Each series' contribution to the effective sample size.
        times: The checkpoints.
        classes: The number of classes.
    """

    confidence: Float[np.ndarray, "cases times"]
    runner_up: Float[np.ndarray, "cases times"]
    answer: Int[np.ndarray, "cases times"]
    loss: Float[np.ndarray, "cases times"]
    earliness: Float[np.ndarray, "cases times"]
    ended: Bool[np.ndarray, "cases times"]
    codes: Int[np.ndarray, " cases"]
    groups: Int[np.ndarray, " cases"]
    weights: Float[np.ndarray, " cases"]
    times: Int[np.ndarray, " times"]
    classes: int

    @property
    def cases(self) -> int:
        return len(self.codes)

    @property
    def effective_cases(self) -> float:
        """The number of independent, equally weighted series that these are worth."""
        return float(self.weights.sum())

    @property
    def progress(self) -> Float[np.ndarray, " times"]:
        """Each checkpoint as a fraction of the horizon."""
        return self.times / self.times[-1]

    @property
    def margin(self) -> Float[np.ndarray, "cases times"]:
        return self.confidence - self.runner_up

    def take(self, rows: np.ndarray) -> "Replay":
        """Select some of the series."""
        *per_series, times, classes = self
        return Replay._make([*(np.asarray(part)[rows] for part in per_series), times, classes])

    def smoothed_loss(self) -> Float[np.ndarray, "cases times"]:
        """A weighted mean of the observed loss and the loss that the probabilities predict.

        The observed loss is unbiased but noisy, and a search over policies would fit that noise.
        The prediction is smooth, so it gets most of the weight when there are few series.
        """
        weight = self.effective_cases / (self.effective_cases + SMOOTHING_SERIES)
        return weight * self.loss + (1 - weight) * (1 - self.confidence)


class Objective(NamedTuple):
    """What a rule minimises: `loss + delay * earliness`, or else minus the harmonic mean.

    Attributes:
        delay: The cost of waiting for a whole series, in errors. None selects the harmonic mean.
        curve: For a non-linear delay cost, the fraction of `delay` that is due at each earliness.
    """

    delay: float | None = None
    curve: Callable[[Any], Any] | None = None

    @classmethod
    def of_alpha(cls, alpha: float) -> "Objective":
        """The objective that is proportional to `alpha * loss + (1 - alpha) * earliness`."""
        return cls((1 - alpha) / max(alpha, _MIN_ALPHA))

    def delay_fraction(self, earliness: np.ndarray | float) -> Any:
        """The fraction of `delay` that is due at each `earliness`."""
        return earliness if self.curve is None else self.curve(earliness)

    def linearise(self, replay: Replay) -> Replay:
        """Replace a replay's earliness with `delay_fraction`, in which the cost is linear."""
        return replay._replace(earliness=self.delay_fraction(replay.earliness))

    def cost(self, loss: Any, earliness: Any) -> Any:
        """The cost at a mean loss and linearised earliness, elementwise. An error costs about 1."""
        if self.delay is None:
            return -2 * harmonic_mean(1 - loss, earliness)
        return loss + self.delay * earliness

    def marginal_delay(self, loss: float, earliness: float) -> float:
        """`delay` or, for the harmonic mean, its local equivalent at this loss and earliness."""
        if self.delay is None:
            return (max(1 - loss, _MIN_FRACTION) / max(1 - earliness, _MIN_FRACTION)) ** 2
        return self.delay


def make_replay(
    held: HeldOut,
    costs: np.ndarray | None = None,
    times: np.ndarray | None = None,
    priors: np.ndarray | None = None,
) -> Replay:
    """Tabulate every stop, at `times` or else at `held.times`. See `top_two` for the others."""
    held.check()
    codes, lengths = held.codes, held.lengths[:, None]
    times = held.times if times is None else times
    ended = times >= np.minimum(lengths, held.times[-1])
    at = np.where(ended, len(held.times) - 1, period(held.times, times))
    answer, confidence, runner_up = (
        np.take_along_axis(part, at, axis=1) for part in top_two(held.scores, costs, priors)
    )
    loss = answer != codes[:, None] if costs is None else costs[codes[:, None], answer]
    return Replay(
        confidence.astype(float),
        runner_up.astype(float),
        answer,
        loss.astype(float),
        fraction_seen(times, lengths),
        ended,
        codes,
        held.groups,
        np.full(held.cases, held.effective_fraction()),
        times,
        held.scores.shape[2],
    )


def subsample(held: HeldOut) -> HeldOut:
    """At most MAX_SERIES series, shuffled with a fixed seed in case the file was sorted."""
    return held.take(np.random.default_rng(0).permutation(held.cases)[:MAX_SERIES])


def rule_folds(groups: np.ndarray) -> list[Split]:
    """Folds for cross-validating a rule, from the `groups` (cases,) of a shuffled `subsample`."""
    count = next(count for most, count in _FOLDS_UP_TO.items() if len(groups) <= most)
    order = groups[np.sort(np.unique(groups, return_index=True)[1])]
    return assign_folds(order, min(count, len(order)), groups)


def top_two(
    proba: Float[AnyArray, "*batch classes"],
    costs: Float[AnyArray, "classes classes"] | None = None,
    priors: Float[AnyArray, " classes"] | None = None,
) -> tuple[Int[AnyArray, "*batch"], Float[AnyArray, "*batch"], Float[AnyArray, "*batch"]]:
    """The best answer, its utility, and the utility of the runner-up.

    A class's utility is its probability or, with `costs`, one minus the expected cost of answering
    it. With `priors`, each class that is rarer than the answer is then scaled up as if it were as
    common, and the utilities are renormalised. The answer itself is chosen before that.
    """
    xp = namespace(proba)
    utility = proba
    if costs is not None:
        precision = {} if xp is np else {"precision": "highest"}
        utility = xp.matmul(proba, (1 - costs).astype(proba.dtype), **precision)
    answer = utility.argmax(axis=-1)
    is_answer = answer[..., None] == xp.broadcast_to(xp.arange(utility.shape[-1]), utility.shape)
    if priors is not None:
        frequency = xp.asarray(priors)
        utility = utility * xp.maximum(frequency[:, None] / frequency[None], 1)[answer]
        utility = utility / utility.sum(axis=-1, keepdims=True)
    others = xp.where(is_answer, -xp.inf, utility)
    # Looking up an argmax is several times faster than NumPy's `max` over so short an axis.
    best = xp.take_along_axis(utility, answer[..., None], axis=-1)
    runner_up = xp.take_along_axis(others, others.argmax(axis=-1)[..., None], axis=-1)
    return answer, best[..., 0], runner_up[..., 0]


def first_reaching(
    score: Float[AnyArray, "cases time"], thresholds: Float[AnyArray, " thresholds"]
) -> Int[AnyArray, "cases thresholds"]:
    """The index at which each row first reaches each increasing threshold, or `time` if never.

    That index is the number of running maxima below the threshold, so one histogram of the running
    maxima serves all thresholds.
    """
    if (xp := namespace(score)) is not np:  # XLA counts the comparisons without storing them.
        peaks = xp.maximum.accumulate(score, axis=1)
        return (peaks[..., None] < thresholds[None, None]).sum(axis=1)
    count, bins = len(score), len(thresholds) + 1
    reached = np.searchsorted(thresholds, np.maximum.accumulate(score, axis=1), side="right")
    cells = reached + bins * np.arange(count)[:, None]
    histogram = np.bincount(cells.ravel(), minlength=count * bins).reshape(count, bins)
    return histogram.cumsum(axis=1)[:, :-1]
