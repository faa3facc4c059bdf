"""What a monitor reports: a notice as each alarm, anomaly or sensor fault begins and ends."""

from typing import Any, NamedTuple

import numpy as np

_MOST_NAMED, _LEAST_PART = 5, 0.25  # Channels; and a contribution, as a fraction of the largest.
_ENDS = {"over": ("alarm", "anomaly"), "recovered": ("broken",)}


class Notice(NamedTuple):
    """Something that a monitor reports, once `time` samples have been seen.

    Attributes:
        kind: "alarm" for a labelled event, "anomaly" for what no label explains, and "over" as
            either ends; "broken" and "recovered" for a sensor; or "acknowledged".
        label: The event's, or None.
        confidence: The label's probability, or NaN.
        reason: Which sensor is at fault and how, or what else to know; often empty.
        channels: Those that drove an alarm or an anomaly, strongest first. They are names if the
            monitor has `channel_names`, and otherwise positions.
    """

    kind: str
    label: Any
    time: int
    confidence: float
    reason: str
    channels: tuple[Any, ...] = ()


class Moments(NamedTuple):
    """Where a monitor stood after each of n samples. Arrays (n,), but for the last two."""

    active: np.ndarray  # the code of the alarm that is on: the resting class's for an anomaly
    fault: np.ndarray
    time: np.ndarray
    proba: np.ndarray  # (n, classes)
    contributions: np.ndarray  # (n, channels) to the alarm that is on


class Broken(NamedTuple):
    """Spells of trouble with a sensor: the samples seen when each was found and had gone."""

    time: np.ndarray
    stop: np.ndarray  # the recording's length, if it had not gone by then
    reason: np.ndarray


class Anomalies(NamedTuple):
    """Spells far from normal that no label explains. The fields are as in `Alarms`."""

    time: np.ndarray
    stop: np.ndarray
    reason: np.ndarray
    channels: list[tuple[Any, ...]]


class Alarms(NamedTuple):
    """For each alarm (alarms,): the event, the samples seen, and the event's probability then.

    Attributes:
        reason: Empty, unless a sensor was at fault: the event may then be its doing.
        stop: The samples seen when it was over, or else the recording's length.
        channels: Those that drove it, as in a `Notice`.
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
        """From all the notices of a recording of `length` samples."""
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
    """Each notice that begins something, with the time at which that ended, or else `length`."""
    found, ends = [], dict.fromkeys(("alarm", "anomaly", "broken"), length)
    for notice in reversed(notices):
        if notice.kind in ends:
            found.append((notice, ends[notice.kind]))
        # A sensor's fault also ends as another takes its place.
        ends |= dict.fromkeys(_ENDS.get(notice.kind, (notice.kind,)), notice.time)
    return found[::-1]


def main_channels(contributions: np.ndarray) -> list[int]:
    """The positions of the largest of `contributions` (channels,), largest first."""
    first, *others = np.argsort(-contributions, kind="stable")[:_MOST_NAMED].tolist()
    least = _LEAST_PART * abs(contributions[first])
    return [first, *(channel for channel in others if contributions[channel] > least)]
