"""The 128 sets of the UCR archive (Dau et al. 2018), from catalogue.csv.

Sizes are from the archive's DataSummary.csv; Zenodo record numbers are those that aeon 1.6 uses.
"""

import csv
from importlib import resources
from typing import NamedTuple


class ArchiveEntry(NamedTuple):
    """A row of the catalogue."""

    train: int  # series
    test: int
    classes: int
    length: int  # of the longest series
    record: int  # at Zenodo
    in_paper: bool  # one of the EA-ConvNets paper's twelve
    old_names: tuple[str, ...]  # in the 2015 release and at timeseriesclassification.com
    earlier_sizes: tuple[int, ...]  # (train, test) before the set was revised in place, or ()
    other_zip: str  # another spelling that its zip may have, or ""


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
PAPER_SETS = tuple(name for name, entry in ARCHIVE.items() if entry.in_paper)
OLD_NAMES = {old: name for name, entry in ARCHIVE.items() for old in entry.old_names}
