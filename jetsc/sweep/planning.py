"""Turn a request into jobs: choose this shard's cells, read their data, and skip stored results."""

import itertools
import threading
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path

from joblib import cpu_count

from jetsc.datasets.archive import ARCHIVE, OfflineError, is_local, load_ucr
from jetsc.series.arrays import Dataset
from jetsc.sweep.jobs import DataSummary, Job, Recipe, summarise
from jetsc.sweep.results import Cell, Problem
from jetsc.sweep.scheduler import print_status, progress_bar
from jetsc.sweep.store import Manifest, Store, short_digest

# Data sets read during planning are cached for their jobs, up to about the UCR archive's size.
MAX_CACHE_BYTES = 2**30

# The size assumed for a data set outside the UCR archive when balancing shards.
_TYPICAL_SET = DataSummary(train=200, test=400, channels=1, length=300)


@dataclass(frozen=True)
class Request:
    """A whole sweep: every data set with every recipe, protocol, resample and seed."""

    datasets: Sequence[str]
    recipes: Mapping[str, Recipe]
    protocols: Sequence[str]
    seeds: tuple[int, ...]
    data_dir: Path | str | None = None
    resamples: int = 1
    _cache: dict[str, tuple[Dataset, Dataset]] = field(default_factory=dict, repr=False)

    def grid(self) -> list[Cell]:
        """Every combination of data set, model and protocol, in the order of the report."""
        return [
            Cell(dataset, model, protocol)
            for protocol in self.protocols
            for dataset in self.datasets
            for model in self.recipes
        ]

    def load(self, dataset: str) -> tuple[Dataset, Dataset]:
        """A data set's training and test splits, which are cached if there is room."""
        if dataset in self._cache:
            return self._cache[dataset]
        data = load_ucr(dataset, self.data_dir)
        cached = (data, *self._cache.copy().values())  # Other threads may add to the cache.
        if sum(split.x.nbytes for pair in cached for split in pair) < MAX_CACHE_BYTES:
            self._cache[dataset] = data
        return data


def assign_shards(request: Request, count: int) -> list[list[Cell]]:
    """Partition the grid into `count` shards of about equal work, assigning the longest first.

    Sizes come from the UCR archive's catalogue and not from the data, so that every machine finds
    the same partition without reading any files.
    """

    def work(cell: Cell) -> float:
        entry = ARCHIVE.get(cell.dataset)
        size = DataSummary(entry.train, entry.test, 1, entry.length) if entry else _TYPICAL_SET
        return Job(cell, request.recipes[cell.model], request.seeds, size).estimated_seconds

    shards: list[list[Cell]] = [[] for _ in range(count)]
    totals = [0.0] * count
    for cell in sorted(request.grid(), key=lambda cell: (-work(cell), cell)):
        lightest = totals.index(min(totals))
        shards[lightest].append(cell)
        totals[lightest] += work(cell)
    return shards


def plan(
    request: Request, shard: tuple[int, int], store: Store, progress: bool
) -> tuple[Manifest, list[Job]]:
    """Return this shard's manifest, and the jobs for those of its results that `store` lacks."""
    index, count = shard[0] % shard[1], shard[1]
    cells = assign_shards(request, count)[index]
    recipes = {name: recipe.description for name, recipe in request.recipes.items()}
    runs = sorted(request.seeds), request.resamples
    sweep = short_digest([sorted(request.grid()), recipes, runs, count])
    summaries, problems = _summarise_datasets(request, {cell.dataset for cell in cells}, progress)
    manifest = Manifest(sweep, index, request.grid(), [], problems, time.time())
    jobs: list[Job] = []
    for cell, resample in itertools.product(cells, range(request.resamples)):
        if cell.dataset not in summaries:
            continue
        recipe = request.recipes[cell.model]
        all_seeds = Job(cell, recipe, request.seeds, summaries[cell.dataset], resample)
        entries = [all_seeds.entry(seed) for seed in all_seeds.seeds]
        manifest.entries += entries
        seeds = [entry.seed for entry in entries if not store.result(entry)]
        # Seeds train together unless each draws a different subsample of the training set.
        groups = [seeds] if recipe.train_fraction == 1 else [[seed] for seed in seeds]
        jobs += [replace(all_seeds, seeds=tuple(group)) for group in groups if group]
    return manifest, jobs


def _summarise_datasets(
    request: Request, wanted: set[str], progress: bool
) -> tuple[dict[str, DataSummary], list[Problem]]:
    """Download and read the `wanted` data sets. A failure becomes a problem and stops no other."""
    summaries, problems, offline = {}, [], threading.Event()
    names, downloading = [name for name in request.datasets if name in wanted], threading.Lock()

    def read(name: str) -> DataSummary:
        if is_local(name, request.data_dir):
            return summarise(*request.load(name))
        with downloading:  # One download at a time, so that only the first waits if offline.
            if offline.is_set():
                raise OfflineError
            try:
                return summarise(*request.load(name))
            except OfflineError as error:
                offline.set()
                print_status(f"{error}\nGoing on with the sets that are on disk.", progress)
                raise

    pool = ThreadPoolExecutor(cpu_count(), "jetsc-read")
    try:
        reads = {name: pool.submit(read, name) for name in names}
        for name in progress_bar(progress, iterable=names, desc="Reading data", unit="set"):
            if not (error := reads[name].exception()):
                summaries[name] = reads[name].result()
            elif isinstance(error, OfflineError):
                problems.append(Problem("not downloaded", name, reason="no host answered"))
            else:
                problems.append(Problem.failure(error, name))
                print_status(f"{name}: failed: {problems[-1].reason}", progress)
    finally:
        offline.set()  # After Ctrl-C, start no more downloads.
        pool.shutdown(wait=False, cancel_futures=True)
    return summaries, problems
