"""Choosing the checkpoints (prefix lengths) at which scores are kept, and looking them up."""

import numpy as np
from jaxtyping import Bool, Int

from jetsc.metrics import prefix_times
from jetsc.series.namespace import AnyArray, namespace

# Extra checkpoints, as fractions of the longest length and of the lengths of short series.
_EARLY_FRACTIONS = np.array([0.005, 0.0125, 0.025, 0.0375, 0.075, 0.125, 0.175, 0.225])
_SHORT_FRACTIONS = np.array([0.1, 0.2, 0.35, 0.5, 0.65, 0.8])
_MAX_HELD_OUT_SCORES = 500_000  # Up to this many values, scores are kept at every sample.
_MAX_LINEAR_SEARCH = 256  # Up to this many checkpoints, JAX compares a time with them all.


def checkpoints(lengths: np.ndarray | int) -> np.ndarray:
    """Every twentieth of the longest length, and more near the start, where answers change fastest.

    If the `lengths` differ, their deciles are added. So are points inside the first decile and the
    median length, if those are under half of the longest.
    """
    horizon = np.max(lengths)
    times = [np.array([1]), np.ceil(horizon * _EARLY_FRACTIONS), prefix_times(horizon)]
    deciles = np.quantile(lengths, np.arange(10) / 10, method="lower")
    if deciles[0] < horizon:
        times.append(deciles)
        times += [
            np.ceil(short * _SHORT_FRACTIONS) for short in deciles[[1, 5]] if short < horizon / 2
        ]
    return np.unique(np.concatenate(times)).astype(np.int64)


def coarse_times(lengths: np.ndarray) -> np.ndarray:
    """The checkpoints and the points midway between them."""
    times = checkpoints(lengths)
    return np.union1d(times, (times[1:] + times[:-1]) // 2)


def held_out_times(lengths: np.ndarray, classes: int) -> np.ndarray:
    """The times at which to keep held-out scores: every sample, or `coarse_times` if too many."""
    horizon = lengths.max()
    is_small = len(lengths) * horizon * classes <= _MAX_HELD_OUT_SCORES
    return np.arange(1, horizon + 1, dtype=np.int64) if is_small else coarse_times(lengths)


def period(times: AnyArray, time: AnyArray | int) -> Int[AnyArray, "..."]:
    """For each `time`, the index of the latest checkpoint in `times` at or before it.

    A period is the span from one checkpoint up to the next. A time before the first gets index 0.
    """
    xp = namespace(times, time)
    # JAX's default search is a loop, which slows a stream's step more than a few comparisons do.
    how = {"method": "compare_all"} if xp is not np and len(times) <= _MAX_LINEAR_SEARCH else {}
    found = xp.searchsorted(xp.asarray(times), xp.asarray(time), side="right", **how)
    return xp.maximum(found - 1, 0)


def last_true(mask: Bool[AnyArray, "cases time"]) -> Int[AnyArray, " cases"]:
    """The position of each row's last True, counting from 1, or 0 if the row has none."""
    xp = namespace(mask)
    return xp.where(mask.any(axis=1), mask.shape[1] - mask[:, ::-1].argmax(axis=1), 0)
