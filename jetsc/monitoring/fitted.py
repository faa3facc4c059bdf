"""All that `fit_monitor` learns: what saving, streams and pictures need of a monitor."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from jetsc.fitted import Learned
from jetsc.monitoring.budget import Budget, Choice, Outlook, outlook
from jetsc.monitoring.events import NONE
from jetsc.monitoring.judging import Tally
from jetsc.monitoring.network import MonitorNetwork
from jetsc.monitoring.notices import Notice, main_channels
from jetsc.monitoring.sensors import OUTAGES, SensorCheck, outage
from jetsc.monitoring.step import MonitorStepper
from jetsc.monitoring.trigger import LEVELS, NEVER, Thresholds, Trigger
from jetsc.pipeline import Pipeline
from jetsc.training.network import Shape

_OPENING = 2  # Windows.
_FROM_THE_START = "the stream opened so: during a fault, or on a machine unlike those in training"

_log = logging.getLogger("jetsc")


class Moments(NamedTuple):
    """Where a monitor stood after each of n samples. Arrays (n,), but for the last two."""

    active: np.ndarray  # the code of the alarm that is on: the resting class's for an anomaly
    fault: np.ndarray
    time: np.ndarray
    proba: np.ndarray  # (n, classes)
    contributions: np.ndarray  # (n, channels) to the alarm that is on


@dataclass(frozen=True, eq=False, kw_only=True)
class FittedMonitor(Learned):
    """A monitor's weights, with its scaling, calibration, held-out record and own budget.

    Attributes:
        window: The time scale of the features, in samples.
        alarm_window: That of the alarms. It is shorter where brief events needed a long window.
        normal: The resting label, or None.
    """

    window: int
    alarm_window: int
    normal: Any
    budget: Budget
    sample_seconds: float | None
    off_delay: float = field(repr=False)  # The trigger's.
    anomaly_weight: float = field(repr=False)  # Of the anomaly score, in `score`.
    biases: np.ndarray = field(repr=False)  # The trigger's, at each of LEVELS.
    anomaly_levels: np.ndarray = field(repr=False)  # The anomaly thresholds to choose from.
    held_out: Tally = field(repr=False)
    held_out_anomalies: Tally | None = field(repr=False)  # None with no model of normal.
    pauses: bool = field(default=False, repr=False)  # See `SensorCheck`.
    stream_owner: str | None = field(default=None, repr=False)  # Its digest before a migration.

    @property
    def shape(self) -> Shape:
        return Shape(len(self.scaler.centre), self.window, len(self.classes))

    @property
    def normal_code(self) -> int:
        return NONE if self.normal is None else self.classes.tolist().index(self.normal)

    @property
    def pipeline(self) -> Pipeline:
        network = MonitorNetwork(self.shape, self.normal_code)
        sensors = SensorCheck(self.scaler, self.familiar, self.window, self.pauses)
        return Pipeline(network, self.variables, sensors, self.calibration, self.priors)

    def expected(self, budget: Budget | None = None) -> Outlook:
        """What held-out training recordings say of `budget`; None is the monitor's own."""
        budget = self.budget if budget is None else budget
        return outlook(self.held_out, self.held_out_anomalies, budget, self.sample_seconds)

    def checked_outlook(self, budget: Budget | None) -> Outlook:
        """`expected`, with a warning if a new budget would serve badly."""
        expected = self.expected(budget)
        if budget is not None and not expected.supported:
            _log.warning(expected.caveat)
        if budget is not None and expected.detected < expected.events / 2:
            _log.warning(
                f"Only {expected.detected:,} of {expected.events:,} held-out events were detected "
                f"under {budget}: the monitor needs a larger budget, or more recordings."
            )
        return expected

    def trigger_for(self, budget: Budget | None) -> Trigger:
        """What keeps `budget`, with no retraining."""
        return self._trigger(*self.checked_outlook(budget).choice)

    def sweeping_trigger(self, choice: Choice) -> tuple[Trigger, int]:
        """A trigger at every level of the head, or else of anomalies; and which is `choice`."""
        if len(self.classes) == 1 and choice.anomaly is not None:
            return self._trigger(choice.level, slice(None)), choice.anomaly
        return self._trigger(slice(None), choice.anomaly), choice.level

    def stepper_for(self, budget: Budget | None) -> MonitorStepper:
        return MonitorStepper(self.pipeline, self.trigger_for(budget), self.anomaly_weight)

    def reasons(self, doubts: np.ndarray) -> np.ndarray:
        """Which sensor is broken and how, as text (n,), from fault codes (n,)."""
        wide = doubts - outage(self.shape.channels)
        named = super().reasons(doubts * (wide < 0))
        return np.where(wide < 0, named, np.take(OUTAGES, wide, mode="clip"))

    def changes(self, active: Any, fault: Any, now: Moments) -> Iterator[tuple[int, Notice]]:
        """The notices of n samples, each with its row. `active` and `fault` (n,) came before."""
        for row in np.flatnonzero((active != now.active) | (fault != now.fault)).tolist():
            time = int(now.time[row])
            was_wrong, wrong = map(str, self.reasons(np.array([fault[row], now.fault[row]])))
            if fault[row] != now.fault[row]:
                kind = "broken" if wrong else "recovered"
                yield row, Notice(kind, None, time, np.nan, wrong or was_wrong)
            if active[row] not in (NONE, now.active[row]):
                yield row, self.notice("over", active[row], time, now.proba[row], wrong)
            if now.active[row] not in (NONE, active[row]):
                notice = self.notice("alarm", now.active[row], time, now.proba[row], wrong)
                if notice.label is None:
                    opening = _FROM_THE_START * (time <= _OPENING * self.window)
                    notice = notice._replace(kind="anomaly", reason=wrong or opening)
                yield row, notice._replace(channels=self.named_channels(now.contributions[row]))

    def notice(self, kind: str, code: int, time: int, proba: np.ndarray, reason: str) -> Notice:
        """About the alarm with this `code`, when the probabilities are `proba` (classes,)."""
        if code == self.normal_code:
            return Notice(kind, None, time, np.nan, reason)
        return Notice(kind, self.classes[code].item(), time, float(proba[code]), reason)

    def named_channels(self, contributions: np.ndarray) -> tuple[Any, ...]:
        names = self.channel_names or range(len(contributions))
        return tuple(names[channel] for channel in main_channels(contributions))

    def _trigger(self, level: Any, anomaly: Any) -> Trigger:
        beyond = NEVER if anomaly is None else self.anomaly_levels[anomaly]
        settings = np.broadcast_arrays(np.atleast_1d(LEVELS[level]), self.biases[level], beyond)
        thresholds = Thresholds(*np.array(settings, np.float32))
        return Trigger(thresholds, self.priors, self.normal_code, self.alarm_window, self.off_delay)
