"""How a monitor does on labelled recordings: event by event, and sample by sample."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from jetsc.metrics import average_precision
from jetsc.monitoring.budget import Budget, Outlook, samples_in
from jetsc.monitoring.events import NONE, Segments, as_recordings
from jetsc.monitoring.monitor import Monitor
from jetsc.monitoring.tally import Tally, judge, median_delay
from jetsc.monitoring.trigger import Scores, event_score

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_SUMMARY = (
    "events detected found delay wait false_alarms rate wrongly_on time_on misnamed repeats "
    "quiet_samples broken_samples average_precision accuracy macro_f1"
)


@dataclass(frozen=True, eq=False, repr=False)
class MonitorEvaluation:
    """The result of `evaluate_monitor`. The budget affects neither `confusion` nor the scores.

    Arrays by class are in the order of `classes`, and NaN where there is nothing to measure.

    Attributes:
        classes: (classes,) the monitor's labels.
        normal: The resting label, or None.
        expected: The held-out results under the same budget, from training.
        budget_samples: The samples in the budget's span.
        curve: The detections and false alarms at every candidate threshold.
        level: The position in `curve` of the threshold that the budget chose.
        confusion: (true, predicted) counts of the labelled samples that were not missing.
        unknown: (predicted,) the same counts for labels that the monitor lacks.
        broken_samples: The samples at which a sensor was reported as broken.
        average_precision: That of `Monitor.score` for any event, over the labelled samples.
    """

    classes: np.ndarray
    normal: Any
    expected: Outlook
    budget_samples: float
    curve: Tally
    level: int
    confusion: np.ndarray
    unknown: np.ndarray
    broken_samples: int
    average_precision: float

    @property
    def budget(self) -> Budget:
        return self.expected.budget

    @property
    def events(self) -> int:
        return len(self.curve.codes)

    @property
    def detected(self) -> int:
        """The events met by any alarm or anomaly."""
        return int(self.curve.detected[self.level])

    @property
    def found(self) -> int:
        """The events met by an alarm with their label."""
        return int(self.curve.found[self.level])

    @property
    def delay(self) -> float:
        """The median samples from an event's start to its alarm, of the events found."""
        return median_delay(self.curve.delays[:, self.level])

    @property
    def wait(self) -> float:
        """The mean delay, with a missed event counted at its whole length."""
        return float(self.curve.wait[self.level])

    @property
    def false_alarms(self) -> int:
        return int(self.curve.false_alarms[self.level])

    @property
    def misnamed(self) -> int:
        """The alarms raised in an event under another event's label."""
        return int(self.curve.misnamed[self.level])

    @property
    def repeats(self) -> int:
        """The further alarms for events that already had one."""
        return int(self.curve.repeats[self.level])

    @property
    def quiet_samples(self) -> int:
        return int(self.curve.quiet_samples)

    @property
    def rates(self) -> np.ndarray:
        """(levels,) false alarms in the budget's span of quiet samples."""
        return _ratio(self.curve.false_alarms * self.budget_samples, self.quiet_samples)

    @property
    def rate(self) -> float:
        """The false alarms in the budget's span, at the budget's threshold."""
        return float(self.rates[self.level])

    @property
    def wrongly_on(self) -> float:
        """The fraction of quiet samples under an alarm or anomaly: a false, early or late one."""
        return float(_ratio(self.curve.wrongly_on[self.level].sum(), self.quiet_samples))

    @property
    def time_on(self) -> float:
        """`wrongly_on`, less the time that alarms took to end just after their events."""
        return float(_ratio(self.curve.overdue[self.level], self.quiet_samples))

    @property
    def class_events(self) -> np.ndarray:
        return np.array([len(delays) for delays in self._class_delays])

    @property
    def class_found(self) -> np.ndarray:
        return np.array([np.isfinite(delays).sum() for delays in self._class_delays])

    @property
    def class_delay(self) -> np.ndarray:
        return np.array([median_delay(delays) for delays in self._class_delays])

    @property
    def accuracy(self) -> float:
        return float(_ratio(self.confusion.trace(), self._predicted.sum()))

    @property
    def precision(self) -> np.ndarray:
        return _ratio(self.confusion.diagonal(), self._predicted)

    @property
    def recall(self) -> np.ndarray:
        return _ratio(self.confusion.diagonal(), self.confusion.sum(axis=1))

    @property
    def f1(self) -> np.ndarray:
        return _ratio(2 * self.confusion.diagonal(), self.confusion.sum(axis=1) + self._predicted)

    @property
    def macro_f1(self) -> float:
        """The mean F1 over the classes that were present or predicted.

        Labels that the monitor lacks count as one more class, whose F1 is 0.
        """
        return float(_ratio(np.nansum(self.f1), np.isfinite(self.f1).sum() + self.unknown.any()))

    def plot(self) -> "Figure":
        """Delay and events found against false alarms, as a Matplotlib figure."""
        from jetsc.plots import plot_monitor_evaluation

        return plot_monitor_evaluation(self)

    def summary(self) -> dict[str, float]:
        """The single numbers, by name."""
        return {name: getattr(self, name) for name in _SUMMARY.split()}

    def __repr__(self) -> str:
        numbers = (f"{name}={round(value, 3)}" for name, value in self.summary().items())
        return f"{type(self).__name__}({', '.join(numbers)})"

    @property
    def _predicted(self) -> np.ndarray:
        return self.confusion.sum(axis=0) + self.unknown

    @property
    def _class_delays(self) -> list[np.ndarray]:
        delays = self.curve.delays[:, self.level]
        return [delays[self.curve.codes == code] for code in range(len(self.classes))]


def evaluate_monitor(
    monitor: Monitor, x: Any, y: Any, budget: Budget | None = None
) -> MonitorEvaluation:
    """Measure a monitor's detections, delays and false alarms on labelled recordings.

    Args:
        monitor: The monitor to test.
        x: A list of recordings, each (channels, time) or (time,). NaN is a missing sample.
        y: For each recording, (time,) labels. None, NaN or "" is an unlabelled sample. A label
            that the monitor never saw is an event that it can detect, but not find by name.
        budget: The false alarms to allow, if not the monitor's `budget`.

    Returns:
        The results by event and by sample. Its `summary()` gathers the single numbers.
    """
    if not isinstance(monitor, Monitor):
        raise ValueError("evaluate_monitor takes a monitor: for a classifier, use jetsc.evaluate")
    recordings, count = as_recordings(x, monitor.shape.channels), len(monitor.classes)
    labels, _ = Segments.of(y, [recording.shape[1] for recording in recordings], monitor.classes)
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
            score = event_score(chunk, rest, monitor.anomaly_weight)
            ranked.append((is_event[labelled], score[labelled]))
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


def _ratio(part: Any, whole: Any) -> np.ndarray:
    return part / np.where(whole > 0, whole, np.nan)
