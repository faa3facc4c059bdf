"""What the labelled events are like: how long they last, and how they crowd."""

import numpy as np

from jetsc.monitoring.alarms import MOST_PATIENCE, NONE
from jetsc.monitoring.events import Stretches

WINDOWS = (8, 4096)  # The shortest and longest, in samples.
FADING = 2.0  # Windows that an event takes to leave the features.

_WINDOWS_AN_EVENT = 5
_BASELINE_WINDOWS, _BASELINE_EVENTS = (8, 64), 1.5  # Its least and most span; and its usual one.
_SHORT_GAP = 0.1  # The quantile of the rests between events that an alarm should end within.
_CROWDED = 4.0  # Windows from one event to the next: fewer are too few for a hold to let go.
_COMMON = 0.5  # Of the mean share of the time among kinds of event, weighted by that share.


def usual_window(events: Stretches) -> int:
    """A share of the usual event, but no longer than those of the briefest class."""
    briefest = min(_usual_lengths(events))
    return int(np.clip(min(np.median(events.lengths) / _WINDOWS_AN_EVENT, briefest), *WINDOWS))


def baseline_spans(events: Stretches, faults: np.ndarray, window: int) -> np.ndarray:
    """(channels,) in samples: each suits its longest kind of fault, however short the window is.

    `faults` (classes, channels) are 1 where a class shifts a channel. Activities must be left out:
    they are told apart better with a quick baseline.
    """
    longest = (_usual_lengths(events)[:, None] * faults[np.unique(events.code)]).max(axis=0)
    least, most = (windows * window for windows in _BASELINE_WINDOWS)
    return np.clip(_BASELINE_EVENTS * longest, least, most).astype(np.float32)


def _usual_lengths(events: Stretches) -> np.ndarray:
    codes = np.unique(events.code)
    return np.array([np.median(events.lengths[events.code == own]) for own in codes])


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


def activities(labels: list[Stretches], priors: np.ndarray, rest: int, window: int) -> np.ndarray:
    """(classes,): the kinds of event that are common, and mostly soon followed by another event.

    Postures are such, and so is every class if none is rest.
    """
    if rest == NONE:
        return np.ones(len(priors), bool)
    margins = np.zeros(len(priors))
    for own in labels:
        events = own.take(own.code != rest)
        is_soon = np.append(events.start[1:], np.inf) - events.stop < _CROWDED * window
        margins += np.bincount(events.code, 2 * is_soon - 1, len(priors))
    shares = np.delete(priors, rest)
    return (margins > 0) & (priors >= _COMMON * np.average(shares, weights=shares))
