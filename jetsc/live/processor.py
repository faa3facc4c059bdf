"""The core of `jetsc stream`: takes batches of lines, pushes their samples, and makes output rows.

It reads and writes nothing but the state file, so it works alike for standard input and MQTT.
"""

import re
from collections import defaultdict
from collections.abc import Hashable
from itertools import chain, zip_longest
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np

from jetsc.io.hints import Hints
from jetsc.live import version1
from jetsc.live.input_format import InputFormat
from jetsc.live.lines import LineReader
from jetsc.live.messages import Diagnostics, Message
from jetsc.live.records import Batch
from jetsc.live.repeats import MIN_CHECKSUMS, RepeatFilter
from jetsc.live.runs import ENDED, IDLE, RunTracker
from jetsc.live.state import NOTES_KEY, PartialLine, Row, State
from jetsc.live.tracks import SampleBuilder, Track
from jetsc.streaming.stream_set import StreamSet

# A line with one of these endings is complete, even with no line break.
_COMPLETE_ENDING = re.compile(rb"(\}|true|yes|\r) *$", re.IGNORECASE)
_HELD_NOTE = "lines after a jump in time wait in the state, for more to show whether it is true"
_PARTIAL_NOTE = "the last line has no line break, so it waits in the state for its stream's next"


class Processor:
    """Feeds lines to a model's streams, and collects output rows in `state.outbox`.

    The samples of a whole batch go to the model in one push, which amortises the cost of the
    call. A subclass sets `columns`, and makes the rows in `_on_updates` and `_on_end`.

    Args:
        streams: The model's streams. If they were restored from a file, its state is resumed too.
        hints: The reading options, and how the model's training files were read.
        channels: The model's number of channels.
        horizon: For a classifier, its longest series. For a monitor, the length to which a gap of
            missing samples is cut.
        endless: Whether the model is a monitor, whose streams have no maximum length.

    Attributes:
        columns: The names of an output row's cells.
        state: What a restart needs. The caller advances `state.now` and empties `state.outbox`.
        diagnostics: The warnings and notes, which the caller shows and empties.
        is_stalled: Whether lines from a broker have been skipped before any sample was read, which
            suggests wrong options. The caller then acknowledges nothing, so that no line is lost.
        is_consistent: False if an error interrupted a batch, so that the state must not be saved.
    """

    columns: tuple[str, ...]

    def __init__(
        self, streams: StreamSet[Any, Any], hints: Hints, channels: int, horizon: int, endless: bool
    ) -> None:
        self.streams, self.diagnostics, self.is_endless = streams, Diagnostics(), endless
        self.is_stalled, self.is_consistent, self._channels = False, True, channels
        self._deferred_ends: list[Message] | None = []  # None once a sample has been read
        state, unread = _restore_state(streams, hints, endless)
        self.state = state
        self._reader = reader = LineReader(channels, hints, state.form, self.diagnostics)
        self.records = reader.records
        self._time_parser = time_parser = reader.time_parser
        self._builder = SampleBuilder(
            channels, horizon, endless, hints.stated, time_parser, state.form, self.diagnostics
        )
        lines = max(MIN_CHECKSUMS, 0 if endless else channels * horizon)
        self._repeats = repeats = RepeatFilter(state.seen, time_parser, self.diagnostics, lines)
        repeats.previous = state.previous
        self._runs = RunTracker(
            state, self._builder, repeats, time_parser, self.diagnostics, self._push
        )
        self._rows: list[tuple[int, Row]] = []  # each with the line that caused it
        self._runs.take(unread, state.now)
        self._push()

    @property
    def is_json(self) -> bool | None:
        """Whether rows are to be written as JSON or as CSV. None until the input shows which."""
        is_json = self.records.is_json
        return self.state.is_json if is_json is None and self.state.outbox else is_json

    def take(self, batch: Batch, keep_partial: bool = False) -> None:
        """Process a batch of lines, and add the resulting rows to the outbox.

        With `keep_partial`, a last line that may have been cut short is kept in the state, in case
        the source sends it whole after a restart.
        """
        state, messages = self.state, self._reader.read(batch)
        if batch.is_queued and self._deferred_ends is not None:
            messages = self._unless_stalled(messages, self._deferred_ends, len(batch.lines))
        self.is_consistent = False
        for stream, cut in list(state.cuts.items()):
            if any(line.startswith(bytes.fromhex(cut.text)) for line in batch.lines):
                del state.cuts[stream]  # The whole line has come.
        if state.last_lines:
            messages = version1.after_last_lines(messages, state, self._time_parser)
        last = messages[-1] if messages and messages[-1].line == self.records.line else None
        if last and keep_partial and batch.is_last and _may_be_cut(last, batch.lines):
            self._runs.take(messages[:-1], state.now)
            self._keep_partial(PartialLine(batch.lines[0].hex(), last, state.now))
        else:
            self._runs.take(messages, state.now)
        self._push()
        self.is_consistent = True

    def expire(self, idle: float | None) -> bool:
        """End the streams that have had no line for `idle` seconds, or all if that is None.

        Returns whether any stream ended.
        """
        state, before = self.state, self.state.now - (idle or 0)
        self.is_consistent = False
        for stream in [stream for stream, cut in state.cuts.items() if cut.arrived <= before]:
            self._runs.take([state.cuts.pop(stream).message], before)
        if idle is None:
            for history in [history for history in state.seen.values() if history.waiting]:
                self._runs.route(history.release(history.is_replaying), before)
        ending = [stream for stream, track in state.tracks.items() if track.heard <= before]
        for stream in ending:
            self._runs.end(stream, self.records.line + 1, ENDED if idle is None else IDLE)
        self._push()
        self.is_consistent = True
        return bool(ending)

    def note_held_lines(self) -> None:
        """Tell the user which streams have lines on hold, after a jump or as possible repeats."""
        held = [stream for stream, track in self.state.tracks.items() if track.held]
        waiting = [stream for stream, history in self.state.seen.items() if history.waiting]
        for stream in held + waiting:
            self.diagnostics.note(_HELD_NOTE, stream)

    def save(self, path: Path) -> None:
        """Write the model's streams and the state to one file."""
        self.state.is_json, self.state.previous = bool(self.is_json), self._repeats.previous
        self.streams.notes[NOTES_KEY] = self.state.as_record()
        self.streams.save(path)

    def _unless_stalled(self, new: list[Message], ends: list[Message], lines: int) -> list[Message]:
        """Update `is_stalled` before the first sample, and return the messages to process now.

        `new` came from a batch of `lines` lines. While stalled, end flags are deferred to `ends`,
        because they would end runs whose samples have not been read.
        """
        if not all(message.only_ends for message in new):
            self.is_stalled, self._deferred_ends = False, None
            return ends + new
        self.is_stalled |= len(new) < lines
        ends += new * self.is_stalled
        return [] if self.is_stalled else new

    def _keep_partial(self, cut: PartialLine) -> None:
        """Keep a partial line in the state. The stream's earlier one, if any, is processed."""
        stream, cuts = cut.message.stream, self.state.cuts
        if earlier := cuts.get(stream):
            if earlier.text.startswith(cut.text) or cut.message.time < earlier.message.time:
                return  # A replay has stopped before reaching the line that is already kept.
            self._runs.take([cuts.pop(stream).message], cut.arrived)
        cuts[stream] = cut
        self.diagnostics.note(_PARTIAL_NOTE, stream)

    def _push(self) -> None:
        """Push the pending samples to the model, and close the runs that have ended.

        An id may have several runs in one batch. They go in successive rounds, as the model has
        only one stream for each id.
        """
        by_id = defaultdict(list)
        for track in self._builder.pending:
            by_id[track.stream].append(track)
        for runs in zip_longest(*by_id.values()):
            tracks = [track for track in runs if track]
            if with_samples := [track for track in tracks if track.samples]:
                self._advance(with_samples)
            ended = {t.stream: t for t in tracks if t.ending and t.stream in self.streams}
            for stream, update in self.streams.close_all(ended).items() if ended else ():
                self._on_end(ended[stream], update, *ended[stream].ending or ())
        self._builder.pending, self._builder.pending_values = {}, 0
        self.state.outbox += _in_order(self._rows)
        self._rows = []

    def _advance(self, tracks: list[Track]) -> None:
        ids = [track.stream for track in tracks]
        counts = [len(track.samples) // self._channels for track in tracks]
        samples = np.fromiter(chain.from_iterable(track.samples for track in tracks), float)
        for track in tracks:
            track.samples = []
        updates = self.streams.push_array(ids, samples.reshape(-1, self._channels), counts=counts)
        self._on_updates(tracks, updates)

    def _locate(self, track: Track, number: int) -> tuple[int, int, str]:
        """Trace the model's sample `number` back to the input.

        Returns its number in the run, with skipped samples counted, its line and its timestamp.
        """
        mark = track.marks[track.mark_at(number)] if track.marks else (0, 0, "", track.skipped)
        _, line, stamp, skipped = mark
        times, grid = self._time_parser.example, self._time_parser.grid
        if times and grid and track.first is not None:
            stamp = times.format_time(track.first + (number + skipped - 1) * grid)
        return number + skipped, line, stamp

    def _on_updates(self, tracks: list[Track], updates: Any) -> None:
        """Make the rows for streams that have just had samples, and drop marks no longer needed."""
        raise NotImplementedError

    def _on_end(self, track: Track, update: Any, line: int, cause: str) -> None:
        """Make the rows for a run that ended at the input line `line`, for the reason `cause`."""
        raise NotImplementedError


def _restore_state(
    streams: StreamSet[Any, Any], hints: Hints, endless: bool
) -> tuple[State, list[Message]]:
    """Return the state that was saved with the streams, and any lines that it left unprocessed.

    Raises ValueError if it is damaged, or its open streams used another grid or time zone.
    """
    record, stated = streams.notes.get(NOTES_KEY) or State().as_record(), hints.stated
    try:
        is_old = "version" not in record
        state, unread = version1.upgrade(record) if is_old else (State.from_record(record), [])
    except (LookupError, TypeError, AttributeError) as error:
        raise ValueError(f"the state is damaged: its record has {error!r}") from None
    every = stated.every if stated.gridded else None
    new_zone = state.form.stamp and stated.timezone not in (None, state.form.timezone)
    if every != state.every or new_zone:
        if len(streams) or state.tracks:
            zone = f"with {state.form.timezone or 'no zone'} as their --timezone"
            grid = f"under --every {state.every or 'none'}"
            queue = f", with --client-id {state.session.client_id} to keep the MQTT queue"
            raise ValueError(
                f"the streams were saved {zone if new_zone else grid}: send each an end under "
                f"that first, or give a new --state{queue if state.session.topics else ''}"
            )
        state.every, state.form, state.seen = every, InputFormat(), {} if new_zone else state.seen
    # Streams that Python code saved have no tracks. Their decisions count as already delivered.
    for stream in streams:
        if stream not in state.tracks:
            update = streams[stream]
            decided = not endless and update.decided
            state.tracks[stream] = Track(stream, state.now, decided, count=update.time)
    return state, unread


def _in_order(rows: list[tuple[int, Row]]) -> list[Row]:
    """Sort (line, row) pairs by line and return the rows, keeping each id's rows in order.

    The second condition matters because a line that was held, or that came before a restart, has a
    number that is out of sequence.
    """
    latest: dict[Hashable, int] = {}
    keyed = []
    for line, row in rows:
        latest[row[0]] = max(line, latest.get(row[0], line))
        keyed.append((latest[row[0]], row))
    return [row for _, row in sorted(keyed, key=itemgetter(0))]


def _may_be_cut(message: Message, lines: list[bytes]) -> bool:
    """Whether a last line with no line break should wait in case it was cut short.

    A line with no time could not be recognised if it came again, so it is processed at once.
    """
    is_timed = message.time is not None and not message.only_ends
    return bool(lines) and is_timed and not _COMPLETE_ENDING.search(lines[0])
