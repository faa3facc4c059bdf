"""The channels that drove each of a monitor's alarms, while it was on."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from jetsc.monitoring.events import NONE, as_recording
from jetsc.monitoring.monitor import Monitor
from jetsc.monitoring.notices import Notice, episodes

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False)
class MonitorExplanation:
    """Each alarm and anomaly in a recording, and what drove it.

    Attributes:
        notices: The notice that raised each alarm or anomaly.
        stops: (alarms,) the samples seen when each was over, or else the recording's length.
        channel_importance: (alarms, channels) each channel's contribution while the alarm was on.
            A row sums to 1, or is 0 if no channel stood out.
    """

    notices: list[Notice]
    stops: np.ndarray
    channel_importance: np.ndarray
    monitor: Monitor = field(repr=False)
    recording: np.ndarray = field(repr=False)

    def plot(self) -> "Figure":
        """The channels that mattered most, with the scores and each alarm's duration."""
        from jetsc.plots import plot_recording

        return plot_recording(self.monitor, self.recording)

    @classmethod
    def of(cls, monitor: Monitor, recording: Any) -> Self:
        recording = as_recording(recording, monitor.shape.channels)
        found = episodes(monitor.notices(recording), recording.shape[1])
        notices = [notice for notice, _ in found if notice.kind != "broken"]
        stops = np.array([stop for notice, stop in found if notice.kind != "broken"], np.int64)
        starts, totals = [notice.time for notice in notices], np.zeros((len(stops), len(recording)))
        for now in monitor.timeline(recording):
            is_on = now.active != NONE
            rows = np.searchsorted(starts, now.time[is_on], side="right") - 1
            np.add.at(totals, rows, now.contributions[is_on])
        totals = np.maximum(totals, 0)
        importance = totals / np.maximum(totals.sum(axis=1, keepdims=True), np.finfo(float).tiny)
        return cls(notices, stops, importance, monitor, recording)
