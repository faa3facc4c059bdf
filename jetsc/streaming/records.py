"""The host's table of open streams, which holds each one's slot and latest status."""

from collections.abc import Hashable, Sequence

import numpy as np

_MIN_CAPACITY = 256


class Records:
    """A table of NumPy columns with a row for each stream id. Rows are reused as streams close."""

    def __init__(self, initial: dict[str, np.ndarray]) -> None:
        """`initial` holds a new stream's row: an array (1, ...) for each column."""
        self._initial = initial
        self.row_of: dict[Hashable, int] = {}
        self._columns: dict[str, np.ndarray] = {name: row[:0] for name, row in initial.items()}
        self._free: list[int] = []
        self._resize(_MIN_CAPACITY)

    def __getitem__(self, column: str) -> np.ndarray:
        return self._columns[column]

    def add(self, ids: Sequence[Hashable]) -> np.ndarray:
        """Give each of these new ids an initial row, and return the rows' indices."""
        if len(ids) > len(self._free):
            self._resize(2 * (len(self.row_of) + len(ids)))
        rows = [self._free.pop() for _ in ids]
        self.row_of.update(zip(ids, rows, strict=True))
        added = np.array(rows, np.int64)
        for name, column in self._columns.items():
            column[added] = self._initial[name]
        return added

    def remove(self, ids: Sequence[Hashable]) -> None:
        """Forget these ids. The remaining ids' rows may change."""
        self._free += [self.row_of.pop(stream) for stream in ids]
        if len(self._free) > _MIN_CAPACITY + 4 * len(self.row_of):
            self._resize(2 * len(self.row_of))

    def _resize(self, capacity: int) -> None:
        """Reallocate the columns, with the rows in use moved to the front."""
        capacity = max(capacity, _MIN_CAPACITY)
        used = np.fromiter(self.row_of.values(), np.int64)
        for name, column in self._columns.items():
            self._columns[name] = np.zeros((capacity, *column.shape[1:]), column.dtype)
            self._columns[name][: len(used)] = column[used]
        self.row_of = {stream: row for row, stream in enumerate(self.row_of)}
        self._free = list(range(capacity - 1, len(used) - 1, -1))
