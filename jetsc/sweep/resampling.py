"""Other splits of a set into training and test series, drawn as tsml-eval and aeon draw them."""

import numpy as np

from jetsc.series.arrays import Dataset, as_batch, pad_series


def resample(train: Dataset, test: Dataset, number: int) -> tuple[Dataset, Dataset]:
    """Pool the series and deal them again, with as many of each class on each side as before.

    Resample 0 is the given split.
    """
    if number == 0:
        return train, test
    x = pad_series([*as_batch(train.x), *as_batch(test.x)])
    y = np.concatenate([np.asarray(train.y), np.asarray(test.y)])
    # The field's splits come from this generator, with the classes in their order as text.
    random, texts = np.random.RandomState(number), y.astype(str)
    sides = []
    for label in np.unique(texts):
        rows = np.flatnonzero(texts == label)
        sides.append(np.split(random.permutation(rows), [int(np.sum(rows < len(train.x)))]))
    first, second = (
        Dataset(x[rows], y[rows], name=test.name, synthetic=test.synthetic)
        for rows in map(np.concatenate, zip(*sides, strict=True))
    )
    return first, second
