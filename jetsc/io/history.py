"""What is remembered of one id's lines, in bounded room, so that a line sent again can be told.

Evenly rising times make a span. Any other time, such as a wild one, starts a span of its own, so it
says nothing about the times around it. A span keeps the lines at its last time, as more may follow.
"""

import zlib
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from statistics import median_low
from typing import Any

from jetsc.io.messages import LEAP, MOST_KEPT, Message

_MOST_RUNS = 100  # whose last lines are remembered
_SPANS = 8  # that are kept of each kind: recent, behind the present, and ahead of it


@dataclass(slots=True)
class Span:
    """Times from `first` to `last`, and the lines since `last`: messages or their checksums."""

    first: Any
    last: Any
    lines: list[Any]

    @property
    def checksums(self) -> list[int]:
        self.lines = [line if type(line) is int else checksum(line) for line in self.lines]
        return self.lines

    def may_hold(self, time: Any, check: int) -> bool:
        """Whether a line at `time` with this checksum may be one of the span's."""
        return self.first <= time < self.last or (time == self.last and check in self.checksums)


@dataclass(slots=True)
class History:
    """An id's lines.

    Attributes:
        own, former: the spans of its open run, and of the runs that led up to that. In each list
            the first span is the first time alone, and the last has the latest line.
        endings: the checksums of each recent former run's last two lines: one may be a bare end.
        gap, is_steady: from the time before to the latest, and whether the gap before was alike.
    """

    own: list[Span] = field(default_factory=list)
    former: list[Span] = field(default_factory=list)
    endings: list[list[int]] = field(default_factory=list)
    gap: float = 0
    is_steady: bool = False

    @classmethod
    def restored(cls, own: list[Any], former: list[Any], *rest: Any) -> "History":
        """From what `saved` gave."""
        return cls([Span(*span) for span in own], [Span(*span) for span in former], *rest)

    def saved(self) -> list[Any]:
        """As plain JSON."""
        spans = ([[s.first, s.last, s.checksums] for s in part] for part in (self.own, self.former))
        return [*spans, self.endings, self.gap, self.is_steady]

    @property
    def latest(self) -> list[int]:
        """The checksums of the lines since the latest time."""
        return (self.own or self.former)[-1].checksums

    def extend(self, message: Message) -> bool:
        """Note a line if it goes on at the pace of those before, as most do."""
        if not self.is_steady or message.time is None or message.ends:
            return False
        span = self.own[-1]
        if not _is_like(gap := message.time - span.last, self.gap):
            return False
        span.last, span.lines, self.gap = message.time, [message], gap
        return True

    def note(self, message: Message) -> None:
        """Note any line that is counted."""
        time, own = message.time, self.own
        if time is None or (own and time == own[-1].last):
            for span in (own or self.former * message.ends)[-1:]:
                span.lines += [message] * (len(span.lines) < MOST_KEPT)
        elif not self.extend(message):
            gap = time - own[-1].last if own else 0
            self.gap, self.is_steady = gap, _is_like(gap, self.gap)
            self.own = _few([*own, Span(time, time, [message])])

    def end(self) -> None:
        """Close the open run. If it began its times anew, those before it are forgotten."""
        if self.own:
            if self.began_anew:
                self.former, self.endings = [], []
            self.endings = [*self.endings[-_MOST_RUNS:], self.own[-1].checksums[-2:]]
            spans = [Span(span.first, span.last, span.checksums) for span in self.own]
            self.own, self.former, self.is_steady = [], _few(self.former + spans), False

    @property
    def began_anew(self) -> bool:
        """Whether the open run is among the former ones' times. One wild time does not show it."""
        if len(self.own) == 1:
            return any(span.first <= self.own[0].last < span.last for span in self.former)
        return bool(self.own) and all(
            any(span.first <= own.last <= span.last for span in self.former) for own in self.own
        )

    def is_own(self, time: Any, check: int) -> bool:
        """Whether a line may be one of the open run's."""
        return any(span.may_hold(time, check) for span in self.own)

    def is_former(self, time: Any, check: int) -> bool:
        """Whether a line may be one of the former runs'."""
        return any(span.may_hold(time, check) for span in self.former) and not self.began_anew

    def is_ending(self, check: int) -> bool:
        """Whether a line ended a former run. Past so many runs, any of theirs is taken to have."""
        return len(self.endings) > _MOST_RUNS or any(check in lasts for lasts in self.endings)

    def is_opening(self, time: Any, check: int) -> bool:
        """Whether a line starts a run where the former ones started, and not inside that time."""
        first = self.former[0] if self.former and not self.own else None
        return bool(first and time == first.last and check not in first.checksums[1:])


def checksum(message: Message) -> int:
    """What tells a line from the others of its id."""
    channels = message.channels and list(message.channels)
    return zlib.crc32(ascii((message.stamp, channels, message.values, message.ends)).encode())


def _is_like(gap: float, before: float) -> bool:
    return 0 < before <= gap * LEAP and gap <= before * LEAP


def _few(spans: list[Span]) -> list[Span]:
    """Join old spans across their smallest gaps. Those ahead are wild, and stay apart."""
    if len(spans) <= 4 * _SPANS:
        return spans
    old, recent = sorted(spans[1:-_SPANS], key=lambda span: span.first), spans[-_SPANS:]
    present = median_low(span.last for span in recent)
    behind = [span for span in old if span.first <= present]
    reach = list(accumulate((span.last for span in behind), max))
    widest = sorted(range(1, len(behind)), key=lambda i: reach[i - 1] - behind[i].first)[:_SPANS]
    joined = []
    for start, stop in pairwise([0, *sorted(widest), len(behind)] if behind else []):
        last = max(span.last for span in behind[start:stop])
        lines = [line for span in behind[start:stop] if span.last == last for line in span.lines]
        joined.append(Span(behind[start].first, last, lines[-MOST_KEPT:]))
    return [spans[0], *joined, *old[len(behind) :][:_SPANS], *recent]
