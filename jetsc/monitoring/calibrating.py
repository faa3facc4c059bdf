"""Setting a monitor's thresholds, by replaying each recording under a model that never saw it.

A first replay samples the scores. They scale the model of normal, weigh it against the head, and
give the thresholds to try. A second replay counts the false alarms at each of those.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from jetsc.metrics import average_precision
from jetsc.monitoring.events import NONE, Segments
from jetsc.monitoring.judging import Tally, grace, judge
from jetsc.monitoring.normal import NormalModel
from jetsc.monitoring.step import score_chunks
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

_MOST_SAMPLED = 200_000
_ANOMALY_WEIGHTS = (1.0, 2.0, 4.0, 8.0, 16.0)
# The quantile that scales each distance: where faults may be among the resting samples, and not.
_HIGH = (0.9, 0.99)
_FREEZING = 1.5  # Times that quantile of the anomaly score.
# The anomaly thresholds to try: by the fraction of resting samples beyond them, and then past all.
_BEYOND, _PAST_ALL = np.geomspace(0.3, 1e-4, 36), np.geomspace(0.05, 50, 12)
# At each of LEVELS, the bias is raised until an event leads at a fraction of the resting samples,
# or of the events' samples. It is lowered if an event leads at three times as many at rest.
_LEADING_AT_REST = np.geomspace(0.3, 0.001, len(LEVELS))
_LEADING_IN_EVENTS = np.interp(np.arange(len(LEVELS)), [0, 16], [1, 0.75])


class Calibrated(NamedTuple):
    """Fields of a `Monitor`."""

    anomaly_weight: float
    biases: np.ndarray
    anomaly_levels: np.ndarray
    held_out: Tally
    held_out_anomalies: Tally | None


def calibrate(
    data: Data, trained: Trained, alarm_window: int, off_delay: float
) -> tuple[Pipeline, Calibrated]:
    """The finished pipeline, and its held-out record."""
    window = trained.pipeline.network.shape.horizon
    weight, biases, anomaly_levels = 0.0, np.zeros_like(LEVELS), LEVELS[:0]
    if data.rest != NONE:
        scores, is_event = _sample_scores(data, trained, grace(window, alarm_window))
        model = NormalModel(**trained.pipeline.variables["params"]["normal"])
        high = _HIGH[len(data.classes) > 1]
        model = model.scaled_to(scores.distances[~is_event], high)
        scores = scores._replace(anomaly=model.score(scores.distances))
        at_rest = scores.anomaly[~is_event]
        trained = _scaled(trained, model, np.float32(_FREEZING * np.quantile(at_rest, high)))
        anomaly_levels = np.r_[np.quantile(at_rest, 1 - _BEYOND), at_rest.max() + _PAST_ALL]
        weight = _anomaly_weight(scores, is_event, data.rest)
        if is_event.any():
            biases = _biases(scores, is_event, trained.pipeline.priors, data.rest)
    alone = np.full(len(anomaly_levels), NEVER), np.zeros(len(anomaly_levels)), anomaly_levels
    settings = np.c_[[LEVELS, biases, np.full(len(LEVELS), NEVER)], alone].astype(np.float32)
    trigger = Trigger(
        Thresholds(*settings), trained.pipeline.priors, data.rest, alarm_window, off_delay
    )
    replays = _replays(data, trained, "thresholds")
    tally = Tally.join(judge(trigger, chunks, labels, window) for chunks, labels in replays)
    anomalies = None if data.rest == NONE else tally.at_levels(np.s_[len(LEVELS) :])
    alarms = tally.at_levels(np.s_[: len(LEVELS)])
    return trained.pipeline, Calibrated(
        weight, biases, settings[2, len(LEVELS) :], alarms, anomalies
    )


def _replays(data: Data, trained: Trained, aim: str) -> Iterator[tuple[Iterator[Scores], Segments]]:
    """The scores and labels of each part that is held out. A copy would show no more."""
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
    stride, found = int(data.samples.sum()) // _MOST_SAMPLED + 1, []
    unfrozen = trained._replace(
        pipeline=with_parameters(trained.pipeline, freeze_at=np.float32(NEVER))
    )
    for chunks, labels in _replays(data, unfrozen, "scores"):
        events, seen = labels.take(labels.code != data.rest), 0
        fading = events._replace(stop=events.stop + settling)
        for chunk in chunks:
            times = np.arange(seen, seen := seen + len(chunk.proba))
            labelled, codes = labels.at(times)
            is_fading = (codes == data.rest) & fading.at(times)[0]
            rows = np.flatnonzero(labelled & chunk.health.valid & ~is_fading)[::stride]
            parts = chunk._replace(contributions=None), codes != data.rest
            found.append(jax.tree.map(lambda array, rows=rows: array[rows], parts))
    scores, is_event = jax.tree.map(lambda *arrays: np.concatenate(arrays), *found)
    if is_event.all():
        raise ValueError("the recordings have too few resting samples that are not missing")
    return scores, is_event


def _scaled(trained: Trained, model: NormalModel, freeze_at: Any) -> Trained:
    """With the scale of `model` in each fold's model too."""
    scale = {"median": model.median, "spread": model.spread}
    by_fold = [fold | {"normal": fold["normal"] | scale} for fold in trained.by_fold]
    return Trained(
        with_parameters(trained.pipeline, normal=model._asdict(), freeze_at=freeze_at), by_fold
    )


def _anomaly_weight(scores: Scores, is_event: np.ndarray, rest: int) -> float:
    """The weight that ranks held-out events best. It is never 0, as other kinds may come."""

    def precision(weight: float) -> float:
        return average_precision(is_event, event_score(scores, rest, weight))

    return max(_ANOMALY_WEIGHTS, key=precision) if is_event.any() else 1.0


def _biases(scores: Scores, is_event: np.ndarray, priors: np.ndarray, rest: int) -> np.ndarray:
    """(levels,). With none, a head that is seldom sure of an event would leave its budget unspent,
    and one that often is at rest would keep its alarm on too long at any level.
    """
    odds = discounted_logits(scores.proba, priors)
    leads = np.delete(odds, rest, axis=1).max(axis=1) - odds[:, rest]

    def leading_at(fractions: np.ndarray, among: np.ndarray) -> np.ndarray:
        return -np.quantile(leads[among], 1 - fractions)

    raised = np.minimum(
        leading_at(_LEADING_AT_REST, ~is_event), leading_at(_LEADING_IN_EVENTS, is_event)
    )
    highest = leading_at(3 * _LEADING_AT_REST, ~is_event)
    return np.minimum(np.maximum(raised, 0), highest).astype(np.float32)
