"""How the defaults fare on hard data: rare classes, copies, subjects, small samples and gaps.

All use global scaling and the default rule. Name the studies to run; each writes trust_NAME.csv.

  rare      the second commonest class is cut to 5% of the training series
  copies    every training series is given twice
  interval  the training and test series are pooled, and split at random at several sizes
  subjects  twelve series stand for subjects, each with ten noisy runs, and `groups` names them
  familiar  the fraction of ordinary test series that are marked unfamiliar by their end
  gaps      test series lose samples, and are decided with the limit on lost readings and without
  icu       an alarm for death in PhysioNet's 2012 set A, in the folder that --icu names
  dropouts  the same as gaps for monitors, on the folders that --recordings names
"""

import logging
from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import jetsc
from jetsc.series import Dataset, as_batch, cut_each_class, series_lengths
from scripts.common.command import main, options
from scripts.common.experiment import Experiment
from scripts.common.tables import write_table

RARE_FRACTION = 0.05
MAX_TRAINING, MAX_TEST = 500, 1000
SIZES = (20, 50, 150, 500)
SUBJECTS, RUNS, RUN_NOISE = 12, 10, 0.5
ICU_TRAIN, ICU_CERTIFY, ICU_TEST = slice(1200), slice(1200, 1600), slice(1600, None)
MAX_GAPPED = 200
# The start and end of each gap, as fractions of a series' length.
GAPS = ((0.1, 0.3), (0, 0.2), (0.3, 0.5), (0.1, 0.18))
SCATTERED = (0.05, 0.2)

Rows = Iterator[dict[str, Any]]


def fit(model: jetsc.Model, x: Any, y: Any, seed: int, **more: Any) -> jetsc.Classifier:
    return jetsc.fit(model, x, y, seed=seed, normalise="global", **more)


def against_expected(result: jetsc.Evaluation) -> dict[str, float]:
    expected = result.expected
    interval = {"expected_low": expected.accuracy_low, "expected_high": expected.accuracy_high}
    return {"accuracy": result.accuracy, "expected": expected.accuracy, **interval}


def rare(model: jetsc.Model, train: Dataset, test: Dataset, seed: int) -> Rows:
    y, rng = np.asarray(train.y), np.random.default_rng(seed)
    classes, counts = np.unique(y, return_counts=True)
    code = np.argsort(-counts, kind="stable")[1]
    common = rng.permutation(np.flatnonzero(y != classes[code]))[:MAX_TRAINING]
    count = max(2, round(len(common) * RARE_FRACTION / (1 - RARE_FRACTION)))
    rows = np.r_[common, rng.permutation(np.flatnonzero(y == classes[code]))[:count]]
    result = jetsc.evaluate(fit(model, train.x[rows], y[rows], seed), test.x, test.y)
    seen, is_rare = result.decision_times / result.lengths, result.true_codes == code
    yield {
        "rare_series": len(rows) - len(common),
        "recall": result.recall[code],
        "full_recall": result.full_recall[code],
        "earliness": RARE_FRACTION * seen[is_rare].mean()
        + (1 - RARE_FRACTION) * seen[~is_rare].mean(),
    }


def copies(model: jetsc.Model, train: Dataset, test: Dataset, seed: int) -> Rows:
    for times in (1, 2):
        rows = np.tile(np.arange(len(train.x)), times)
        clf = fit(model, train.x[rows], np.asarray(train.y)[rows], seed)
        yield {"times": times} | against_expected(jetsc.evaluate(clf, test.x, test.y))


def interval(model: jetsc.Model, train: Dataset, test: Dataset, seed: int) -> Rows:
    x, y = pooled(train, test)
    for size in (size for size in SIZES if 2 * len(np.unique(y)) < size < len(y) / 2):
        rows = cut_each_class(y, size / len(y), 1000 * seed + size)
        rest = np.random.default_rng(seed).permutation(np.setdiff1d(np.arange(len(y)), rows))
        rest = rest[:MAX_TEST]
        result = jetsc.evaluate(fit(model, x[rows], y[rows], seed), x[rest], y[rest])
        yield {"size": size} | against_expected(result)


def subjects(model: jetsc.Model, train: Dataset, test: Dataset, seed: int) -> Rows:
    (x, y), rng = pooled(train, test), np.random.default_rng(seed)
    subject_rows = cut_each_class(y, SUBJECTS / len(y), seed)
    new = rng.permutation(np.setdiff1d(np.arange(len(y)), subject_rows))[:MAX_TEST]
    groups = subject_rows.repeat(RUNS)
    runs, new_runs = (
        x[r] + rng.normal(0, RUN_NOISE * np.nanstd(x), x[r].shape) for r in (groups, new)
    )
    clf = fit(model, runs, y[groups], seed, groups=groups)
    yield against_expected(jetsc.evaluate(clf, new_runs, y[new]))


def familiar(model: jetsc.Model, train: Dataset, test: Dataset, seed: int) -> Rows:
    """The check for unfamiliar series does not use the model, so the smallest one will do."""
    clf = fit(jetsc.CausalRocket(features=1, times=()), train.x, train.y, seed)
    yield {"unfamiliar": clf.decide(test.x, jetsc.FixedTime(fraction=1)).unfamiliar.mean()}


def gaps(model: jetsc.Model, train: Dataset, test: Dataset, seed: int) -> Rows:
    clf, rng = fit(model, train.x, train.y, seed), np.random.default_rng(seed)
    rows = rng.permutation(len(test.x))[:MAX_GAPPED]
    x, y = as_batch(test.x)[rows], np.asarray(test.y)[rows]
    position = np.arange(x.shape[-1]) / series_lengths(x)[:, None, None]
    losses = {"none": position < 0}
    losses |= {f"from {a:.0%} to {b:.0%}": (a <= position) & (position < b) for a, b in GAPS}
    losses |= {
        f"{fraction:.0%}, scattered": rng.random(position.shape) < fraction
        for fraction in SCATTERED
    }
    if x.shape[1] > 1:
        channel = np.arange(x.shape[1])[:, None] == rng.integers(x.shape[1], size=(len(x), 1, 1))
        losses["one channel, from 10% to 30%"] = losses["from 10% to 30%"] & channel
    for name, is_lost in losses.items():
        for limit, variant in with_limit_and_without(clf).items():
            result = jetsc.evaluate(variant, np.where(is_lost, np.nan, x), y)
            yield {"lost": name, "limit": limit, "full_accuracy": 1 - result.full_error} | {
                "accuracy": result.accuracy,
                "earliness": result.earliness,
                "unfamiliar": result.unfamiliar.mean(),
            }


def dropouts(folder: Path, seed: int) -> Rows:
    train, test = recordings(folder)
    monitor = jetsc.fit_monitor(train.x, train.y, groups=train.groups, seed=seed)
    rng, channels = np.random.default_rng(seed), monitor.shape.channels
    # The fraction lost, the length of a gap, and the number of independent patterns of gaps.
    losses = {
        "none": (0, 1, 1),
        "10% of samples": (0.1, 1, 1),
        "10% of samples, a window at a time": (0.1, monitor.window, 1),
        "10% of each channel": (0.1, 1, channels),
        "30% of each channel": (0.3, 1, channels),
    }
    for name, (fraction, length, rows) in losses.items():
        x = []
        for whole in test.x:
            draws = rng.random((rows, whole.shape[1] // length + 1)).repeat(length, axis=1)
            x.append(np.where(draws[:, : whole.shape[1]] < fraction, np.nan, whole))
        for limit, variant in with_limit_and_without(monitor).items():
            result = jetsc.evaluate_monitor(variant, x, test.y)
            measures = ("false_alarms", "events", "found", "wait")
            yield {"lost": name, "limit": limit} | {m: getattr(result, m) for m in measures}


def with_limit_and_without(fitted: Any) -> dict[str, Any]:
    """A classifier or monitor with its limit on missing readings turned "off" and left "on"."""
    endless = np.full_like(fitted.familiar.usual_loss, np.inf)
    unlimited = replace(fitted, familiar=fitted.familiar._replace(usual_loss=endless))
    return {"off": unlimited, "on": fitted}


def recordings(folder: Path) -> tuple[jetsc.Recordings, ...]:
    """The training and test recordings."""
    from benchmarks import monitors  # It needs the `dev` extra.

    return monitors.load(folder.parent, folder.name)


def icu(model: jetsc.Model, folder: Path, seed: int) -> Rows:
    labels: dict[str, Any] = {"labels": folder / "Outcomes-a.txt", "label": "In-hospital_death"}
    data = jetsc.read_series(folder / "records", every="1h", missing=-1, **labels)
    order = np.argsort(np.asarray(data.ids))
    x, y = data.x[order], np.asarray(data.y)[order]
    clf, alarm = fit(model, x[ICU_TRAIN], y[ICU_TRAIN], seed), jetsc.Alarm(1, false_alarms=0.1)
    fresh = x[ICU_CERTIFY], y[ICU_CERTIFY]
    rules = {
        "whole stays": jetsc.FixedTime(fraction=1),
        "Balanced": jetsc.Balanced(),
        "Guarantee for each class": clf.certify(jetsc.Guarantee(0.1, 0.1, per_class=True), *fresh),
        "Alarm": alarm,
        "Alarm, certified": clf.certify(alarm, *fresh),
    }
    results = jetsc.evaluate_rules(clf, x[ICU_TEST], y[ICU_TEST], rules.values())
    for name, result in zip(rules, results, strict=True):
        found = (result.true_codes == 1) & (result.decision_codes == 1)
        yield {
            "rule": name,
            "recall": result.recall[1],
            "false_alarms": 1 - result.recall[0],
            "hours_to_find": result.decision_times[found].mean(),
            "earliness": result.earliness,
        }


def pooled(train: Dataset, test: Dataset) -> tuple[np.ndarray, np.ndarray]:
    x = as_batch([*as_batch(train.x), *as_batch(test.x)])
    return x, np.r_[np.asarray(train.y), np.asarray(test.y)]


STUDIES = {study.__name__: study for study in (rare, copies, interval, subjects, familiar, gaps)}

parser = options(__doc__, "smaller", seeds=1)
parser.add_argument("studies", nargs="+", choices=[*STUDIES, "icu", "dropouts"], metavar="STUDY")
parser.add_argument("--icu", type=Path, metavar="DIR", help="with records/ and Outcomes-a.txt")
parser.add_argument(
    "--recordings", type=Path, nargs="+", metavar="DIR", help="skab, hapt, or with train/ and test/"
)


def rows_of(experiment: Experiment, study: str) -> Rows:
    if study == "dropouts":
        for folder, seed in product(experiment.args.recordings, range(experiment.args.seeds)):
            yield from ({"dataset": folder.name, "seed": seed} | r for r in dropouts(folder, seed))
        return
    for name, datasets, seeds in experiment.plan(["rocket", "sinn", "convnet", "ensemble"]):
        model = experiment.capped(jetsc.MODELS[name])
        for dataset in ["icu"] if study == "icu" else datasets:
            for seed in range(seeds):
                if study == "icu":
                    found = icu(model, experiment.args.icu, seed)
                else:
                    found = STUDIES[study](model, *experiment.load(dataset), seed)
                yield from (
                    {"dataset": dataset, "model": name, "seed": seed} | row for row in found
                )


def run(experiment: Experiment) -> None:
    if "icu" in experiment.args.studies and not experiment.args.icu:
        raise ValueError("the icu study needs --icu DIR")
    if "dropouts" in experiment.args.studies and not experiment.args.recordings:
        raise ValueError("the dropouts study needs --recordings DIR")
    logging.getLogger("jetsc").setLevel(logging.ERROR)  # Each fit would mention its copies.
    for study in experiment.args.studies:
        write_table(experiment, f"trust_{study}", pd.DataFrame(rows_of(experiment, study)))


if __name__ == "__main__":
    main(parser, run)
