"""What the labelled events are like: how long they last, and how they crowd."""

import numpy as np

from jetsc.monitoring.alarms import MOST_PATIENCE, NONE
from jetsc.monitoring.events import Stretches

WINDOWS = (8, 4096)  # The shortest and longest, in samples.
FADING = 2.0  # Windows that an event takes to leave the features.

_WINDOWS_AN_EVENT = 5
_SHORT_GAP = 0.1  # The quantile of the rests between events that an alarm should end within.


def usual_window(events: Stretches) -> int:
    """A share of the usual event, but no longer than those of the briefest class."""
    briefest = min(np.median(events.lengths[events.code == own]) for own in np.unique(events.code))
    return int(np.clip(min(np.median(events.lengths) / _WINDOWS_AN_EVENT, briefest), *WINDOWS))


def affordable_patience(labels: list[Stretches], rest: int, window: int) -> float:
    """The evidence that a faint alarm may save, and still be over before the next event."""
    if rest == NONE:
        return 0.0
    gaps = []
    for own in labels:
        rows = np.flatnonzero(own.code != rest)
        gaps += (own.start[rows[1:]] - own.stop[rows[:-1]])[np.diff(rows) > 1].tolist()
    short = np.quantile(gaps, _SHORT_GAP) / window if gaps else np.inf
    return float(np.clip(short - FADING, 0, MOST_PATIENCE))
