"""`read_series` beside pyarrow's own CSV reader, as a part of `python -m benchmarks`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.csv

import jetsc
from benchmarks.process import Task, in_turns, measure, peak_mb
from benchmarks.tables import Row
from benchmarks.timing import Setting

ROWS = 1_000_000
LENGTH = 500


def reading(setting: Setting) -> Iterator[Row]:
    """A long CSV with an id, an ISO date and time, three channels and a label.

    The ratio is our time over that of `pyarrow.csv.read_csv`, which only parses the cells.
    "added MB" is the growth of a fresh process's peak memory over one reading.
    """
    most = ROWS if setting.sizes.seconds else 8 * LENGTH
    for rows, by_time in ((most // 4, False), (most, False), (most, True)):
        path = setting.scratch / "long.csv"
        measure("reading:write", path, rows, by_time)
        tasks = [Task("reading:read", (path, ours)) for ours in (True, False)]
        ours, theirs = in_turns(tasks, setting.sizes.seconds)
        ratio = ours["seconds"] / theirs["seconds"]
        yield {
            "rows": rows,
            "sorted by": "time" if by_time else "id",
            "file MB": path.stat().st_size / 1e6,
            "ms": 1000 * ours["seconds"],
            "added MB": round(ours["added_mb"]),
            "pyarrow ms": 1000 * theirs["seconds"],
            "pyarrow's added MB": round(theirs["added_mb"]),
            "ratio": ratio,
        }


def write(path: str, rows: int, by_time: bool) -> dict[str, Any]:
    """Write series of LENGTH samples a second apart, one after another or interleaved."""
    row = np.arange(rows)
    sample, case = np.divmod(row, rows // LENGTH) if by_time else np.divmod(row, LENGTH)[::-1]
    seconds = sample if by_time else row
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(rows, 3)).round(4), columns=[*"xyz"])
    table.insert(0, "time", np.datetime64("2024-01-01", "s") + seconds)
    table.insert(0, "id", np.char.add("pump-", case.astype(str)))
    table.assign(label=np.where(case % 2, "worn", "good")).to_csv(path, index=False)
    return {}


def read(path: str, ours: bool) -> dict[str, Any]:
    """One reader's call, and the memory that it takes once everything is imported."""
    reader = jetsc.read_series if ours else pyarrow.csv.read_csv
    before = peak_mb()
    reader(Path(path))
    return {"call": lambda: reader(Path(path)), "added_mb": peak_mb() - before}
