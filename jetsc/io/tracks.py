"""Messages as each stream's samples: in time order, and placed as a file's would be.

A time that does not fit waits for the stream's next time to show whether it is true. So neither a
wild time nor a late line harms the lines after it.
"""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from jetsc.io.grid import JITTER, even_steps, grid_slots
from jetsc.io.messages import LEAP, MOST_KEPT, Message, Remarks
from jetsc.io.stamps import StampReader

UNUSED = "more lines came after the decision, and are not used (an end frees the id)"
_UNEVEN = "the times are uneven, and each is the next sample (see --every)"


@dataclass(slots=True, eq=False)
class Track:
    """One stream's place in time. It is plain JSON, and times are in the clock's terms."""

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
    at: int | None = None  # `count` when `last` came
    open: list[float] | None = None  # the sample after those
    given: dict[int, Any] = field(default_factory=dict)  # its channels, each with its time
    doubted: list[Message] = field(default_factory=list)  # they share a time
    wild: list[Any] = field(default_factory=list)  # times that proved false
    marks: list[Any] = field(default_factory=list)  # a sample's count from 1, line and stamp
    samples: list[float] = field(default_factory=list)  # final, not yet pushed, end to end
    ended_at: int | None = None  # the line


class Tracker:
    """Every open stream's track, for a model of some `channels` and `horizon`.

    Attributes:
        due: the tracks that have samples to push or have ended. The caller empties it.
        usual: the gap that the input has shown between samples, once it has.
    """

    def __init__(self, channels: int, horizon: int, stamps: StampReader, remarks: Remarks) -> None:
        self.tracks: dict[Any, Track] = {}
        self.due: dict[Track, None] = {}
        self.usual: float | None = None
        self._stamps, self._remarks, self._horizon = stamps, remarks, horizon
        self._gridded = stamps.options.gridded
        self._blank, self._all = [math.nan] * channels, tuple(range(channels))

    def take(self, messages: list[Message], now: float) -> None:
        """Place messages that came at the time `now`."""
        for message in messages:
            if not (track := self.tracks.get(message.stream)):
                if message.only_ends or self._is_off_grid(message):
                    continue
                track = self.tracks[message.stream] = Track(message.stream)
            track.heard = now
            if track.decided and message.channels != ():
                self._remarks.notice(UNUSED, track.stream)
            if message.ends:
                self._take_last(track, message)
            elif not self._took_plainly(track, message):
                self._admit(track, message)

    def end(self, track: Track, line: int) -> None:
        """Make all of a stream's samples final, and free its id."""
        self._settle(track, None)
        self._close_sample(track, line)
        track.ended_at, self.due[track] = line, None
        del self.tracks[track.stream]

    def _took_plainly(self, track: Track, message: Message) -> bool:
        """A short way through `_admit` for the usual line: a whole sample, at the usual gap."""
        line, _, stamp, time, channels, values, _ = message
        if channels != self._all or self._gridded or track.open or track.doubted or track.wild:
            return False
        if stamp:
            if time is None or track.last is None or not self.usual:
                return False
            if abs((gap := time - track.last) / (self._stamps.step or self.usual) - 1) > JITTER:
                return False
            track.before, track.last, track.at = track.last, time, track.count
            track.longest = gap if gap > track.longest else track.longest
        track.stamp, track.count = stamp, track.count + 1
        if not track.decided:
            track.samples += values
            track.marks.append((track.count, line, stamp))
            self.due[track] = None
        return True

    def _take_last(self, track: Track, message: Message) -> None:
        """An end may repeat a time. On a grid, its time closes samples as any other does."""
        timed = self._gridded and message.time is not None and message.channels
        if timed or not message.only_ends:
            self._admit(track, message)
        self.end(track, message.line)

    def _admit(self, track: Track, message: Message) -> None:
        time, last = message.time, track.last
        if time is None or last is None:
            self._settle(track, None)
            self._place(track, message)
            return
        if track.wild and time in track.wild and time - last > 2 * track.longest:
            self._refuse(track, message)
            return
        if track.doubted:
            self._settle(track, time if len(track.doubted) < MOST_KEPT else None)
            last = track.last
        if time > last:
            scale = self._stamps.grid or self._stamps.step
            in_doubt = scale and time - last > LEAP * max(scale, track.longest) and message.channels
        else:
            in_doubt = time < last and (track.before is None or time > track.before)
        if in_doubt and not (track.doubted and track.doubted[0].time != time):
            track.doubted.append(message)
        else:
            self._place(track, message)

    def _settle(self, track: Track, time: Any) -> None:
        """Let the next `time` judge the doubted one. With none, the doubted one is believed."""
        messages, last = track.doubted, track.last
        if messages and time is not None:
            doubted, scale = messages[0].time, self._stamps.grid or self._stamps.step or 0
            floor = last if doubted > last else track.before
            if time in (doubted, last) or (floor is not None and time <= floor):
                return  # It shows nothing new.
            if doubted < last:
                if 0 < LEAP * max(time - doubted, scale) < last - time:
                    self._disown_last(track, messages[0])
            elif doubted - time > time - last:
                track.wild = [*track.wild[-MOST_KEPT:], doubted]
                for message in messages:
                    self._remarks.complain(message.line, f"skipped: {_wild(track, message.stamp)}")
                messages = []
            elif last == track.first and doubted - last > self._horizon * scale:
                self._disown_last(track, messages[0])
        track.doubted = []
        for message in messages:
            self._place(track, message)

    def _disown_last(self, track: Track, message: Message) -> None:
        """The stream's last time was wild. Its sample stays, and `message` comes next."""
        self._remarks.complain(message.line, f"going on from here: {_wild(track, track.stamp)}")
        track.wild = [*track.wild[-MOST_KEPT:], track.last]
        if track.first == track.last:
            track.first = None
        track.last, track.longest, track.at = None, 0, None
        track.given = dict.fromkeys(track.given, message.time)

    def _place(self, track: Track, message: Message) -> None:
        time, last = message.time, track.last
        if self._gridded:
            self._place_on_grid(track, message)
        elif time is not None and (last is None or time > last):
            if last is None or not self._is_same_moment(track, message):
                self._close_sample(track, message.line)
                if last is not None:
                    self._keep_gap(track, message, time - last)
            self._advance(track, time)
            track.at = None if message.channels is None else track.count
            self._fill(track, message)
        elif time is not None and time < last:
            self._refuse(track, message)
        elif time is not None or (message.stamp and message.stamp == track.stamp):
            if _adds_channels(track, message):
                self._fill(track, message)
            else:
                self._refuse(track, message)
        else:
            if message.stamp or not track.given.keys().isdisjoint(message.channels or self._all):
                self._close_sample(track, message.line)
            self._fill(track, message)

    def _is_same_moment(self, track: Track, message: Message) -> bool:
        """Sensors that send their own messages stamp one sample's channels a little apart."""
        within = JITTER * (self._stamps.step or 0)
        return _adds_channels(track, message) and message.time - track.last <= within

    def _advance(self, track: Track, time: Any) -> None:
        if track.last is not None:
            track.before, track.longest = track.last, max(track.longest, time - track.last)
        elif track.first is None:
            track.first = time
        track.last = time

    def _keep_gap(self, track: Track, message: Message, gap: float) -> None:
        """At the step that training showed, a gap is missing samples. Others are only noticed."""
        step, usual = self._stamps.step, self.usual
        if abs(gap / (step or usual or gap) - 1) <= JITTER:
            self.usual = usual or gap
        elif track.at is None or message.channels is None or self._stamps.options.spacing:
            pass
        elif not step:
            self._remarks.notice(_UNEVEN, track.stream)
        elif not usual and track.longest and abs(gap / track.longest - 1) <= JITTER:
            raise ValueError(
                f"line {message.line}: the times are not at the model's step of "
                f"{self._stamps.options.known.step}: give --every for a grid, or --every none to "
                "take each time as the next sample"
            )
        else:
            moves, uneven = even_steps(np.array(gap, dtype=float), step)
            if uneven:
                self._remarks.complain(
                    message.line, "taken at the nearest step: its time is uneven"
                )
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
            self._close_sample(track, message.line)

    def _is_off_grid(self, message: Message) -> bool:
        if off := self._gridded and (message.time is None or message.channels is None):
            cause = f"the time {message.stamp!r:.40}" if message.time is None else "a chunk"
            self._remarks.complain(message.line, f"skipped: {cause} has no place on the grid")
        return off

    def _place_on_grid(self, track: Track, message: Message) -> None:
        """The open sample holds each channel's latest reading, and is final at a later one."""
        time, step = message.time, self._stamps.grid
        if self._is_off_grid(message) or step is None or message.channels is None:
            return
        track.open = track.open or self._blank.copy()
        if track.last is None or time > track.last:
            self._advance(track, time)
            track.stamp = message.stamp
            if (moves := _slot(time, track.first, step) - track.count) > 0:
                self._emit(track, track.open, moves, message.line)
        elif time < track.last:
            if time < track.first:
                self._refuse(track, message)
                return
            if _slot(time, track.first, step) < track.count:
                self._remarks.complain(message.line, f"too late for its sample: {_early(track)}")
        for channel, value in zip(message.channels, message.values, strict=False):
            if value == value and time >= track.given.get(channel, time):
                track.open[channel], track.given[channel] = value, time

    def _close_sample(self, track: Track, line: int) -> None:
        if track.open:
            self._emit(track, track.open, 1, line)
            track.open, track.given = None, {}

    def _emit(
        self, track: Track, sample: list[float], copies: int, line: int | None = None
    ) -> None:
        """Make samples final. Past the horizon, one says as much as many."""
        if not track.decided:
            track.samples += sample * min(copies, max(self._horizon - track.count, 1))
            self.due[track] = None
            if line is not None:
                track.marks.append((track.count + 1, line, track.stamp))
        track.count += copies

    def _refuse(self, track: Track, message: Message) -> None:
        if message.time in track.wild:
            self._remarks.complain(message.line, f"skipped: {_wild(track, message.stamp)}")
        elif message.time is not None and message.time < track.last:
            self._remarks.complain(message.line, f"skipped: {_early(track)}")
            if message.time < track.first:
                track.wild = [*track.wild[-MOST_KEPT:], message.time]
        else:
            self._remarks.complain(
                message.line,
                f"sample skipped: stream {track.stream!r} already has one at this time "
                "(--time none counts every line)",
            )


def _adds_channels(track: Track, message: Message) -> bool:
    return bool(track.open and message.channels and track.given.keys().isdisjoint(message.channels))


def _slot(time: Any, start: Any, step: float) -> int:
    return int(grid_slots(np.array(time), np.array(start), step))


def _early(track: Track) -> str:
    return f"its time is before the last one of stream {track.stream!r}"


def _wild(track: Track, stamp: str) -> str:
    return f"the time {stamp!r:.40} is far from the others of stream {track.stream!r}"
