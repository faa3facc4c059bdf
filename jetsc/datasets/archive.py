"""Finding and loading data sets by name: the UCR archive's, the demo sets, and a user's own."""

import difflib
import glob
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
_SplitFile = tuple[Path, str | None]  # A file, and the member to read if it is a zip.


def load_ucr(name: str, data_dir: DataDir = None) -> tuple[Dataset, Dataset]:
    """Load a data set's training and test series, downloading a UCR set on first use.

    Args:
        name: One of the 128 sets of the UCR archive; "DemoBellFunnel" or "DemoControlCharts",
            which are synthetic and need no download; or any NAME that has files NAME_TRAIN and
            NAME_TEST under `data_dir`. Letter case and punctuation are ignored.
        data_dir: The folder in which sets are kept. The default is `$JETSC_DATA` or, if that is
            not set, a folder in the user's cache.

    Returns:
        train: The training set, with series `x` of shape `(cases, time)`, or
            `(cases, channels, time)` for several channels, and labels `y` of shape `(cases,)`.
        test: The test set, in the same form.

    Raises:
        ValueError: No set has this name, or its files are unreadable or have no labels.
        OSError: The download failed.

    Examples:
        >>> train, test = jetsc.load_ucr("DemoBellFunnel")
        >>> train.x.shape, test.x.shape
        ((90, 64), (180, 64))
        >>> np.unique(train.y).tolist()
        ['bell', 'cylinder', 'funnel']

    References:
        Dau et al. (2018), *The UCR Time Series Classification Archive*.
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
    """Return the folder in which data sets are kept: `$JETSC_DATA`, or one in the user's cache."""
    chosen = os.environ.get("JETSC_DATA")
    return Path(chosen).expanduser() if chosen else platformdirs.user_cache_path("jetsc") / "data"


def is_local(name: str, data_dir: DataDir = None) -> bool:
    """Whether a set loads without a download."""
    local = [*DEMO_SETS, *_local_sets(data_dir)]
    return _match(name, [*local, *ARCHIVE]) in local


def resolve_name(name: str, data_dir: DataDir = None) -> str:
    """Return a set's current name, given an old name or one that differs in case or punctuation."""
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
    """Expand a comma-separated list of data sets and groups of them into names for `load_ucr`.

    Args:
        spec: Names of sets, and any of these groups: "all" (the UCR archive), "paper" (the twelve
            sets of the EA-ConvNets paper), "demo", and "local" (every set under `data_dir`).
        data_dir: The folder in which sets are kept, as in `load_ucr`.

    Returns:
        The sets' current names, in the order given and without repeats.

    Raises:
        ValueError: A name is unknown, or nothing is selected.

    Examples:
        >>> jetsc.select_datasets("gunpoint,demo")
        ['GunPoint', 'DemoBellFunnel', 'DemoControlCharts']
    """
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
    """The current name that `name` refers to, preferring an exact match to a loose one."""
    if name in known:
        return name
    spellings = [*zip(known, known, strict=True), *OLD_NAMES.items()]
    key = name_key(name)
    loose = next((current for other, current in spellings if name_key(other) == key), None)
    return OLD_NAMES.get(name, loose)


def _local_sets(data_dir: DataDir) -> dict[str, tuple[_SplitFile, _SplitFile]]:
    """The training and test file of each set in the folder's zips, or up to two folders deep."""
    folder = _folder(data_dir)
    sets: dict[str, tuple[_SplitFile, _SplitFile]] = {}
    for path in filter(zipfile.is_zipfile, sorted(folder.glob("*.zip"))):
        with zipfile.ZipFile(path) as archive:
            if not any(member.flag_bits & 1 for member in archive.infolist()):  # Not encrypted.
                for name, (train, test) in find_splits(archive.namelist()).items():
                    sets[name] = (path, train), (path, test)
    # Unlike Path.glob, this does not fail when another download removes its temporary folder.
    relative = [
        Path(name).as_posix()
        for depth in range(3)
        for name in glob.glob("*/" * depth + "*_[Tt][RrEe]*", root_dir=folder, include_hidden=True)
        if (folder / name).is_file()
    ]
    for name, (train, test) in find_splits(relative).items():
        sets[name] = (folder / train, None), (folder / test, None)
    for old in sorted(sets.keys() & OLD_NAMES.keys()):
        sets.setdefault(OLD_NAMES[old], sets.pop(old))
    # NAME_eq and NAME_nmv are the equal-length and imputed copies that come beside NAME.
    copies = {name + ending for name in sets for ending in ("_eq", "_nmv")}
    return {name: splits for name, splits in sets.items() if name not in copies}
