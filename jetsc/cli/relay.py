"""The core of `jetsc stream`: lines in, decisions out, and all that a restart needs of them."""

from bisect import bisect_right
from collections import defaultdict
from dataclasses import fields, replace
from itertools import chain, zip_longest
from operator import itemgetter
from typing import Any

import numpy as np

from jetsc.cli.output import decision_row
from jetsc.io.lines import LineReader
from jetsc.io.messages import Message, Remarks
from jetsc.io.options import ReadOptions
from jetsc.io.replays import Replays
from jetsc.io.tracks import UNUSED, Track, Tracker
from jetsc.streaming import Streams, Update

_NOTES = "jetsc stream"  # the key of this command's part of `Streams.notes`
_SAVED = [f.name for f in fields(Track) if f.name not in ("samples", "ended_at")]


class Relay:
    """Lines that arrive together are pushed together, so a busy input costs less a line.

    Attributes:
        outbox: the rows of decisions that have not been written. The caller empties it.
        remarks, warnings: what to say about lines, and about streams.
        now: the seconds for which the command has been listening, in this run and earlier ones.
        is_whole: False if an error left a batch of lines half done, so that it cannot be saved.
    """

    def __init__(self, live: Streams, options: ReadOptions) -> None:
        notes = live.notes.get(_NOTES, {})
        is_open = len(live) or (notes and notes["tracks"]["stream"])
        if is_open and notes.get("every") != _grid(options):
            raise ValueError(f"the streams were saved under --every {notes.get('every') or 'none'}")
        options = replace(options, known=replace(options.known, **notes.get("shown", {})))
        self.live, self.remarks = live, Remarks()
        self.outbox: list[Any] = []
        self.warnings: list[str] = []
        self.now, self._was_json, self.is_whole = 0.0, False, True
        self._channels = live.classifier.shape.channels
        self._reader = LineReader(self._channels, options, self.remarks)
        self._stamps = self._reader.stamps
        self._tracker = Tracker(self._channels, live.classifier.horizon, self._stamps, self.remarks)
        self._replays = Replays(self._stamps, self.remarks)
        self._made: list[tuple[int, Any]] = []  # rows, with the lines that made them
        if notes:
            self._resume(notes)
        for stream in live:  # Where other code saved them, decided streams count as delivered.
            if stream not in self._tracker.tracks:
                update = live[stream]
                track = Track(stream, self.now, update.decided, count=update.time)
                self._tracker.tracks[stream] = track

    @property
    def is_json(self) -> bool | None:
        """Whether decisions are JSON, or CSV; None while there is nothing to show which."""
        if self._reader.form:
            return self._reader.form.is_json
        return self._was_json if self.outbox else None

    def take(self, lines: list[bytes], may_be_cut: bool = False) -> None:
        """Read lines, or one that `may_be_cut`, and put what they bring in the outbox."""
        messages = self._reader.read(lines)
        self.is_whole = False
        self._tracker.take(self._replays.sift(messages, lines, self.now, may_be_cut), self.now)
        self._push()

    def finish(self) -> None:
        """At the input's end, refuse it if none of its lines fitted the model."""
        self._reader.refuse_titles()

    def expire(self, idle: float | None) -> bool:
        """End the streams that have had no line for `idle` seconds, or all. Whether any did."""
        tracks, before = self._tracker.tracks.values(), self.now - (idle or 0)
        self.is_whole = False
        waiting = self._replays.give_up({t.stream for t in tracks if t.heard <= before}, before)
        self._tracker.take(waiting, before)
        ending = [track for track in tracks if track.heard <= before]
        for track in ending:
            self._tracker.end(track, self._reader.line + 1)
            self._replays.end(track.stream)
            if idle is not None and not track.decided:
                self.warnings.append(f"stream {track.stream!r} is idle, and was ended (see --idle)")
        self._push()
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
            stamps.read([example], notes["shown"]["decimal"] or ".")
        tracker.usual = notes["usual"]
        self._replays.restore(notes["replays"])
        for values in zip(*notes["tracks"].values(), strict=True):
            track = Track(**dict(zip(notes["tracks"], values, strict=True)))
            track.given = {int(channel): time for channel, time in track.given.items()}
            track.doubted = list(map(Message.restored, track.doubted))
            tracker.tracks[track.stream] = track

    def _push(self) -> None:
        """Push what is due. An id that has ended and begun again takes a turn for each stream."""
        by_id = defaultdict(list)
        for track in self._tracker.due:
            by_id[track.stream].append(track)
        for turn in zip_longest(*by_id.values()):
            tracks = [track for track in turn if track]
            self._advance([track for track in tracks if track.samples])
            ended = {
                t.stream: t for t in tracks if t.ended_at is not None and t.stream in self.live
            }
            for stream, update in self.live.close_all(ended).items() if ended else ():
                if not ended[stream].decided:
                    self._decide(ended[stream], update, ended[stream].ended_at)
        self._tracker.due.clear()
        self.outbox += [row for _, row in sorted(self._made, key=itemgetter(0))]
        self._made, self.is_whole = [], True

    def _advance(self, tracks: list[Track]) -> None:
        if not tracks:
            return
        ids = [track.stream for track in tracks]
        counts = [len(track.samples) // self._channels for track in tracks]
        samples = np.fromiter(chain.from_iterable(track.samples for track in tracks), float)
        updates = self.live.push_array(ids, samples.reshape(-1, self._channels), counts=counts)
        for position in np.flatnonzero(updates.unfamiliar):
            if not (track := tracks[position]).unfamiliar:
                track.unfamiliar = True
                self.warnings.append(
                    f"stream {track.stream!r} is unfamiliar, so it gets no early answer: "
                    f"{updates.reason[position]}"
                )
        for track in (tracks[position] for position in np.flatnonzero(updates.decided)):
            update = self.live[track.stream]
            if track.marks[-1][0] > update.time:
                self.remarks.notice(UNUSED, track.stream)
            self._decide(track, update, None)
        horizon = self.live.classifier.horizon
        for track, length in zip(tracks, self.live.lengths(ids).tolist(), strict=True):
            track.samples = []
            # A later decision is at a sample yet to come, the last observed one, or the horizon.
            if (marks := track.marks) and marks[-1][0] <= length:
                del marks[:-1]
            elif marks:
                kept = {_mark(marks, length), _mark(marks, horizon)}
                track.marks = [marks[index] for index in sorted(kept)]

    def _decide(self, track: Track, update: Update, line: int | None) -> None:
        _, made_at, stamp = (
            track.marks[_mark(track.marks, update.time)] if track.marks else (0, 0, "")
        )
        clock, grid = self._stamps.clock, self._stamps.grid
        if clock and grid and track.first is not None:
            stamp = clock.spell(track.first + (update.time - 1) * grid)
        row = decision_row(
            track.stream,
            update.label,
            update.time,
            update.confidence,
            update.forced,
            update.unfamiliar,
            update.reason,
            stamp if update.time else None,
        )
        self._made.append((line or made_at, row))
        track.decided, track.marks = True, []


def _mark(marks: list[Any], count: int) -> int:
    """The position of the last mark at or before sample number `count`."""
    return max(bisect_right(marks, count, key=itemgetter(0)) - 1, 0)


def _grid(options: ReadOptions) -> str | None:
    return options.spacing if options.gridded else None
