"""Assigns each new line to a run of its stream id, and handles jumps in time.

A run is an id's samples from its first line until it ends. A jump is a time that is before the
run's last, or far after it. One line cannot show whether such a time is an outlier or the clock has
really moved, so lines are held from the jump on, until those that follow show which of these it is:

- The times return to where they were. The held lines were late, or their times were outliers.
- The times continue from a jump ahead. The stream had paused.
- The times continue from a jump back. The clock was reset, and a new run begins.
- The held lines disagree only with the run's last time. That time was the outlier.
"""

from collections.abc import Callable, Hashable, Iterable

from jetsc.io.parse.times import is_second_occurrence
from jetsc.live.messages import Diagnostics, Message, Time
from jetsc.live.repeats import RepeatFilter
from jetsc.live.state import State
from jetsc.live.timestamps import TimeParser
from jetsc.live.tracks import SampleBuilder, Track

ENDED, IDLE, RESTARTED = "ended", "idle", "restarted"  # the reasons for which a run ends
AFTER_DECISION = "more lines came after the decision, and are not used (an end frees the id)"

_JUMP_FACTOR = 10  # A gap is a jump if it exceeds this multiple of the step and of the longest gap.
_RESET_TIMES = 3  # This many consecutive earlier times show that the clock was reset.
_RESET_DATES = 100  # More are needed for dates that could be a backlog arriving late.
_MAX_HELD = 1000  # The most lines that one run may hold.
_MAX_PENDING_VALUES = 2**20  # The most values to accumulate, as when filling gaps, before a push.
_WENT_BACK = "its clock went back"


class RunTracker:
    """Opens, feeds and ends the runs in `state.tracks`.

    `push` is called when `builder` has so many samples pending that they should go to the model.
    """

    def __init__(
        self,
        state: State,
        builder: SampleBuilder,
        repeats: RepeatFilter,
        time_parser: TimeParser,
        diagnostics: Diagnostics,
        push: Callable[[], None],
    ) -> None:
        self.tracks, self._partial_lines = state.tracks, state.cuts
        self._builder, self._repeats = builder, repeats
        self._time_parser, self._diagnostics, self._push = time_parser, diagnostics, push

    def take(self, messages: Iterable[Message], now: float) -> None:
        """Drop the repeats among messages that arrived at the time `now`, and place the rest."""
        tracks, new_lines, builder = self.tracks, self._repeats.new_lines, self._builder
        for message in messages:
            _, stream, _, time, _, _, ends, fold, _ = message
            last, in_order = None, False
            if track := tracks.get(stream):
                time = _resolved_time(track, message) if fold else time
                last, in_order = track.last, not track.held and self._follows(track, time)
            lines = new_lines(message, last, in_order)
            is_regular = (
                in_order and len(lines) == 1 and not (ends or fold or stream in self._partial_lines)
            )
            if is_regular and track and builder.place_fast(track, message):
                track.heard = now
            else:
                self.route(lines, now)

    def route(self, messages: Iterable[Message], now: float) -> None:
        """Place messages that are known to be new."""
        for message in messages:
            self._route(message, now)
            if self._builder.pending_values > _MAX_PENDING_VALUES:
                self._push()

    def end(self, stream: Hashable, line: int, cause: str) -> None:
        """End a stream's run at the input line `line`, after placing any lines that it holds."""
        while (track := self.tracks[stream]).held:
            self._release(track, is_ending=True)
        self._close(track, line, cause)

    def _close(self, track: Track, line: int, cause: str) -> None:
        """Complete a run's open sample, mark the run as ended, and free its id."""
        self._builder.close_sample(track, line)
        track.ending, self._builder.pending[track] = (line, cause), None
        self._repeats.end(track.stream, track.last)
        del self.tracks[track.stream]

    def _follows(self, track: Track, time: Time) -> bool:
        """Whether `time` follows the run's last time with no jump, back or ahead."""
        if time is None or track.last is None:
            return True
        if 0 <= (gap := time - track.last) <= _JUMP_FACTOR * track.longest:
            return True
        step = self._time_parser.grid or self._time_parser.step or 0
        return gap > 0 and (gap <= _JUMP_FACTOR * step or not (step or track.longest))

    def _route(self, message: Message, now: float) -> None:
        """Pass a new message to its id's run, opening and ending the run as needed."""
        stream = message.stream
        # The stream has moved on, so a partial last line will not be resent, and counts as it is.
        if partial := self._partial_lines.pop(stream, None):
            previous = self._repeats.previous
            self.take([partial.message], now)
            self._repeats.previous = previous
        if stream not in self.tracks:
            if message.only_ends:
                if self._builder.endless:
                    self._diagnostics.note(
                        "an end came, but no stream with that id was open", stream
                    )
                return
            self.tracks[stream] = Track(stream)
        self.tracks[stream].heard = now
        if message.fold:
            message = message._replace(time=_resolved_time(self.tracks[stream], message))
        # On a grid, even a line with only an end flag and a time completes the earlier samples.
        closes = self._builder.gridded and message.time is not None and message.channels
        if closes or not message.only_ends:
            self._admit(message)
        if message.ends:
            self.end(stream, message.line, ENDED)

    def _admit(self, message: Message) -> None:
        """Use a line to resolve any held lines, and then place it or hold it too."""
        track, time = self.tracks[message.stream], message.time
        if track.last is None and not self._begins(track, message):
            return
        if track.held:
            self._resolve_held(track, time)
            track = self.tracks[message.stream]
        fits = self._follows(track, time) or self._is_lagging(track, message)
        if fits and (not track.held or time == track.last):
            self._place(track, message)
            return
        track.held.append(message)
        # A backlog fits inside one of the run's gaps. Dates that span more than the longest gap
        # overlap readings that have already come, so they cannot be one.
        times = [line.time for line in track.held]
        fills_gap = max(times) - min(times) < track.longest and not _is_last_outlier(track)
        may_be_backlog = fills_gap and self._time_parser.is_date(track.first)
        if _holds(track, _RESET_DATES if may_be_backlog else _RESET_TIMES):
            self._release(track)

    def _begins(self, track: Track, message: Message) -> bool:
        """Whether a line begins its run. One dated within the previous run is held instead."""
        if not self._repeats.is_before_end(message):
            self._place_late(track)
            self._repeats.begin(track.stream, message.time)
            return True
        track.held.append(message)
        if _holds(track, _RESET_TIMES):
            self._release(track)
        return False

    def _resolve_held(self, track: Track, time: Time) -> None:
        """Resolve the held lines if the stream's next `time` shows what the jump was."""
        jumped, last = track.held[0].time, track.last
        if time is None:
            self._release(track)
        elif jumped < last <= time:
            self._place_late(track)
        elif jumped > last and time not in (jumped, last):
            if jumped - time > abs(time - last):  # It is nearer to the time before the jump.
                self._reject_held_time(track)
            else:
                self._release(track)

    def _is_lagging(self, track: Track, message: Message) -> bool:
        """Whether a reading on a grid is in order for its channels, and only behind others."""
        time, given = message.time, track.given
        is_behind = self._builder.gridded and track.first <= time < track.last
        return is_behind and all(given.get(one, time) <= time for one in message.channels or ())

    def _release(self, track: Track, is_ending: bool = False) -> None:
        """Stop holding lines, and treat their jump as a pause, late lines or a clock reset."""
        first, placed = track.held[0], 0
        has_begun = track.last is not None
        if has_begun and first.time > track.last:
            placed = self._resume_after_pause(track, first, is_ending)
        elif not _holds(track, _RESET_TIMES):
            self._place_late(track)
        elif has_begun and _is_last_outlier(track):
            self._reject_last_time(track, first)
        else:
            self._restart(track, first, _WENT_BACK)
        for message in track.take_held()[placed:]:
            self._admit(message)

    def _resume_after_pause(self, track: Track, first: Message, is_ending: bool) -> int:
        """Continue from `first`, the line that jumped ahead. Return 1 if it is placed, else 0.

        For a classifier, a pause past the longest training series means that the id has been
        reused without an end, so a new run begins.
        """
        step = self._time_parser.grid or self._time_parser.step
        is_beyond = first.time - track.first > self._builder.horizon * (step or track.longest)
        if is_beyond and _is_last_outlier(track):
            self._reject_last_time(track, first)
            return 0
        is_lone = is_ending and first.channels is not None  # A lone time may be an outlier.
        if not is_beyond or is_lone or self._builder.endless:
            self._place(track, first)
            return 1
        self._builder.place(track, first)  # The old run gets the gap, as it would in a file.
        if not step:  # With a step, the filled gap has taken the old run to the horizon.
            self._push()
            if not track.decided:
                return 1
        self._restart(track, first, "it is past the longest series, after a pause")
        return 0

    def _place_late(self, track: Track) -> None:
        """Treat the held lines as late arrivals. Only a grid can still use them."""
        for message in track.take_held():
            if track.last is not None:
                self._place(track, message)
            else:
                self._diagnostics.skip(
                    message.line, f"stream {track.stream!r} ended at a later time"
                )

    def _place(self, track: Track, message: Message) -> None:
        if track.decided and message.channels != ():
            self._diagnostics.note(AFTER_DECISION, track.stream)
        self._builder.place(track, message)

    def _restart(self, track: Track, message: Message, cause: str) -> None:
        """End the run with a warning, and open a new one for `message` to begin."""
        is_local = self._time_parser.example and self._time_parser.example.kind == "date"
        hint = " (see --timezone)" if is_local and cause == _WENT_BACK else ""
        self._diagnostics.warn_line(
            message.line, f"stream {track.stream!r} begins anew: {cause}{hint}"
        )
        self._close(track, message.line, RESTARTED)
        self.tracks[track.stream] = Track(track.stream, track.heard)
        self._repeats.begin(track.stream, message.time)

    def _reject_held_time(self, track: Track) -> None:
        """Treat the held lines' time as an outlier.

        With no fixed step, a sample needs no time to find its place, so the values are still used.
        """
        is_usable = not (self._time_parser.grid or self._time_parser.step)
        for message in track.take_held():
            result = "taken as the next sample" if is_usable else "skipped"
            self._diagnostics.warn_line(
                message.line, f"{result}: {_outlier_text(track, message.stamp)}"
            )
            if is_usable:
                self._place(track, message._replace(time=None))

    def _reject_last_time(self, track: Track, message: Message) -> None:
        """Treat the run's last time as an outlier. Its sample stays, and `message` comes next."""
        self._diagnostics.warn_line(
            message.line, f"going on from here: {_outlier_text(track, track.stamp)}"
        )
        if track.first == track.last:
            track.first = None
        track.last, track.longest, track.at = None, 0, None
        track.given = dict.fromkeys(track.given, message.time)


def _resolved_time(track: Track, message: Message) -> Time:
    """Return a message's time, resolved if it is in the hour that repeats after daylight saving.

    An hourly log then has the same local time twice in a row. That must not be confused with
    another channel's reading for the same sample.
    """
    has_reading = any(track.given.get(channel) == track.last for channel in message.channels or ())
    before = track.before if has_reading or not track.open else None
    is_second = is_second_occurrence(message.time, message.fold, track.last, before)
    return message.time + message.fold * is_second


def _holds(track: Track, times: int) -> bool:
    """Whether the held lines have this many distinct times, or have reached the limit."""
    return len(track.held) >= _MAX_HELD or len({line.time for line in track.held}) >= times


def _is_last_outlier(track: Track) -> bool:
    """Whether the held lines conflict with the run's last time, but with no earlier one."""
    return track.before is None or track.before < track.held[0].time < track.last


def _outlier_text(track: Track, stamp: str) -> str:
    return f"the time {stamp!r:.40} is far from the others of stream {track.stream!r}"
