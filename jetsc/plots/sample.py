"""Selection of the few series of each class that a model's plot is drawn from."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from numpy.typing import ArrayLike

from jetsc.classifier import Classifier
from jetsc.series.arrays import as_batch, series_lengths
from jetsc.series.labels import label_codes

_SAMPLE_SIZE = 128
_MIN_PER_CLASS = 4


class Sample(NamedTuple):
    """Series that are not empty, and belong to one of the model's classes.

    Attributes:
        raw: The series, cut or padded with NaN to the horizon.
        scaled: The same series, as the network reads them.
        lengths: Their lengths without padding.
        codes: The index of each one's class.
        labelled: Whether `codes` are true labels. If not, they are the model's predictions.
    """

    raw: Float[np.ndarray, "cases channels time"]
    scaled: Float[np.ndarray, "cases channels time"]
    lengths: Int[np.ndarray, " cases"]
    codes: Int[np.ndarray, " cases"]
    labelled: bool

    @property
    def grouping(self) -> str:
        return "class" if self.labelled else "predicted class"


def select_sample(clf: Classifier, x: ArrayLike, y: ArrayLike | None) -> Sample:
    """Take evenly spaced series from each class, so that a large set is no slower to draw."""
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

    per_class = max(_MIN_PER_CLASS, _SAMPLE_SIZE // len(present))
    members = [np.flatnonzero(codes == code) for code in present]
    rows = np.concatenate(
        [member_rows[:: -(-len(member_rows) // per_class)] for member_rows in members]
    )
    padding = ((0, 0), (0, 0), (0, clf.horizon - batch.shape[-1]))
    raw = np.pad(batch[rows], padding, constant_values=np.nan)
    return Sample(raw, clf.scaled(raw), lengths[rows], codes[rows], y is not None)
