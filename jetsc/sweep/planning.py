"""From a request to jobs: this shard's share, the data within reach, and what is already done."""

import dataclasses
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from jetsc.datasets.archive import ARCHIVE, OfflineError, is_local, load_ucr
from jetsc.series.arrays import Dataset
from jetsc.sweep.forecast import guess_seconds
from jetsc.sweep.jobs import DataSummary, Job, Recipe, summarise
from jetsc.sweep.progress import Progress, describe_error
from jetsc.sweep.results import Cell, Problem
from jetsc.sweep.store import Manifest, Store, digest
from jetsc.version import __version__

_TYPICAL_SET = DataSummary(train=200, test=400, length=300)


@dataclass(frozen=True)
class Request:
    """A whole sweep: every data set with every recipe, protocol and seed."""

    datasets: Sequence[str]
    recipes: Mapping[str, Recipe]
    protocols: Sequence[str]
    seeds: tuple[int, ...]
    data_dir: Path | str | None = None

    def grid(self) -> list[Cell]:
        return [
            Cell(dataset, model, protocol)
            for protocol in self.protocols
            for dataset in self.datasets
            for model in self.recipes
        ]

    def load(self, dataset: str) -> tuple[Dataset, Dataset]:
        return load_ucr(dataset, self.data_dir)


def deal_shards(request: Request, count: int) -> list[list[Cell]]:
    """Split the grid into shares of about equal work.

    Only the request and the archive's table are used, so that every machine deals alike without
    reading any data.
    """

    def work(cell: Cell) -> float:
        entry = ARCHIVE.get(cell.dataset)
        size = DataSummary(entry.train, entry.test, entry.length) if entry else _TYPICAL_SET
        return guess_seconds(request.recipes[cell.model].model, size, len(request.seeds))

    shares: list[list[Cell]] = [[] for _ in range(count)]
    totals = [0.0] * count
    for cell in sorted(request.grid(), key=lambda cell: (-work(cell), cell)):
        lightest = totals.index(min(totals))
        shares[lightest].append(cell)
        totals[lightest] += work(cell)
    return shares


def plan(
    request: Request, shard: tuple[int, int], store: Store, progress: Progress
) -> tuple[Manifest, list[Job]]:
    """What this shard should end up holding, and the jobs for whatever `store` lacks of it."""
    index, count = shard[0] % shard[1], shard[1]
    cells = deal_shards(request, count)[index]
    settings = {name: recipe.settings() for name, recipe in request.recipes.items()}
    sweep = digest([sorted(request.grid()), settings, sorted(request.seeds), count, __version__])
    summaries, problems = _survey(request, {cell.dataset for cell in cells}, progress)
    manifest = Manifest(sweep, index, request.grid(), [], problems, time.time())
    jobs: list[Job] = []
    for cell in cells:
        if cell.dataset in summaries:
            job = Job(cell, request.recipes[cell.model], request.seeds, summaries[cell.dataset])
            entries = [job.entry(seed) for seed in job.seeds]
            manifest.entries += entries
            jobs += _jobs_for(job, [entry.seed for entry in entries if not store.result(entry)])
    return manifest, jobs


def _jobs_for(whole: Job, seeds: list[int]) -> Iterator[Job]:
    """Seeds train together unless each draws its own cut of the data."""
    groups = [seeds] if whole.recipe.train_fraction == 1 else [[seed] for seed in seeds]
    return (dataclasses.replace(whole, seeds=tuple(group)) for group in groups if group)


def _survey(
    request: Request, wanted: set[str], progress: Progress
) -> tuple[dict[str, DataSummary], list[Problem]]:
    """Fetch and read each set once, keeping only its summary. One set's fault stops no other."""
    summaries, problems, offline = {}, [], False
    for name in progress.reading([name for name in request.datasets if name in wanted]):
        try:
            if not offline or is_local(name, request.data_dir):
                summaries[name] = summarise(*request.load(name))
                continue
        except OfflineError as error:
            offline = True
            progress.say(f"{error}\nGoing on with the sets that are on disk.")
        except Exception as error:
            problems.append(Problem("failed", name, reason=describe_error(error)))
            progress.say(f"{name}: failed: {problems[-1].reason}")
            continue
        problems.append(Problem("not downloaded", name, reason="no host answered"))
    return summaries, problems
