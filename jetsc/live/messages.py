"""The parsed form of a line of live input, and the warnings that processing lines produces."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

# A parsed timestamp is an int or a float, or None where there is none. It is typed as Any because
# whether it can be None depends on the state of its stream, which a type checker cannot follow.
Time: TypeAlias = Any

# On a time grid, a channel keeps its last reading until the next. This value marks a reading that
# equals `--missing`: it clears the channel, whereas NaN (an empty cell) leaves it as it was.
OUTAGE = -math.inf


class Message(NamedTuple):
    """One parsed line. The state saves it as a list, so the order of the fields must not change.

    Attributes:
        line: The line's number in the input, from 1.
        stream: The stream id.
        stamp: The timestamp as written, or "" if the line has none.
        time: The timestamp as a number, or None if it is absent or cannot be parsed.
        channels: The indices of the channels in `values`. None if the line holds a chunk, that is,
            several consecutive samples.
        values: One number for each of `channels`, with NaN for missing. For a chunk, a list of
            samples that each have every channel.
        ends: Whether this line ends its stream's run.
        fold: For a local time in the hour that repeats when daylight saving ends, what to add to
            `time` if it is the second occurrence. Otherwise 0.
        checksum: The CRC-32 of the time, channels, values and end flag, which identifies repeats.
    """

    line: int
    stream: Hashable
    stamp: str
    time: Time
    channels: Sequence[int] | None
    values: list[Any]
    ends: bool
    fold: int = 0
    checksum: int = 0

    @classmethod
    def from_json(cls, fields: Sequence[Any]) -> "Message":
        """Rebuild a saved message, whose tuple of channels JSON has turned into a list."""
        message = cls(*fields)
        return message._replace(channels=message.channels and tuple(message.channels))

    @property
    def only_ends(self) -> bool:
        """Whether the line ends its run and carries no reading."""
        return self.ends and self.channels is not None and all(map(math.isnan, self.values))


@dataclass
class Diagnostics:
    """Warnings and notes that have not yet been shown to the user.

    Attributes:
        line_warnings: (line number, text) pairs. Any of these makes the exit status 1.
        warnings: Warnings that are not about one line, such as that a stream is idle.
        notes: For each note's text, an ordered set of what it applies to, such as stream ids.
            Notes are grouped because one may apply to thousands of streams.
    """

    line_warnings: list[tuple[int, str]] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    notes: dict[str, dict[Hashable, None]] = field(default_factory=dict)

    def warn_line(self, line: int, text: str) -> None:
        self.line_warnings.append((line, text))

    def skip(self, line: int, cause: str | Exception) -> None:
        """Warn that a line was skipped."""
        self.warn_line(line, f"skipped: {cause}")

    def note(self, text: str, subject: Hashable) -> None:
        self.notes.setdefault(text, {})[subject] = None
