"""Hashes of the training series and groups, so that a guarantee is never certified on them."""

import hashlib

import numpy as np

from jetsc.series.arrays import series_lengths

# A series is hashed in float32 if the range of its magnitudes is above the first number, as a
# fraction of the largest, and below the second. Otherwise float32 could merge different series.
_MIN_RELATIVE_RANGE, _MAX_RANGE = 1e-4, 1e30
_DISCRETE_LEVELS = 4  # A series with at most this many distinct values always counts as discrete.
_SERIES_INSPECTED = 20  # Matching series that are inspected to tell whether the data are discrete.
_MAX_CONTINUOUS_REPEATS = 0.02  # The fraction of continuous series that may repeat by chance.
_DEVIATIONS = 4  # Standard deviations by which the matches may exceed those expected by chance.


def fingerprints(batch: np.ndarray) -> np.ndarray:
    """Hash each series of (cases, channels, time) to a uint64: (cases,).

    The hash ignores padding, and is usually the same for float32 and float64 copies of a series.
    """
    digests = []
    for series, length in zip(batch, series_lengths(batch), strict=True):
        values = series[:, :length] + 0.0  # Adding zero turns -0.0 into 0.0.
        present = np.abs(values[~np.isnan(values)])
        fits_float32 = length and _MIN_RELATIVE_RANGE * present.max() < np.ptp(present) < _MAX_RANGE
        values = np.where(np.isnan(values), np.inf, values)
        content = values.astype("<f4" if fits_float32 else "<f8").tobytes()
        digests.append(_digest(content))
    return np.frombuffer(b"".join(digests), "<u8").copy()


def check_unseen(batch: np.ndarray, seen: np.ndarray) -> None:
    """Refuse a batch if more of its series are among the fingerprints `seen` than chance explains.

    Discrete series repeat by chance, about as often as the training series repeat each other.
    Continuous series hardly ever do, even if the training set contained copies.
    """
    reused = np.isin(fingerprints(batch), seen)
    _, counts = np.unique(seen, return_counts=True)
    repeat_rate = counts[counts > 1].sum() / len(seen)
    series = [one[~np.isnan(one)] for one in batch[reused][:_SERIES_INSPECTED]]
    if any(len(np.unique(one)) > max(_DISCRETE_LEVELS, one.size / 2) for one in series):
        repeat_rate = min(repeat_rate, _MAX_CONTINUOUS_REPEATS)
    by_chance = len(batch) * repeat_rate
    if reused.sum() > by_chance + _DEVIATIONS * np.sqrt(by_chance):
        raise ValueError(
            f"{reused.sum()} of these series (the first is series {reused.argmax()}) were "
            "given to fit: a guarantee needs series that no fitting step has seen"
        )


def name_fingerprints(names: np.ndarray | None) -> np.ndarray:
    """Hash each group name to a uint64, so that a saved model need not contain the names."""
    digests = (_digest(name.encode()) for name in ([] if names is None else names.tolist()))
    return np.frombuffer(b"".join(digests), "<u8").copy()


def check_new_groups(names: np.ndarray | None, seen: np.ndarray) -> None:
    """Refuse groups that were given to `fit`, and require groups if `fit` was given any."""
    if names is None and len(seen):
        raise ValueError("the model was fitted with groups, so these series need their groups too")
    if names is not None and (reused := np.isin(name_fingerprints(names), seen)).any():
        raise ValueError(
            f"the group {names[reused.argmax()]!s} was given to fit: a guarantee needs new groups"
        )


def _digest(content: bytes) -> bytes:
    return hashlib.blake2b(content, digest_size=8).digest()
