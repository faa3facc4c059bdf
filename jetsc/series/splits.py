"""The one splitter of training series: stratified, as row numbers, and keeping groups whole."""

from typing import NamedTuple

import numpy as np

FOLDS = 5
_MOST_HELD_OUT = 1000


class Split(NamedTuple):
    train: np.ndarray
    held_out: np.ndarray


def folds(codes: np.ndarray, seed: int, count: int = FOLDS) -> list[Split]:
    """`count` splits with disjoint held-out rows. A class with one series always trains."""
    order = _shuffled_by_class(codes, seed)
    return deal(order[np.bincount(codes)[codes[order]] > 1], count, len(codes))


def deal(order: np.ndarray, count: int, cases: int) -> list[Split]:
    """Deal the rows in `order` to `count` folds in turn. The rest of `cases` always train."""
    held = (np.sort(order[fold::count]) for fold in range(count))
    return [Split(np.setdiff1d(np.arange(cases), rows), rows) for rows in held]


def validation_split(codes: np.ndarray, seed: int) -> Split:
    """About a fifth of each class held out, up to about a thousand series."""
    return folds(codes, seed, max(FOLDS, len(codes) // _MOST_HELD_OUT))[0]


def cut_each_class(y: np.ndarray, fraction: float, seed: int) -> np.ndarray:
    """Sorted rows that keep `fraction` of each class, rounded up. Smaller cuts nest in larger."""
    _, codes, counts = np.unique(y, return_inverse=True, return_counts=True)
    order = _shuffled_by_class(codes, seed)
    place_in_class = np.arange(len(y)) - (counts.cumsum() - counts)[codes[order]]
    # Rounded first, or 0.07 * 100 would come to 8 series.
    kept = np.maximum(1, np.ceil(np.round(fraction * counts, 9)))
    return np.sort(order[place_in_class < kept[codes[order]]])


def _shuffled_by_class(codes: np.ndarray, seed: int) -> np.ndarray:
    order = np.random.default_rng(seed).permutation(len(codes))
    return order[np.argsort(codes[order], kind="stable")]
