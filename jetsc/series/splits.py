"""Stratified splits of the training series, as row numbers, that never divide a group."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Int
from numpy.typing import ArrayLike

FOLDS = 5
_FOLD_SIZE = 1000  # Large sets get more folds, each of about this many series.


class Split(NamedTuple):
    """One division of a set of series.

    Attributes:
        train: The row numbers to train on, sorted.
        held_out: The other row numbers, sorted.
    """

    train: Int[np.ndarray, " train"]
    held_out: Int[np.ndarray, " held_out"]


def folds(
    codes: Int[np.ndarray, " cases"],
    seed: int,
    count: int = FOLDS,
    groups: Int[np.ndarray, " cases"] | None = None,
) -> list[Split]:
    """Make stratified cross-validation folds in which every class has training series.

    A class with only one series or group is therefore never held out.

    Args:
        codes: `(cases,)` each series' class, from 0.
        seed: The seed of the shuffle.
        count: The number of folds.
        groups: `(cases,)` each series' group, from 0. A group is held out whole, and is stratified
            as one series of its rarest class. By default each series is its own group.

    Returns:
        `count` splits, whose held-out rows are disjoint.
    """
    groups = np.arange(len(codes)) if groups is None else groups
    class_groups = groups_in_class(codes, groups)
    rarest_last = np.argsort(-class_groups[codes], kind="stable")
    group_codes = np.zeros(groups.max() + 1, int)
    group_codes[groups[rarest_last]] = codes[rarest_last]
    order = _shuffled_by_class(group_codes, seed)
    splits = assign_folds(order[class_groups[group_codes[order]] > 1], count, groups)
    return [_with_every_class_in_training(split, codes, groups) for split in splits]


def assign_folds(order: np.ndarray, count: int, groups: np.ndarray) -> list[Split]:
    """Assign the groups in `order` to `count` folds in turn. Other groups are never held out."""
    masks = (np.isin(groups, order[fold::count]) for fold in range(count))
    return [Split(np.flatnonzero(~held), np.flatnonzero(held)) for held in masks]


def training_folds(codes: np.ndarray, seed: int, groups: np.ndarray | None = None) -> list[Split]:
    """Five `folds` or, for a large set, enough that each holds out about a thousand series."""
    return folds(codes, seed, max(FOLDS, len(codes) // _FOLD_SIZE), groups)


def validation_split(codes: Int[np.ndarray, " cases"], seed: int) -> Split:
    """Hold out a stratified fifth of the series, or about a thousand of a large set.

    Args:
        codes: `(cases,)` each series' class, from 0.
        seed: The seed of the shuffle.

    Returns:
        The training rows and the held-out rows.
    """
    return training_folds(codes, seed)[0]


def groups_in_class(codes: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """For each class (classes,), the number of groups that contain a series of it."""
    classes = codes.max() + 1
    return np.bincount(np.unique(groups.astype(np.int64) * classes + codes) % classes)


def withheld_fraction(codes: np.ndarray, fold_ids: np.ndarray) -> np.ndarray:
    """For each series (cases,), the fraction of its class that is held out in the same fold."""
    _, cells, counts = np.unique(
        fold_ids.astype(np.int64) * (codes.max() + 1) + codes,
        return_inverse=True,
        return_counts=True,
    )
    return (counts[cells] / np.bincount(codes)[codes]).astype(np.float32)


def cut_each_class(y: ArrayLike, fraction: float, seed: int) -> Int[np.ndarray, " kept"]:
    """Draw a stratified subsample. With the same seed, a smaller one is a subset of a larger one.

    Args:
        y: `(cases,)` labels.
        fraction: The fraction of each class to keep, rounded up to at least one series.
        seed: The seed of the shuffle.

    Returns:
        The row numbers to keep, sorted.
    """
    _, codes, counts = np.unique(y, return_inverse=True, return_counts=True)
    order = _shuffled_by_class(codes, seed)
    place_in_class = np.arange(len(codes)) - (counts.cumsum() - counts)[codes[order]]
    # Round before the ceiling, or floating-point error would make 0.07 * 100 into 8 series.
    kept = np.maximum(1, np.ceil(np.round(fraction * counts, 9)))
    return np.sort(order[place_in_class < kept[codes[order]]])


def _shuffled_by_class(codes: np.ndarray, seed: int) -> np.ndarray:
    order = np.random.default_rng(seed).permutation(len(codes))
    return order[np.argsort(codes[order], kind="stable")]


def _with_every_class_in_training(split: Split, codes: np.ndarray, groups: np.ndarray) -> Split:
    """If a fold holds out all of a class, move groups back to training until it no longer does."""
    train, held_out = split
    while (lacking := ~np.isin(codes[held_out], codes[train])).any():
        back = groups[held_out] == groups[held_out[lacking.argmax()]]
        train, held_out = np.union1d(train, held_out[back]), held_out[~back]
    return Split(train, held_out)
