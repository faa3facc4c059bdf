"""Recognising training series again, so that a guarantee is never certified on them."""

import hashlib

import numpy as np

from jetsc.series.arrays import series_lengths

_RESOLVED, _FLOAT32_ROOM = 1e-4, 1e30  # The least relative and the most absolute range of a series.
_DISCRETE_LEVELS, _SERIES_LOOKED_AT = 4, 20
_STRAY_REPEATS = 0.02  # Of the series.
_DEVIATIONS = 4  # Standard ones, of the number of chance repeats.


def fingerprints(batch: np.ndarray) -> np.ndarray:
    """(cases,) uint64, the same for a series however it is padded and in either float width."""
    digests = []
    for series, length in zip(batch, series_lengths(batch), strict=True):
        values = series[:, :length] + 0.0
        present = np.abs(values[~np.isnan(values)])
        float32_resolves = length and _RESOLVED * present.max() < np.ptp(present) < _FLOAT32_ROOM
        values = np.where(np.isnan(values), np.inf, values)
        content = values.astype("<f4" if float32_resolves else "<f8").tobytes()
        digests.append(_digest(content))
    return np.frombuffer(b"".join(digests), "<u8").copy()


def check_unseen(batch: np.ndarray, seen: np.ndarray) -> None:
    """Refuse series that were given to `fit`.

    Discrete series repeat by chance, as often as the training series repeat each other. Others
    hardly do, even if the training series were copied.
    """
    reused = np.isin(fingerprints(batch), seen)
    _, counts = np.unique(seen, return_counts=True)
    share = counts[counts > 1].sum() / len(seen)
    series = [own[~np.isnan(own)] for own in batch[reused][:_SERIES_LOOKED_AT]]
    if any(len(np.unique(own)) > max(_DISCRETE_LEVELS, own.size / 2) for own in series):
        share = min(share, _STRAY_REPEATS)
    by_chance = len(batch) * share
    if reused.sum() > by_chance + _DEVIATIONS * np.sqrt(by_chance):
        raise ValueError(
            f"{reused.sum()} of these series (the first is series {reused.argmax()}) were "
            "given to fit: a guarantee needs series that no fitting step has seen"
        )


def name_fingerprints(names: np.ndarray | None) -> np.ndarray:
    """(cases,) uint64 for the names of groups, so that a model need not hold the names."""
    digests = (_digest(name.encode()) for name in ([] if names is None else names.tolist()))
    return np.frombuffer(b"".join(digests), "<u8").copy()


def check_new_groups(names: np.ndarray | None, seen: np.ndarray) -> None:
    """Refuse groups that were given to `fit`, or no groups where it had them."""
    if names is None and len(seen):
        raise ValueError("the model was fitted with groups, so these series need their groups too")
    if names is not None and (reused := np.isin(name_fingerprints(names), seen)).any():
        raise ValueError(
            f"the group {names[reused.argmax()]!s} was given to fit: a guarantee needs new groups"
        )


def _digest(content: bytes) -> bytes:
    return hashlib.blake2b(content, digest_size=8).digest()
