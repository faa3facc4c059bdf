"""The monitor that a user holds."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from os import PathLike
from typing import Any, Self

import jax
import numpy as np

from jetsc.export import write_onnx
from jetsc.monitoring.budget import Budget
from jetsc.monitoring.events import NONE, as_recording
from jetsc.monitoring.fitted import FittedMonitor, Moments
from jetsc.monitoring.notices import Alarms, Notice
from jetsc.monitoring.sensors import OUTAGES, outage
from jetsc.monitoring.step import MonitorStepper, score_chunks
from jetsc.monitoring.streams import MonitorStreams
from jetsc.monitoring.trigger import Scores, event_score
from jetsc.storage.models import write_monitor


@dataclass(frozen=True, eq=False)
class Monitor(FittedMonitor):
    """Watches a signal of any length, and raises an alarm as each event begins. It never changes.

    A `recording` is (channels, time), or (time,) for one channel, and NaN is a missing sample.
    A `budget` of None is the monitor's own.
    """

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
            contributions = np.where(is_named, *chunk.contributions.swapaxes(0, 1))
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
