"""Run jobs in this process, one thread each, sharing the devices and the compiled programs.

Networks that use the same compiled training program are trained side by side, even if they belong
to different jobs. Each slot in such a batch is called a lane.
"""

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
from jetsc.sweep.jobs import Job, JobOutput, run_job
from jetsc.training.lanes import Lanes
from jetsc.training.step import Program

# JAX's caches are cleared above these counts. Each compiled program holds memory, and on a CPU it
# also uses many of the limited number of memory maps that a process may have.
MAX_CPU_PROGRAMS, MAX_ACCELERATOR_PROGRAMS = 100, 5000
MIN_CORES_FOR_POOL = 4  # With fewer cores, the jobs' threads already keep them all busy.


class LocalDevices:
    """Runs a sweep's jobs on the devices of this process.

    Args:
        devices: JAX devices, or stand-ins for them in a simulation.
        wanted: For each training program, the number of networks to train side by side (lanes).
        jobs_per_lane: How many jobs to run for each device, or for each lane if there are more
            lanes. With more than one, later jobs' programs are also compiled in advance.
    """

    def __init__(
        self, devices: Sequence[Any], wanted: Mapping[Program, int], jobs_per_lane: int
    ) -> None:
        self.lanes, self._jobs_per_lane = Lanes(devices, wanted), jobs_per_lane
        self._job_numbers, self._lock = itertools.count(), threading.Lock()
        self._program_count = 0
        self._compile_threads = max(1, cpu_count() - jobs_per_lane) if jobs_per_lane > 1 else 0
        self._compilers = ThreadPoolExecutor(self._compile_threads or 1, "jetsc-compile")
        max_lanes = max([len(devices), *(self.lanes.layout(program).lanes for program in wanted)])
        at_once = jobs_per_lane * max_lanes
        use_pool = at_once > 1 and cpu_count() >= MIN_CORES_FOR_POOL
        self._cores = SpareCores(min(at_once, cpu_count() - 1) if use_pool else 0)
        on_cpu = devices[0].platform == "cpu"
        self._max_programs = MAX_CPU_PROGRAMS if on_cpu else MAX_ACCELERATOR_PROGRAMS
        self._seen_programs: set[int] = set()
        self._precompiled: dict[Job, Future[CompileClock]] = {}

    def describe(self) -> str:
        """The number and kind of the devices, for a progress message."""
        return f"{len(self.lanes)} x {self.lanes[0].device_kind}"

    def max_running(self, job: Job) -> int:
        """How many jobs should run at once, to keep the devices and this job's lanes busy."""
        lanes = [self.lanes.layout(program).lanes for program in job.lane_programs]
        return self._jobs_per_lane * max([len(self.lanes), *lanes])

    def look_ahead(self, running: Sequence[Job], waiting: Sequence[Job]) -> None:
        """In background threads, compile for the next waiting jobs that need new programs."""
        self._seen_programs.update(*(job.programs for job in running))
        for job in waiting:
            if len(self._precompiled) >= self._compile_threads:
                break
            if not job.programs <= self._seen_programs:
                self._seen_programs |= job.programs
                self._precompiled[job] = self._compilers.submit(self._compile, job)

    def run(self, job: Job, data: tuple[Dataset, Dataset]) -> JobOutput:
        """Run a job on its (train, test) data. Its timings include any advance compilation."""
        compiling = self._precompiled.pop(job, None)
        clock = compiling.result() if compiling and not compiling.cancel() else CompileClock()
        with self._counting_programs(), _prefix_log_messages(job), one_blas_thread():
            # Jobs take turns at the first device, which does their single-device work.
            devices = self.lanes.starting_at(next(self._job_numbers))
            output = run_job(job, *data, devices, self._cores)
        output[0][0].measures["compilations"] += clock.count
        for result, _ in output:
            result.measures["compile_s"] += clock.seconds / len(output)
        return output

    def close(self) -> None:
        """Cancel training and compilation, and stop the process pool."""
        self.lanes.close()
        self._compilers.shutdown(wait=False, cancel_futures=True)
        self._cores.close()

    def _compile(self, job: Job) -> CompileClock:
        with self._counting_programs() as clock:
            job.compile_ahead(self.lanes)
        return clock

    @contextlib.contextmanager
    def _counting_programs(self) -> Iterator[CompileClock]:
        """Count the programs compiled in this block, first clearing JAX's caches if they are full.

        JAX cannot evict single programs, so all are dropped together.
        """
        with self._lock:
            if self._program_count > self._max_programs:
                self._program_count = 0
                jax.clear_caches()
        with compile_clock() as clock:
            try:
                yield clock
            finally:
                with self._lock:
                    self._program_count += clock.programs


@contextlib.contextmanager
def _prefix_log_messages(job: Job) -> Iterator[None]:
    """Prefix this thread's log messages with the job's name, since several jobs run at once."""
    thread, logger = threading.get_ident(), logging.getLogger("jetsc")

    def add_prefix(record: logging.LogRecord) -> bool:
        if record.thread == thread:
            record.msg, record.args = f"{job.name}: {record.getMessage()}", None
        return True

    logger.addFilter(add_prefix)
    try:
        yield
    finally:
        logger.removeFilter(add_prefix)
