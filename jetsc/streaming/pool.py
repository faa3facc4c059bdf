"""The network's state for many streams, kept on the device and updated in place.

Each stream has a slot in a page of fixed size. One program steps any number of a page's slots, a
block at a time, in a loop whose length is a run-time value. So a model compiles once, however
streams come and go, and a tick costs what its own streams cost.
"""

import heapq
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

PAGE_SLOTS = 1024
PAGE_BYTES = 64 * 2**20  # a model with a large state gets fewer slots a page
CPU_BLOCK = 32  # streams stepped together; half as many if their state would pass CACHE_BYTES
CACHE_BYTES = 2**19


class StatePool:
    """Slots of network state: take some, step them, give them back."""

    def __init__(self, network: Any, variables: Any, channels: int, classes: int) -> None:
        self._network = network
        self._variables = jax.device_put(variables)
        self._channels, self._classes = channels, classes
        self.blank = [np.asarray(leaf) for leaf in jax.tree.leaves(network.start(1))]
        self.slot_bytes = sum(leaf.nbytes for leaf in self.blank)
        blocks = max(1, min(PAGE_SLOTS, PAGE_BYTES // self.slot_bytes) // CPU_BLOCK)
        self._page_slots = blocks * CPU_BLOCK
        cpu_block = CPU_BLOCK // (2 if CPU_BLOCK * self.slot_bytes > CACHE_BYTES else 1)
        self._block = cpu_block if jax.default_backend() == "cpu" else self._page_slots
        self._pages: dict[int, list[jax.Array]] = {}
        self._free: dict[int, list[int]] = {}  # a heap of unused slots for each page
        # Compile now, so that the first tick is as quick as the rest.
        nothing = np.zeros(0, np.int32)
        self._step_page(self._add_page(), nothing, np.zeros((0, channels)), nothing)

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

    def step(self, slots: np.ndarray, samples: np.ndarray, seen: np.ndarray) -> np.ndarray:
        """Advance distinct slots (n,) by clean samples (n, channels): logits (n, classes).

        `seen` (n,) counts each stream's earlier samples; at 0 the slot starts afresh.
        """
        launched = [
            (members, self._step_page(page, rows, samples[members], seen[members]))
            for page, members, rows in self._by_page(slots)
        ]
        logits = np.empty((len(slots), self._classes), np.float32)
        for members, page_logits in launched:
            logits[members] = np.asarray(page_logits)[: len(members)]
        return logits

    def read(self, slots: np.ndarray) -> list[np.ndarray]:
        """Host copies of the slots' state: one array (n, ...) for each leaf."""
        state = [np.empty((len(slots), *leaf.shape[1:]), leaf.dtype) for leaf in self.blank]
        for page, members, rows in self._by_page(slots):
            for copy, leaf in zip(state, self._pages[page], strict=True):
                copy[members] = np.asarray(leaf)[rows]
        return state

    def write(self, slots: np.ndarray, state: list[np.ndarray]) -> None:
        """Set the slots' state to what `read` gave."""
        for page, members, rows in self._by_page(slots):
            leaves = [np.array(leaf) for leaf in self._pages[page]]
            for leaf, saved in zip(leaves, state, strict=True):
                leaf[rows] = saved[members]
            self._pages[page] = jax.device_put(leaves)

    def _add_page(self) -> int:
        page = next(page for page in range(len(self._pages) + 1) if page not in self._pages)
        size = self._page_slots
        self._pages[page] = jax.device_put(
            [np.zeros((size, *leaf.shape[1:]), leaf.dtype) for leaf in self.blank]
        )
        self._free[page] = list(range(page * size, (page + 1) * size))
        return page

    def _by_page(self, slots: np.ndarray) -> list[tuple[int, np.ndarray, np.ndarray]]:
        """For each page touched: its number, the positions in `slots`, and the rows in the page."""
        pages, rows = np.divmod(slots, self._page_slots)
        touched = np.flatnonzero(np.bincount(pages)).tolist()
        groups = [(page, np.flatnonzero(pages == page)) for page in touched]
        return [(page, members, rows[members]) for page, members in groups]

    def _step_page(
        self, page: int, rows: np.ndarray, samples: np.ndarray, seen: np.ndarray
    ) -> jax.Array:
        size, count = self._page_slots, len(rows)
        index = np.empty((2, size), np.int32)
        index[:, :count] = rows, seen
        # Padding takes a real stream's time, so that it sets off no work of its own.
        index[:, count:] = [[size], [seen[-1] if count else 0]]
        padded = np.zeros((size, self._channels), np.float32)
        padded[:count] = samples
        self._pages[page], logits = _step_rows(
            self._network,
            self._block,
            self._classes,
            self._variables,
            self._pages[page],
            index,
            padded,
        )
        return logits


@partial(jax.jit, static_argnames=("network", "block", "classes"), donate_argnames="page")
def _step_rows(
    network: Any,
    block: int,
    classes: int,
    variables: Any,
    page: list[jax.Array],
    index: np.ndarray,
    samples: np.ndarray,
) -> tuple[list[jax.Array], jax.Array]:
    """Step some rows of a page in place; return it and logits (slots, classes).

    `index` is (2, slots): the rows, then their counts of earlier samples. Padding comes last,
    and names a row past the page's end, so that its writes are dropped.
    """
    size = len(samples)
    structure = jax.tree.structure(network.start(1))

    def step_block(number: jax.Array, carry: tuple[Any, jax.Array]) -> tuple[Any, jax.Array]:
        page, logits = carry
        first = number * block
        rows, seen = jax.lax.dynamic_slice_in_dim(index, first, block, axis=1)
        sample = jax.lax.dynamic_slice_in_dim(samples, first, block)
        state = [_blank_where(seen == 0, leaf.at[rows].get(mode="clip")) for leaf in page]
        state, block_logits = network.apply(
            variables, jax.tree.unflatten(structure, state), sample, seen, method="step"
        )
        page = [
            leaf.at[rows].set(new, mode="drop")
            for leaf, new in zip(page, jax.tree.leaves(state), strict=True)
        ]
        return page, jax.lax.dynamic_update_slice_in_dim(logits, block_logits, first, axis=0)

    blocks = -(-jnp.sum(index[0] < size) // block)
    logits = jnp.zeros((size, classes), jnp.float32)
    with jax.default_matmul_precision("highest"):  # as in batch scoring; a GPU would use TF32
        return jax.lax.fori_loop(0, blocks, step_block, (page, logits))


def _blank_where(fresh: jax.Array, leaf: jax.Array) -> jax.Array:
    return jnp.where(fresh.reshape(-1, *[1] * (leaf.ndim - 1)), jnp.zeros_like(leaf), leaf)
