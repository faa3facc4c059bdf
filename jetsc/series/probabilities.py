"""Checking and reshaping the class probabilities that a user gives to `HeldOut.from_proba`."""

from typing import Any

import numpy as np
import scipy
from numpy.typing import ArrayLike

from jetsc.series.times import last_true

_TOLERANCE = 0.01  # How far from 1 probabilities may sum. It allows for half precision.


def read_probabilities(
    proba: ArrayLike, cases: int, times: ArrayLike | None, lengths: ArrayLike | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return checked probabilities (cases, times, classes), times (times,) and lengths (cases,).

    Rows past the end of a series are replaced by its last row.
    """
    given_times = None if times is None else _sample_counts(times, "times")
    scores = _stacked(proba, 0 if given_times is None else len(given_times))
    if len(scores) != cases:
        raise ValueError(
            f"proba has shape {scores.shape}, but y has {cases} labels: expected (cases, times, "
            "classes), as from np.stack(proba_at_each_time, axis=1)"
        )
    rows = scores.shape[1]
    times = np.arange(1, rows + 1) if given_times is None else given_times
    if len(times) != rows or (np.diff(times) <= 0).any():
        raise ValueError(
            f"proba has shape {scores.shape}, read as (cases, times, classes), so times must be "
            f"{rows} increasing numbers, not {times.tolist()!s:.80}"
        )
    if lengths is not None:
        lengths = _sample_counts(lengths, "lengths")
    elif given_times is None:
        lengths = np.maximum(last_true(~np.isnan(scores).all(axis=2)), 1)
    else:
        lengths = np.full(cases, times[-1])
    if len(lengths) != cases:
        raise ValueError(f"proba has {cases} series, but there are {len(lengths)} lengths")
    if given_times is None and lengths.max() > rows:
        raise ValueError(f"proba has {rows} rows for up to {lengths.max()} samples: give times=")

    # A series' last row is the first that covers all of it or, if that is padding, the one before.
    series, last = np.arange(cases), np.minimum(np.searchsorted(times, lengths), rows - 1)
    is_padding = (times[last] > lengths) & ~np.nan_to_num(scores[series, last]).any(axis=1)
    last = np.maximum(last - is_padding, 0)
    scores = scores[series[:, None], np.minimum(np.arange(rows), last[:, None])]
    check_probabilities(scores)
    return scores, times, lengths


def check_probabilities(scores: np.ndarray) -> None:
    """Refuse scores (cases, times, classes) that are not probabilities, naming the likely cause."""
    valid = (np.abs(scores.sum(axis=2) - 1) <= _TOLERANCE) & (scores >= 0).all(axis=2)
    if valid.all():
        return
    series, row = np.argwhere(~valid)[0]
    values = scores[series, row]
    if np.isnan(values).any() or not values.any():
        advice = "if the series had ended by then, give lengths="
    elif abs(scipy.special.logsumexp(values)) <= _TOLERANCE:
        advice = "they look like log probabilities, so pass their exp"
    elif np.allclose(scores[series].sum(axis=0), 1, atol=_TOLERANCE):
        advice = "the classes seem to be on the second axis, and must be on the last"
    else:
        advice = "if they are logits or decision values, pass their softmax over the classes"
    raise ValueError(
        f"probabilities must be at least 0 and sum to 1, but series {series} has "
        f"{np.array2string(values, precision=3, threshold=6)}: {advice}"
    )


def _stacked(proba: ArrayLike, min_rows: int) -> np.ndarray:
    """Convert to (cases, times, classes). A list's arrays (rows, classes) are padded with NaN."""
    if isinstance(proba, list | tuple):
        parts = [_floats(part) for part in proba]
        if len({part.shape[1:] for part in parts}) != 1 or parts[0].ndim != 2:
            raise ValueError("a list must hold an array (times, classes) for each series")
        rows = max(min_rows, *map(len, parts))
        scores = np.full((len(parts), rows, parts[0].shape[1]), np.nan, np.float32)
        for padded, part in zip(scores, parts, strict=True):
            padded[: len(part)] = part
    else:
        scores = _floats(proba)
    if scores.ndim != 3 or not scores.size or scores.shape[2] < 2:
        raise ValueError(
            f"proba has shape {scores.shape}: expected (cases, times, classes), with a column for "
            "every class, even if there are only two"
        )
    return scores


def _floats(values: Any) -> np.ndarray:
    """Convert to float32. A PyTorch tensor must first be detached and moved to the CPU."""
    is_tensor = hasattr(values, "detach")
    return np.asarray(values.detach().cpu().float() if is_tensor else values, np.float32)


def _sample_counts(values: ArrayLike, name: str) -> np.ndarray:
    counts = _floats(values)
    if counts.ndim != 1 or not all(n >= 1 and n.is_integer() for n in counts.tolist()):
        raise ValueError(f"{name} must list whole numbers of samples, from 1, not {values!s:.80}")
    return counts.astype(np.int64)
