"""The one splitter of training series: stratified, as row numbers, and keeping groups whole."""

from typing import NamedTuple

import numpy as np

FOLDS = 5
_MOST_HELD_OUT = 1000


class Split(NamedTuple):
    train: np.ndarray
    held_out: np.ndarray


def folds(
    codes: np.ndarray, seed: int, count: int = FOLDS, groups: np.ndarray | None = None
) -> list[Split]:
    """`count` splits with disjoint held-out rows, in each of which every class trains.

    `groups` (cases,) are codes from 0. A group is dealt as one series of its rarest class.
    """
    groups = np.arange(len(codes)) if groups is None else groups
    spread = groups_in_class(codes, groups)
    rarest_last = np.argsort(-spread[codes], kind="stable")
    group_codes = np.zeros(groups.max() + 1, int)
    group_codes[groups[rarest_last]] = codes[rarest_last]
    order = _shuffled_by_class(group_codes, seed)
    splits = deal(order[spread[group_codes[order]] > 1], count, groups)
    return [_training_every_class(split, codes, groups) for split in splits]


def deal(order: np.ndarray, count: int, groups: np.ndarray) -> list[Split]:
    """Deal the groups in `order` to `count` folds in turn. Rows of other `groups` always train."""
    masks = (np.isin(groups, order[fold::count]) for fold in range(count))
    return [Split(np.flatnonzero(~held), np.flatnonzero(held)) for held in masks]


def training_folds(codes: np.ndarray, seed: int, groups: np.ndarray | None = None) -> list[Split]:
    """`folds` that each hold out about a fifth of the series, up to about a thousand."""
    return folds(codes, seed, max(FOLDS, len(codes) // _MOST_HELD_OUT), groups)


def validation_split(codes: np.ndarray, seed: int) -> Split:
    """The first of `training_folds`."""
    return training_folds(codes, seed)[0]


def groups_in_class(codes: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """(classes,): how many groups have a series of each class."""
    classes = codes.max() + 1
    return np.bincount(np.unique(groups.astype(np.int64) * classes + codes) % classes)


def withheld_fraction(codes: np.ndarray, lots: np.ndarray) -> np.ndarray:
    """(cases,): the share of each series' class that is in its lot, and so held out with it."""
    _, cells, counts = np.unique(
        lots.astype(np.int64) * (codes.max() + 1) + codes, return_inverse=True, return_counts=True
    )
    return (counts[cells] / np.bincount(codes)[codes]).astype(np.float32)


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


def _training_every_class(split: Split, codes: np.ndarray, groups: np.ndarray) -> Split:
    """Move groups back from a fold that took all of a class."""
    train, held_out = split
    while (lacking := ~np.isin(codes[held_out], codes[train])).any():
        back = groups[held_out] == groups[held_out[lacking.argmax()]]
        train, held_out = np.union1d(train, held_out[back]), held_out[~back]
    return Split(train, held_out)
