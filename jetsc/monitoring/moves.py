"""How each kind of event moves each channel's level, which says what a long one must hold."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from jetsc.monitoring.events import Stretches
from jetsc.monitoring.parts import Parts
from jetsc.monitoring.traits import FADING
from jetsc.training.network import Shape
from jetsc.training.scaling import Scaler

_MEASURED_EVENTS, _MEASURED_SAMPLES = 64, 4096  # Of each class; and of each stretch.
_PIECES = 8  # That an event is measured in, and the rest beside it.
_WANDER = 1.5  # Times the spread of the pieces at rest: white noise seldom gives so much.
_STANDARD_ERRORS = 3.0  # Of the event's own mean, which may be far noisier than rest.
_SOME_EVENTS = 0.1  # The least share of a class's events that shows what it can do.
_ONSET = (2, 32)  # The windows that are searched for a jump, before an event's start and after.
_STEEP = 0.5  # The share of its move that a gradual event makes in no single window.
_SURELY = 1.5  # Spreads of the pieces at rest, which may have added to a move.
_FLAT = 0.1  # So small a share of its move is none.
_GRAINS = 3  # Of a channel's least change count as steepness too: a coarse channel only jumps.

_Read = Callable[[Any, Any], np.ndarray]


class Moves(NamedTuple):
    """Arrays (classes, channels)."""

    shifted: np.ndarray  # whether the level goes to one side, and comes back after the event
    climb: np.ndarray  # if it does so gradually, how far the smaller events take it, scaled; or 0
    reach: np.ndarray  # the same; or if it does so abruptly, how far they surely take it


def usual_moves(parts: Parts, scaler: Scaler, shape: Shape, rest: int) -> Moves:
    """A kind of event that never came beside rest is taken to shift every channel at once."""
    moves = Moves(*(np.full((shape.classes, shape.channels), own) for own in (True, 0.0, 0.0)))
    stretches, part = parts.stretches
    for code in np.unique(stretches.code[stretches.code != rest]):
        sides, sizes = [], []
        for row, rests in _beside_rest(stretches, part, code, rest, shape.horizon):
            read, event = partial(_read, parts.x[part[row]], scaler), stretches.take(row)
            at_rest = _rest_pieces(read, event, stretches.take(rests))
            sides.append(_sides(read, event, at_rest))
            wander = np.max(list(map(_spread, at_rest)), axis=0)
            sizes.append(_sizes(read, event, sides[-1], wander, shape.horizon))
        if sides:
            shifts = np.ma.masked_invalid(np.abs(sides))
            moves.shifted[code] = shifts.mean(axis=0).filled(1) >= _SOME_EVENTS
            for channel in np.flatnonzero(shifts.filled(0).any(axis=0)):
                own = np.array(sizes)[shifts.filled(0)[:, channel] > 0, :, channel]
                least = np.quantile(own, _SOME_EVENTS, axis=0, method="lower")
                moves.climb[code, channel], moves.reach[code, channel] = least
    return moves


def _beside_rest(
    stretches: Stretches, part: np.ndarray, code: int, rest: int, window: int
) -> list[tuple[np.ndarray, np.ndarray]]:
    """The rows of some events of one class, each with those of the long rests next to it."""
    rests = np.flatnonzero((stretches.code == rest) & (stretches.lengths >= FADING * window))
    rows = np.flatnonzero(stretches.code == code)
    besides = [rests[max(after - 1, 0) : after + 1] for after in np.searchsorted(rests, rows)]
    pairs = [(row, own[part[own] == part[row]]) for row, own in zip(rows, besides, strict=True)]
    # Only rest on both sides shows whether a move came back. It is required if it is usual.
    fewest = max(int(np.median([len(own) for _, own in pairs])), 1)
    pairs = [(row, own) for row, own in pairs if len(own) >= fewest]
    return pairs[:: max(-(-len(pairs) // _MEASURED_EVENTS), 1)]


@np.errstate(invalid="ignore", divide="ignore")
def _rest_pieces(read: _Read, event: Stretches, rests: Stretches) -> list[np.ndarray]:
    """Means (channels, pieces) of each rest's end, which has had the longest to recover."""
    starts = np.maximum(rests.start, rests.stop - max(event.lengths, _PIECES))
    return [_piece_means(read(*ends), _PIECES) for ends in zip(starts, rests.stop, strict=True)]


@np.errstate(invalid="ignore", divide="ignore")
def _sides(read: _Read, event: Stretches, rests: list[np.ndarray]) -> np.ndarray:
    """(channels,): 1 if one `event` lay clearly above all its `rests`, -1 if below, or else 0.

    NaN where a channel has no readings to tell by.
    """
    during, sides = read(event.start, event.stop), []
    pieces = _piece_means(during, _PIECES)
    error = _spread(during) / np.sqrt(np.isfinite(during).sum(axis=1))
    for at_rest in rests:
        offsets = pieces - _mean(at_rest)[:, None]
        bars = _mean(np.abs(offsets)) / 2, _WANDER * _spread(at_rest), _STANDARD_ERRORS * error
        sides.append(np.sign(_mean(offsets)) * (np.abs(_mean(offsets)) > np.max(bars, axis=0)))
    return np.trunc(np.mean(sides, axis=0))


@np.errstate(invalid="ignore", divide="ignore")
def _sizes(
    read: _Read, event: Stretches, sides: np.ndarray, wander: np.ndarray, window: int
) -> np.ndarray:
    """(2, channels): one `event`'s climb and reach, towards each of its `sides`.

    Noise and missing readings make both smaller, which errs towards keeping an alarm.
    """
    before, after = (windows * window for windows in _ONSET)
    start, stop = max(event.start - before, 0), min(event.stop, event.start + after)
    onset = read(start, stop)
    halves = sides[:, None] * _piece_means(onset, max(2 * (stop - start) // window, 3))
    changes = np.abs(np.diff(onset))
    grain = changes.min(axis=1, where=changes > 0, initial=np.inf)
    size, steepest = halves.max(axis=1) - halves[:, 0], (halves[:, 2:] - halves[:, :-2]).max(axis=1)
    # One that falls back must not seem slight where it ends. If at rest, its label outlasts it.
    end = read(max(event.start, event.stop - window), event.stop)
    last = sides[:, None] * _piece_means(end, 2) - halves[:, :1]
    lasts, lasting = last.min(axis=1) > _FLAT * size, np.minimum(size, last.max(axis=1))
    is_gradual = steepest + _GRAINS * grain < _STEEP * size
    climb = np.where(is_gradual, np.where(lasts, lasting, size), 0)
    return np.stack([climb, np.fmax(climb, lasts * lasting - _SURELY * wander)])


def _read(x: np.ndarray, scaler: Scaler, start: int, stop: int) -> np.ndarray:
    """(channels, a bounded time): a stretch of `x`, scaled, with NaN for what is no reading."""
    thinned = x[:, start : stop : -((start - stop) // _MEASURED_SAMPLES)].T.astype(float)
    value, _, present = scaler.read(thinned)
    return np.where(present, value, np.nan).T


def _piece_means(x: np.ndarray, pieces: int) -> np.ndarray:
    """(channels, pieces), from (channels, time)."""
    return np.stack([_mean(own) for own in np.array_split(x, pieces, axis=1)], axis=1)


def _mean(x: np.ndarray) -> np.ndarray:
    """Of each row's readings; unlike `nanmean`, with no warning where there are none."""
    return np.nansum(x, axis=1, dtype=float) / np.isfinite(x).sum(axis=1)


@np.errstate(invalid="ignore")
def _spread(x: np.ndarray) -> np.ndarray:
    return np.sqrt(_mean(np.square(x - _mean(x)[:, None])))
