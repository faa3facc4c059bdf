"""Choosing a monitor's time scales: its window, and its alarms' off-delay."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np

from jetsc.monitoring.events import NONE, Segments

WINDOWS = (8, 4096)  # The shortest and longest, in samples.
_UNLABELLED_WINDOW = 32
_WINDOWS_AN_EVENT = 5
_STEP = 4  # The ratio between the windows that are tried.
_MIN_GAIN, _GOOD_ENOUGH = 0.01, 0.97  # A smaller gain or higher average precision ends the search.
_DECAY = 2.0  # An event takes this many windows to leave the features.
_SHORT_GAP = 0.1  # An alarm should end within this quantile of the gaps between events.
_MAX_OFF_DELAY = 8.0

Trial = TypeVar("Trial")


def event_window(events: Segments) -> int:
    """A fifth of the median event, but no longer than the median event of the briefest class."""
    if not len(events.code):
        return _UNLABELLED_WINDOW
    briefest = min(np.median(events.lengths[events.code == code]) for code in set(events.code))
    return int(np.clip(min(np.median(events.lengths) / _WINDOWS_AN_EVENT, briefest), *WINDOWS))


def best_trial(attempt: Callable[[int], tuple[float, Trial]], first: int, longest: int) -> Trial:
    """Hill-climb from the `first` window: to longer ones while that pays, or else to shorter ones.

    `attempt` gives a window's held-out average precision, and what it fitted.
    """
    window = first
    precision, trial = attempt(first)
    for step in (_STEP, 1 / _STEP):
        while precision < _GOOD_ENOUGH and WINDOWS[0] <= (other := int(window * step)) <= longest:
            new_precision, new_trial = attempt(other)
            if not new_precision > precision + _MIN_GAIN:
                break
            window, precision, trial = other, new_precision, new_trial
        if window != first:
            break
    return trial


def affordable_off_delay(labels: list[Segments], rest: int, window: int) -> float:
    """The surplus evidence that an alarm may keep, and still be over before the next event."""
    if rest == NONE:
        return 0.0
    gaps = []
    for segments in labels:
        rows = np.flatnonzero(segments.code != rest)
        gaps += (segments.start[rows[1:]] - segments.stop[rows[:-1]])[np.diff(rows) > 1].tolist()
    short = np.quantile(gaps, _SHORT_GAP) / window if gaps else np.inf
    return float(np.clip(short - _DECAY, 0, _MAX_OFF_DELAY))
