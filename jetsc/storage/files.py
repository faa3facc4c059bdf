"""Files that appear whole or not at all, and the versions of their formats."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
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
    """Open a file that takes the place of `path` only once it is whole and on disk."""
    draft = path.with_name(f"{path.name}.{secrets.token_hex(8)}.tmp")
    try:
        with draft.open("xb") as file:
            if path.exists():
                shutil.copymode(path, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
        flush_folder(path.parent)
    finally:
        draft.unlink(missing_ok=True)


def flush_folder(folder: Path) -> None:
    """Make the renames in a folder survive a power cut."""
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
