"""Assigning replicas to lanes, and choosing how many lanes a compiled program gets.

A replica is one network in training, and a lane is a slot on a device that trains one at a time.
This module is plain bookkeeping, and does not use JAX.
"""

import heapq
import itertools
import math
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, Generic, Protocol, TypeVar

# The training in one fit, as stages that run in order. A stage lists the replicas that can train at
# the same time, each as (program, steps).
Workload = Sequence[Sequence[tuple[Any, int]]]


def lanes_wanted(fits: Iterable[Workload]) -> dict[Any, int]:
    """Count the lanes that would finish all of `fits` in about the time of the longest.

    Args:
        fits: The workload of each fit, from `Model.workload`.

    Returns:
        The number of lanes for each program.
    """
    total: Counter[Hashable] = Counter()
    longest: Counter[Hashable] = Counter()
    for stages in fits:
        duration: Counter[Hashable] = Counter()
        for stage in stages:
            # A stage lasts as long as a program's longest replica. Sorting makes `dict` keep that
            # one.
            duration.update(dict(sorted(stage, key=lambda replica: replica[1])))
            for program, steps in stage:
                total[program] += steps
        longest |= duration
    return {program: math.ceil(total[program] / longest[program]) for program in longest}


class Work(Protocol):
    """What the schedule needs of a replica: its number of `steps`, and how many are `taken`."""

    steps: int
    taken: int


W = TypeVar("W", bound=Work)


class Schedule(Generic[W]):
    """A queue of replicas for lanes that advance together. The longest replica goes first.

    Args:
        lanes: The number of lanes.
        round_steps: The number of steps by which every lane advances in a round.

    Attributes:
        lanes: The replica in each lane, or None where the lane is free.
    """

    def __init__(self, lanes: int, round_steps: int) -> None:
        self.lanes: list[W | None] = [None] * lanes
        self.round_steps = round_steps
        self._waiting: list[tuple[int, int, W]] = []
        self._arrivals = itertools.count()

    def add(self, work: W) -> None:
        """Queue a replica."""
        heapq.heappush(self._waiting, (-work.steps, next(self._arrivals), work))

    def fill(self) -> list[tuple[int, W]]:
        """Move waiting replicas into the free lanes, and return each as (lane, replica)."""
        free = [lane for lane, work in enumerate(self.lanes) if work is None]
        started = [(lane, heapq.heappop(self._waiting)[-1]) for lane in free if self._waiting]
        for lane, work in started:
            self.lanes[lane] = work
        return started

    def advance(self) -> list[tuple[int, W]]:
        """Record one round. Free the lanes that finished, and return each as (lane, replica)."""
        finished = []
        for lane, work in enumerate(self.lanes):
            if work is not None:
                work.taken = min(work.taken + self.round_steps, work.steps)
                if work.taken == work.steps:
                    finished.append((lane, work))
                    self.lanes[lane] = None
        return finished

    def restart(self, without: Sequence[W]) -> None:
        """Drop the replicas in `without`, and queue all the others again from their first step."""
        pending = [*filter(None, self.lanes), *(work for *_, work in self._waiting)]
        self.lanes, self._waiting = [None] * len(self.lanes), []
        for work in pending:
            if work not in without:
                work.taken = 0
                self.add(work)
