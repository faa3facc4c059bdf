"""Where jobs run: in threads on this machine's devices, or on a Ray cluster."""

import contextlib
import logging
import socket
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from typing import Any
from urllib.parse import urlsplit

import jax

from jetsc.compilation import compile_clock, enable_cache
from jetsc.series.arrays import Dataset
from jetsc.sweep.jobs import Job, Outcome, run_job
from jetsc.sweep.sources import identify

Loader = Callable[[str], tuple[Dataset, Dataset]]

PROGRAMS_KEPT = 60  # each holds memory and, on a CPU, many of the process's limited memory maps
RETRIES = 3  # of a job whose Ray worker or node dies
CPUS_PER_JOB = 2
CONNECT_SECONDS = 5


class LocalDevices:
    """Deals jobs to the least busy devices. With two jobs a device, one compiles as one runs."""

    def __init__(self, devices: Sequence[Any], jobs_per_device: int) -> None:
        self._devices = list(devices)
        self._jobs_per_device = jobs_per_device
        self._running: dict[Future[Outcome], list[Any]] = {}
        self.lanes = len(devices) * jobs_per_device  # how many jobs run at once

    def describe(self) -> str:
        return f"{len(self._devices)} x {self._devices[0].device_kind}"

    def has_room(self) -> bool:
        return bool(self._free_devices())

    def submit(self, job: Job, share: float, load: Loader) -> Future[Outcome]:
        """Start `job`, which is `share` of the waiting work, on that share of the free devices."""
        free = self._free_devices()
        devices = free[: max(1, min(job.replicas, round(share * len(free))))]
        future: Future[Outcome] = Future()

        def work() -> None:
            try:
                future.set_result(run_and_tidy(job, *load(job.cell.dataset), devices))
            except BaseException as error:
                future.set_exception(error)

        self._running[future] = devices
        # A daemon, unlike an executor's thread, does not keep an interrupted process alive.
        threading.Thread(target=work, name="jetsc-job", daemon=True).start()
        return future

    def _free_devices(self) -> list[Any]:
        self._running = {job: held for job, held in self._running.items() if not job.done()}
        loads = [sum(device in held for held in self._running.values()) for device in self._devices]
        least = min(*loads, self._jobs_per_device - 1)
        return [device for device, load in zip(self._devices, loads, strict=True) if load == least]


class RayCluster:
    """Gives each job one GPU if the cluster has any, else a few CPU cores. No files are shared."""

    def __init__(self, ray: Any) -> None:
        self._ray = ray
        self._running: list[Future[Outcome]] = []

    @property
    def lanes(self) -> int:
        return self._capacity()[1]

    def describe(self) -> str:
        return f"Ray, {self.lanes} at a time"

    def has_room(self) -> bool:
        """One job more than fits is queued, so that no worker waits and a cluster can grow."""
        self._running = [job for job in self._running if not job.done()]
        return len(self._running) <= self.lanes

    def submit(self, job: Job, share: float, load: Loader) -> Future[Outcome]:
        try:
            task = self._ray.remote(max_retries=RETRIES, **self._capacity()[0])(_run_on_ray)
            future = task.options(name=job.name).remote(job, *load(job.cell.dataset)).future()
        except Exception as error:
            future = Future()
            future.set_exception(error)
        self._running.append(future)
        return future

    def _capacity(self) -> tuple[dict[str, int], int]:
        """What each job asks for, and how many such jobs the live nodes hold."""
        nodes = [node["Resources"] for node in self._ray.nodes() if node["Alive"]]
        if gpus := sum(int(node.get("GPU", 0)) for node in nodes):
            # A reused worker would keep its first GPU, and JAX's hold on that GPU's memory.
            return {"num_gpus": 1, "max_calls": 1}, gpus
        cores = [int(node.get("CPU", 0)) for node in nodes]
        each = min([CPUS_PER_JOB, *filter(None, cores)])
        return {"num_cpus": each}, max(1, sum(count // each for count in cores))


Workers = LocalDevices | RayCluster


@contextlib.contextmanager
def connect(address: str) -> Iterator[RayCluster]:
    """Join a running cluster: `auto` or `HOST:PORT`. None is ever started."""
    if address != "auto":
        _check_reachable(address)
    try:
        import ray
    except ImportError as error:
        raise ValueError("running on Ray needs jetsc's `ray` extra") from error
    if ray.is_initialized():
        raise ValueError("this process is already connected to Ray; call ray.shutdown() first")
    try:
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except Exception as error:
        raise ConnectionError(f"cannot join Ray at {address}: {error}") from error
    try:
        yield RayCluster(ray)
    finally:
        ray.shutdown()


def _check_reachable(address: str) -> None:
    """Fail at once where Ray would retry for minutes."""
    parts = urlsplit(address if "://" in address else f"//{address}")
    if not (parts.hostname and parts.port):
        raise ValueError(f"a Ray address is auto or HOST:PORT, not {address!r}")
    try:
        socket.create_connection((parts.hostname, parts.port), CONNECT_SECONDS).close()
    except OSError as error:
        raise ConnectionError(f"no Ray cluster answers at {address} ({error})") from error


_checked_recipes: set[str] = set()


def _run_on_ray(job: Job, train: Dataset, test: Dataset) -> Outcome:
    """Run a job, if this worker has imported the same code as the sweep did."""
    recipe = job.recipe
    if recipe.key not in _checked_recipes:  # once, since running may fill a module's caches
        here = identify(recipe.model, *recipe.rules.values()).imported
        for name, wanted in recipe.source.imported.items():
            if here.get(name, wanted) != wanted:
                raise ValueError(f"a Ray worker has other source code for {name} than the sweep")
        _checked_recipes.add(recipe.key)
    enable_cache()
    return run_and_tidy(job, train, test, jax.local_devices())


_programs_held = 0


def run_and_tidy(job: Job, train: Dataset, test: Dataset, devices: Sequence[Any]) -> Outcome:
    """Run a job, then drop JAX's compiled programs if many have piled up.

    They are not dropped after every job, since sets of like shape share them.
    """
    global _programs_held
    with compile_clock() as clock:
        try:
            return run_job(job, train, test, devices)
        finally:
            _programs_held += clock.programs
            if _programs_held > PROGRAMS_KEPT:
                _programs_held = 0
                jax.clear_caches()
