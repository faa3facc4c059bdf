"""Scoring on training series, so that a comparison may guide a choice of defaults."""

import numpy as np

from jetsc.series import Dataset


def validation_split(train: Dataset, seed: int = 0) -> tuple[Dataset, Dataset]:
    """The series to train on, and a random third of each class, rounded down, to score."""
    y, rng = np.asarray(train.y), np.random.default_rng(seed)
    held = np.zeros(len(y), bool)
    for label in np.unique(y):
        held[rng.permutation(np.flatnonzero(y == label))[2::3]] = True
    if not held.any():
        raise ValueError(f"{train.name} cannot be split: no class has three training series")
    return Dataset(train.x[~held], y[~held]), Dataset(train.x[held], y[held])
