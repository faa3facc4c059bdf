"""A run's lines as samples, placed in time as a file's rows would be."""

import math
from bisect import bisect_right
from dataclasses import dataclass, field
from operator import itemgetter
from typing import Any

import numpy as np

from jetsc.io.parse.grid import JITTER, even_steps, grid_slots
from jetsc.live.clock import Clock
from jetsc.live.form import Form
from jetsc.live.messages import OUTAGE, Message, Remarks
from jetsc.series.schema import Schema

_UNEVEN = "the times are uneven, and each is the next sample (see --every)"
_TWICE = "sample skipped: stream {!r} already has one at this time (--time none counts every line)"


@dataclass(slots=True, eq=False)
class Track:
    """One run's place in time. Times are in the clock's terms."""

    stream: Any
    heard: float = 0.0  # when its last line came
    decided: bool = False
    unfamiliar: bool = False
    stamp: str = ""  # the latest as written
    first: Any = None
    before: Any = None  # the time before `last`
    last: Any = None
    longest: float = 0  # gap between times
    count: int = 0  # samples that are final
    skipped: int = 0  # those of a monitor's gaps that it is not given
    at: int | None = None  # `count` when `last` came
    open: list[float] | None = None  # the sample after those
    given: dict[int, Any] = field(default_factory=dict)  # its channels, each with its time
    held: list[Message] = field(default_factory=list)  # lines since a jump in time
    marks: list[Any] = field(default_factory=list)  # samples given so far, line, stamp, `skipped`
    samples: list[float] = field(default_factory=list)  # final, not yet pushed, end to end
    ending: tuple[int, str] | None = None  # the line at which it ended, and the cause

    def unhold(self) -> list[Message]:
        """Give up the held lines."""
        held, self.held = self.held, []
        return held

    def mark_at(self, given: int) -> int:
        """The position of the last mark at or before the model's sample number `given`."""
        return max(bisect_right(self.marks, given, key=itemgetter(0)) - 1, 0)


class Sampler:
    """Makes samples of some `channels`: all up to the `horizon`, or if `endless` as many a gap.

    Attributes:
        due: the tracks that have samples to push or have ended. The caller empties it.
        filled: how many values lines and gaps have added. The caller resets it.
    """

    def __init__(
        self,
        channels: int,
        horizon: int,
        endless: bool,
        schema: Schema,
        clock: Clock,
        form: Form,
        remarks: Remarks,
    ) -> None:
        self.due: dict[Track, None] = {}
        self.horizon, self.endless, self.gridded, self.filled = horizon, endless, schema.gridded, 0
        self._schema, self._clock, self._form, self._remarks = schema, clock, form, remarks
        self._blank, self._all = [math.nan] * channels, tuple(range(channels))

    def place(self, track: Track, message: Message) -> None:
        """Add a line to its run, or say why it has no place there."""
        time, last = message.time, track.last
        if self.gridded:
            self._place_on_grid(track, message)
        elif time is not None and (last is None or time > last):
            if last is None or not self._is_same_moment(track, message):
                self.close_sample(track, message.line)
                if last is not None:
                    self._keep_gap(track, message, time - last)
            _advance(track, time)
            track.at = None if message.channels is None else track.count
            self._fill(track, message)
        elif time is not None and time < last:
            self._remarks.skip(message.line, _early(track))
        elif time is None and not (message.stamp and message.stamp == track.stamp):
            if message.stamp or not _adds_channels(track, message):
                self.close_sample(track, message.line)
            self._fill(track, message)
        elif _adds_channels(track, message):
            self._fill(track, message)
        else:
            self._remarks.complain(message.line, _TWICE.format(track.stream))

    def close_sample(self, track: Track, line: int) -> None:
        """Make the sample that is being filled final."""
        if track.open:
            self._emit(track, track.open, 1, line)
            track.open, track.given = None, {}

    def placed_plainly(self, track: Track, message: Message) -> bool:
        """A short way to `place` the usual line: a whole sample, at the usual gap."""
        line, _, stamp, time, channels, values, _, _, _ = message
        if channels != self._all or self.gridded or track.open or track.decided:
            return False
        if stamp:
            if time is None or track.last is None or not (usual := self._form.usual):
                return False
            if abs((gap := time - track.last) / (self._clock.step or usual) - 1) > JITTER:
                return False
            track.before, track.last, track.at = track.last, time, track.count
            track.longest = gap if gap > track.longest else track.longest
        track.stamp, track.count = stamp, track.count + 1
        track.samples += values
        track.marks.append((track.count - track.skipped, line, stamp, track.skipped))
        self.due[track] = None
        return True

    def _is_same_moment(self, track: Track, message: Message) -> bool:
        """Sensors that send their own messages stamp one sample's channels a little apart."""
        within = JITTER * (self._clock.step or 0)
        return _adds_channels(track, message) and message.time - track.last <= within

    def _keep_gap(self, track: Track, message: Message, gap: float) -> None:
        """At the step that training showed, a gap is missing samples. Others are only noticed."""
        step, usual = self._clock.step, self._form.usual
        if abs(gap / (step or usual or gap) - 1) <= JITTER:
            self._form.usual = usual or gap
        elif track.at is None or message.channels is None or self._schema.every:
            pass
        elif not step:
            self._remarks.notice(_UNEVEN, track.stream)
        elif not usual and track.longest and abs(gap / track.longest - 1) <= JITTER:
            raise ValueError(
                f"line {message.line}: the times are not at the model's step of "
                f"{self._schema.step}: give --every for a grid, or --every none to take each time "
                "as the next sample"
            )
        else:
            moves, uneven = even_steps(np.array(gap, dtype=float), step)
            if uneven and not (self.endless and moves > 1):  # A pause need not end in step.
                cause = "taken at the nearest step: its time is uneven"
                self._remarks.complain(message.line, cause)
            if (missing := track.at + int(moves) - track.count) > 0:
                self._remarks.notice("times were left out, and count as missing", track.stream)
                self._emit(track, self._blank, missing)

    def _fill(self, track: Track, message: Message) -> None:
        """Put values in the open sample, which is final once it has every channel."""
        track.stamp, channels = message.stamp, message.channels
        if channels == self._all or channels is None:
            for sample in message.values if channels is None else [message.values]:
                self._emit(track, sample, 1, message.line)
            return
        track.open = track.open or self._blank.copy()
        for channel, value in zip(channels, message.values, strict=False):
            track.open[channel], track.given[channel] = value, message.time
        if len(track.given) == len(self._all):
            self.close_sample(track, message.line)

    def _place_on_grid(self, track: Track, message: Message) -> None:
        """The open sample holds each channel's latest reading, and is final at a later one."""
        if (time := message.time) is None or message.channels is None:
            return  # Only its end counts.
        track.open = track.open or self._blank.copy()
        if track.last is None or time > track.last:
            _advance(track, time)
            track.stamp = message.stamp
            if (moves := self._slot(track, time) - track.count) > 0:
                self._emit(track, track.open, moves, message.line)
        elif time < track.first:
            self._remarks.skip(message.line, _early(track))
            return
        elif time < track.last and self._slot(track, time) < track.count:
            self._remarks.complain(message.line, f"too late for its sample: {_early(track)}")
        for channel, value in zip(message.channels, message.values, strict=False):
            if value == value and time >= track.given.get(channel, time):
                track.open[channel] = math.nan if value == OUTAGE else value
                track.given[channel] = time

    def _slot(self, track: Track, time: Any) -> int:
        assert self._clock.grid
        return int(grid_slots(np.array(time), np.array(track.first), self._clock.grid))

    def _emit(
        self, track: Track, sample: list[float], copies: int, line: int | None = None
    ) -> None:
        """Make samples final. Past the horizon, one says as much as many."""
        given = min(copies, self.horizon if self.endless else max(self.horizon - track.count, 1))
        if not track.decided:
            track.samples += sample * given
            self.due[track], self.filled = None, self.filled + len(sample) * given
            if line is not None:
                number = track.count - track.skipped + 1
                track.marks.append((number, line, track.stamp, track.skipped))
        track.count += copies
        track.skipped += (copies - given) * self.endless


def _advance(track: Track, time: Any) -> None:
    if track.last is not None:
        track.before, track.longest = track.last, max(track.longest, time - track.last)
    elif track.first is None:
        track.first = time
    track.last = time


def _adds_channels(track: Track, message: Message) -> bool:
    return bool(track.open and message.channels and track.given.keys().isdisjoint(message.channels))


def _early(track: Track) -> str:
    return f"its time is before the last one of stream {track.stream!r}"
