"""Standard input as it arrives, with pauses in which to act on timers and signals."""

import select
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from jetsc.live.records import MAX_LINE_BYTES, Batch

_READ_BYTES = 2**18
_PAUSE_SECONDS = 0.2
_STOP_SIGNALS = ("SIGINT", "SIGTERM", "SIGHUP")


@contextmanager
def held_signals() -> Iterator[list[int]]:
    """Collects the signals to stop, so that no stream is left half stepped."""
    received: list[int] = []

    def receive(number: int, _: Any) -> None:
        if number != getattr(signal, "SIGHUP", None):  # A closing terminal may send that twice.
            signal.signal(number, signal.SIG_DFL)  # A second one ends the process at once.
        received.append(number)

    numbers = [getattr(signal, name) for name in _STOP_SIGNALS if hasattr(signal, name)]
    # One that is ignored, as under nohup, stays so.
    earlier = {n: signal.signal(n, receive) for n in numbers if not _is_ignored_hangup(n)}
    try:
        yield received
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)


def arrivals(signals: list[int]) -> Iterator[Batch]:
    """The whole lines in each read, or none after a pause. A signal raises KeyboardInterrupt.

    An endless line is cut just past the limit.
    """
    unfinished = b""
    while (block := _read()) != b"":
        *lines, unfinished = (unfinished + (block or b"")).split(b"\n")
        unfinished = unfinished[: MAX_LINE_BYTES + 1]
        yield Batch(lines)
        if signals:
            break
    is_stopped = bool(signals)  # even at the input's end, which the same signal may have caused
    yield Batch([unfinished] if unfinished and not is_stopped else [], is_last=True)
    if is_stopped:
        raise KeyboardInterrupt


def _read() -> bytes | None:
    with suppress(OSError, TypeError, ValueError):  # Where input cannot be polled, reading waits.
        if not select.select([sys.stdin.buffer], [], [], _PAUSE_SECONDS)[0]:
            return None
    return sys.stdin.buffer.read1(_READ_BYTES)  # type: ignore[union-attr]


def _is_ignored_hangup(number: signal.Signals) -> bool:
    return number.name == "SIGHUP" and signal.getsignal(number) == signal.SIG_IGN
