"""Time the same sweeps at two commits, each from an empty compilation cache, with their accuracy.

Both run in this Python. A finished sweep is kept in --out, so the same command resumes.
"""

import argparse
import compileall
import hashlib
import io
import json
import os
import subprocess
import sys
import tarfile
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

import jetsc
from benchmarks.process import ROOT, MeasurementError, cache_in, megabytes, unpinned_environment
from benchmarks.tables import RESULTS, Row, hardware, record, show
from jetsc.datasets import default_data_dir, select_datasets

# Two thirds of the 36 smallest of the 54 UCR sets that docs/results/sets.md lists.
SETS = (
    "SmoothSubspace,Chinatown,ECG200,BME,Beef,GunPoint,SyntheticControl,PickupGestureWiimoteZ,"
    "DistalPhalanxTW,SonyAIBORobotSurface1,DodgerLoopDay,DodgerLoopGame,ArrowHead,Trace,"
    "ToeSegmentation1,Lightning2,TwoLeadECG,ShapeletSim,CBF,Adiac,SwedishLeaf,Fish,OSULeaf,CricketX"
)
MODELS = ("rocket", "sinn", "convnet")
SIDES = ("before", "after")

_ACCURACY = {"harmonic_mean": "HM", "prefix_auc": "prefix AUC", "full_error": "full-length error"}


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m benchmarks.commits", description=__doc__)
    add = parser.add_argument
    add("before", type=_commit, metavar="BEFORE", help="a commit, branch or tag")
    add("after", type=_commit, metavar="AFTER", nargs="?", default="HEAD", help="default: HEAD")
    add("--models", nargs="+", default=MODELS, metavar="A,B", help=f"default: {' '.join(MODELS)}")
    add("--datasets", default=SETS, metavar="SETS", help="default: 24 small and middling sets")
    add("--data-dir", type=Path, metavar="DIR", help="where sets are read from and downloaded to")
    add("--out", type=Path, default=ROOT / "runs" / "commits", metavar="DIR")
    add("--table", type=Path, default=RESULTS / "commits.csv", metavar="FILE")
    return parser


def _commit(name: str) -> str:
    command = ["git", "rev-parse", "--short=7", "--verify", "--quiet", f"{name}^{{commit}}"]
    if found := subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout.strip():
        return found
    raise argparse.ArgumentTypeError(f"this repository has no commit {name!r}")


def timed_sweep(commit: str, options: Sequence[str], out: Path) -> Row:
    """Time a sweep with `commit`'s code, or reuse the timing in `out` from the same hardware."""
    key = hashlib.sha256(json.dumps([options, hardware()]).encode()).hexdigest()[:12]
    saved = out / f"{commit}-{key}.json"
    if not saved.exists():
        with tempfile.TemporaryDirectory() as scratch:
            _unpack(commit, Path(scratch))
            found = _run_sweep(options, Path(scratch))
        out.mkdir(parents=True, exist_ok=True)
        saved.write_text(json.dumps(found))
    return json.loads(saved.read_text())


def _unpack(commit: str, folder: Path) -> None:
    archive = subprocess.check_output(["git", "archive", commit, "jetsc"], cwd=ROOT)
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(folder, filter="data")
    compileall.compile_dir(folder, quiet=1)


def _run_sweep(options: Sequence[str], folder: Path) -> Row:
    env = {**unpinned_environment(), "PYTHONPATH": str(folder), **cache_in(folder / "compiled")}
    command = [sys.executable, "-m", "jetsc.sweep", *options, "--out", "sweep"]
    started = time.perf_counter()
    with subprocess.Popen(command, cwd=folder, env=env, stdout=subprocess.DEVNULL) as sweep:
        _, status, usage = os.wait4(sweep.pid, 0)
    seconds = time.perf_counter() - started
    if status:
        raise MeasurementError(f"the sweep ended with status {os.waitstatus_to_exitcode(status)}")
    results = pd.read_csv(folder / "sweep" / "results.csv")
    return {
        "seconds": seconds,
        "processor s": usage.ru_utime + usage.ru_stime,
        "compiled": int(results.compilations.sum()),
        "peak MB": round(megabytes(usage)),
        **{name: results[column].mean() for column, name in _ACCURACY.items()},
    }


def main(argv: Sequence[str] | None = None) -> int:
    args = _parser().parse_args(argv)
    folder = (
        (args.data_dir or default_data_dir()).expanduser().resolve()
    )  # Sweeps change directory.
    sets = select_datasets(args.datasets, folder)
    for name in sets:  # Download now, so that it is not timed.
        jetsc.load_ucr(name, folder)
    for models in args.models:
        options = ["--datasets", ",".join(sets), "--models", models, "--data-dir", str(folder)]
        try:
            found = {side: timed_sweep(vars(args)[side], options, args.out) for side in SIDES}
        except MeasurementError as error:
            print(f"{models}: {error}", file=sys.stderr)
            return 1
        found["after"]["speed-up"] = found["before"]["seconds"] / found["after"]["seconds"]
        table = pd.DataFrame(
            {"models": models, "commit": vars(args)[side], "sets": len(sets), **found[side]}
            for side in SIDES
        )
        show(f"A sweep from an empty cache, on {hardware()}", table)
        record(table.assign(hardware=hardware()), args.table, ["models"])
    return 0


if __name__ == "__main__":
    sys.exit(main())
