"""What `jetsc stream` keeps beside its streams, and the lock on it. See docs/streams.md."""

import base64
import secrets
from array import array
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from filelock import FileLock, Timeout

from jetsc.live.form import Form
from jetsc.live.messages import Message
from jetsc.live.repeats import Seen
from jetsc.live.tracks import Track
from jetsc.storage.files import check_version

NOTES = "jetsc stream"  # the key of the record in `Streams.notes`
VERSION = 2

_UNSAVED = {"samples", "ending", "is_resumed"}


class Cut(NamedTuple):
    """A last line that had no line break: its bytes in hexadecimal, and when it came."""

    text: str
    message: Message
    heard: float


@dataclass
class Session:
    """With an MQTT broker. `receipts` has the checksums of the latest messages, by packet id."""

    client_id: str = field(default_factory=lambda: f"jetsc{secrets.token_hex(8)}")
    topics: list[str] = field(default_factory=list)
    receipts: dict[int, int] = field(default_factory=dict)


@dataclass
class State:
    """All that a restart needs, but for the model's own streams."""

    now: float = 0.0  # the seconds spent listening, over all starts
    outbox: list[Any] = field(default_factory=list)  # rows that have not been written
    is_json: bool = False  # whether those are to be JSON
    every: str | None = None  # the grid
    form: Form = field(default_factory=Form)
    tracks: dict[Any, Track] = field(default_factory=dict)
    seen: dict[Any, Seen] = field(default_factory=dict)
    previous: Any = None  # as `Repeats` has it
    cuts: dict[Any, Cut] = field(default_factory=dict)
    session: Session = field(default_factory=Session)
    last_lines: dict[Any, list[int]] = field(default_factory=dict)  # by version 1's checksums

    def as_record(self) -> dict[str, Any]:
        """As plain JSON. An id may be a number, so what goes by id is a list."""
        tracks = [track for track in self.tracks.values() if not isinstance(track.stream, tuple)]
        seen = _columns(Seen, self.seen.values())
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
        """The inverse of `as_record`."""
        check_version(record["version"], VERSION, "the state")
        session = Session(**record["session"])
        session.receipts = {int(packet): own for packet, own in session.receipts.items()}
        tracks = [Track(**row) for row in _rows(record["tracks"])]
        for track in tracks:
            track.given = {int(channel): time for channel, time in track.given.items()}
            track.held = [*map(Message.restored, track.held)]
        seen = [Seen(**row, is_resumed=True) for row in _rows(record["seen"])]
        for one in seen:
            one.latest, one.earlier = _from_text(one.latest), _from_text(one.earlier)
            one.waiting = [*map(Message.restored, one.waiting)]
        cuts = [Cut(text, Message.restored(message), at) for text, message, at in record["cuts"]]
        restored: dict[str, Any] = {
            "tracks": {track.stream: track for track in tracks},
            "seen": dict(zip(record["seen_ids"], seen, strict=True)),
            "cuts": {cut.message.stream: cut for cut in cuts},
            "session": session,
            "form": Form(**record["form"]),
            "last_lines": dict(record["last_lines"]),
        }
        return cls(**{one.name: record[one.name] for one in fields(cls)} | restored)


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Keep other commands from the state at `path`. The lock ends with the process at latest."""
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        held = FileLock(path.with_name(f"{path.name}.lock")).acquire(blocking=False)
    except Timeout:
        raise ValueError(f"another command is using {path}: give each its own --state") from None
    with held:
        yield


def _columns(kind: Any, records: Collection[Any]) -> dict[str, list[Any]]:
    names = [one.name for one in fields(kind) if one.name not in _UNSAVED]
    return {name: [getattr(record, name) for record in records] for name in names}


def _rows(columns: dict[str, list[Any]]) -> Iterator[dict[str, Any]]:
    return (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))


def _as_text(checksums: "array[int]") -> str:
    return base64.b64encode(np.array(checksums, "<u4").tobytes()).decode()


def _from_text(text: Any) -> "array[int]":
    return array("I", np.frombuffer(base64.b64decode(text), "<u4").astype(np.uint32).tobytes())
