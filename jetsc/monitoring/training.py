"""Training a monitor at one window, in memory that does not grow with the recordings' length.

Excerpts of the recordings set the scaling and the kernels. One pass then gathers the features at a
bounded number of samples, the *rows*. The head and the model of normal are fitted to all the rows,
and again without each cross-validation fold.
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
from jetsc.monitoring.sensors import SensorCheck
from jetsc.monitoring.splits import Parts
from jetsc.monitoring.step import features_at
from jetsc.pipeline import Pipeline
from jetsc.stopping.calibration import Calibration
from jetsc.training.familiarity import TrainingLimits
from jetsc.training.network import Shape
from jetsc.training.preparation import progress_bar
from jetsc.training.preprocessor import Preprocessor

_EXCERPT_WINDOWS = 8  # The length of an excerpt.
_EXCERPTS, _MAX_EXCERPT_VALUES = (8, 512), 2**22  # The range of their number, and their total size.
_ROWS_A_WINDOW, _MAX_ROWS = 8, 24_000
_MIN_ROWS, _MIN_RESTING_ROWS = 200, 4000  # For each class, and for the model of normal.


class Data(NamedTuple):
    """The training recordings, split for cross-validation."""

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
    """Fit at this `window`. Give the head's held-out average precision, and the fitted models."""
    rng = np.random.default_rng(data.seed)
    pipeline = _initial_pipeline(data, window, rng)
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
        views = jax.tree.map(itemgetter(is_used), rows.views)
        parameters["normal"] = NormalModel.fit(views)._asdict()
    return precision, Trained(with_parameters(pipeline, **by_fold[-1]), by_fold[:-1])


def with_parameters(pipeline: Pipeline, **parameters: Any) -> Pipeline:
    return replace(pipeline, variables={"params": pipeline.variables["params"] | parameters})


def _initial_pipeline(data: Data, window: int, rng: np.random.Generator) -> Pipeline:
    """Fit the scaling and the kernels to excerpts of the recordings. There is no head yet."""
    parts, samples, channels = data.parts, data.samples, len(data.parts.x[0])
    length = min(_EXCERPT_WINDOWS * window, max(part.shape[1] for part in parts.x))
    total = int(np.clip(_MAX_EXCERPT_VALUES // (length * channels), *_EXCERPTS))
    *places, codes = parts.pick(_cap_counts(samples / window, total))
    excerpts = np.full((len(codes), channels, length), np.nan)
    for excerpt, part, time in zip(excerpts, *places, strict=True):
        # Each excerpt ends at its picked sample, if it can.
        found = parts.x[part][:, max(time + 1 - length, 0) :][:, :length]
        excerpt[:, length - found.shape[1] :] = found
    if np.isnan(excerpts).all():
        raise ValueError("the labelled samples of the recordings are all missing")
    sensors = SensorCheck.fit(excerpts, codes, window)
    preprocessor = Preprocessor(sensors.scaler, TrainingLimits.anything(channels))
    scaled = np.asarray(preprocessor.take(excerpts, on_host=True).scaled)
    network = MonitorNetwork(Shape(channels, window, len(samples)), data.rest)
    priors = (samples / samples.sum()).astype(np.float32)
    identity = Calibration(np.ones(1, np.int64), np.ones(1, np.float32), np.log(priors))
    variables = {"params": network.initial_parameters(scaled, rng)}
    return Pipeline(network, variables, sensors, identity, priors)


def _rows(
    data: Data, pipeline: Pipeline, rng: np.random.Generator, advance: Callable[[float], Any]
) -> Rows:
    window, samples = pipeline.network.shape.horizon, data.samples
    minimum = np.where(np.arange(len(samples)) == data.rest, _MIN_RESTING_ROWS, _MIN_ROWS)
    wanted = np.minimum(np.maximum(samples * _ROWS_A_WINDOW / window, minimum), samples)
    parts, sources = data.parts.with_restarts(window, rng)
    part_of, times, codes = parts.pick(_cap_counts(wanted, _MAX_ROWS))
    used, firsts = np.unique(part_of, return_index=True)
    found = []
    for part, part_times in zip(used, np.split(times, firsts[1:]), strict=True):
        found.append(features_at(pipeline, parts.x[part], part_times))
        advance(1 / len(used))
    valid = np.concatenate([is_valid for *_, is_valid in found])
    features, views, _ = jax.tree.map(lambda *arrays: np.concatenate(arrays)[valid], *found)
    part_of, codes = sources[part_of[valid]], codes[valid]
    if (lacking := np.bincount(codes, minlength=len(samples)) == 0).any():
        label = data.classes[lacking][0].item()
        raise ValueError(f"the samples labelled {label!r} are all missing")
    groups, folds = data.parts.groups[part_of], data.folds[part_of]
    return Rows(features, views, codes, groups, folds, data.folds.max() + 1)


def _cap_counts(wanted: np.ndarray, total: int) -> np.ndarray:
    """Cap the largest of the counts `wanted` (classes,), so that they sum to about `total`."""
    ascending = np.sort(wanted)
    ceilings = (total - np.cumsum(ascending) + ascending) / np.arange(len(wanted), 0, -1)
    return np.ceil(np.clip(wanted, 1, max(ceilings.max(), 1))).astype(int)
