"""The monitor that a user holds."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from os import PathLike
from typing import Any, Self

import jax
import numpy as np

from jetsc.export import write_onnx
from jetsc.monitoring.alarms import NONE, Alarms, Heard, Notice, changes
from jetsc.monitoring.budget import Budget
from jetsc.monitoring.events import as_recording
from jetsc.monitoring.fitted import FittedMonitor
from jetsc.monitoring.sentry import OUTAGES, outage
from jetsc.monitoring.step import MonitorStepper
from jetsc.monitoring.streams import MonitorStreams
from jetsc.storage.models import write_monitor


@dataclass(frozen=True, eq=False)
class Monitor(FittedMonitor):
    """Watches a signal of any length, and raises an alarm as each event begins. It never changes.

    A `recording` is (channels, time), or (time,) for one channel, and NaN is a missing sample.
    A `budget` of None is the monitor's own.
    """

    def proba(self, recording: Any) -> np.ndarray:
        """(time, classes): row `t - 1` is the answer after the first `t` samples alone."""
        return np.concatenate([chunk.proba for chunk in self.hear(recording)])

    def alarms(self, recording: Any, budget: Budget | None = None) -> Alarms:
        """One alarm for each event, and the spells for which a sensor was broken."""
        recording = as_recording(recording, self.shape.channels)
        return Alarms.of(self.notices(recording, budget), self.classes, recording.shape[1])

    def notices(self, recording: Any, budget: Budget | None = None) -> list[Notice]:
        """All that a stream of the recording would report, in order."""
        notices, seen, last = [], 0, np.array([[NONE], [0]])
        for chunk, active in self.trigger_for(budget).replay(self.hear(recording)):
            states = np.concatenate([last, [active[:, 0], chunk.signs.doubt]], axis=1)
            times = seen + 1 + np.arange(len(active))
            found = changes(
                states[:, :-1], states[:, 1:], times, chunk.proba, self.classes, self.reasons
            )
            notices += [notice for _, notice in found]
            seen, last = times[-1], states[:, -1:]
        return notices

    def hear(self, recording: Any) -> Iterator[Heard]:
        """`proba`, with the samples that were heard or in doubt, in chunks of bounded size."""
        return self.watcher.hear(as_recording(recording, self.shape.channels))

    def with_budget(self, budget: Budget) -> Self:
        """A copy whose own budget is `budget`."""
        self.trigger_for(budget)
        return replace(self, budget=self.expected(budget).budget)

    def as_stepper(self, budget: Budget | None = None) -> MonitorStepper:
        """Streams as two pure JAX functions: `start(cases)`, and `step(state, sample)`."""
        watcher = replace(self.watcher, variables=jax.device_put(self.variables))
        return MonitorStepper(watcher, self.trigger_for(budget))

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
