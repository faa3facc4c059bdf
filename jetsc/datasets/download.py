"""Fetching one of the archive's sets into the data folder, whole or not at all."""

import io
import os
import tempfile
import zipfile
import zlib
from pathlib import Path, PurePosixPath
from typing import Any, cast

import numpy as np

from jetsc.datasets.catalogue import ARCHIVE, EARLIER_SIZES, OLD_NAMES
from jetsc.io.sources import MAX_BYTES, check_limit, find_splits, read_member
from jetsc.version import __version__

# A host is the addresses to fetch from it: one zip, or the training and the test file.
HOSTS = (
    ("https://timeseriesclassification.com/aeon-toolkit/{name}.zip",),
    (
        "https://zenodo.org/records/{record}/files/{name}_TRAIN.ts",
        "https://zenodo.org/records/{record}/files/{name}_TEST.ts",
    ),
)
_TIMEOUTS = (4, 20)  # seconds to connect, and between bytes


class OfflineError(OSError):
    """No host answered, so other downloads would fail too."""


class _Unreachable(OSError):
    """One host did not answer."""


class _BoundedBuffer(io.BytesIO):
    def write(self, chunk: Any) -> int:
        check_limit(self.tell() + len(chunk), MAX_BYTES, "bytes in a download")
        return super().write(chunk)


def download(name: str, folder: Path) -> None:
    """Create `folder/name` from the first host whose files have the catalogue's shapes."""
    target = folder / name
    if target.exists() and any(target.iterdir()) and not find_splits(os.listdir(target)):
        raise FileExistsError(
            f"{target} has no pair of {name}_TRAIN and {name}_TEST files: "
            "complete it, or move it away so that the set can be downloaded"
        )
    folder.mkdir(parents=True, exist_ok=True)
    failures: list[tuple[str, Exception]] = []
    for host in _hosts():
        urls = [
            url.replace("{name}", name).replace("{record}", str(ARCHIVE[name].record))
            for url in host
        ]
        try:
            _install(name, _fetch_splits(name, urls), target)
            return
        except (_Unreachable, ValueError) as error:
            failures.append((urls[0].split("://")[-1].split("/")[0].split("@")[-1], error))
    offline = all(isinstance(error, _Unreachable) for _, error in failures)
    raise (OfflineError if offline else OSError)(
        f"cannot download {name} ({'; '.join(f'{host}: {error}' for host, error in failures)}). "
        f"If you have the files, put them in DIR/{name}/ as {name}_TRAIN and {name}_TEST "
        "(.tsv or .ts) and pass --data-dir DIR"
    )


def _hosts() -> tuple[tuple[str, ...], ...]:
    mirrors = [url.strip() for url in os.environ.get("JETSC_MIRRORS", "").split(",") if url.strip()]
    if not all("{name}" in url for url in mirrors):
        raise ValueError("each address in JETSC_MIRRORS must contain {name}")
    return tuple((url,) for url in mirrors) or HOSTS


def _fetch_splits(name: str, urls: list[str]) -> dict[str, bytes]:
    """File name -> contents, for the training and then the test file."""
    if len(urls) == 2:
        return {PurePosixPath(url).name: _fetch(url) for url in urls}
    contents = io.BytesIO(_fetch(urls[0]))
    try:
        with zipfile.ZipFile(contents) as archive:
            for found, pair in find_splits(archive.namelist()).items():
                if OLD_NAMES.get(found, found) == name:
                    return {PurePosixPath(path).name: read_member(archive, path) for path in pair}
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError):
        raise ValueError("the reply is not a readable zip file") from None
    raise ValueError(f"the zip has no {name}_TRAIN and {name}_TEST")


def _fetch(url: str) -> bytes:
    import pooch
    import requests

    get = pooch.HTTPDownloader(
        timeout=_TIMEOUTS, chunk_size=2**16, headers={"User-Agent": f"jetsc/{__version__}"}
    )
    contents = _BoundedBuffer()
    try:
        get(url, contents, None)
    except requests.HTTPError as error:
        with cast(requests.Response, error.response) as response:
            raise ValueError(f"HTTP status {response.status_code}") from None
    except requests.RequestException as error:
        if isinstance(error, requests.ConnectionError | requests.Timeout) and not contents.tell():
            raise _Unreachable("no answer") from None
        raise ValueError(f"the transfer failed with {type(error).__name__}") from None
    return contents.getvalue()


def _install(name: str, files: dict[str, bytes], target: Path) -> None:
    with tempfile.TemporaryDirectory(prefix=".download-", dir=target.parent) as scratch:
        staged = Path(scratch, name)
        staged.mkdir()
        for file_name, contents in files.items():
            (staged / file_name).write_bytes(contents)
        _check_shapes(name, [staged / file_name for file_name in files])
        try:
            staged.rename(target)
        except OSError:
            if not (target.is_dir() and find_splits(os.listdir(target))):
                raise  # Otherwise another process finished the same download first.


def _check_shapes(name: str, paths: list[Path]) -> None:
    """The archive publishes no checksums, so its summary table is the check."""
    from jetsc.io.files import read_series

    try:
        train, test = map(read_series, paths)
    except ValueError as error:
        raise ValueError(str(error).replace(f"{paths[0].parent}{os.sep}", "")) from None
    entry = ARCHIVE[name]
    classes = 0 if train.y is None or test.y is None else len(np.unique(train.y))
    found = (len(train.x), len(test.x), classes, max(train.x.shape[-1], test.x.shape[-1]))
    sizes = EARLIER_SIZES[name] if found[:2] == EARLIER_SIZES.get(name) else entry[:2]
    # The archive's own table gives no length for sets of unequal lengths.
    length = found[3] if np.isnan(train.x[..., -1]).any() else entry.length
    if found != (*sizes, entry.classes, length):
        raise ValueError(f"(train, test, classes, length) is {found}, expected {entry[:4]}")
