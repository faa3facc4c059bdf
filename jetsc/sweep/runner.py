"""The sweep's entry points, `run_sweep` and `merge_sweeps`, and the checks of their arguments."""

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
from jetsc.sweep.outputs import OutputOptions, write_outputs
from jetsc.sweep.planning import Request, plan
from jetsc.sweep.results import Cell, Sweep
from jetsc.sweep.rules import RuleGrid, RuleSpec, score_rules
from jetsc.sweep.scheduler import print_status, run_jobs
from jetsc.sweep.store import Entry, Manifest, Store, short_digest, write_atomically
from jetsc.training.schedule import lanes_wanted

MAX_SEEDS = 1000  # The limit is on seeds times resamples.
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
    rules: Mapping[str, RuleSpec] | None = None,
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
    """Fit and evaluate every model on every data set, and write `results.csv` and `report.html`.

    A result already in `out` is reused if its data, settings, seed and source code match, so an
    interrupted sweep resumes. A failed job stops no other: inspect `Sweep.problems`, or call
    `Sweep.complete` to raise an error.

    Args:
        datasets: Names of data sets, or one string: "all", "paper", "demo", "local" or "Name,Name".
        models: Model configurations, under the names that the results will carry.
        seeds: The seeds, or a count N for the seeds 0 to N - 1.
        out: The output folder.
        data_dir: Where data sets are read from and downloaded to. The default is `$JETSC_DATA`, or
            else the user's cache folder.
        protocol: "archive" (series as stored), "leak-free" (running normalisation) or "both".
        resamples: How many train/test splits of each data set to run. The first is the default
            split, and the others are tsml-eval's stratified resamples.
        train_fraction: The fraction of each class's training series to keep, drawn for each seed.
        tune_budget: If given, each tunable model is first tuned over this many candidates.
        rules: Stopping rules to compare on each result's stored probabilities, by name. Their
            scores go to `rules.csv`. A class, such as `jetsc.MinCost`, is fitted for each alpha. An
            instance is fitted once, and also adds the columns NAME_accuracy, NAME_earliness and
            NAME_harmonic_mean to `results.csv`. If this is None but `alphas` or `renault` is given,
            `MinCost` and the five published triggers are compared.
        alphas: The weights of misclassification cost against delay cost at which to compare the
            rules; by default 0.5, 0.8 and 0.95.
        renault: Compare the rules as Renault et al. (2024) do: at 20 checkpoints, in both of their
            cost settings, and by default at alphas from 0 to 1 in tenths.
        shard: (I, N) runs the I-th of N parts of about equal work. I may count from 0 or from 1.
        ray: The address of a running Ray cluster for the jobs: "auto" or "HOST:PORT".
        jobs_per_device: How many jobs run at once for each local device, so that their work on the
            host overlaps. If a device trains several networks side by side, it applies to each.
        tsml: Also write result files in tsml's format.
        latex: Also write the report's tables as LaTeX files.
        figures: Also write the report's figures as SVG files.
        published: Show published full-length errors beside the sweep's in the report.
        progress: Show progress on standard error.

    Returns:
        The results, both new and reused, and the reasons for any that are missing.

    Examples:
        >>> from jetsc.sweep import run_sweep
        >>> sweep = run_sweep("DemoBellFunnel", {"rocket": jetsc.CausalRocket()}).complete()
        >>> [(result.dataset, result.model, result.seed) for result in sweep.results]
        [('DemoBellFunnel', 'rocket', 0)]
        >>> (sweep.out / "report.html").exists()
        True

    References:
        Renault et al. (2024), "Early Classification of Time Series: A Survey and Benchmark",
        arXiv:2406.18332.
    """
    _check_settings(models, train_fraction, tune_budget, shard, jobs_per_device)
    grid = RuleGrid.checked(rules, alphas, renault)
    recipes = {name: Recipe(model, train_fraction, tune_budget) for name, model in models.items()}
    if tune_budget and not any(recipe.candidates for recipe in recipes.values()):
        raise ValueError("none of the sweep's models can be tuned; an EA-ConvNet can")
    names, seeds = _dataset_names(datasets, data_dir), _seeds(seeds, resamples)
    request = Request(names, recipes, _protocols(protocol), seeds, data_dir, resamples)
    store, options = Store(Path(out).expanduser()), OutputOptions(tsml, latex, figures, published)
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
        print_status(
            f"Jobs to run: {len(jobs)} ({workers.describe()}). Results reused: {reused}.", progress
        )
        try:
            for problem in run_jobs(jobs, workers, request.load, store, progress):
                manifest.problems.append(problem)
                store.save_manifest(manifest)
        except KeyboardInterrupt:
            write_outputs(store, manifest.sweep, options, replace(grid, rules={}), progress)
            raise
    if shard[1] > 1:
        # Only one shard at a time can write the outputs, so score the rules before taking a turn.
        finished = [entry for entry in manifest.entries if store.result(entry)]
        score_rules(grid, store, finished, progress)
    return write_outputs(store, manifest.sweep, options, grid, progress)


def merge_sweeps(
    folders: Sequence[Path | str],
    out: Path | str = "runs/sweep",
    *,
    rules: Mapping[str, RuleSpec] | None = None,
    alphas: Sequence[float] | None = None,
    renault: bool = False,
    tsml: bool = False,
    latex: bool = False,
    figures: bool = False,
    published: bool = False,
    progress: bool = False,
) -> Sweep:
    """Copy each folder's latest sweep into `out`, and report on them together. Nothing is trained.

    The folders may hold shards of one sweep, or different sweeps. To compare more stopping rules on
    a finished sweep, or to write more outputs for it, give its folder as both `folders` and `out`.

    Args:
        folders: The output folders of the sweeps to merge.
        out: The folder for the merged sweep. It may be one of `folders`.
        rules: Stopping rules to compare, as for `run_sweep`. Rules that were scored earlier at the
            same costs are shown too.
        alphas: The cost weights at which to compare the rules, as for `run_sweep`.
        renault: Compare the rules as Renault et al. (2024) do, as for `run_sweep`.
        tsml: Also write result files in tsml's format.
        latex: Also write the report's tables as LaTeX files.
        figures: Also write the report's figures as SVG files.
        published: Show published full-length errors beside the sweep's in the report.
        progress: Show progress on standard error.

    Returns:
        The merged results, and the reasons for any that are missing.

    Raises:
        FileNotFoundError: If one of the folders holds no sweep.
        ValueError: If two results for the same data set, model, protocol, resample and seed were
            run with different data, settings or source code.
    """
    target, options = Store(Path(out).expanduser()), OutputOptions(tsml, latex, figures, published)
    rule_grid = RuleGrid.checked(rules, alphas, renault)
    folders = [folders] if isinstance(folders, str | Path) else folders
    sources = [Store(Path(folder).expanduser()) for folder in folders]
    manifests = [(source, manifest) for source in sources for manifest in _latest_manifests(source)]
    entries = _distinct_entries([entry for _, manifest in manifests for entry in manifest.entries])
    target.claim()
    write = partial(write_outputs, options=options, grid=rule_grid, progress=progress)
    if all(source.folder.samefile(target.folder) for source in sources):
        return write(target, _latest_manifests(target)[0].sweep, earlier_rules=True)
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


def _latest_manifests(store: Store) -> list[Manifest]:
    if manifests := store.manifests():
        return manifests
    raise FileNotFoundError(f"{store.folder} holds no sweep")


def _distinct_entries(entries: Iterable[Entry]) -> list[Entry]:
    """Drop repeated entries, and raise if two for the same run have different keys."""
    distinct: dict[tuple[Cell, int, int], Entry] = {}
    for entry in entries:
        if distinct.setdefault((entry.cell, entry.resample, entry.seed), entry) != entry:
            raise ValueError(
                f"cannot merge: {', '.join(entry.cell)}, seed {entry.seed} was run with different "
                "data, settings or source code"
            )
    return list(distinct.values())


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
