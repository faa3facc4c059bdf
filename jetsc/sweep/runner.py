"""The two things a sweep can do: run, and merge what has been run."""

import contextlib
import numbers
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import jax

from jetsc.datasets.archive import resolve_name, select_datasets
from jetsc.models import Model
from jetsc.sweep.cluster import connect
from jetsc.sweep.jobs import NORMALISATION, Recipe
from jetsc.sweep.local import LocalDevices
from jetsc.sweep.outputs import Extras, write_outputs
from jetsc.sweep.planning import Request, plan
from jetsc.sweep.results import Sweep
from jetsc.sweep.rules import Family, RuleGrid, score_rules
from jetsc.sweep.scheduler import run_jobs, say
from jetsc.sweep.store import Entry, Manifest, Store, short_digest, write_atomically
from jetsc.training.schedule import lanes_wanted

MAX_SEEDS = 1000  # over all resamples
MAX_SHARDS = 10_000


def run_sweep(
    datasets: str | Sequence[str],
    models: Mapping[str, Model],
    seeds: int | Iterable[int] = 1,
    out: Path | str = "runs/sweep",
    data_dir: Path | str | None = None,
    protocol: str = "archive",
    *,
    resamples: int = 1,
    train_fraction: float = 1.0,
    tune_budget: int | None = None,
    rules: Mapping[str, Family] | None = None,
    alphas: Sequence[float] | None = None,
    renault: bool = False,
    shard: tuple[int, int] = (1, 1),
    ray: str | None = None,
    jobs_per_device: int = 2,
    tsml: bool = False,
    latex: bool = False,
    figures: bool = False,
    published: bool = False,
    progress: bool = False,
) -> Sweep:
    """Fit and score every model on every data set, and write `results.csv` and `report.html`.

    A result already in `out` is reused if its data, settings, seed and source code match. A
    failure stops no other job: look at `.problems`, or call `.complete()` to raise them.

    Args:
        datasets: names, or one string: "all", "paper", "demo", "local" or "Name,Name".
        models: configurations, under the names that the results will carry.
        seeds: a count, meaning 0 to count - 1, or the seeds themselves.
        protocol: "archive", "leak-free" (running normalisation) or "both".
        resamples: how many splits of each set to run. The first is the set's own.
        train_fraction: the share of each class's training series to keep, drawn for each seed.
        tune_budget: if given, each model that can be is first tuned over this many candidates.
        rules: stopping rules to compare on each result's stored scores, in `rules.csv`. A class,
            such as `jetsc.MinCost`, is fitted for each alpha. A single rule is fitted once, and
            also adds NAME_accuracy, NAME_earliness and NAME_harmonic_mean to each result.
        alphas: the weights of error against delay; by default 0.5, 0.8 and 0.95. Without `rules`,
            `MinCost` and the five published triggers are compared.
        renault: follow Renault et al.'s benchmark: 20 checkpoints, both of its cost settings, and
            by default alphas from 0 to 1 in tenths.
        shard: (I, N) runs the I-th of N shares, counting from 0 or from 1.
        ray: the address of a Ray cluster to run the jobs on.
        jobs_per_device: how many jobs run for each local device, or for each of its lanes, so
            that their work on the host overlaps.
        tsml: also write result files in tsml's format.
        latex, figures: also write the report's tables as LaTeX, and its figures as SVG files.
        published: set published full-length errors beside ours in the report.
    """
    _check_settings(models, train_fraction, tune_budget, shard, jobs_per_device)
    grid = RuleGrid.checked(rules, alphas, renault)
    recipes = {name: Recipe(model, train_fraction, tune_budget) for name, model in models.items()}
    if tune_budget and not any(recipe.candidates for recipe in recipes.values()):
        raise ValueError("none of the sweep's models can be tuned; an EA-ConvNet can")
    names, seeds = _dataset_names(datasets, data_dir), _seeds(seeds, resamples)
    request = Request(names, recipes, _protocols(protocol), seeds, data_dir, resamples)
    store, extras = Store(Path(out).expanduser()), Extras(tsml, latex, figures, published)
    with contextlib.ExitStack() as stack:
        cluster = stack.enter_context(connect(ray)) if ray else None
        store.claim()
        manifest, jobs = plan(request, shard, store, progress)
        store.save_manifest(manifest)
        wanted = lanes_wanted(job.workload for job in jobs for _ in job.seeds)
        if cluster:
            cluster.wanted = wanted
        workers = cluster or stack.enter_context(
            contextlib.closing(LocalDevices(jax.local_devices(), wanted, jobs_per_device))
        )
        reused = len(manifest.entries) - sum(len(job.seeds) for job in jobs)
        say(f"Jobs to run: {len(jobs)} ({workers.describe()}). Results reused: {reused}.", progress)
        try:
            for problem in run_jobs(jobs, workers, request.load, store, progress):
                manifest.problems.append(problem)
                store.save_manifest(manifest)
        except KeyboardInterrupt:
            write_outputs(store, manifest.sweep, extras, replace(grid, rules={}), progress)
            raise
    if shard[1] > 1:  # Shards write in turn, so each first scores its own results.
        score_rules(grid, store, [own for own in manifest.entries if store.result(own)], progress)
    return write_outputs(store, manifest.sweep, extras, grid, progress)


def merge_sweeps(
    folders: Sequence[Path | str],
    out: Path | str = "runs/sweep",
    *,
    rules: Mapping[str, Family] | None = None,
    alphas: Sequence[float] | None = None,
    renault: bool = False,
    tsml: bool = False,
    latex: bool = False,
    figures: bool = False,
    published: bool = False,
    progress: bool = False,
) -> Sweep:
    """Gather each folder's latest sweep into `out`, and report on them as one. Nothing is trained.

    The folders may hold shards of one sweep, or different sweeps. Two results for one data set,
    model, protocol, resample and seed must be the same result. The options are `run_sweep`'s.
    Rules that were scored earlier, at the same costs, are shown too.
    """
    target, extras = Store(Path(out).expanduser()), Extras(tsml, latex, figures, published)
    rule_grid = RuleGrid.checked(rules, alphas, renault)
    folders = [folders] if isinstance(folders, str | Path) else folders
    sources = [Store(Path(folder).expanduser()) for folder in folders]
    manifests = [(source, manifest) for source in sources for manifest in _latest(source)]
    entries = _agreed_entries([entry for _, manifest in manifests for entry in manifest.entries])
    target.claim()
    write = partial(write_outputs, extras=extras, grid=rule_grid, progress=progress)
    if all(source.folder.samefile(target.folder) for source in sources):
        return write(target, _latest(target)[0].sweep, earlier_rules=True)
    for source, manifest in manifests:
        for entry in manifest.entries:
            if source.result(entry) and not target.result(entry):
                write_atomically(target.path(entry), source.path(entry).read_bytes())
            if runs := source.rule_runs(entry):
                kept = {k: v for k, v in target.rule_runs(entry).items() if k not in runs}
                target.save_rule_runs(entry, kept | runs)
    grid = list(dict.fromkeys(cell for _, manifest in manifests for cell in manifest.grid))
    problems = [problem for _, manifest in manifests for problem in manifest.problems]
    merged = Manifest(short_digest(entries), 0, grid, entries, problems, time.time())
    target.save_manifest(merged)
    return write(target, merged.sweep, earlier_rules=True)


def _latest(store: Store) -> list[Manifest]:
    if manifests := store.manifests():
        return manifests
    raise FileNotFoundError(f"{store.folder} holds no sweep")


def _agreed_entries(entries: Iterable[Entry]) -> list[Entry]:
    agreed: dict[tuple, Entry] = {}
    for entry in entries:
        if agreed.setdefault((entry.cell, entry.resample, entry.seed), entry) != entry:
            raise ValueError(
                f"cannot merge: {', '.join(entry.cell)}, seed {entry.seed} was run with different "
                "data, settings or source code"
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


def _seeds(seeds: int | Iterable[int], resamples: int) -> tuple[int, ...]:
    chosen = list(seeds) if isinstance(seeds, Iterable) else range(seeds)
    if not isinstance(resamples, int) or resamples < 1:
        raise ValueError(f"resamples is a whole number from 1, not {resamples!r}")
    if not chosen or chosen[MAX_SEEDS // resamples :]:
        raise ValueError(f"a sweep takes from 1 to {MAX_SEEDS} seeds, counted over all resamples")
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
    if not (0 <= shard[0] <= shard[1] and 1 <= shard[1] <= MAX_SHARDS):
        raise ValueError(f"shard I/N needs I from 0 to N, and N from 1 to {MAX_SHARDS}")
    if jobs_per_device < 1:
        raise ValueError("jobs_per_device is at least 1")
