"""Passing over the lines that a source sends again, so that what follows sees each line once.

A line that its id's history may hold waits. If a line that is known by its checksum comes next, the
waiting ones were a replay. If a line comes that the history cannot hold, they were not.
"""

import math
import re
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

from jetsc.io.history import History, checksum
from jetsc.io.messages import MOST_KEPT, Message, Remarks
from jetsc.io.stamps import StampReader

MOST_ENDED = 100_000  # ids whose times are remembered after their end

_REPEATED = "lines that were counted earlier came again, and were passed over"
_KEPT = "the last line has no line break, so it waits in the state for its stream's next"
_WHOLE = re.compile(rb"(\}|true|yes|\r) *$", re.IGNORECASE)  # A line that ends so was not cut.


@dataclass(slots=True)
class _Doubt:
    """An id that may be in a replay.

    Attributes:
        restored: whether it has had no new time since the command restarted.
        held, since: the lines that wait, and when the last of them came.
        proved: whether a former run's last line has come again, and the id's latest has yet to.
        expected: the checksums of the lines that followed the one which came last.
    """

    restored: bool = False
    held: list[Message] = field(default_factory=list)
    since: float = 0.0
    proved: bool = False
    expected: list[int] = field(default_factory=list)


class Replays:
    """Every id's history, and the lines that wait."""

    def __init__(self, stamps: StampReader, remarks: Remarks) -> None:
        self._stamps, self._remarks = stamps, remarks
        self._open: dict[Any, History] = {}
        self._ended: dict[Any, History] = {}  # oldest first
        self._doubts: dict[Any, _Doubt] = {}
        self._cuts: dict[bytes, tuple[Message, float]] = {}  # each with when it came
        self._last: Any = None  # the id of the last line that was counted
        self._behind = False  # whether the input as a whole seems to be in a replay

    def sift(
        self, messages: list[Message], lines: list[bytes], now: float, may_be_cut: bool
    ) -> list[Message]:
        """The messages to count, of those that came in `lines` at the time `now`.

        A line that `may_be_cut` is kept until it comes again, or its stream goes on without it.
        """
        if (starts := tuple(self._cuts)) and (again := [b for b in lines if b.startswith(starts)]):
            self._cuts = {
                start: cut
                for start, cut in self._cuts.items()
                if not any(line.startswith(start) for line in again)
            }
        if may_be_cut and messages and not _is_whole(last := messages[0], lines[0]):
            self._cuts[lines[0]] = last, now
            self._remarks.notice(_KEPT, last.stream)
            return self._count_cuts({last.stream}, below=last.time)
        counted: list[Message] = []
        cut = {message.stream for message, _ in self._cuts.values()}
        for message in messages:
            stream = message.stream
            history, is_wary = self._open.get(stream), stream in self._doubts or stream in cut
            if history and not is_wary and history.extend(message):
                counted.append(message)
                self._behind = False
            elif new := self._judge(message, now):
                if stream in cut and (history or not message.only_ends):
                    counted += self._count_cuts({stream})
                counted += self._count(new)
        self._last = counted[-1].stream if counted else self._last
        return counted

    def give_up(self, streams: Collection[Any], before: float) -> list[Message]:
        """The waiting messages of some streams, and any that came before a time."""
        counted: list[Message] = []
        for stream, doubt in list(self._doubts.items()):
            if doubt.held and (stream in streams or doubt.since <= before):
                counted += self._count(self._release(stream, doubt))
        return counted + self._count_cuts(streams, before=before)

    def end(self, stream: Any) -> None:
        """Close a stream's run."""
        if history := self._open.pop(stream, None):
            history.end()
            self._ended[stream] = history
        if len(self._ended) > 1.1 * MOST_ENDED:
            for oldest in list(self._ended)[:-MOST_ENDED]:
                del self._ended[oldest]
                self._doubts.pop(oldest, None)

    def forget(self, stream: Any) -> None:
        """Keep only a stream's latest times, as the earlier ones will come again on new lines."""
        if history := self._open.get(stream):
            history.own, history.former, history.endings = history.own[-1:], [], []

    def saved(self) -> dict[str, Any]:
        """As plain JSON."""
        return {
            "ids": [[stream, *one.saved()] for stream, one in (self._ended | self._open).items()],
            "doubts": [
                [stream, one.held, one.since, one.proved, one.expected]
                for stream, one in self._doubts.items()
                if one.held or one.proved or one.expected
            ],
            "cuts": [[line.hex(), *cut] for line, cut in self._cuts.items()],
            "last": self._last,
        }

    def restore(self, saved: dict[str, Any]) -> None:
        """Take up what `saved` gave."""
        for stream, *fields in saved["ids"]:
            history = History.restored(*fields)
            (self._open if history.own else self._ended)[stream] = history
            self._doubts[stream] = _Doubt(restored=True)
        for stream, held, *rest in saved["doubts"]:
            self._doubts[stream] = _Doubt(True, list(map(Message.restored, held)), *rest)
        for line, message, since in saved["cuts"]:
            self._cuts[bytes.fromhex(line)] = Message.restored(message), since
        self._last = saved["last"]

    def _count_cuts(
        self, streams: Collection[Any], below: Any = math.inf, before: float = -math.inf
    ) -> list[Message]:
        """Those of some streams with times `below` one, and any that came `before` a time."""
        counted = []
        for line, (message, since) in list(self._cuts.items()):
            if (message.stream in streams and message.time < below) or since <= before:
                counted += self._count(self._judge(*self._cuts.pop(line)))
        return counted

    def _count(self, messages: list[Message]) -> list[Message]:
        for message in messages:
            stream = message.stream
            history = self._open.get(stream) or self._ended.get(stream) or History()
            history.note(message)
            if history.own:
                self._open[stream] = self._ended.pop(stream, history)
            if message.ends:
                self.end(stream)
        return messages

    def _judge(self, message: Message, now: float) -> list[Message]:
        """The messages of its id that a message shows to be new, itself among them."""
        stream, time = message.stream, message.time
        history, doubt = self._open.get(stream) or self._ended.get(stream), self._doubts.get(stream)
        dated = self._stamps.are_dates
        if not history or not (doubt or (dated and history.former)):
            self._behind = False
            return [message]
        doubt, check = doubt or _Doubt(), checksum(message)
        own = time is not None and doubt.restored and history.is_own(time, check)
        former = time is not None and history.is_former(time, check)
        opens = history.is_opening(time, check) and not (doubt.proved or (dated and doubt.restored))
        if doubt.expected[:1] != [check] and time is not None and (opens or not (own or former)):
            self._doubts.pop(stream, None)
            self._behind = False
            return [*self._release(stream, doubt), message]
        self._doubts[stream] = doubt
        if self._is_known(message, check, history, doubt, former):
            self._remarks.notice(_REPEATED, stream)
            self._behind = bool(doubt.proved or doubt.expected or stream != self._last)
            return []
        # While other ids are in a replay, an end that comes first may be the former run's.
        is_stale = message.ends and doubt.restored and self._behind and history.former
        cannot_wait = message.ends or (time is None and not doubt.held)
        if cannot_wait and (doubt.held or not is_stale):
            released = self._release(stream, doubt)
            return [] if dated and former and not own else [*released, message]
        doubt.held.append(message)
        doubt.since, self._behind = now, True
        if len(doubt.held) > 2 * MOST_KEPT and (own or dated):  # They cannot be a new run.
            del doubt.held[:MOST_KEPT]
            self._remarks.notice(_REPEATED, stream)
        return []

    def _is_known(
        self, message: Message, check: int, history: History, doubt: _Doubt, former: bool
    ) -> bool:
        """Whether a line was counted for certain. If so, so were those that wait."""
        latest, timed = history.latest, message.time is not None
        if doubt.expected[:1] == [check]:
            doubt.expected = doubt.expected[1:]
        elif timed and check in latest:
            doubt.expected, doubt.proved = latest[latest.index(check) + 1 :], False
        else:
            doubt.expected = []
            doubt.proved |= former and history.is_ending(check)
            if not doubt.proved:
                return False
        doubt.held = []
        return True

    def _release(self, stream: Any, doubt: _Doubt) -> list[Message]:
        """The lines that waited. Dates do not start again, so old ones open no stream."""
        held, doubt.held = doubt.held, []
        if held and self._stamps.are_dates and stream not in self._open:
            self._remarks.notice(_REPEATED, stream)
            return []
        return held


def _is_whole(message: Message, line: bytes) -> bool:
    """Whether a line with no line break counts at once. With no time, no replay could be told."""
    return message.time is None or message.only_ends or bool(_WHOLE.search(line))
