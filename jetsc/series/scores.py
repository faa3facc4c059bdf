"""The two forms in which a model's outputs reach the stopping code."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike


class HeldOut(NamedTuple):
    """A model's outputs on N training series that it was not fitted to. N may be 0.

    The output at `times[p]` stands until `times[p + 1]`, and rows past a series' end repeat its
    last one.
    """

    times: np.ndarray  # (P,) increasing from 1 to the horizon
    scores: np.ndarray  # (N, P, K) logits before calibration, probabilities after
    codes: np.ndarray  # (N,) the true class
    lengths: np.ndarray  # (N,)


class Scored(NamedTuple):
    """The probabilities at every prefix of n consecutive series of a batch."""

    rows: slice  # their place in the batch
    proba: np.ndarray  # (n, T, K), T at most the horizon
    observed: np.ndarray  # (n, T), False where every channel is missing
    lengths: np.ndarray  # (n,), which may exceed T


def period(times: np.ndarray, time: ArrayLike) -> np.ndarray:
    """The index of the last of `times` (P,) at or before each `time`; 0 before the first."""
    return np.maximum(np.searchsorted(times, np.asarray(time), side="right") - 1, 0)
