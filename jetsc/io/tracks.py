"""Messages as each stream's samples: in time order, each once, and placed as a file's would be.

A time that does not fit waits for the stream's next time to show whether it is true. So neither a
wild time nor a late line harms the lines after it.
"""

import math
import zlib
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from jetsc.io.grid import JITTER, even_steps, grid_slots
from jetsc.io.messages import Message, Remarks
from jetsc.io.stamps import StampReader

LEAP = 10  # A gap is in doubt if it is this many times the step and the stream's longest so far.
MOST_ENDED = 100_000  # ids whose times are remembered after their end

_MOST_KEPT = 1000  # of a stream's doubted lines, and of its wild times
_MOST_RUNS = 100  # An id whose count has gone on through more streams is taken never to start anew.

UNUSED = "more lines came after the decision, and are not used (an end frees the id)"
_REPEATED = "lines that were counted earlier came again, and were passed over"
_UNEVEN = "the times are uneven, and each is the next sample (see --every)"


@dataclass(slots=True, eq=False)
class Track:
    """One stream's place in time. It is plain JSON, and times are in the clock's terms."""

    stream: Any
    heard: float = 0.0  # when its last line came
    decided: bool = False
    unfamiliar: bool = False
    stamp: str = ""  # the latest as written
    latest: Any = None  # its last message with a sample
    first: Any = None
    before: Any = None  # the time before `last`
    last: Any = None
    longest: float = 0  # gap between times
    leap: Any = None  # the times around that gap
    count: int = 0  # samples that are final
    at: int | None = None  # `count` when `last` came
    open: list[float] | None = None  # the sample after those
    given: dict[int, Any] = field(default_factory=dict)  # its channels, each with its time
    doubted: list[Message] = field(default_factory=list)  # they share a time, unless an `echo`
    echo: bool = False  # its lines wait, as they may all be an ended stream's, sent again
    wild: list[Any] = field(default_factory=list)  # times that proved false
    marks: list[Any] = field(default_factory=list)  # a sample's count from 1, line and stamp
    samples: list[float] = field(default_factory=list)  # final, not yet pushed, end to end
    ended_at: int | None = None  # the line
    resumed: bool = False  # it was restored, and has had no new time since
    behind: bool = False  # its last line was an earlier stream's, sent again


class Past(NamedTuple):
    """An id's ended streams, as far back as each began after the one before."""

    origin: Any
    upto: Any
    leap: Any  # the two times around the longest gap, if that may be a wrong clock's
    wild: list[Any]
    lasts: list[int]  # a checksum of the last line of each recent stream

    def is_before(self, time: Any) -> bool:
        """Whether a stream at `time` goes on from these."""
        return time > self.upto or bool(self.leap and self.leap[0] < time < self.leap[1])

    def spans(self, time: Any) -> bool:
        return time >= self.origin and not self.is_before(time)


class Tracker:
    """Every open stream's track, for a model of some `channels` and `horizon`.

    Attributes:
        due: the tracks that have samples to push or have ended. The caller empties it.
        ended: each id's past, oldest first.
        usual: the gap that the input has shown between samples, once it has.
    """

    def __init__(self, channels: int, horizon: int, stamps: StampReader, remarks: Remarks) -> None:
        self.tracks: dict[Any, Track] = {}
        self.due: dict[Track, None] = {}
        self.ended: dict[Any, Past] = {}
        self.resumed: set[Any] = set()  # those of `ended` that were restored
        self.usual: float | None = None
        self._stamps, self._remarks, self._horizon = stamps, remarks, horizon
        self._gridded = stamps.options.gridded
        self._blank, self._all = [math.nan] * channels, tuple(range(channels))

    def take(self, messages: list[Message], now: float) -> None:
        """Place messages that came at the time `now`."""
        for message in messages:
            track = self.tracks.get(message.stream) or self._open(message)
            if track is None:
                continue
            track.heard = now
            if track.echo and self._held(track, message):
                continue
            if track.decided and message.channels != () and not track.resumed:
                self._remarks.notice(UNUSED, track.stream)
            if message.ends:
                self._take_last(track, message)
                continue
            track.latest = message
            if not self._took_plainly(track, message):
                self._admit(track, message)

    def end(self, track: Track, line: int) -> None:
        """Make all of a stream's samples final, and free its id."""
        while track.doubted:  # An echo's last line may be doubted once more.
            self._settle(track, None)
        self._close_sample(track, line)
        track.ended_at, self.due[track] = line, None
        del self.tracks[track.stream]
        if track.last is not None:
            self.ended[track.stream] = self._past(track, self.ended.pop(track.stream, None))
            self.resumed.discard(track.stream)

    def forget_oldest(self) -> None:
        """Keep `ended` within its limit."""
        if len(self.ended) > 1.1 * MOST_ENDED:
            self.ended = dict(list(self.ended.items())[-MOST_ENDED:])

    def _past(self, track: Track, past: Past | None) -> Past:
        """What to remember of an id, once the stream that followed its `past` has ended."""
        first, upto, before, wild = track.first, track.last, track.before, track.wild
        scale = self._stamps.grid or self._stamps.step or self.usual or 0
        gaps = [track.leap]
        if upto > first and upto - before > LEAP * max(before - first, scale):
            # Nothing has shown that the last time is true.
            upto, wild, gaps = before, [*wild, *{upto, track.latest.time} - {None}], []
        origin, lasts = first, [_checksum(track.latest)]
        if past and past.is_before(first):
            origin = past.origin
            gaps += [past.leap, (past.upto, first)] * (first > past.upto)
            lasts += [] if self._stamps.are_dates else past.lasts[:_MOST_RUNS]
        leaps = (gap for gap in gaps if gap and gap[1] - gap[0] > self._horizon * scale)
        return Past(origin, upto, max(leaps, key=np.ptp, default=None), wild, lasts)

    def _open(self, message: Message) -> Track | None:
        """A new track, unless the message has no sample, or is from a stream that has ended."""
        stream, time = message.stream, message.time
        if _only_ends(message) or self._is_off_grid(message):
            return None
        track, past = Track(stream), self.ended.get(stream)
        if past and time is not None:
            resumed, dated = stream in self.resumed, self._stamps.are_dates
            if time == past.origin:  # A count may start anew.
                is_old = resumed and dated
            else:
                is_old = (resumed or dated) and past.spans(time)
            is_wild = resumed and time in past.wild
            is_steady = dated or len(past.lasts) > _MOST_RUNS
            if is_steady and (is_wild or (is_old and time != past.upto)):
                self._remarks.notice(_REPEATED, stream)
                return None
            track.echo = is_old or is_wild
            if past.is_before(time) and not is_wild:
                track.before, track.wild = past.upto if time > past.upto else None, past.wild
        self.tracks[stream] = track
        return track

    def _held(self, track: Track, message: Message) -> bool:
        """Keep an echo's lines until an ended stream's last comes again, or they prove new."""
        past, time = self.ended.get(track.stream), message.time
        if past and _checksum(message) in past.lasts:
            self._remarks.notice(_REPEATED, track.stream)
            del self.tracks[track.stream]
            return True
        if past and not message.ends and (time is None or time in past.wild or past.spans(time)):
            track.doubted.append(message)
            track.latest = message
            return True
        self._settle(track, None)
        return False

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
            track.longest, track.behind = gap if gap > track.longest else track.longest, False
        track.stamp, track.resumed, track.count = stamp, False, track.count + 1
        if not track.decided:
            track.samples += values
            track.marks.append((track.count, line, stamp))
            self.due[track] = None
        return True

    def _take_last(self, track: Track, message: Message) -> None:
        """An end counts unless it is an earlier stream's, sent again. It may repeat a time."""
        time = message.time
        if not _only_ends(message) or (self._gridded and time is not None and message.channels):
            track.latest = message
            self._admit(track, message)
        if not self._is_earlier(track, time):
            self.end(track, message.line)

    def _is_earlier(self, track: Track, time: Any) -> bool:
        """Whether a line at this time is from an earlier stream with the track's id."""
        past = self.ended.get(track.stream)
        if time is None or not past or track.first is None or not past.is_before(track.first):
            return track.behind
        if time in past.wild:
            return track.resumed
        return time < track.first and past.spans(time)

    def _admit(self, track: Track, message: Message) -> None:
        time, last = message.time, track.last
        if time is None or last is None:
            self._settle(track, None)
            self._place(track, message)
            return
        track.behind = self._is_earlier(track, time)
        if track.wild and time in track.wild and time - last > 2 * track.longest:
            self._refuse(track, message)
            return
        if track.doubted:
            self._settle(track, time if len(track.doubted) < _MOST_KEPT else None)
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
                track.wild = [*track.wild[-_MOST_KEPT:], doubted]
                for message in messages:
                    self._remarks.complain(message.line, f"skipped: {_wild(track, message.stamp)}")
                messages = []
            elif last == track.first and doubted - last > self._horizon * scale:
                self._disown_last(track, messages[0])
        echo, track.doubted, track.echo = track.echo, [], False
        for message in messages:
            (self._admit if echo else self._place)(track, message)

    def _disown_last(self, track: Track, message: Message) -> None:
        """The stream's last time was wild. Its sample stays, and `message` comes next."""
        self._remarks.complain(message.line, f"going on from here: {_wild(track, track.stamp)}")
        track.wild = [*track.wild[-_MOST_KEPT:], track.last]
        if track.first == track.last:
            track.first = None
        track.last, track.longest, track.leap, track.at = None, 0, None, None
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
            track.resumed = False
            self._fill(track, message)

    def _is_same_moment(self, track: Track, message: Message) -> bool:
        """Sensors that send their own messages stamp one sample's channels a little apart."""
        within = JITTER * (self._stamps.step or 0)
        return _adds_channels(track, message) and message.time - track.last <= within

    def _advance(self, track: Track, time: Any) -> None:
        if track.last is not None:
            track.before = track.last
            if time - track.last > track.longest:
                track.longest, track.leap = time - track.last, (track.last, time)
        elif track.first is None:
            track.first = time
        track.last, track.resumed, track.behind = time, False, False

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
            if track.resumed:
                self._remarks.notice(_REPEATED, track.stream)
            elif _slot(time, track.first, step) < track.count:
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
        if track.resumed:
            self._remarks.notice(_REPEATED, track.stream)
        elif message.time in track.wild:
            self._remarks.complain(message.line, f"skipped: {_wild(track, message.stamp)}")
        elif message.time is not None and message.time < track.last:
            self._remarks.complain(message.line, f"skipped: {_early(track)}")
            if message.time < track.first and not track.behind:
                track.wild = [*track.wild[-_MOST_KEPT:], message.time]
        else:
            self._remarks.complain(
                message.line,
                f"sample skipped: stream {track.stream!r} already has one at this time "
                "(--time none counts every line)",
            )


def _only_ends(message: Message) -> bool:
    return message.ends and message.channels is not None and all(map(math.isnan, message.values))


def _adds_channels(track: Track, message: Message) -> bool:
    return bool(track.open and message.channels and track.given.keys().isdisjoint(message.channels))


def _checksum(message: Message) -> int:
    return zlib.crc32(ascii((message.stamp, message.values)).encode())


def _slot(time: Any, start: Any, step: float) -> int:
    return int(grid_slots(np.array(time), np.array(start), step))


def _early(track: Track) -> str:
    return f"its time is before the last one of stream {track.stream!r}"


def _wild(track: Track, stamp: str) -> str:
    return f"the time {stamp!r:.40} is far from the others of stream {track.stream!r}"
