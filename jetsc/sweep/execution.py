"""Running jobs in this process, which keeps their compiled programs while they are of use."""

import contextlib
import logging
import threading
from collections.abc import Iterator, Sequence, Set
from typing import Any

import jax

from jetsc.compilation import CompileClock, compile_clock
from jetsc.ops.blas import one_blas_thread
from jetsc.series.arrays import Dataset
from jetsc.sweep.jobs import Job, Outcome, run_job
from jetsc.sweep.sources import identify

# Each program holds memory and, on a CPU, many of the process's limited memory maps.
PROGRAMS_KEPT, MOST_PROGRAMS = 60, 120


class Programs:
    """The compiled programs that jobs have left in this process."""

    def __init__(self) -> None:
        self.names: set[int] = set()  # of those that their models name
        self._count, self._lock = 0, threading.Lock()

    @property
    def are_many(self) -> bool:
        return self._count > PROGRAMS_KEPT

    def tidy(self, wanted: Set[int]) -> None:
        """JAX can only drop them all, so that waits, within a limit, until none is `wanted`."""
        with self._lock:
            if self.are_many and (self.names.isdisjoint(wanted) or self._count > MOST_PROGRAMS):
                self.names, self._count = set(), 0
                jax.clear_caches()

    @contextlib.contextmanager
    def adding(self, job: Job) -> Iterator[CompileClock]:
        """Around whatever compiles for `job`."""
        self.names |= job.programs
        with compile_clock() as clock:
            try:
                yield clock
            finally:
                with self._lock:
                    self._count += clock.programs


HELD = Programs()
_checked_recipes: set[str] = set()


def run_here(
    job: Job, data: tuple[Dataset, Dataset], devices: Sequence[Any], later: Set[int]
) -> Outcome:
    """Run a job. `later` names the programs of the jobs that have yet to start."""
    HELD.tidy(job.programs | later)
    with HELD.adding(job), _naming_notes(job), one_blas_thread():
        return run_job(job, *data, devices)


@contextlib.contextmanager
def _naming_notes(job: Job) -> Iterator[None]:
    """Start what this thread logs with the job's name, as other jobs are running too."""
    thread, logger = threading.get_ident(), logging.getLogger("jetsc")

    def name(record: logging.LogRecord) -> bool:
        if record.thread == thread:
            record.msg, record.args = f"{job.name}: {record.getMessage()}", None
        return True

    logger.addFilter(name)
    try:
        yield
    finally:
        logger.removeFilter(name)


def run_in_worker(
    job: Job, data: tuple[Dataset, Dataset], cards: Sequence[int] | None, later: Set[int]
) -> Outcome:
    """`run_here` on the devices numbered `cards`, or on all, if the code is the sweep's."""
    recipe = job.recipe
    if recipe.key not in _checked_recipes:  # once, since running may fill a module's caches
        here = identify(recipe.model, *recipe.rules.values()).imported
        for name, wanted in recipe.source.imported.items():
            if here.get(name, wanted) != wanted:
                raise ValueError(f"a worker has other source code for {name} than the sweep")
        _checked_recipes.add(recipe.key)
    devices = [one for one in jax.local_devices() if not cards or one.local_hardware_id in cards]
    return run_here(job, data, devices, later)
