"""How a monitor does on labelled recordings: event by event, and sample by sample."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from jetsc.metrics import average_precision
from jetsc.monitoring.budget import Budget, samples_in
from jetsc.monitoring.events import NONE, Segments, as_recordings
from jetsc.monitoring.judging import Tally, judge
from jetsc.monitoring.measures import MonitorEvaluation
from jetsc.monitoring.monitor import Monitor
from jetsc.monitoring.trigger import Scores, event_score


def evaluate_monitor(
    monitor: Monitor, x: Any, y: Any, budget: Budget | None = None
) -> MonitorEvaluation:
    """Score recordings `x` with labels `y`, as `fit_monitor` takes them.

    A `budget` of None is the monitor's own. A label that it never saw is an event that it can
    detect, but not find by name.
    """
    if not isinstance(monitor, Monitor):
        raise ValueError("evaluate_monitor takes a monitor: for a classifier, use jetsc.evaluate")
    recordings, count = as_recordings(x, monitor.shape.channels), len(monitor.classes)
    labels, _ = Segments.of(y, [own.shape[1] for own in recordings], monitor.classes)
    expected, rest = monitor.checked_outlook(budget), monitor.normal_code
    trigger, level = monitor.sweeping_trigger(expected.choice)
    confusion, broken, ranked = np.zeros((count + 1, count), np.int64), [], []

    def counted(recording: np.ndarray, labels: Segments) -> Iterator[Scores]:
        seen = 0
        for chunk in monitor.score_chunks(recording):
            times = np.arange(seen, seen := seen + len(chunk.proba))
            labelled, codes = labels.at(times)
            scored = labelled & monitor.scaler.usable(recording[:, times].T * 1.0).any(axis=1)
            np.add.at(confusion, (codes[scored], chunk.proba[scored].argmax(axis=1)), 1)
            broken.append((chunk.health.fault > 0).sum())
            is_event = (codes != rest) | (rest == NONE)
            ranked.append(
                (is_event[labelled], event_score(chunk, rest, monitor.anomaly_weight)[labelled])
            )
            yield chunk

    curve = Tally.join(
        judge(trigger, counted(recording, segments), segments, monitor.window)
        for recording, segments in zip(recordings, labels, strict=True)
    )
    return MonitorEvaluation(
        classes=monitor.classes,
        normal=monitor.normal,
        expected=expected,
        budget_samples=samples_in(expected.budget, monitor.sample_seconds),
        curve=curve,
        level=level,
        confusion=confusion[:-1],
        unknown=confusion[-1],
        broken_samples=int(sum(broken)),
        average_precision=average_precision(*map(np.concatenate, zip(*ranked, strict=True))),
    )
