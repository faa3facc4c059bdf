"""The prefix lengths at which scores are kept, and the periods between them."""

from typing import Any

import numpy as np

from jetsc.metrics import prefix_times
from jetsc.series.namespace import namespace

# Of the horizon, and of series under half as long.
_EARLY_SHARES = np.array([0.005, 0.0125, 0.025, 0.0375, 0.075, 0.125, 0.175, 0.225])
_SHORT_SHARES = np.array([0.1, 0.2, 0.35, 0.5, 0.65, 0.8])
_MOST_HELD_OUT_SCORES = 500_000
_FEW_TIMES = 256


def checkpoints(lengths: np.ndarray | int) -> np.ndarray:
    """Every twentieth of the longest length, and more near the start, where answers change fastest.

    Where training `lengths` differ, their deciles are added, with points inside the short series.
    """
    horizon = np.max(lengths)
    times = [np.array([1]), np.ceil(horizon * _EARLY_SHARES), prefix_times(horizon)]
    deciles = np.quantile(lengths, np.arange(10) / 10, method="lower")
    if deciles[0] < horizon:
        times.append(deciles)
        times += [
            np.ceil(short * _SHORT_SHARES) for short in deciles[[1, 5]] if short < horizon / 2
        ]
    return np.unique(np.concatenate(times)).astype(np.int64)


def coarse_times(lengths: np.ndarray) -> np.ndarray:
    """The checkpoints and the points midway between them."""
    times = checkpoints(lengths)
    return np.union1d(times, (times[1:] + times[:-1]) // 2)


def held_out_times(lengths: np.ndarray, classes: int) -> np.ndarray:
    """Every sample if scores for series of these `lengths` take little room, else fewer."""
    horizon = lengths.max()
    is_small = len(lengths) * horizon * classes <= _MOST_HELD_OUT_SCORES
    return np.arange(1, horizon + 1, dtype=np.int64) if is_small else coarse_times(lengths)


def period(times: Any, time: Any) -> Any:
    """The index of the last of `times` (P,) at or before each `time`; 0 before the first."""
    xp = namespace(times, time)
    # JAX's own search is a loop, which costs a stream's step more than a few comparisons do.
    how = {"method": "compare_all"} if xp is not np and len(times) <= _FEW_TIMES else {}
    found = xp.searchsorted(xp.asarray(times), xp.asarray(time), side="right", **how)
    return xp.maximum(found - 1, 0)


def last_true(mask: Any) -> Any:
    """(cases, time) -> (cases,): the samples up to each row's last True; 0 if it has none."""
    xp = namespace(mask)
    return xp.where(mask.any(axis=1), mask.shape[1] - mask[:, ::-1].argmax(axis=1), 0)
