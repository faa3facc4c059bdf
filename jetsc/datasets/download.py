"""Downloading a set of the UCR archive. It appears in the data folder only once it is verified."""

import os
import tempfile
import zipfile
import zlib
from collections import Counter
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np

from jetsc.datasets.catalogue import ARCHIVE, OLD_NAMES
from jetsc.datasets.hosts import Host, NoAnswer, Refused, Transient, host_of
from jetsc.io.decode.sources import find_splits, read_member

ZIP_ADDRESS = "https://timeseriesclassification.com/aeon-toolkit/{name}.zip"
SPLIT_ADDRESS = "https://zenodo.org/records/{record}/files/{name}_{split}.ts"
PAUSE_S = 1.0  # The pause between requests to either host. Zenodo allows as few as 60 a minute.


class OfflineError(OSError):
    """No host answered despite retries, so other downloads would probably fail too."""


class _Source(NamedTuple):
    """One place to download a set from."""

    urls: tuple[str, ...]  # One zip, or the training file and the test file.
    pause_s: float

    @property
    def host(self) -> Host:
        return host_of(self.urls[0])


def download(name: str, folder: Path) -> None:
    """Create `folder/name` from the first source whose files have the catalogue's shapes."""
    target = folder / name
    if target.exists() and any(target.iterdir()) and not find_splits(os.listdir(target)):
        raise FileExistsError(
            f"{target} has no pair of {name}_TRAIN and {name}_TEST files: "
            "complete it, or move it away so that the set can be downloaded"
        )
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".download-", dir=folder) as scratch:
        staged = _fetch_from_any(name, _sources(name), Path(scratch))
        try:
            staged.rename(target)
        except OSError:
            if not (target.is_dir() and find_splits(os.listdir(target))):
                raise  # Otherwise another process finished the same download first.


def _sources(name: str) -> list[_Source]:
    """The mirrors in $JETSC_MIRRORS if there are any, and otherwise the two public hosts."""
    mirrors = [url.strip() for url in os.environ.get("JETSC_MIRRORS", "").split(",") if url.strip()]
    if not all("{name}" in url for url in mirrors):
        raise ValueError("each address in JETSC_MIRRORS must contain {name}")
    if mirrors:
        return [_Source((url.replace("{name}", name),), pause_s=0) for url in mirrors]
    entry = ARCHIVE[name]
    zips = [(ZIP_ADDRESS.format(name=spelt),) for spelt in (name, entry.other_zip) if spelt]
    splits = tuple(
        SPLIT_ADDRESS.format(record=entry.record, name=name, split=split)
        for split in ("TRAIN", "TEST")
    )
    return [_Source(urls, PAUSE_S) for urls in (*zips, splits)]


def _fetch_from_any(name: str, sources: list[_Source], scratch: Path) -> Path:
    """Try the sources until one gives the set's two files, and return the folder that holds them.

    The host with the fewest consecutive failures is tried next. After a transient failure a source
    is retried, up to its host's limit. After any other failure it is dropped.
    """
    waiting = {source: scratch / str(number) for number, source in enumerate(sources)}
    tries: Counter[str] = Counter()
    causes, answered = {}, False
    while waiting:
        source = min(waiting, key=lambda source: source.host.failures)
        try:
            return _fetch_checked(name, source, waiting[source])
        except (Transient, Refused, ValueError) as error:
            causes[source] = f"{source.host.name}: {error}"
            answered |= not isinstance(error, NoAnswer)
            if isinstance(error, Transient):
                tries[source.host.name] += 1
                source.host.back_off(tries[source.host.name])
            else:
                del waiting[source]
        waiting = {s: place for s, place in waiting.items() if tries[s.host.name] < s.host.tries}
    raise (OSError if answered else OfflineError)(
        f"cannot download {name} ({'; '.join(dict.fromkeys(causes.values()))}). "
        f"If you have the files, put them in DIR/{name}/ as {name}_TRAIN and {name}_TEST "
        "(.tsv or .ts) and pass --data-dir DIR"
    )


def _fetch_checked(name: str, source: _Source, scratch: Path) -> Path:
    """Download and verify a set from one source, reusing files that an earlier try completed."""
    staged = scratch / name
    if len(source.urls) == 1:
        archive = source.host.fetch(source.urls[0], scratch / "set.zip", source.pause_s)
        paths = _unzip_splits(name, archive, staged)
    else:
        paths = [
            source.host.fetch(url, staged / PurePosixPath(url).name, source.pause_s)
            for url in source.urls
        ]
    _check_shapes(name, paths)
    return staged


def _unzip_splits(name: str, path: Path, folder: Path) -> list[Path]:
    """Extract only the training and test files. pooch's Unzip has no limit on a member's size."""
    try:
        with zipfile.ZipFile(path) as archive:
            for found, members in find_splits(archive.namelist()).items():
                if OLD_NAMES.get(found, found) == name:
                    folder.mkdir()
                    paths = [folder / PurePosixPath(member).name for member in members]
                    for member, split in zip(members, paths, strict=True):
                        split.write_bytes(read_member(archive, member))
                    return paths
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError):
        raise ValueError("the reply is not a readable zip file") from None
    raise ValueError(f"the zip has no {name}_TRAIN and {name}_TEST")


def _check_shapes(name: str, paths: list[Path]) -> None:
    """Verify downloaded files against the catalogue's sizes, as the archive has no checksums."""
    from jetsc.io.series import read_series

    try:
        train, test = map(read_series, paths)
    except ValueError as error:
        raise ValueError(str(error).replace(f"{paths[0].parent}{os.sep}", "")) from None
    entry = ARCHIVE[name]
    classes = 0 if train.y is None or test.y is None else len(np.unique(train.y))
    found = (len(train.x), len(test.x), classes, max(train.x.shape[-1], test.x.shape[-1]))
    sizes = entry.earlier_sizes if found[:2] == entry.earlier_sizes else entry[:2]
    # The archive's summary table gives no length for a set whose series differ in length.
    length = found[3] if np.isnan(train.x[..., -1]).any() else entry.length
    if found != (*sizes, entry.classes, length):
        raise ValueError(f"(train, test, classes, length) is {found}, expected {entry[:4]}")
