"""Training many networks at once, on one device or several.

A *replica* is one network in training: one data set, resample, seed, fold and candidate. Replicas
that use the same compiled program train side by side in *lanes*, by `vmap` within a device and
`pmap` across devices. No lane reads another, so the other replicas affect a result by rounding at
most.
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

MAX_LANES = 32  # The most lanes on one accelerator.

Item = TypeVar("Item")
Result = TypeVar("Result")


class Lanes(Sequence[jax.Device]):
    """A sequence of devices, with lanes in which networks train side by side.

    It can be passed wherever `devices` are expected. Threads that share one `Lanes` have their
    networks trained together, in the same compiled calls.

    Args:
        devices: The JAX devices to use.
        wanted: The number of lanes that each program could fill. A program that is not listed gets
            one lane for each replica in its first call to `train`.
        as_accelerator: Treat a CPU as an accelerator, for tests. A CPU otherwise has one lane on
            each device, because `vmap` over weights is slower there.
    """

    def __init__(
        self,
        devices: Sequence[jax.Device],
        wanted: Mapping[Program, int] = {},
        as_accelerator: bool = False,
    ) -> None:
        self._devices = tuple(devices)
        self._fixed = as_accelerator or devices[0].platform != "cpu"
        self._rotation, self._lock = itertools.cycle(self._devices), threading.Lock()
        self._trainers: dict[Program, Trainer] = {}
        self._compiled: set[Program] = set()
        self._closed = threading.Event()
        self.reserve(wanted)

    def reserve(self, wanted: Mapping[Program, int]) -> None:
        """Give each program the lanes that it wants, unless it has some already."""
        for program, lanes in wanted.items():
            self._trainer(program, lanes)

    @classmethod
    def on(cls, devices: Sequence[jax.Device], fits: Iterable[Workload] = ()) -> "Lanes":
        """`devices` itself if it is a `Lanes`, or else new lanes that are sized for `fits`."""
        return devices if isinstance(devices, cls) else cls(devices, lanes_wanted(fits))

    def __len__(self) -> int:
        return len(self._devices)

    def __getitem__(self, index: Any) -> Any:
        return self._devices[index]

    def starting_at(self, first: int) -> "Lanes":
        """The same lanes with the devices rotated, so that single-device work runs on `first`."""
        rotated, first = copy.copy(self), first % len(self)
        rotated._devices = self._devices[first:] + self._devices[:first]
        return rotated

    def layout(self, program: Program) -> Layout:
        """How the lanes of `program` are arranged on the devices."""
        return self._trainer(program, 1).layout

    def train(
        self, replicas: Sequence[Replica], progress: Progress = lambda _: None
    ) -> list[TrainState]:
        """Train each replica for all of its steps.

        Args:
            replicas: The networks to train, from `Run.replica`.
            progress: A function to call with the number of steps that a replica takes in each
                round.

        Returns:
            The final state of each replica, as NumPy arrays.
        """

        def report(steps: float) -> None:
            if self._closed.is_set():
                raise CancelledError
            progress(steps)

        tickets = [Ticket(replica, len(replica.rates), report) for replica in replicas]
        by_program: dict[Program, list[Ticket]] = {}
        for ticket in tickets:
            by_program.setdefault(ticket.replica.program, []).append(ticket)
        trainers = [(self._trainer(p, len(group)), group) for p, group in by_program.items()]
        if len(new := [program for program in by_program if program not in self._compiled]) > 1:
            # XLA releases the GIL while it compiles, so the programs can compile in parallel.
            firsts = [by_program[program][0].replica for program in new]
            _in_threads(lambda one: self.compile(one.program, one.state), firsts, len(firsts))
        self._compiled.update(new)
        for trainer, group in trainers:
            trainer.train(group)
        if error := next((ticket.error for ticket in tickets if ticket.error), None):
            raise error
        return jax.device_get([ticket.state for ticket in tickets])

    def close(self) -> None:
        """Make `train` raise CancelledError at its next round, in every thread."""
        self._closed.set()

    def compile(self, program: Program, state: TrainState) -> None:
        """Compile the round that `train` will run for replicas with states shaped like `state`."""
        layout = self.layout(program)
        blank = layout.in_every_lane(state), layout.blank_round()
        # A thread's default device would make JAX compile another copy.
        with jax.default_device(None):
            compiled_round(layout)(*jax.device_put(blank, layout.sharding))

    def each(self, function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        """Map `function` over `items` in threads, giving the items the devices in turn.

        This is for work with no gradient steps, which cannot share lanes.
        """

        def on_its_device(number: int) -> Result:
            with jax.default_device(self[number % len(self)]):
                return function(items[number])

        return _in_threads(on_its_device, range(len(items)), len(self))

    def _trainer(self, program: Program, lanes: int) -> Trainer:
        with self._lock:
            if program not in self._trainers:
                # Programs that need only some of the devices get them round-robin.
                devices = itertools.islice(self._rotation, min(lanes, len(self)))
                chosen = tuple(sorted(devices, key=lambda device: device.id))
                width = 1
                if self._fixed:
                    width = min(lanes // len(chosen), _lanes_that_fit(program, chosen[0]))
                self._trainers[program] = Trainer(Layout(program, chosen, width, self._fixed))
            shared = self._trainers[program]
        # A single lane gains nothing by being shared. With a trainer each, a CPU can run the calls
        # of several threads on separate cores.
        return shared if shared.layout.lanes > 1 else Trainer(shared.layout)


def _lanes_that_fit(program: Program, device: jax.Device) -> int:
    """The lanes that `device` has memory for. A gradient doubles the forward pass's memory."""
    network = program.network
    floats = 2 * program.batch * network.shape.horizon * network.floats_per_sample()
    return int(np.clip(4 * working_floats(device) // floats, 1, MAX_LANES))


def _in_threads(
    function: Callable[[Item], Result], items: Sequence[Item], threads: int
) -> list[Result]:
    if min(len(items), threads) <= 1:
        return [function(item) for item in items]
    with ThreadPoolExecutor(threads) as pool:
        # Unlike a list of futures, `map` cancels the waiting calls after an error or Ctrl-C.
        contexts = [copy_context() for _ in items]
        return list(pool.map(lambda context, item: context.run(function, item), contexts, items))
