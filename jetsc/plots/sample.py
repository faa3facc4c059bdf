"""The few series of each class on which a model is shown."""

from typing import Any, NamedTuple

import numpy as np

from jetsc.classifier import Classifier
from jetsc.series.arrays import as_batch, series_lengths
from jetsc.series.labels import label_codes

_SERIES = 128
_LEAST_IN_CLASS = 4


class Sample(NamedTuple):
    """Series that have a sample within the horizon and belong to one of the model's classes."""

    raw: np.ndarray  # (cases, channels, horizon), NaN-padded
    scaled: np.ndarray  # the same, as the network reads it
    lengths: np.ndarray  # (cases,)
    codes: np.ndarray  # (cases,)
    labelled: bool  # if not, `codes` are the model's predictions

    @property
    def grouping(self) -> str:
        return "class" if self.labelled else "predicted class"


def draw_sample(clf: Classifier, x: Any, y: Any) -> Sample:
    """An even spread of each class's series, so that a large set costs no more than a small one."""
    batch = as_batch(x, clf.shape.channels)[..., : clf.horizon]
    if y is None:
        codes = clf.predict_proba(batch).argmax(axis=-1)
    else:
        codes = label_codes(clf.classes, y, len(batch))
    lengths = series_lengths(batch)
    codes = np.where(lengths > 0, codes, -1)
    present = np.unique(codes[codes >= 0])
    if not len(present):
        raise ValueError("there is nothing to draw: every series is all NaN")

    most = max(_LEAST_IN_CLASS, _SERIES // len(present))
    members = [np.flatnonzero(codes == code) for code in present]
    rows = np.concatenate([own[:: -(-len(own) // most)] for own in members])
    padding = ((0, 0), (0, 0), (0, clf.horizon - batch.shape[-1]))
    raw = np.pad(batch[rows], padding, constant_values=np.nan)
    return Sample(raw, clf.scaled(raw), lengths[rows], codes[rows], y is not None)
