"""What `jetsc stream` makes of a model's updates: a classifier's decisions, a monitor's notices."""

import numpy as np

from jetsc.cli.output import DECISION_COLUMNS, NOTICE_COLUMNS, decision_row, notice_rows
from jetsc.io.hints import Hints
from jetsc.live.processor import Processor
from jetsc.live.runs import IDLE, RESTARTED, UNUSED
from jetsc.live.tracks import Track
from jetsc.monitoring.notices import Notice
from jetsc.monitoring.streams import MonitorStreams, MonitorUpdate, MonitorUpdates
from jetsc.streaming import Streams, Update, Updates

_GAP_WINDOWS = 32  # of a gap that a monitor is given: its state has long stood still by then
_SILENT = "no line has come for the --idle time"
_RESTARTED = "the clock went back, and the stream begins anew"


class DecisionProcessor(Processor):
    """One decision for each stream."""

    columns = DECISION_COLUMNS
    live: Streams

    def __init__(self, live: Streams, hints: Hints) -> None:
        shape = live.classifier.shape
        super().__init__(live, hints, shape.channels, live.classifier.horizon, endless=False)

    def _answer(self, tracks: list[Track], updates: Updates) -> None:
        for position in np.flatnonzero(updates.unfamiliar):
            if not (track := tracks[position]).unfamiliar:
                track.unfamiliar = True
                self.remarks.warnings.append(
                    f"stream {track.stream!r} is unfamiliar, so only an alarm may come early: "
                    f"{updates.reason[position]}"
                )
        for track in (tracks[position] for position in np.flatnonzero(updates.decided)):
            update = self.live[track.stream]
            if track.marks[-1][0] > update.time:
                self.remarks.notice(UNUSED, track.stream)
            self._decide(track, update, None)
        horizon = self.live.classifier.horizon
        lengths = self.live.lengths([track.stream for track in tracks])
        for track, length in zip(tracks, lengths.tolist(), strict=True):
            # A later decision is at a sample yet to come, the last observed one, or the horizon.
            if (marks := track.marks) and marks[-1][0] <= length:
                del marks[:-1]
            elif marks:
                kept = {track.mark_at(length), track.mark_at(horizon)}
                track.marks = [marks[index] for index in sorted(kept)]

    def _close(self, track: Track, update: Update, line: int, cause: str) -> None:
        if not track.decided:
            self._decide(track, update, line)
            if cause == IDLE:
                warning = f"stream {track.stream!r} is idle, and was ended (see --idle)"
                self.remarks.warnings.append(warning)

    def _decide(self, track: Track, update: Update, line: int | None) -> None:
        _, made_at, stamp = self._locate(track, update.time)
        answer = update.confidence, update.forced, update.unfamiliar, update.reason
        row = decision_row(
            track.stream, update.label, update.time, *answer, stamp if update.time else None
        )
        self._made.append((line or made_at, row))
        track.decided, track.marks = True, []


class NoticeProcessor(Processor):
    """A row for each alarm, anomaly and broken sensor, and with `ends` for the end of each."""

    columns = NOTICE_COLUMNS
    live: MonitorStreams

    def __init__(self, live: MonitorStreams, hints: Hints, ends: bool) -> None:
        self._ends, monitor = ends, live.monitor
        longest = _GAP_WINDOWS * monitor.window
        super().__init__(live, hints, monitor.shape.channels, longest, endless=True)

    def _answer(self, tracks: list[Track], updates: MonitorUpdates) -> None:
        for track in tracks:
            for notice in updates.notices.get(track.stream, ()):
                self._tell(track, notice)
            del track.marks[:-1]

    def _close(self, track: Track, update: MonitorUpdate, line: int, cause: str) -> None:
        if cause == IDLE:  # That leaves the monitor as blind as a broken sensor does.
            self._tell(track, Notice("broken", None, update.time, np.nan, _SILENT))
        elif cause == RESTARTED and update.anomaly:
            self._tell(track, Notice("over", None, update.time, np.nan, _RESTARTED))
        elif cause == RESTARTED and update.active is not None:
            chance = float(update.proba[self.live.monitor.classes.tolist().index(update.active)])
            self._tell(track, Notice("over", update.active, update.time, chance, _RESTARTED))

    def command(self, name: str, accepts: bool) -> None:
        """Accept a stream's present as normal, or acknowledge its alarm. Any row waits its turn."""
        tracks = [track for stream, track in self.state.tracks.items() if str(stream) == name]
        if not (tracks and tracks[0].stream in self.live):
            raise ValueError(f"the state has no open stream {name!r}")
        obey = self.live.accept if accepts else self.live.acknowledge
        if not (notices := obey(tracks[0].stream).notices) and not accepts:
            raise ValueError(f"stream {name!r} has no alarm on")
        for notice in notices:
            self._tell(tracks[0], notice)
        self._push()

    def _tell(self, track: Track, notice: Notice) -> None:
        time, line, stamp = self._locate(track, notice.time)
        rows = notice_rows(track.stream, [notice._replace(time=time)], lambda _: stamp, self._ends)
        self._made += [(line, row) for row in rows]
