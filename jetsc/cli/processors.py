"""The output rows of `jetsc stream`: a classifier's decisions, or a monitor's alarms and faults.

Runs are defined in `jetsc.live`, and their `marks` under `Track`.
"""

import numpy as np

from jetsc.cli.output import DECISION_COLUMNS, NOTICE_COLUMNS, decision_row, notice_rows
from jetsc.io.hints import Hints
from jetsc.live.processor import Processor
from jetsc.live.runs import AFTER_DECISION, IDLE, RESTARTED
from jetsc.live.tracks import Track
from jetsc.monitoring.notices import Notice
from jetsc.monitoring.streams import MonitorStreams, MonitorUpdate, MonitorUpdates
from jetsc.streaming import Streams, Update, Updates

# A gap is cut to this many windows of missing samples, after which a monitor's state is steady.
_GAP_WINDOWS = 32
_IDLE_NOTE = "no line has come for the --idle time"
_RESET_NOTE = "the clock went back, and the stream begins anew"


class DecisionProcessor(Processor):
    """Makes one row for each run: the classifier's decision."""

    columns = DECISION_COLUMNS
    streams: Streams

    def __init__(self, streams: Streams, hints: Hints) -> None:
        shape = streams.classifier.shape
        super().__init__(streams, hints, shape.channels, streams.classifier.horizon, endless=False)

    def _on_updates(self, tracks: list[Track], updates: Updates) -> None:
        for position in np.flatnonzero(updates.unfamiliar):
            if not (track := tracks[position]).unfamiliar:
                track.unfamiliar = True
                self.diagnostics.warnings.append(
                    f"stream {track.stream!r} is unfamiliar, so only an alarm may come early: "
                    f"{updates.reason[position]}"
                )
        for track in (tracks[position] for position in np.flatnonzero(updates.decided)):
            update = self.streams[track.stream]
            if track.marks[-1][0] > update.time:
                self.diagnostics.note(AFTER_DECISION, track.stream)
            self._decide(track, update, None)
        horizon = self.streams.classifier.horizon
        lengths = self.streams.lengths([track.stream for track in tracks])
        for track, length in zip(tracks, lengths.tolist(), strict=True):
            # Marks trace a decision to its input line. A later decision can fall only on a future
            # sample, the last observed sample or the horizon, so the other marks are dropped.
            if (marks := track.marks) and marks[-1][0] <= length:
                del marks[:-1]
            elif marks:
                kept = {track.mark_at(length), track.mark_at(horizon)}
                track.marks = [marks[index] for index in sorted(kept)]

    def _on_end(self, track: Track, update: Update, line: int, cause: str) -> None:
        if not track.decided:
            self._decide(track, update, line)
            if cause == IDLE:
                warning = f"stream {track.stream!r} is idle, and was ended (see --idle)"
                self.diagnostics.warnings.append(warning)

    def _decide(self, track: Track, update: Update, line: int | None) -> None:
        """Make a run's row. `line` is where the run ended, if that is what forced the decision."""
        _, sample_line, stamp = self._locate(track, update.time)
        details = update.confidence, update.forced, update.unfamiliar, update.reason
        row = decision_row(
            track.stream, update.label, update.time, *details, stamp if update.time else None
        )
        self._rows.append((line or sample_line, row))
        track.decided, track.marks = True, []


class NoticeProcessor(Processor):
    """Makes a row as each alarm, anomaly or sensor fault begins, and with `ends` as it ends."""

    columns = NOTICE_COLUMNS
    streams: MonitorStreams

    def __init__(self, streams: MonitorStreams, hints: Hints, ends: bool) -> None:
        self._ends, monitor = ends, streams.monitor
        longest = _GAP_WINDOWS * monitor.window
        super().__init__(streams, hints, monitor.shape.channels, longest, endless=True)

    def _on_updates(self, tracks: list[Track], updates: MonitorUpdates) -> None:
        for track in tracks:
            for notice in updates.notices.get(track.stream, ()):
                self._add_rows(track, notice)
            del track.marks[:-1]

    def _on_end(self, track: Track, update: MonitorUpdate, line: int, cause: str) -> None:
        if cause == IDLE:  # A silent source is reported as a sensor fault.
            self._add_rows(track, Notice("broken", None, update.time, np.nan, _IDLE_NOTE))
        elif cause == RESTARTED and update.anomaly:
            self._add_rows(track, Notice("over", None, update.time, np.nan, _RESET_NOTE))
        elif cause == RESTARTED and update.active is not None:
            index = self.streams.monitor.classes.tolist().index(update.active)
            proba = float(update.proba[index])
            self._add_rows(track, Notice("over", update.active, update.time, proba, _RESET_NOTE))

    def command(self, name: str, accept: bool) -> None:
        """Accept the current state of the stream `name` as normal, or else acknowledge its alarm.

        Any resulting row is kept in `state.outbox`, and written when input is next processed.
        """
        tracks = [track for stream, track in self.state.tracks.items() if str(stream) == name]
        if not (tracks and tracks[0].stream in self.streams):
            ids = [str(stream) for stream in self.state.tracks if stream in self.streams]
            raise ValueError(f"the state has no open stream {name!r}: the ids start {ids[:3]}")
        action = self.streams.accept if accept else self.streams.acknowledge
        if not (notices := action(tracks[0].stream).notices) and not accept:
            raise ValueError(f"stream {name!r} has no alarm on")
        for notice in notices:
            self._add_rows(tracks[0], notice)
        self._push()

    def _add_rows(self, track: Track, notice: Notice) -> None:
        time, line, stamp = self._locate(track, notice.time)
        rows = notice_rows(track.stream, [notice._replace(time=time)], lambda _: stamp, self._ends)
        self._rows += [(line, row) for row in rows]
