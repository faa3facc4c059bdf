"""Stratified train/test resamples of a data set, identical to those of tsml-eval and aeon."""

import numpy as np

from jetsc.series.arrays import Dataset, as_batch, pad_series


def resample(train: Dataset, test: Dataset, number: int) -> tuple[Dataset, Dataset]:
    """Pool the series and split them again, keeping each class's count in each split.

    `number` seeds the shuffle. Resample 0 is the given split.
    """
    if number == 0:
        return train, test
    x = pad_series([*as_batch(train.x), *as_batch(test.x)])
    y = np.concatenate([np.asarray(train.y), np.asarray(test.y)])
    # To match tsml-eval, use NumPy's legacy generator and visit the labels in string order.
    rng, labels = np.random.RandomState(number), y.astype(str)
    class_splits = []
    for label in np.unique(labels):
        rows = np.flatnonzero(labels == label)
        class_splits.append(np.split(rng.permutation(rows), [int(np.sum(rows < len(train.x)))]))
    new_train, new_test = (
        Dataset(x[rows], y[rows], name=test.name, synthetic=test.synthetic)
        for rows in map(np.concatenate, zip(*class_splits, strict=True))
    )
    return new_train, new_test
