"""The core of `jetsc stream`: lines in, rows out, and all that a restart needs of them."""

from collections import defaultdict
from dataclasses import fields, replace
from itertools import chain, zip_longest
from operator import itemgetter
from typing import Any

import numpy as np

from jetsc.io.lines import LineReader
from jetsc.io.messages import Message, Remarks
from jetsc.io.options import ReadOptions
from jetsc.io.replays import Replays
from jetsc.io.tracks import Track, Tracker
from jetsc.streaming.fleet import Fleet

_NOTES = "jetsc stream"  # the key of this command's part of `Streams.notes`
_SAVED = [f.name for f in fields(Track) if f.name not in ("samples", "ended_at")]


class Relay:
    """Lines that arrive together are pushed together, so a busy input costs less a line.

    A subclass makes the rows. `horizon` and `endless` are as `Tracker` takes them.

    Attributes:
        outbox: the rows, under `columns`, that have not been written. The caller empties it.
        remarks, warnings: what to say about lines, and about streams.
        now: the seconds for which the command has been listening, in this run and earlier ones.
        is_whole: False if an error left a batch of lines half done, so that it cannot be saved.
    """

    columns: tuple[str, ...]

    def __init__(
        self,
        live: Fleet[Any, Any],
        options: ReadOptions,
        channels: int,
        horizon: int,
        endless: bool,
    ) -> None:
        notes = live.notes.get(_NOTES, {})
        is_open = len(live) or (notes and notes["tracks"]["stream"])
        if is_open and notes.get("every") != _grid(options):
            raise ValueError(f"the streams were saved under --every {notes.get('every') or 'none'}")
        options = replace(options, known=replace(options.known, **notes.get("shown", {})))
        self.live, self.remarks, self.is_endless = live, Remarks(), endless
        self.outbox: list[Any] = []
        self.warnings: list[str] = []
        self.now, self._was_json, self.is_whole = 0.0, False, True
        self._channels, self._reader = channels, LineReader(channels, options, self.remarks)
        self._stamps = self._reader.stamps
        self._tracker = Tracker(channels, horizon, endless, self._stamps, self.remarks)
        self._replays = Replays(self._stamps, self.remarks)
        self._made: list[tuple[int, Any]] = []  # rows, with the lines that made them
        if notes:
            self._resume(notes)
        for stream in live:  # Where other code saved them, what they have said counts as delivered.
            if stream not in self._tracker.tracks:
                update = live[stream]
                track = Track(stream, self.now, not endless and update.decided, count=update.time)
                self._tracker.tracks[stream] = track

    @property
    def is_json(self) -> bool | None:
        """Whether rows are JSON, or CSV; None while there is nothing to show which."""
        if self._reader.form:
            return self._reader.form.is_json
        return self._was_json if self.outbox else None

    def take(self, lines: list[bytes], may_be_cut: bool = False) -> None:
        """Read lines, or one that `may_be_cut`, and put what they bring in the outbox."""
        messages = self._reader.read(lines)
        self.is_whole = False
        self._place(self._replays.sift(messages, lines, self.now, may_be_cut), self.now)
        self.is_whole = True

    def finish(self) -> None:
        """At the input's end, refuse it if none of its lines fitted the model."""
        self._reader.refuse_titles()

    def expire(self, idle: float | None) -> bool:
        """End the streams that have had no line for `idle` seconds, or all. Whether any did."""
        tracks, before = self._tracker.tracks.values(), self.now - (idle or 0)
        self.is_whole = False
        waiting = self._replays.give_up({t.stream for t in tracks if t.heard <= before}, before)
        self._place(waiting, before)
        ending = [track for track in tracks if track.heard <= before]
        for track in ending:
            self._tracker.end(track, self._reader.line + 1)
            self._replays.end(track.stream)
        self._push(are_idle=idle is not None)
        self.is_whole = True
        return bool(ending or waiting)

    def save(self, path: Any) -> None:
        """Write the streams, their tracks and the outbox as one file."""
        tracker, stamps, known = self._tracker, self._stamps, self._stamps.options.known
        tracks = [track for track in tracker.tracks.values() if not isinstance(track.stream, tuple)]
        self.live.notes[_NOTES] = {
            "now": self.now,
            "json": self._reader.form.is_json if self._reader.form else self._was_json,
            "outbox": self.outbox,
            "every": _grid(stamps.options),
            "shown": {
                "decimal": self._reader.decimal or known.decimal,
                "day_first": known.day_first,
            },
            "clock": [stamps.name, stamps.example],
            "usual": tracker.usual,
            "replays": self._replays.saved(),
            "tracks": {name: [getattr(track, name) for track in tracks] for name in _SAVED},
        }
        self.live.save(path)

    def _resume(self, notes: dict[str, Any]) -> None:
        tracker, stamps = self._tracker, self._stamps
        self.now, self._was_json, self.outbox = notes["now"], notes["json"], notes["outbox"]
        stamps.name, example = notes["clock"]
        if notes["every"] == _grid(stamps.options):
            try:
                stamps.read([example], notes["shown"]["decimal"] or ".")
            except ValueError:  # A run that only ends a stream may lack the others' format.
                if stamps.options.gridded:
                    raise
        tracker.usual = notes["usual"]
        self._replays.restore(notes["replays"])
        for values in zip(*notes["tracks"].values(), strict=True):
            track = Track(**dict(zip(notes["tracks"], values, strict=True)))
            track.given = {int(channel): time for channel, time in track.given.items()}
            track.doubted = [Message.restored(message) for message in track.doubted]
            tracker.tracks[track.stream] = track

    def _place(self, messages: list[Message], now: float) -> None:
        for _ in self._tracker.take(messages, now):
            self._push()
        while self._tracker.restarted:
            self._replays.forget(self._tracker.restarted.pop())

    def _push(self, are_idle: bool = False) -> None:
        """Push what is due. An id that has ended and begun again takes a turn for each stream."""
        by_id = defaultdict(list)
        for track in self._tracker.due:
            by_id[track.stream].append(track)
        for turn in zip_longest(*by_id.values()):
            tracks = [track for track in turn if track]
            if moving := [track for track in tracks if track.samples]:
                self._advance(moving)
            ended = {
                t.stream: t for t in tracks if t.ended_at is not None and t.stream in self.live
            }
            for stream, update in self.live.close_all(ended).items() if ended else ():
                self._close(ended[stream], update, are_idle)
        self._tracker.due.clear()
        self.outbox += [row for _, row in sorted(self._made, key=itemgetter(0))]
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
        (_, line, stamp, skipped), clock, grid = mark, self._stamps.clock, self._stamps.grid
        if clock and grid and track.first is not None:
            stamp = clock.spell(track.first + (given + skipped - 1) * grid)
        return given + skipped, line, stamp

    def _answer(self, tracks: list[Track], updates: Any) -> None:
        """Make the rows for streams that have had samples, and drop the marks that are done."""
        raise NotImplementedError

    def _close(self, track: Track, update: Any, is_idle: bool) -> None:
        """Make the rows for a stream that has ended."""
        raise NotImplementedError


def _grid(options: ReadOptions) -> str | None:
    return options.spacing if options.gridded else None
