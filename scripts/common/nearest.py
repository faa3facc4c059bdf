"""The Euclidean nearest-neighbour baseline."""

import numpy as np

from jetsc.series import Dataset, as_batch, encode_labels, label_codes

_CHUNK = 256


def nearest_accuracy(train: Dataset, test: Dataset, length: int | None = None) -> float:
    """The test accuracy of 1-NN on the first `length` samples; by default, the training length.

    Missing samples and padding count as their channel's training mean.
    """
    known = as_batch(train.x)[..., :length]
    centre = np.nanmean(known, axis=(0, 2), keepdims=True)

    def flat(batch: np.ndarray) -> np.ndarray:
        batch = np.nan_to_num(batch[..., : known.shape[-1]] - centre)
        padding = (0, 0), (0, 0), (0, known.shape[-1] - batch.shape[-1])
        return np.pad(batch, padding).reshape(len(batch), -1)

    points, queries = flat(known), flat(as_batch(test.x))
    norms = np.square(points).sum(axis=1)[None]
    chunks = np.split(queries, range(_CHUNK, len(queries), _CHUNK))
    nearest = np.concatenate([(norms - 2 * chunk @ points.T).argmin(axis=1) for chunk in chunks])
    classes, codes = encode_labels(train.y, len(points))
    return float(np.mean(codes[nearest] == label_codes(classes, test.y, len(queries))))
