"""Measurements of jetsc's public interface: fitting, deciding, streaming and commands."""

import time
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import numpy as np

import jetsc
from benchmarks.timing import CLASSES, once
from benchmarks.workers.networks import export, random_examples
from jetsc import cli
from jetsc.compilation import compile_clock
from jetsc.models import Model
from jetsc.series import as_batch, validation_split
from jetsc.training import prepare

_THROUGHPUT_TICKS = 30


def barely_trained(model: Model) -> Model:
    """`model` with two training steps: the cost of scoring does not depend on the weights."""
    if isinstance(model, jetsc.SINN):
        model = replace(model, nodes=model.nodes or 4)
    return model.with_most_steps(2)


def save_models(jobs: list[tuple[str, int, str]]) -> dict:
    """For each model name, length and path, fit random series and save the model and the series."""
    for name, length, path in jobs:
        x, _, codes, _ = random_examples(50, length)
        jetsc.fit(barely_trained(jetsc.MODELS[name]), x, codes).save(path)
        np.save(f"{path}.npy", x)
    return {}


def decide(path: str, cases: int) -> dict[str, Any]:
    clf = jetsc.load(path)
    x = np.random.default_rng(0).normal(size=(cases, 1, clf.horizon))
    with compile_clock() as clock:
        clf.decide(x[:1])
    call = partial(clf.decide, x)
    return {"call": call, "compile_s": clock.seconds, "input_mb": x.nbytes / 1e6}


def ticks(name: str, data_dir: str | None, streams: int, many_streams: int) -> dict:
    """The latency of each `push` over whole GunPoint series, and throughput on `many_streams`."""
    train, test = jetsc.load_ucr("GunPoint", data_dir)
    clf = jetsc.fit(barely_trained(jetsc.MODELS[name]), train.x, train.y, normalise="global")
    with compile_clock() as clock:
        live = clf.streams()
    first, *rest = np.resize(test.x, (many_streams, clf.horizon)).T[: 1 + _THROUGHPUT_TICKS].copy()
    live.push_array(range(many_streams), first)
    taken = sum(once(partial(live.push_array, range(many_streams), samples)) for samples in rest)
    live.close_all()

    messages = [dict(enumerate(samples)) for samples in test.x[:streams].T.tolist()]
    times: list[float] = []

    def whole_series() -> None:
        times.extend(once(partial(live.push, message)) for message in messages)
        live.close_all()

    rates = {"ticks": times, "per_second": many_streams * len(rest) / taken}
    return {"call": whole_series, "compile_s": clock.seconds, **rates}


def command(arguments: list[str]) -> dict[str, int]:
    """Run `jetsc`, counting the programs that any thread compiles or loads from the cache."""
    events: list[str] = []

    def note(event: str, *_: Any, **__: Any) -> None:
        events.append(event)

    jax.monitoring.register_event_listener(note)
    jax.monitoring.register_event_duration_secs_listener(note)
    if status := cli.main(arguments):
        raise SystemExit(status)
    programs = events.count("/jax/core/compile/backend_compile_duration")
    loaded = events.count("/jax/compilation_cache/cache_hits")
    return {"programs": programs, "compiled": programs - loaded}


def race(name: str, data_dir: str | None, steps: int | None, bundle: str) -> dict[str, float]:
    """Fit the default ConvNet to most of a training file, and score it on the rest."""
    train, _ = jetsc.load_ucr(name, data_dir)
    data, shape, *_ = prepare(as_batch(train.x), train.y, "global")
    fitting, held = map(data.take, validation_split(data.codes, seed=0))
    clf, timing = _timed_fit(jetsc.EAConvNet(steps=steps), fitting.x, fitting.codes)

    paper = jetsc.EAConvNet.paper()
    weights = export(
        paper, shape, paper.initial_variables(shape, fitting, np.random.default_rng(0))
    )
    np.savez(
        bundle, x=fitting.x, codes=fitting.codes, held_x=held.x, held_codes=held.codes, **weights
    )
    return timing | {"prefix_auc": jetsc.evaluate(clf, held.x, held.codes).prefix_auc}


def fit_rockets(names: list[str], data_dir: str | None) -> dict[str, dict[str, float]]:
    """Fit CausalRocket to each set in turn, in one process."""
    sets = (jetsc.load_ucr(name, data_dir)[0] for name in names)
    return {train.name: _timed_fit(jetsc.CausalRocket(), train.x, train.y)[1] for train in sets}


def large_fit(cases: int, times: list[int] | None) -> dict[str, float]:
    """Fit CausalRocket, with heads at `times`, to noise whose mean depends on the class."""
    codes = np.arange(cases) % CLASSES
    x = np.random.default_rng(0).normal(codes[:, None] / CLASSES, size=(cases, 100))
    clf, _ = _timed_fit(jetsc.CausalRocket(times=times and tuple(times)), x, codes)  # type: ignore[arg-type]
    return {"heads": len(clf.held_out.times), "data_mb": x.nbytes / 1e6}


def _timed_fit(model: Model, x: Any, y: Any) -> tuple[jetsc.Classifier, dict[str, float]]:
    fit, started = jetsc.fit, time.perf_counter()
    with compile_clock() as clock:
        clf = fit(model, x, y, normalise="global", rule=jetsc.BestHarmonicMean())
    return clf, {"seconds": time.perf_counter() - started, "compile_s": clock.seconds}
