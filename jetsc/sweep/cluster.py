"""Run a sweep's jobs on a Ray cluster. Data and results travel through Ray, not shared files."""

import contextlib
import logging
import math
import socket
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import Any
from urllib.parse import urlsplit

import jax

from jetsc.compilation import enable_cache
from jetsc.series.arrays import Dataset
from jetsc.sweep.jobs import Job, JobOutput
from jetsc.sweep.local import LocalDevices
from jetsc.sweep.sources import identify
from jetsc.training.step import Program

RETRIES = 3  # How many times a job is retried after its worker or node dies.
CPUS_PER_WORKER = 2
JOBS_PER_GPU = 8
CONNECT_SECONDS = 5

_POLL_SECONDS = 0.1


class SweepWorker:
    """A Ray actor that lives for the whole sweep, so that its jobs share compiled programs."""

    def __init__(self) -> None:
        enable_cache()
        self._devices, self._checked = LocalDevices(jax.local_devices(), {}, 1), set[str]()

    def run(
        self, job: Job, data: tuple[Dataset, Dataset], wanted: Mapping[Program, int]
    ) -> JobOutput:
        """Run a job, after checking that this worker has the same source code as the driver.

        `wanted` gives each compiled training program's lanes: the networks to `vmap` together.
        """
        recipe = job.recipe
        # Check only once, since running a job may fill a module's caches and change its digest.
        if recipe.key not in self._checked:
            local_digests = identify(recipe.model).imported
            for name, digest in recipe.source.imported.items():
                if local_digests.get(name, digest) != digest:
                    raise ValueError(f"a worker has other source code for {name} than the sweep")
            self._checked.add(recipe.key)
        self._devices.lanes.reserve(wanted)
        return self._devices.run(job, data)


@dataclass(eq=False)
class _Actor:
    """The driver's record of one `SweepWorker`."""

    handle: Any
    started: Any  # A Ray reference that is ready once the cluster has placed the actor.
    used_slots: int = 0  # Out of Ray's `max_concurrency`. A job takes one, and a retry takes all.
    programs: frozenset[int] = frozenset()  # The compiled programs that its latest job used.


class RayCluster:
    """Runs jobs on one worker for each GPU or, without GPUs, for each `CPUS_PER_WORKER` cores."""

    def __init__(self, ray: ModuleType) -> None:
        self._ray, self._lock = ray, threading.Lock()
        self._actors: list[_Actor] = []
        # For each training program, how many networks the whole cluster could train side by side.
        self.wanted: Mapping[Program, int] = {}

    def describe(self) -> str:
        return f"Ray, {self.max_running()} at a time"

    def max_running(self, job: Job | None = None) -> int:
        """How many jobs should run at once."""
        options, workers = self._capacity()
        return workers * options["max_concurrency"]

    def look_ahead(self, running: Sequence[Job], waiting: Sequence[Job]) -> None:
        """Start workers up to the capacity. If jobs wait, one more is requested, to autoscale."""
        options, workers = self._capacity()
        with self._lock:
            for _ in range(len(self._actors), min(workers + bool(waiting), len(running) + 1)):
                handle = self._ray.remote(**options)(SweepWorker).remote()
                self._actors.append(_Actor(handle, handle.__ray_ready__.remote()))

    def run(self, job: Job, data: tuple[Dataset, Dataset], retries: int = RETRIES) -> JobOutput:
        """Run a job on a worker, and retry it if the worker dies or runs out of memory."""
        options, workers = self._capacity()
        max_slots = options["max_concurrency"]
        # A retry takes all of a worker's slots, so a job that always crashes kills no other job.
        slots = 1 if retries == RETRIES else max_slots
        programs, max_lanes = job.lane_programs, max_slots * len(job.seeds)
        wanted = {p: min(math.ceil(self.wanted.get(p, 1) / workers), max_lanes) for p in programs}
        while not (actor := self._take_actor(job, slots, max_slots)):
            time.sleep(_POLL_SECONDS)
        try:
            return self._ray.get(actor.handle.run.options(name=job.name).remote(job, data, wanted))
        except (self._ray.exceptions.RayActorError, self._ray.exceptions.OutOfMemoryError):
            with self._lock, contextlib.suppress(ValueError):  # Another job may have dropped it.
                self._actors.remove(actor)
            if not retries:
                raise
        finally:
            with self._lock:
                actor.used_slots -= slots
        return self.run(job, data, retries - 1)

    def _take_actor(self, job: Job, slots: int, max_slots: int) -> _Actor | None:
        """Reserve slots on a started worker: an idle one, else one running the same programs."""

        def rank(actor: _Actor) -> tuple[bool, bool, int]:
            return actor.used_slots > 0, actor.programs != job.programs, actor.used_slots

        with self._lock:
            for actor in sorted(self._actors, key=rank):
                if (
                    actor.used_slots + slots <= max_slots
                    and self._ray.wait([actor.started], timeout=0)[0]
                ):
                    actor.used_slots, actor.programs = actor.used_slots + slots, job.programs
                    return actor
        return None

    def _capacity(self) -> tuple[dict[str, int], int]:
        """Each worker's Ray options, and how many such workers fit on the live nodes."""
        nodes = [node["Resources"] for node in self._ray.nodes() if node["Alive"]]
        if gpus := sum(int(node.get("GPU", 0)) for node in nodes):
            return {"num_gpus": 1, "num_cpus": 0, "max_concurrency": JOBS_PER_GPU}, gpus
        cores = [int(node.get("CPU", 0)) for node in nodes]
        cpus = min([CPUS_PER_WORKER, *filter(None, cores)])
        return {"num_cpus": cpus, "max_concurrency": 1}, max(1, sum(n // cpus for n in cores))


@contextlib.contextmanager
def connect(address: str) -> Iterator[RayCluster]:
    """Join the running cluster at `auto` or `HOST:PORT`. This never starts a cluster."""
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
    """Fail at once if nothing answers at `address`, since Ray would retry for minutes."""
    parts = urlsplit(address if "://" in address else f"//{address}")
    if not (parts.hostname and parts.port):
        raise ValueError(f"a Ray address is auto or HOST:PORT, not {address!r}")
    try:
        socket.create_connection((parts.hostname, parts.port), CONNECT_SECONDS).close()
    except OSError as error:
        raise ConnectionError(f"no Ray cluster answers at {address} ({error})") from error
