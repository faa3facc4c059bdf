"""Running jobs on this machine: a thread for each job, on the devices dealt to it."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any

import jax

from jetsc.compilation import compile_clock
from jetsc.series.arrays import Dataset
from jetsc.sweep.jobs import Job, Outcome, run_job

Loader = Callable[[str], tuple[Dataset, Dataset]]

PROGRAMS_KEPT = 60  # each holds memory and, on a CPU, many of the process's limited memory maps


class LocalDevices:
    """Deals jobs to the least busy devices. With two jobs a device, one compiles as one runs."""

    def __init__(self, devices: Sequence[Any], jobs_per_device: int) -> None:
        self._devices = list(devices)
        self._jobs_per_device = jobs_per_device
        self._running: dict[Future[Outcome], list[Any]] = {}

    @property
    def lanes(self) -> int:
        return len(self._devices) * self._jobs_per_device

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
