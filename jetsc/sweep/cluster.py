"""Jobs on a Ray cluster."""

import contextlib
import logging
import math
import socket
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

import jax

from jetsc.compilation import enable_cache
from jetsc.series.arrays import Dataset
from jetsc.sweep.jobs import Job, Outcome
from jetsc.sweep.local import LocalDevices
from jetsc.sweep.sources import identify

RETRIES = 3  # of a job whose Ray worker or node dies
CPUS_PER_WORKER = 2
JOBS_PER_GPU = 8
CONNECT_SECONDS = 5

_POLL_SECONDS = 0.1


class SweepWorker:
    """A Ray actor. It lasts the whole sweep, so its jobs share its programs and its GPU's lanes."""

    def __init__(self) -> None:
        enable_cache()
        self._devices, self._checked = LocalDevices(jax.local_devices(), {}, 1), set[str]()

    def run(self, job: Job, data: tuple[Dataset, Dataset], wanted: Mapping[Any, int]) -> Outcome:
        """The job's results, if the code here is the sweep's. `wanted` are its programs' lanes."""
        recipe = job.recipe
        if recipe.key not in self._checked:  # Once, since running may fill a module's caches.
            here = identify(recipe.model).imported
            for name, digest in recipe.source.imported.items():
                if here.get(name, digest) != digest:
                    raise ValueError(f"a worker has other source code for {name} than the sweep")
            self._checked.add(recipe.key)
        self._devices.lanes.reserve(wanted)
        return self._devices.run(job, data)


@dataclass(eq=False)
class _Actor:
    handle: Any
    started: Any  # a reference that is ready once the cluster has found it a place
    jobs: int = 0
    programs: frozenset[int] = frozenset()  # of its latest job


class RayCluster:
    """A worker for each GPU if the cluster has any, else for every few cores. No shared files."""

    def __init__(self, ray: Any) -> None:
        self._ray, self._lock = ray, threading.Lock()
        self._actors: list[_Actor] = []
        self.wanted: Mapping[Any, int] = {}  # each program's lanes, over the whole cluster

    def describe(self) -> str:
        return f"Ray, {self.room()} at a time"

    def room(self, job: Job | None = None) -> int:
        """How many jobs should run at once."""
        options, workers = self._capacity()
        return workers * options["max_concurrency"]

    def look_ahead(self, running: Sequence[Job], waiting: Sequence[Job]) -> None:
        """Ask for every worker that fits. One more, while jobs wait, lets a cluster grow."""
        options, workers = self._capacity()
        with self._lock:
            for _ in range(len(self._actors), min(workers + bool(waiting), len(running) + 1)):
                handle = self._ray.remote(**options)(SweepWorker).remote()
                self._actors.append(_Actor(handle, handle.__ray_ready__.remote()))

    def run(self, job: Job, data: tuple[Dataset, Dataset], retries: int = RETRIES) -> Outcome:
        options, workers = self._capacity()
        most = options["max_concurrency"]
        # After a crash a job runs alone, so that one which always crashes takes no other with it.
        places = 1 if retries == RETRIES else most
        programs, fillable = job.lane_programs, most * len(job.seeds)
        wanted = {p: min(math.ceil(self.wanted.get(p, 1) / workers), fillable) for p in programs}
        while not (actor := self._take_actor(job, places, most)):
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
                actor.jobs -= places
        return self.run(job, data, retries - 1)

    def _take_actor(self, job: Job, places: int, most: int) -> _Actor | None:
        """A started worker with room: an idle one, else one whose lanes this job can share."""

        def rank(actor: _Actor) -> tuple[bool, bool, int]:
            return actor.jobs > 0, actor.programs != job.programs, actor.jobs

        with self._lock:
            for actor in sorted(self._actors, key=rank):
                if actor.jobs + places <= most and self._ray.wait([actor.started], timeout=0)[0]:
                    actor.jobs, actor.programs = actor.jobs + places, job.programs
                    return actor
        return None

    def _capacity(self) -> tuple[dict[str, int], int]:
        """What each worker asks for, and how many such workers the live nodes hold."""
        nodes = [node["Resources"] for node in self._ray.nodes() if node["Alive"]]
        if gpus := sum(int(node.get("GPU", 0)) for node in nodes):
            return {"num_gpus": 1, "num_cpus": 0, "max_concurrency": JOBS_PER_GPU}, gpus
        cores = [int(node.get("CPU", 0)) for node in nodes]
        each = min([CPUS_PER_WORKER, *filter(None, cores)])
        return {"num_cpus": each, "max_concurrency": 1}, max(1, sum(n // each for n in cores))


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
