"""Jobs in this process: a thread each, all sharing the devices' lanes and compiled programs."""

import contextlib
import itertools
import logging
import threading
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import jax
from joblib import cpu_count

from jetsc.compilation import CompileClock, compile_clock
from jetsc.ops.blas import one_blas_thread
from jetsc.series.arrays import Dataset
from jetsc.sweep.cores import SpareCores
from jetsc.sweep.jobs import Job, Outcome, run_job
from jetsc.training.lanes import Lanes

# Each program holds memory and, on a CPU, many of the process's limited memory maps.
MOST_CPU_PROGRAMS, MOST_PROGRAMS = 100, 5000
FEWEST_CORES_TO_SHARE = 4  # With fewer, the sweep's own threads keep them all busy.


class LocalDevices:
    """Runs jobs on `devices`, with the lanes that the sweep's programs want."""

    def __init__(
        self, devices: Sequence[Any], wanted: Mapping[Any, int], jobs_per_lane: int
    ) -> None:
        self.lanes, self._jobs_per_lane = Lanes(devices, wanted), jobs_per_lane
        self._turns, self._lock, self._programs = itertools.count(), threading.Lock(), 0
        self._spare = max(1, cpu_count() - jobs_per_lane) if jobs_per_lane > 1 else 0
        self._compilers = ThreadPoolExecutor(self._spare or 1, "jetsc-compile")
        most_lanes = max([len(devices), *(self.lanes.layout(program).lanes for program in wanted)])
        at_once = jobs_per_lane * most_lanes
        is_shared = at_once > 1 and cpu_count() >= FEWEST_CORES_TO_SHARE
        self._cores = SpareCores(min(at_once, cpu_count() - 1) if is_shared else 0)
        self._most_programs = MOST_CPU_PROGRAMS if devices[0].platform == "cpu" else MOST_PROGRAMS
        self._known: set[int] = set()
        self._ahead: dict[Job, Future[CompileClock]] = {}

    def describe(self) -> str:
        return f"{len(self.lanes)} x {self.lanes[0].device_kind}"

    def room(self, job: Job) -> int:
        """How many jobs should run at once, to keep the devices and this job's lanes busy."""
        lanes = [self.lanes.layout(program).lanes for program in job.lane_programs]
        return self._jobs_per_lane * max([len(self.lanes), *lanes])

    def look_ahead(self, running: Sequence[Job], waiting: Sequence[Job]) -> None:
        """On the spare cores, compile for the next waiting jobs that have new programs."""
        self._known.update(*(job.programs for job in running))
        for job in waiting:
            if len(self._ahead) >= self._spare:
                break
            if not job.programs <= self._known:
                self._known |= job.programs
                self._ahead[job] = self._compilers.submit(self._compile, job)

    def run(self, job: Job, data: tuple[Dataset, Dataset]) -> Outcome:
        """A job's results. Any compiling that was done ahead for it counts as its own."""
        ahead = self._ahead.pop(job, None)
        clock = ahead.result() if ahead and not ahead.cancel() else CompileClock()
        with self._counting_programs(), _naming_notes(job), one_blas_thread():
            outcome = run_job(job, *data, self.lanes.starting_at(next(self._turns)), self._cores)
        outcome[0][0].measures["compilations"] += clock.count
        for result, _ in outcome:
            result.measures["compile_s"] += clock.seconds / len(outcome)
        return outcome

    def close(self) -> None:
        self.lanes.close()
        self._compilers.shutdown(wait=False, cancel_futures=True)
        self._cores.close()

    def _compile(self, job: Job) -> CompileClock:
        with self._counting_programs() as clock:
            job.compile_ahead(self.lanes)
        return clock

    @contextlib.contextmanager
    def _counting_programs(self) -> Iterator[CompileClock]:
        """JAX can only drop all its programs, so it does once there are too many."""
        with self._lock:
            if self._programs > self._most_programs:
                self._programs = 0
                jax.clear_caches()
        with compile_clock() as clock:
            try:
                yield clock
            finally:
                with self._lock:
                    self._programs += clock.programs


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
