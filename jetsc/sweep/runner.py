"""The two things a sweep can do: run, and merge what has been run."""

import contextlib
import numbers
import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import jax

from jetsc.datasets.archive import resolve_name, select_datasets
from jetsc.models import EAConvNet, Model
from jetsc.stopping import Rule
from jetsc.stopping.fitting import check_kind
from jetsc.sweep.cluster import connect
from jetsc.sweep.devices import LocalDevices
from jetsc.sweep.jobs import NORMALISATION, Recipe
from jetsc.sweep.outputs import write_outputs
from jetsc.sweep.planning import Request, plan
from jetsc.sweep.progress import Progress
from jetsc.sweep.results import Sweep
from jetsc.sweep.scheduler import run_jobs
from jetsc.sweep.store import Entry, Manifest, Store, digest, write_atomically

MAX_SEEDS = 1000
MAX_SHARDS = 10_000
TAKEN_RULE_NAMES = {"ecdire", "expected"}  # every result has NAME_accuracy and NAME_earliness


def run_sweep(
    datasets: str | Sequence[str],
    models: Mapping[str, Model],
    seeds: int | Iterable[int] = 1,
    out: Path | str = "runs/sweep",
    data_dir: Path | str | None = None,
    protocol: str = "archive",
    *,
    train_fraction: float = 1.0,
    tune_budget: int | None = None,
    rules: Mapping[str, Rule] | None = None,
    shard: tuple[int, int] = (1, 1),
    ray: str | None = None,
    jobs_per_device: int = 2,
    tsml: bool = False,
    progress: bool = False,
) -> Sweep:
    """Fit and score every model on every data set, and write `results.csv` and `report.html`.

    A result already in `out` is reused if its data, settings, seed and version match. A failure
    stops no other job: look at `.problems`, or call `.complete()` to have them raised.

    Args:
        datasets: names, or one string: "all", "paper", "demo", "local" or "Name,Name".
        models: configurations, under the names that the results will carry.
        seeds: a count, meaning 0 to count - 1, or the seeds themselves.
        protocol: "archive", "leak-free" (running normalisation) or "both".
        train_fraction: the share of each class's training series to keep, drawn for each seed.
        tune_budget: if given, each EAConvNet is first tuned over this many candidates.
        rules: more stopping rules to score. NAME adds NAME_accuracy, NAME_earliness and
            NAME_harmonic_mean to each result's measures.
        shard: (I, N) runs the I-th of N shares, counting from 0 or from 1.
        ray: the address of a Ray cluster to run the jobs on.
        jobs_per_device: how many jobs share a local device, so that compiling overlaps running.
        tsml: also write result files in tsml's format.
    """
    _check_settings(models, train_fraction, tune_budget, shard, jobs_per_device)
    rules = dict(rules or {})
    if taken := TAKEN_RULE_NAMES & rules.keys():
        raise ValueError(f"every result has {min(taken)}_accuracy; give that rule another name")
    for rule in rules.values():
        check_kind(rule)
    recipes = {name: Recipe(m, train_fraction, tune_budget, rules) for name, m in models.items()}
    names = _dataset_names(datasets, data_dir)
    request = Request(names, recipes, _protocols(protocol), _seeds(seeds), data_dir)
    store, reporter = Store(Path(out).expanduser()), Progress(progress)
    with contextlib.ExitStack() as stack:
        cluster = stack.enter_context(connect(ray)) if ray else None
        workers = cluster or LocalDevices(jax.local_devices(), jobs_per_device)
        store.claim()
        manifest, jobs = plan(request, shard, store, reporter)
        store.save_manifest(manifest)
        reused = len(manifest.entries) - sum(len(job.seeds) for job in jobs)
        reporter.say(f"Jobs to run: {len(jobs)} ({workers.describe()}). Results reused: {reused}.")
        try:
            for problem in run_jobs(jobs, workers, request.load, store, reporter):
                manifest.problems.append(problem)
                store.save_manifest(manifest)
        except KeyboardInterrupt:
            write_outputs(store, manifest.sweep, tsml)
            raise
    return write_outputs(store, manifest.sweep, tsml)


def merge_sweeps(
    folders: Sequence[Path | str], out: Path | str = "runs/sweep", *, tsml: bool = False
) -> Sweep:
    """Gather each folder's latest sweep into `out`, and report on them as one. Nothing is trained.

    The folders may hold shards of one sweep, or different sweeps. Two results for one data set,
    model, protocol and seed must be the same result.
    """
    target, sources = (
        Store(Path(out).expanduser()),
        [Store(Path(folder).expanduser()) for folder in folders],
    )
    manifests = [(source, manifest) for source in sources for manifest in _latest(source)]
    entries = _agreed_entries([entry for _, manifest in manifests for entry in manifest.entries])
    target.claim()
    if all(source.folder.samefile(target.folder) for source in sources):
        return write_outputs(target, _latest(target)[0].sweep, tsml)
    for source, manifest in manifests:
        for entry in manifest.entries:
            if source.result(entry) and not target.result(entry):
                write_atomically(target.path(entry), source.path(entry).read_bytes())
    grid = list(dict.fromkeys(cell for _, manifest in manifests for cell in manifest.grid))
    problems = [problem for _, manifest in manifests for problem in manifest.problems]
    merged = Manifest(digest(entries), 0, grid, entries, problems, time.time())
    target.save_manifest(merged)
    return write_outputs(target, merged.sweep, tsml)


def _latest(store: Store) -> list[Manifest]:
    if manifests := store.manifests():
        return manifests
    raise FileNotFoundError(f"{store.folder} holds no sweep")


def _agreed_entries(entries: Iterable[Entry]) -> list[Entry]:
    agreed: dict[tuple, Entry] = {}
    for entry in entries:
        if agreed.setdefault((entry.cell, entry.seed), entry) != entry:
            raise ValueError(
                f"cannot merge: {', '.join(entry.cell)}, seed {entry.seed} was run with different "
                "data, settings or versions"
            )
    return list(agreed.values())


def _dataset_names(datasets: str | Sequence[str], data_dir: Path | str | None) -> list[str]:
    if isinstance(datasets, str):
        names = select_datasets(datasets, data_dir)
    else:
        names = [resolve_name(name, data_dir) for name in datasets]
    if not names:
        raise ValueError("no data sets to run")
    return list(dict.fromkeys(names))


def _protocols(protocol: str) -> list[str]:
    if protocol == "both":
        return list(NORMALISATION)
    if protocol not in NORMALISATION:
        raise ValueError(f"the protocol is archive, leak-free or both, not {protocol!r}")
    return [protocol]


def _seeds(seeds: int | Iterable[int]) -> tuple[int, ...]:
    chosen = list(seeds) if isinstance(seeds, Iterable) else range(seeds)
    if not 1 <= len(chosen) <= MAX_SEEDS:
        raise ValueError(f"a sweep takes from 1 to {MAX_SEEDS} seeds")
    if not all(isinstance(seed, numbers.Integral) and seed >= 0 for seed in chosen):
        raise ValueError("seeds are whole numbers, from 0")
    return tuple(dict.fromkeys(map(int, chosen)))


def _check_settings(
    models: Mapping[str, Model],
    train_fraction: float,
    tune_budget: int | None,
    shard: tuple[int, int],
    jobs_per_device: int,
) -> None:
    named = isinstance(models, Mapping) and all(
        name and isinstance(name, str) and isinstance(model, Model)
        for name, model in models.items()
    )
    if not (models and named):
        raise ValueError("models maps names to configurations, such as {'sinn': jetsc.SINN()}")
    if not 0 < train_fraction <= 1:
        raise ValueError(f"train_fraction is above 0 and at most 1, not {train_fraction}")
    if tune_budget is not None and tune_budget < 1:
        raise ValueError("tune_budget is the number of candidates, at least 1")
    if tune_budget and not any(isinstance(model, EAConvNet) for model in models.values()):
        raise ValueError("only EA-ConvNets are tuned, and the sweep has none")
    if not (0 <= shard[0] <= shard[1] and 1 <= shard[1] <= MAX_SHARDS):
        raise ValueError(f"shard I/N needs I from 0 to N, and N from 1 to {MAX_SHARDS}")
    if jobs_per_device < 1:
        raise ValueError("jobs_per_device is at least 1")
