"""Which replica trains in which lane, and how many lanes a program gets. No JAX."""

import heapq
import itertools
import math
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, Generic, Protocol, TypeVar

# A fit's stages in order. A stage is replicas that can train at once, each as (program, steps).
Workload = Sequence[Sequence[tuple[Any, int]]]


def lanes_wanted(fits: Iterable[Workload]) -> dict[Any, int]:
    """For each program, enough lanes to finish all `fits` in about the time of the longest."""
    total: Counter[Hashable] = Counter()
    longest: Counter[Hashable] = Counter()
    for stages in fits:
        in_turn: Counter[Hashable] = Counter()
        for stage in stages:
            # A stage lasts as long as each program's longest replica, which sorts last.
            in_turn.update(dict(sorted(stage, key=lambda replica: replica[1])))
            for program, steps in stage:
                total[program] += steps
        longest |= in_turn
    return {program: math.ceil(total[program] / longest[program]) for program in longest}


class Work(Protocol):
    """A replica, as the schedule sees it."""

    steps: int
    taken: int


W = TypeVar("W", bound=Work)


class Schedule(Generic[W]):
    """Lanes that advance in rounds. A free lane takes the longest replica that is waiting."""

    def __init__(self, lanes: int, round_steps: int) -> None:
        self.lanes: list[W | None] = [None] * lanes
        self.round_steps = round_steps
        self._waiting: list[tuple[int, int, W]] = []
        self._arrivals = itertools.count()

    def add(self, work: W) -> None:
        heapq.heappush(self._waiting, (-work.steps, next(self._arrivals), work))

    def fill(self) -> list[tuple[int, W]]:
        """Give waiting replicas the free lanes. Returns each with its lane."""
        free = [lane for lane, work in enumerate(self.lanes) if work is None]
        started = [(lane, heapq.heappop(self._waiting)[-1]) for lane in free if self._waiting]
        for lane, work in started:
            self.lanes[lane] = work
        return started

    def advance(self) -> list[tuple[int, W]]:
        """Count one round. Returns the replicas that it finished, whose lanes are now free."""
        finished = []
        for lane, work in enumerate(self.lanes):
            if work is not None:
                work.taken = min(work.taken + self.round_steps, work.steps)
                if work.taken == work.steps:
                    finished.append((lane, work))
                    self.lanes[lane] = None
        return finished

    def restart(self, without: Sequence[W]) -> None:
        """Send every replica back to its first step, and drop some."""
        pending = [*filter(None, self.lanes), *(work for *_, work in self._waiting)]
        self.lanes, self._waiting = [None] * len(self.lanes), []
        for work in pending:
            if work not in without:
                work.taken = 0
                self.add(work)
