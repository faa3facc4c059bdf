"""Reading and decompressing files within the size limits, and pairing train and test files."""

import bz2
import gzip
import io
import lzma
import re
import zipfile
from collections.abc import Callable
from pathlib import Path, PurePosixPath
from typing import IO, Any

from jetsc.io.limits import MAX_BYTES, check_limit

TABLE_SUFFIX = re.compile(
    r"\.(csv|tsv|psv|txt|dat|data|log|lvm|npy|parquet|pq|xls[xm]|arff)(\.(gz|bz2|xz|zip))?$", re.I
)
DECOMPRESSORS: dict[str, Callable[..., Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
}

# If a data set comes in several formats, the earliest in this list is read.
_SPLIT_SUFFIXES = (".tsv", ".ts", ".txt", "", ".csv", ".arff", ".npz", ".parquet", ".xlsx")
_SPLIT_FILE = re.compile(r"([^.].*)_(train|test)(\.[a-z]+)??(\.gz|\.bz2|\.xz)?", re.IGNORECASE)


def run_name(file: str) -> str:
    """A file's name without the suffix of its format."""
    return TABLE_SUFFIX.sub("", file)


def read_bytes(path: Path) -> bytes:
    """A file's contents, decompressed if its suffix says so."""
    check_limit(path.stat().st_size, MAX_BYTES, "bytes in a file")
    decompress = DECOMPRESSORS.get(path.suffix.lower())
    if decompress:
        # Only decompressing reveals the size, so do it once without keeping anything.
        with decompress(path) as stream:
            check_limit(stream.seek(MAX_BYTES + 1), MAX_BYTES, "bytes once decompressed")
    elif path.is_file():
        return path.read_bytes()
    contents = io.BytesIO()
    with (decompress or open)(path, "rb") as stream:
        while chunk := stream.read(2**20):  # A pipe has no size to check beforehand.
            contents.write(chunk)
            check_limit(contents.tell(), MAX_BYTES, "bytes in a file")
    return contents.getvalue()


def open_text(data: bytes) -> IO[str]:
    """Open UTF-8 bytes as text, with any line endings and an optional byte order mark."""
    return io.TextIOWrapper(io.BytesIO(data), encoding="utf-8-sig")


def read_member(archive: zipfile.ZipFile, member: str) -> bytes:
    """The contents of one file in a zip."""
    size = archive.getinfo(member).file_size
    check_limit(size, MAX_BYTES, "bytes once decompressed")
    with archive.open(member) as stream:
        return stream.read(size + 1)  # Bounded even if the zip understates the size.


def find_splits(paths: list[str]) -> dict[str, tuple[str, str]]:
    """Pair the NAME_TRAIN and NAME_TEST files among relative paths, as {NAME: (train, test)}.

    The UCR archive's "adjusted" folder is skipped, since it holds imputed and padded copies under
    the same file names as the originals.
    """
    found: dict[tuple[int, int, str, str], dict[str, str]] = {}
    for text in sorted(paths):
        path = PurePosixPath(text)
        match = _SPLIT_FILE.fullmatch(path.name)
        folders = path.parts[:-1]
        if match and not any(f.startswith(".") or f.endswith("_adjusted") for f in folders):
            name, split, suffix = match[1], match[2].lower(), (match[3] or "").lower()
            if suffix in _SPLIT_SUFFIXES:
                key = (len(folders), _SPLIT_SUFFIXES.index(suffix), str(path.parent), name)
                found.setdefault(key, {}).setdefault(split, text)
    pairs: dict[str, tuple[str, str]] = {}
    for (*_, name), splits in sorted(found.items()):
        if len(splits) == 2:
            pairs.setdefault(name, (splits["train"], splits["test"]))
    return pairs
