"""The parts of `python -m benchmarks` that time jetsc's public functions and commands."""

import subprocess
import sys
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.process import Task, cache_in, in_turns, measure
from benchmarks.tables import Row
from benchmarks.timing import Setting
from jetsc.datasets import select_datasets

_WORKERS = "workers.features"


def early(setting: Setting) -> Iterator[Row]:
    """`decide` under `BestHarmonicMean` against `prefix_proba`, on a set's test series.

    Networks train for at most {sizes.early_steps} steps.
    """
    sizes = setting.sizes
    for dataset in select_datasets(sizes.early_sets, setting.data_dir):
        job = (dataset, setting.data_dir, setting.scratch)
        measure(f"{_WORKERS}:fit_early", sizes.models, sizes.early_steps, *job)
        for name in sizes.models:
            ways = ("decide", "prefix_proba")
            tasks = [Task(f"{_WORKERS}:score_test", (name, way, *job)) for way in ways]
            decide, whole = in_turns(tasks, sizes.seconds)
            yield {
                "model": name,
                "set": dataset,
                "earliness": decide["earliness"],
                "decide ms": 1000 * decide["seconds"],
                "prefix_proba ms": 1000 * whole["seconds"],
                "speed-up": whole["seconds"] / decide["seconds"],
            }


def startup(setting: Setting) -> Iterator[Row]:
    """The whole process of `jetsc predict` on a CSV of 50 series, with its programs in the cache.

    The ratio is to `python -c "import jax"`.
    """
    sizes, env = setting.sizes, cache_in(setting.scratch / "compiled")
    env["PYTHONDONTWRITEBYTECODE"] = ""  # An installed package has its bytecode.
    paths = {name: setting.scratch / name for name in sizes.models}
    measure("workers.classifiers:save_models", [(n, sizes.lengths[0], p) for n, p in paths.items()])
    commands: dict[str, list[Any]] = {"import jax": ["-c", "import jax"]}
    for name, path in paths.items():
        np.savetxt(f"{path}.csv", np.load(f"{path}.npy")[:, 0], "%.4f", ",")
        commands[name] = ["-m", "jetsc", "predict", path, f"{path}.csv"]
    tasks = [Task("usage:python", (arguments,), env) for arguments in commands.values()]
    bare, *others = in_turns(tasks, sizes.seconds)
    for name, found in zip(paths, others, strict=True):
        seconds = {"predict s": found["seconds"], "import jax s": bare["seconds"]}
        yield {"model": name, **seconds, "ratio": found["seconds"] / bare["seconds"]}


def python(arguments: Sequence[str]) -> dict[str, Any]:
    """Run Python with `arguments` once as a warm-up, and return that call for timing."""
    call = partial(subprocess.run, [sys.executable, *arguments], check=True)
    call()
    return {"call": call}


def channels(setting: Setting) -> Iterator[Row]:
    """A fit to 16 series of 24 samples on {sizes.channels:,} channels, compilation included."""
    sizes = setting.sizes
    for name in sizes.models:
        found = measure(f"{_WORKERS}:fit_wide", name, sizes.channels, sizes.short_steps)
        memory = {"input MB": found["input_mb"], "peak MB": round(found["peak_mb"])}
        yield {"model": name, "channels": sizes.channels, "seconds": found["seconds"], **memory}


def export(setting: Setting) -> Iterator[Row]:
    """A step of one stream in onnxruntime, on one thread, and the whole process's peak memory."""
    sizes = setting.sizes
    paths = measure(f"{_WORKERS}:export_models", sizes.models, sizes.lengths[0], setting.scratch)
    tasks = [Task("workers.exported:steps", (path,)) for path in paths["files"].values()]
    for (name, path), found in zip(
        paths["files"].items(), in_turns(tasks, sizes.seconds), strict=True
    ):
        yield {
            "model": name,
            "file MB": Path(path).stat().st_size / 1e6,
            "state kB": found["state_kb"],
            "ms": 1000 * found["seconds"] / found["steps"],
            "peak MB": round(found["peak_mb"]),
        }


def features(setting: Setting) -> Iterator[Row]:
    """Seconds for each feature through each interface, on a small and a large input.

    A library call is the first of its kind in its process, so it includes compilation. A command is
    a whole process, which finds the library's programs in the cache.
    """
    times = {}
    for name, size in zip(("small", "large"), setting.sizes.inputs, strict=True):
        (folder := setting.scratch / name).mkdir()
        arguments, env = (*size, setting.sizes.short_steps, folder), cache_in(folder / "compiled")
        times[f"{name} s"] = measure(f"{_WORKERS}:time_all", *arguments, env=env)["seconds"]
    for label in times["small s"]:
        interface, feature = label.split(": ")
        yield {"interface": interface, "feature": feature} | {k: t[label] for k, t in times.items()}
