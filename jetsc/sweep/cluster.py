"""Jobs on a Ray cluster."""

import contextlib
import logging
import socket
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from typing import Any
from urllib.parse import urlsplit

from jetsc.compilation import enable_cache
from jetsc.sweep.execution import run_in_worker
from jetsc.sweep.jobs import Job, Loader, Outcome, programs_of

RETRIES = 3  # of a job whose Ray worker or node dies
CPUS_PER_JOB = 2
CONNECT_SECONDS = 5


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

    def submit(self, job: Job, later: Sequence[Job], load: Loader) -> Future[Outcome]:
        try:
            task = self._ray.remote(max_retries=RETRIES, **self._capacity()[0])(_run_on_ray)
            arguments = job, load(job.cell.dataset), None, programs_of(later)
            future = task.options(name=job.name).remote(*arguments).future()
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


def _run_on_ray(*arguments: Any) -> Outcome:
    enable_cache()
    return run_in_worker(*arguments)
