"""Assembles a run's lines into samples, placed in time just as the rows of a file would be.

There are three cases. On a time grid (`--every`), each sample holds every channel's latest reading.
If the model was trained on evenly spaced samples, times that are left out become missing samples.
Otherwise each new time, or each line if there are no times, is the next sample.
"""

import math
from bisect import bisect_right
from collections.abc import Hashable
from dataclasses import dataclass, field
from operator import itemgetter

import numpy as np

from jetsc.io.parse.grid import JITTER, even_steps, grid_indices
from jetsc.live.input_format import InputFormat
from jetsc.live.messages import OUTAGE, Diagnostics, Message, Time
from jetsc.live.timestamps import TimeParser
from jetsc.series.schema import Schema

_UNEVEN = "the times are uneven, and each is the next sample (see --every)"
_DUPLICATE = (
    "sample skipped: stream {!r} already has one at this time (--time none counts every line)"
)


@dataclass(slots=True, eq=False)
class Track:
    """The progress of one run: an id's samples from its first line until it ends.

    The field names, except `samples` and `ending`, are keys of the saved state.

    Attributes:
        stream: The stream id.
        heard: The value of `State.now` when its last line arrived, for the idle timeout.
        decided: Whether a classifier's decision has been output.
        unfamiliar: Whether the user has been warned that it is unlike the training series.
        stamp: The latest timestamp, as written.
        first: The first time.
        before: The time before `last`.
        last: The latest time.
        longest: The longest gap between consecutive times.
        count: The number of complete samples, missing ones included.
        skipped: How many of those a monitor was not given, because long gaps are shortened.
        at: The index of the sample at the time `last`, or None if that is unknown.
        open: The sample that is still being filled, with a value or NaN for each channel.
        given: The time of each reading in `open`, by channel.
        held: The lines since a jump in time, which wait for later lines to explain the jump.
        marks: Where samples came from, so that an output row can give its line and timestamp.
            Each is (sample number as the model counts, line, timestamp, `skipped` by then).
        samples: The values of the complete samples that have not been pushed, flattened.
        ending: Once the run has ended, the line at which it did and the reason.
    """

    stream: Hashable
    heard: float = 0.0
    decided: bool = False
    unfamiliar: bool = False
    stamp: str = ""
    first: Time = None
    before: Time = None
    last: Time = None
    longest: float = 0
    count: int = 0
    skipped: int = 0
    at: int | None = None
    open: list[float] | None = None
    given: dict[int, Time] = field(default_factory=dict)
    held: list[Message] = field(default_factory=list)
    marks: list[tuple[int, int, str, int]] = field(default_factory=list)
    samples: list[float] = field(default_factory=list)
    ending: tuple[int, str] | None = None

    def take_held(self) -> list[Message]:
        """Remove and return the held lines."""
        held, self.held = self.held, []
        return held

    def mark_at(self, number: int) -> int:
        """Return the index of the last mark at or before the model's sample `number`."""
        return max(bisect_right(self.marks, number, key=itemgetter(0)) - 1, 0)


class SampleBuilder:
    """Adds lines to their tracks as samples.

    Args:
        channels: The model's number of channels.
        horizon: For a classifier, its longest series. For a monitor, the length to which a gap of
            missing samples is cut.
        endless: Whether the model is a monitor, whose streams have no maximum length.
        schema: The reading options.
        time_parser: Gives the grid or the sampling step.
        input_format: Keeps the usual interval between samples.
        diagnostics: Receives the warnings.

    Attributes:
        pending: The ordered set of tracks that have samples to push or have ended.
        pending_values: How many values `place` has added. The caller resets both after a push.
    """

    def __init__(
        self,
        channels: int,
        horizon: int,
        endless: bool,
        schema: Schema,
        time_parser: TimeParser,
        input_format: InputFormat,
        diagnostics: Diagnostics,
    ) -> None:
        self.pending: dict[Track, None] = {}
        self.pending_values = 0
        self.horizon, self.endless, self.gridded = horizon, endless, schema.gridded
        self._schema, self._time_parser = schema, time_parser
        self._format, self._diagnostics = input_format, diagnostics
        self._blank, self._all_channels = [math.nan] * channels, tuple(range(channels))

    def place(self, track: Track, message: Message) -> None:
        """Add a line to its run, or warn that it is too early or a duplicate."""
        time, last = message.time, track.last
        if self.gridded:
            self._place_on_grid(track, message)
        elif time is not None and (last is None or time > last):
            if last is None or not self._is_same_moment(track, message):
                self.close_sample(track, message.line)
                if last is not None:
                    self._handle_gap(track, message, time - last)
            _advance(track, time)
            track.at = None if message.channels is None else track.count
            self._fill(track, message)
        elif time is not None and time < last:
            self._diagnostics.skip(message.line, _too_early_text(track))
        elif time is None and not (message.stamp and message.stamp == track.stamp):
            if message.stamp or not _adds_channels(track, message):
                self.close_sample(track, message.line)
            self._fill(track, message)
        elif _adds_channels(track, message):
            self._fill(track, message)
        else:
            self._diagnostics.warn_line(message.line, _DUPLICATE.format(track.stream))

    def close_sample(self, track: Track, line: int) -> None:
        """Complete the open sample, if there is one. The channels that it lacks are missing."""
        if track.open:
            self._emit(track, track.open, 1, line)
            track.open, track.given = None, {}

    def place_fast(self, track: Track, message: Message) -> bool:
        """A fast path of `place`, for a whole sample at the usual interval.

        Returns False, having changed nothing, for any other line.
        """
        line, _, stamp, time, channels, values, _, _, _ = message
        if channels != self._all_channels or self.gridded or track.open or track.decided:
            return False
        if stamp:
            if time is None or track.last is None or not (usual := self._format.usual):
                return False
            if abs((gap := time - track.last) / (self._time_parser.step or usual) - 1) > JITTER:
                return False
            track.before, track.last, track.at = track.last, time, track.count
            track.longest = gap if gap > track.longest else track.longest
        track.stamp, track.count = stamp, track.count + 1
        track.samples += values
        track.marks.append((track.count - track.skipped, line, stamp, track.skipped))
        self.pending[track] = None
        return True

    def _is_same_moment(self, track: Track, message: Message) -> bool:
        """Whether a line belongs to the open sample, as separate sensors' times differ a little."""
        within = JITTER * (self._time_parser.step or 0)
        return _adds_channels(track, message) and message.time - track.last <= within

    def _handle_gap(self, track: Track, message: Message, gap: float) -> None:
        """Handle the `gap` between the run's last time and this line's.

        If the model has a sampling step, the steps left out become missing samples. If it has none,
        an uneven gap only gets a note.
        """
        step, usual = self._time_parser.step, self._format.usual
        if abs(gap / (step or usual or gap) - 1) <= JITTER:
            self._format.usual = usual or gap
        elif track.at is None or message.channels is None or self._schema.every:
            pass  # Gaps mean nothing next to a chunk, or under `--every none`.
        elif not step:
            self._diagnostics.note(_UNEVEN, track.stream)
        elif not usual and track.longest and abs(gap / track.longest - 1) <= JITTER:
            # No gap has yet matched the model's step, and another interval has come twice.
            raise ValueError(
                f"line {message.line}: the times are not at the model's step of "
                f"{self._schema.step}: give --every for a grid, or --every none to take each time "
                "as the next sample"
            )
        else:
            steps, uneven = even_steps(np.array(gap, dtype=float), step)
            if uneven and not (self.endless and steps > 1):  # A pause may have any length.
                cause = "taken at the nearest step: its time is uneven"
                self._diagnostics.warn_line(message.line, cause)
            if (missing := track.at + int(steps) - track.count) > 0:
                self._diagnostics.note("times were left out, and count as missing", track.stream)
                self._emit(track, self._blank, missing)

    def _fill(self, track: Track, message: Message) -> None:
        """Put a line's values in the open sample, which is complete once it has every channel."""
        track.stamp, channels = message.stamp, message.channels
        if channels == self._all_channels or channels is None:
            for sample in message.values if channels is None else [message.values]:
                self._emit(track, sample, 1, message.line)
            return
        track.open = track.open or self._blank.copy()
        for channel, value in zip(channels, message.values, strict=False):
            track.open[channel], track.given[channel] = value, message.time
        if len(track.given) == len(self._all_channels):
            self.close_sample(track, message.line)

    def _place_on_grid(self, track: Track, message: Message) -> None:
        """Update the open sample's readings, after completing the grid points before this line."""
        if (time := message.time) is None or message.channels is None:
            return  # Such a line is here only for its end flag.
        track.open = track.open or self._blank.copy()
        if track.last is None or time > track.last:
            _advance(track, time)
            track.stamp = message.stamp
            if (steps := self._slot(track, time) - track.count) > 0:
                self._emit(track, track.open, steps, message.line)
        elif time < track.first:
            self._diagnostics.skip(message.line, _too_early_text(track))
            return
        elif time < track.last and self._slot(track, time) < track.count:
            self._diagnostics.warn_line(
                message.line, f"too late for its sample: {_too_early_text(track)}"
            )
        for channel, value in zip(message.channels, message.values, strict=False):
            if not math.isnan(value) and time >= track.given.get(channel, time):
                track.open[channel] = math.nan if value == OUTAGE else value
                track.given[channel] = time

    def _slot(self, track: Track, time: float) -> int:
        """Return the index of the run's first grid point at or after `time`."""
        assert self._time_parser.grid
        return int(grid_indices(np.array(time), np.array(track.first), self._time_parser.grid))

    def _emit(
        self, track: Track, sample: list[float], copies: int, line: int | None = None
    ) -> None:
        """Append `copies` complete samples to a run, and a mark if they come from a `line`.

        All are counted, but those past the horizon would change nothing, so they are not pushed.
        """
        pushed = min(copies, self.horizon if self.endless else max(self.horizon - track.count, 1))
        if not track.decided:
            track.samples += sample * pushed
            self.pending[track] = None
            self.pending_values += len(sample) * pushed
            if line is not None:
                number = track.count - track.skipped + 1
                track.marks.append((number, line, track.stamp, track.skipped))
        track.count += copies
        track.skipped += (copies - pushed) * self.endless


def _advance(track: Track, time: float) -> None:
    """Make `time` the run's latest time."""
    if track.last is not None:
        track.before, track.longest = track.last, max(track.longest, time - track.last)
    elif track.first is None:
        track.first = time
    track.last = time


def _adds_channels(track: Track, message: Message) -> bool:
    """Whether a sample is open, and the line has only channels that it lacks."""
    return bool(track.open and message.channels and track.given.keys().isdisjoint(message.channels))


def _too_early_text(track: Track) -> str:
    return f"its time is before the last one of stream {track.stream!r}"
