"""The benchmarks ("parts") of `python -m benchmarks`, each of which yields the rows of a table.

A part's docstring is printed above its table. A "peer" is the competing implementation. All
measurements run in subprocesses, so this process never imports JAX or PyTorch.
"""

import time
from collections.abc import Callable, Iterator

import numpy as np

from benchmarks.archive import programs
from benchmarks.lines import lines
from benchmarks.process import Task, cache_in, in_turns, measure
from benchmarks.reading import reading
from benchmarks.tables import Row
from benchmarks.timing import Setting
from benchmarks.usage import channels, early, export, features, startup
from jetsc.datasets import select_datasets

STREAMS = 100

_RATES = {"flops": "GFLOP/s", "direct_flops": "direct GFLOP/s"}


def step(setting: Setting) -> Iterator[Row]:
    """One training step of the paper's network and recipe, on a batch of 50.

    The speed-up is over the fastest PyTorch row. Our GFLOP/s counts the compiled step's operations.
    "direct GFLOP/s" counts those of direct convolutions, which our Fourier transforms avoid.
    """
    sizes, bundle = setting.sizes, setting.scratch / "bundle.npz"

    def peer_task(length: int, layout: str, compiled: bool, graphed: bool) -> Task:
        cold = {"TORCHINDUCTOR_CACHE_DIR": str(setting.scratch / f"{length}-{bool(layout)}")}
        arguments = (bundle, bool(layout), compiled, graphed, sizes.round_steps)
        return Task("workers.pytorch:training_step", arguments, cold, optional=True)

    for length in sizes.lengths:
        peers = {
            system + graph + layout: peer_task(length, layout, compiled, bool(graph))
            for system, compiled in (("PyTorch eager", False), ("torch.compile", True))
            for graph in ("", ", CUDA graph")[: 1 + setting.on_gpu]
            for layout in ("", ", channels last")
            if sizes.torch_compile or not compiled
        }
        task = Task("workers.networks:training_step", (length, sizes.round_steps, bundle))
        ours, *theirs = (
            found | {"seconds": found["seconds"] / found.get("steps", 1)}
            for found in in_turns([task, *peers.values()], sizes.step_seconds)
        )
        direct = ours["direct_flops"]
        ratio = np.fmin.reduce([peer["seconds"] for peer in theirs]) / ours["seconds"]
        yield {"length": length, "system": "jetsc", **_costs(ours), "speed-up": ratio}
        for name, peer in zip(peers, theirs, strict=True):
            yield {"length": length, "system": name, **_costs(peer | dict.fromkeys(_RATES, direct))}


def prefixes(setting: Setting) -> Iterator[Row]:
    """The logits of every prefix of a batch of {sizes.prefix_cases} series.

    For the plain vmap, and for PyTorch with a pass for each prefix, the ratio is their time over
    that of our one pass. For "single pass" it is our time over that of one full-length pass.
    """
    sizes, bundle = setting.sizes, setting.scratch / "bundle.npz"
    for name in ("convnet-paper", "convnet"):
        for length in sizes.lengths:
            tasks = [
                Task("workers.networks:scoring", (name, how, length, sizes.prefix_cases, bundle))
                for how in ("every prefix", "single pass", "plain vmap")
            ]
            peer = Task("workers.pytorch:scoring", (bundle,), optional=True)
            ours, single, plain, torch = in_turns([*tasks, peer], sizes.seconds)
            torch["flops"] = single["flops"] * (length + 1) / 2
            where = {"model": name, "length": length}
            yield where | {"method": "every prefix", **_costs(ours)}
            ratio = ours["seconds"] / single["seconds"]
            yield where | {"method": "single pass", **_costs(single), "ratio": ratio}
            for method, slow in (("plain vmap", plain), ("PyTorch", torch)):
                ratio = slow["seconds"] / ours["seconds"]
                yield where | {"method": method, **_costs(slow), "ratio": ratio}


def streams(setting: Setting) -> Iterator[Row]:
    """The latency of one sample from each of 100 GunPoint streams, and the throughput of many.

    Throughput is for {sizes.many_streams:,} streams. The speed-up compares the median latency with
    that of rerunning MiniRocket and ridge on the prefixes.
    """
    job, names = (setting.data_dir, STREAMS, setting.sizes.many_streams), setting.sizes.models
    tasks = [Task("workers.classifiers:ticks", (name, *job)) for name in names]
    theirs, *models = in_turns(
        [Task("workers.minirocket:ticks", job), *tasks], setting.sizes.seconds
    )

    def row(system: str, found: Row) -> Row:
        median, p99 = 1000 * np.percentile(found["ticks"], [50, 99])
        speeds = {"median ms": median, "p99 ms": p99, "samples/s": found["per_second"]}
        return {"system": system, **speeds, **_overheads(found)}

    yield (peer := row("MiniRocket and ridge", theirs))
    for name, found in zip(names, models, strict=True):
        ours = row(name, found)
        yield ours | {"speed-up": peer["median ms"] / ours["median ms"]}


def scaling(setting: Setting) -> Iterator[Row]:
    """`clf.decide` on ten times the cases, or ten times the length, against the usual size."""
    cases, length = setting.sizes.usual_cases, setting.sizes.lengths[0]
    grid = [
        (name, *size)
        for name in setting.sizes.models
        for size in [(cases, length), (10 * cases, length), (cases, 10 * length)]
        if name != "ensemble" and (name != "convnet" or size[1] == length)
    ]
    paths = {(name, size): setting.scratch / f"{name}-{size}" for name, _, size in grid}
    measure("workers.classifiers:save_models", [(*key, path) for key, path in paths.items()])
    usual: dict[str, Row] = {}
    tasks = [Task("workers.classifiers:decide", (paths[name, size], n)) for name, n, size in grid]
    for (name, count, size), found in zip(
        grid, in_turns(tasks, setting.sizes.seconds), strict=True
    ):
        row = {"model": name, "cases": count, "length": size, **_costs(found)}
        row["input MB"] = found["input_mb"]
        if usual.setdefault(name, found) is not found:
            row["ratio"] = found["seconds"] / usual[name]["seconds"]
        yield row


def cache(setting: Setting) -> Iterator[Row]:
    """Two runs of each command, the first with an empty compilation cache.

    Seconds are the whole process's. The second sweep has a new output folder, so it trains again.
    """
    sizes, model = setting.sizes, setting.scratch / "model"
    name = "rocket" if "rocket" in sizes.models else sizes.models[0]
    measure("workers.classifiers:save_models", [(name, sizes.lengths[0], model)])
    for verb, title in (("sweep", " ".join(sizes.demo)), ("predict", f"({name})")):
        env = cache_in(setting.scratch / f"cache-{verb}")
        for state in ("cold", "warm"):
            sweep = [*sizes.demo, "--out", setting.scratch / state]
            arguments = [verb, *(sweep if verb == "sweep" else [model, f"{model}.npy"])]
            started = time.perf_counter()
            found = measure("workers.classifiers:command", arguments, env=env)
            row: Row = {"command": f"jetsc {verb} {title}".strip(), "cache": state}
            row |= {"seconds": time.perf_counter() - started, "peak MB": np.round(found["peak_mb"])}
            yield row | {"programs": found["programs"], "compiled": found["compiled"]}


def race(setting: Setting) -> Iterator[Row]:
    """The time to equal validation prefix AUC: our default ConvNet, and the paper's in PyTorch.

    Our time includes compilation and validation; PyTorch's is training alone. PyTorch trains past
    the end of the paper's recipe until it has had {sizes.peer_allowance} times our default's time,
    and stops at {sizes.peer_seconds:g} s. We also try increasing step budgets until one matches its
    best score. Where it never equalled our score, its time and the speed-up are lower bounds.
    """
    sizes, bundle = setting.sizes, setting.scratch / "bundle.npz"
    for name in select_datasets(sizes.race_sets, setting.data_dir):
        fits = (
            (steps, measure("workers.classifiers:race", name, setting.data_dir, steps, bundle))
            for steps in sizes.race_steps
        )
        steps, ours = next(fits)
        least = sizes.peer_allowance * ours["seconds"]
        peer = measure("workers.pytorch:recipe", bundle, least, sizes.peer_seconds)
        best = max(peer["prefix_auc"])
        system = f"PyTorch, {peer['steps']:,} steps"
        whole = {"prefix AUC": best, "seconds": peer["seconds"][-1]}
        yield {"set": name, "system": system, **whole, **_overheads(peer)}
        yield {"set": name, **race_row(steps, ours, peer)}
        for steps, short in fits:
            yield {"set": name, **race_row(steps, short, peer)}
            if short["prefix_auc"] >= best:
                break


def race_row(steps: int | None, ours: Row, peer: Row) -> Row:
    """Compare one of our fits with PyTorch's time to the same score, or else its whole time."""
    checks = zip(peer["seconds"], peer["prefix_auc"], strict=True)
    reached = [seconds for seconds, score in checks if score >= ours["prefix_auc"]]
    needed = reached[0] if reached else peer["seconds"][-1]
    return {
        "system": "jetsc, " + (f"{steps} steps" if steps else "default"),
        "prefix AUC": ours["prefix_auc"],
        "seconds": ours["seconds"],
        **_overheads(ours),
        "PyTorch s to equal": needed,
        "speed-up": needed / ours["seconds"],
        "equalled": bool(reached),
    }


def fit(setting: Setting) -> Iterator[Row]:
    """Seconds to fit CausalRocket and the MiniRocket baseline, each with calibration and a rule.

    Ours include compilation from an empty cache. The baseline's exclude Numba's, shown apart.
    """
    names = select_datasets(setting.sizes.fit_sets, setting.data_dir)
    ours = measure("workers.classifiers:fit_rockets", names, setting.data_dir)
    theirs = measure("workers.minirocket:fit_seconds", names, setting.data_dir)
    for name in names:
        yield {
            "set": name,
            "CausalRocket": ours[name]["seconds"],
            "of which compiling": ours[name]["compile_s"],
            "baseline": theirs[name]["fit_s"],
            "its processor time": theirs[name]["fit_cpu_s"],
            "Numba, apart": theirs[name]["compile_s"],
            "speed-up": theirs[name]["fit_s"] / ours[name]["seconds"],
        }


def memory(setting: Setting) -> Iterator[Row]:
    """CausalRocket's peak memory as it fits series of 100 samples, beyond the data themselves.

    The largest set has few heads, to save time. Each head adds the same whatever the set's size.
    """
    for cases, times in setting.sizes.memory_fits:
        found = measure("workers.classifiers:large_fit", cases, times)
        row = {"series": cases, "heads": found["heads"], "data MB": found["data_mb"]}
        yield row | {"peak MB beyond the data": np.round(found["peak_mb"] - found["data_mb"])}


PARTS: dict[str, Callable[[Setting], Iterator[Row]]] = {
    part.__name__: part
    for part in (
        *(step, prefixes, streams, scaling, cache, programs, race, fit, memory, reading, lines),
        *(early, startup, channels, export, features),
    )
}


def _costs(found: Row) -> Row:
    seconds = found["seconds"]
    rates = {name: found[key] / seconds / 1e9 for key, name in _RATES.items() if key in found}
    return {"ms": 1000 * seconds, **rates, **_overheads(found)}


def _overheads(found: Row) -> Row:
    return {"compile s": found.get("compile_s"), "peak MB": np.round(found["peak_mb"])}
