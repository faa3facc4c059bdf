"""Training a monitor at one window, in memory that the recordings' length does not set.

Pieces of the recordings set the scaling and the kernels. One pass then gathers the features at a
bounded number of samples. The head and the model of normal are fitted to those, and again without
each fold.
"""

from collections.abc import Callable
from dataclasses import replace
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import numpy as np

from jetsc.monitoring.events import NONE
from jetsc.monitoring.heads import Rows, fit_heads
from jetsc.monitoring.network import MonitorNetwork
from jetsc.monitoring.normal import NormalModel
from jetsc.monitoring.parts import Parts
from jetsc.monitoring.sensors import SensorCheck
from jetsc.monitoring.step import features_at
from jetsc.pipeline import Pipeline
from jetsc.stopping.calibration import Calibration
from jetsc.training.familiarity import TrainingLimits
from jetsc.training.network import Shape
from jetsc.training.preparation import progress_bar
from jetsc.training.preprocessor import Preprocessor

_PIECE = 8  # Windows.
_PIECES, _MOST_PIECE_VALUES = (8, 512), 2**22  # The fewest and most pieces.
_ROWS_A_WINDOW, _MOST_ROWS = 8, 24_000
_FEWEST_ROWS, _FEWEST_RESTING_ROWS = 200, 4000  # For each class; and for the model of normal.


class Data(NamedTuple):
    """The training recordings, divided."""

    parts: Parts
    folds: np.ndarray  # (parts,) the fold that holds out each, or NONE
    classes: np.ndarray
    rest: int  # the resting class's code, or NONE
    seed: int
    progress: bool

    @property
    def samples(self) -> np.ndarray:
        """(classes,): how many have each label."""
        segments, _ = self.parts.segments
        return np.bincount(segments.code, segments.lengths)


class Trained(NamedTuple):
    pipeline: Pipeline
    by_fold: list[dict[str, Any]]  # the parameters that differ without each fold


def train(data: Data, window: int) -> tuple[float, Trained]:
    """The head's held-out average precision at this `window`, and what was fitted."""
    rng = np.random.default_rng(data.seed)
    pipeline = _first_pipeline(data, window, rng)
    with progress_bar(f"Monitor, window {window}", data.progress) as advance:
        rows = _rows(data, pipeline, rng, advance)
    precision, by_fold = 1.0, [dict[str, Any]() for _ in range(rows.fold_count + 1)]
    if len(data.classes) > 1:
        heads = fit_heads(rows, pipeline.priors, data.rest, rng)
        pipeline = with_parameters(pipeline, mixes=heads.mixes._asdict(), profiles=heads.profiles)
        pipeline, precision = replace(pipeline, calibration=heads.calibration), heads.precision
        by_fold = [{"head": head} for head in (*heads.by_fold, heads.final)]
    for fold, parameters in enumerate(by_fold if data.rest != NONE else ()):
        is_used = (rows.codes == data.rest) & (rows.folds != fold)
        if not is_used.any():
            raise ValueError("the recordings have too few resting samples that are not missing")
        parameters["normal"] = NormalModel.fit(
            jax.tree.map(itemgetter(is_used), rows.views)
        )._asdict()
    return precision, Trained(with_parameters(pipeline, **by_fold[-1]), by_fold[:-1])


def with_parameters(pipeline: Pipeline, **parameters: Any) -> Pipeline:
    return replace(pipeline, variables={"params": pipeline.variables["params"] | parameters})


def _first_pipeline(data: Data, window: int, rng: np.random.Generator) -> Pipeline:
    """With the scaling and kernels that pieces of the recordings give, and no head yet."""
    parts, samples, channels = data.parts, data.samples, len(data.parts.x[0])
    length = min(_PIECE * window, max(part.shape[1] for part in parts.x))
    most = int(np.clip(_MOST_PIECE_VALUES // (length * channels), *_PIECES))
    *places, codes = parts.pick(_share_out(samples / window, most))
    pieces = np.full((len(codes), channels, length), np.nan)
    for piece, part, time in zip(pieces, *places, strict=True):
        # Each ends at its sample, if it can.
        found = parts.x[part][:, max(time + 1 - length, 0) :][:, :length]
        piece[:, length - found.shape[1] :] = found
    if np.isnan(pieces).all():
        raise ValueError("the labelled samples of the recordings are all missing")
    sensors = SensorCheck.fit(pieces, codes, window)
    scaled = (
        Preprocessor(sensors.scaler, TrainingLimits.anything(channels))
        .take(pieces, on_host=True)
        .scaled
    )
    network = MonitorNetwork(Shape(channels, window, len(samples)), data.rest)
    priors = (samples / samples.sum()).astype(np.float32)
    plain = Calibration(np.ones(1, np.int64), np.ones(1, np.float32), np.log(priors))
    return Pipeline(
        network,
        {"params": network.first_parameters(np.asarray(scaled), rng)},
        sensors,
        plain,
        priors,
    )


def _rows(
    data: Data, pipeline: Pipeline, rng: np.random.Generator, advance: Callable[[float], Any]
) -> Rows:
    window, samples = pipeline.network.shape.horizon, data.samples
    fewest = np.where(np.arange(len(samples)) == data.rest, _FEWEST_RESTING_ROWS, _FEWEST_ROWS)
    wanted = np.minimum(np.maximum(samples * _ROWS_A_WINDOW / window, fewest), samples)
    parts, sources = data.parts.with_restarts(window, rng)
    owners, times, codes = parts.pick(_share_out(wanted, _MOST_ROWS))
    used, firsts = np.unique(owners, return_index=True)
    found = []
    for part, own_times in zip(used, np.split(times, firsts[1:]), strict=True):
        found.append(features_at(pipeline, parts.x[part], own_times))
        advance(1 / len(used))
    valid = np.concatenate([is_valid for *_, is_valid in found])
    features, views, _ = jax.tree.map(lambda *pieces: np.concatenate(pieces)[valid], *found)
    owners, codes = sources[owners[valid]], codes[valid]
    if (lacking := np.bincount(codes, minlength=len(samples)) == 0).any():
        raise ValueError(
            f"the samples labelled {data.classes[lacking][0].item()!r} are all missing"
        )
    groups, folds = data.parts.groups[owners], data.folds[owners]
    return Rows(features, views, codes, groups, folds, data.folds.max() + 1)


def _share_out(wanted: np.ndarray, most: int) -> np.ndarray:
    """(classes,) counts of at least 1, with the largest cut until they come to about `most`."""
    ascending = np.sort(wanted)
    ceilings = (most - np.cumsum(ascending) + ascending) / np.arange(len(wanted), 0, -1)
    return np.ceil(np.clip(wanted, 1, max(ceilings.max(), 1))).astype(int)
