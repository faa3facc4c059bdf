"""Saving and restoring stream state as a NumPy archive. docs/streams.md describes the format."""

import json
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.tree_util import KeyPath

from jetsc.fitted import Fitted
from jetsc.settings import HOME, describe
from jetsc.storage.digests import owner_digest
from jetsc.storage.files import check_version, replacing
from jetsc.streaming.step import StreamState
from jetsc.version import __version__

FORMAT = "jetsc-streams"
FORMAT_VERSION = 3


class Snapshot(NamedTuple):
    """A copy of every open stream, on the host.

    Attributes:
        owner: The digest of the model and rule that the streams belong to.
        ids: The streams' ids.
        running: (streams,) whether each stream still has network state.
        state: The `status` of every stream, and the other fields for the running streams only.
        notes: The caller's JSON.
    """

    owner: str
    ids: list[Hashable]
    running: np.ndarray
    state: StreamState
    notes: dict[str, Any]


class Version1Reader(NamedTuple):
    """The functions that reading a file of format version 1 needs.

    Attributes:
        owner: Computes the model's digest as version 1 did.
        upgrade: Maps the file's arrays and `initial` to the `running` and `state` of a `Snapshot`.
    """

    owner: Callable[[], str]
    upgrade: Callable[..., tuple[np.ndarray, StreamState]]


def owner(model: Fitted, rule: Any) -> str:
    """A digest of the weights, labels and rule. Saved state is restored only under the same one."""
    weights = jax.tree.leaves(
        (model.variables, model.scaler.centre, model.calibration.inverse_temperature)
    )
    about = [model.classes.tolist(), model.scaler.kind, _without_modules(describe(rule))]
    return owner_digest(about, weights)


def write_snapshot(path: Path, snapshot: Snapshot) -> None:
    """Write the file atomically. Raise FileExistsError if `path` is a file of another kind."""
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
    contents |= {_name(keys): leaf for keys, leaf in jax.tree.leaves_with_path(snapshot.state)}
    with replacing(path.resolve()) as file:
        np.savez(file, **contents)


def read_snapshot(
    path: Path, expected_owner: str, initial: StreamState, version1: Version1Reader | None
) -> Snapshot:
    """Read a file of any format version, and check that it belongs to this model and rule.

    `initial` is the state of one new stream, which gives the expected structure, shapes and dtypes.
    """
    header = _read_header(path)
    version = header.get("format_version")
    check_version(version, FORMAT_VERSION, f"the stream state {path}")
    old_reader = version1 if version == 1 else None
    if header.get("owner") != (old_reader.owner() if old_reader else expected_owner):
        raise ValueError(f"the streams in {path} were saved with another model or rule")
    with _opened(path) as archive:
        ids = [_id_from_json(one) for one in header["ids"]]
        if old_reader:
            running, state = old_reader.upgrade(archive, initial=initial)
        else:
            running = archive["running"]

            def stored(keys: KeyPath, new: np.ndarray) -> np.ndarray:
                if version == FORMAT_VERSION:
                    return archive[_name(keys)]
                # Version 2 stored the preprocessor's state as `intake`. Arrays that it lacks
                # take their values from a new stream.
                name = _name(keys).replace("preprocessor.", "intake.")
                return archive[name] if name in archive else new.repeat(running.sum(), axis=0)

            state = jax.tree.map_with_path(stored, initial)

    def fits(keys: KeyPath, leaf: np.ndarray, new: np.ndarray) -> bool:
        rows = len(ids) if keys[0].name == "status" else running.sum()
        return (leaf.shape, leaf.dtype) == ((rows, *new.shape[1:]), new.dtype)

    is_mask = (running.shape, running.dtype) == ((len(ids),), bool)
    if not (is_mask and jax.tree.all(jax.tree.map_with_path(fits, state, initial))):
        raise ValueError(f"{path} is damaged: its arrays do not fit the model")
    return Snapshot(header["owner"], ids, running, state, header.get("notes", {}))


def _name(keys: KeyPath) -> str:
    return jax.tree_util.keystr(keys, simple=True, separator=".")


def _without_modules(described: Any) -> Any:
    """Drop module names from a rule's description, so that moving its class keeps its digest."""
    if isinstance(described, dict):
        return {key: _without_modules(value) for key, value in described.items() if key != HOME}
    return list(map(_without_modules, described)) if isinstance(described, list) else described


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
        except Exception as error:  # zipfile and NumPy raise many types.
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
