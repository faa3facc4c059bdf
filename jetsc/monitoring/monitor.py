"""The monitor that a user holds."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from os import PathLike
from typing import Any, Self

import jax
import numpy as np

from jetsc.export import write_onnx
from jetsc.fitted import Fitted
from jetsc.monitoring.budget import Budget, Choice, Outlook, outlook
from jetsc.monitoring.events import NONE, as_recording
from jetsc.monitoring.judging import Tally
from jetsc.monitoring.network import MonitorNetwork
from jetsc.monitoring.notices import Alarms, Moments, Notice, main_channels
from jetsc.monitoring.sensors import OUTAGES, SensorCheck, outage
from jetsc.monitoring.step import MonitorStepper, score_chunks
from jetsc.monitoring.streams import MonitorStreams
from jetsc.monitoring.trigger import LEVELS, NEVER, Scores, Thresholds, Trigger, event_score
from jetsc.pipeline import Pipeline
from jetsc.storage.models import write_monitor
from jetsc.training.network import Shape

_OPENING = 2  # Windows.
_FROM_THE_START = "the stream opened so: during a fault, or on a machine unlike those in training"

_log = logging.getLogger("jetsc")


@dataclass(frozen=True, eq=False, kw_only=True)
class Monitor(Fitted):
    """Watches a signal of any length, and raises an alarm as each event begins. It never changes.

    A `recording` is (channels, time), or (time,) for one channel, and NaN is a missing sample.
    A `budget` of None is the monitor's own.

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

    def proba(self, recording: Any) -> np.ndarray:
        """(time, classes): row `t - 1` is the answer after the first `t` samples alone."""
        return np.concatenate([chunk.proba for chunk in self.score_chunks(recording)])

    def score(self, recording: Any) -> np.ndarray:
        """(time,): higher where some event, of a known kind or not, is likelier."""
        rest, chunks = self.normal_code, self.score_chunks(recording)
        return np.concatenate([event_score(chunk, rest, self.anomaly_weight) for chunk in chunks])

    def alarms(self, recording: Any, budget: Budget | None = None) -> Alarms:
        """One alarm for each event; the anomalies; and the spells for which a sensor was broken."""
        recording = as_recording(recording, self.shape.channels)
        return Alarms.of(self.notices(recording, budget), self.classes, recording.shape[1])

    def notices(self, recording: Any, budget: Budget | None = None) -> list[Notice]:
        """All that a stream of the recording would report, in order."""
        notices, active, fault = [], NONE, 0
        for now in self.moments(recording, budget):
            before = np.r_[active, now.active[:-1]], np.r_[fault, now.fault[:-1]]
            notices += [notice for _, notice in self.changes(*before, now)]
            active, fault = now.active[-1], now.fault[-1]
        return notices

    def moments(self, recording: Any, budget: Budget | None = None) -> Iterator[Moments]:
        """Where the monitor stood after each sample, in chunks of bounded size."""
        seen = 0
        for chunk, active in self.trigger_for(budget).replay(self.score_chunks(recording)):
            times = np.arange(seen + 1, (seen := seen + len(active)) + 1)
            is_named = (active != NONE) & (active != self.normal_code)
            contributions = np.where(is_named, chunk.contributions[:, 0], chunk.contributions[:, 1])
            yield Moments(active[:, 0], chunk.health.fault, times, chunk.proba, contributions)

    def score_chunks(self, recording: Any) -> Iterator[Scores]:
        """All that comes before the trigger, in chunks of bounded size."""
        return score_chunks(self.pipeline, as_recording(recording, self.shape.channels))

    def with_budget(self, budget: Budget) -> Self:
        """A copy whose own budget is `budget`."""
        return replace(self, budget=self.checked_outlook(budget).budget)

    def as_stepper(self, budget: Budget | None = None) -> MonitorStepper:
        """Streams as two pure JAX functions: `start(cases)`, and `step(state, sample)`."""
        return replace(self, variables=jax.device_put(self.variables)).stepper_for(budget)

    def streams(self, budget: Budget | None = None) -> MonitorStreams:
        """A new, empty set of live streams."""
        return MonitorStreams(self, budget)

    def save(self, path: str | PathLike[str]) -> None:
        """Write a folder that `jetsc.load` reads. Only an earlier model is ever replaced."""
        write_monitor(self, path)

    def export(self, path: str | PathLike[str], budget: Budget | None = None) -> None:
        """Write the whole step as one ONNX file, which runs without JAX."""
        about = {"window": self.window, "sample_seconds": self.sample_seconds}
        reasons = self.reasons(np.arange(outage(self.shape.channels) + len(OUTAGES))).tolist()
        write_onnx(self, self.as_stepper(budget), path, reasons=reasons, **about)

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

    def reasons(self, fault_codes: np.ndarray) -> np.ndarray:
        """Which sensor is broken and how, as text (n,), from fault codes (n,)."""
        wide = fault_codes - outage(self.shape.channels)
        named = super().reasons(fault_codes * (wide < 0))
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
