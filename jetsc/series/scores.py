"""The forms in which a model's outputs reach the stopping code."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from jetsc.series.groups import effective_cases
from jetsc.series.times import coarse_times, period

_BY_SERIES = ("scores", "codes", "lengths", "groups", "withheld")
_MOST_FITTED_TIMES = 128


class HeldOut(NamedTuple):
    """A model's outputs on N training series that it was not fitted to. N may be 0.

    The output at `times[p]` stands until `times[p + 1]`, and rows past a series' end repeat its
    last one.
    """

    times: np.ndarray  # (P,) increasing from 1 to the horizon
    scores: np.ndarray  # (N, P, K) logits before calibration, probabilities after
    codes: np.ndarray  # (N,) the true class
    lengths: np.ndarray  # (N,)
    groups: np.ndarray  # (N,) the same number for series that are not independent
    withheld: np.ndarray  # (N,) the share of its class that the final model saw and its scorer not
    # A rule is also told these two, each (K,).
    classes: Any = None
    priors: Any = None  # each class's share of the training series
    # What the runner-up counts against an answer: between confidence and margin, each of which
    # loses on some data. A model keeps its own, so that saved streams still match its rules.
    rival_weight: Any = 2 / 3

    @property
    def cases(self) -> int:
        return len(self.codes)

    @property
    def horizon(self) -> int:
        return int(self.times[-1])

    @staticmethod
    def join(parts: Sequence["HeldOut"]) -> "HeldOut":
        """Several lots of series, scored at the same times, as one."""
        return parts[0]._replace(
            **{name: np.concatenate([getattr(p, name) for p in parts]) for name in _BY_SERIES}
        )

    @property
    def unscored(self) -> np.ndarray:
        """(K,): the classes of which no series was held out."""
        return np.bincount(self.codes, minlength=self.scores.shape[2]) == 0

    def take(self, rows: np.ndarray | slice) -> "HeldOut":
        """The same for some of the series."""
        return self._replace(**{name: getattr(self, name)[rows] for name in _BY_SERIES})

    def independent_share(self) -> float:
        """What each series is worth as evidence: 1, or less if those of a group fare alike."""
        right = (self.scores.argmax(axis=-1) == self.codes[:, None]).mean(axis=1)
        return effective_cases(right, self.groups) / self.cases if self.cases else 1.0

    def at(self, times: np.ndarray) -> "HeldOut":
        """The same at other times, which end at the horizon."""
        return self._replace(times=times, scores=self.scores[:, period(self.times, times)])

    def coarse(self) -> "HeldOut":
        """The same at few enough times to fit to quickly."""
        if len(self.times) <= _MOST_FITTED_TIMES:
            return self
        return self.at(coarse_times(np.append(self.lengths, self.horizon)))


class Scored(NamedTuple):
    """The probabilities at every prefix of n consecutive series of a batch."""

    rows: slice  # their place in the batch
    proba: np.ndarray  # (n, T, K), T at most the horizon
    observed: np.ndarray  # (n, T), False where every channel is missing
    lengths: np.ndarray  # (n,), which may exceed T
    doubts: np.ndarray  # (n, T), not 0 where a series is unlike the training ones

    @property
    def stoppable(self) -> np.ndarray:
        """(n, T): where a rule may stop, unless it is an alarm."""
        return self.observed & (self.doubts == 0)


class Fresh(NamedTuple):
    """N labelled series that no fitting step has seen."""

    chunks: Iterable[Scored]  # which can be read once
    codes: np.ndarray  # (N,) -1 for a label that the model lacks
    groups: np.ndarray  # (N,)
