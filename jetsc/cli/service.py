"""The loop of `jetsc stream`: standard input, through a relay, to standard output and the state."""

import io
import json
import os
import stat
import sys
import time
from contextlib import suppress
from itertools import islice
from pathlib import Path

from jetsc.cli.arrivals import arrivals, held_signals
from jetsc.cli.output import note, write_csv
from jetsc.cli.relay import Relay

_NOTICE_SECONDS = 60  # between two notices of a kind
_EXAMPLES = 3
_REST_A_SAVE = 10  # times as long as a save takes, at least, between those that alarms bring on
_IDLE_CHECKS = 100  # in the span of the idle time


class Service:
    """Runs a relay. The state is saved only between batches, when all its parts agree."""

    def __init__(self, relay: Relay, state: Path | None, save_every: float, idle: float) -> None:
        self.bad_lines = 0
        self._relay, self._state, self._save_every, self._idle = relay, state, save_every, idle
        self._saved_at = self._checked_at = relay.now
        self._wait, self._saving_took = save_every, 0.0
        self._changed = self._has_header = False
        self._noticed_at: dict[str, float] = {}

    def run(self) -> None:
        """Relay until the input ends; then save the streams, or with no state end them."""
        relay = self._relay
        with held_signals() as signals:
            self._save()  # shows now, not at the end, that it can be written
            if _output_is_a_file() and _output_may_be_cut():
                print()
            if sys.stdin.isatty():
                note("Ready: type samples, one a line, and end with Ctrl-D.")
            try:
                self._deliver()
                self._listen(signals)
                relay.finish()
                if not self._state:
                    relay.expire(None)
                    self._deliver()
            finally:
                if relay.is_whole:
                    self._save()
                    with suppress(OSError):  # After a hangup, there is nowhere to say it.
                        self._remark(last=True)

    def _listen(self, signals: list[int]) -> None:
        relay, since = self._relay, time.monotonic()
        for lines, is_unfinished in arrivals(signals):
            # Time for which the output blocks, or the command is down, makes no stream idle.
            relay.now += time.monotonic() - since
            since = time.monotonic()
            if lines:
                relay.take(lines, may_be_cut=is_unfinished and bool(self._state))
                self._changed = True
            if relay.now - self._checked_at >= self._idle / _IDLE_CHECKS:
                self._checked_at = relay.now
                self._changed |= relay.expire(self._idle)
            relay.now += time.monotonic() - since
            self._deliver()
            if self._changed and relay.now - self._saved_at >= self._wait:
                self._save()
            since = time.monotonic()

    def _deliver(self) -> None:
        """Write the outbox. If that fails, its rows stay in it, and so in the state."""
        relay, text = self._relay, io.StringIO()
        if relay.is_json:
            for row in relay.outbox:
                print(json.dumps(dict(zip(relay.columns, row, strict=True))), file=text)
        elif relay.is_json is not None:
            write_csv([relay.columns] * (not self._has_header) + relay.outbox, text)
            self._has_header = True
        if text.tell():
            sys.stdout.write(text.getvalue())
            sys.stdout.flush()
            self._changed = True
        if relay.outbox and relay.is_endless:  # From an older state, an alarm would come again.
            self._wait = min(self._save_every, _REST_A_SAVE * self._saving_took)
        relay.outbox.clear()
        self._remark(last=False)

    def _remark(self, *, last: bool) -> None:
        relay, remarks = self._relay, self._relay.remarks
        self.bad_lines += len(remarks.complaints)
        said = [f"warning: line {line}: {text}" for line, text in sorted(remarks.complaints)]
        said += [f"warning: {text}" for text in relay.warnings]
        remarks.complaints.clear()
        relay.warnings.clear()
        for text in list(remarks.notices):
            if last or relay.now >= self._noticed_at.get(text, 0):
                self._noticed_at[text] = relay.now + _NOTICE_SECONDS
                examples = remarks.notices.pop(text)
                shown = ", ".join(f"{one!r:.40}" for one in islice(examples, _EXAMPLES))
                more = len(examples) - _EXAMPLES
                said.append(f"note: {shown}{f' and {more:,} more' * (more > 0)}: {text}")
        for line in said:
            note(line)

    def _save(self) -> None:
        if self._state:
            # The rows must be on disk before the state that says they are.
            if _output_is_a_file():
                os.fsync(sys.stdout.fileno())
            began = time.monotonic()
            self._relay.save(self._state)
            self._saving_took = time.monotonic() - began
        self._saved_at, self._changed, self._wait = self._relay.now, False, self._save_every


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
