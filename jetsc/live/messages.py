"""What live lines say once they are read, and what must be said about them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

OUTAGE = -math.inf  # On a grid, this value stands for a stated missing one, which is not held.


class Message(NamedTuple):
    """One line of live input."""

    line: int
    stream: str | int
    stamp: str  # the time as written; empty if the line has none
    time: Any  # the same as a number; None if it cannot be read
    channels: Sequence[int] | None  # those that `values` are for; None for a chunk
    values: list[Any]  # numbers, with NaN for missing; for a chunk, a list of whole samples
    ends: bool  # whether the stream ends here
    fold: int = 0  # what to add to a local time if it is in the second pass of a repeated hour
    checksum: int = 0  # of its time, values and end

    @classmethod
    def restored(cls, fields: Sequence[Any]) -> "Message":
        """From its fields as JSON gives them back."""
        message = cls(*fields)
        return message._replace(channels=message.channels and tuple(message.channels))

    @property
    def only_ends(self) -> bool:
        """Whether it is an end with no sample."""
        return self.ends and self.channels is not None and all(map(math.isnan, self.values))


@dataclass
class Remarks:
    """What the user has yet to be told.

    Attributes:
        complaints: about lines, with their numbers. They make the exit status 1.
        warnings: about streams.
        notices: each with the things that it is true of, which may be very many.
    """

    complaints: list[tuple[int, str]] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    notices: dict[str, dict[Any, None]] = field(default_factory=dict)

    def complain(self, line: int, text: str) -> None:
        self.complaints.append((line, text))

    def skip(self, line: int, cause: Any) -> None:
        self.complain(line, f"skipped: {cause}")

    def notice(self, text: str, example: Any) -> None:
        self.notices.setdefault(text, {})[example] = None
