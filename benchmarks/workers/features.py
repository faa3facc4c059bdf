"""The measurements of `benchmarks.usage`."""

import dataclasses
import itertools
import os
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import jetsc
from benchmarks.timing import once
from benchmarks.workers.classifiers import barely_trained
from benchmarks.workers.networks import random_examples
from jetsc.series import time_last

_CLASSES, _CHANNELS = 4, 3
_RECORDINGS = 4
_COMMANDS = {
    "fit": "fit train.csv --out fitted",
    "predict": "predict model test.csv",
    "evaluate": "evaluate model test.csv",
    "predict --guarantee": "predict model test.csv --guarantee fresh.csv --gap 0.2",
    "explain": "explain model test.csv --series 0",
    "report": "report model test.csv",
    "stream": "stream model",
    "export": "export model",
    "fit --monitor": "fit recordings.csv --monitor --out monitor",
    "evaluate, a monitor": "evaluate monitor recordings.csv",
}

Steps = Iterator[str]  # A generator that yields each step's name, and then does that step.


def fit_early(names: Sequence[str], steps: int, dataset: str, data_dir: str, folder: str) -> dict:
    train, _ = jetsc.load_ucr(dataset, data_dir)
    for name in names:
        model = jetsc.MODELS[name].with_most_steps(steps)
        clf = jetsc.fit(model, train.x, train.y, normalise="global", rule=jetsc.BestHarmonicMean())
        clf.save(Path(folder, name))
    return {}


def score_test(name: str, way: str, dataset: str, data_dir: str, folder: str) -> dict[str, Any]:
    clf, (_, test) = jetsc.load(Path(folder, name)), jetsc.load_ucr(dataset, data_dir)
    call = partial(getattr(clf, way), test.x)
    answer = call()
    earliness = {"earliness": answer.time.mean() / clf.horizon} if way == "decide" else {}
    return {"call": call, **earliness}


def fit_wide(name: str, channels: int, steps: int) -> dict[str, float]:
    x, model = np.random.default_rng(0).normal(size=(16, channels, 24)), jetsc.MODELS[name]
    seconds = once(
        partial(jetsc.fit, model.with_most_steps(steps), time_last(x), np.arange(len(x)) % 2)
    )
    return {"seconds": seconds, "input_mb": x.nbytes / 1e6}


def export_models(names: Sequence[str], length: int, folder: str) -> dict[str, Any]:
    x, _, codes, _ = random_examples(50, length)
    fitted = {name: jetsc.fit(barely_trained(jetsc.MODELS[name]), x, codes) for name in names}
    files = {name: f"{folder}/{name}.onnx" for name in (*names, "monitor")}
    monitor = jetsc.fit_monitor(*_recordings(*_series(40, length, 0)))
    monitor.export(files["monitor"])
    for name, clf in fitted.items():
        clf.export(files[name])
    return {"files": files}


def time_all(cases: int, length: int, steps: int, folder: str) -> dict[str, Any]:
    """The seconds that each feature takes, keyed by "interface: feature"."""
    jetsc.compilation.enable_cache()
    os.chdir(folder)
    for seed, name in enumerate(("train", "test", "fresh")):
        _long_table(*_series(cases, length, seed)).to_csv(f"{name}.csv", index=False)
    x, y = _recordings(*_series(cases // 4, length, 0))
    _long_table(np.stack(x), np.stack(y)).to_csv("recordings.csv", index=False)
    interfaces = {
        "library": _library(steps),
        "scikit-learn": _sklearn(),
        "aeon": _aeon(),
        "command": _commands(),
    }
    seconds = {}
    for interface, work in interfaces.items():
        marks = [(name, time.perf_counter()) for name in work] + [("", time.perf_counter())]
        for (name, start), (_, stop) in itertools.pairwise(marks):
            seconds[f"{interface}: {name}"] = stop - start
    return {"seconds": seconds}


def _library(steps: int) -> Steps:
    yield "read_series, three files"
    train, test, fresh = (jetsc.read_series(f"{name}.csv") for name in ("train", "test", "fresh"))
    yield "fit"
    clf = jetsc.fit(jetsc.CausalRocket(), train.x, train.y)
    for method in ("prefix_proba", "predict", "decide"):
        yield method
        getattr(clf, method)(test.x)
    yield "evaluate"
    jetsc.evaluate(clf, test.x, test.y)
    yield "expected, under another rule"
    clf.expected(jetsc.MinCost(alpha=0.8))
    yield "certify"
    clf.certify(jetsc.Guarantee(gap=0.2), fresh.x, fresh.y)
    yield "explain"
    jetsc.explain(clf, test.x[0])
    yield "write_report"
    jetsc.write_report(clf, test.x, test.y, "report.html")
    yield "streams"
    clf.streams().push_array(range(len(test.x)), test.x)
    yield "save and load"
    dataclasses.replace(clf, channel_names=train.channels, reading=train.reading).save("model")
    jetsc.load("model")
    yield "export"
    clf.export("model.onnx")
    yield f"tune, 2 candidates of {steps} steps"
    jetsc.tune(jetsc.EAConvNet(steps=steps), train.x, train.y, budget=2)
    yield "read_recordings and fit_monitor"
    logs = jetsc.read_recordings("recordings.csv")
    monitor = jetsc.fit_monitor(logs.x, logs.y)
    yield "evaluate_monitor"
    jetsc.evaluate_monitor(monitor, logs.x, logs.y)


def _sklearn() -> Steps:
    from jetsc.integrations.sklearn import EarlyClassifier, early_scores

    train, test = map(jetsc.read_series, ("train.csv", "test.csv"))
    yield "fit"
    estimator = EarlyClassifier().fit(train.x, train.y)
    yield "predict"
    estimator.predict(test.x)
    yield "early_scores"
    early_scores(estimator, test.x, test.y)


def _aeon() -> Steps:
    from jetsc.integrations.aeon import AeonEarlyClassifier

    train, test = map(jetsc.read_series, ("train.csv", "test.csv"))
    yield "fit"
    estimator = AeonEarlyClassifier().fit(train.x, train.y)
    yield "predict"
    estimator.predict(test.x)
    yield "score"
    estimator.score(test.x, test.y)


def _commands() -> Steps:
    for name, line in _COMMANDS.items():
        yield name
        with open("test.csv", "rb") as lines:
            command = [sys.executable, "-m", "jetsc", *line.split()]
            subprocess.run(command, stdin=lines, stdout=subprocess.DEVNULL, check=True)


def _series(cases: int, length: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Noisy sine waves (cases, channels, time) whose period depends on the class, and labels."""
    rng, codes = np.random.default_rng(seed), np.arange(cases) % _CLASSES
    phase = np.arange(length) * (1 + codes[:, None, None]) / 8 + rng.uniform(0, 7, (cases, 1, 1))
    x = np.sin(phase) + rng.normal(size=(cases, _CHANNELS, length))
    return x.round(4), np.array(["normal", "worn", "loose", "dry"])[codes]


def _recordings(x: np.ndarray, y: np.ndarray) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Series end to end, in a few recordings of one length, with a label for each sample."""
    parts = np.split(np.arange(len(x) - len(x) % _RECORDINGS), _RECORDINGS)
    return [np.hstack(x[rows]) for rows in parts], [y[rows].repeat(x.shape[-1]) for rows in parts]


def _long_table(x: np.ndarray, y: np.ndarray) -> pd.DataFrame:
    """A row for each sample of `x` (cases, channels, time); `y` is (cases,) or (cases, time)."""
    cases, _, length = x.shape
    ids, times = np.indices((cases, length)).reshape(2, -1)
    readings = dict(zip("xyz", x.swapaxes(0, 1).reshape(_CHANNELS, -1), strict=True))
    labels = np.broadcast_to(y.reshape(cases, -1), (cases, length)).ravel()
    return pd.DataFrame({"id": ids, "time": times, **readings, "label": labels})
