"""The numbers that describe a monitor's results."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from jetsc.monitoring.budget import Budget, Outlook
from jetsc.monitoring.judging import Tally, median_delay

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_SUMMARY = (
    "events detected found delay wait false_alarms rate wrongly_on time_on misnamed repeats "
    "quiet_samples broken_samples average_precision accuracy macro_f1"
)


@dataclass(frozen=True, eq=False, repr=False)
class MonitorEvaluation:
    """The result of `evaluate_monitor`. The budget affects neither `curve` nor `confusion`.

    Arrays by class are in the order of `classes`, and NaN where there is nothing to measure.

    Attributes:
        expected: what held-out training recordings said of the budget.
        budget_samples: the samples in the budget's span.
        curve: the alarms at every threshold, of which the budget's is number `level`.
        confusion: (true, likeliest) counts of labelled, observed samples.
        unknown: (likeliest,) the same for labels that the monitor lacks.
        broken_samples: those at which a sensor was reported as broken.
        average_precision: of the monitor's `score` for any event, over the labelled samples.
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
        return int(self.curve.misnamed[self.level])

    @property
    def repeats(self) -> int:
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
        return float(_ratio(self.confusion.trace(), self._answers.sum()))

    @property
    def precision(self) -> np.ndarray:
        return _ratio(self.confusion.diagonal(), self._answers)

    @property
    def recall(self) -> np.ndarray:
        return _ratio(self.confusion.diagonal(), self.confusion.sum(axis=1))

    @property
    def f1(self) -> np.ndarray:
        return _ratio(2 * self.confusion.diagonal(), self.confusion.sum(axis=1) + self._answers)

    @property
    def macro_f1(self) -> float:
        """The mean over the classes that were present or answered."""
        return float(_ratio(np.nansum(self.f1), np.isfinite(self.f1).sum()))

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
    def _answers(self) -> np.ndarray:
        return self.confusion.sum(axis=0) + self.unknown

    @property
    def _class_delays(self) -> list[np.ndarray]:
        delays = self.curve.delays[:, self.level]
        return [delays[self.curve.codes == code] for code in range(len(self.classes))]


def _ratio(part: Any, whole: Any) -> np.ndarray:
    return part / np.where(whole > 0, whole, np.nan)
