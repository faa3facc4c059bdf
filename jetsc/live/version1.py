"""Migrating the command's first record, which had no version and is in streams of format 2.

It knew each id's lines by spans of time, and by checksums of the last line or lines of each span.
"""

import math
import zlib
from typing import Any

from jetsc.live.clock import Clock
from jetsc.live.form import Form
from jetsc.live.messages import OUTAGE, Message
from jetsc.live.repeats import Seen
from jetsc.live.state import State

_ORDERS = {True: "%d/%m/%Y", False: "%m/%d/%Y", None: None}


def upgrade(old: dict[str, Any]) -> tuple[State, list[Message]]:
    """The state that a record holds, and the lines that waited to be judged."""
    tracks, replays, shown = dict(old["tracks"]), old["replays"], old["shown"]
    tracks["held"] = tracks.pop("doubted")
    del tracks["wild"], tracks["early"]
    kept = {key: old[key] for key in ("now", "every")}
    # A monitor's rows had 7 cells, and have since gained one for the channels.
    kept["outbox"] = [[*row, ""] if len(row) == 7 else row for row in old["outbox"]]
    renamed = {"is_json": old["json"], "tracks": tracks, "cuts": replays["cuts"]}
    state, (name, stamp) = State.from_record(State().as_record() | kept | renamed), old["clock"]
    state.form = Form(shown["decimal"], {}, old["usual"], stamp, name, _ORDERS[shown["day_first"]])
    for stream, own, former, *_ in replays["ids"]:
        _, last, state.last_lines[stream], *_ = (spans := former + own)[-1]
        state.seen[stream] = seen = Seen(min(span[0] for span in spans), is_resumed=True)
        seen.thinned_to = seen.next_thinned_to = last
        seen.ended = None if own else last
    return state, [Message.restored(line) for _, held, *_ in replays["doubts"] for line in held]


def after_last_lines(messages: list[Message], state: State, clock: Clock) -> list[Message]:
    """Less each id's messages up to the last that the old record had counted, if that is here."""
    counted = {}
    for message in messages:
        if message.time is None or (stream := message.stream) not in state.last_lines:
            continue
        seen = state.seen.get(stream)
        if not (seen and seen.is_resumed) or (
            seen.ended is not None and message.time == seen.first and not clock.is_date(seen.first)
        ):
            del state.last_lines[stream]
        elif _checksum(message) in state.last_lines[stream]:
            counted[stream], seen.waiting = message.line, []
    return [message for message in messages if message.line > counted.get(message.stream, 0)]


def _checksum(message: Message) -> int:
    channels = message.channels and list(message.channels)
    values = [math.nan if value == OUTAGE else value for value in message.values]
    return zlib.crc32(ascii((message.stamp, channels, values, message.ends)).encode())
