"""Migrating the command's first record, which had no version and is in streams of format 2.

It knew each id's lines by spans of time, and by checksums of the last line or lines of each span.
"""

import math
import zlib
from typing import Any

from jetsc.live.clock import Clock
from jetsc.live.messages import OUTAGE, Message
from jetsc.live.state import State

_ORDERS = {True: "%d/%m/%Y", False: "%m/%d/%Y", None: None}


def upgrade(old: dict[str, Any]) -> tuple[dict[str, Any], list[Message]]:
    """The same record in the present version, and the lines that waited to be judged."""
    tracks, replays = dict(old["tracks"]), old["replays"]
    tracks["held"] = tracks.pop("doubted")
    del tracks["wild"], tracks["early"]
    seen, last_lines = [], []
    for stream, own, former, *_ in replays["ids"]:
        spans, first = former + own, min(span[0] for span in former + own)
        last = spans[-1][1]
        seen.append([stream, first, "", last, last, None if own else spans[-1][:2]])
        last_lines.append([stream, spans[-1][2]])
    name, stamp = old["clock"]
    unread = [Message.restored(line) for _, held, *_ in replays["doubts"] for line in held]
    record = State().as_record() | {
        **{key: old[key] for key in ("now", "outbox", "every", "usual")},
        "is_json": old["json"],
        "example": {
            "stamp": stamp,
            "name": name,
            "time_format": _ORDERS[old["shown"]["day_first"]],
        },
        "decimal": old["shown"]["decimal"],
        "tracks": tracks,
        "seen": seen,
        "cuts": replays["cuts"],
        "last_lines": last_lines,
    }
    return record, unread


def after_last_lines(messages: list[Message], state: State, clock: Clock) -> list[Message]:
    """Less each id's messages up to the last that the old record had counted, if that is here."""
    counted = {}
    for message in messages:
        if message.time is None or (stream := message.stream) not in state.last_lines:
            continue
        seen = state.seen.get(stream)
        opens = seen and seen.ended and message.time == seen.first and not clock.is_date(seen.first)
        if opens or not (seen and seen.is_resumed):
            del state.last_lines[stream]
        elif _checksum(message) in state.last_lines[stream]:
            counted[stream] = message.line
    return [message for message in messages if message.line > counted.get(message.stream, 0)]


def _checksum(message: Message) -> int:
    channels = message.channels and list(message.channels)
    values = [math.nan if value == OUTAGE else value for value in message.values]
    return zlib.crc32(ascii((message.stamp, channels, values, message.ends)).encode())
