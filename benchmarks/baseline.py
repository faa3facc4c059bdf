"""Run the MiniRocket baseline, and optionally aeon's TEASER, on named data sets.

Each set's logits are saved, so a rerun fits only the missing sets and re-evaluates the rest.
"""

import argparse
import hashlib
import json
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

import jetsc
from benchmarks import rules
from benchmarks.minirocket import Scores, fit_and_score
from benchmarks.process import MeasurementError, measure
from benchmarks.tables import RESULTS, SCORES, Row, cores, hardware, record, show, versions
from jetsc.datasets import select_datasets
from jetsc.metrics import harmonic_mean
from jetsc.series import as_batch, encode_labels, label_codes

FORMAT = 1


class UnsuitableError(ValueError):
    """The baseline is not defined for a set."""


class Task(NamedTuple):
    """Series (cases, channels, time) and class codes. `train_total` is the count before any cap."""

    train: np.ndarray
    train_codes: np.ndarray
    test: np.ndarray
    test_codes: np.ndarray
    train_total: int

    def digest(self) -> str:
        return hashlib.sha256(b"".join(np.asarray(part).tobytes() for part in self)).hexdigest()


def load_task(name: str, data_dir: str | None, most_train: int | None = None) -> Task:
    """A set's default split, with a stratified sample of at most `most_train` training series."""
    train, test = jetsc.load_ucr(name, data_dir)
    x, x_test = (as_batch(part.x).astype(np.float32) for part in (train, test))
    if x.shape[1:] != x_test.shape[1:] or np.isnan(x).any() or np.isnan(x_test).any():
        raise UnsuitableError("MiniRocket takes neither unequal lengths nor missing samples")
    classes, codes = encode_labels(train.y, len(x))
    if most_train is not None and most_train < len(classes):
        raise ValueError(f"--most-train is fewer than the {len(classes)} classes")
    rng, position = np.random.default_rng(0), np.empty(len(x))
    for code, count in enumerate(np.bincount(codes)):
        position[codes == code] = rng.permutation(count) / count
    rows = np.sort(np.argsort(position, kind="stable")[:most_train])
    return Task(x[rows], codes[rows], x_test, label_codes(classes, test.y, len(x_test)), len(x))


def stored_scores(name: str, task: Task, folder: Path, refit: bool = False) -> tuple[Scores, Row]:
    """The baseline's logits and the timings of their fit, reused from `folder` if saved there."""
    path = folder / f"{name}-{task.digest()[:12]}.npz"
    if refit or not path.exists():
        scores, seconds = fit_and_score(*task[:4])
        costs = {**seconds, "hardware": hardware(), "versions": versions()}
        folder.mkdir(parents=True, exist_ok=True)
        unfinished = path.with_suffix(".part.npz")
        np.savez(unfinished, format=FORMAT, record=json.dumps(costs), **scores._asdict())
        unfinished.replace(path)
    with np.load(path) as stored:
        if stored["format"] != FORMAT:
            raise ValueError(f"{path} has format {stored['format']}, not {FORMAT}: use --refit")
        return Scores(*(stored[part] for part in Scores._fields)), json.loads(str(stored["record"]))


def run_teaser(name: str, data_dir: str | None, most_train: int | None) -> Row:
    """aeon's TEASER with its default settings."""
    from aeon.classification.early_classification import TEASER

    task, started = load_task(name, data_dir, most_train), time.perf_counter()
    teaser = TEASER(n_jobs=cores(), random_state=0).fit(task.train, task.train_codes)
    fit_s = time.perf_counter() - started
    _, accuracy, earliness = teaser.score(task.test, task.test_codes)
    mean = harmonic_mean(accuracy, earliness)
    return {"accuracy": accuracy, "earliness": earliness, "harmonic_mean": mean, "fit_s": fit_s}


def _teaser_row(name: str, task: Task, args: argparse.Namespace) -> Row:
    """TEASER's result on one set, from a separate process with a time limit, or from its file."""
    path = args.scores / f"{name}-{task.digest()[:12]}-teaser-{args.teaser:g}s-v{FORMAT}.json"
    if args.refit or not path.exists():
        job = ("baseline:run_teaser", name, args.data_dir, args.most_train)
        try:
            row = measure(*job, limit_s=args.teaser)
            del row["peak_mb"]
        except MeasurementError as error:
            print(f"{name}: TEASER: {error}", file=sys.stderr)
            row = {"note": str(error).splitlines()[0]}
        unfinished = path.with_suffix(".part")
        unfinished.write_text(json.dumps(row | {"hardware": hardware(), "versions": versions()}))
        unfinished.replace(path)
    return json.loads(path.read_text())


def _rows(name: str, args: argparse.Namespace) -> list[Row]:
    task = load_task(name, args.data_dir, args.most_train)
    scores, costs = stored_scores(name, task, args.scores, args.refit)
    methods = {
        "minirocket": rules.with_threshold(scores) | costs,
        "minirocket+our-rule": rules.with_our_rule(scores),
    }
    if args.teaser:
        methods["teaser"] = _teaser_row(name, task, args)
    sizes = {"train_used": len(task.train), "train_total": task.train_total}
    return [{"dataset": name, "method": method, **sizes, **row} for method, row in methods.items()]


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m benchmarks.baseline", description=__doc__)
    add = parser.add_argument
    add("--datasets", default="paper", help="all, paper (the default), demo, local, or Name,Name")
    add("--data-dir", metavar="DIR", help="where sets are read from and downloaded to")
    add("--out", type=Path, default=RESULTS, metavar="DIR", help="the folder of baseline.csv")
    add("--scores", type=Path, default=SCORES, metavar="DIR", help="where scores are kept")
    add("--most-train", type=int, metavar="N", help="use at most N training series of a set")
    add("--refit", action="store_true", help="fit again even where scores are kept")
    add(
        "--teaser",
        type=float,
        nargs="?",
        const=120.0,
        metavar="SECONDS",
        help="also run aeon's TEASER, for at most this long on each set (120)",
    )
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    parser = _parser()
    args = parser.parse_args(argv)
    try:
        names = select_datasets(args.datasets, args.data_dir)
    except ValueError as error:
        parser.error(str(error))
    done, failed = [], False
    for number, name in enumerate(names, 1):
        print(f"[{number}/{len(names)}] {name}", file=sys.stderr, flush=True)
        try:
            rows = _rows(name, args)
        except (ValueError, OSError) as error:
            print(f"{name} is left out: {error}", file=sys.stderr)
            failed |= not isinstance(error, UnsuitableError)
            continue
        record(pd.DataFrame(rows), args.out / "baseline.csv", ["dataset", "method"])
        done += rows
    if done:
        show("The baseline", pd.DataFrame(done).drop(columns=["hardware", "versions"]))
    return int(failed or not done)


if __name__ == "__main__":
    sys.exit(main())
