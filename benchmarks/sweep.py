"""Run a sweep from an empty compilation cache, and record its time, programs and memory.

Options that are not listed here go to `python -m jetsc.sweep`.
"""

import argparse
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from benchmarks.process import MeasurementError, cache_in, measure
from benchmarks.tables import RESULTS, hardware, record, show


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        "python -m benchmarks.sweep", description=__doc__, allow_abbrev=False
    )
    add = parser.add_argument
    add("--out", type=Path, metavar="DIR", help="a new folder, to keep the sweep's results in")
    add("--data-dir", metavar="DIR", help="where sets are read from and downloaded to")
    add("--table", type=Path, default=RESULTS / "sweeps.csv", metavar="FILE")
    args, options = parser.parse_known_args(argv)
    if args.out and args.out.exists():
        parser.error(f"{args.out} exists, and a sweep that resumes is no timing")
    with tempfile.TemporaryDirectory() as scratch:
        out, env = args.out or Path(scratch, "sweep"), cache_in(Path(scratch, "compiled"))
        places = ["--out", out, *(["--data-dir", args.data_dir] if args.data_dir else [])]
        started = time.perf_counter()
        try:
            found = measure("workers.classifiers:command", ["sweep", *options, *places], env=env)
        except MeasurementError as error:
            print(error, file=sys.stderr)
            return 1
        seconds = time.perf_counter() - started
        results = pd.read_csv(out / "results.csv")
    row = {
        "options": " ".join(options),
        "sets": results.dataset.nunique(),
        "seconds": round(seconds),
        "compiled": found["compiled"],
        "peak MB": round(found["peak_mb"]),
        "hardware": hardware(),
    }
    show("A sweep from an empty cache", table := pd.DataFrame([row]))
    record(table, args.table, ["options"])
    return 0


if __name__ == "__main__":
    sys.exit(main())
