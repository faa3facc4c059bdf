"""What the host knows of each stream, as columns with a row for each id."""

from collections.abc import Hashable, Sequence

import numpy as np

_FIRST_CAPACITY = 256


class Records:
    """A table by id, whose rows are reused as streams come and go."""

    def __init__(self, blank: dict[str, np.ndarray]) -> None:
        """`blank` holds a new stream's row: an array (1, ...) for each column."""
        self.blank = blank
        self.row_of: dict[Hashable, int] = {}
        self._columns: dict[str, np.ndarray] = {name: row[:0] for name, row in blank.items()}
        self._free: list[int] = []
        self._resize(_FIRST_CAPACITY)

    def __getitem__(self, column: str) -> np.ndarray:
        return self._columns[column]

    def add(self, ids: Sequence[Hashable]) -> np.ndarray:
        """Give each of these new ids a blank row; return the rows."""
        if len(ids) > len(self._free):
            self._resize(2 * (len(self.row_of) + len(ids)))
        rows = [self._free.pop() for _ in ids]
        self.row_of.update(zip(ids, rows, strict=True))
        added = np.array(rows, np.int64)
        for name, column in self._columns.items():
            column[added] = self.blank[name]
        return added

    def remove(self, ids: Sequence[Hashable]) -> None:
        """Forget these ids. The remaining ids' rows may change."""
        self._free += [self.row_of.pop(stream) for stream in ids]
        if len(self._free) > _FIRST_CAPACITY + 4 * len(self.row_of):
            self._resize(2 * len(self.row_of))

    def _resize(self, capacity: int) -> None:
        capacity = max(capacity, _FIRST_CAPACITY)
        used = np.fromiter(self.row_of.values(), np.int64)
        for name, column in self._columns.items():
            self._columns[name] = np.zeros((capacity, *column.shape[1:]), column.dtype)
            self._columns[name][: len(used)] = column[used]
        self.row_of = {stream: row for row, stream in enumerate(self.row_of)}
        self._free = list(range(capacity - 1, len(used) - 1, -1))
