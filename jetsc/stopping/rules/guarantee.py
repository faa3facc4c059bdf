"""A threshold with a finite-sample guarantee, by Learn-then-Test as in Ringel et al. (2024)."""

import math
import warnings
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from scipy.special import bdtr, expit

from jetsc.series.scores import HeldOut, Scored
from jetsc.stopping.policy import Rule
from jetsc.stopping.thresholds import Thresholds, threshold_stops

# Fixed before any data are seen, as the guarantee requires. Increasing; tested from the top.
LEVELS = np.concatenate([[0.0], expit(np.arange(-40, 161) / 10)])


@dataclass(frozen=True)
class Guarantee(Rule):
    """With probability 1 - `delta`, at most the share `gap` of series is spoilt by stopping early.

    A series is spoilt if the early answer is wrong where the full-length one is right. Pass this
    to `Classifier.certify` with series that no fitting step has seen.
    """

    gap: float = 0.05
    delta: float = 0.1

    def __post_init__(self) -> None:
        self._require_chance("gap")
        self._require_chance("delta")

    @property
    def series_needed(self) -> int:
        """The fewest series that can certify anything: those that pass the test with no loss."""
        return math.ceil(math.log(self.delta) / math.log1p(-self.gap))

    def fit(self, held: HeldOut) -> Thresholds:
        raise ValueError(
            "a Guarantee needs series that no fitting step has seen: "
            "use the rule that clf.certify(guarantee, x_new, y_new) returns"
        )

    def certify(self, chunks: Iterable[Scored], codes: np.ndarray, held: HeldOut) -> Thresholds:
        """The lowest threshold that passes.

        Thresholds are tested from the highest down with exact binomial p-values, and testing ends
        at the first failure, which keeps the chance of any false pass within delta.
        """
        count, needed = len(codes), self.series_needed
        promise = f"a gap of at most {self.gap:g} with probability {1 - self.delta:g}"
        if count < needed:
            return _wait(f"{promise} needs at least {needed} series, and {count} were given")

        spoilt = np.zeros(len(LEVELS), int)
        for chunk in chunks:
            spoilt += _count_spoilt(chunk, codes[chunk.rows], held.horizon)
        passed = np.logical_and.accumulate(bdtr(spoilt, count, self.gap)[::-1] <= self.delta)
        if not passed[0]:
            reason = f"{spoilt[-1]} of {count} series are spoilt even by the highest threshold"
            return _wait(f"{reason}, too many for {promise}")
        level = LEVELS[-passed.sum()]
        summary = f"stop at confidence {level:.7g}: {promise}, certified on {count} series"
        return Thresholds.constant(level, summary)


def _count_spoilt(chunk: Scored, codes: np.ndarray, horizon: int) -> np.ndarray:
    """For each level, the series that it gets wrong though their full length is right."""
    correct = chunk.proba.argmax(axis=-1) == codes[:, None]
    times = threshold_stops(LEVELS, chunk, horizon)
    early = np.take_along_axis(correct, np.maximum(times - 1, 0), axis=1)
    return (correct[:, -1:] & ~early).sum(axis=0)


def _wait(reason: str) -> Thresholds:
    summary = f"wait for the end of each series: {reason}"
    warnings.warn(f"the rule will {summary}", stacklevel=4)
    return Thresholds.constant(np.inf, summary)
