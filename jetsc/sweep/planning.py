"""From a request to jobs: this shard's share, the data within reach, and what is already done."""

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
from jetsc.sweep.scheduler import progress_bar, say
from jetsc.sweep.store import Manifest, Store, short_digest

KEPT_BYTES = 2**30  # of the sets that planning has read, which then serve their jobs: the archive's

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
    _kept: dict[str, tuple[Dataset, Dataset]] = field(default_factory=dict, repr=False)

    def grid(self) -> list[Cell]:
        return [
            Cell(dataset, model, protocol)
            for protocol in self.protocols
            for dataset in self.datasets
            for model in self.recipes
        ]

    def load(self, dataset: str) -> tuple[Dataset, Dataset]:
        if dataset in self._kept:
            return self._kept[dataset]
        data = load_ucr(dataset, self.data_dir)
        held = (data, *self._kept.copy().values())  # Other threads are adding to it.
        if sum(split.x.nbytes for pair in held for split in pair) < KEPT_BYTES:
            self._kept[dataset] = data
        return data


def deal_shards(request: Request, count: int) -> list[list[Cell]]:
    """Split the grid into shares of about equal work.

    Only the request and the archive's table are used, so that every machine deals alike without
    reading any data.
    """

    def work(cell: Cell) -> float:
        entry = ARCHIVE.get(cell.dataset)
        size = DataSummary(entry.train, entry.test, 1, entry.length) if entry else _TYPICAL_SET
        return Job(cell, request.recipes[cell.model], request.seeds, size).guess

    shares: list[list[Cell]] = [[] for _ in range(count)]
    totals = [0.0] * count
    for cell in sorted(request.grid(), key=lambda cell: (-work(cell), cell)):
        lightest = totals.index(min(totals))
        shares[lightest].append(cell)
        totals[lightest] += work(cell)
    return shares


def plan(
    request: Request, shard: tuple[int, int], store: Store, progress: bool
) -> tuple[Manifest, list[Job]]:
    """What this shard should end up holding, and the jobs for whatever `store` lacks of it."""
    index, count = shard[0] % shard[1], shard[1]
    cells = deal_shards(request, count)[index]
    recipes = {name: recipe.description for name, recipe in request.recipes.items()}
    runs = sorted(request.seeds), request.resamples
    sweep = short_digest([sorted(request.grid()), recipes, runs, count])
    summaries, problems = _survey(request, {cell.dataset for cell in cells}, progress)
    manifest = Manifest(sweep, index, request.grid(), [], problems, time.time())
    jobs: list[Job] = []
    for cell, resample in itertools.product(cells, range(request.resamples)):
        if cell.dataset not in summaries:
            continue
        recipe = request.recipes[cell.model]
        whole = Job(cell, recipe, request.seeds, summaries[cell.dataset], resample)
        entries = [whole.entry(seed) for seed in whole.seeds]
        manifest.entries += entries
        seeds = [entry.seed for entry in entries if not store.result(entry)]
        # Seeds train together unless each draws its own cut of the data.
        groups = [seeds] if recipe.train_fraction == 1 else [[seed] for seed in seeds]
        jobs += [replace(whole, seeds=tuple(group)) for group in groups if group]
    return manifest, jobs


def _survey(
    request: Request, wanted: set[str], progress: bool
) -> tuple[dict[str, DataSummary], list[Problem]]:
    """Fetch and read each set once, for its summary. One set's fault stops no other."""
    summaries, problems, offline = {}, [], threading.Event()
    names, downloading = [name for name in request.datasets if name in wanted], threading.Lock()

    def read(name: str) -> DataSummary:
        if is_local(name, request.data_dir):
            return summarise(*request.load(name))
        with downloading:  # One at a time, so that a missing network is found once.
            if offline.is_set():
                raise OfflineError
            try:
                return summarise(*request.load(name))
            except OfflineError as error:
                offline.set()
                say(f"{error}\nGoing on with the sets that are on disk.", progress)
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
                say(f"{name}: failed: {problems[-1].reason}", progress)
    finally:
        offline.set()  # After Ctrl-C, start no more downloads.
        pool.shutdown(wait=False, cancel_futures=True)
    return summaries, problems
