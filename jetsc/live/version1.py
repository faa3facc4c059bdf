"""Migrates the first format of the `jetsc stream` state, which jetsc 0.2 wrote.

That record has no version number. It remembers each id's lines only as spans of time, each with
the checksums of its last lines. So a replay can be recognised only when it reaches one of those.
"""

import math
import zlib
from typing import Any

from jetsc.live.input_format import InputFormat
from jetsc.live.messages import OUTAGE, Message
from jetsc.live.repeats import History
from jetsc.live.state import State
from jetsc.live.timestamps import TimeParser

_DAY_FIRST_FORMATS = {True: "%d/%m/%Y", False: "%m/%d/%Y", None: None}


def upgrade(old: dict[str, Any]) -> tuple[State, list[Message]]:
    """Return the state that an old record holds, and the lines that it had not yet processed."""
    tracks, replays, shown = dict(old["tracks"]), old["replays"], old["shown"]
    tracks["held"] = tracks.pop("doubted")
    del tracks["wild"], tracks["early"]
    kept = {key: old[key] for key in ("now", "every")}
    # A monitor's rows had 7 cells in this format. They now have an eighth, for the channels.
    kept["outbox"] = [[*row, ""] if len(row) == 7 else row for row in old["outbox"]]
    renamed = {"is_json": old["json"], "tracks": tracks, "cuts": replays["cuts"]}
    state, (name, stamp) = State.from_record(State().as_record() | kept | renamed), old["clock"]
    state.form = InputFormat(
        shown["decimal"], {}, old["usual"], stamp, name, _DAY_FIRST_FORMATS[shown["day_first"]]
    )
    # Each id has the spans of its open run and of its ended runs: (first, last, checksums, ...).
    for stream, current, former, *_ in replays["ids"]:
        _, last, state.last_lines[stream], *_ = (spans := former + current)[-1]
        state.seen[stream] = history = History(min(span[0] for span in spans), is_resumed=True)
        history.thinned_to = history.next_thinned_to = last
        history.ended = None if current else last
    return state, [Message.from_json(line) for _, held, *_ in replays["doubts"] for line in held]


def after_last_lines(
    messages: list[Message], state: State, time_parser: TimeParser
) -> list[Message]:
    """Drop each id's messages up to the last line that the old record had counted, if it is here.

    An id's old checksums are discarded once it has a new line, or its counter starts a new run.
    """
    counted = {}
    for message in messages:
        if message.time is None or (stream := message.stream) not in state.last_lines:
            continue
        history = state.seen.get(stream)
        if not (history and history.is_resumed) or (
            history.ended is not None
            and message.time == history.first
            and not time_parser.is_date(history.first)
        ):
            del state.last_lines[stream]
        elif _checksum(message) in state.last_lines[stream]:
            counted[stream], history.waiting = message.line, []
    return [message for message in messages if message.line > counted.get(message.stream, 0)]


def _checksum(message: Message) -> int:
    """Return a message's checksum as the old format computed it."""
    channels = message.channels and list(message.channels)
    values = [math.nan if value == OUTAGE else value for value in message.values]
    return zlib.crc32(ascii((message.stamp, channels, values, message.ends)).encode())
