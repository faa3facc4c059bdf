"""A monitor's streams by id: samples in, notices out, equal to the batch's."""

from collections import defaultdict
from collections.abc import Hashable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from jetsc.monitoring.alarms import NONE, Notice, changes
from jetsc.monitoring.budget import Budget
from jetsc.monitoring.fitted import FittedMonitor
from jetsc.monitoring.step import LAP, MonitorStepper
from jetsc.streaming.fleet import Fleet
from jetsc.streaming.samples import Tick
from jetsc.streaming.storage import owner


class MonitorUpdate(NamedTuple):
    """Where one stream stands, and what this push brought."""

    label: Any  # the likeliest class now
    time: int  # samples so far
    proba: np.ndarray  # (classes,)
    confidence: float  # the label's probability
    active: Any  # the label of the alarm that is on, or None
    broken: bool  # a sensor is dead, stuck or far outside its training range
    reason: str  # which and how; else empty
    notices: tuple[Notice, ...] = ()  # in order
    error: str | None = None  # why this push's sample was refused, if it was


class MonitorUpdates(NamedTuple):
    """The fields of `MonitorUpdate` for n streams: arrays (n,), and `proba` (n, classes)."""

    label: np.ndarray
    time: np.ndarray
    proba: np.ndarray
    confidence: np.ndarray
    active: np.ndarray
    broken: np.ndarray
    reason: np.ndarray
    notices: dict[Hashable, tuple[Notice, ...]]  # by id, for the streams that have some
    errors: dict[Hashable, str]


class MonitorStreams(Fleet[MonitorUpdate, MonitorUpdates]):
    """Any number of endless signals, by id, under one monitor and one budget.

    Args:
        budget: by default, the monitor's own. Saved streams may be restored under another.
        max_running: the most streams that may be open; by default, as fill 8 GiB.
    """

    def __init__(
        self,
        monitor: FittedMonitor,
        budget: Budget | None = None,
        *,
        max_running: int | None = None,
    ) -> None:
        self.monitor = monitor
        self._active_labels = np.array([*monitor.classes.tolist(), None], object)
        stepper = MonitorStepper(monitor.watcher, monitor.trigger_for(budget))
        super().__init__(stepper, monitor.channel_names, max_running)

    def _advance(self, ids: list[Hashable], rows: np.ndarray, tick: Tick) -> MonitorUpdates:
        starts, notices = np.cumsum(tick.counts) - tick.counts, defaultdict(list)
        for offset in range(tick.counts.max(initial=0)):
            due = np.flatnonzero(tick.counts > offset)
            before = self._records["active"][rows[due]], self._records["doubt"][rows[due]]
            now = self._step(rows[due], tick.values[starts[due] + offset])
            after, monitor = (now.active, now.doubt), self.monitor
            found = changes(before, after, _time(now), now.proba, monitor.classes, monitor.reasons)
            for position, notice in found:
                notices[ids[due[position]]].append(notice)
        by_id = {stream: tuple(own) for stream, own in notices.items()}
        return self._report(rows)._replace(notices=by_id)

    def _report(self, rows: np.ndarray) -> MonitorUpdates:
        status = self._status(rows)
        return MonitorUpdates(
            label=self.monitor.classes[status.proba.argmax(axis=1)],
            time=_time(status),
            proba=status.proba,
            confidence=status.proba.max(axis=1),
            active=self._active_labels[np.where(status.active == NONE, -1, status.active)],
            broken=status.doubt > 0,
            reason=self.monitor.reasons(status.doubt),
            notices={},
            errors={},
        )

    def _by_id(self, ids: list[Hashable], updates: MonitorUpdates) -> dict[Any, MonitorUpdate]:
        columns = (own if own.ndim > 1 else own.tolist() for own in updates[:-2])
        notices = (updates.notices.get(stream, ()) for stream in ids)
        fields = zip(*columns, notices, map(updates.errors.get, ids), strict=True)
        return dict(zip(ids, map(MonitorUpdate._make, fields), strict=True))

    @cached_property
    def _owner(self) -> str:
        return owner(self.monitor, self.monitor.normal)


def _time(status: Any) -> np.ndarray:
    return status.laps.astype(np.int64) * LAP + status.seen
