"""Which run of its id each new line is in.

One line cannot show whether its time is false or its clock has jumped. So the lines from a jump on
are held until the stream either comes back or goes on from there. Either way each is then placed.
"""

from collections.abc import Callable, Iterable
from typing import Any

from jetsc.io.parse.times import is_second_pass
from jetsc.live.clock import Clock
from jetsc.live.messages import Message, Remarks
from jetsc.live.repeats import Repeats
from jetsc.live.state import State
from jetsc.live.tracks import Sampler, Track

ENDED, IDLE, RESTARTED = "ended", "idle", "restarted"  # why a run is over
UNUSED = "more lines came after the decision, and are not used (an end frees the id)"

_LEAP = 10  # A gap is a jump if it is this many times those that a stream has shown.
_EARLY_TIMES = 3  # in a row, that show a clock to have started again
_EARLY_DATES = 100  # the same for dates, which more often are a backlog that comes late
_MOST_HELD = 1000  # lines
_MOST_FILLED = 2**20  # values that gaps may add before they are pushed
_WENT_BACK = "its clock went back"


class Runs:
    """Keeps the open runs of a `state`. `push` gives the model what the sampler has due."""

    def __init__(
        self,
        state: State,
        sampler: Sampler,
        repeats: Repeats,
        clock: Clock,
        remarks: Remarks,
        push: Callable[[], None],
    ) -> None:
        self.tracks, self._cuts = state.tracks, state.cuts
        self._sampler, self._repeats = sampler, repeats
        self._clock, self._remarks, self._push = clock, remarks, push

    def take(self, messages: Iterable[Message], now: float) -> None:
        """Place the messages that are not repeats. They came at the time `now`."""
        tracks, new_lines, sampler = self.tracks, self._repeats.new_lines, self._sampler
        for message in messages:
            _, stream, _, time, _, _, ends, fold, _ = message
            last, in_order = None, False
            if track := tracks.get(stream):
                time = _true_time(track, message) if fold else time
                last, in_order = track.last, not track.held and self._follows(track, time)
            lines = new_lines(message, last, in_order)
            is_usual = in_order and len(lines) == 1 and not (ends or fold or stream in self._cuts)
            if is_usual and track and sampler.placed_plainly(track, message):
                track.heard = now
            else:
                self.route(lines, now)

    def route(self, messages: Iterable[Message], now: float) -> None:
        """Place messages that are known to be new."""
        for message in messages:
            self._route(message, now)
            if self._sampler.filled > _MOST_FILLED:
                self._push()

    def end(self, stream: Any, line: int, cause: str) -> None:
        """Make all of a stream's samples final, and free its id."""
        while (track := self.tracks[stream]).held:
            self._release(track, is_ending=True)
        self._close(track, line, cause)

    def _close(self, track: Track, line: int, cause: str) -> None:
        self._sampler.close_sample(track, line)
        track.ending, self._sampler.due[track] = (line, cause), None
        self._repeats.end(track.stream, track.last)
        del self.tracks[track.stream]

    def _follows(self, track: Track, time: Any) -> bool:
        """Whether a time makes no jump, back or ahead."""
        if time is None or track.last is None:
            return True
        if 0 <= (gap := time - track.last) <= _LEAP * track.longest:
            return True
        step = self._clock.grid or self._clock.step or 0
        return gap > 0 and (gap <= _LEAP * step or not (step or track.longest))

    def _route(self, message: Message, now: float) -> None:
        stream = message.stream
        if cut := self._cuts.pop(stream, None):  # Its stream has gone on without the whole line.
            previous = self._repeats.previous
            self.take([cut.message], now)
            self._repeats.previous = previous
        if stream not in self.tracks:
            if message.only_ends:
                if self._sampler.endless:
                    self._remarks.notice("an end came, but no stream with that id was open", stream)
                return
            self.tracks[stream] = Track(stream)
        self.tracks[stream].heard = now
        if message.fold:
            message = message._replace(time=_true_time(self.tracks[stream], message))
        # On a grid, the time of an end with empty cells closes samples as any other does.
        closes = self._sampler.gridded and message.time is not None and message.channels
        if closes or not message.only_ends:
            self._admit(message)
        if message.ends:
            self.end(stream, message.line, ENDED)

    def _admit(self, message: Message) -> None:
        """Place a line or hold it, once it has shown what it can of those that are held."""
        track, time = self.tracks[message.stream], message.time
        if track.last is None and not self._begins(track, message):
            return
        if track.held:
            self._judge_held(track, time)
            track = self.tracks[message.stream]
        fits = self._follows(track, time) or self._is_lagging(track, message)
        if fits and (not track.held or time == track.last):
            self._place(track, message)
            return
        track.held.append(message)
        # A backlog fills a gap. Dates that span more than any gap cover readings that have come.
        times = [line.time for line in track.held]
        fills_gap = max(times) - min(times) < track.longest and not _is_last_wild(track)
        may_be_backlog = fills_gap and self._clock.is_date(track.first)
        if _holds(track, _EARLY_DATES if may_be_backlog else _EARLY_TIMES):
            self._release(track)

    def _begins(self, track: Track, message: Message) -> bool:
        """Whether a line begins its run now. One dated inside the last may be only late."""
        if not self._repeats.is_before_end(message):
            self._place_late(track)
            self._repeats.begin(track.stream, message.time)
            return True
        track.held.append(message)
        if _holds(track, _EARLY_TIMES):
            self._release(track)
        return False

    def _judge_held(self, track: Track, time: Any) -> None:
        """Let the stream's next time settle the held lines, if it does."""
        jumped, last = track.held[0].time, track.last
        if time is None:
            self._release(track)
        elif jumped < last <= time:
            self._place_late(track)
        elif jumped > last and time not in (jumped, last):
            if jumped - time > abs(time - last):
                self._disown_held(track)
            else:
                self._release(track)

    def _is_lagging(self, track: Track, message: Message) -> bool:
        """On a grid, one sensor's readings may be in order and yet behind another's."""
        time, given = message.time, track.given
        is_behind = self._sampler.gridded and track.first <= time < track.last
        return is_behind and all(given.get(one, time) <= time for one in message.channels or ())

    def _release(self, track: Track, is_ending: bool = False) -> None:
        """The stream goes on from the held lines, unless they are too few to show a new clock."""
        first, placed = track.held[0], 0
        has_begun = track.last is not None
        if has_begun and first.time > track.last:
            placed = self._resume_after_pause(track, first, is_ending)
        elif not _holds(track, _EARLY_TIMES):
            self._place_late(track)
        elif has_begun and _is_last_wild(track):
            self._disown_last(track, first)
        else:
            self._restart(track, first, _WENT_BACK)
        for message in track.unhold()[placed:]:
            self._admit(message)

    def _resume_after_pause(self, track: Track, first: Message, is_ending: bool) -> int:
        """Go on from the `first` line after a jump ahead. Return 1 if that has been placed."""
        step = self._clock.grid or self._clock.step
        is_beyond = first.time - track.first > self._sampler.horizon * (step or track.longest)
        if is_beyond and _is_last_wild(track):
            self._disown_last(track, first)
            return 0
        is_lone = is_ending and first.channels is not None  # One sample may have a false time.
        if not is_beyond or is_lone or self._sampler.endless:
            self._place(track, first)
            return 1
        self._sampler.place(track, first)  # The run meets the gap, as it would in a file.
        if not step:  # With one, the gap has taken it to the horizon.
            self._push()
            if not track.decided:
                return 1
        self._restart(track, first, "it is past the longest series, after a pause")
        return 0

    def _place_late(self, track: Track) -> None:
        for message in track.unhold():
            if track.last is not None:
                self._place(track, message)
            else:
                self._remarks.skip(message.line, f"stream {track.stream!r} ended at a later time")

    def _place(self, track: Track, message: Message) -> None:
        if track.decided and message.channels != ():
            self._remarks.notice(UNUSED, track.stream)
        self._sampler.place(track, message)

    def _restart(self, track: Track, message: Message, cause: str) -> None:
        is_local = self._clock.times and self._clock.times.kind == "date"
        hint = " (see --timezone)" if is_local and cause == _WENT_BACK else ""
        self._remarks.complain(message.line, f"stream {track.stream!r} begins anew: {cause}{hint}")
        self._close(track, message.line, RESTARTED)
        self.tracks[track.stream] = Track(track.stream, track.heard)
        self._repeats.begin(track.stream, message.time)

    def _disown_held(self, track: Track) -> None:
        """The held time was false. With no step, a sample needs none to find its place."""
        counts = not (self._clock.grid or self._clock.step)
        for message in track.unhold():
            result = "taken as the next sample" if counts else "skipped"
            self._remarks.complain(message.line, f"{result}: {_wild(track, message.stamp)}")
            if counts:
                self._place(track, message._replace(time=None))

    def _disown_last(self, track: Track, message: Message) -> None:
        """The stream's last time was false. Its sample stays, and `message` comes next."""
        self._remarks.complain(message.line, f"going on from here: {_wild(track, track.stamp)}")
        if track.first == track.last:
            track.first = None
        track.last, track.longest, track.at = None, 0, None
        track.given = dict.fromkeys(track.given, message.time)


def _true_time(track: Track, message: Message) -> Any:
    """An hourly log has a time twice in autumn. Another channel at that time is not that."""
    has_had = any(track.given.get(channel) == track.last for channel in message.channels or ())
    before = track.before if has_had or not track.open else None
    is_second = is_second_pass(message.time, message.fold, track.last, before)
    return message.time + message.fold * is_second


def _holds(track: Track, times: int) -> bool:
    """Whether the held lines have so many times, or are as many as may wait."""
    return len(track.held) >= _MOST_HELD or len({line.time for line in track.held}) >= times


def _is_last_wild(track: Track) -> bool:
    """Whether the held lines are at odds with the stream's last time alone."""
    return track.before is None or track.before < track.held[0].time < track.last


def _wild(track: Track, stamp: str) -> str:
    return f"the time {stamp!r:.40} is far from the others of stream {track.stream!r}"
