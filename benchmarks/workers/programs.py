"""What a sweep of the whole archive asks of accelerators, worked out from the catalogue's sizes.

The sweep's own scheduling runs on stand-in cards, so nothing is trained.
"""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from jetsc.datasets import ARCHIVE
from jetsc.models import MODELS
from jetsc.sweep import Cell, DataSummary, Job, LocalDevices, Recipe, in_order
from jetsc.training import Network, Schedule, Shape, lanes_wanted

H100_BYTES = 84_942_979_072
_JAX_SHARE, _JOBS_PER_LANE = 0.75, 2  # Both are the defaults.


@dataclass(frozen=True)
class Card:
    """What the scheduler asks of an H100."""

    id: int
    platform: str = "gpu"

    def memory_stats(self) -> dict[str, float]:
        return {"bytes_limit": _JAX_SHARE * H100_BYTES}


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
        own: DataSummary(e.train, e.test, 1, e.length, e.classes) for own, e in ARCHIVE.items()
    }
    return [Job(Cell(own, name, "archive"), recipe, (0,), size) for own, size in sizes.items()]


def on_cards(jobs: Sequence[Job], cards: int) -> LocalDevices:
    wanted = lanes_wanted(job.workload for job in jobs)
    return LocalDevices([Card(number) for number in range(cards)], wanted, _JOBS_PER_LANE)


def schedule(name: str, resamples: int, cards: int) -> dict[str, float]:
    """`simulate` for the archive."""
    return simulate(archive_jobs(name) * resamples, cards)


def simulate(jobs: Sequence[Job], cards: int) -> dict[str, float]:
    """The steps of all replicas, the steps in turn, and the share of lanes at work.

    Programs take turns of one round, each on all the cards, and work on the host takes no time.
    A stage's programs train one after another, as in `Lanes.train`.
    """
    workers, waiting = on_cards(jobs, cards), deque(enumerate(in_order(jobs)))
    layouts = {p: workers.lanes.layout(p) for job in set(jobs) for s in job.workload for p, _ in s}
    schedules: dict[Any, Schedule[_Replica]] = {
        program: Schedule(own.lanes, own.round_steps) for program, own in layouts.items()
    }
    calls: dict[int, deque[tuple[Any, list[int]]]] = {}
    training: dict[int, int] = {}
    steps = in_turn = room = 0
    while waiting or calls:
        while waiting and len(calls) < workers.room(waiting[0][1]):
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
        for program, own in schedules.items():
            if own.fill() or any(own.lanes):
                in_turn += own.round_steps
                room += own.round_steps * layouts[program].width * cards
                for _, replica in own.advance():
                    training[replica.job] -= 1
    return {"steps": steps, "in_turn": in_turn, "at_work": steps / room if room else math.nan}


def _calls(job: Job) -> deque[tuple[Any, list[int]]]:
    """In order, each program that a job waits for, with the steps of its replicas."""
    return deque(
        (program, [steps for own, steps in stage if own == program])
        for stage in job.workload
        for program in dict.fromkeys(own for own, _ in stage)
    )
