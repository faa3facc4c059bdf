"""Proof that a line was counted already: a checksum of its time and values, or else its date."""

import zlib
from array import array
from dataclasses import dataclass, field
from typing import Any

from jetsc.live.clock import Clock
from jetsc.live.messages import Message

LEAST_LINES = 2048  # An id keeps the checksums of this many lines, and of up to as many again.
MOST_ENDED = 100_000  # ids that are remembered after their end
_MOST_ENDED_LINES = 2**22  # Past so many checksums, the ids that ended first keep only a few.
_FEW_LINES = 16


@dataclass(slots=True)
class Seen:
    """What is remembered of one id's lines.

    Attributes:
        first: the time at which its times last began.
        checksums: of its first line, and of its latest.
        forgotten: the time up to which checksums were dropped. `next_forgotten` will follow it.
        ended: if its latest run has ended, the first and last of the times that led up to that.
        is_resumed: whether it has had only repeats since the command started.
        is_replaying: whether its last line was a repeat, and not of its latest.
    """

    first: Any
    checksums: "array[int]" = field(default_factory=lambda: array("I"))
    forgotten: Any = None
    next_forgotten: Any = None
    ended: tuple[Any, Any] | None = None
    is_resumed: bool = False
    is_replaying: bool = False

    def has(self, checksum: int) -> bool:
        return array("I", [checksum]).tobytes() in self.checksums.tobytes()


class Repeats:
    """What was `seen` of every open id, and of those that ended last, in that order."""

    def __init__(self, seen: dict[Any, Seen], clock: Clock, least_lines: int) -> None:
        self.seen, self._clock, self._least, self._ends = seen, clock, least_lines, 0
        self.previous: Any = None  # the time and checksum of the input's last line
        self._was_repeat = False

    def is_repeat(self, message: Message, last: Any, in_order: bool) -> bool:
        """Judge a line, and remember it if it is new.

        `last` is the latest time of its id's open run. Outside a replay, a line that is `in_order`
        after that is new, even if an earlier run had the same.
        """
        time, seen, checksum = message.time, self.seen.get(message.stream), message.checksum
        if time is None:  # Such a line, as an end may be, is known by the one before it.
            if not (seen and self.previous):
                return False
            (time, before), in_doubt = self.previous, self._was_repeat
            checksum = zlib.crc32(before.to_bytes(4), checksum)
        elif seen:
            may_be_last = seen.is_resumed and last in (time, time + message.fold)
            in_doubt = not in_order or seen.is_replaying or may_be_last
        else:
            seen, in_doubt = self.seen.setdefault(message.stream, Seen(time)), False
        repeats = in_doubt and self._is_proved(seen, message, time, checksum, last)
        self.previous, self._was_repeat = (time, checksum), repeats
        if repeats:
            seen.is_replaying = checksum not in seen.checksums[-1:]
            return True
        if self._least < len(seen.checksums) and len(seen.checksums) % self._least == 1:
            del seen.checksums[1 : -self._least]
            seen.forgotten, seen.next_forgotten = seen.next_forgotten, last
        seen.checksums.append(checksum)
        seen.is_resumed = seen.is_replaying = False
        return False

    def is_inside_ended_run(self, message: Message) -> bool:
        """Whether a line is dated within its id's last run. Dates do not start again."""
        if message.time is None or not (seen := self.seen.get(message.stream)) or not seen.ended:
            return False
        first, last = seen.ended
        return first <= message.time < last - message.fold and self._clock.is_date(seen.first)

    def begin(self, stream: Any, first: Any) -> None:
        """Note that a run begins, at the time `first` if it has one."""
        if (seen := self.seen.get(stream)) and seen.ended:
            if first is not None and first < seen.ended[1]:
                seen.first = first
            seen.ended = None

    def end(self, stream: Any, first: Any, last: Any) -> None:
        """Note that a run with these times has ended, and keep the memory within its bounds."""
        if seen := self.seen.pop(stream, None):
            seen.ended = (seen.first,) * 2 if last is None else (first, last)
            self.seen[stream] = seen
            self._ends += 1
        if self._ends > max(len(self.seen) // 10, 100):
            self._forget_oldest()

    def _forget_oldest(self) -> None:
        self._ends = ids = lines = 0
        for stream, seen in reversed(list(self.seen.items())):
            if seen.ended:
                ids, lines = ids + 1, lines + len(seen.checksums)
                if ids > MOST_ENDED:
                    del self.seen[stream]
                elif lines > _MOST_ENDED_LINES:
                    del seen.checksums[1:-_FEW_LINES]
                    seen.forgotten = seen.next_forgotten = seen.ended[1]

    def _is_proved(self, seen: Seen, message: Message, time: Any, checksum: int, last: Any) -> bool:
        if not self._clock.is_date(seen.first):
            # Two runs that count from the same time may well begin with the same values.
            opens = seen.ended and message.stamp and time <= seen.first and not seen.is_replaying
            return not opens and seen.has(checksum)
        last = seen.ended[1] if seen.ended else last
        # Outside a replay, or where checksums are kept, an old date may be a clock's doing.
        may_replay = (seen.is_resumed or seen.is_replaying) and None not in (seen.forgotten, last)
        time += 0 if seen.is_replaying else message.fold
        is_old = may_replay and seen.first <= time <= seen.forgotten and time < last
        return is_old or seen.has(checksum)
