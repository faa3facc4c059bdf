"""The file that carries streams across a restart. docs/streams.md describes the format."""

import json
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from jetsc.settings import HOME, describe
from jetsc.storage.digests import owner_digest
from jetsc.storage.files import check_version, replacing
from jetsc.streaming.step import StreamState
from jetsc.version import __version__

FORMAT = "jetsc-streams"
FORMAT_VERSION = 3


class Snapshot(NamedTuple):
    """Every open stream, on the host."""

    owner: str
    ids: list[Hashable]
    running: np.ndarray  # (streams,) whether each still holds a slot
    state: StreamState  # a `status` for every stream, and the rest for the running ones
    notes: dict[str, Any]


class Released(NamedTuple):
    """How to read a file of version 1."""

    owner: Callable[[], str]
    upgrade: Callable[..., tuple[np.ndarray, StreamState]]  # of its arrays, and `blank`


def owner(model: Any, rule: Any) -> str:
    """A digest of what gives stream state its meaning: the weights, the labels and the rule."""
    weights = jax.tree.leaves(
        (model.variables, model.scaler.centre, model.calibration.inverse_temperature)
    )
    about = [model.classes.tolist(), model.scaler.kind, _without_homes(describe(rule))]
    return owner_digest(about, weights)


def write_snapshot(path: Path, snapshot: Snapshot) -> None:
    """Write the file whole or not at all, and never over a file of another kind."""
    header = {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "jetsc_version": __version__,
        "owner": snapshot.owner,
        "ids": [_id_to_json(stream) for stream in snapshot.ids],
        "notes": snapshot.notes,
    }
    if path.exists() and not _is_replaceable(path):
        raise FileExistsError(f"{path} exists and is not saved streams: choose another name")
    path.parent.mkdir(parents=True, exist_ok=True)
    contents: dict[str, Any] = {"header": np.frombuffer(json.dumps(header).encode(), np.uint8)}
    contents["running"] = snapshot.running
    contents |= {_name(at): leaf for at, leaf in jax.tree.leaves_with_path(snapshot.state)}
    with replacing(path.resolve()) as file:
        np.savez(file, **contents)


def read_snapshot(path: Path, own: str, blank: StreamState, version1: Released | None) -> Snapshot:
    """Read a file of any released format, for streams of which a new one is `blank`."""
    header = _read_header(path)
    version = header.get("format_version")
    check_version(version, FORMAT_VERSION, f"the stream state {path}")
    released = version1 if version == 1 else None
    if header.get("owner") != (released.owner() if released else own):
        raise ValueError(f"the streams in {path} were saved with another model or rule")
    with _opened(path) as archive:
        ids = [_id_from_json(one) for one in header["ids"]]
        if released:
            running, state = released.upgrade(archive, blank=blank)
        else:
            running = archive["running"]

            def stored(at: Any, new: np.ndarray) -> np.ndarray:
                if version == FORMAT_VERSION:
                    return archive[_name(at)]
                # Version 2 called the preprocessor `intake`. What it lacks starts as in a new stream.
                name = _name(at).replace("preprocessor.", "intake.")
                return archive[name] if name in archive else new.repeat(running.sum(), axis=0)

            state = jax.tree.map_with_path(stored, blank)

    def fits(at: Any, leaf: np.ndarray, new: np.ndarray) -> bool:
        rows = len(ids) if at[0].name == "status" else running.sum()
        return (leaf.shape, leaf.dtype) == ((rows, *new.shape[1:]), new.dtype)

    is_mask = (running.shape, running.dtype) == ((len(ids),), bool)
    if not (is_mask and jax.tree.all(jax.tree.map_with_path(fits, state, blank))):
        raise ValueError(f"{path} is damaged: its arrays do not fit the model")
    return Snapshot(header["owner"], ids, running, state, header.get("notes", {}))


def _name(at: Any) -> str:
    return jax.tree_util.keystr(at, simple=True, separator=".")


def _without_homes(described: Any) -> Any:
    """An outside rule stays the same rule when its class moves to another module."""
    if isinstance(described, dict):
        return {key: _without_homes(own) for key, own in described.items() if key != HOME}
    return list(map(_without_homes, described)) if isinstance(described, list) else described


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
