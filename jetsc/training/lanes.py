"""How work reaches the devices: replicas that share a program train side by side, in lanes.

A replica is one network in training: a data set's resample, seed, fold and candidate. Lanes are
`vmap` within a device and `pmap` across devices. A lane's arithmetic reads no other lane, so its
company changes a replica's result by rounding at most.
"""

import copy
import itertools
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextvars import copy_context
from typing import Any, TypeVar

import jax
import numpy as np

from jetsc.ops.memory import working_floats
from jetsc.training.layout import Layout, compiled_round
from jetsc.training.schedule import Workload, lanes_wanted
from jetsc.training.step import Program, TrainState
from jetsc.training.trainer import Progress, Replica, Ticket, Trainer

MOST_LANES = 32  # On one accelerator.

Item = TypeVar("Item")
Result = TypeVar("Result")


class Lanes(Sequence[Any]):
    """Devices, with the lanes on them. Threads that share one `Lanes` train in the same rounds.

    Args:
        wanted: How many lanes each program could fill. Any other gets one for each replica of its
            first use. A CPU has one lane a device, as `vmap` over weights is slower there, unless
            it is to act `as_accelerator`.
    """

    def __init__(
        self,
        devices: Sequence[Any],
        wanted: Mapping[Program, int] = {},
        as_accelerator: bool = False,
    ) -> None:
        self._devices = tuple(devices)
        self._fixed = as_accelerator or devices[0].platform != "cpu"
        self._turns, self._lock = itertools.cycle(self._devices), threading.Lock()
        self._trainers: dict[Program, Trainer] = {}
        self._compiled: set[Program] = set()
        self._closed = threading.Event()
        self.reserve(wanted)

    def reserve(self, wanted: Mapping[Program, int]) -> None:
        """Give programs their lanes, unless they have some already."""
        for program, lanes in wanted.items():
            self._trainer(program, lanes)

    @classmethod
    def on(cls, devices: Sequence[Any], fits: Iterable[Workload] = ()) -> "Lanes":
        """Lanes for these `fits` alone, unless `devices` already has lanes to share."""
        return devices if isinstance(devices, cls) else cls(devices, lanes_wanted(fits))

    def __len__(self) -> int:
        return len(self._devices)

    def __getitem__(self, index: Any) -> Any:
        return self._devices[index]

    def starting_at(self, first: int) -> "Lanes":
        """The same lanes, with another device first for the work that takes one device."""
        turned, first = copy.copy(self), first % len(self)
        turned._devices = self._devices[first:] + self._devices[:first]
        return turned

    def layout(self, program: Program) -> Layout:
        return self._trainer(program, 1).layout

    def train(
        self, replicas: Sequence[Replica], progress: Progress = lambda _: None
    ) -> list[TrainState]:
        """Each replica's state after its steps. `progress` is told each number of steps done."""

        def go_on(steps: float) -> None:
            if self._closed.is_set():
                raise CancelledError
            progress(steps)

        tickets = [Ticket(replica, len(replica.rates), go_on) for replica in replicas]
        by_program: dict[Program, list[Ticket]] = {}
        for ticket in tickets:
            by_program.setdefault(ticket.replica.program, []).append(ticket)
        trainers = [(self._trainer(p, len(own)), own) for p, own in by_program.items()]
        if len(new := [program for program in by_program if program not in self._compiled]) > 1:
            # XLA compiles outside the interpreter's lock, so all can compile at once.
            firsts = [by_program[program][0].replica for program in new]
            _in_threads(lambda own: self.compile(own.program, own.state), firsts, len(firsts))
        self._compiled.update(new)
        for trainer, own in trainers:
            trainer.train(own)
        if error := next((ticket.error for ticket in tickets if ticket.error), None):
            raise error
        return jax.device_get([ticket.state for ticket in tickets])

    def close(self) -> None:
        """Make every thread's `train` raise CancelledError after its next round."""
        self._closed.set()

    def compile(self, program: Program, state: TrainState) -> None:
        """Compile what `train` will run for replicas with a state like this one."""
        layout = self.layout(program)
        blank = layout.in_every_lane(state), layout.blank_round()
        with jax.default_device(None):  # Each thread's own default would make another program.
            compiled_round(layout)(*jax.device_put(blank, layout.sharding))

    def each(self, function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        """For work that has no steps to share: `function` of each item, a device to each."""

        def on_its_device(number: int) -> Result:
            with jax.default_device(self[number % len(self)]):
                return function(items[number])

        return _in_threads(on_its_device, range(len(items)), len(self))

    def _trainer(self, program: Program, lanes: int) -> "Trainer":
        with self._lock:
            if program not in self._trainers:
                # Programs that need only some of the devices take them in turn.
                devices = itertools.islice(self._turns, min(lanes, len(self)))
                own = tuple(sorted(devices, key=lambda device: device.id))
                width = min(lanes // len(own), _room(program, own[0])) if self._fixed else 1
                self._trainers[program] = Trainer(Layout(program, own, width, self._fixed))
            shared = self._trainers[program]
        # One lane has no room for company, and a CPU runs separate calls on separate cores.
        return shared if shared.layout.lanes > 1 else Trainer(shared.layout)


def _room(program: Program, device: Any) -> int:
    """The lanes that fit on a device. A gradient keeps about as much as the forward pass uses."""
    network = program.network
    floats = 2 * program.batch * network.shape.horizon * network.floats_per_sample()
    return int(np.clip(4 * working_floats(device) // floats, 1, MOST_LANES))


def _in_threads(
    function: Callable[[Item], Result], items: Sequence[Item], threads: int
) -> list[Result]:
    if min(len(items), threads) <= 1:
        return [function(item) for item in items]
    with ThreadPoolExecutor(threads) as pool:
        # Unlike a list of futures, `map` cancels the waiting calls after an error or Ctrl-C.
        contexts = [copy_context() for _ in items]
        return list(pool.map(lambda context, item: context.run(function, item), contexts, items))
