"""What the labelled events are like: how long they last, how they crowd, and what they move."""

import numpy as np

from jetsc.monitoring.alarms import MOST_PATIENCE, NONE
from jetsc.monitoring.events import Stretches
from jetsc.monitoring.parts import Parts
from jetsc.training.network import Shape

WINDOWS = (8, 4096)  # The shortest and longest, in samples.

_WINDOWS_AN_EVENT = 5
_SHORT_GAP = 0.1  # The quantile of the rests between events that an alarm should end within.
_FADING = 2.0  # Windows that an event takes to leave the features.
_MEASURED_EVENTS, _MEASURED_SAMPLES = 64, 4096  # Of each class; and of each stretch.
_PIECES = 8  # That an event is measured in, and the rest beside it.
_WANDER = 1.5  # Times the spread of the pieces at rest: white noise seldom gives so much.
_STANDARD_ERRORS = 3.0  # Of the event's own mean, which may be far noisier than rest.
_SOME_EVENTS = 0.1  # The share of a class's events that must shift a channel.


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
    return float(np.clip(short - _FADING, 0, MOST_PATIENCE))


def shifted_channels(parts: Parts, shape: Shape, rest: int) -> np.ndarray:
    """(classes, channels): whether each kind of event moves each channel's level to one side.

    A move that outlasts the event is a change of working point, and does not count. A kind that
    never came beside rest is taken to move them all.
    """
    shifted = np.ones((shape.classes, shape.channels), bool)
    stretches, part = parts.stretches
    rests = np.flatnonzero(
        (stretches.code == rest) & (stretches.lengths >= _FADING * shape.horizon)
    )
    for code in np.unique(stretches.code[stretches.code != rest]):
        rows = np.flatnonzero(stretches.code == code)
        besides = [rests[max(after - 1, 0) : after + 1] for after in np.searchsorted(rests, rows)]
        besides = [own[part[own] == part[row]] for row, own in zip(rows, besides, strict=True)]
        # Only rest on both sides shows whether a move came back. It is required if it is usual.
        sides = np.array(list(map(len, besides)))
        if len(best := np.flatnonzero(sides >= max(int(np.median(sides)), 1))):
            found = [
                _shifts(parts.x[part[rows[n]]], stretches.take(rows[n]), stretches.take(besides[n]))
                for n in best[:: -(-len(best) // _MEASURED_EVENTS)]
            ]
            shifted[code] = np.ma.masked_invalid(found).mean(axis=0).filled(1) >= _SOME_EVENTS
    return shifted


@np.errstate(invalid="ignore", divide="ignore")
def _shifts(x: np.ndarray, event: Stretches, rests: Stretches) -> np.ndarray:
    """(channels,): 1 if one `event` lay clearly to the same side of all its `rests`, or else 0.

    NaN where a channel has no readings to tell by.
    """
    during, sides = _thinned(x[:, event.start : event.stop]), []
    pieces = _piece_means(during)
    error = _spread(during) / np.sqrt(np.isfinite(during).sum(axis=1))
    for start, stop in zip(rests.start, rests.stop, strict=True):
        # The end of the rest that follows has had the longest to recover.
        at_rest = _piece_means(
            _thinned(x[:, max(start, stop - max(event.lengths, _PIECES)) : stop])
        )
        offsets = pieces - _mean(at_rest)[:, None]
        bars = _mean(np.abs(offsets)) / 2, _WANDER * _spread(at_rest), _STANDARD_ERRORS * error
        sides.append(np.sign(_mean(offsets)) * (np.abs(_mean(offsets)) > np.max(bars, axis=0)))
    return np.floor(np.abs(np.mean(sides, axis=0)))


def _thinned(x: np.ndarray) -> np.ndarray:
    return x[:, :: -(-x.shape[1] // _MEASURED_SAMPLES)]


def _piece_means(x: np.ndarray) -> np.ndarray:
    """(channels, pieces), from (channels, time)."""
    return np.stack([_mean(own) for own in np.array_split(x, _PIECES, axis=1)], axis=1)


def _mean(x: np.ndarray) -> np.ndarray:
    """Of each row's readings; unlike `nanmean`, with no warning where there are none."""
    return np.nansum(x, axis=1, dtype=float) / np.isfinite(x).sum(axis=1)


def _spread(x: np.ndarray) -> np.ndarray:
    return np.sqrt(_mean(np.square(x - _mean(x)[:, None])))
