"""How a monitor does on labelled recordings: event by event, and sample by sample."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from jetsc.monitoring.alarms import LEVELS, Heard
from jetsc.monitoring.budget import Budget, samples_in
from jetsc.monitoring.events import Stretches, as_recordings
from jetsc.monitoring.judging import Tally, judge
from jetsc.monitoring.measures import MonitorMeasures
from jetsc.monitoring.monitor import Monitor

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class MonitorEvaluation(MonitorMeasures):
    """The result of `evaluate_monitor`. The budget affects neither `curve` nor `confusion`."""

    def plot(self) -> "Figure":
        """Delay and events found against false alarms, as a Matplotlib figure."""
        from jetsc.plots import plot_monitor_evaluation

        return plot_monitor_evaluation(self)


def evaluate_monitor(
    monitor: Monitor, x: Any, y: Any, budget: Budget | None = None
) -> MonitorEvaluation:
    """Score recordings `x` with labels `y`, as `fit_monitor` takes them, in bounded memory.

    A `budget` of None is the monitor's own. A label that it never saw is an event that it missed.
    """
    if not isinstance(monitor, Monitor):
        raise ValueError("evaluate_monitor takes a monitor: for a classifier, use jetsc.evaluate")
    recordings, count = as_recordings(x, monitor.shape.channels), len(monitor.classes)
    labels, _ = Stretches.of(y, [own.shape[1] for own in recordings], monitor.classes)
    trigger, expected = monitor.trigger_for(budget), monitor.expected(budget)
    confusion, broken = np.zeros((count + 1, count), np.int64), []

    def counted(recording: np.ndarray, labels: Stretches) -> Iterator[Heard]:
        seen = 0
        for chunk in monitor.hear(recording):
            times = np.arange(seen, seen := seen + len(chunk.proba))
            labelled, codes = labels.at(times)
            scored = labelled & monitor.scaler.usable(recording[:, times].T * 1.0).any(axis=1)
            np.add.at(confusion, (codes[scored], chunk.proba[scored].argmax(axis=1)), 1)
            broken.append((chunk.signs.doubt > 0).sum())
            yield chunk

    curve = Tally.join(
        judge(trigger._replace(level=LEVELS), counted(recording, own), own)
        for recording, own in zip(recordings, labels, strict=True)
    )
    return MonitorEvaluation(
        classes=monitor.classes,
        normal=monitor.normal,
        expected=expected,
        budget_samples=samples_in(expected.budget, monitor.sample_seconds),
        curve=curve,
        confusion=confusion[:-1],
        unknown=confusion[-1],
        broken_samples=int(sum(broken)),
    )
