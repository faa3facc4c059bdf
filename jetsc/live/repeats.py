"""Proof that a line was counted already: a checksum of its time and values.

An id keeps the checksums of its latest lines, and of one in so many of the earlier ones. A line
that is dated among those waits for the next such checksum, which shows a replay or a clock gone
back.
"""

import zlib
from array import array
from dataclasses import dataclass, field
from functools import partial
from itertools import dropwhile, takewhile
from typing import Any

from jetsc.live.clock import Clock
from jetsc.live.messages import Message, Remarks

LEAST_LINES = 2048  # An id keeps the checksums of this many lines, and of up to as many again.
MOST_ENDED = 100_000  # ids that are remembered after their end
_MOST_ENDED_LINES = 2**22  # Past so many checksums, the ids that ended first keep only a few.
_FEW_LINES = 16
_STRAY_TIMES = 3  # in a row, that show lines to have left the thinned ones; fewer may be false

_REPEATED = "lines that were counted earlier came again, and were passed over"
_WAITING = "lines with earlier dates wait for a checksum to show whether they are repeats"


@dataclass(slots=True)
class Seen:
    """What is remembered of one id's lines.

    Attributes:
        first: the time at which its times began, or for those that are not dates last began.
        latest, earlier: checksums of its latest lines, and of every `stride`th of the `thinned`
            lines before those.
        thinned_to: a time that no thinned line is after. `next_thinned_to` will follow it.
        ended: the last time of its latest run, if that has ended.
        waiting: lines that may be thinned ones, since the last checksum that matched.
        is_resumed: whether it has had only repeats since the command started.
        is_replaying: whether a checksum has matched since its last new line, and not its latest.
        is_far_back: whether that was an earlier one.
    """

    first: Any
    latest: "array[int]" = field(default_factory=partial(array, "I"))
    earlier: "array[int]" = field(default_factory=partial(array, "I"))
    stride: int = 1
    thinned: int = 0
    thinned_to: Any = None
    next_thinned_to: Any = None
    ended: Any = None
    waiting: list[Message] = field(default_factory=list)
    is_resumed: bool = False
    is_replaying: bool = False
    is_far_back: bool = False

    def matches(self, checksum: int) -> bool:
        """Whether a checksum is kept. If so, the lines that waited for it were repeats too."""
        wanted = array("I", [checksum]).tobytes()
        is_latest = wanted in self.latest.tobytes()
        if not (is_latest or wanted in self.earlier.tobytes()):
            return False
        self.waiting, self.is_far_back = [], not is_latest
        self.is_replaying = checksum not in self.latest[-1:]
        return True

    def strays(self) -> list[Message]:
        """The waiting lines after the last that is dated among the thinned ones."""

        def is_stray(line: Message) -> bool:
            return line.time is None or not self.first <= line.time <= self.thinned_to

        return [*takewhile(is_stray, reversed(self.waiting))][::-1]

    def release(self, has_replayed: bool) -> list[Message]:
        """Take the waiting lines for new; or if a replay has stopped short, those after it."""
        lines = self.waiting
        if has_replayed:
            lines = [*dropwhile(lambda line: line.time is None, self.strays())]
        self.latest.extend(line.checksum for line in lines)
        self.waiting = []
        return lines

    def thin(self, count: int, most: int, last: Any) -> None:
        """Move `latest[:count]` among the `most` earlier ones. `last` is the latest time."""
        older = self.latest[:count]
        del self.latest[:count]
        self.earlier += older[-self.thinned % self.stride :: self.stride]
        self.thinned += len(older)
        while len(self.earlier) > most:
            del self.earlier[1::2]
            self.stride *= 2
        self.thinned_to = self.next_thinned_to if older else self.thinned_to
        self.next_thinned_to = max(self.next_thinned_to or last, last)  # A clock may go back.


class Repeats:
    """What was `seen` of every open id, and of those that ended last, in that order."""

    def __init__(self, seen: dict[Any, Seen], clock: Clock, remarks: Remarks, lines: int) -> None:
        self.seen, self._clock, self._remarks, self._least = seen, clock, remarks, lines
        self.previous: Any = None  # the time and checksum of the input's last line
        self._most, self._was_new, self._ends = 2 * lines, True, 0

    def new_lines(self, message: Message, last: Any, in_order: bool) -> list[Message]:
        """Judge a line. If it is new, return it after any that it shows to be new too.

        `last` is the latest time of its id's open run. Outside a replay, a line that is `in_order`
        after that is new, even if an earlier run had the same.
        """
        time, seen, checksum = message.time, self.seen.get(message.stream), message.checksum
        if time is None:  # Such a line, as an end may be, is known by the one before it.
            if not (seen and self.previous):
                return [message]
            (time, before), in_doubt = self.previous, not self._was_new
            checksum = zlib.crc32(before.to_bytes(4), checksum)
            message = message._replace(checksum=checksum)
        elif seen:
            may_be_last = seen.is_resumed and last in (time, time + message.fold)
            in_doubt = not in_order or seen.is_replaying or may_be_last
        else:
            seen, in_doubt = self.seen.setdefault(message.stream, Seen(time)), False
        self.previous = time, checksum
        if not (in_doubt or seen.waiting):
            lines = [message]
            seen.latest.append(checksum)
        elif not (lines := self._judge(seen, message, time, last, in_order)):
            self._was_new = False
            return lines
        self._was_new, seen.is_resumed, seen.is_replaying = True, False, False
        if (count := len(seen.latest)) == self._least or count >= self._most:
            latest = time if last is None else max(time, last)
            seen.thin(self._least * (count > self._least), self._least, latest)
        return lines

    def is_before_end(self, message: Message) -> bool:
        """Whether a line is dated before the end of its id's last run, and no other has begun."""
        seen = self.seen.get(message.stream)
        if message.time is None or not seen or seen.ended is None:
            return False
        return message.time + message.fold < seen.ended and self._clock.is_date(seen.first)

    def begin(self, stream: Any, first: Any) -> None:
        """Note that a run begins, at the time `first` if it has one."""
        if (seen := self.seen.get(stream)) and seen.ended is not None:
            if first is not None and first < seen.ended:
                seen.first = min(first, seen.first) if self._clock.is_date(first) else first
            seen.ended = None

    def end(self, stream: Any, last: Any) -> None:
        """Note that a run has ended at the time `last`, and keep the memory within its bounds."""
        if seen := self.seen.pop(stream, None):
            seen.ended = next(time for time in (last, seen.ended, seen.first) if time is not None)
            seen.next_thinned_to = max(seen.next_thinned_to or seen.ended, seen.ended)
            self.seen[stream] = seen
            self._ends += 1
        if self._ends > max(len(self.seen) // 10, 100):
            self._forget_oldest()

    def _forget_oldest(self) -> None:
        self._ends = ids = lines = 0
        for stream, seen in reversed(list(self.seen.items())):
            if seen.ended is not None and not seen.waiting:
                ids, lines = ids + 1, lines + len(seen.earlier) + len(seen.latest)
                if ids > MOST_ENDED:
                    del self.seen[stream]
                elif lines > _MOST_ENDED_LINES and len(seen.latest) > _FEW_LINES:
                    seen.thin(-_FEW_LINES, _FEW_LINES, seen.ended)

    def _judge(
        self, seen: Seen, message: Message, time: Any, last: Any, in_order: bool
    ) -> list[Message]:
        is_date = any(map(self._clock.is_date, (seen.first, seen.thinned_to or seen.first)))
        has_ended = seen.ended is not None
        # Two runs that count from the same time may well begin with the same values.
        opens = has_ended and message.stamp and time <= seen.first and not seen.is_replaying
        if (is_date or not opens) and seen.matches(message.checksum):
            self._remarks.notice(_REPEATED, message.stream)
            return []
        seen.waiting.append(message)
        if not is_date or seen.thinned_to is None:  # Counts start again, and may match by chance.
            return seen.release(has_replayed=False)
        last, strays = seen.ended if has_ended else last, seen.strays()
        goes_on = message.time is not None and last is not None and time + message.fold >= last
        if goes_on and seen.earlier and last < seen.thinned_to:  # The clock has gone back.
            goes_on = in_order or time > seen.thinned_to
        is_old = seen.first <= time <= seen.thinned_to and not goes_on
        may_wait = is_old or len(seen.waiting) > 1 or (seen.is_replaying and seen.is_far_back)
        has_left = len({line.time for line in strays} - {None}) >= _STRAY_TIMES
        # An id that is from an older state has only its last checksum to wait for.
        is_overdue = len(seen.waiting) >= seen.stride and bool(seen.earlier)
        if may_wait and not (has_left or is_overdue):
            self._remarks.notice(_WAITING, message.stream)
            return []
        return seen.release(has_replayed=seen.is_replaying and goes_on and bool(strays))
