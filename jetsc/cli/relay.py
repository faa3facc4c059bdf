"""The loop of `jetsc stream`: lines from standard input, through streams, to standard output."""

import codecs
import json
import logging
import signal
import sys
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from jetsc.cli.lines import LineReader, Reading
from jetsc.cli.output import DECISION_COLUMNS, decision_row, note, write_csv
from jetsc.io.options import ReadOptions
from jetsc.streaming import Streams, Update

MAX_LINE_BYTES = 2**20

_READ_BYTES = 2**16


class Relay:
    """Lines that arrive together are pushed together, so a busy input costs less a line."""

    def __init__(self, live: Streams, options: ReadOptions) -> None:
        self.bad_lines = 0
        self._live, self._options = live, options
        self._reader: LineReader | None = None
        self._line = 0
        self._queues: dict[Any, deque[tuple[int, Any]]] = {}  # by id: lines and their samples
        self._latest_time: dict[Any, float] = {}
        self._latest_stamp: dict[Any, str] = {}
        self._announced = {stream for stream in live if live[stream].decided}

    def run(self, state: Path | None, save_every: float) -> None:
        """Relay until the input ends; then save the streams to `state`, or else close them."""
        saved_at = time.monotonic()
        with _Interrupts().caught() as interrupts, _muted("jetsc.streaming"):
            try:
                if sys.stdin.isatty():
                    note("Ready: type samples, one a line, and end with Ctrl-D.")
                for lines in _arrivals(interrupts):
                    for line in lines:
                        self._take(line)
                    self._push()
                    if state and time.monotonic() - saved_at >= save_every:
                        self._live.save(state)
                        saved_at = time.monotonic()
            finally:
                if state:
                    self._live.save(state)
            if not state:
                self._announce(self._live.close_all())

    def _take(self, raw: bytes) -> None:
        self._line += 1
        # Before the first line, a row of empty cells would be taken for the form of the input.
        if not raw.removeprefix(codecs.BOM_UTF8).strip(None if self._reader else b",; \t\r"):
            return
        reader = self._reader or self._start(raw)
        try:
            reading = reader.read(_text(raw))
            if reading is None:
                return
            self._check_order(reading)
        except ValueError as error:
            self._complain(self._line, f"skipped: {error}")
            return
        if not reading.stamp or reading.stamp != self._latest_stamp.get(reading.stream):
            self._queue(reading)
        elif not reading.only_ends:
            self._complain(
                self._line,
                f"sample skipped: stream {reading.stream!r} already has one at this time "
                "(--time none counts every line)",
            )
        if reading.ends:
            self._end(reading.stream)

    def _queue(self, reading: Reading) -> None:
        if reading.complaint:
            self._complain(self._line, f"taken as a missing sample: {reading.complaint}")
        if reading.sample is None:
            return
        self._latest_stamp[reading.stream] = reading.stamp
        if reading.stream not in self._announced:
            self._queues.setdefault(reading.stream, deque()).append((self._line, reading.sample))

    def _start(self, raw: bytes) -> LineReader:
        clf = self._live.classifier
        try:
            reader = LineReader(_text(raw), clf.shape.channels, clf.channel_names, self._options)
        except ValueError as error:
            raise ValueError(f"line {self._line}: {error}") from None
        if not reader.is_json:
            write_csv([DECISION_COLUMNS])
            sys.stdout.flush()
        self._reader = reader
        return reader

    def _check_order(self, reading: Reading) -> None:
        if reading.time is not None:
            if reading.time < self._latest_time.get(reading.stream, reading.time):
                raise ValueError(f"its time is before the last one of stream {reading.stream!r}")
            self._latest_time[reading.stream] = reading.time

    def _push(self) -> None:
        """Push the queued samples, one of each stream at a time; announce in the lines' order."""
        decisions: dict[int, tuple[Any, Update]] = {}
        try:
            while self._queues:
                decisions |= self._push_one_each()
        finally:  # Saved state counts these as written.
            self._announce(dict(decisions[line] for line in sorted(decisions)))

    def _push_one_each(self) -> dict[int, tuple[Any, Update]]:
        """Return the decisions by the lines that made them."""
        tick = {stream: queue.popleft() for stream, queue in self._queues.items()}
        updates = self._live.push({stream: sample for stream, (_, sample) in tick.items()})
        for stream, update in updates.items():
            if update.error:
                self._complain(tick[stream][0], f"skipped: {update.error}")
            if update.decided or not self._queues[stream]:
                del self._queues[stream]
        return {tick[stream][0]: (stream, u) for stream, u in updates.items() if u.decided}

    def _end(self, stream: Any) -> None:
        self._push()
        if stream in self._live:
            self._announce({stream: self._live.close(stream)})
        self._announced.discard(stream)
        self._latest_time.pop(stream, None)
        self._latest_stamp.pop(stream, None)

    def _announce(self, updates: dict[Any, Update]) -> None:
        """Write the decisions that have not been written."""
        for stream, update in updates.items():
            if update.decided and stream not in self._announced:
                self._announced.add(stream)
                row = decision_row(
                    stream, update.label, update.time, update.confidence, update.forced
                )
                if self._reader and self._reader.is_json:
                    print(json.dumps(dict(zip(DECISION_COLUMNS, row, strict=True))))
                else:
                    write_csv([row])
        sys.stdout.flush()

    def _complain(self, line: int, message: str) -> None:
        self.bad_lines += 1
        note(f"warning: line {line}: {message}")


class _Interrupts:
    """Holds back Ctrl-C and SIGTERM until input is awaited, so no stream is left half stepped."""

    def __init__(self) -> None:
        self._waiting = self._received = False

    @contextmanager
    def caught(self) -> Iterator["_Interrupts"]:
        earlier = {n: signal.signal(n, self._receive) for n in (signal.SIGINT, signal.SIGTERM)}
        try:
            yield self
        finally:
            for number, handler in earlier.items():
                signal.signal(number, handler)

    def read(self) -> bytes:
        """Whatever has arrived on standard input, waiting until something has."""
        try:
            self._waiting = True
            if self._received:
                raise KeyboardInterrupt
            return sys.stdin.buffer.read1(_READ_BYTES)  # type: ignore[union-attr]
        finally:
            self._waiting = False

    def _receive(self, number: int, _: Any) -> None:
        signal.signal(number, signal.SIG_DFL)  # a second one ends the process at once
        self._received = True
        if self._waiting:
            raise KeyboardInterrupt


def _arrivals(interrupts: _Interrupts) -> Iterator[list[bytes]]:
    """The whole lines in each read. An endless line is cut just past the limit."""
    unfinished = b""
    while block := interrupts.read():
        *lines, unfinished = (unfinished + block).split(b"\n")
        unfinished = unfinished[: MAX_LINE_BYTES + 1]
        yield lines
    yield [unfinished]


def _text(raw: bytes) -> str:
    if len(raw) > MAX_LINE_BYTES:
        raise ValueError(f"it is past the limit of {MAX_LINE_BYTES:,} bytes")
    try:
        return raw.decode("utf-8-sig").rstrip("\r")
    except UnicodeDecodeError:
        raise ValueError("it is not UTF-8 text") from None


@contextmanager
def _muted(name: str) -> Iterator[None]:
    """The relay reports refused samples itself, with their line numbers."""
    logger = logging.getLogger(name)
    disabled, logger.disabled = logger.disabled, True
    try:
        yield
    finally:
        logger.disabled = disabled
