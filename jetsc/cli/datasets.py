"""`jetsc datasets`: list, download or export the data sets that can be loaded by name."""

import argparse
import codecs
import errno
import os
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jetsc.cli.inputs import SETS_HELP, add_data_dir
from jetsc.cli.output import note, write_csv
from jetsc.storage.files import replacing

if TYPE_CHECKING:
    from jetsc.series.arrays import Dataset

DESCRIPTION = (
    "List, download or export data sets. "
    "These are the UCR archive's, the synthetic demo sets, and any in --data-dir. "
    "It prints CSV with a row for each set: its sizes, its source, and whether it is on disk."
)

_COLUMNS = ("name", "train", "test", "classes", "length", "source", "local")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "sets",
        nargs="?",
        metavar="SETS",
        help=f"{SETS_HELP}. DemoPump is a set of recordings for a monitor (default: list every "
        "known set)",
    )
    add_data_dir(parser)
    add("--download", action="store_true", help="download the chosen sets that are not on disk")
    add(
        "--export",
        type=Path,
        metavar="DIR",
        help="write each set to DIR as NAME-train.csv and NAME-test.csv, with one sample in each "
        "row. Existing files are never overwritten",
    )


def run(args: argparse.Namespace) -> int:
    from jetsc.datasets.archive import is_local, load_ucr
    from jetsc.datasets.demo import DEMO_RECORDINGS

    if args.sets is None and (args.download or args.export):
        raise ValueError("say which sets: all, paper, demo, local or Name,Name")
    names = _select(args.sets, args.data_dir)
    if args.export:
        for path in _export(names, args.data_dir, args.export):
            note(f"Wrote {path}")
    for name in names:
        if args.download and name != DEMO_RECORDINGS and not is_local(name, args.data_dir):
            load_ucr(name, args.data_dir)
            note(f"Downloaded {name}")
    write_csv([_COLUMNS, *(_row(name, args.data_dir) for name in names)])
    return 0


def _select(sets: str | None, data_dir: Path | None) -> list[str]:
    """Return the names that `sets` stands for, or every known name if it is None."""
    from jetsc.datasets.archive import select_datasets
    from jetsc.datasets.demo import DEMO_RECORDINGS

    if sets is not None and sets.lower() == DEMO_RECORDINGS.lower():
        return [DEMO_RECORDINGS]
    if sets is not None:
        return select_datasets(sets, data_dir)
    try:
        return [DEMO_RECORDINGS, *select_datasets("demo,all,local", data_dir)]
    except ValueError:  # There are no local sets.
        return [DEMO_RECORDINGS, *select_datasets("demo,all", data_dir)]


def _load(name: str, data_dir: Path | None) -> tuple[Any, Any]:
    from jetsc.datasets.archive import load_ucr
    from jetsc.datasets.demo import DEMO_RECORDINGS, make_demo_recordings

    return make_demo_recordings() if name == DEMO_RECORDINGS else load_ucr(name, data_dir)


def _row(name: str, data_dir: Path | None) -> tuple[Any, ...]:
    import numpy as np

    from jetsc.datasets.archive import ARCHIVE, DEMO_SETS, is_local
    from jetsc.datasets.demo import DEMO_RECORDINGS

    if entry := ARCHIVE.get(name):
        sizes = entry.train, entry.test, entry.classes, entry.length
        return name, *sizes, "UCR", is_local(name, data_dir)
    if name not in (*DEMO_SETS, DEMO_RECORDINGS):
        return name, "", "", "", "", "data-dir", True  # Sizes would mean reading every file.
    train, test = _load(name, None)
    classes = len(np.unique(np.asarray(train.y)))
    return name, len(train.x), len(test.x), classes, train.x[0].shape[-1], "synthetic", True


def _export(names: list[str], data_dir: Path | None, folder: Path) -> list[Path]:
    """Write all the files or none, since a file left behind would block a second attempt."""
    written = []
    with ExitStack() as undo:
        for name in names:
            for split, data in zip(("train", "test"), _load(name, data_dir), strict=True):
                folder.mkdir(parents=True, exist_ok=True)
                if os.path.lexists(path := folder / f"{data.name}-{split}.csv"):
                    raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), str(path))
                undo.callback(path.unlink, missing_ok=True)
                with replacing(path) as file:
                    write_csv(_long_rows(data, split), codecs.getwriter("utf-8")(file))
                written.append(path)
        undo.pop_all()
    return written


def _long_rows(data: "Dataset", split: str) -> Iterator[tuple[Any, ...]]:
    """Yield a header and then one row for each sample, a layout that `jetsc stream` reads too."""
    import numpy as np

    from jetsc.series.arrays import as_batch, series_lengths

    batch = as_batch(data.x)
    channels = batch.shape[1]
    unnamed = ["value"] if channels == 1 else [f"value_{n}" for n in range(channels)]
    interval = getattr(data, "interval", None)
    yield "id", "time_s" if interval else "time", *(data.channels or unnamed), "label"
    labels = np.asarray(data.y).reshape(len(batch), -1)  # one per series, or one per sample
    for case, length in enumerate(series_lengths(batch)):
        sample_labels = np.broadcast_to(labels[case], batch.shape[2]).tolist()
        name = f"{split}-{case}" if data.ids is None else data.ids[case]
        for time, sample in enumerate(batch[case, :, : max(length, 1)].T.tolist()):
            yield name, f"{time * (interval or 1):.12g}", *sample, sample_labels[time]
