"""Scoring on training series, so that a comparison may guide a choice of defaults."""

import numpy as np

from jetsc.series import Dataset, folds


def validation_split(train: Dataset, seed: int = 0) -> tuple[Dataset, Dataset]:
    """The series to train on, and a random third of each class to score."""
    y = np.asarray(train.y)
    kept, held = folds(np.unique(y, return_inverse=True)[1], seed, count=3)[0]
    if not len(held):
        raise ValueError(f"{train.name} cannot be split: no class has two training series")
    return Dataset(train.x[kept], y[kept]), Dataset(train.x[held], y[held])
