"""The state of many streams, kept on the device and updated in place.

Each stream has a slot in a page of fixed size. One compiled program steps any subset of a page's
slots, a block at a time, in a loop whose length is a run-time value. So nothing is recompiled as
streams come and go, and the cost of a push depends only on the streams in it.
"""

import heapq
import math
from functools import lru_cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int

from jetsc.streaming.packing import Packing
from jetsc.streaming.step import BaseStepper, StreamState
from jetsc.training.scaling import Readings

PAGE_SLOTS = 1024
PAGE_BYTES = 64 * 2**20  # A model with a large state gets fewer slots in a page.
# A CPU steps this many streams together, or half as many if their state exceeds CACHE_BYTES.
CPU_BLOCK = 32
CACHE_BYTES = 2**19
# If TINY_BLOCK streams fit in TINY_BYTES, the fixed cost of a block dominates, so it is that large.
TINY_BLOCK, TINY_BYTES = 128, 2**15
_CACHED_PROGRAMS = 256


class _Program(NamedTuple):
    """Everything that the compiled step depends on, as the key of its cache."""

    stepper: Any  # The stepper's pytree structure, without its arrays.
    state: Packing
    status: Packing
    block: int


class StatePool:
    """An allocator of slots of stream state, which also steps them.

    Attributes:
        initial: The state of one new stream, as NumPy arrays (1, ...).
        slot_bytes: The size of one stream's state.
    """

    def __init__(self, stepper: BaseStepper) -> None:
        self._scaler, stepper = stepper.scaler, jax.device_put(stepper)
        self._weights, structure = jax.tree.flatten(stepper)
        self.initial: StreamState = jax.device_get(_start_one(stepper))
        self._state_packing, self._status_packing = (
            Packing.of(self.initial),
            Packing.of(self.initial.status),
        )
        self._packed_initial = self._state_packing.pack(self.initial)
        self.slot_bytes = sum(array.nbytes for array in self._packed_initial)
        blocks = max(1, min(PAGE_SLOTS, PAGE_BYTES // self.slot_bytes) // CPU_BLOCK)
        self._page_slots = blocks * CPU_BLOCK
        cpu_block = CPU_BLOCK // (2 if CPU_BLOCK * self.slot_bytes > CACHE_BYTES else 1)
        if TINY_BLOCK * self.slot_bytes <= TINY_BYTES:
            cpu_block = math.gcd(TINY_BLOCK, self._page_slots)
        block = cpu_block if jax.default_backend() == "cpu" else self._page_slots
        self._run = _compiled(_Program(structure, self._state_packing, self._status_packing, block))
        self._pages: dict[int, list[jax.Array]] = {}
        self._free: dict[int, list[int]] = {}  # A heap of each page's unused slots.
        # Compile now, so that the first push is as quick as the rest.
        empty, samples = np.zeros(0, np.int32), np.zeros((0, len(self._scaler.centre)))
        self._step_page(self._add_page(), empty, samples, empty)

    @property
    def nbytes(self) -> int:
        """The memory that the pages hold."""
        return len(self._pages) * self._page_slots * self.slot_bytes

    @property
    def taken(self) -> int:
        """The number of slots in use."""
        return sum(self._page_slots - len(free) for free in self._free.values())

    def take(self, count: int) -> np.ndarray:
        """Reserve `count` slots. The lowest are used first, so that later pages can be freed."""
        slots: list[int] = []
        while len(slots) < count:
            with_room = [page for page, free in self._free.items() if free]
            free = self._free[min(with_room) if with_room else self._add_page()]
            slots += [heapq.heappop(free) for _ in range(min(len(free), count - len(slots)))]
        return np.array(slots, np.int64)

    def release(self, slots: np.ndarray) -> None:
        """Return slots to the pool, and free every unused page but one."""
        for slot in slots.tolist():
            heapq.heappush(self._free[slot // self._page_slots], slot)
        unused = sorted(page for page, free in self._free.items() if len(free) == self._page_slots)
        for page in unused[1:]:
            del self._pages[page], self._free[page]

    def step(
        self,
        slots: Int[np.ndarray, " cases"],
        samples: Float[np.ndarray, "cases channels"],
        is_new: Bool[np.ndarray, " cases"],
    ) -> Any:
        """Advance distinct slots by one raw sample each, and return their status on the host.

        The slots marked `is_new` are reset to the initial state first.
        """
        pages = self._by_page(slots)
        launched = [self._step_page(p, rows, samples[at], is_new[at]) for p, at, rows in pages]
        status = _rows_like(launched[0], len(slots))
        for (_, positions, _), page_status in zip(pages, launched, strict=True):
            for whole, part in zip(status, page_status, strict=True):
                whole[positions] = np.asarray(part)[: len(positions)]
        return self._status_packing.unpack(status)

    def read(self, slots: np.ndarray) -> StreamState:
        """Copy the slots' state to the host."""
        state = _rows_like(self._packed_initial, len(slots))
        for page, positions, rows in self._by_page(slots):
            for copy, array in zip(state, self._pages[page], strict=True):
                copy[positions] = np.asarray(array)[rows]
        return self._state_packing.unpack(state)

    def write(self, slots: np.ndarray, state: StreamState) -> None:
        """Overwrite the slots' state, given in the form that `read` returns."""
        packed = self._state_packing.pack(state)
        for page, positions, rows in self._by_page(slots):
            arrays = [np.array(array) for array in self._pages[page]]
            for array, saved in zip(arrays, packed, strict=True):
                array[rows] = saved[positions]
            self._pages[page] = jax.device_put(arrays)

    def _add_page(self) -> int:
        page = next(page for page in range(len(self._pages) + 1) if page not in self._pages)
        size = self._page_slots
        self._pages[page] = jax.device_put(_rows_like(self._packed_initial, size))
        self._free[page] = list(range(page * size, (page + 1) * size))
        return page

    def _by_page(self, slots: np.ndarray) -> list[tuple[int, np.ndarray, np.ndarray]]:
        """For each page touched: its number, the positions in `slots`, and the rows in the page."""
        pages, rows = np.divmod(slots, self._page_slots)
        touched = np.flatnonzero(np.bincount(pages)).tolist()
        groups = [(page, np.flatnonzero(pages == page)) for page in touched]
        return [(page, positions, rows[positions]) for page, positions in groups]

    def _step_page(
        self, page: int, rows: np.ndarray, samples: np.ndarray, is_new: np.ndarray
    ) -> list[jax.Array]:
        size, count = self._page_slots, len(rows)
        index = np.zeros((3, size), np.int32)
        index[:, :count] = rows, rows, is_new
        if count:  # Padding repeats a real stream, so that it triggers no extra conditional work.
            index[:, count:] = index[:, count - 1 : count]
        index[1, count:] = size  # Writes past the end of the page are dropped.
        readings = np.zeros((3, size, samples.shape[1]), np.float32)
        readings[:, :count] = self._scaler.read(samples)
        self._pages[page], status = self._run(self._weights, self._pages[page], index, readings)
        return status


def _rows_like(arrays: list[Any], count: int) -> list[np.ndarray]:
    return [np.zeros((count, *array.shape[1:]), array.dtype) for array in arrays]


@jax.jit
def _start_one(stepper: BaseStepper) -> StreamState:
    return stepper.start(1)


@lru_cache(maxsize=_CACHED_PROGRAMS)
def _compiled(program: _Program) -> Any:
    """The jitted step for `program`. As a static argument, it would be hashed at every call."""
    return jax.jit(partial(_step_rows, program), donate_argnums=1)


def _step_rows(
    program: _Program,
    weights: list[jax.Array],
    page: list[jax.Array],
    index: jax.Array,
    readings: jax.Array,
) -> tuple[list[jax.Array], list[jax.Array]]:
    """Step some rows of a page in place. Returns the page and those rows' status, both packed.

    `index` is (3, slots): the rows to read, the rows to write, and whether each stream is new. Its
    padding comes last, and writes past the page's end. `readings` is (3, slots, channels): the
    three fields of `Readings`, stacked so that they reach the device in one transfer.
    """
    stepper, block = program.stepper.unflatten(weights), program.block
    size, initial = index.shape[1], stepper.start(1)
    packed_initial = program.state.pack(initial)

    def step_block(number: jax.Array, carry: tuple[Any, Any]) -> tuple[Any, Any]:
        page, status = carry
        first = number * block
        sources, targets, is_new = jax.lax.dynamic_slice_in_dim(index, first, block, axis=1)
        coarse, fine, present = jax.lax.dynamic_slice_in_dim(readings, first, block, axis=1)
        arrays = [
            jnp.where(
                is_new.reshape(-1, *[1] * (new.ndim - 1)) > 0, new, old.at[sources].get(mode="clip")
            )
            for old, new in zip(page, packed_initial, strict=True)
        ]
        state = stepper.advance(program.state.unpack(arrays), Readings(coarse, fine, present > 0))
        page = [
            old.at[targets].set(new, mode="drop")
            for old, new in zip(page, program.state.pack(state), strict=True)
        ]
        place = partial(jax.lax.dynamic_update_slice_in_dim, start_index=first, axis=0)
        return page, list(map(place, status, program.status.pack(state.status)))

    blocks = -(-jnp.sum(index[1] < size) // block)
    status = [jnp.repeat(array, size, axis=0) for array in program.status.pack(initial.status)]
    return jax.lax.fori_loop(0, blocks, step_block, (page, status))
