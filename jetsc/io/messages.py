"""What live lines say once they are read, and what must be said about them."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

LEAP = 10  # A gap is in doubt if it is this many times those that a stream has shown.
MOST_KEPT = 1000  # of a stream's doubted lines, and of its wild times


class Message(NamedTuple):
    """One line of live input."""

    line: int
    stream: str | int
    stamp: str  # the time as written; empty if the line has none
    time: Any  # the same as a number; None if it cannot be put in order
    channels: Sequence[int] | None  # those that `values` are for; None for a chunk
    values: list[Any]  # numbers, with NaN for missing; for a chunk, a list of whole samples
    ends: bool  # whether the stream ends here

    @classmethod
    def restored(cls, fields: Sequence[Any]) -> "Message":
        """From its fields as JSON gives them back."""
        message = cls(*fields)
        return message._replace(channels=message.channels and tuple(message.channels))

    @property
    def only_ends(self) -> bool:
        """Whether it is an end with no sample."""
        return self.ends and self.channels is not None and all(map(math.isnan, self.values))


class Remarks:
    """What the user has yet to be told."""

    def __init__(self) -> None:
        self.complaints: list[tuple[int, str]] = []  # about bad lines, by their numbers
        self.notices: dict[str, dict[Any, None]] = {}  # each with the things that it is true of

    def complain(self, line: int, text: str) -> None:
        self.complaints.append((line, text))

    def notice(self, text: str, example: Any) -> None:
        """Record something that is no fault of a line, and may be true of very many."""
        self.notices.setdefault(text, {})[example] = None
