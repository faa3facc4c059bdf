"""The main loop of `jetsc stream`: reads lines, writes output rows, and saves the state."""

import io
import json
import os
import stat
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from jetsc.cli.output import note, write_csv
from jetsc.cli.stdin import arrivals, deferred_signals
from jetsc.live.processor import Processor

if TYPE_CHECKING:
    from jetsc.live.mqtt import Broker

_NOTE_SECONDS = 60  # The same note is shown at most this often.
_EXAMPLES = 3  # A note names this many of the streams that it applies to.
_RETRY_SECONDS = 1  # The wait between attempts to reconnect to the broker.
# An early save waits at least this many times as long as the last save took.
_SAVE_INTERVAL_FACTOR = 10
_ACKNOWLEDGE_SECONDS = 1  # A pause in the broker's readings triggers a save at most this often.
_IDLE_CHECKS = 100  # Streams are checked for idleness this many times in each `idle` period.


@dataclass
class Service:
    """Runs a processor on standard input or an MQTT broker.

    The state is saved only between batches, when all its parts are consistent.

    Attributes:
        processor: Turns lines into output rows.
        path: The state file, or None to save nothing.
        save_every: The longest that a change waits to be saved, in seconds.
        idle: The seconds without a line after which a stream is ended.
        broker: The source of lines, or None for standard input.
        bad_lines: The number of warnings about lines so far.
    """

    processor: Processor
    path: Path | None
    save_every: float
    idle: float
    broker: "Broker | None" = None

    def __post_init__(self) -> None:
        self.bad_lines, self._state = 0, self.processor.state
        self._saved_at = self._checked_at = self._state.now
        self._wait, self._save_seconds = self.save_every, 0.0
        self._changed = self._has_header = False
        self._note_due_at: dict[str, float] = {}

    def run(self) -> None:
        """Process lines until the input ends. Then save the streams, or end them if unsaved."""
        with deferred_signals() as signals:
            if self.broker:
                self._connect(self.broker)
            else:
                self._save()  # An unwritable state should fail before any line is consumed.
                if sys.stdin.isatty():
                    note("Ready: type samples, one a line, and end with Ctrl-D.")
            try:
                if _output_is_a_file() and _output_may_be_cut():
                    print()  # End that line, so that the next row is not joined to it.
                self._deliver(signals)
                self._listen(signals)
                if not self.path:
                    self.processor.expire(None)
                    self._deliver(signals)
            finally:
                self._stop()

    def _listen(self, signals: list[int]) -> None:
        processor, state, broker, since = self.processor, self._state, self.broker, time.monotonic()
        for batch in broker.arrivals(signals) if broker else arrivals(signals):
            # `now` leaves out the time spent writing and saving, which must not make streams idle.
            state.now += time.monotonic() - since
            since = time.monotonic()
            if batch.lines or batch.is_last:
                processor.take(batch, keep_partial=bool(self.path))
                self._changed = True
            if broker and not processor.is_stalled:
                broker.mark_processed()
            if state.now - self._checked_at >= self.idle / _IDLE_CHECKS:
                self._checked_at = state.now
                self._changed |= processor.expire(self.idle)
            state.now += time.monotonic() - since
            self._deliver(signals)
            if broker and broker.is_waiting:
                self._save_soon(_ACKNOWLEDGE_SECONDS)
            is_due = self._changed and state.now - self._saved_at >= self._wait
            if is_due or (broker and broker.is_full):
                self._save()
            since = time.monotonic()

    def _connect(self, broker: "Broker") -> None:
        broker.connect(self._save)
        self._show_diagnostics(last=False)
        note("Ready: subscribed.")

    def _publish(self, broker: "Broker", rows: list[str], signals: list[int]) -> None:
        """Publish rows and wait until the broker has confirmed them, reconnecting as needed."""
        broker.publish(rows)
        while not broker.has_delivered():
            note(f"warning: lost {broker.name}: trying again until it answers")
            while not signals:
                time.sleep(_RETRY_SECONDS)
                with suppress(ConnectionError):
                    self._connect(broker)
                    break
            else:
                raise KeyboardInterrupt

    def _stop(self) -> None:
        if self.processor.is_consistent:
            self._save()
            self.processor.note_held_lines()
            with suppress(OSError):  # After a hangup, standard error is closed.
                self._show_diagnostics(last=True)
        if self.broker:
            self.broker.close()

    def _deliver(self, signals: list[int]) -> None:
        """Write the outbox. If that fails its rows stay there, and are saved with the state."""
        processor, outbox, text = self.processor, self._state.outbox, io.StringIO()
        if processor.is_json:
            for row in outbox:
                print(json.dumps(dict(zip(processor.columns, row, strict=True))), file=text)
        elif processor.is_json is not None:
            write_csv([processor.columns] * (not self._has_header) + outbox, text)
            self._has_header = True
        if text.tell() and not (self.broker and self.broker.topic):
            sys.stdout.write(text.getvalue())
            sys.stdout.flush()
        if self.broker:
            self._publish(self.broker, text.getvalue().splitlines(), signals)
        if outbox and processor.is_endless:  # A restart from the last save would repeat an alarm.
            self._save_soon(0)
        self._changed |= bool(outbox)
        outbox.clear()
        self._show_diagnostics(last=False)

    def _show_diagnostics(self, *, last: bool) -> None:
        """Show the pending warnings, and the notes that are due, or all notes if `last`."""
        now, diagnostics = self._state.now, self.processor.diagnostics
        self.bad_lines += len(diagnostics.line_warnings)
        lines = [
            f"warning: line {line}: {text}" for line, text in sorted(diagnostics.line_warnings)
        ]
        lines += [f"warning: {text}" for text in diagnostics.warnings]
        diagnostics.line_warnings.clear()
        diagnostics.warnings.clear()
        for text in list(diagnostics.notes):
            if last or now >= self._note_due_at.get(text, 0):
                self._note_due_at[text] = now + _NOTE_SECONDS
                examples = diagnostics.notes.pop(text)
                shown = ", ".join(f"{name!r:.40}" for name in islice(examples, _EXAMPLES))
                more = len(examples) - _EXAMPLES
                lines.append(f"note: {shown}{f' and {more:,} more' * (more > 0)}: {text}")
        for line in lines:
            note(line)

    def _save_soon(self, min_wait: float) -> None:
        """Schedule the next save for as little as `min_wait` seconds after the last one.

        The wait is longer if saves are slow, so that they take only a small fraction of the time.
        """
        self._wait = min(self._wait, max(min_wait, _SAVE_INTERVAL_FACTOR * self._save_seconds))
        self._changed = True

    def _save(self) -> None:
        """Save the state, and then acknowledge the broker's readings that it includes."""
        if self.path:
            # The rows must reach the disk before the state that records them as written.
            if _output_is_a_file():
                os.fsync(sys.stdout.fileno())
            began = time.monotonic()
            self.processor.save(self.path)
            self._save_seconds = time.monotonic() - began
            if self.broker:
                self.broker.acknowledge()
        self._saved_at, self._changed, self._wait = self._state.now, False, self.save_every


def _output_is_a_file() -> bool:
    """Whether standard output is a regular file that is not empty."""
    with suppress(OSError):
        status = os.fstat(sys.stdout.fileno())
        return stat.S_ISREG(status.st_mode) and status.st_size > 0
    return False


def _output_may_be_cut() -> bool:
    """Whether the output file may end within a line, as after a full disk or a kill."""
    with suppress(OSError), open(f"/dev/fd/{sys.stdout.fileno()}", "rb") as file:
        file.seek(-1, os.SEEK_END)
        return file.read(1) != b"\n"
    return True
