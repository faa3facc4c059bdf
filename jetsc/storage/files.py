"""Files that appear whole or not at all, and the versions of their formats."""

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
    """Refuse a stored format `version` that this release, which writes `newest`, cannot read."""
    if not isinstance(version, int) or version < 1:
        raise ValueError(f"{what} is damaged: its format version is {version!r}")
    if version > newest:
        raise ValueError(
            f"{what} has format version {version}, from a newer jetsc; jetsc {__version__} "
            f"reads up to version {newest}: upgrade jetsc"
        )


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """Open a file that takes the place of `path` only once it is whole and on disk.

    The drafts of `path` that killed writers left behind are removed first. A device or a pipe
    cannot be replaced, and is written to as it is.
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
        if os.name != "posix":  # where an open file cannot be renamed
            file.close()
        draft.replace(path)
    flush_folder(path.parent)


@contextmanager
def _new_draft(path: Path) -> Iterator[tuple[Path, IO[bytes]]]:
    while True:
        draft = path.with_name(f"{path.name}.{secrets.token_hex(8)}.tmp")
        try:
            with draft.open("xb") as file:
                with suppress(OSError):  # With no locks here, no draft counts as abandoned.
                    _lock(file, wait=True)
                if draft.exists():  # or else another writer removed it before it was locked
                    yield draft, file
                    return
        finally:
            draft.unlink(missing_ok=True)


def _remove_abandoned_drafts(path: Path) -> None:
    for draft in path.parent.glob(f"{glob.escape(path.name)}.{'[0-9a-f]' * 16}.tmp"):
        with suppress(OSError):
            if os.name != "posix":  # where an open file cannot be removed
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
