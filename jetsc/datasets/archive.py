"""Data sets by name: the UCR archive's, the demo sets, and users' own under the data folder."""

import difflib
import os
import zipfile
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import platformdirs

from jetsc.datasets.catalogue import ARCHIVE, OLD_NAMES, PAPER_SETS, ArchiveEntry
from jetsc.datasets.demo import DEMO_SETS, make_demo
from jetsc.datasets.download import OfflineError, download
from jetsc.io.decode.sources import find_splits
from jetsc.io.names import name_key
from jetsc.series.arrays import Dataset

__all__ = [
    "ARCHIVE",
    "DEMO_SETS",
    "PAPER_SETS",
    "ArchiveEntry",
    "OfflineError",
    "default_data_dir",
    "is_local",
    "load_ucr",
    "resolve_name",
    "select_datasets",
]

DataDir = str | os.PathLike[str] | None
_Split = tuple[Path, str | None]  # a file, and the member to read if it is a zip


def load_ucr(name: str, data_dir: DataDir = None) -> tuple[Dataset, Dataset]:
    """The training and test series of a set, downloaded first if it is the archive's and absent.

    Args:
        name: one of the archive's sets, a demo set, or any NAME with files NAME_TRAIN and
            NAME_TEST under `data_dir`.
        data_dir: where sets are kept; by default $JETSC_DATA, then the user's cache folder.
    """
    local = _local_sets(data_dir)
    name = _resolve(name, local, data_dir)
    if name in DEMO_SETS:
        return make_demo(name)
    from jetsc.io.series import read_series  # pandas is slow to import, and only reading needs it.

    if name not in local:
        download(name, _folder(data_dir))
        local = _local_sets(data_dir)
    (train_path, train_member), (test_path, test_member) = local[name]
    train = read_series(train_path, member=train_member)
    test = read_series(test_path, member=test_member, channel_names=train.channels)
    for data, path in ((train, train_path), (test, test_path)):
        if data.y is None:
            raise ValueError(f"{path}: the series have no labels")
    return replace(train, name=name), replace(test, name=name)


def default_data_dir() -> Path:
    """$JETSC_DATA, or else a folder in the user's cache."""
    chosen = os.environ.get("JETSC_DATA")
    return Path(chosen).expanduser() if chosen else platformdirs.user_cache_path("jetsc") / "data"


def is_local(name: str, data_dir: DataDir = None) -> bool:
    """Whether a set loads without a download."""
    local = [*DEMO_SETS, *_local_sets(data_dir)]
    return _match(name, [*local, *ARCHIVE]) in local


def resolve_name(name: str, data_dir: DataDir = None) -> str:
    """A set's current name, from an old one or one in other letter case or punctuation."""
    return _resolve(name, _local_sets(data_dir), data_dir)


def _resolve(name: str, local: Iterable[str], data_dir: DataDir) -> str:
    known = list(dict.fromkeys([*DEMO_SETS, *local, *ARCHIVE]))
    if match := _match(name, known):
        return match
    by_key = {name_key(other): other for other in known}
    nearest = difflib.get_close_matches(name_key(name), by_key, n=1)
    raise ValueError(
        f"no data set named {name!r} in the UCR archive or in {_folder(data_dir)}: "
        + (f"did you mean {by_key[nearest[0]]}?" if nearest else "`jetsc datasets` lists them")
    )


def select_datasets(spec: str, data_dir: DataDir = None) -> list[str]:
    """The sets meant by names and the groups all, paper, demo and local, separated by commas."""
    groups = {"all": tuple(ARCHIVE), "paper": PAPER_SETS, "demo": DEMO_SETS}
    names: list[str] = []
    local = _local_sets(data_dir)
    for word in filter(None, map(str.strip, spec.split(","))):
        if word.lower() == "local":
            if not local:
                raise ValueError(
                    f"no data sets in {_folder(data_dir)}: expected NAME/NAME_TRAIN.tsv and "
                    "NAME/NAME_TEST.tsv (or .ts, .csv, ...) under --data-dir"
                )
            names += sorted(local, key=str.lower)
        else:
            names += groups.get(word.lower()) or [_resolve(word, local, data_dir)]
    if not names:
        raise ValueError("no data sets named: give all, paper, demo, local or Name,Name")
    return list(dict.fromkeys(names))


def _folder(data_dir: DataDir) -> Path:
    return default_data_dir() if data_dir is None else Path(data_dir).expanduser()


def _match(name: str, known: list[str]) -> str | None:
    if name in known:
        return name
    spellings = [*zip(known, known, strict=True), *OLD_NAMES.items()]
    key = name_key(name)
    loose = next((current for other, current in spellings if name_key(other) == key), None)
    return OLD_NAMES.get(name, loose)


def _local_sets(data_dir: DataDir) -> dict[str, tuple[_Split, _Split]]:
    """The sets in the folder's zips, and in its files down to two folders deep."""
    folder = _folder(data_dir)
    sets: dict[str, tuple[_Split, _Split]] = {}
    for path in filter(zipfile.is_zipfile, sorted(folder.glob("*.zip"))):
        with zipfile.ZipFile(path) as archive:
            if not any(member.flag_bits & 1 for member in archive.infolist()):  # no password
                for name, (train, test) in find_splits(archive.namelist()).items():
                    sets[name] = (path, train), (path, test)
    files = [path for depth in range(3) for path in folder.glob("*/" * depth + "*_[Tt][RrEe]*")]
    relative = [path.relative_to(folder).as_posix() for path in files if path.is_file()]
    for name, (train, test) in find_splits(relative).items():
        sets[name] = (folder / train, None), (folder / test, None)
    for old in sorted(sets.keys() & OLD_NAMES.keys()):
        sets.setdefault(OLD_NAMES[old], sets.pop(old))
    # NAME_eq and NAME_nmv are the equal-length and imputed copies that come beside NAME.
    copies = {name + ending for name in sets for ending in ("_eq", "_nmv")}
    return {name: splits for name, splits in sets.items() if name not in copies}
