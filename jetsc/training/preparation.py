"""The checks and conversions between a user's arguments and training."""

import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from tqdm import tqdm

from jetsc.series.arrays import series_lengths
from jetsc.series.labels import encode_labels
from jetsc.training.model import Model
from jetsc.training.network import Examples, Shape
from jetsc.training.scaling import Normalisation, Scaler

MOST_CLASSES = 1000
MOST_TRAINING_SERIES = 300_000


class Prepared(NamedTuple):
    data: Examples
    shape: Shape
    classes: np.ndarray
    scaler: Scaler


def prepare(batch: np.ndarray, y: Any, normalise: Normalisation) -> Prepared:
    """Check and scale training series (cases, channels, time), cut to the longest."""
    if len(batch) > MOST_TRAINING_SERIES:
        raise ValueError(
            f"{len(batch):,} training series is past the limit of {MOST_TRAINING_SERIES:,}: "
            "fit on a sample of them"
        )
    classes, codes = encode_labels(y, len(batch))
    if len(classes) > MOST_CLASSES:
        raise ValueError(
            f"y has {len(classes):,} different labels, past the limit of {MOST_CLASSES:,}: "
            "are they ids or measurements, not classes?"
        )
    lengths = series_lengths(batch)
    if not lengths.all():
        raise ValueError(f"training series {lengths.argmin()} has no samples: it is all NaN")
    batch = batch[..., : lengths.max()]
    scaler = Scaler.fit(batch, normalise)
    data = Examples(scaler.transform(batch), lengths.astype(np.int32), codes.astype(np.int32))
    return Prepared(data, Shape(batch.shape[1], batch.shape[2], len(classes)), classes, scaler)


def check_model(model: Any) -> None:
    if not isinstance(model, Model):
        raise TypeError(f"model must be a model such as jetsc.CausalRocket(), not {model!r:.60}")


def check_seeds(seeds: Sequence[int]) -> list[int]:
    whole = [operator.index(seed) for seed in seeds]
    if not whole or min(whole) < 0:
        raise ValueError(f"seeds must be one or more whole numbers from 0, not {seeds!r}")
    return whole


@contextmanager
def progress_bar(title: str, shown: bool) -> Iterator[Callable[[float], object]]:
    """A function to call with each share of the work as it is done."""
    layout = "{desc}: {percentage:3.0f}%|{bar}| {elapsed}<{remaining}"
    with tqdm(total=1.0, desc=title, bar_format=layout, disable=not shown, leave=False) as bar:
        yield lambda share: bar.update(min(share, 1.0 - bar.n))
