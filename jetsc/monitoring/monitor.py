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
from jetsc.monitoring.network import MonitorNetwork
from jetsc.monitoring.notices import Alarms, Notice, Timeline, main_channels
from jetsc.monitoring.sensors import OUTAGES, SensorCheck, first_outage_code
from jetsc.monitoring.step import MonitorStepper, score_chunks
from jetsc.monitoring.streams import MonitorStreams
from jetsc.monitoring.tally import Tally
from jetsc.monitoring.trigger import LEVELS, NEVER, Scores, Thresholds, Trigger, event_score
from jetsc.pipeline import Pipeline
from jetsc.storage.models import write_monitor
from jetsc.training.network import Shape

_OPENING = 2  # An anomaly within so many windows of a stream's start has the reason below.
_FROM_THE_START = "the stream opened so: during a fault, or on a machine unlike those in training"

_log = logging.getLogger("jetsc")


@dataclass(frozen=True, eq=False, kw_only=True)
class Monitor(Fitted):
    """A fitted model that watches a signal of any length, and raises an alarm as an event begins.

    Get one from `fit_monitor` or `load`. It is immutable, and every answer uses only past samples.

    Attributes:
        window: The time scale of the features, in samples.
        alarm_window: The time scale of the alarms' cumulative sums. It is shorter than `window`
            where brief events needed a long window.
        normal: The resting label, or None.
        budget: The false alarms allowed, unless a method is given another budget.
        sample_seconds: The time between samples, or None if it is unknown.
    """

    window: int
    alarm_window: int
    normal: Any
    budget: Budget
    sample_seconds: float | None
    off_delay: float = field(repr=False)  # The most surplus evidence that an alarm may keep.
    anomaly_weight: float = field(repr=False)  # The weight of the anomaly score in `score`.
    biases: np.ndarray = field(repr=False)  # Added to events' log odds, at each of LEVELS.
    anomaly_levels: np.ndarray = field(repr=False)  # The candidate anomaly thresholds.
    held_out: Tally = field(repr=False)
    held_out_anomalies: Tally | None = field(repr=False)  # None with no model of normal.
    pauses: bool = field(default=False, repr=False)  # Whether one failing channel pauses it.
    stream_owner: str | None = field(default=None, repr=False)  # Its digest in an older format.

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
        """Estimate the false alarms and detections under `budget`, from held-out training data."""
        budget = self.budget if budget is None else budget
        return outlook(self.held_out, self.held_out_anomalies, budget, self.sample_seconds)

    def proba(self, recording: Any) -> np.ndarray:
        """Give the class probabilities at every sample.

        Args:
            recording: (channels, time), or (time,) for one channel. NaN is a missing sample.

        Returns:
            (time, classes), in the order of `classes`.
        """
        return np.concatenate([chunk.proba for chunk in self.score_chunks(recording)])

    def score(self, recording: Any) -> np.ndarray:
        """Score a recording (channels, time). The result (time,) is high in events of any kind."""
        rest, chunks = self.normal_code, self.score_chunks(recording)
        return np.concatenate([event_score(chunk, rest, self.anomaly_weight) for chunk in chunks])

    def alarms(self, recording: Any, budget: Budget | None = None) -> Alarms:
        """Find the alarms, anomalies and sensor faults in a recording.

        Args:
            recording: (channels, time), or (time,) for one channel. NaN is a missing sample.
            budget: The false alarms to allow, if not `self.budget`.
        """
        recording = as_recording(recording, self.shape.channels)
        return Alarms.of(self.notices(recording, budget), self.classes, recording.shape[1])

    def notices(self, recording: Any, budget: Budget | None = None) -> list[Notice]:
        """List all that a stream of a recording (channels, time) would report, in order."""
        notices, active, fault = [], NONE, 0
        for now in self.timeline(recording, budget):
            before = np.r_[active, now.active[:-1]], np.r_[fault, now.fault[:-1]]
            notices += [notice for _, notice in self.changes(*before, now)]
            active, fault = now.active[-1], now.fault[-1]
        return notices

    def timeline(self, recording: Any, budget: Budget | None = None) -> Iterator[Timeline]:
        """Yield the monitor's state after each sample, in chunks of bounded size."""
        seen = 0
        for chunk, active in self.trigger_for(budget).replay(self.score_chunks(recording)):
            times = np.arange(seen + 1, (seen := seen + len(active)) + 1)
            is_named = (active != NONE) & (active != self.normal_code)
            contributions = np.where(is_named, chunk.contributions[:, 0], chunk.contributions[:, 1])
            yield Timeline(active[:, 0], chunk.health.fault, times, chunk.proba, contributions)

    def score_chunks(self, recording: Any) -> Iterator[Scores]:
        """Yield the scores before any threshold, in chunks of bounded size."""
        return score_chunks(self.pipeline, as_recording(recording, self.shape.channels))

    def with_budget(self, budget: Budget) -> Self:
        """Give a copy with another budget. Only the thresholds change: nothing is retrained."""
        return replace(self, budget=self.checked_outlook(budget).budget)

    def as_stepper(self, budget: Budget | None = None) -> MonitorStepper:
        """Give streaming as two pure JAX functions: `start(cases)` and `step(state, sample)`."""
        return replace(self, variables=jax.device_put(self.variables)).stepper_for(budget)

    def streams(self, budget: Budget | None = None) -> MonitorStreams:
        """Open a new, empty set of live streams."""
        return MonitorStreams(self, budget)

    def save(self, path: str | PathLike[str]) -> None:
        """Write a folder that `jetsc.load` reads. Only an earlier model is ever replaced."""
        write_monitor(self, path)

    def export(self, path: str | PathLike[str], budget: Budget | None = None) -> None:
        """Write the whole step as one ONNX file, which runs without JAX."""
        about = {"window": self.window, "sample_seconds": self.sample_seconds}
        reasons = self.reasons(
            np.arange(first_outage_code(self.shape.channels) + len(OUTAGES))
        ).tolist()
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
        """Give the trigger whose thresholds keep `budget`."""
        return self._trigger(*self.checked_outlook(budget).choice)

    def sweeping_trigger(self, choice: Choice) -> tuple[Trigger, int]:
        """Give a trigger that runs every candidate threshold, and the position of `choice`.

        The thresholds are those of the head, or those for anomalies if there is no head.
        """
        if len(self.classes) == 1 and choice.anomaly is not None:
            return self._trigger(choice.level, slice(None)), choice.anomaly
        return self._trigger(slice(None), choice.anomaly), choice.level

    def stepper_for(self, budget: Budget | None) -> MonitorStepper:
        return MonitorStepper(self.pipeline, self.trigger_for(budget), self.anomaly_weight)

    def reasons(self, fault_codes: np.ndarray) -> np.ndarray:
        """Say which sensor is broken and how, as text (n,), from fault codes (n,)."""
        outage_index = fault_codes - first_outage_code(self.shape.channels)
        named = super().reasons(fault_codes * (outage_index < 0))
        return np.where(outage_index < 0, named, np.take(OUTAGES, outage_index, mode="clip"))

    def changes(self, active: Any, fault: Any, now: Timeline) -> Iterator[tuple[int, Notice]]:
        """Yield each notice of n samples, with its row. `active` and `fault` (n,) came before."""
        for row in np.flatnonzero((active != now.active) | (fault != now.fault)).tolist():
            time = int(now.time[row])
            old_reason, reason = map(str, self.reasons(np.array([fault[row], now.fault[row]])))
            if fault[row] != now.fault[row]:
                kind = "broken" if reason else "recovered"
                yield row, Notice(kind, None, time, np.nan, reason or old_reason)
            if active[row] not in (NONE, now.active[row]):
                yield row, self.notice("over", active[row], time, now.proba[row], reason)
            if now.active[row] not in (NONE, active[row]):
                notice = self.notice("alarm", now.active[row], time, now.proba[row], reason)
                if notice.label is None:
                    opening = _FROM_THE_START * (time <= _OPENING * self.window)
                    notice = notice._replace(kind="anomaly", reason=reason or opening)
                yield row, notice._replace(channels=self.named_channels(now.contributions[row]))

    def notice(self, kind: str, code: int, time: int, proba: np.ndarray, reason: str) -> Notice:
        """Make a notice about the alarm `code`, given the probabilities `proba` (classes,)."""
        if code == self.normal_code:
            return Notice(kind, None, time, np.nan, reason)
        return Notice(kind, self.classes[code].item(), time, float(proba[code]), reason)

    def named_channels(self, contributions: np.ndarray) -> tuple[Any, ...]:
        names = self.channel_names or range(len(contributions))
        return tuple(names[channel] for channel in main_channels(contributions))

    def _trigger(self, level: Any, anomaly: Any) -> Trigger:
        reference = NEVER if anomaly is None else self.anomaly_levels[anomaly]
        settings = np.broadcast_arrays(np.atleast_1d(LEVELS[level]), self.biases[level], reference)
        thresholds = Thresholds(*np.array(settings, np.float32))
        return Trigger(thresholds, self.priors, self.normal_code, self.alarm_window, self.off_delay)
