"""The loop of `jetsc stream`: lines, through a processor, to the output and the state."""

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

from jetsc.cli.arrivals import arrivals, held_signals
from jetsc.cli.output import note, write_csv
from jetsc.live.processor import Processor

if TYPE_CHECKING:
    from jetsc.live.mqtt import Broker

_NOTICE_SECONDS = 60  # between two notices of a kind
_EXAMPLES = 3
_RETRY_SECONDS = 1
_REST_A_SAVE = 10  # times as long as a save takes, at least, between saves that come early
_ACKNOWLEDGE_SECONDS = 1  # at least, between saves that a pause in a broker's readings brings on
_IDLE_CHECKS = 100  # in the span of the idle time


@dataclass
class Service:
    """Runs a processor. The state is saved only between batches, when all its parts agree."""

    processor: Processor
    path: Path | None
    save_every: float
    idle: float
    broker: "Broker | None" = None

    def __post_init__(self) -> None:
        self.bad_lines, self._state = 0, self.processor.state
        self._saved_at = self._checked_at = self._state.now
        self._wait, self._saving_took = self.save_every, 0.0
        self._changed = self._has_header = False
        self._noticed_at: dict[str, float] = {}

    def run(self) -> None:
        """Listen until the input ends; then save the streams, or with no state end them."""
        with held_signals() as signals:
            if self.broker:
                self._connect(self.broker)
            else:
                self._save()  # shows now, before a line is taken, that it can be written
                if sys.stdin.isatty():
                    note("Ready: type samples, one a line, and end with Ctrl-D.")
            try:
                if _output_is_a_file() and _output_may_be_cut():
                    print()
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
            # Time for which the output blocks, or the command is down, makes no stream idle.
            state.now += time.monotonic() - since
            since = time.monotonic()
            if batch.lines or batch.is_last:
                processor.take(batch, keeps_cut=bool(self.path))
                self._changed = True
            if broker and not processor.is_stalled:
                broker.count_taken()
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
        self._remark(last=False)
        note("Ready: subscribed.")

    def _publish(self, broker: "Broker", rows: list[str], signals: list[int]) -> None:
        """Return once there is a connection, and the broker has taken every row."""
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
        if self.processor.is_whole:
            self._save()
            self.processor.notice_held()
            with suppress(OSError):  # After a hangup, there is nowhere to say it.
                self._remark(last=True)
        if self.broker:
            self.broker.close()

    def _deliver(self, signals: list[int]) -> None:
        """Write the outbox. If that fails, its rows stay in it, and so in the state."""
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
        if outbox and processor.is_endless:  # From an older state, an alarm would come again.
            self._save_soon(0)
        self._changed |= bool(outbox)
        outbox.clear()
        self._remark(last=False)

    def _remark(self, *, last: bool) -> None:
        now, remarks = self._state.now, self.processor.remarks
        self.bad_lines += len(remarks.complaints)
        said = [f"warning: line {line}: {text}" for line, text in sorted(remarks.complaints)]
        said += [f"warning: {text}" for text in remarks.warnings]
        remarks.complaints.clear()
        remarks.warnings.clear()
        for text in list(remarks.notices):
            if last or now >= self._noticed_at.get(text, 0):
                self._noticed_at[text] = now + _NOTICE_SECONDS
                examples = remarks.notices.pop(text)
                shown = ", ".join(f"{one!r:.40}" for one in islice(examples, _EXAMPLES))
                more = len(examples) - _EXAMPLES
                said.append(f"note: {shown}{f' and {more:,} more' * (more > 0)}: {text}")
        for line in said:
            note(line)

    def _save_soon(self, least: float) -> None:
        """Bring the next save forward, so far as saves then take a small share of the time."""
        self._wait = min(self._wait, max(least, _REST_A_SAVE * self._saving_took))
        self._changed = True

    def _save(self) -> None:
        if self.path:
            # The rows must be on disk before the state that says they are.
            if _output_is_a_file():
                os.fsync(sys.stdout.fileno())
            began = time.monotonic()
            self.processor.save(self.path)
            self._saving_took = time.monotonic() - began
            if self.broker:
                self.broker.acknowledge()
        self._saved_at, self._changed, self._wait = self._state.now, False, self.save_every


def _output_is_a_file() -> bool:
    """Whether standard output is a file on disk, with something in it."""
    with suppress(OSError):
        status = os.fstat(sys.stdout.fileno())
        return stat.S_ISREG(status.st_mode) and status.st_size > 0
    return False


def _output_may_be_cut() -> bool:
    """Whether that file may end inside a line, as after a full disk or a kill."""
    with suppress(OSError), open(f"/dev/fd/{sys.stdout.fileno()}", "rb") as file:
        file.seek(-1, os.SEEK_END)
        return file.read(1) != b"\n"
    return True
