"""What a monitor reports: a notice as each alarm, anomaly or sensor fault begins and ends."""

from typing import Any, NamedTuple

import numpy as np

# A notice names up to so many channels, each with over this fraction of the largest contribution.
_MAX_CHANNELS, _MIN_CONTRIBUTION = 5, 0.25
_ENDS = {"over": ("alarm", "anomaly"), "recovered": ("broken",)}


class Notice(NamedTuple):
    """Something that a monitor reports.

    Attributes:
        kind: "alarm" for a labelled event, "anomaly" for what no label explains, and "over" as
            either ends; "broken" and "recovered" for a sensor; or "acknowledged".
        label: The event's label, or None.
        time: The number of samples seen so far.
        confidence: The label's probability, or NaN.
        reason: Which sensor is at fault and how, or another remark. It is often empty.
        channels: The channels that drove an alarm or an anomaly, strongest first. They are names
            if the monitor has `channel_names`, and otherwise positions.
    """

    kind: str
    label: Any
    time: int
    confidence: float
    reason: str
    channels: tuple[Any, ...] = ()


class Timeline(NamedTuple):
    """A monitor's state after each of n samples, from which notices are made: arrays (n, ...)."""

    active: np.ndarray  # the code of the alarm that is on, or the resting class's for an anomaly
    fault: np.ndarray  # the sensors' fault code
    time: np.ndarray
    proba: np.ndarray  # (n, classes)
    contributions: np.ndarray  # (n, channels) to the alarm that is on


class Broken(NamedTuple):
    """The periods in which a sensor was broken. The fields are as in `Alarms`."""

    time: np.ndarray
    stop: np.ndarray
    reason: np.ndarray


class Anomalies(NamedTuple):
    """The periods far from normal that no label explains. The fields are as in `Alarms`."""

    time: np.ndarray
    stop: np.ndarray
    reason: np.ndarray
    channels: list[tuple[Any, ...]]


class Alarms(NamedTuple):
    """The alarms, anomalies and sensor faults in one recording.

    Attributes:
        label: (alarms,) the label of each alarm's event.
        time: (alarms,) the samples seen when it was raised.
        confidence: (alarms,) the label's probability at that time.
        reason: (alarms,) empty, unless a sensor was at fault, which may have caused the alarm.
        broken: The `time`, `stop` and `reason` of each sensor fault.
        stop: (alarms,) the samples seen when it was over, or else the recording's length.
        channels: For each alarm, the channels that drove it, strongest first.
        anomalies: The `time`, `stop`, `reason` and `channels` of each anomaly.
    """

    label: np.ndarray
    time: np.ndarray
    confidence: np.ndarray
    reason: np.ndarray
    broken: Broken
    stop: np.ndarray
    channels: list[tuple[Any, ...]]
    anomalies: Anomalies

    @classmethod
    def of(cls, notices: list[Notice], classes: np.ndarray, length: int) -> "Alarms":
        """Tabulate all the notices of a recording of `length` samples."""
        types: dict[str, Any] = {"label": classes.dtype, "time": np.int64, "reason": str}
        types["confidence"] = np.float32
        found = episodes(notices, length)

        def columns(kind: str, record: Any) -> dict[str, Any]:
            rows = [notice for notice, _ in found if notice.kind == kind]
            stops = [stop for notice, stop in found if notice.kind == kind]
            table = {"stop": np.array(stops, np.int64), "channels": [row.channels for row in rows]}
            for name in types.keys() & record._fields:
                table[name] = np.array([getattr(row, name) for row in rows], types[name])
            return {name: table[name] for name in record._fields if name in table}

        return cls(
            **columns("alarm", cls),
            broken=Broken(**columns("broken", Broken)),
            anomalies=Anomalies(**columns("anomaly", Anomalies)),
        )


def episodes(notices: list[Notice], length: int) -> list[tuple[Notice, int]]:
    """Pair each notice that begins something with the time at which that ended, or `length`."""
    found, ends = [], dict.fromkeys(("alarm", "anomaly", "broken"), length)
    for notice in reversed(notices):
        if notice.kind in ends:
            found.append((notice, ends[notice.kind]))
        # A sensor's fault also ends as another takes its place.
        ends |= dict.fromkeys(_ENDS.get(notice.kind, (notice.kind,)), notice.time)
    return found[::-1]


def main_channels(contributions: np.ndarray) -> list[int]:
    """The positions of the largest of `contributions` (channels,), largest first."""
    first, *others = np.argsort(-contributions, kind="stable")[:_MAX_CHANNELS].tolist()
    floor = _MIN_CONTRIBUTION * abs(contributions[first])
    return [first, *(channel for channel in others if contributions[channel] > floor)]
