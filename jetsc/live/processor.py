"""The core of `jetsc stream`: lines in, rows out, and all that a restart needs of them."""

import re
from collections import defaultdict
from itertools import chain, zip_longest
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np

from jetsc.io.hints import Hints
from jetsc.live import version1
from jetsc.live.form import Form
from jetsc.live.lines import LineReader
from jetsc.live.messages import Message, Remarks
from jetsc.live.records import Batch
from jetsc.live.repeats import LEAST_LINES, Repeats
from jetsc.live.runs import ENDED, IDLE, Runs
from jetsc.live.state import NOTES, Cut, State
from jetsc.live.tracks import Sampler, Track
from jetsc.streaming.stream_set import StreamSet

_WHOLE = re.compile(rb"(\}|true|yes|\r) *$", re.IGNORECASE)  # A line that ends so was not cut.
_HELD = "lines after a jump in time wait in the state, for more to show whether it is true"
_KEPT = "the last line has no line break, so it waits in the state for its stream's next"


class Processor:
    """Lines that arrive together are pushed together, so a busy input costs less a line.

    A subclass makes the rows, under `columns`. `horizon` and `endless` are as `Sampler` takes them.

    Attributes:
        state: the caller moves its time on, and empties its outbox and the `remarks`.
        is_stalled: whether queued lines have been skipped and no sample read, as under wrong
            options. Nothing counts until one is read, so the queue can stay as it is.
        is_whole: False if an error left a batch of lines half done, so that it cannot be saved.
    """

    columns: tuple[str, ...]

    def __init__(
        self, live: StreamSet[Any, Any], hints: Hints, channels: int, horizon: int, endless: bool
    ) -> None:
        self.live, self.remarks, self.is_endless = live, Remarks(), endless
        self.is_stalled, self.is_whole, self._channels = False, True, channels
        self._before_a_sample: list[Message] | None = []  # those put off; None once one is read
        state, unread = _resumed(live, hints, endless)
        self.state = state
        self._reader = reader = LineReader(channels, hints, state.form, self.remarks)
        self.records, self._clock, clock = reader.records, reader.clock, reader.clock
        self._sampler = Sampler(
            channels, horizon, endless, hints.stated, clock, state.form, self.remarks
        )
        lines = max(LEAST_LINES, 0 if endless else channels * horizon)
        self._repeats = repeats = Repeats(state.seen, clock, self.remarks, lines)
        repeats.previous = state.previous
        self._runs = Runs(state, self._sampler, repeats, clock, self.remarks, self._push)
        self._made: list[tuple[int, Any]] = []  # rows, with the lines that made them
        self._runs.take(unread, state.now)
        self._push()

    @property
    def is_json(self) -> bool | None:
        """Whether rows are JSON, or CSV; None while there is nothing to show which."""
        is_json = self.records.is_json
        return self.state.is_json if is_json is None and self.state.outbox else is_json

    def take(self, batch: Batch, keeps_cut: bool = False) -> None:
        """Put what some lines bring in the outbox. With `keeps_cut`, an unfinished one may wait."""
        state, messages = self.state, self._reader.read(batch)
        if batch.is_queued and self._before_a_sample is not None:
            messages = self._unless_stalled(messages, self._before_a_sample, len(batch.lines))
        self.is_whole = False
        for stream, cut in list(state.cuts.items()):
            if any(line.startswith(bytes.fromhex(cut.text)) for line in batch.lines):
                del state.cuts[stream]
        if state.last_lines:
            messages = version1.after_last_lines(messages, state, self._clock)
        last = messages[-1] if messages and messages[-1].line == self.records.line else None
        if last and keeps_cut and batch.is_last and _may_be_cut(last, batch.lines):
            self._runs.take(messages[:-1], state.now)
            self._keep(Cut(batch.lines[0].hex(), last, state.now))
        else:
            self._runs.take(messages, state.now)
        self._push()
        self.is_whole = True

    def expire(self, idle: float | None) -> bool:
        """End the streams that have had no line for `idle` seconds, or all. Whether any did."""
        state, before = self.state, self.state.now - (idle or 0)
        self.is_whole = False
        for stream in [stream for stream, cut in state.cuts.items() if cut.heard <= before]:
            self._runs.take([state.cuts.pop(stream).message], before)
        for seen in [seen for seen in state.seen.values() if seen.waiting] if idle is None else ():
            self._runs.route(seen.release(seen.is_replaying), before)
        ending = [stream for stream, track in state.tracks.items() if track.heard <= before]
        for stream in ending:
            self._runs.end(stream, self.records.line + 1, ENDED if idle is None else IDLE)
        self._push()
        self.is_whole = True
        return bool(ending)

    def notice_held(self) -> None:
        """Name the streams whose latest lines are yet to be placed."""
        held = [stream for stream, track in self.state.tracks.items() if track.held]
        for stream in held + [stream for stream, seen in self.state.seen.items() if seen.waiting]:
            self.remarks.notice(_HELD, stream)

    def save(self, path: Path) -> None:
        """Write the streams and the state as one file."""
        self.state.is_json, self.state.previous = bool(self.is_json), self._repeats.previous
        self.live.notes[NOTES] = self.state.as_record()
        self.live.save(path)

    def _unless_stalled(self, new: list[Message], ends: list[Message], lines: int) -> list[Message]:
        """The messages to count, of the `new` ones from some `lines` and the `ends` put off."""
        if not all(message.only_ends for message in new):
            self.is_stalled, self._before_a_sample = False, None
            return ends + new
        self.is_stalled |= len(new) < lines
        ends += new * self.is_stalled
        return [] if self.is_stalled else new

    def _keep(self, cut: Cut) -> None:
        stream, cuts = cut.message.stream, self.state.cuts
        if earlier := cuts.get(stream):
            if earlier.text.startswith(cut.text) or cut.message.time < earlier.message.time:
                return  # A replay stopped short of the one that waits.
            self._runs.take([cuts.pop(stream).message], cut.heard)
        cuts[stream] = cut
        self.remarks.notice(_KEPT, stream)

    def _push(self) -> None:
        """Push what is due. An id that has ended and begun again takes a turn for each stream."""
        by_id = defaultdict(list)
        for track in self._sampler.due:
            by_id[track.stream].append(track)
        for turn in zip_longest(*by_id.values()):
            tracks = [track for track in turn if track]
            if moving := [track for track in tracks if track.samples]:
                self._advance(moving)
            ended = {t.stream: t for t in tracks if t.ending and t.stream in self.live}
            for stream, update in self.live.close_all(ended).items() if ended else ():
                self._close(ended[stream], update, *ended[stream].ending or ())
        self._sampler.due, self._sampler.filled = {}, 0
        self.state.outbox += _in_order(self._made)
        self._made = []

    def _advance(self, tracks: list[Track]) -> None:
        ids = [track.stream for track in tracks]
        counts = [len(track.samples) // self._channels for track in tracks]
        samples = np.fromiter(chain.from_iterable(track.samples for track in tracks), float)
        for track in tracks:
            track.samples = []
        updates = self.live.push_array(ids, samples.reshape(-1, self._channels), counts=counts)
        self._answer(tracks, updates)

    def _locate(self, track: Track, given: int) -> tuple[int, int, str]:
        """The number, line and stamp of the sample that the model had as number `given`."""
        mark = track.marks[track.mark_at(given)] if track.marks else (0, 0, "", track.skipped)
        (_, line, stamp, skipped), times, grid = mark, self._clock.times, self._clock.grid
        if times and grid and track.first is not None:
            stamp = times.spell(track.first + (given + skipped - 1) * grid)
        return given + skipped, line, stamp

    def _answer(self, tracks: list[Track], updates: Any) -> None:
        """Make the rows for streams that have had samples, and drop the marks that are done."""
        raise NotImplementedError

    def _close(self, track: Track, update: Any, line: int, cause: str) -> None:
        """Make the rows for a stream that has ended."""
        raise NotImplementedError


def _resumed(live: StreamSet[Any, Any], hints: Hints, endless: bool) -> tuple[State, list[Message]]:
    """The state that was saved with some streams, and any lines that it had yet to judge."""
    record, stated = live.notes.get(NOTES) or State().as_record(), hints.stated
    try:
        is_old = "version" not in record
        state, unread = version1.upgrade(record) if is_old else (State.from_record(record), [])
    except (LookupError, TypeError, AttributeError) as error:
        raise ValueError(f"the state is damaged: its record has {error!r}") from None
    every = stated.every if stated.gridded else None
    rezoned = state.form.stamp and stated.timezone not in (None, state.form.timezone)
    if every != state.every or rezoned:
        if len(live) or state.tracks:
            zone = f"with {state.form.timezone or 'no zone'} as their --timezone"
            grid = f"under --every {state.every or 'none'}"
            queue = f", with --client-id {state.session.client_id} to keep the MQTT queue"
            raise ValueError(
                f"the streams were saved {zone if rezoned else grid}: send each an end under "
                f"that first, or give a new --state{queue if state.session.topics else ''}"
            )
        state.every, state.form, state.seen = every, Form(), {} if rezoned else state.seen
    for stream in live:  # Where other code saved them, what they have said counts as delivered.
        if stream not in state.tracks:
            update = live[stream]
            decided = not endless and update.decided
            state.tracks[stream] = Track(stream, state.now, decided, count=update.time)
    return state, unread


def _in_order(made: list[tuple[int, Any]]) -> list[Any]:
    """Rows in the order of their lines, but each id's as they were made.

    A line that was held, or that came before a restart, has a number that is out of turn.
    """
    latest: dict[Any, int] = {}
    keyed = []
    for line, row in made:
        latest[row[0]] = max(line, latest.get(row[0], line))
        keyed.append((latest[row[0]], row))
    return [row for _, row in sorted(keyed, key=itemgetter(0))]


def _may_be_cut(message: Message, lines: list[bytes]) -> bool:
    """With no time, a line could not be known if it came again, so it counts as it stands."""
    is_timed = message.time is not None and not message.only_ends
    return bool(lines) and is_timed and not _WHOLE.search(lines[0])
