"""Messages as each stream's samples: in time order, and placed as a file's would be.

A time that does not fit waits for the stream's next time to show whether it is true. So neither a
wild time nor a late line harms the lines after it.
"""

import math
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, field
from operator import itemgetter
from typing import Any

import numpy as np

from jetsc.io.grid import JITTER, even_steps, grid_slots
from jetsc.io.messages import LEAP, MOST_KEPT, Message, Remarks
from jetsc.io.stamps import StampReader

_MOST_FILLED = 2**20  # values that gaps may add before they are pushed
_MOST_EARLY = 100  # rising times before a stream's last that show its clock to have been set back

_SET_BACK = "begins anew, as its clock seems to have been set back"
UNUSED = "more lines came after the decision, and are not used (an end frees the id)"
_NOT_OPEN = "an end came, but no stream with that id was open"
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
    skipped: int = 0  # those of an endless stream's gaps that the model is not given
    at: int | None = None  # `count` when `last` came
    open: list[float] | None = None  # the sample after those
    given: dict[int, Any] = field(default_factory=dict)  # its channels, each with its time
    doubted: list[Message] = field(default_factory=list)  # they share a time
    wild: list[Any] = field(default_factory=list)  # times that proved false
    early: Any = None  # `last`, the latest time before it that came since, and how many times rose
    marks: list[Any] = field(default_factory=list)  # samples given so far, line, stamp, `skipped`
    samples: list[float] = field(default_factory=list)  # final, not yet pushed, end to end
    ended_at: int | None = None  # the line

    def mark_at(self, given: int) -> int:
        """The position of the last mark at or before the model's sample number `given`."""
        return max(bisect_right(self.marks, given, key=itemgetter(0)) - 1, 0)


class Tracker:
    """Every open stream's track, for a model of some `channels`.

    A series has all its samples up to the `horizon`. An `endless` stream has that many of each gap,
    and begins anew if its clock is set back.

    Attributes:
        due: the tracks that have samples to push or have ended. The caller empties it.
        restarted: the ids whose clocks were set back. The caller empties it.
        usual: the gap that the input has shown between samples, once it has.
    """

    def __init__(
        self, channels: int, horizon: int, endless: bool, stamps: StampReader, remarks: Remarks
    ) -> None:
        self.tracks: dict[Any, Track] = {}
        self.due: dict[Track, None] = {}
        self.restarted: list[Any] = []
        self.usual: float | None = None
        self._stamps, self._remarks, self._horizon, self._endless = (
            stamps,
            remarks,
            horizon,
            endless,
        )
        self._gridded, self._filled = stamps.options.gridded, 0
        self._blank, self._all = [math.nan] * channels, tuple(range(channels))

    def take(self, messages: list[Message], now: float) -> Iterator[None]:
        """Place messages that came at the time `now`. Yields whenever `due` should be emptied."""
        for message in messages:
            if not (track := self.tracks.get(message.stream)):
                if message.only_ends and self._endless:
                    self._remarks.notice(_NOT_OPEN, message.stream)
                if message.only_ends or self._is_off_grid(message):
                    continue
                track = self.tracks[message.stream] = Track(message.stream)
            track.heard = now
            if track.decided and message.channels != ():
                self._remarks.notice(UNUSED, track.stream)
            if message.ends:
                self._take_last(track, message)
            elif self._took_plainly(track, message):
                continue
            else:
                self._admit(track, message)
                if self._endless and _is_set_back(track, message.time):
                    self._remarks.complain(message.line, f"stream {track.stream!r} {_SET_BACK}")
                    self.end(track, message.line)
                    self.restarted.append(track.stream)
            if self._filled > _MOST_FILLED:
                self._filled = 0
                yield
        yield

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
            track.marks.append((track.count - track.skipped, line, stamp, track.skipped))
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
            if uneven and not (self._endless and moves > 1):  # A pause need not end in step.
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
        given = min(copies, self._horizon if self._endless else max(self._horizon - track.count, 1))
        if not track.decided:
            track.samples += sample * given
            self.due[track], self._filled = None, self._filled + len(sample) * given
            if line is not None:
                track.marks.append(
                    (track.count - track.skipped + 1, line, track.stamp, track.skipped)
                )
        track.count += copies
        track.skipped += (copies - given) * self._endless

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


def _is_set_back(track: Track, time: Any) -> bool:
    """Count a time that is before the stream's last, and say whether many such have risen."""
    if time is None or track.last is None or time >= track.last:
        return False
    last, latest, rises = track.early or (None, None, 0)
    track.early = track.last, time, rises + (time > latest) if last == track.last else 0
    return track.early[2] >= _MOST_EARLY


def _adds_channels(track: Track, message: Message) -> bool:
    return bool(track.open and message.channels and track.given.keys().isdisjoint(message.channels))


def _slot(time: Any, start: Any, step: float) -> int:
    return int(grid_slots(np.array(time), np.array(start), step))


def _early(track: Track) -> str:
    return f"its time is before the last one of stream {track.stream!r}"


def _wild(track: Track, stamp: str) -> str:
    return f"the time {stamp!r:.40} is far from the others of stream {track.stream!r}"
