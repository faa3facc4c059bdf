"""Detects lines that a source sends a second time, as it does when it replays after a restart.

An earlier time alone does not prove a repeat, since a device's clock can go back. So each stream id
keeps checksums of its lines' times and values: all those of its latest lines and, to bound the
memory, only every n-th one of its older, *thinned* lines. A line that is dated among the thinned
lines usually has no checksum to match, so it waits. If a later line matches a kept checksum, the
waiting lines were part of a replay. If none does within n lines, they were new.
"""

import zlib
from array import array
from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import partial
from itertools import dropwhile, takewhile

import numpy as np

from jetsc.live.messages import Diagnostics, Message, Time
from jetsc.live.timestamps import TimeParser

MIN_CHECKSUMS = 2048  # An id keeps this many of its latest checksums, or up to twice as many.
MAX_ENDED_IDS = 100_000  # The most ids that are remembered after they end.
# Once ended ids hold this many checksums in all, the oldest are thinned to `_FEW_LINES`.
_MAX_ENDED_LINES = 2**22
_FEW_LINES = 16
# This many consecutive times outside the thinned range end the wait. Fewer may be outliers.
_OUTSIDE_TIMES = 3

_REPEATED = "lines that were counted earlier came again, and were passed over"
_WAITING = "lines with earlier dates wait for a checksum to show whether they are repeats"


@dataclass(slots=True)
class History:
    """What is remembered of one stream id's lines. The field names are keys of the saved state.

    Attributes:
        first: The id's earliest time. For a counter, the time at which it last started again.
        latest: The checksums of its latest lines.
        earlier: The checksums of every `stride`-th thinned line.
        stride: The thinning factor, which doubles whenever `earlier` grows too long.
        thinned: How many lines have been moved out of `latest`.
        thinned_to: An upper bound on the times of the thinned lines, or None if there are none.
        next_thinned_to: What `thinned_to` becomes at the next thinning.
        ended: The last time of the id's latest run, or None if that run is still open.
        waiting: Lines that may repeat thinned ones, received since a checksum last matched.
        is_resumed: Whether this was loaded from the state, and no new line has come since.
        is_replaying: Whether a replay seems under way: the last repeat matched a line before the
            id's latest, and no new line has come since.
        is_far_back: Whether the last repeat matched a checksum in `earlier`.
    """

    first: Time
    latest: "array[int]" = field(default_factory=partial(array, "I"))
    earlier: "array[int]" = field(default_factory=partial(array, "I"))
    stride: int = 1
    thinned: int = 0
    thinned_to: Time = None
    next_thinned_to: Time = None
    ended: Time = None
    waiting: list[Message] = field(default_factory=list)
    is_resumed: bool = False
    is_replaying: bool = False
    is_far_back: bool = False

    def matches(self, checksum: int) -> bool:
        """Whether a checksum is known. If it is, the waiting lines are dropped as repeats too."""
        is_latest = checksum in np.asarray(self.latest)
        if not (is_latest or checksum in np.asarray(self.earlier)):
            return False
        self.waiting, self.is_far_back = [], not is_latest
        self.is_replaying = checksum not in self.latest[-1:]
        return True

    def outside_tail(self) -> list[Message]:
        """Return the trailing waiting lines that are not dated among the thinned lines."""

        def is_outside(line: Message) -> bool:
            return line.time is None or not self.first <= line.time <= self.thinned_to

        return [*takewhile(is_outside, reversed(self.waiting))][::-1]

    def release(self, has_replayed: bool) -> list[Message]:
        """Stop waiting, and return the waiting lines that count as new.

        Usually all do. With `has_replayed`, a replay has stopped before reaching a kept checksum,
        so only the lines after it do.
        """
        lines = self.waiting
        if has_replayed:
            lines = [*dropwhile(lambda line: line.time is None, self.outside_tail())]
        self.latest.extend(line.checksum for line in lines)
        self.waiting = []
        return lines

    def thin(self, count: int, limit: int, last: Time) -> None:
        """Move `latest[:count]` to the thinned lines, of which at most `limit` keep a checksum.

        `last` is the latest time so far, which bounds the lines that remain in `latest`.
        """
        older = self.latest[:count]
        del self.latest[:count]
        self.earlier += older[-self.thinned % self.stride :: self.stride]
        self.thinned += len(older)
        while len(self.earlier) > limit:
            del self.earlier[1::2]
            self.stride *= 2
        self.thinned_to = self.next_thinned_to if older else self.thinned_to
        self.next_thinned_to = max(self.next_thinned_to or last, last)  # A clock may go back.


class RepeatFilter:
    """Separates new lines from repeats, for all stream ids.

    Args:
        histories: The history of each id, which is updated in place. Ids are moved to the back as
            they end, so that those that ended longest ago can be forgotten.
        time_parser: Tells dates from counters.
        diagnostics: Receives the notes.
        lines: Each id keeps the checksums of at least this many of its latest lines.

    Attributes:
        previous: The time and checksum of the last line of any stream. A line with no time, such as
            a bare end flag, is identified by the line before it.
    """

    def __init__(
        self,
        histories: dict[Hashable, History],
        time_parser: TimeParser,
        diagnostics: Diagnostics,
        lines: int,
    ) -> None:
        self._histories, self._diagnostics = histories, diagnostics
        self._is_date = time_parser.is_date
        self.previous: tuple[Time, int] | None = None
        self._min_lines, self._max_lines = lines, 2 * lines
        self._was_new = True  # whether the previous line was new
        self._ends = 0  # runs that have ended since `_forget_oldest` was last called

    def new_lines(self, message: Message, last: Time, in_order: bool) -> list[Message]:
        """Return the lines that are now known to be new.

        That is none if `message` is a repeat or must wait. Otherwise it is `message`, after any
        waiting lines that it releases.

        Args:
            message: The next line.
            last: The latest time of its id's open run, or None.
            in_order: Whether it follows `last` with no jump. Outside a replay, such a line is new
                even if an earlier run had an identical one.
        """
        time, checksum = message.time, message.checksum
        history = self._histories.get(message.stream)
        if time is None:  # It borrows the previous line's time, and chains to its checksum.
            if not (history and self.previous):
                return [message]
            (time, before), may_repeat = self.previous, not self._was_new
            checksum = zlib.crc32(before.to_bytes(4), checksum)
            message = message._replace(checksum=checksum)
        elif history:
            # After a restart, a source often resends the last line that it had sent.
            may_be_last = history.is_resumed and last in (time, time + message.fold)
            may_repeat = not in_order or history.is_replaying or may_be_last
        else:
            history, may_repeat = self._histories.setdefault(message.stream, History(time)), False
        self.previous = time, checksum
        if not (may_repeat or history.waiting):
            lines = [message]
            history.latest.append(checksum)
        elif not (lines := self._check(history, message, time, last, in_order)):
            self._was_new = False
            return lines
        self._was_new, history.is_resumed, history.is_replaying = True, False, False
        if (count := len(history.latest)) == self._min_lines or count >= self._max_lines:
            latest = time if last is None else max(time, last)
            # At exactly `_min_lines`, this moves no line and only sets `next_thinned_to`.
            history.thin(self._min_lines * (count > self._min_lines), self._min_lines, latest)
        return lines

    def is_before_end(self, message: Message) -> bool:
        """Whether the line's id has no open run, and it is dated before the last run's end."""
        history = self._histories.get(message.stream)
        if message.time is None or not history or history.ended is None:
            return False
        return message.time + message.fold < history.ended and self._is_date(history.first)

    def begin(self, stream: Hashable, first: Time) -> None:
        """Record that a run begins, at the time `first` if it has one."""
        if (history := self._histories.get(stream)) and history.ended is not None:
            if first is not None and first < history.ended:
                history.first = min(first, history.first) if self._is_date(first) else first
            history.ended = None

    def end(self, stream: Hashable, last: Time) -> None:
        """Record that a run has ended at the time `last`."""
        if history := self._histories.pop(stream, None):
            history.ended = next(t for t in (last, history.ended, history.first) if t is not None)
            history.next_thinned_to = max(history.next_thinned_to or history.ended, history.ended)
            self._histories[stream] = history
            self._ends += 1
        if self._ends > max(len(self._histories) // 10, 100):
            self._forget_oldest()

    def _forget_oldest(self) -> None:
        """Bound the memory of ended ids, by thinning or dropping those that ended longest ago."""
        self._ends = ids = lines = 0
        for stream, history in reversed(list(self._histories.items())):
            if history.ended is not None and not history.waiting:
                ids, lines = ids + 1, lines + len(history.earlier) + len(history.latest)
                if ids > MAX_ENDED_IDS:
                    del self._histories[stream]
                elif lines > _MAX_ENDED_LINES and len(history.latest) > _FEW_LINES:
                    history.thin(-_FEW_LINES, _FEW_LINES, history.ended)

    def _check(
        self, history: History, message: Message, time: Time, last: Time, in_order: bool
    ) -> list[Message]:
        """Do the work of `new_lines` for a line that may be a repeat."""
        is_date = any(map(self._is_date, (history.first, history.thinned_to or history.first)))
        has_ended = history.ended is not None
        # Two runs whose counters start at the same time may well have identical first lines.
        may_start_run = (
            has_ended and message.stamp and time <= history.first and not history.is_replaying
        )
        if (is_date or not may_start_run) and history.matches(message.checksum):
            self._diagnostics.note(_REPEATED, message.stream)
            return []
        history.waiting.append(message)
        # Counters start again with each run, so lying in the thinned range says nothing of them.
        if not is_date or history.thinned_to is None:
            return history.release(has_replayed=False)
        last, outside = history.ended if has_ended else last, history.outside_tail()
        # A line that continues from the stream's last time is new, wherever it is dated.
        continues = message.time is not None and last is not None and time + message.fold >= last
        if continues and history.earlier and last < history.thinned_to:  # The clock has gone back.
            continues = in_order or time > history.thinned_to
        is_in_range = history.first <= time <= history.thinned_to and not continues
        may_wait = (
            is_in_range
            or len(history.waiting) > 1
            or (history.is_replaying and history.is_far_back)
        )
        has_left_range = len({line.time for line in outside} - {None}) >= _OUTSIDE_TIMES
        # A replay would reach a kept checksum within `stride` lines. A history that was migrated
        # from the first state format has none in `earlier`, and so has no such limit.
        is_overdue = len(history.waiting) >= history.stride and bool(history.earlier)
        if may_wait and not (has_left_range or is_overdue):
            self._diagnostics.note(_WAITING, message.stream)
            return []
        return history.release(has_replayed=history.is_replaying and continues and bool(outside))
