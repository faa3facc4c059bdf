"""The forms in which a model's outputs reach the stopping code."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from jetsc.series.groups import effective_cases, group_names, joined
from jetsc.series.labels import column_codes
from jetsc.series.probabilities import check_probabilities, read_probabilities
from jetsc.series.splits import withheld_fraction
from jetsc.series.times import coarse_times, period

FORMAT_1_RIVAL_WEIGHT = 1 / 3

_BY_SERIES = ("scores", "codes", "lengths", "groups", "withheld")
_MOST_FITTED_TIMES = 128
_CHUNK_VALUES = 2_000_000


class HeldOut(NamedTuple):
    """A model's outputs on N labelled series that it was not fitted to. N may be 0.

    The output at `times[p]` stands until `times[p + 1]`, and rows past a series' end repeat its
    last one. There is no output before `times[0]`. To make one, use `from_proba`.
    """

    times: np.ndarray  # (P,) samples seen, increasing to the horizon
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

    @staticmethod
    def from_proba(
        proba: Any,
        y: Any,
        times: Any = None,
        *,
        lengths: Any = None,
        classes: Any = None,
        groups: Any = None,
    ) -> "HeldOut":
        """Any classifier's probabilities, checked, for fitting rules and for `evaluate_scores`.

        Args:
            proba: (cases, times, classes), or a list with (times, classes) for each series.
            y: (cases,) labels, numbers or text.
            times: (times,) the samples seen at each row. None is 1, 2, 3 and so on.
            lengths: (cases,) each series' samples. None is the last of `times` or, without
                `times`, each series' rows up to any padding with NaN.
            classes: (classes,) the label of each column. None is the labels in `y`, sorted.
            groups: (cases,) the subject or machine of each series.
        """
        scores, times, lengths = read_probabilities(proba, len(y), times, lengths)
        classes, codes = column_codes(y, classes, scores.shape[2])
        groups = joined(np.arange(len(codes)), group_names(groups, len(codes)))
        # Rules divide by the priors, so a class with no series here counts as having one.
        counts = np.maximum(np.bincount(codes, minlength=len(classes)), 1)
        priors = (counts / counts.sum()).astype(np.float32)
        withheld = withheld_fraction(codes, groups)  # The least that cross-validation leaves out.
        return HeldOut(times, scores, codes, lengths, groups, withheld, classes, priors)

    def of_new_series(
        self, times: np.ndarray, proba: np.ndarray, codes: np.ndarray, lengths: np.ndarray
    ) -> "HeldOut":
        """The same model's probabilities (N, P, K) on independent series from outside training."""
        groups, withheld = np.arange(len(codes)), np.zeros(len(codes), np.float32)
        return HeldOut(times, proba, codes, lengths, groups, withheld, *self[6:])

    def check(self) -> None:
        """Refuse logits, or labels in place of codes. For speed, it reads only the last time."""
        check_probabilities(self.scores[:, -1:])
        if (self.codes >= (classes := self.scores.shape[2])).any():
            raise ValueError(
                f"codes must count the classes from 0 to {classes - 1}, but reach "
                f"{self.codes.max()}: HeldOut.from_proba takes any labels, such as those from 1"
            )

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
        """The same at other increasing times. Before the first output, the priors stand."""
        times = np.asarray(times)
        if times.dtype.kind not in "iu" or (np.diff(times.astype(int), prepend=0) <= 0).any():
            raise ValueError(f"times must be increasing whole numbers from 1, not {times!s:.80}")
        scores = self.scores[:, period(self.times, times)]
        if self.priors is not None:
            scores[times < np.minimum(self.times[0], self.lengths[:, None])] = self.priors
        return self._replace(times=times, scores=scores)

    def coarse(self) -> "HeldOut":
        """The same at few enough times to fit to quickly."""
        if len(self.times) <= _MOST_FITTED_TIMES:
            return self
        times = coarse_times(np.append(self.lengths, self.horizon))
        return self.at(np.unique(times.clip(self.times[0], self.horizon)))

    def chunks(self) -> Iterator["Scored"]:
        """The probabilities at every sample, a few series at a time."""
        self.check()
        samples = np.arange(1, self.horizon + 1)
        size = max(_CHUNK_VALUES // (self.horizon * self.scores.shape[2]), 1)
        for rows in (slice(start, start + size) for start in range(0, self.cases, size)):
            proba, lengths = self.take(rows).at(samples).scores, self.lengths[rows]
            # A series that ends between two times has its last row from its end on.
            proba = np.where((samples >= lengths[:, None])[..., None], proba[:, -1:], proba)
            begun = samples >= np.minimum(self.times[0], lengths[:, None])
            observed = begun & (samples <= lengths[:, None])
            yield Scored(rows, proba, observed, lengths, np.zeros(observed.shape, np.int32))


class Scored(NamedTuple):
    """The probabilities at every prefix of n consecutive series of a batch."""

    rows: slice  # their place in the batch
    proba: np.ndarray  # (n, T, K), T at most the horizon
    observed: np.ndarray  # (n, T), False where every channel is missing
    lengths: np.ndarray  # (n,), which may exceed T
    fault_codes: np.ndarray  # (n, T), not 0 where a series is unlike the training ones

    @property
    def stoppable(self) -> np.ndarray:
        """(n, T): where a rule may stop, unless it is an alarm."""
        return self.observed & (self.fault_codes == 0)


class Fresh(NamedTuple):
    """N labelled series that no fitting step has seen."""

    chunks: Iterable[Scored]  # which can be read once
    codes: np.ndarray  # (N,) -1 for a label that the model lacks
    groups: np.ndarray  # (N,)
