"""Proof that a line was counted already: a checksum of its time and values.

An id keeps the checksums of its latest lines, and of one in so many of the earlier ones. A line
that is dated among those waits for the next such checksum, which shows a replay or a clock gone
back.
"""

import zlib
from array import array
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from jetsc.live.clock import Clock
from jetsc.live.messages import Message, Remarks

LEAST_LINES = 2048  # An id keeps the checksums of this many lines, and of up to as many again.
MOST_ENDED = 100_000  # ids that are remembered after their end
_MOST_ENDED_LINES = 2**22  # Past so many checksums, the ids that ended first keep only a few.
_FEW_LINES = 16

_REPEATED = "lines that were counted earlier came again, and were passed over"


@dataclass(slots=True)
class Seen:
    """What is remembered of one id's lines.

    Attributes:
        first: the time at which its times began, or for those that are not dates last began.
        latest, earlier: checksums of its latest lines, and of every `stride`th of the `thinned`
            lines before those.
        thinned_to: the time up to which lines were thinned. `next_thinned_to` will follow it.
        ended: the last time of its latest run, if that has ended.
        waiting: lines that are dated among the thinned ones, since the last checksum that matched.
        is_resumed: whether it has had only repeats since the command started.
        is_replaying: whether a checksum has matched since its last new line, and not its latest.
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

    def has(self, checksum: int) -> bool:
        wanted = array("I", [checksum]).tobytes()
        return wanted in self.latest.tobytes() or wanted in self.earlier.tobytes()

    def thin(self, count: int, most: int, last: Any) -> None:
        """Move `latest[:count]` among the `most` earlier ones. `last` is the latest time."""
        older = self.latest[:count]
        del self.latest[:count]
        self.earlier += older[-self.thinned % self.stride :: self.stride]
        self.thinned += len(older)
        while len(self.earlier) > most:
            del self.earlier[1::2]
            self.stride *= 2
        self.thinned_to, self.next_thinned_to = self.next_thinned_to, last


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
        elif not (lines := self._judge(seen, message, time, last)):
            self._was_new = False
            return lines
        self._was_new, seen.is_resumed, seen.is_replaying = True, False, False
        if (count := len(seen.latest)) == self._least or count >= self._most:
            latest = time if last is None else max(time, last)
            seen.thin(self._least * (count > self._least), self._least, latest)
        return lines

    def release(self, seen: Seen) -> list[Message]:
        """Take an id's waiting lines for new."""
        lines, seen.waiting = seen.waiting, []
        seen.latest.extend(line.checksum for line in lines)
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
                elif lines > _MOST_ENDED_LINES:
                    seen.next_thinned_to = seen.ended
                    seen.thin(-_FEW_LINES, _FEW_LINES, seen.ended)

    def _judge(self, seen: Seen, message: Message, time: Any, last: Any) -> list[Message]:
        is_date, has_ended = self._clock.is_date(seen.first), seen.ended is not None
        # Two runs that count from the same time may well begin with the same values.
        opens = has_ended and message.stamp and time <= seen.first and not seen.is_replaying
        if (is_date or not opens) and seen.has(message.checksum):
            seen.waiting, seen.is_replaying = [], message.checksum not in seen.latest[-1:]
            self._remarks.notice(_REPEATED, message.stream)
            return []
        last = seen.ended if has_ended else last
        time += 0 if seen.is_replaying else message.fold
        is_back = last is not None and time < last
        if seen.is_replaying and not is_back:  # The replay stopped short, and its source goes on.
            seen.waiting = []
        seen.waiting.append(message)
        is_thinned = seen.thinned_to is not None and seen.first <= time <= seen.thinned_to
        # An id that is from an older state has only its last checksum to wait for.
        may_match = len(seen.waiting) < seen.stride or not seen.earlier
        return [] if is_date and is_back and is_thinned and may_match else self.release(seen)
