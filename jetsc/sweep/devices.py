"""Jobs on this machine: in threads on one group of devices, and in processes on several."""

import gc
import os
import signal
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import BrokenExecutor, Executor, Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import jax
from tqdm import tqdm

from jetsc.compilation import CompileClock
from jetsc.sweep.execution import HELD, run_here, run_in_worker
from jetsc.sweep.jobs import Job, Loader, Outcome, programs_of

MOST_COMPILERS = 4  # threads; tracing holds the interpreter's lock, so more would wait for it
GPU_MEMORY_SHARE = 0.9  # of each card, between its workers

_WATCH_SECONDS = 0.5


def deal_devices(devices: Sequence[Any], jobs: Sequence[Job]) -> list[list[Any]]:
    """Groups of devices: one for each of the longest jobs, sized by its share of the work left."""
    free, waiting, groups = list(devices), sorted(jobs, key=lambda job: job.guess), []
    while free and waiting:
        share = waiting[-1].guess / sum(job.guess for job in waiting)
        count = max(1, min(waiting.pop().replicas, round(share * len(free))))
        groups.append(free[:count])
        del free[:count]
    return groups


@dataclass(eq=False)
class _Lane:
    """A place for one job at a time."""

    devices: list[Any]
    job: Future[Outcome] | None = None
    process: Any = None

    @property
    def is_busy(self) -> bool:
        return bool(self.job and not self.job.done())


class LocalDevices:
    """Gives each job the least busy group of devices.

    With several groups, each lane has a process, so that jobs share neither an interpreter lock
    nor JAX's caches. With one, threads share its programs, and others compile the next jobs'.
    """

    def __init__(self, devices: Sequence[Any], jobs: Sequence[Job], jobs_per_device: int) -> None:
        self._devices, groups = devices, deal_devices(devices, jobs)
        self._lanes = [_Lane(group) for _ in range(jobs_per_device) for group in groups]
        self.lanes = len(self._lanes)
        self._memory_share = GPU_MEMORY_SHARE / jobs_per_device
        # A TPU belongs to one process, and code that cannot be identified may not travel.
        can_part = devices[0].platform != "tpu" and all(job.recipe.source.digest for job in jobs)
        self._is_parted = len(groups) > 1 and can_part
        spare = min(max(1, _cores() - self.lanes), MOST_COMPILERS)
        self._reach = spare if len(groups) == 1 and jobs_per_device > 1 else 0
        self._compilers = ThreadPoolExecutor(spare, "jetsc-compile")
        self._ahead: dict[Job, Future[CompileClock]] = {}

    def describe(self) -> str:
        return f"{len(self._devices)} x {self._devices[0].device_kind}"

    def has_room(self) -> bool:
        return not all(lane.is_busy for lane in self._lanes)

    def submit(self, job: Job, later: Sequence[Job], load: Loader) -> Future[Outcome]:
        """Start `job`; `later` are the others, in the order in which they will start."""
        busy = [lane.devices for lane in self._lanes if lane.is_busy]
        free = [lane for lane in self._lanes if not lane.is_busy]
        lane = min(free, key=lambda lane: busy.count(lane.devices))
        devices, wanted = lane.devices[: job.replicas], programs_of(later)
        ahead = self._ahead.pop(job, None)

        def work() -> Outcome:
            data = load(job.cell.dataset)
            if self._is_parted:
                cards = [device.local_hardware_id for device in devices]
                return self._in_process(lane, job, data, cards, wanted)
            clock = ahead.result() if ahead and not ahead.cancel() else CompileClock()
            outcome = run_here(job, data, devices, wanted)
            outcome[0][0].measures["compilations"] += clock.count
            for result, _ in outcome:
                result.measures["compile_s"] += clock.seconds / len(outcome)
            return outcome

        lane.job = _in_thread(work)
        self._compile_ahead(job, later, lane.devices)
        return lane.job

    def close(self) -> None:
        """Stop the processes, and whatever they are running."""
        self._compilers.shutdown(wait=False, cancel_futures=True)
        for lane in self._lanes:
            if lane.process:
                lane.process.shutdown(kill_workers=True)
        if self._is_parted:
            gc.collect()  # Or their queues' semaphores are reported as leaked after Ctrl-C.

    def _compile_ahead(self, starting: Job, later: Sequence[Job], devices: list[Any]) -> None:
        """Compile for the next few jobs that have new programs, but not those about to start."""
        about_to = later[: sum(not lane.is_busy for lane in self._lanes)]
        known = HELD.names | programs_of([starting, *about_to, *self._ahead])
        for job in later:
            if len(self._ahead) >= self._reach or HELD.are_many:
                break
            if not job.programs <= known:
                known |= job.programs
                self._ahead[job] = self._compilers.submit(_compile, job, devices[: job.replicas])

    def _in_process(self, lane: _Lane, *arguments: Any) -> Outcome:
        lane.process = lane.process or _start_process(lane.devices, self._memory_share)
        try:
            return lane.process.submit(run_in_worker, *arguments).result()
        except BrokenExecutor as error:
            lane.process = None
            raise OSError(f"its worker process died: {error}") from None


def _compile(job: Job, devices: list[Any]) -> CompileClock:
    with HELD.adding(job) as clock:
        job.compile_ahead(devices)
    return clock


def _in_thread(work: Callable[[], Outcome]) -> Future[Outcome]:
    future: Future[Outcome] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    # A daemon, unlike an executor's thread, does not keep an interrupted process alive.
    threading.Thread(target=run, name="jetsc-job", daemon=True).start()
    return future


def _start_process(devices: list[Any], memory_share: float) -> Executor:
    """A worker with this process's JAX settings, which opens no GPU but `devices`.

    Unlike multiprocessing, loky carries a script's own classes, and does not run the script again.
    """
    from joblib.externals.loky import ProcessPoolExecutor

    cards = ",".join(str(device.local_hardware_id) for device in devices)
    settings = {k: v for k, v in jax.config.values.items() if type(v) in (bool, int, float, str)}
    settings |= {"jax_cuda_visible_devices": cards, "jax_rocm_visible_devices": cards}
    env = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    if not any(name.endswith("CLIENT_MEM_FRACTION") for name in os.environ):
        env["XLA_PYTHON_CLIENT_MEM_FRACTION"] = f"{memory_share:.3f}"
    return ProcessPoolExecutor(1, initializer=_set_up, initargs=(settings, os.getpid()), env=env)


def _set_up(settings: dict[str, Any], sweep: int) -> None:
    def end_with_the_sweep() -> None:
        while os.getppid() == sweep:
            time.sleep(_WATCH_SECONDS)
        os._exit(1)

    # Ctrl-C is for the sweep, which stops its workers.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=end_with_the_sweep, daemon=True).start()
    tqdm.set_lock(threading.RLock())  # Its own is a semaphore, which a stopped worker would leak.
    own = jax.config.values
    for name, value in settings.items():
        if own.get(name, value) != value:
            jax.config.update(name, value)


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
