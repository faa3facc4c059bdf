"""The state that `jetsc stream` saves for a restart, and the lock that guards its file.

The model's streams save their own arrays. Everything else is a `State`, which is stored as JSON in
the notes of the same file, so that the two always agree. docs/streams.md describes the format.
"""

import base64
import secrets
from array import array
from collections.abc import Collection, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from filelock import FileLock, Timeout

from jetsc.live.input_format import InputFormat
from jetsc.live.messages import Message, Time
from jetsc.live.repeats import History
from jetsc.live.tracks import Track
from jetsc.storage.files import check_version

NOTES_KEY = "jetsc stream"  # the key of the record in `Streams.notes`
VERSION = 2

Row = Sequence[Any]  # the cells of one output row, of which the first is the stream id

_UNSAVED = {"samples", "ending", "is_resumed"}


class PartialLine(NamedTuple):
    """A last line that had no line break, and so may have been cut short. It is saved as a list.

    Attributes:
        text: The line's bytes in hexadecimal, to recognise the whole line if it is sent again.
        message: The line as parsed, which counts if the whole line never comes.
        arrived: The value of `State.now` when it arrived.
    """

    text: str
    message: Message
    arrived: float


@dataclass
class Session:
    """The client's side of a persistent MQTT session.

    Attributes:
        client_id: The name by which the broker knows the session.
        topics: The topic filters that the session is subscribed to.
        receipts: The checksums of the latest messages by packet id, to recognise redeliveries.
    """

    client_id: str = field(default_factory=lambda: f"jetsc{secrets.token_hex(8)}")
    topics: list[str] = field(default_factory=list)
    receipts: dict[int, int] = field(default_factory=dict)


@dataclass
class State:
    """All that a restart needs besides the model's streams. The field names are saved keys.

    Attributes:
        now: The seconds spent waiting for and processing input, summed over all restarts.
        outbox: The output rows that have not yet been written.
        is_json: Whether those rows are to be written as JSON, or else as CSV.
        every: The step of the time grid, or None if there is no grid.
        form: What has been inferred about the input's format.
        tracks: The open run of each stream id.
        seen: The history of each stream id, by which repeated lines are recognised.
        previous: The time and checksum of the last line, as `RepeatFilter.previous`.
        cuts: For each stream id, any last line that had no line break.
        session: The MQTT session.
        last_lines: For ids migrated from the first state format, its checksums of their last lines.
    """

    now: float = 0.0
    outbox: list[Row] = field(default_factory=list)
    is_json: bool = False
    every: str | None = None
    form: InputFormat = field(default_factory=InputFormat)
    tracks: dict[Hashable, Track] = field(default_factory=dict)
    seen: dict[Hashable, History] = field(default_factory=dict)
    previous: tuple[Time, int] | None = None
    cuts: dict[Hashable, PartialLine] = field(default_factory=dict)
    session: Session = field(default_factory=Session)
    last_lines: dict[Hashable, list[int]] = field(default_factory=dict)

    def as_record(self) -> dict[str, Any]:
        """Return the state as plain JSON.

        An id may be a number, which a JSON key cannot be, so dictionaries by id become lists.
        """
        # Tuple ids come only from streams that Python code saved. No line can name them.
        tracks = [track for track in self.tracks.values() if not isinstance(track.stream, tuple)]
        seen = _columns(History, self.seen.values())
        return vars(self) | {
            "version": VERSION,
            "tracks": _columns(Track, tracks),
            "seen": seen | {name: [*map(_as_text, seen[name])] for name in ("latest", "earlier")},
            "seen_ids": list(self.seen),
            "cuts": list(self.cuts.values()),
            "form": asdict(self.form),
            "session": vars(self.session).copy(),
            "last_lines": list(self.last_lines.items()),
        }

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> "State":
        """Rebuild the state from the result of `as_record`."""
        check_version(record["version"], VERSION, "the state")
        session = Session(**record["session"])
        session.receipts = {int(packet): crc for packet, crc in session.receipts.items()}
        tracks = [Track(**row) for row in _rows(record["tracks"])]
        for track in tracks:
            track.given = {int(channel): time for channel, time in track.given.items()}
            track.held = [*map(Message.from_json, track.held)]
        seen = [History(**row, is_resumed=True) for row in _rows(record["seen"])]
        for history in seen:
            history.latest = _from_text(history.latest)
            history.earlier = _from_text(history.earlier)
            history.waiting = [*map(Message.from_json, history.waiting)]
        cuts = [
            PartialLine(text, Message.from_json(message), at)
            for text, message, at in record["cuts"]
        ]
        restored: dict[str, Any] = {
            "tracks": {track.stream: track for track in tracks},
            "seen": dict(zip(record["seen_ids"], seen, strict=True)),
            "cuts": {cut.message.stream: cut for cut in cuts},
            "session": session,
            "form": InputFormat(**record["form"]),
            "last_lines": dict(record["last_lines"]),
        }
        return cls(**{key.name: record[key.name] for key in fields(cls)} | restored)


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Lock the state file at `path` against other processes. A crash releases the lock too."""
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(path.with_name(f"{path.name}.lock")).acquire(blocking=False)
    except Timeout:
        raise ValueError(f"another command is using {path}: give each its own --state") from None
    with lock:
        yield


def _columns(
    kind: type[Track | History], records: Collection[Track | History]
) -> dict[str, list[Any]]:
    """Turn instances of the dataclass `kind` into a list for each saved field."""
    names = [key.name for key in fields(kind) if key.name not in _UNSAVED]
    return {name: [getattr(record, name) for record in records] for name in names}


def _rows(columns: dict[str, list[Any]]) -> Iterator[dict[str, Any]]:
    return (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))


def _as_text(checksums: "array[int]") -> str:
    """Encode checksums as little-endian 32-bit integers in Base64."""
    return base64.b64encode(np.array(checksums, "<u4").tobytes()).decode()


def _from_text(text: Any) -> "array[int]":
    return array("I", np.frombuffer(base64.b64decode(text), "<u4").astype(np.uint32).tobytes())
