"""The state of many streams, kept on the device and updated in place.

Each stream has a slot in a page of fixed size. One program steps any number of a page's slots, a
block at a time, in a loop whose length is a run-time value. So it compiles once, however
streams come and go, and a tick costs what its own streams cost.
"""

import heapq
import math
from functools import lru_cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jetsc.streaming.packing import Packing
from jetsc.streaming.step import BaseStepper, StreamState
from jetsc.training.scaling import Readings

PAGE_SLOTS = 1024
PAGE_BYTES = 64 * 2**20  # a model with a large state gets fewer slots a page
CPU_BLOCK = 32  # streams stepped together; half as many if their state would pass CACHE_BYTES
CACHE_BYTES = 2**19
TINY_BLOCK, TINY_BYTES = 128, 2**15  # With so little state, a block's fixed cost matters most.
_PROGRAMS = 256  # that stay compiled


class _Program(NamedTuple):
    """What the compiled step depends on."""

    stepper: Any  # its tree structure
    state: Packing
    status: Packing
    block: int


class StatePool:
    """Slots of stream state: take some, step them, give them back."""

    def __init__(self, stepper: BaseStepper) -> None:
        self._scaler, stepper = stepper.scaler, jax.device_put(stepper)
        self._weights, structure = jax.tree.flatten(stepper)
        self.blank: StreamState = jax.device_get(_start_one(stepper))
        self._state, self._status = Packing.of(self.blank), Packing.of(self.blank.status)
        self._blanks = self._state.pack(self.blank)
        self.slot_bytes = sum(array.nbytes for array in self._blanks)
        blocks = max(1, min(PAGE_SLOTS, PAGE_BYTES // self.slot_bytes) // CPU_BLOCK)
        self._page_slots = blocks * CPU_BLOCK
        cpu_block = CPU_BLOCK // (2 if CPU_BLOCK * self.slot_bytes > CACHE_BYTES else 1)
        if TINY_BLOCK * self.slot_bytes <= TINY_BYTES:
            cpu_block = math.gcd(TINY_BLOCK, self._page_slots)
        block = cpu_block if jax.default_backend() == "cpu" else self._page_slots
        self._run = _compiled(_Program(structure, self._state, self._status, block))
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

    def step(self, slots: np.ndarray, samples: np.ndarray, fresh: np.ndarray) -> Any:
        """The status of distinct slots (n,) after raw samples (n, channels). `fresh` start anew."""
        pages = self._by_page(slots)
        launched = [self._step_page(p, rows, samples[at], fresh[at]) for p, at, rows in pages]
        status = _rows_like(launched[0], len(slots))
        for (_, members, _), of_page in zip(pages, launched, strict=True):
            for whole, part in zip(status, of_page, strict=True):
                whole[members] = np.asarray(part)[: len(members)]
        return self._status.unpack(status)

    def read(self, slots: np.ndarray) -> StreamState:
        """A host copy of the slots' state."""
        state = _rows_like(self._blanks, len(slots))
        for page, members, rows in self._by_page(slots):
            for copy, array in zip(state, self._pages[page], strict=True):
                copy[members] = np.asarray(array)[rows]
        return self._state.unpack(state)

    def write(self, slots: np.ndarray, state: StreamState) -> None:
        """Set the slots' state to what `read` gave."""
        packed = self._state.pack(state)
        for page, members, rows in self._by_page(slots):
            arrays = [np.array(array) for array in self._pages[page]]
            for array, saved in zip(arrays, packed, strict=True):
                array[rows] = saved[members]
            self._pages[page] = jax.device_put(arrays)

    def _add_page(self) -> int:
        page = next(page for page in range(len(self._pages) + 1) if page not in self._pages)
        size = self._page_slots
        self._pages[page] = jax.device_put(_rows_like(self._blanks, size))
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
    ) -> list[jax.Array]:
        size, count = self._page_slots, len(rows)
        index = np.zeros((3, size), np.int32)
        index[:, :count] = rows, rows, fresh
        if count:  # Padding copies a real stream, so that it sets off no work of its own.
            index[:, count:] = index[:, count - 1 : count]
        index[1, count:] = size
        readings = np.zeros((3, size, samples.shape[1]), np.float32)
        readings[:, :count] = self._scaler.read(samples)
        self._pages[page], status = self._run(self._weights, self._pages[page], index, readings)
        return status


def _rows_like(arrays: list[Any], count: int) -> list[np.ndarray]:
    return [np.zeros((count, *array.shape[1:]), array.dtype) for array in arrays]


@jax.jit
def _start_one(stepper: BaseStepper) -> StreamState:
    return stepper.start(1)


@lru_cache(maxsize=_PROGRAMS)
def _compiled(program: _Program) -> Any:
    """A static argument would be hashed at every tick."""
    return jax.jit(partial(_step_rows, program), donate_argnums=1)


def _step_rows(
    program: _Program,
    weights: list[jax.Array],
    page: list[jax.Array],
    index: jax.Array,
    readings: jax.Array,
) -> tuple[list[jax.Array], list[jax.Array]]:
    """Step some rows of a page in place; return it, and their status in the order of `index`.

    Both are packed. `index` is (3, slots): the rows to read, the rows to write, and whether each
    starts anew. Padding comes last, and writes past the page's end, so that it is dropped.
    `readings` is the three parts of `Readings`, stacked to travel as one.
    """
    stepper, block = program.stepper.unflatten(weights), program.block
    size, blank = index.shape[1], stepper.start(1)
    blanks = program.state.pack(blank)

    def step_block(number: jax.Array, carry: tuple[Any, Any]) -> tuple[Any, Any]:
        page, status = carry
        first = number * block
        sources, targets, fresh = jax.lax.dynamic_slice_in_dim(index, first, block, axis=1)
        coarse, fine, present = jax.lax.dynamic_slice_in_dim(readings, first, block, axis=1)
        arrays = [
            jnp.where(
                fresh.reshape(-1, *[1] * (new.ndim - 1)) > 0, new, old.at[sources].get(mode="clip")
            )
            for old, new in zip(page, blanks, strict=True)
        ]
        state = stepper.advance(program.state.unpack(arrays), Readings(coarse, fine, present > 0))
        page = [
            old.at[targets].set(new, mode="drop")
            for old, new in zip(page, program.state.pack(state), strict=True)
        ]
        place = partial(jax.lax.dynamic_update_slice_in_dim, start_index=first, axis=0)
        return page, list(map(place, status, program.status.pack(state.status)))

    blocks = -(-jnp.sum(index[1] < size) // block)
    status = [jnp.repeat(array, size, axis=0) for array in program.status.pack(blank.status)]
    return jax.lax.fori_loop(0, blocks, step_block, (page, status))
