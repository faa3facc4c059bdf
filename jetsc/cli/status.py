"""Exit statuses, and how errors, interruptions and log messages reach the terminal."""

import contextlib
import logging
import os
import re
import sys
import warnings
from collections.abc import Callable, Iterator

from jetsc.cli.output import note

INCOMPLETE = 1
"""The exit status when only part of the work was done, as when some lines or jobs failed."""
MISTAKE, INTERRUPTED, BROKEN_PIPE = 2, 130, 141

# XLA reports a lack of memory as a RuntimeError with one of these phrases.
_NO_MEMORY = re.compile(r"(out of memory|failed to allocate|std::bad_alloc).*", re.IGNORECASE)


def run_command(command: Callable[[], int]) -> int:
    """Run a command, showing its log messages and turning expected errors into one line.

    A `ValueError`, `OSError` or lack of memory prints its cause instead of a traceback.

    Args:
        command: A function that does the work and returns an exit status.

    Returns:
        That status, or else 2 after such an error, 130 after Ctrl-C, or 141 after a broken pipe.
    """
    try:
        with _showing_notes(), _as_memory_error():
            status = command()
        sys.stdout.flush()
    except BrokenPipeError:
        _give_up_output()
        return BROKEN_PIPE
    except KeyboardInterrupt:
        note("interrupted")
        return INTERRUPTED
    except (ValueError, OSError, MemoryError) as error:
        note(f"error: {_cause(error)}")
        try:
            sys.stdout.flush()
        except OSError:
            _give_up_output()
        return MISTAKE
    return status


@contextlib.contextmanager
def resumable() -> Iterator[None]:
    """Make Ctrl-C exit at once, abandoning running jobs, around work that a rerun resumes."""
    try:
        yield
    except KeyboardInterrupt:
        print("\nInterrupted. The same command resumes.", file=sys.stderr, flush=True)
        os._exit(INTERRUPTED)  # An orderly exit crashes if other threads are inside XLA.


@contextlib.contextmanager
def _as_memory_error() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if found := _NO_MEMORY.search(str(error)):
            raise MemoryError(found[0]) from error
        raise


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        level = f"{record.levelname.lower()}: " if record.levelno > logging.INFO else ""
        note(level + record.getMessage())


@contextlib.contextmanager
def _showing_notes() -> Iterator[None]:
    """Show the `jetsc` logger's records as they come, and Python's warnings at the end."""
    logger, handler = logging.getLogger("jetsc"), _Notes()
    level, propagate = logger.level, logger.propagate
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    logger.propagate = False  # A handler that a library put on the root would print them twice.
    try:
        with warnings.catch_warnings(record=True) as caught:
            # On a full disk JAX warns of each program that it cannot cache, which is harmless.
            warnings.filterwarnings("ignore", "Error writing persistent compilation cache")
            yield
    finally:
        for warning in caught:
            logger.warning("%s", warning.message)
        logger.removeHandler(handler)
        logger.setLevel(level)
        logger.propagate = propagate


def _give_up_output() -> None:
    """Send standard output to the null device, so that Python's flush at exit does not fail."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _cause(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    return f"out of memory. {error}" if isinstance(error, MemoryError) else str(error)
