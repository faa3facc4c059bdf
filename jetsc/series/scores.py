"""The two forms in which a model's outputs reach the stopping code."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np


class HeldOut(NamedTuple):
    """A model's outputs on N training series that it was not fitted to. N may be 0.

    The output at `times[p]` stands until `times[p + 1]`, and rows past a series' end repeat its
    last one.
    """

    times: np.ndarray  # (P,) increasing from 1 to the horizon
    scores: np.ndarray  # (N, P, K) logits before calibration, probabilities after
    codes: np.ndarray  # (N,) the true class
    lengths: np.ndarray  # (N,)

    @property
    def cases(self) -> int:
        return len(self.codes)

    @property
    def horizon(self) -> int:
        return int(self.times[-1])

    @staticmethod
    def join(parts: Sequence["HeldOut"]) -> "HeldOut":
        """Several lots of series, scored at the same times, as one."""
        by_field = zip(*(part[1:] for part in parts), strict=True)
        return HeldOut(parts[0].times, *map(np.concatenate, by_field))

    def take(self, rows: np.ndarray | slice) -> "HeldOut":
        """The same for some of the series."""
        return HeldOut(self.times, *(part[rows] for part in self[1:]))


class Scored(NamedTuple):
    """The probabilities at every prefix of n consecutive series of a batch."""

    rows: slice  # their place in the batch
    proba: np.ndarray  # (n, T, K), T at most the horizon
    observed: np.ndarray  # (n, T), False where every channel is missing
    lengths: np.ndarray  # (n,), which may exceed T
