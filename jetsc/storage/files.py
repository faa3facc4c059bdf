"""Atomic file writes, and the check of a stored format's version.

A file is written as a *draft*, a temporary file beside it, which is then renamed into place.
"""

import glob
import os
import secrets
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from jetsc.version import __version__


def check_version(version: Any, newest: int, what: str) -> None:
    """Raise ValueError unless the format `version` of the file `what` is from 1 to `newest`."""
    if not isinstance(version, int) or version < 1:
        raise ValueError(f"{what} is damaged: its format version is {version!r}")
    if version > newest:
        raise ValueError(
            f"{what} has format version {version}, from a newer jetsc; jetsc {__version__} "
            f"reads up to version {newest}: upgrade jetsc"
        )


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """Write a file atomically: it replaces `path` only once it is complete and flushed to disk.

    Temporary files that killed writers of `path` left behind are removed first. A device or a pipe
    cannot be replaced, so it is written to directly.

    Args:
        path: The file to create or replace.

    Yields:
        A file that is open for binary writing. If the block raises, `path` is left as it was.
    """
    if path.exists() and not path.is_file():
        with path.open("wb") as special:
            yield special
        return
    _remove_abandoned_drafts(path)
    with _new_draft(path) as (draft, file):
        if path.exists():
            shutil.copymode(path, draft)
        yield file
        file.flush()
        os.fsync(file.fileno())
        if os.name != "posix":  # Windows cannot rename an open file.
            file.close()
        draft.replace(path)
    flush_folder(path.parent)


@contextmanager
def _new_draft(path: Path) -> Iterator[tuple[Path, IO[bytes]]]:
    """Create a temporary file beside `path`, locked to show that its writer is alive."""
    while True:
        draft = path.with_name(f"{path.name}.{secrets.token_hex(8)}.tmp")
        try:
            with draft.open("xb") as file:
                with suppress(OSError):  # Where locks are unsupported, no draft is ever removed.
                    _lock(file, wait=True)
                # Another writer may have removed the draft before it was locked.
                if draft.exists():
                    yield draft, file
                    return
        finally:
            draft.unlink(missing_ok=True)


def _remove_abandoned_drafts(path: Path) -> None:
    """Remove the drafts of `path` that no living writer has locked."""
    for draft in path.parent.glob(f"{glob.escape(path.name)}.{'[0-9a-f]' * 16}.tmp"):
        with suppress(OSError):
            if os.name != "posix":  # Windows refuses to remove a file that is still open.
                draft.unlink()
            with draft.open("r+b") as file:
                _lock(file, wait=False)
                draft.unlink()


def _lock(file: IO[bytes], *, wait: bool) -> None:
    """Take a lock that lasts until the file is closed or the process dies."""
    if sys.platform != "win32":
        import fcntl

        fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))


def flush_folder(folder: Path) -> None:
    """Make the renames in a folder survive a power cut."""
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
