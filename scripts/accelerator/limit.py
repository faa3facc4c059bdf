"""Run a command under a time limit, and then kill it and all of its subprocesses."""

import contextlib
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO, NamedTuple


class Deadline(NamedTuple):
    """When, by `time.monotonic`, a command is interrupted, and when it is killed."""

    interrupt: float
    kill: float

    @classmethod
    def within(cls, minutes: float) -> "Deadline":
        """Of ten `minutes`, this leaves 21 seconds to shut down and 24 for the caller."""
        now = time.monotonic()
        return cls(now + 0.925 * 60 * minutes, now + 0.96 * 60 * minutes)


def run_until(
    deadline: Deadline, command: Sequence[str], env: Mapping[str, str], cwd: Path, log: Path
) -> int | None:
    """The exit status, or None if time ran out. The output is shown and added to `log`."""
    if time.monotonic() >= deadline.interrupt:
        return None
    child = subprocess.Popen(
        command,
        env=env,
        cwd=cwd,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        process_group=0,
    )
    copier = threading.Thread(target=_copy, args=(child.stdout, log), daemon=True)
    copier.start()
    try:
        return child.wait(deadline.interrupt - time.monotonic())
    except subprocess.TimeoutExpired:
        return None
    finally:
        _stop(child, deadline.kill - deadline.interrupt)
        copier.join(1)


def _stop(child: subprocess.Popen[bytes], grace_s: float) -> None:
    """Let the command save its work, then kill whatever is left of its process group."""
    try:
        child.send_signal(signal.SIGINT)  # does nothing if it has ended
        with contextlib.suppress(subprocess.TimeoutExpired):
            child.wait(grace_s)
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGKILL)
        child.wait()


def _copy(output: IO[bytes], log: Path) -> None:
    with output, log.open("ab", buffering=0) as file:
        while chunk := os.read(output.fileno(), 2**16):
            file.write(chunk)
            sys.stdout.buffer.write(chunk)
            sys.stdout.flush()
