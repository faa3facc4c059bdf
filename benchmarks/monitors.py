"""Monitors on real recordings, beside their rivals. docs/monitors.md has the results.

LOGS holds `skab/`, as published; `hapt/`, with `recordings/` and `events.csv`; and a folder for
each other set, with a CSV file for each recording in `train/` and `test/`.
"""

import argparse
import itertools
import statistics
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd
import psutil
from sklearn.metrics import accuracy_score, average_precision_score, f1_score

import jetsc
from benchmarks.detectors import DETECTORS
from benchmarks.process import measure
from benchmarks.sliding import RIVALS, Training, Tuned, fit_sliding, minirocket, tune
from benchmarks.tables import RESULTS, Row, hardware, record, save, show, versions
from benchmarks.timing import repeat
from jetsc.datasets import make_demo_recordings, pump_signal

SETS = (
    *("apnea", "batadal", "daphnet", "ecg100", "gaze", "msl", "nab_aws", "occupancy", "skab"),
    *("smd", "tep_unseen", "tep", "hapt"),
)
SEEDS = (0, 1, 2)

_MOST_SCORED = 10_000  # Of a set's test samples, evenly spread, for a rival.
_TEST_SUBJECTS = (2, 4, 9, 10, 12, 13)
_TIMED_SAMPLES, _WINDOWS, _TIMED_SECONDS = 200_000, 1000, 3.0
_FLEET = 1000
_LAP = 1024  # Valid samples: whole blocks of any monitor, so that every lap is alike.
_PUMPS, _RUN, _LONG_FAULT = 20, 7200, range(1200, 6000)  # The last two are in seconds.
_FAULT_SIZES = (0.6, 0.8, 1.0, 1.4)  # From the faintest in training to the largest.
_ENDURANCE, _COPIES = 2_000_000, 4

Split = tuple[jetsc.Recordings, jetsc.Recordings]


@cache
def load(logs: Path, name: str) -> Split:
    """The training and test recordings. Each is its own group, but for HAPT's."""
    if name not in ("hapt", "skab"):
        options: dict[str, Any] = {"label": "label", "values": _channels(logs / name)}
        train, test = (
            jetsc.read_recordings(logs / name / part, **options) for part in ("train", "test")
        )
        return replace(train, groups=train.ids), test
    if name == "hapt":
        events = logs / "hapt" / "events.csv"
        whole = jetsc.read_recordings(logs / "hapt" / "recordings", events=events, group="subject")
        is_test = np.isin(np.asarray(whole.groups, int), _TEST_SUBJECTS)
    else:
        whole = jetsc.read_recordings(logs / "skab", label="anomaly", ignore="changepoint")
        whole = replace(whole, groups=whole.ids)
        is_test = np.array([int(Path(own).name) % 3 == 0 for own in whole.ids])
    return _take(whole, ~is_test), _take(whole, is_test)


def _channels(folder: Path) -> list[str]:
    header = pd.read_csv(min((folder / "train").glob("*.csv")), nrows=0)
    return header.columns.drop(["time", "label"]).tolist()


def _take(logs: jetsc.Recordings, chosen: np.ndarray) -> jetsc.Recordings:
    rows = np.flatnonzero(chosen)
    x, y = ([own[row] for row in rows] for own in (logs.x, logs.y or []))
    return replace(logs, x=x, y=y, ids=logs.ids[rows], groups=np.asarray(logs.groups)[rows])


@cache
def _fit(train: jetsc.Recordings, seed: int) -> jetsc.Monitor:
    return jetsc.fit_monitor(train.x, train.y, groups=train.groups, seed=seed)


def _codes(logs: jetsc.Recordings, classes: np.ndarray) -> list[np.ndarray]:
    """Each sample's class, or -1 if it is unlabelled or was not observed."""
    known, pairs = pd.Index(classes.tolist(), dtype=object), zip(logs.x, logs.y or [], strict=True)
    return [np.where(np.isnan(x).all(axis=0), -1, known.get_indexer(y)) for x, y in pairs]


def _classes(train: jetsc.Recordings) -> tuple[np.ndarray, int | None]:
    """The labels, and the resting one's code."""
    labels = sorted({label for y in train.y or [] for label in set(y)} - {None})
    return np.array(labels), next((labels.index(n) for n in ("normal", 0) if n in labels), None)


def scores(
    answer: Callable[[np.ndarray, np.ndarray], np.ndarray],
    test: jetsc.Recordings,
    classes: np.ndarray,
    rest: int | None,
) -> Row:
    """A rival's measures. `answer` gives probabilities or a score at some times of a recording."""
    codes = _codes(test, classes)
    stride = -(-sum((own >= 0).sum() for own in codes) // _MOST_SCORED)
    times = [np.flatnonzero(own >= 0)[::stride] for own in codes]
    truth = np.concatenate([own[at] for own, at in zip(codes, times, strict=True)])
    found, row = np.concatenate(list(map(answer, test.x, times))), {}
    if found.ndim == 2:
        pair = truth, found.argmax(axis=1)
        row = {"accuracy": accuracy_score(*pair), "macro_f1": f1_score(*pair, average="macro")}
        found = np.delete(found, [] if rest is None else rest, axis=1).sum(axis=1)
    if rest is not None:
        row["average_precision"] = average_precision_score(truth != rest, found)
    return row


def accuracy(logs: Path) -> Iterator[Row]:
    """The monitor with its defaults: fitted with the labels, and to the resting stretches alone."""
    for name in SETS:
        train, test = load(logs, name)
        monitors = {"monitor": _fit(train, 0)}
        if (rest := monitors["monitor"].normal) is not None:
            resting = [np.where(y == rest, y, np.array(None)) for y in train.y or []]
            monitors["monitor, no faults"] = jetsc.fit_monitor(
                train.x, resting, groups=train.groups
            )
        for model, monitor in monitors.items():
            result = jetsc.evaluate_monitor(monitor, test.x, test.y)
            allowed = result.budget.false_alarms * result.quiet_samples / result.budget_samples
            about = {"dataset": name, "model": model, "window": monitor.window, "allowed": allowed}
            print(name, model, result, file=sys.stderr)
            yield about | result.summary()


def rivals(logs: Path) -> Iterator[Row]:
    """Classifiers of a sliding window, and detectors that use no faults."""
    for name in SETS:
        train, test = load(logs, name)
        classes, rest = _classes(train)
        training = Training(train.x, _codes(train, classes), np.asarray(train.groups))
        for model, rival in RIVALS.items():
            tuned = tune(rival, training)
            about = {"dataset": name, "model": model} | tuned._asdict()
            yield about | scores(fit_sliding(rival, training, tuned), test, classes, rest)
        for model, detector in DETECTORS.items():
            if rest is not None:
                about = {"dataset": name, "model": model}
                yield about | scores(detector(training, rest), test, classes, rest)
        print(name, "is done", file=sys.stderr)


def long_runs(logs: Path) -> Iterator[Row]:
    """Generated pumps unlike the training ones: two hours with no fault, or with one long one."""
    train, _ = make_demo_recordings()
    during = np.isin(np.arange(_RUN), _LONG_FAULT)
    for seed in SEEDS:
        monitor = jetsc.fit_monitor(train.x, train.y, budget=jetsc.Budget(1, 3600), seed=seed)
        for kind, size in [
            ("normal", 0),
            *itertools.product(("blockage", "bearing"), _FAULT_SIZES),
        ]:
            rng, labels = np.random.default_rng([_RUN, seed, 1]), np.where(during, kind, "normal")
            sizes = {fault: size * (labels == fault) for fault in ("blockage", "bearing")}
            pumps = [pump_signal(rng, **sizes) for _ in range(_PUMPS)]
            result = jetsc.evaluate_monitor(monitor, pumps, [labels] * _PUMPS)
            is_on = np.array([_is_on(monitor.alarms(pump), kind) for pump in pumps])
            yield {"seed": seed, "fault": kind, "size": size, "events": _PUMPS} | {
                "found": result.found,
                "repeats": result.repeats,
                "rate": result.rate,
                "on": is_on[:, during].mean(),
                "lingers": np.median(is_on[:, _LONG_FAULT.stop :].cumprod(axis=1).sum(axis=1)),
            }


def _is_on(alarms: jetsc.Alarms, label: str) -> np.ndarray:
    """(_RUN,): whether the alarm for `label` is on at each sample."""
    switches = np.c_[alarms.time, alarms.stop][alarms.label == label].ravel()
    return np.searchsorted(switches, np.arange(_RUN) + 1, side="right") % 2 == 1


def speed(logs: Path) -> Iterator[Row]:
    """Samples a second, answering at each. MiniRocket has the window that `rivals` chose."""
    tuned = pd.read_csv(RESULTS / "monitors_rivals.csv")
    tuned = tuned[(tuned.model == "minirocket") & tuned.dataset.isin(["hapt", "skab"])]
    for name, window in zip(tuned.dataset, tuned.window.astype(int), strict=True):
        train, test = load(logs, name)
        monitor, joined = _fit(train, 0), np.concatenate(test.x, axis=1)
        long = np.tile(joined, -(-_TIMED_SAMPLES // joined.shape[1]))[:, :_TIMED_SAMPLES]
        row = {"dataset": name, "recording": _rate(partial(monitor.proba, long), _TIMED_SAMPLES)}
        row["streams"] = _rate(_fleet(monitor, long), _FLEET)
        codes = [
            np.where(np.arange(len(own)) % 50, -1, own) for own in _codes(train, monitor.classes)
        ]
        few = Training(train.x, codes, np.asarray(train.groups))  # The weights do not matter here.
        for features in (10_000, 2100):  # aeon's default, and about as many as a monitor has
            proba = fit_sliding(minirocket(features), few, Tuned(window, 1e3, 0, 1))
            row[f"minirocket_{features}"] = _rate(
                partial(proba, long[:, :_WINDOWS], np.arange(_WINDOWS)), _WINDOWS
            )
        yield row


def _fleet(monitor: jetsc.Monitor, recording: np.ndarray) -> Callable[[], object]:
    """A push of each stream's next sample. The same one again would be a stuck sensor."""
    live, times = monitor.streams(), itertools.count()
    starts = np.linspace(0, recording.shape[1], _FLEET, endpoint=False, dtype=int)
    return lambda: live.push_array(
        range(_FLEET), recording.take(starts + next(times), axis=1, mode="wrap").T
    )


def _rate(call: Callable[[], object], samples: int) -> float:
    call()
    return samples / statistics.median(repeat(call, _TIMED_SECONDS))


def endurance(logs: Path) -> Iterator[Row]:
    """One stream for two million samples; then fitting to HAPT, and to four times HAPT."""
    yield {"trial": "stream", "dataset": "skab"} | measure("monitors:drift", str(logs), _ENDURANCE)
    for copies in (1, _COPIES):
        found = measure("monitors:fit_copies", str(logs), "hapt", copies)
        yield {"trial": "fit", "dataset": "hapt", "copies": copies} | found


def drift(logs: str, samples: int) -> Row:
    """Step through one recording over and over. Its last lap should equal a batch's."""
    train, test = load(Path(logs), "skab")
    monitor, lap = _fit(train, 0), test.x[0].astype(np.float32)
    lap = lap[:, ~np.isnan(lap).all(axis=0)][:, :_LAP]
    stepper, laps, sizes = monitor.as_stepper(), -(-samples // lap.shape[1]), []
    run = jax.jit(lambda state: jax.lax.scan(stepper.step, state, lap.T[:, None]))
    state = stepper.start(1)
    for _ in range(laps):
        state, status = jax.block_until_ready(run(state))
        sizes.append(psutil.Process().memory_info().rss / 2**20)
    settled = monitor.proba(np.tile(lap, laps))[-lap.shape[1] :]
    return {
        "samples": laps * lap.shape[1],
        "drift": float(np.abs(status.proba[:, 0] - settled).max()),
        "growth_mb": sizes[-1] - sizes[len(sizes) // 100],
        "state_bytes": sum(leaf.nbytes for leaf in jax.tree.leaves(state)),
    }


def fit_copies(logs: str, name: str, copies: int) -> Row:
    """Fit to views of all a set's recordings. They share memory, so the peak is fitting's own.

    Each starts a sample later than the last, since fitting would pass over an exact copy.
    """
    train, test = load(Path(logs), name)
    x, y = train.x + test.x, (train.y or []) + (test.y or [])
    x, y = ([own[..., start:] for start in range(copies) for own in each] for each in (x, y))
    jetsc.fit_monitor(x, y, window=125, groups=np.tile(np.r_[train.groups, test.groups], copies))
    return {"samples": sum(map(len, y))}


PARTS = {part.__name__: part for part in (accuracy, rivals, long_runs, speed, endurance)}


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.monitors", description=__doc__)
    parser.add_argument("logs", type=Path, metavar="LOGS")
    parser.add_argument("parts", nargs="+", choices=PARTS, metavar="PART", help=", ".join(PARTS))
    parser.add_argument("--out", type=Path, default=RESULTS, metavar="DIR")
    args = parser.parse_args(argv)
    for name in args.parts:
        machine: Row = {"part": f"monitors_{name}", "hardware": hardware(), "versions": versions()}
        machine |= {"busy_percent": psutil.cpu_percent(0.5), "smoke": False}
        table = pd.DataFrame(PARTS[name](args.logs))
        show(PARTS[name].__doc__ or name, table)
        save(table, args.out / f"monitors_{name}.csv")
        if name == "speed":
            record(pd.DataFrame([machine]), args.out / "machines.csv", ["part"])
    return 0


if __name__ == "__main__":
    sys.exit(main())
