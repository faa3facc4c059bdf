"""Writing and reading the folder of a saved model. docs/saving.md describes the format.

The folder holds a JSON manifest, and an Orbax checkpoint of arrays that the manifest names. A save
writes a new checkpoint beside the old one and then replaces the manifest. That rename is atomic, so
the folder holds a complete model at every moment.
"""

import hashlib
import json
import logging
import os
import re
import secrets
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from filelock import FileLock

from jetsc.settings import UnknownClassError
from jetsc.storage.digests import digest
from jetsc.storage.files import check_version, flush_folder, replacing
from jetsc.version import __version__

FORMAT = "jetsc-model"
FORMAT_VERSION = 3
MANIFEST = "jetsc-model.json"

_LOCK = "jetsc-model.lock"
# The names that a save creates beside the manifest, including those left by an interrupted save.
_GENERATED_NAMES = re.compile(
    r"jetsc-arrays-[0-9a-f]{16}(\.orbax-checkpoint-tmp.*)?|jetsc-model\.json\.[0-9a-f]{16}\.tmp"
)
_FILE_BROWSER_FILES = {".DS_Store", "Thumbs.db", "desktop.ini"}
_OVERHEAD_BYTES = 2**17  # The allowance for the manifest and Orbax's metadata.
_SYSTEM_ERROR = re.compile(r"os_error_code='(\d+)'")  # How TensorStore quotes an errno.

Arrays = dict[str, np.ndarray]
Loaded = TypeVar("Loaded")


def write_folder(path: str | os.PathLike[str], description: dict[str, Any], arrays: Arrays) -> None:
    """Save a model as the folder `path`, which must be new, empty, or hold only a model."""
    folder = Path(path).expanduser().resolve()
    check_destination(folder)
    folder.mkdir(parents=True, exist_ok=True)
    with _short_os_errors(folder), FileLock(folder / _LOCK):
        try:
            _check_disk_space(folder, arrays)
            manifest = {
                "format": FORMAT,
                "format_version": FORMAT_VERSION,
                "jetsc_version": __version__,
                "classifier": description,
                **_write_arrays(folder, arrays),
            }
            manifest["sha256"] = _manifest_digest(manifest)
            with replacing(folder / MANIFEST) as file:
                file.write(json.dumps(manifest, indent=1).encode())
        finally:
            _remove_unused_parts(folder)


def read_folder(
    path: str | os.PathLike[str], assemble: Callable[[int, dict[str, Any], Arrays], Loaded]
) -> Loaded:
    """Read a model's folder, and return `assemble(format_version, description, arrays)`."""
    folder = Path(path).expanduser()
    while True:
        manifest = _read_manifest(folder)
        try:
            description, arrays = manifest["classifier"], _read_arrays(folder.resolve(), manifest)
            return assemble(manifest["format_version"], description, arrays)
        except UnknownClassError as error:
            raise UnknownClassError(f"cannot load {folder}: {error}") from None
        except (PermissionError, ImportError, MemoryError):
            raise
        except Exception as error:  # TensorStore and users' model classes raise many types.
            # If the manifest has changed, a concurrent save removed the arrays, so read again.
            if _read_manifest(folder) == manifest:
                raise ValueError(f"the model {folder} is damaged: {_cause(error)}") from error


def check_destination(path: str | os.PathLike[str]) -> None:
    """Refuse a `path` that cannot be written, or holds anything but a model."""
    folder = Path(path).expanduser()
    nearest = next(parent for parent in (folder, *folder.parents) if parent.exists())
    if not nearest.is_dir():
        raise FileExistsError(f"{nearest} is a file, not a folder: save the model elsewhere")
    if not os.access(nearest, os.W_OK):
        raise PermissionError(f"cannot save a model in {nearest}: it is not writable")
    if nearest != folder:
        return
    known = {MANIFEST, _LOCK, *_FILE_BROWSER_FILES}
    for name in sorted(os.listdir(folder)):
        if name not in known and not _GENERATED_NAMES.fullmatch(name):
            raise FileExistsError(
                f"{folder} holds {name!r}, which is not part of a jetsc model: "
                "save to a new or empty folder"
            )


@contextmanager
def _short_os_errors(folder: Path) -> Iterator[None]:
    """Turn a failed write, such as to a full disk, into one short OSError that names the folder."""
    try:
        yield
    except (OSError, ValueError) as error:
        quoted = _SYSTEM_ERROR.search(str(error))
        if not (code := int(quoted[1]) if quoted else getattr(error, "errno", None)):
            raise
        raise OSError(
            code, f"{os.strerror(code)}, so the model is not saved", str(folder)
        ) from None


def _check_disk_space(folder: Path, arrays: Arrays) -> None:
    """Write a trial file as large as the model, so that a full disk fails here.

    Inside Orbax, it would print tracebacks from other threads.
    """
    with tempfile.TemporaryFile(dir=folder) as trial:
        trial.writelines(array.tobytes() for array in arrays.values())
        trial.write(os.urandom(_OVERHEAD_BYTES))


def _write_arrays(folder: Path, arrays: Arrays) -> dict[str, Any]:
    """Write a new checkpoint in the model's folder; return the manifest's entries for it."""
    checkpoint = folder / f"jetsc-arrays-{secrets.token_hex(8)}"
    with _checkpointer() as orbax:  # Orbax refuses empty arrays, so the manifest lists them.
        orbax.save(checkpoint, {name: array for name, array in arrays.items() if array.size})
    for marker in checkpoint.glob("commit_success.txt"):
        # Orbax writes the absolute path there, which a shared model should not reveal.
        marker.write_text("")
    flush_folder(folder)
    files = filter(Path.is_file, sorted(checkpoint.rglob("*")))
    return {
        "arrays": checkpoint.name,
        "files": {file.relative_to(checkpoint).as_posix(): _file_digest(file) for file in files},
        "empty_arrays": {name: [a.shape, a.dtype.str] for name, a in arrays.items() if not a.size},
    }


def _read_arrays(folder: Path, manifest: dict[str, Any]) -> Arrays:
    """Verify every checksum, since TensorStore reads missing data as zeros, and read the arrays."""
    if _manifest_digest(manifest) != manifest["sha256"]:
        raise ValueError(f"{MANIFEST} does not match its checksum")
    checkpoint = folder / manifest["arrays"]
    for name, checksum in manifest["files"].items():
        if not (checkpoint / name).is_file() or _file_digest(checkpoint / name) != checksum:
            raise ValueError(f"{checkpoint.name}/{name} is missing or does not match its checksum")
    arrays = _restore(checkpoint)
    for name, (shape, dtype) in manifest["empty_arrays"].items():
        arrays[name] = np.empty(0, dtype).reshape(shape)
    return arrays


def _restore(checkpoint: Path) -> Arrays:
    """Read a checkpoint with TensorStore, since importing Orbax takes longer than a prediction."""
    import tensorstore

    base = {"driver": "file", "path": f"{checkpoint.as_posix()}/"}
    store = tensorstore.KvStore.open({"driver": "ocdbt", "base": base}).result()
    keys = [key.decode().rpartition("/") for key in store.list().result()]
    opened = {
        name: tensorstore.open({"driver": "zarr"}, kvstore=store / f"{name}/", read=True)
        for name, _, part in keys
        if part == ".zarray"
    }
    return {name: array.result().read().result() for name, array in opened.items()}


def _read_manifest(folder: Path) -> dict[str, Any]:
    if not folder.exists():
        raise FileNotFoundError(f"there is no model at {folder}")
    if not (folder / MANIFEST).is_file():
        raise ValueError(f"{folder} is not a jetsc model, which is a folder holding {MANIFEST}")
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
    except ValueError:
        manifest = None
    if not isinstance(manifest, dict) or manifest.get("format") != FORMAT:
        raise ValueError(f"the model {folder} is damaged: {MANIFEST} is not a model's manifest")
    check_version(manifest.get("format_version"), FORMAT_VERSION, f"the model {folder}")
    return manifest


def _remove_unused_parts(folder: Path) -> None:
    """Delete what the manifest on disk does not name: old arrays, or those of a failed save."""
    try:
        in_use = _read_manifest(folder)["arrays"] if (folder / MANIFEST).exists() else None
    except (OSError, ValueError, KeyError):
        return  # With no readable manifest, any of the arrays might be needed.
    for entry in folder.iterdir():
        if entry.name != in_use and _GENERATED_NAMES.fullmatch(entry.name):
            if entry.is_dir():
                shutil.rmtree(entry, ignore_errors=True)
            else:
                entry.unlink()


@contextmanager
def _checkpointer() -> Iterator[Any]:
    # Orbax configures the root logger, on import and on use, unless it already has a handler.
    placeholder = logging.NullHandler()
    logging.root.addHandler(placeholder)
    try:
        import orbax.checkpoint as ocp

        # These options fix the layout that `_restore` reads.
        handler = ocp.PyTreeCheckpointHandler(use_ocdbt=True, use_zarr3=False)
        with ocp.Checkpointer(handler) as checkpointer:
            yield checkpointer
    finally:
        logging.root.removeHandler(placeholder)


def _manifest_digest(manifest: dict[str, Any]) -> str:
    return digest({key: value for key, value in manifest.items() if key != "sha256"})


def _file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _cause(error: Exception) -> str:
    if isinstance(error, KeyError):
        return f"it lacks {error}"
    return (str(error).splitlines() or [type(error).__name__])[0][:200]
