"""Checking a user's training data and arguments, and converting the data for a model."""

import logging
import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike
from tqdm import tqdm

from jetsc.ops.blocks import scan_in_blocks
from jetsc.series.groups import find_copies, group_names, joined
from jetsc.series.labels import Labels, encode_labels
from jetsc.training.familiarity import TrainingLimits
from jetsc.training.model import Model
from jetsc.training.network import Examples, Shape
from jetsc.training.scaling import Normalisation, Scaler

MAX_CHANNELS = 10_000
MAX_CLASSES = 1000
MAX_TRAINING_SERIES = 300_000


_Z_TOLERANCE = (
    0.02  # A series counts as z-normalised if its mean and deviation are this near 0 and 1.
)
_MAX_EXCEPTIONS = 0.05  # The fraction of a z-normalised data set that may fail that test.
_MIN_TESTED_LENGTH = 4  # Shorter series are too short for the test.

_log = logging.getLogger("jetsc")


class Prepared(NamedTuple):
    """Training data that are ready for a model, with what was fitted to prepare them.

    Attributes:
        data: The scaled series, cut to the longest one's length.
        shape: Their sizes.
        classes: The label of each class code (classes,).
        scaler: The fitted scaler.
        familiar: The limits beyond which a new series is unlike these.
    """

    data: Examples
    shape: Shape
    classes: np.ndarray
    scaler: Scaler
    familiar: TrainingLimits


def prepare(
    batch: Float[np.ndarray, "cases channels time"],
    y: Labels,
    normalise: Normalisation | None,
    groups: ArrayLike | None = None,
) -> Prepared:
    """Check training series, scale them, encode their labels and find their groups.

    Args:
        batch: Raw series (cases, channels, time), with NaN for missing samples and for padding.
        y: Their labels (cases,).
        normalise: "global" or "running". None chooses "running" if the series were z-normalised
            whole, and otherwise "global".
        groups: Each series' subject or machine (cases,). Copies of a series are grouped in any
            case.

    Returns:
        A named tuple of the `Examples`, their `Shape`, the class labels, the fitted scaler and the
            limits of the health check.
    """
    classes, codes = _checked_labels(batch, y)
    names = group_names(groups, len(batch))
    if names is not None and (names == names[0]).all():
        raise ValueError(f"every series is in the group {names[0]!s}: none could be held out")
    scaler = Scaler.fit(batch, codes, normalise or _choose_normalisation(batch))
    _warn_of_ignored(scaler)
    lengths = scaler.lengths(batch)
    if not lengths.all():
        held = "NaN" if np.isnan(batch[lengths.argmin()]).all() else "a fill value"
        raise ValueError(f"training series {lengths.argmin()} has no samples: it is all {held}")
    batch = batch[..., : lengths.max()]
    readings = scaler.read(batch.transpose(2, 0, 1))
    familiar = TrainingLimits.fit(readings, scaler.kind)
    x = scan_in_blocks(Scaler.start, Scaler.step, scaler, readings)[1]
    x = np.ascontiguousarray(x.transpose(1, 2, 0))
    data = Examples(
        x, lengths.astype(np.int32), codes.astype(np.int32), with_copies(x, codes, names)
    )
    return Prepared(data, Shape(x.shape[1], x.shape[2], len(classes)), classes, scaler, familiar)


def with_copies(x: np.ndarray, codes: np.ndarray, names: np.ndarray | None) -> np.ndarray:
    """Group codes (cases,) that keep together both the named groups and near copies in `x`."""
    groups = joined(names, find_copies(x, codes))
    named = len(x) if names is None else len(np.unique(names))
    if groups.max() + 1 < named:
        _log.warning(
            "Some series are copies or near copies of others, and are kept together: "
            f"the {len(x):,} series count as {groups.max() + 1:,} groups."
        )
    return groups


def _choose_normalisation(batch: np.ndarray) -> Normalisation:
    """Choose "running" if the series were z-normalised whole, and otherwise "global".

    Normalising a whole series leaks its future into every prefix, which live data cannot do.
    """
    standard = exceptions = 0
    for series in batch:
        channels = (values[~np.isnan(values)] for values in series)
        if testable := [v for v in channels if len(v) >= _MIN_TESTED_LENGTH and np.ptp(v)]:
            is_standard = all(map(_is_z_normalised, testable)) or _is_z_normalised(
                np.concatenate(testable)
            )
            standard, exceptions = standard + is_standard, exceptions + (not is_standard)
        if exceptions > _MAX_EXCEPTIONS * len(batch):
            return "global"
    if standard <= exceptions:
        return "global"
    _log.warning(
        "The training series were z-normalised whole, which live data cannot be, "
        "so normalisation is 'running'."
    )
    return "running"


def _is_z_normalised(values: np.ndarray) -> bool:
    if np.abs(values).max() > np.sqrt(len(values)):
        return False
    deviation_error = min(abs(values.std(ddof=ddof) - 1) for ddof in (0, 1))
    return max(abs(values.mean()), deviation_error) < _Z_TOLERANCE


def _warn_of_ignored(scaler: Scaler) -> None:
    if len(empty := np.flatnonzero(~scaler.used)):
        _log.warning(f"Channels that are empty in training are not used: {empty.tolist()}.")
    if len(fills := np.unique(scaler.fills[~np.isnan(scaler.fills)])):
        listed = ", ".join(f"{value:.10g}" for value in fills)
        _log.warning(f"Values far from all the rest are taken for missing samples: {listed:.200}.")


def _checked_labels(batch: np.ndarray, y: Labels) -> tuple[np.ndarray, np.ndarray]:
    if len(batch) > MAX_TRAINING_SERIES:
        raise ValueError(
            f"{len(batch):,} training series is past the limit of {MAX_TRAINING_SERIES:,}: "
            "fit on a sample of them"
        )
    if batch.shape[1] > MAX_CHANNELS:
        raise ValueError(
            f"{batch.shape[1]:,} channels is past the limit of {MAX_CHANNELS:,}: "
            "x is (cases, channels, time)"
        )
    classes, codes = encode_labels(y, len(batch))
    if len(classes) > MAX_CLASSES:
        raise ValueError(
            f"y has {len(classes):,} different labels, past the limit of {MAX_CLASSES:,}: "
            "are they ids or measurements, not classes?"
        )
    return classes, codes


def check_model(model: object) -> None:
    """Raise TypeError unless `model` is a `Model`."""
    if not isinstance(model, Model):
        raise TypeError(f"model must be a model such as jetsc.CausalRocket(), not {model!r:.60}")


def check_seeds(seeds: Sequence[int]) -> list[int]:
    """The seeds as Python integers. There must be at least one, and none may be negative."""
    whole = [operator.index(seed) for seed in seeds]
    if not whole or min(whole) < 0:
        raise ValueError(f"seeds must be one or more whole numbers from 0, not {seeds!r}")
    return whole


@contextmanager
def progress_bar(title: str, shown: bool) -> Iterator[Callable[[float], object]]:
    """Yield a function that advances the bar by a fraction of the work."""
    layout = "{desc}: {percentage:3.0f}%|{bar}| {elapsed}<{remaining}"
    with tqdm(total=1.0, desc=title, bar_format=layout, disable=not shown, leave=False) as bar:
        yield lambda fraction: bar.update(min(fraction, 1.0 - bar.n))
