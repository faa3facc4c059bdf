"""The file that carries streams across a restart. docs/streams.md describes the format."""

import json
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jetsc.storage.files import check_version, replacing
from jetsc.version import __version__

FORMAT = "jetsc-streams"
FORMAT_VERSION = 1


class Snapshot(NamedTuple):
    """Every open stream, on the host."""

    owner: str  # the fingerprint of the model with the streams' rule
    ids: list[Hashable]
    arrays: dict[str, np.ndarray]


def write_snapshot(path: Path, snapshot: Snapshot) -> None:
    """Write the file whole or not at all, and never over a file of another kind."""
    header = {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "jetsc_version": __version__,
        "owner": snapshot.owner,
        "ids": [_id_to_json(stream) for stream in snapshot.ids],
    }
    if path.exists() and not _is_replaceable(path):
        raise FileExistsError(f"{path} exists and is not saved streams: choose another name")
    path.parent.mkdir(parents=True, exist_ok=True)
    contents: dict[str, Any] = {"header": np.frombuffer(json.dumps(header).encode(), np.uint8)}
    contents |= snapshot.arrays
    with replacing(path.resolve()) as file:
        np.savez(file, **contents)


def read_snapshot(path: Path) -> Snapshot:
    """Read what `write_snapshot` wrote."""
    header = _read_header(path)
    check_version(header.get("format_version"), FORMAT_VERSION, f"the stream state {path}")
    with _opened(path) as archive:
        arrays = {name: archive[name] for name in archive.files if name != "header"}
        return Snapshot(header["owner"], [_id_from_json(one) for one in header["ids"]], arrays)


def _is_replaceable(path: Path) -> bool:
    try:
        return path.is_file() and (path.stat().st_size == 0 or bool(_read_header(path)))
    except ValueError:
        return False


def _read_header(path: Path) -> dict[str, Any]:
    with _opened(path) as archive:
        header = json.loads(archive["header"].tobytes())
        if header["format"] != FORMAT:
            raise ValueError(header["format"])
        return header


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    with path.open("rb") as file:
        try:
            with np.load(file, allow_pickle=False) as archive:
                yield archive
        except MemoryError:
            raise
        except Exception as error:  # zipfile and NumPy raise many kinds
            raise ValueError(f"{path} is damaged, or is not saved streams") from error


def _id_to_json(stream: Any) -> Any:
    if isinstance(stream, tuple):
        return [_id_to_json(part) for part in stream]
    plain = stream.item() if isinstance(stream, np.number | np.bool_) else stream
    if not isinstance(plain, str | int | float | None):
        raise ValueError(f"cannot save the id {stream!r}: use text, numbers or tuples of them")
    return plain


def _id_from_json(stream: Any) -> Hashable:
    return tuple(map(_id_from_json, stream)) if isinstance(stream, list) else stream
