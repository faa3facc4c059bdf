"""Running the training rounds of one compiled program, on behalf of any number of threads.

Each thread queues its replicas (networks in training). One of the waiting threads then runs rounds
for all of them, loading replicas into free lanes and unloading those that have finished.
"""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np

from jetsc.training.layout import Layout, compiled_round
from jetsc.training.network import Examples
from jetsc.training.schedule import Schedule
from jetsc.training.step import Program, Round, TrainState

Progress = Callable[[float], object]


class Replica(NamedTuple):
    """One network and the training steps that it is to take. Its arrays are NumPy's."""

    program: Program
    state: TrainState
    data: Examples
    rows: np.ndarray  # (steps, batch): the indices in `data` of each step's series
    rates: np.ndarray  # (steps,): learning rates
    seeds: np.ndarray  # (steps,): seeds for truncation, augmentation and dropout


@dataclass(eq=False)
class Ticket:
    """A queued replica, with its progress and its result. `state` is set when it has finished."""

    replica: Replica
    steps: int
    progress: Progress
    taken: int = 0
    state: TrainState | None = None
    error: Exception | None = None  # The thread that queued the replica raises this.


class Trainer:
    """The lanes of one program. Of the threads that wait for them, one at a time runs rounds."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self._schedule: Schedule[Ticket] = Schedule(layout.lanes, layout.round_steps)
        self._changed, self._is_running = threading.Condition(), False
        self._states: Any = None  # Every lane's state, as device arrays (devices, width, ...).

    def train(self, tickets: list[Ticket]) -> None:
        """Queue `tickets`, and return when they have all finished."""

        def are_finished() -> bool:
            return all(ticket.state is not None for ticket in tickets)

        with self._changed:
            for ticket in tickets:
                self._schedule.add(ticket)
            self._changed.wait_for(lambda: are_finished() or not self._is_running)
            if are_finished():
                return
            self._is_running = True
        try:
            with jax.default_device(None):
                while not are_finished():
                    self._run_round()
        except BaseException:
            with self._changed:  # The other threads' replicas start again from the beginning.
                self._schedule.restart(without=tickets)
            raise
        finally:
            with self._changed:
                if not any(self._schedule.lanes):
                    self._states = None
                self._is_running = False
                self._changed.notify_all()

    def _run_round(self) -> None:
        layout, schedule = self.layout, self._schedule
        with self._changed:
            started = schedule.fill()
        for lane, ticket in started:
            self._load(lane, ticket.replica.state)
        plan, before = layout.blank_round(), self._states
        working = [(lane, ticket) for lane, ticket in enumerate(schedule.lanes) if ticket]
        for lane, ticket in working:
            try:
                ticket.progress(_write_steps(plan, divmod(lane, layout.width), ticket))
            except Exception as error:
                ticket.error, ticket.steps = error, 0
        self._states = compiled_round(layout)(before, jax.device_put(plan, layout.sharding))
        jax.block_until_ready(before)  # The host prepares at most one round ahead.
        with self._changed:
            if finished := schedule.advance():
                self._changed.notify_all()
            for lane, ticket in finished:
                try:
                    ticket.state = self._unload(lane)
                except Exception as error:  # It has left the schedule, so it cannot be restarted.
                    ticket.state, ticket.error = ticket.replica.state, error

    def _load(self, lane: int, state: TrainState) -> None:
        """Put `state` in a lane, touching only its device. Devices never exchange data."""
        layout, (device, place) = self.layout, divmod(lane, self.layout.width)
        if self._states is None or layout.lanes == 1:
            self._states = jax.device_put(layout.in_every_lane(state), layout.sharding)
            return

        def rejoined(lanes: jax.Array, shard_data: jax.Array) -> jax.Array:
            shards = [shard.data for shard in lanes.addressable_shards]
            shards[device] = shard_data
            return jax.make_array_from_single_device_arrays(lanes.shape, lanes.sharding, shards)

        changed = _with_lane(self._on_device(device), place, state)
        self._states = jax.tree.map(rejoined, self._states, changed)

    def _unload(self, lane: int) -> TrainState:
        device, place = divmod(lane, self.layout.width)
        if self.layout.lanes == 1:
            return jax.tree.map(lambda leaf: leaf[0, 0], jax.device_get(self._states))
        return _lane(self._on_device(device), place)

    def _on_device(self, device: int) -> TrainState:
        return jax.tree.map(lambda lanes: lanes.addressable_shards[device].data, self._states)


def _write_steps(plan: Round, place: tuple[int, int], ticket: Ticket) -> int:
    """Copy a replica's next steps into `plan` at its lane's `place`, and return their number."""
    replica, part = ticket.replica, slice(ticket.taken, ticket.taken + plan.rates.shape[-1])
    rows, data = replica.rows[part], replica.data
    index = (*place, slice(len(rows)))
    plan.batches.x[index][..., : data.x.shape[-1]] = data.x[rows]
    plan.batches.lengths[index], plan.batches.codes[index] = data.lengths[rows], data.codes[rows]
    plan.rates[index], plan.seeds[index] = replica.rates[part], replica.seeds[part]
    plan.steps[place] = len(rows)
    return len(rows)


@jax.jit
def _with_lane(states: TrainState, place: int, state: TrainState) -> TrainState:
    return jax.tree.map(lambda lanes, leaf: lanes.at[0, place].set(leaf), states, state)


@jax.jit
def _lane(states: TrainState, place: int) -> TrainState:
    return jax.tree.map(lambda lanes: lanes[0, place], states)
