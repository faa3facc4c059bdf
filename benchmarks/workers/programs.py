"""Simulate a sweep of the whole UCR archive on GPUs, from the sizes in the archive's catalogue.

The sweep's real scheduling code runs on fake devices, and nothing is trained. A replica is one
network in training, and a lane is a slot in which a device trains one replica beside others.
"""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from jetsc.datasets import ARCHIVE
from jetsc.models import MODELS
from jetsc.sweep import Cell, DataSummary, Job, LocalDevices, Recipe, order_jobs
from jetsc.training import Network, Schedule, Shape, lanes_wanted

H100_BYTES = 84_942_979_072
_JAX_MEMORY_FRACTION, _JOBS_PER_LANE = 0.75, 2  # Both are the defaults.


@dataclass(frozen=True)
class FakeGpu:
    """A stand-in for an H100, with only the attributes that the scheduler reads."""

    id: int
    platform: str = "gpu"

    def memory_stats(self) -> dict[str, float]:
        return {"bytes_limit": _JAX_MEMORY_FRACTION * H100_BYTES}


@dataclass(eq=False)
class _Replica:
    steps: int
    job: int
    taken: int = 0


def count(name: str, sets: list[tuple[int, int, int]]) -> dict[str, int]:
    """The distinct programs of a model on one device, for sets of (series, length, classes)."""
    each = [MODELS[name].programs(Shape(1, length, classes), n) for n, length, classes in sets]
    distinct = set().union(*each)
    scoring = sum(isinstance(program, Network) for program in distinct)
    unshared = sum(map(len, each))
    return {"training": len(distinct) - scoring, "scoring": scoring, "unshared": unshared}


def archive_jobs(name: str) -> list[Job]:
    """One seed of a model on each of the archive's sets."""
    recipe = Recipe(MODELS[name])
    sizes = {
        dataset: DataSummary(e.train, e.test, 1, e.length, e.classes)
        for dataset, e in ARCHIVE.items()
    }
    return [
        Job(Cell(dataset, name, "archive"), recipe, (0,), size) for dataset, size in sizes.items()
    ]


def on_gpus(jobs: Sequence[Job], gpus: int) -> LocalDevices:
    wanted = lanes_wanted(job.workload for job in jobs)
    return LocalDevices([FakeGpu(number) for number in range(gpus)], wanted, _JOBS_PER_LANE)


def schedule(name: str, resamples: int, gpus: int) -> dict[str, float]:
    """`simulate` for the archive."""
    return simulate(archive_jobs(name) * resamples, gpus)


def simulate(jobs: Sequence[Job], gpus: int) -> dict[str, float]:
    """Count the steps of all replicas, the sequential steps, and the fraction of lanes in use.

    Programs take turns to run one round of steps on all the GPUs, and host work takes no time.
    A stage's programs train one after another, as in `Lanes.train`.
    """
    workers, waiting = on_gpus(jobs, gpus), deque(enumerate(order_jobs(jobs)))
    layouts = {p: workers.lanes.layout(p) for job in set(jobs) for s in job.workload for p, _ in s}
    schedules: dict[Any, Schedule[_Replica]] = {
        program: Schedule(layout.lanes, layout.round_steps) for program, layout in layouts.items()
    }
    calls: dict[int, deque[tuple[Any, list[int]]]] = {}
    training: dict[int, int] = {}
    steps = in_turn = capacity = 0
    while waiting or calls:
        while waiting and len(calls) < workers.max_running(waiting[0][1]):
            number, job = waiting.popleft()
            calls[number], training[number] = _calls(job), 0
        for number in [number for number in calls if not training[number]]:
            if not calls[number]:
                del calls[number]
                continue
            program, lengths = calls[number].popleft()
            training[number], steps = len(lengths), steps + sum(lengths)
            for length in lengths:
                schedules[program].add(_Replica(length, number))
        for program, queue in schedules.items():
            if queue.fill() or any(queue.lanes):
                in_turn += queue.round_steps
                capacity += queue.round_steps * layouts[program].width * gpus
                for _, replica in queue.advance():
                    training[replica.job] -= 1
    return {
        "steps": steps,
        "in_turn": in_turn,
        "at_work": steps / capacity if capacity else math.nan,
    }


def _calls(job: Job) -> deque[tuple[Any, list[int]]]:
    """In order, each program that a job waits for, with the steps of its replicas."""
    return deque(
        (program, [steps for other, steps in stage if other == program])
        for stage in job.workload
        for program in dict.fromkeys(other for other, _ in stage)
    )
