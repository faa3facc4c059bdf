"""Containers for a classifier's outputs over time, which are the input to stopping rules."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from numpy.typing import ArrayLike

from jetsc.series.groups import effective_cases, group_names, joined
from jetsc.series.labels import column_codes
from jetsc.series.namespace import AnyArray
from jetsc.series.probabilities import check_probabilities, read_probabilities
from jetsc.series.splits import withheld_fraction
from jetsc.series.times import coarse_times, period

FORMAT_1_RIVAL_WEIGHT = 1 / 3  # The `HeldOut.rival_weight` of models saved in format 1.

_PER_SERIES_FIELDS = ("scores", "codes", "lengths", "groups", "withheld")
_MAX_FITTED_TIMES = 128  # `HeldOut.coarse` thins the checkpoints if there are more than this.
_CHUNK_VALUES = 2_000_000  # The most probabilities in each of `HeldOut.chunks`.


class HeldOut(NamedTuple):
    """A classifier's probabilities over time, on labelled series that it was not trained on.

    This is what a stopping rule is fitted to: it is the argument of `Rule.fit`. Get one from
    `Classifier.held_out` or `Classifier.scores`, or from any other classifier with
    `HeldOut.from_proba`. It may hold no series at all, if the training set was too small.

    The scores are given at checkpoints. Those at one checkpoint apply until the next, and there
    are none before the first. At checkpoints past its end, a series repeats its last scores.

    Attributes:
        times: `(times,)` the checkpoints, as increasing numbers of samples seen. The last is the
            horizon, at which a decision is forced.
        scores: `(cases, times, classes)` class probabilities. While a model is being fitted, and
            before it is calibrated, they are logits.
        codes: `(cases,)` each series' true class, as an index into `classes`.
        lengths: `(cases,)` each series' number of samples.
        groups: `(cases,)` a number that is shared by series that are not independent, such as those
            of one subject.
        withheld: `(cases,)` the fraction of each series' class that was left out of the fold that
            scored it, but that the final model was trained on.
        classes: `(classes,)` the labels. It is set whenever a rule is fitted.
        priors: `(classes,)` each class's fraction of the training series. It is set with `classes`.
        rival_weight: The weight `w` in the score `p1 - w * p2` that `Balanced`, `MinCost` and
            `BestHarmonicMean` compare with a threshold, where `p1` and `p2` are the two highest
            probabilities. The default lies between confidence (0) and margin (1), each of which
            does badly on some data. It is stored with a model, so that its rules stay the same.

    Examples:
        >>> proba = [[[0.6, 0.4], [0.9, 0.1]], [[0.05, 0.95], [0.0, 1.0]]]
        >>> held = jetsc.HeldOut.from_proba(proba, y=["fault", "ok"], times=[10, 20])
        >>> held.scores.shape, held.horizon
        ((2, 2, 2), 20)
        >>> answers, times = jetsc.Threshold(0.8).fit(held).replay(held)
        >>> held.classes[answers].tolist(), times.tolist()
        (['fault', 'ok'], [20, 10])
    """

    times: Int[np.ndarray, " times"]
    scores: Float[np.ndarray, "cases times classes"]
    codes: Int[np.ndarray, " cases"]
    lengths: Int[np.ndarray, " cases"]
    groups: Int[np.ndarray, " cases"]
    withheld: Float[np.ndarray, " cases"]
    classes: Any = None  # These two are None until a model's outputs are handed to a rule.
    priors: Any = None
    rival_weight: float | Float[np.ndarray, ""] = 2 / 3

    @staticmethod
    def from_proba(
        proba: ArrayLike | Sequence[ArrayLike],
        y: ArrayLike,
        times: ArrayLike | None = None,
        *,
        lengths: ArrayLike | None = None,
        classes: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> "HeldOut":
        """Check and wrap any classifier's probabilities, for `Rule.fit` and `evaluate_scores`.

        The probabilities are used as given, so calibrate them first if they need it.

        Args:
            proba: `(cases, times, classes)` probabilities as an array or a PyTorch tensor, or a
                list with an array `(times, classes)` for each series.
            y: `(cases,)` labels, as numbers or text.
            times: `(times,)` the number of samples seen at each checkpoint. The default is 1, 2, 3
                and so on.
            lengths: `(cases,)` each series' number of samples. The default is the last of `times`
                or, without `times`, the series' number of rows before any NaN padding.
            classes: `(classes,)` the label of each column. The default is the distinct labels in
                `y`, sorted, as in scikit-learn.
            groups: `(cases,)` the subject or machine of each series. By default the series are
                independent.

        Returns:
            The checked probabilities, with `priors` estimated from `y`.

        Raises:
            ValueError: The values are not probabilities, or the shapes or labels do not agree.
        """
        scores, times, lengths = read_probabilities(proba, len(y), times, lengths)  # type: ignore
        classes, codes = column_codes(y, classes, scores.shape[2])
        groups = joined(np.arange(len(codes)), group_names(groups, len(codes)))
        # Rules divide by the priors, so a class with no series here counts as having one.
        counts = np.maximum(np.bincount(codes, minlength=len(classes)), 1)
        priors = (counts / counts.sum()).astype(np.float32)
        # The user's folds are unknown, so assume the smallest: one group left out at a time.
        withheld = withheld_fraction(codes, groups)
        return HeldOut(times, scores, codes, lengths, groups, withheld, classes, priors)

    def of_new_series(
        self,
        times: Int[np.ndarray, " times"],
        proba: Float[np.ndarray, "cases times classes"],
        codes: Int[np.ndarray, " cases"],
        lengths: Int[np.ndarray, " cases"],
    ) -> "HeldOut":
        """Wrap the same model's probabilities on independent series from outside its training set.

        The arguments are the new `times`, `scores`, `codes` and `lengths`. The fields that describe
        the model (`classes`, `priors` and `rival_weight`) are kept.
        """
        groups, withheld = np.arange(len(codes)), np.zeros(len(codes), np.float32)
        return HeldOut(times, proba, codes, lengths, groups, withheld, *self[6:])

    def check(self) -> None:
        """Raise `ValueError` if `scores` are not probabilities, or `codes` are out of range.

        For speed, only the last checkpoint is checked.
        """
        check_probabilities(self.scores[:, -1:])
        if (self.codes >= (classes := self.scores.shape[2])).any():
            raise ValueError(
                f"codes must count the classes from 0 to {classes - 1}, but reach "
                f"{self.codes.max()}: HeldOut.from_proba takes any labels, such as those from 1"
            )

    @property
    def cases(self) -> int:
        """The number of series."""
        return len(self.codes)

    @property
    def horizon(self) -> int:
        """The last checkpoint, at which a decision is forced."""
        return int(self.times[-1])

    @staticmethod
    def join(parts: Sequence["HeldOut"]) -> "HeldOut":
        """Concatenate sets of series that were scored at the same times, such as several folds."""
        fields = {
            name: np.concatenate([getattr(part, name) for part in parts])
            for name in _PER_SERIES_FIELDS
        }
        return parts[0]._replace(**fields)  # type: ignore[arg-type]

    @property
    def unscored(self) -> Bool[np.ndarray, " classes"]:
        """`(classes,)` True for each class that has no series here."""
        return np.bincount(self.codes, minlength=self.scores.shape[2]) == 0

    def take(self, rows: np.ndarray | slice) -> "HeldOut":
        """Select some of the series, by row numbers, a boolean mask `(cases,)` or a slice."""
        return self._replace(**{name: getattr(self, name)[rows] for name in _PER_SERIES_FIELDS})

    def effective_fraction(self) -> float:
        """Return the effective sample size as a fraction of `cases`.

        It is 1 for independent series, and less if series of a group tend to be right together.
        """
        accuracy = (self.scores.argmax(axis=-1) == self.codes[:, None]).mean(axis=1)
        return effective_cases(accuracy, self.groups) / self.cases if self.cases else 1.0

    def at(self, times: ArrayLike) -> "HeldOut":
        """Resample the scores to other checkpoints.

        Args:
            times: The new checkpoints, as increasing whole numbers from 1.

        Returns:
            The same series, with the latest scores at or before each new checkpoint. Before the
                first of the old checkpoints, the scores are the `priors`.
        """
        times = np.asarray(times)
        if times.dtype.kind not in "iu" or (np.diff(times.astype(int), prepend=0) <= 0).any():
            raise ValueError(f"times must be increasing whole numbers from 1, not {times!s:.80}")
        scores = self.scores[:, period(self.times, times)]
        if self.priors is not None:
            scores[times < np.minimum(self.times[0], self.lengths[:, None])] = self.priors
        return self._replace(times=times, scores=scores)

    def coarse(self) -> "HeldOut":
        """Thin more than 128 checkpoints to a few dozen, so that a rule is quick to fit."""
        if len(self.times) <= _MAX_FITTED_TIMES:
            return self
        times = coarse_times(np.append(self.lengths, self.horizon))
        return self.at(np.unique(times.clip(self.times[0], self.horizon)))

    def chunks(self) -> Iterator["Scored"]:
        """Yield the probabilities at every sample, a few series at a time to limit memory."""
        self.check()
        samples = np.arange(1, self.horizon + 1)
        size = max(_CHUNK_VALUES // (self.horizon * self.scores.shape[2]), 1)
        for rows in (slice(start, start + size) for start in range(0, self.cases, size)):
            proba, lengths = self.take(rows).at(samples).scores, self.lengths[rows]
            # A series that ends between two checkpoints has its final scores from its end onwards.
            proba = np.where((samples >= lengths[:, None])[..., None], proba[:, -1:], proba)
            begun = samples >= np.minimum(self.times[0], lengths[:, None])
            observed = begun & (samples <= lengths[:, None])
            yield Scored(rows, proba, observed, lengths, np.zeros(observed.shape, np.int32))


class Scored(NamedTuple):
    """A classifier's probabilities after every sample, for one chunk of a batch of series.

    Attributes:
        rows: The chunk's position in the batch.
        proba: `(cases, time, classes)` probabilities, up to the horizon at most.
        observed: `(cases, time)` False where every channel is missing.
        lengths: `(cases,)` the series' full lengths, which may exceed `time`.
        fault_codes: `(cases, time)` the result of the sensor health check. It is 0 for a normal
            series, negative while a fault is suspected, and positive once the series is unfamiliar.
    """

    rows: slice
    proba: Float[AnyArray, "cases time classes"]
    observed: Bool[AnyArray, "cases time"]
    lengths: Int[AnyArray, " cases"]
    fault_codes: Int[AnyArray, "cases time"]

    @property
    def stoppable(self) -> Bool[AnyArray, "cases time"]:
        """`(cases, time)` the observed samples with no fault, at which any rule may stop."""
        return self.observed & (self.fault_codes == 0)


class Fresh(NamedTuple):
    """Scored series that no fitting step has seen, on which a guarantee can be certified.

    Attributes:
        chunks: The probabilities, a few series at a time. They can be iterated only once.
        codes: `(cases,)` each series' true class, or -1 for a label that the model does not know.
        groups: `(cases,)` a number that is shared by series that are not independent.
    """

    chunks: Iterable[Scored]
    codes: Int[np.ndarray, " cases"]
    groups: Int[np.ndarray, " cases"]
