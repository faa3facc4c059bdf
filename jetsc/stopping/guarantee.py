"""A threshold with a finite-sample guarantee, by Learn-then-Test as in Ringel et al. (2024)."""

import math
import warnings
from collections.abc import Iterable

import numpy as np
from scipy.special import bdtr, expit

from jetsc.series.scores import Scored
from jetsc.stopping.policy import Policy, constant_policy, threshold_stops
from jetsc.stopping.rules import Guarantee

# Fixed before any data are seen, as the guarantee requires. Increasing; tested from the top.
LEVELS = np.concatenate([[0.0], expit(np.arange(-40, 161) / 10)])


def series_needed(guarantee: Guarantee) -> int:
    """The fewest series that can certify anything: those that pass the test with no loss."""
    return math.ceil(math.log(guarantee.delta) / math.log1p(-guarantee.gap))


def certify(
    guarantee: Guarantee, chunks: Iterable[Scored], codes: np.ndarray, horizon: int
) -> Policy:
    """The lowest threshold that the scored series, with true classes `codes` (N,), certify.

    Thresholds are tested from the highest down with exact binomial p-values, and testing ends at
    the first failure, which keeps the chance of any false pass within delta.
    """
    if not isinstance(guarantee, Guarantee):
        raise ValueError(f"certify takes a Guarantee(gap, delta), not {guarantee!r}")
    count, needed = len(codes), series_needed(guarantee)
    promise = f"a gap of at most {guarantee.gap:g} with probability {1 - guarantee.delta:g}"
    if count < needed:
        return _wait(guarantee, f"{promise} needs at least {needed} series, and {count} were given")

    spoilt = np.zeros(len(LEVELS), int)
    for chunk in chunks:
        spoilt += _count_spoilt(chunk, codes[chunk.rows], horizon)
    passed = np.logical_and.accumulate(bdtr(spoilt, count, guarantee.gap)[::-1] <= guarantee.delta)
    if not passed[0]:
        reason = f"{spoilt[-1]} of {count} series are spoilt even by the highest threshold"
        return _wait(guarantee, f"{reason}, too many for {promise}")
    level = LEVELS[-passed.sum()]
    summary = f"stop at confidence {level:.7g}: {promise}, certified on {count} series"
    return constant_policy(guarantee, summary, level)


def _count_spoilt(chunk: Scored, codes: np.ndarray, horizon: int) -> np.ndarray:
    """For each level, the series that it gets wrong though their full length is right."""
    correct = chunk.proba.argmax(axis=-1) == codes[:, None]
    times = threshold_stops(LEVELS, chunk.proba, chunk.observed, chunk.lengths, horizon)
    early = np.take_along_axis(correct, np.maximum(times - 1, 0), axis=1)
    return (correct[:, -1:] & ~early).sum(axis=0)


def _wait(guarantee: Guarantee, reason: str) -> Policy:
    summary = f"wait for the end of each series: {reason}"
    warnings.warn(f"the rule will {summary}", stacklevel=4)
    return constant_policy(guarantee, summary, np.inf)
