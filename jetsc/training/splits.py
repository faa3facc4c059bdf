"""Stratified splits of training series, as row numbers."""

from typing import NamedTuple

import numpy as np

FOLDS = 5
_MOST_HELD_OUT = 1000


class Split(NamedTuple):
    train: np.ndarray
    held_out: np.ndarray


def folds(codes: np.ndarray, seed: int, count: int = FOLDS) -> list[Split]:
    """`count` splits with disjoint held-out rows. A class with one series always trains."""
    order = np.random.default_rng(seed).permutation(len(codes))
    order = order[np.argsort(codes[order], kind="stable")]
    order = order[np.bincount(codes)[codes[order]] > 1]
    held = (np.sort(order[fold::count]) for fold in range(count))
    return [Split(np.setdiff1d(np.arange(len(codes)), rows), rows) for rows in held]


def validation_split(codes: np.ndarray, seed: int) -> Split:
    """About a fifth of each class held out, up to about a thousand series."""
    return folds(codes, seed, max(FOLDS, len(codes) // _MOST_HELD_OUT))[0]
