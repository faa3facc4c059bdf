"""The 128 sets of the UCR archive (Dau et al. 2018), from catalogue.csv.

Sizes are from the archive's DataSummary.csv; Zenodo record numbers are those that aeon 1.6 uses.
"""

import csv
from importlib import resources
from typing import NamedTuple


class ArchiveEntry(NamedTuple):
    """What the catalogue records about one set. `ARCHIVE` maps each set's name to its entry.

    Attributes:
        train: The number of training series.
        test: The number of test series.
        classes: The number of classes.
        length: The length of the longest series.
        record: The number of the set's record at Zenodo.
        in_paper: Whether it is one of the twelve sets of the EA-ConvNets paper.
        old_names: Its other names, in the 2015 release and at timeseriesclassification.com.
        earlier_sizes: `(train, test)` before the set was revised under the same name, or `()`.
        other_zip: Another spelling that the name of its zip file may have, or "".
    """

    train: int
    test: int
    classes: int
    length: int
    record: int
    in_paper: bool
    old_names: tuple[str, ...]
    earlier_sizes: tuple[int, ...]
    other_zip: str


def _entry(row: dict[str, str]) -> ArchiveEntry:
    return ArchiveEntry(
        **{name: int(row[name]) for name in ("train", "test", "classes", "length", "record")},
        in_paper=bool(row["in_paper"]),
        old_names=tuple(row["old_names"].split()),
        earlier_sizes=tuple(map(int, row["earlier_sizes"].split())),
        other_zip=row["other_zip"],
    )


_TABLE = resources.files("jetsc.datasets").joinpath("catalogue.csv").read_text("utf-8")

ARCHIVE = {row["name"]: _entry(row) for row in csv.DictReader(_TABLE.splitlines())}
"""The `ArchiveEntry` of each of the UCR archive's 128 sets, by name."""

PAPER_SETS = tuple(name for name, entry in ARCHIVE.items() if entry.in_paper)
"""The names of the twelve sets of the EA-ConvNets paper."""

OLD_NAMES = {old: name for name, entry in ARCHIVE.items() for old in entry.old_names}
