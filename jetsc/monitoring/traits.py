"""What the labelled events are like: how long they last, how they crowd, and what they move."""

import numpy as np

from jetsc.monitoring.alarms import MOST_PATIENCE, NONE
from jetsc.monitoring.events import Stretches
from jetsc.monitoring.parts import Parts
from jetsc.training.network import Shape

WINDOWS = (8, 4096)  # The shortest and longest, in samples.

_WINDOWS_AN_EVENT = 5
_SHORT_GAP = 0.1  # The quantile of the gaps between events that an alarm should end within.
_FADING = 2.0  # Windows that an event takes to leave the features.
_MEASURED_EVENTS = 64  # Of each class.
_PIECES = 8  # That an event is measured in, and the rest beside it.
_WANDER = 1.5  # Times the spread of the pieces at rest: white noise seldom gives so much.
_SOME_EVENTS = 0.1  # The share of a class's events that must shift a channel.


def usual_window(events: Stretches) -> int:
    """A share of the usual event, but no longer than those of the briefest class."""
    briefest = min(np.median(events.lengths[events.code == own]) for own in np.unique(events.code))
    return int(np.clip(min(np.median(events.lengths) / _WINDOWS_AN_EVENT, briefest), *WINDOWS))


def affordable_patience(labels: list[Stretches], rest: int, window: int) -> float:
    """The evidence that a faint alarm may save, and still be over before the next event."""
    if rest == NONE:
        return 0.0
    events = (own.take(own.code != rest) for own in labels)
    gaps = np.concatenate([own.start[1:] - own.stop[:-1] for own in events])
    short = np.quantile(gaps, _SHORT_GAP) / window if len(gaps) else np.inf
    return float(np.clip(short - _FADING, 0, MOST_PATIENCE))


def shifted_channels(parts: Parts, shape: Shape, rest: int) -> np.ndarray:
    """(classes, channels): whether each kind of event moves each channel's level to one side.

    A move that outlasts the event is a change of working point, and does not count. A kind that
    never came beside rest is taken to move them all.
    """
    found: list[list[np.ma.MaskedArray]] = [[] for _ in range(shape.classes)]
    stretches, part = parts.stretches
    rests = np.flatnonzero(stretches.code == rest)
    for code in np.unique(stretches.code[stretches.code != rest]):
        rows = np.flatnonzero(stretches.code == code)
        for row in rows[:: -(-len(rows) // _MEASURED_EVENTS)]:
            x, event, after = parts.x[part[row]], stretches.take(row), np.searchsorted(rests, row)
            beside = rests[max(after - 1, 0) : after + 1]
            calm = stretches.take(beside[part[beside] == part[row]])
            # The end of the rest that follows has had the longest to recover.
            starts = np.maximum(calm.start, calm.stop - event.lengths)
            sides = [
                _side(x[:, event.start : event.stop], x[:, start:stop])
                for start, stop in zip(starts, calm.stop, strict=True)
            ]
            if sides:
                found[code].append(np.abs(np.ma.stack(sides).mean(axis=0)) == 1)
    unknown = np.ma.masked_all(shape.channels, bool)
    shares = np.ma.stack([np.ma.stack([unknown, *own]).mean(axis=0) for own in found])
    return shares.filled(1) >= _SOME_EVENTS


def _side(event: np.ndarray, rest: np.ndarray) -> np.ma.MaskedArray:
    """(channels,): 1 or -1 if the event stays mostly and clearly above or below rest, or else 0."""
    during, at_rest = _piece_means(event), _piece_means(rest)
    offsets = during - at_rest.mean(axis=0)
    least = np.ma.maximum(np.abs(offsets).mean(axis=0) / 2, _WANDER * at_rest.std(axis=0))
    return np.sign(offsets.mean(axis=0)) * (np.abs(offsets.mean(axis=0)) > least)


def _piece_means(x: np.ndarray) -> np.ma.MaskedArray:
    """(pieces, channels), masked where a piece has no reading."""
    pieces = np.array_split(x, min(_PIECES, x.shape[1]), axis=1)
    return np.ma.stack([np.ma.masked_invalid(own).mean(axis=1) for own in pieces])
