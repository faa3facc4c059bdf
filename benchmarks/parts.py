"""The parts of `python -m benchmarks`: which measurements each takes, and its ratios.

Each part's docstring heads its table. This process never imports JAX or PyTorch.
"""

import math
import time
from collections.abc import Callable, Iterator

import numpy as np

from benchmarks.process import Task, in_turns, measure
from benchmarks.tables import Row, target
from benchmarks.timing import Setting
from jetsc.datasets import ARCHIVE, PAPER_SETS, select_datasets

STEP_TARGETS = {150: 1.5, 300: 2.5, 750: 4.0}
PREFIX_TARGETS = {"plain vmap": {300: 50.0}, "PyTorch": {300: 100.0, 750: 200.0}}
RACE_TARGET = 3
STREAMS = 100

_RATES = {"flops": "GFLOP/s", "direct_flops": "direct GFLOP/s"}


def step(setting: Setting) -> Iterator[Row]:
    """One training step of the paper's network and recipe, on a batch of 50.

    The speed-up is over the fastest PyTorch row. Our GFLOP/s counts the compiled step's operations.
    "direct GFLOP/s" counts those of direct convolutions, which our Fourier transforms avoid.
    """
    sizes, bundle = setting.sizes, setting.scratch / "bundle.npz"

    def peer_task(length: int, layout: str, compiled: bool) -> Task:
        cold = {"TORCHINDUCTOR_CACHE_DIR": str(setting.scratch / f"{length}-{bool(layout)}")}
        arguments = (bundle, bool(layout), compiled, sizes.round_steps)
        return Task("workers.pytorch:training_step", arguments, cold, optional=True)

    for length in sizes.lengths:
        peers = {
            system + layout: peer_task(length, layout, compiled)
            for system, compiled in (("PyTorch eager", False), ("torch.compile", True))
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
        verdict = {"speed-up": ratio, **target(ratio, "at least", STEP_TARGETS.get(length))}
        yield {"length": length, "system": "jetsc", **_costs(ours), **verdict}
        for name, peer in zip(peers, theirs, strict=True):
            yield {"length": length, "system": name, **_costs(peer | dict.fromkeys(_RATES, direct))}


def prefixes(setting: Setting) -> Iterator[Row]:
    """The logits of every prefix of a batch of {sizes.prefix_cases} series.

    The ratio is how many times faster our one pass is than the plain vmap or than PyTorch with a
    pass for each prefix, and how many single full-length passes it costs.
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
            verdict = {"ratio": ratio, **target(ratio, "at most", 3)}
            yield where | {"method": "single pass", **_costs(single), **verdict}
            for method, slow in (("plain vmap", plain), ("PyTorch", torch)):
                ratio = slow["seconds"] / ours["seconds"]
                verdict = target(ratio, "at least", PREFIX_TARGETS[method].get(length))
                yield where | {"method": method, **_costs(slow), "ratio": ratio, **verdict}


def streams(setting: Setting) -> Iterator[Row]:
    """One tick of 100 GunPoint streams, and the samples a second of {sizes.fleet:,} streams.

    The speed-up is of the median, over rerunning MiniRocket and ridge on the prefixes.
    """
    job, names = (setting.data_dir, STREAMS, setting.sizes.fleet), setting.sizes.models
    tasks = [Task("workers.classifiers:ticks", (name, *job)) for name in names]
    theirs, *models = in_turns(
        [Task("workers.minirocket:ticks", job), *tasks], setting.sizes.seconds
    )

    def row(system: str, found: Row) -> Row:
        middle, tail = 1000 * np.percentile(found["ticks"], [50, 99])
        speeds = {"median ms": middle, "p99 ms": tail, "samples/s": found["per_second"]}
        return {"system": system, **speeds, **_overheads(found)}

    yield (peer := row("MiniRocket and ridge", theirs))
    for name, found in zip(names, models, strict=True):
        ours = row(name, found)
        ratio = peer["median ms"] / ours["median ms"]
        yield ours | {"speed-up": ratio, **target(ratio, "at least", 10)}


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
            ratio = found["seconds"] / usual[name]["seconds"]
            row |= {"ratio": ratio, **target(ratio, "at most", 12)}
        yield row


def cache(setting: Setting) -> Iterator[Row]:
    """Two runs of each command, the first with an empty compilation cache.

    Seconds are the whole process's. The second sweep has a new output folder, so it trains again.
    """
    sizes, model = setting.sizes, setting.scratch / "model"
    name = "rocket" if "rocket" in sizes.models else sizes.models[0]
    measure("workers.classifiers:save_models", [(name, sizes.lengths[0], model)])
    for verb, title in (("sweep", " ".join(sizes.demo)), ("predict", f"({name})")):
        folder = str(setting.scratch / f"cache-{verb}")
        env = {"JAX_ENABLE_COMPILATION_CACHE": "true", "JAX_COMPILATION_CACHE_DIR": folder}
        for state in ("cold", "warm"):
            sweep = [*sizes.demo, "--out", setting.scratch / state]
            arguments = [verb, *(sweep if verb == "sweep" else [model, f"{model}.npy"])]
            started = time.perf_counter()
            found = measure("workers.classifiers:command", arguments, env=env)
            row: Row = {"command": f"jetsc {verb} {title}".strip(), "cache": state}
            row |= {"seconds": time.perf_counter() - started, "peak MB": np.round(found["peak_mb"])}
            row |= {"programs": found["programs"], "compiled": found["compiled"]}
            compiled = found["compiled"] if found["programs"] else math.nan
            yield row | target(compiled, "at most", 0 if state == "warm" else None)


def programs(setting: Setting) -> Iterator[Row]:
    """The programs that `jetsc sweep --datasets all` compiles on one device, from an empty cache.

    They are counted from the archive's sizes, with nothing run. Sets of one shape share theirs.
    """
    sets = [(entry.train, entry.length, entry.classes) for entry in ARCHIVE.values()]
    for name in ("convnet", "sinn"):
        found = measure("workers.programs:count", name, sets)
        kinds = {kind: found[kind] for kind in ("training", "scoring")}
        totals = {"in all": sum(kinds.values()), "if none were shared": found["unshared"]}
        yield {"model": name, "sets": len(sets), **kinds, **totals}


def race(setting: Setting) -> Iterator[Row]:
    """The default ConvNet against the paper's recipe in PyTorch, to equal validation prefix AUC.

    Our seconds include compilation and our own validation; PyTorch's are training alone. It runs
    past its recipe's end until it has had three times our default's seconds, and stops at
    {sizes.peer_seconds:g}. Short budgets of ours are tried until one matches its best score.
    """
    sizes, bundle = setting.sizes, setting.scratch / "bundle.npz"
    for name in select_datasets(sizes.race_sets, setting.data_dir):
        fits = (
            (steps, measure("workers.classifiers:race", name, setting.data_dir, steps, bundle))
            for steps in sizes.race_steps
        )
        steps, ours = next(fits)
        least = RACE_TARGET * ours["seconds"]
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
    """One of our fits against the time PyTorch took to score as well: if never, its whole time."""
    checks = zip(peer["seconds"], peer["prefix_auc"], strict=True)
    reached = [seconds for seconds, score in checks if score >= ours["prefix_auc"]]
    needed = reached[0] if reached else peer["seconds"][-1]
    ratio, bound = needed / ours["seconds"], "" if reached else "over "
    counts = steps is None or ours["prefix_auc"] >= max(peer["prefix_auc"])
    verdict = target(ratio, "at least", RACE_TARGET if counts else None)
    if not reached and verdict.get("result") == "missed":
        verdict["result"] = "not shown"
    return {
        "system": "jetsc, " + (f"{steps} steps" if steps else "default"),
        "prefix AUC": ours["prefix_auc"],
        "seconds": ours["seconds"],
        **_overheads(ours),
        "PyTorch s to equal": f"{bound}{needed:.1f}",
        "speed-up": f"{bound}{ratio:.2f}",
        **verdict,
    }


def fit(setting: Setting) -> Iterator[Row]:
    """Seconds to fit CausalRocket and the MiniRocket baseline, each with calibration and a rule.

    Ours include compilation from an empty cache. The baseline's leave out Numba's, shown apart.
    """
    names = select_datasets(setting.sizes.fit_sets, setting.data_dir)
    ours = measure("workers.classifiers:fit_rockets", names, setting.data_dir)
    theirs = measure("workers.minirocket:fit_seconds", names, setting.data_dir)
    for group in [*([name] for name in names), names]:
        row: Row = {
            "set": group[0] if group is not names else "total",
            "CausalRocket": sum(ours[name]["seconds"] for name in group),
            "of which compiling": sum(ours[name]["compile_s"] for name in group),
            "baseline": sum(theirs[name]["fit_s"] for name in group),
            "its processor time": sum(theirs[name]["fit_cpu_s"] for name in group),
            "Numba, apart": sum(theirs[name]["compile_s"] for name in group),
        }
        ratio = row["baseline"] / row["CausalRocket"]
        verdict = target(ratio, "at least", 3 if set(group) == set(PAPER_SETS) else None)
        yield row | {"speed-up": ratio, **verdict}


PARTS: dict[str, Callable[[Setting], Iterator[Row]]] = {
    part.__name__: part for part in (step, prefixes, streams, scaling, cache, programs, race, fit)
}


def _costs(found: Row) -> Row:
    seconds = found["seconds"]
    rates = {name: found[key] / seconds / 1e9 for key, name in _RATES.items() if key in found}
    return {"ms": 1000 * seconds, **rates, **_overheads(found)}


def _overheads(found: Row) -> Row:
    return {"compile s": found.get("compile_s"), "peak MB": np.round(found["peak_mb"])}
