"""The state of many streams, kept on the device and updated in place.

Each stream has a slot in a page of fixed size. One program steps any number of a page's slots, a
block at a time, in a loop whose length is a run-time value. So it compiles once, however
streams come and go, and a tick costs what its own streams cost.
"""

import heapq
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jetsc.streaming.step import Status, Stepper, StreamState
from jetsc.training.scaling import Readings

PAGE_SLOTS = 1024
PAGE_BYTES = 64 * 2**20  # a model with a large state gets fewer slots a page
CPU_BLOCK = 32  # streams stepped together; half as many if their state would pass CACHE_BYTES
CACHE_BYTES = 2**19


class StatePool:
    """Slots of stream state: take some, step them, give them back."""

    def __init__(self, stepper: Stepper) -> None:
        self._scaler, self._stepper = stepper.pipeline.intake.scaler, jax.device_put(stepper)
        self.blank: StreamState = jax.device_get(_start_one(self._stepper))
        self.slot_bytes = sum(leaf.nbytes for leaf in jax.tree.leaves(self.blank))
        blocks = max(1, min(PAGE_SLOTS, PAGE_BYTES // self.slot_bytes) // CPU_BLOCK)
        self._page_slots = blocks * CPU_BLOCK
        cpu_block = CPU_BLOCK // (2 if CPU_BLOCK * self.slot_bytes > CACHE_BYTES else 1)
        self._block = cpu_block if jax.default_backend() == "cpu" else self._page_slots
        self._pages: dict[int, list[jax.Array]] = {}
        self._free: dict[int, list[int]] = {}  # a heap of unused slots for each page
        # Compile now, so that the first tick is as quick as the rest.
        nothing, samples = np.zeros(0, np.int32), np.zeros((0, len(self._scaler.centre)))
        self._step_page(self._add_page(), nothing, samples, nothing)

    @property
    def nbytes(self) -> int:
        """The memory that the pages hold."""
        return len(self._pages) * self._page_slots * self.slot_bytes

    @property
    def taken(self) -> int:
        """The number of slots in use."""
        return sum(self._page_slots - len(free) for free in self._free.values())

    def take(self, count: int) -> np.ndarray:
        """Reserve `count` slots, lowest first, so that the later pages drain."""
        slots: list[int] = []
        while len(slots) < count:
            with_room = [page for page, free in self._free.items() if free]
            free = self._free[min(with_room) if with_room else self._add_page()]
            slots += [heapq.heappop(free) for _ in range(min(len(free), count - len(slots)))]
        return np.array(slots, np.int64)

    def release(self, slots: np.ndarray) -> None:
        """Give slots back, and drop every unused page but one."""
        for slot in slots.tolist():
            heapq.heappush(self._free[slot // self._page_slots], slot)
        unused = sorted(page for page, free in self._free.items() if len(free) == self._page_slots)
        for page in unused[1:]:
            del self._pages[page], self._free[page]

    def step(self, slots: np.ndarray, samples: np.ndarray, fresh: np.ndarray) -> Status:
        """Advance distinct slots (n,) by raw samples (n, channels). `fresh` ones start anew."""
        launched = [
            (members, self._step_page(page, rows, samples[members], fresh[members]))
            for page, members, rows in self._by_page(slots)
        ]
        status = _rows_like(self.blank.status, len(slots))
        for members, of_page in launched:
            for column, values in zip(status, of_page, strict=True):
                column[members] = np.asarray(values)[: len(members)]
        return status

    def read(self, slots: np.ndarray) -> StreamState:
        """A host copy of the slots' state."""
        state = _rows_like(self.blank, len(slots))
        for page, members, rows in self._by_page(slots):
            for copy, leaf in zip(jax.tree.leaves(state), self._pages[page], strict=True):
                copy[members] = np.asarray(leaf)[rows]
        return state

    def write(self, slots: np.ndarray, state: StreamState) -> None:
        """Set the slots' state to what `read` gave."""
        for page, members, rows in self._by_page(slots):
            leaves = [np.array(leaf) for leaf in self._pages[page]]
            for leaf, saved in zip(leaves, jax.tree.leaves(state), strict=True):
                leaf[rows] = saved[members]
            self._pages[page] = jax.device_put(leaves)

    def _add_page(self) -> int:
        page = next(page for page in range(len(self._pages) + 1) if page not in self._pages)
        size = self._page_slots
        self._pages[page] = jax.device_put(jax.tree.leaves(_rows_like(self.blank, size)))
        self._free[page] = list(range(page * size, (page + 1) * size))
        return page

    def _by_page(self, slots: np.ndarray) -> list[tuple[int, np.ndarray, np.ndarray]]:
        """For each page touched: its number, the positions in `slots`, and the rows in the page."""
        pages, rows = np.divmod(slots, self._page_slots)
        touched = np.flatnonzero(np.bincount(pages)).tolist()
        groups = [(page, np.flatnonzero(pages == page)) for page in touched]
        return [(page, members, rows[members]) for page, members in groups]

    def _step_page(
        self, page: int, rows: np.ndarray, samples: np.ndarray, fresh: np.ndarray
    ) -> Status:
        size, count = self._page_slots, len(rows)
        index = np.zeros((3, size), np.int32)
        index[:, :count] = rows, rows, fresh
        if count:  # Padding copies a real stream, so that it sets off no work of its own.
            index[:, count:] = index[:, count - 1 : count]
        index[1, count:] = size
        readings = np.zeros((3, size, samples.shape[1]), np.float32)
        readings[:, :count] = self._scaler.read(samples)
        self._pages[page], status = _step_rows(
            self._stepper, self._block, self._pages[page], index, readings
        )
        return status


def _rows_like(blank: Any, count: int) -> Any:
    return jax.tree.map(lambda leaf: np.zeros((count, *leaf.shape[1:]), leaf.dtype), blank)


@jax.jit
def _start_one(stepper: Stepper) -> StreamState:
    return stepper.start(1)


@partial(jax.jit, static_argnames="block", donate_argnames="page")
def _step_rows(
    stepper: Stepper, block: int, page: list[jax.Array], index: jax.Array, readings: jax.Array
) -> tuple[list[jax.Array], Status]:
    """Step some rows of a page in place; return it, and their status in the order of `index`.

    `index` is (3, slots): the rows to read, the rows to write, and whether each starts anew.
    Padding comes last, and writes past the page's end, so that it is dropped. `readings` is the
    three parts of `Readings`, stacked to travel as one.
    """
    size, blank = index.shape[1], stepper.start(1)
    blanks, structure = jax.tree.flatten(blank)

    def step_block(number: jax.Array, carry: tuple[Any, Status]) -> tuple[Any, Status]:
        page, status = carry
        first = number * block
        sources, targets, fresh = jax.lax.dynamic_slice_in_dim(index, first, block, axis=1)
        coarse, fine, present = jax.lax.dynamic_slice_in_dim(readings, first, block, axis=1)
        leaves = [
            jnp.where(fresh.reshape(-1, *[1] * (leaf.ndim - 1)) > 0, new, leaf[sources])
            for leaf, new in zip(page, blanks, strict=True)
        ]
        state = stepper.advance(
            jax.tree.unflatten(structure, leaves), Readings(coarse, fine, present > 0)
        )
        page = [
            leaf.at[targets].set(new, mode="drop")
            for leaf, new in zip(page, jax.tree.leaves(state), strict=True)
        ]
        place = partial(jax.lax.dynamic_update_slice_in_dim, start_index=first, axis=0)
        return page, jax.tree.map(place, status, state.status)

    blocks = -(-jnp.sum(index[1] < size) // block)
    status = jax.tree.map(lambda leaf: jnp.repeat(leaf, size, axis=0), blank.status)
    return jax.lax.fori_loop(0, blocks, step_block, (page, status))
