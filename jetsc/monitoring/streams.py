"""Live streams under a monitor. They give the same notices as whole recordings do."""

from collections import defaultdict
from collections.abc import Hashable
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import numpy as np

from jetsc.monitoring.budget import Budget
from jetsc.monitoring.events import NONE
from jetsc.monitoring.notices import Notice, Timeline
from jetsc.monitoring.step import ACCEPT, ACKNOWLEDGE, LAP, MonitorStepper
from jetsc.streaming.samples import Tick
from jetsc.streaming.storage import owner
from jetsc.streaming.stream_set import StreamSet

if TYPE_CHECKING:
    from jetsc.monitoring.monitor import Monitor

_ACCEPTED = "the present was accepted as normal"
_apply_commands = jax.jit(MonitorStepper.apply_commands)


class MonitorUpdate(NamedTuple):
    """The state of one stream after a push.

    Attributes:
        label: The likeliest class now.
        time: The number of samples so far.
        proba: (classes,) the class probabilities.
        confidence: The probability of `label`.
        active: The label of the alarm that is on, or None.
        broken: Whether a sensor is dead, stuck or far outside its training range.
        reason: Which sensor is broken and how, or an empty string.
        anomaly: Whether an anomaly is on.
        acknowledged: Whether the alarm or anomaly that is on has been acknowledged.
        score: A score that is higher where an event of any kind is likelier.
        notices: The notices that this push brought, in order.
        error: Why this push's sample was refused, or None.
    """

    label: Any
    time: int
    proba: np.ndarray
    confidence: float
    active: Any
    broken: bool
    reason: str
    anomaly: bool
    acknowledged: bool
    score: float
    notices: tuple[Notice, ...] = ()
    error: str | None = None


class MonitorUpdates(NamedTuple):
    """The fields of `MonitorUpdate` for n streams: arrays (n,), and `proba` (n, classes).

    `notices` and `errors` are dictionaries by id, with only the streams that have any.
    """

    label: np.ndarray
    time: np.ndarray
    proba: np.ndarray
    confidence: np.ndarray
    active: np.ndarray
    broken: np.ndarray
    reason: np.ndarray
    anomaly: np.ndarray
    acknowledged: np.ndarray
    score: np.ndarray
    notices: dict[Hashable, tuple[Notice, ...]]
    errors: dict[Hashable, str]


class MonitorStreams(StreamSet[MonitorUpdate, MonitorUpdates]):
    """Any number of endless signals, by id, under one monitor and one budget.

    Get one from `Monitor.streams`, and `push` samples (channels,) to it by id.

    Args:
        monitor: The fitted monitor.
        budget: The false alarms to allow, if not the monitor's `budget`. Saved streams may be
            restored under another budget.
        max_running: The most streams that may be open. By default, as many as fit in 8 GiB.
    """

    def __init__(
        self, monitor: "Monitor", budget: Budget | None = None, *, max_running: int | None = None
    ) -> None:
        self.monitor = monitor
        self._active_labels = np.array([*monitor.classes.tolist(), None], object)
        self._stepper = monitor.stepper_for(budget)
        super().__init__(self._stepper, monitor.channel_names, max_running)

    def acknowledge(self, stream: Hashable) -> MonitorUpdate:
        """Mark the stream's alarm or anomaly as seen. It stays on, and ends as usual."""
        return self._command(stream, ACKNOWLEDGE, "acknowledged", "")

    def accept(self, stream: Hashable) -> MonitorUpdate:
        """Take the stream's present as normal, as after a change of working point.

        Any alarm is over. Channels that are off their usual level are read from now on as if they
        were at it, and the baseline is learned afresh. A fault that is accepted is hidden.
        """
        return self._command(stream, ACCEPT, "over", _ACCEPTED)

    def _command(self, stream: Hashable, command: int, kind: str, reason: str) -> MonitorUpdate:
        """Apply an operator's command, and give a notice of this `kind` if an alarm was on."""
        with self._lock:
            rows = self._rows([stream])
            was, slots = self._timeline(self._status(rows)), self._records["slot"][rows]
            commands = np.array([command], np.int32)
            state = jax.device_get(_apply_commands(self._stepper, self._pool.read(slots), commands))
            self._pool.write(slots, state)
            self._set_status(rows, state.status)
            if was.active[0] == NONE:
                return self[stream]
            notice = self.monitor.notice(
                kind, was.active[0], int(was.time[0]), was.proba[0], reason
            )
            return self[stream]._replace(notices=(notice,))

    def _timeline(self, status: Any) -> Timeline:
        active = np.where(status.anomaly, self.monitor.normal_code, status.active)
        return Timeline(active, status.doubt, _time(status), status.proba, status.contributions)

    def _advance(self, ids: list[Hashable], rows: np.ndarray, tick: Tick) -> MonitorUpdates:
        starts, notices = np.cumsum(tick.counts) - tick.counts, defaultdict(list)
        for offset in range(tick.counts.max(initial=0)):
            due = np.flatnonzero(tick.counts > offset)
            was = self._timeline(self._status(rows[due]))
            now = self._timeline(self._step(rows[due], tick.values[starts[due] + offset]))
            for position, notice in self.monitor.changes(was.active, was.fault, now):
                notices[ids[due[position]]].append(notice)
        by_id = {stream: tuple(found) for stream, found in notices.items()}
        return self._report(rows)._replace(notices=by_id)

    def _report(self, rows: np.ndarray) -> MonitorUpdates:
        status = self._status(rows)
        return MonitorUpdates(
            label=self.monitor.classes[status.proba.argmax(axis=1)],
            time=_time(status),
            proba=status.proba,
            confidence=status.proba.max(axis=1),
            active=self._active_labels[status.active],  # NONE is -1, which picks the final None.
            broken=status.doubt > 0,
            reason=self.monitor.reasons(status.doubt),
            anomaly=status.anomaly,
            acknowledged=status.acknowledged,
            score=status.score,
            notices={},
            errors={},
        )

    def _by_id(self, ids: list[Hashable], updates: MonitorUpdates) -> dict[Any, MonitorUpdate]:
        columns = (column if column.ndim > 1 else column.tolist() for column in updates[:-2])
        notices = (updates.notices.get(stream, ()) for stream in ids)
        fields = zip(*columns, notices, map(updates.errors.get, ids), strict=True)
        return dict(zip(ids, map(MonitorUpdate._make, fields), strict=True))

    @cached_property
    def _owner(self) -> str:
        return self.monitor.stream_owner or owner(self.monitor, self.monitor.normal)


def _time(status: Any) -> np.ndarray:
    return status.laps.astype(np.int64) * LAP + status.seen
