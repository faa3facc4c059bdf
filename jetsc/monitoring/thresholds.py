"""Setting a monitor's thresholds, by replaying each recording under a model that never saw it.

A first replay samples the scores. They scale the model of normal, weigh it against the head, and
give the candidate thresholds. A second replay counts the false alarms at each candidate.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from jetsc.metrics import average_precision
from jetsc.monitoring.events import NONE, Segments
from jetsc.monitoring.normal import NormalModel
from jetsc.monitoring.step import score_chunks
from jetsc.monitoring.tally import Tally, grace, judge
from jetsc.monitoring.training import Data, Trained, with_parameters
from jetsc.monitoring.trigger import (
    LEVELS,
    NEVER,
    Scores,
    Thresholds,
    Trigger,
    discounted_logits,
    event_score,
)
from jetsc.pipeline import Pipeline
from jetsc.training.preparation import progress_bar

_MAX_SAMPLED = 200_000
_ANOMALY_WEIGHTS = (1.0, 2.0, 4.0, 8.0, 16.0)
# The quantile that scales each distance. Without labelled events it is lower, because faults may
# be among the resting samples.
_SCALE_QUANTILE, _UNLABELLED_SCALE_QUANTILE = 0.99, 0.9
_FREEZE_FACTOR = 1.5  # The baseline freezes at this many times that quantile of the anomaly score.
# The candidate anomaly thresholds leave these fractions of the resting samples above them, and then
# exceed the highest resting score by these margins.
_TAIL_FRACTIONS, _PAST_MAXIMUM = np.geomspace(0.3, 1e-4, 36), np.geomspace(0.05, 50, 12)
# At each of LEVELS, the bias is raised until either of these rates by sample is reached. It is
# lowered if the false positive rate would be over three times its target.
_FALSE_POSITIVE_RATES = np.geomspace(0.3, 0.001, len(LEVELS))
_TRUE_POSITIVE_RATES = np.interp(np.arange(len(LEVELS)), [0, 16], [1, 0.75])


class Calibrated(NamedTuple):
    """The fields of a `Monitor` that the replays set."""

    anomaly_weight: float
    biases: np.ndarray
    anomaly_levels: np.ndarray
    held_out: Tally
    held_out_anomalies: Tally | None


def calibrate(
    data: Data, trained: Trained, alarm_window: int, off_delay: float
) -> tuple[Pipeline, Calibrated]:
    """Give the finished pipeline, and the candidate thresholds with their held-out results."""
    window = trained.pipeline.network.shape.horizon
    weight, biases, anomaly_levels = 0.0, np.zeros_like(LEVELS), LEVELS[:0]
    if data.rest != NONE:
        scores, is_event = _sample_scores(data, trained, grace(window, alarm_window))
        model = NormalModel(**trained.pipeline.variables["params"]["normal"])
        high = _SCALE_QUANTILE if len(data.classes) > 1 else _UNLABELLED_SCALE_QUANTILE
        model = model.scaled_to(scores.distances[~is_event], high)
        scores = scores._replace(anomaly=model.score(scores.distances))
        at_rest = scores.anomaly[~is_event]
        trained = _scaled(trained, model, np.float32(_FREEZE_FACTOR * np.quantile(at_rest, high)))
        anomaly_levels = np.r_[
            np.quantile(at_rest, 1 - _TAIL_FRACTIONS), at_rest.max() + _PAST_MAXIMUM
        ]
        weight = _anomaly_weight(scores, is_event, data.rest)
        if is_event.any():
            biases = _biases(scores, is_event, trained.pipeline.priors, data.rest)
    # One replay runs each of the head's thresholds alone, and each anomaly threshold alone.
    anomaly_settings = (
        np.full(len(anomaly_levels), NEVER),
        np.zeros(len(anomaly_levels)),
        anomaly_levels,
    )
    settings = np.c_[[LEVELS, biases, np.full(len(LEVELS), NEVER)], anomaly_settings].astype(
        np.float32
    )
    pipeline = trained.pipeline
    trigger = Trigger(Thresholds(*settings), pipeline.priors, data.rest, alarm_window, off_delay)
    replays = _replays(data, trained, "thresholds")
    tally = Tally.join(judge(trigger, chunks, labels, window) for chunks, labels in replays)
    anomalies = None if data.rest == NONE else tally.at_levels(np.s_[len(LEVELS) :])
    alarms = tally.at_levels(np.s_[: len(LEVELS)])
    return pipeline, Calibrated(weight, biases, settings[2, len(LEVELS) :], alarms, anomalies)


def _replays(data: Data, trained: Trained, aim: str) -> Iterator[tuple[Iterator[Scores], Segments]]:
    """Yield the scores and labels of each part that is held out, skipping duplicates."""
    parts, folds = data.parts, data.folds
    held_out = np.flatnonzero((folds != NONE) & parts.original)
    with progress_bar(f"Monitor, {aim}", data.progress) as advance:
        for part in held_out:
            pipeline = with_parameters(trained.pipeline, **trained.by_fold[folds[part]])
            yield score_chunks(pipeline, parts.x[part]), parts.labels[part]
            advance(1 / len(held_out))


def _sample_scores(data: Data, trained: Trained, settling: int) -> tuple[Scores, np.ndarray]:
    """The held-out scores of evenly spread labelled samples, and which of them are in events.

    The `settling` samples after each event are left out.
    """
    stride, found = int(data.samples.sum()) // _MAX_SAMPLED + 1, []
    pipeline = with_parameters(trained.pipeline, freeze_at=np.float32(NEVER))
    for chunks, labels in _replays(data, trained._replace(pipeline=pipeline), "scores"):
        events, seen = labels.take(labels.code != data.rest), 0
        extended = events._replace(stop=events.stop + settling)
        for chunk in chunks:
            times = np.arange(seen, seen := seen + len(chunk.proba))
            labelled, codes = labels.at(times)
            is_settling = (codes == data.rest) & extended.at(times)[0]
            rows = np.flatnonzero(labelled & chunk.health.valid & ~is_settling)[::stride]
            parts = chunk._replace(contributions=None), codes != data.rest
            found.append(jax.tree.map(lambda array, rows=rows: array[rows], parts))
    scores, is_event = jax.tree.map(lambda *arrays: np.concatenate(arrays), *found)
    if is_event.all():
        raise ValueError("the recordings have too few resting samples that are not missing")
    return scores, is_event


def _scaled(trained: Trained, model: NormalModel, freeze_at: Any) -> Trained:
    """Copy the scale of `model` to each fold's model of normal."""
    scale = {"median": model.median, "spread": model.spread}
    by_fold = [fold | {"normal": fold["normal"] | scale} for fold in trained.by_fold]
    pipeline = with_parameters(trained.pipeline, normal=model._asdict(), freeze_at=freeze_at)
    return Trained(pipeline, by_fold)


def _anomaly_weight(scores: Scores, is_event: np.ndarray, rest: int) -> float:
    """Choose the weight that ranks held-out events best. It is never 0, for unknown faults."""

    def precision(weight: float) -> float:
        return average_precision(is_event, event_score(scores, rest, weight))

    return max(_ANOMALY_WEIGHTS, key=precision) if is_event.any() else 1.0


def _biases(scores: Scores, is_event: np.ndarray, priors: np.ndarray, rest: int) -> np.ndarray:
    """Choose a bias (levels,) on the events' log odds for each threshold.

    Without it, a head that is seldom sure of an event would leave its budget unspent, and one that
    often errs at rest would keep its alarm on too long at any threshold.
    """
    odds = discounted_logits(scores.proba, priors)
    margins = np.delete(odds, rest, axis=1).max(axis=1) - odds[:, rest]

    def bias_for(fractions: np.ndarray, among: np.ndarray) -> np.ndarray:
        return -np.quantile(margins[among], 1 - fractions)

    raised = np.minimum(
        bias_for(_FALSE_POSITIVE_RATES, ~is_event), bias_for(_TRUE_POSITIVE_RATES, is_event)
    )
    highest = bias_for(3 * _FALSE_POSITIVE_RATES, ~is_event)
    return np.minimum(np.maximum(raised, 0), highest).astype(np.float32)
