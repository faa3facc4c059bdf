"""Running jobs on a Ray cluster. Data go out and results come back through Ray, not files."""

import contextlib
import logging
import socket
from collections.abc import Iterator
from concurrent.futures import Future
from typing import Any
from urllib.parse import urlsplit

import jax

from jetsc.compilation import enable_cache
from jetsc.series.arrays import Dataset
from jetsc.sweep.devices import Loader, run_and_tidy
from jetsc.sweep.jobs import Job, Outcome
from jetsc.sweep.progress import describe_error
from jetsc.version import __version__

RETRIES = 3  # of a job whose worker or node dies
CPUS_PER_JOB = 2
CONNECT_SECONDS = 5


class RayCluster:
    """Gives each job one GPU if the cluster has any, else a few CPU cores."""

    def __init__(self, ray: Any) -> None:
        self._ray = ray
        self._task = ray.remote(max_retries=RETRIES)(_run_on_worker)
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
            task = self._task.options(name=" ".join(job.cell), **self._capacity()[0])
            future = task.remote(__version__, job, *load(job.cell.dataset)).future()
        except Exception as error:
            future = Future()
            future.set_exception(error)
        self._running.append(future)
        return future

    def _capacity(self) -> tuple[dict[str, int], int]:
        """What each job asks for, and how many such jobs the live nodes hold."""
        nodes = [node["Resources"] for node in self._ray.nodes() if node["Alive"]]
        if gpus := sum(int(node.get("GPU", 0)) for node in nodes):
            return {"num_gpus": 1}, gpus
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
        raise ConnectionError(f"cannot join Ray at {address}: {describe_error(error)}") from error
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


def _run_on_worker(version: str, job: Job, train: Dataset, test: Dataset) -> Outcome:
    if version != __version__:
        raise ValueError(f"a Ray worker has jetsc {__version__}, and the sweep has {version}")
    enable_cache()
    return run_and_tidy(job, train, test, jax.local_devices())
