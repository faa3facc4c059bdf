"""Reads standard input as it arrives, pausing regularly so that timers and signals are handled."""

import select
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import FrameType

from jetsc.live.records import MAX_LINE_BYTES, Batch

_READ_BYTES = 2**18
_PAUSE_SECONDS = 0.2
_STOP_SIGNALS = ("SIGINT", "SIGTERM", "SIGHUP")


@contextmanager
def deferred_signals() -> Iterator[list[int]]:
    """Collect stop signals in a list instead of raising, so that none interrupts a batch."""
    received: list[int] = []

    def receive(number: int, _: FrameType | None) -> None:
        # A second signal ends the process at once, except SIGHUP, which a terminal may send twice.
        if number != getattr(signal, "SIGHUP", None):
            signal.signal(number, signal.SIG_DFL)
        received.append(number)

    numbers = [getattr(signal, name) for name in _STOP_SIGNALS if hasattr(signal, name)]
    # If SIGHUP is ignored, as under nohup, it stays ignored.
    earlier = {n: signal.signal(n, receive) for n in numbers if not _is_ignored_hangup(n)}
    try:
        yield received
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)


def arrivals(signals: list[int]) -> Iterator[Batch]:
    """Yield the complete lines of each read, and an empty batch after each pause.

    A line that is too long is truncated just past the limit, to bound the memory. Raises
    KeyboardInterrupt once `signals`, which `deferred_signals` fills, is not empty.
    """
    unfinished = b""
    while (block := _read()) != b"":
        *lines, unfinished = (unfinished + (block or b"")).split(b"\n")
        unfinished = unfinished[: MAX_LINE_BYTES + 1]
        yield Batch(lines)
        if signals:
            break
    # A signal counts even at the end of input, since it may have stopped the source too.
    is_stopped = bool(signals)
    yield Batch([unfinished] if unfinished and not is_stopped else [], is_last=True)
    if is_stopped:
        raise KeyboardInterrupt


def _read() -> bytes | None:
    """Return the bytes that are available, None if none come soon, or b"" at the end of input."""
    with suppress(OSError, TypeError, ValueError):  # Without select, as on Windows, reads block.
        if not select.select([sys.stdin.buffer], [], [], _PAUSE_SECONDS)[0]:
            return None
    return sys.stdin.buffer.read1(_READ_BYTES)  # type: ignore[union-attr]


def _is_ignored_hangup(number: signal.Signals) -> bool:
    return number.name == "SIGHUP" and signal.getsignal(number) == signal.SIG_IGN
