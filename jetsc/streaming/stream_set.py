"""The base class that manages live streams by id, for both classifiers and monitors."""

import logging
import os
import threading
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Generic, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from jetsc.streaming.pool import StatePool
from jetsc.streaming.records import Records
from jetsc.streaming.samples import Tick, tick_from_array, tick_from_rows, tick_from_values
from jetsc.streaming.step import BaseStepper
from jetsc.streaming.storage import Snapshot, Version1Reader, read_snapshot, write_snapshot

MAX_STATE_BYTES = 8 * 2**30  # By default, the running streams' state may take this much memory.
NO_SLOT = -1  # The slot of an open stream whose network state has been freed.

UpdateT = TypeVar("UpdateT")  # One stream's update.
UpdatesT = TypeVar("UpdatesT", bound=Any)  # Several, as a named tuple of arrays and `errors`.

_log = logging.getLogger("jetsc.streaming")


class StreamSet(Generic[UpdateT, UpdatesT]):
    """A set of live streams, which opens, steps, closes and saves them by id.

    A stream opens at its first push and stays open until `close`. `len`, `in` and iteration cover
    the open streams, and `streams[id]` gives one's current update. Threads may share one set.

    Attributes:
        notes: A dictionary for the caller's JSON, such as an offset in the data source. `save`
            writes it in the same file as the streams, so the two always agree.
        max_running: The greatest number of streams that may hold network state.
    """

    def __init__(
        self, stepper: BaseStepper, names: Sequence[str] | None, max_running: int | None
    ) -> None:
        self.notes: dict[str, Any] = {}
        self._channels, self._channel_names = len(stepper.scaler.centre), names
        self._pool = StatePool(stepper)
        self.max_running = max_running or MAX_STATE_BYTES // self._pool.slot_bytes
        self._records = Records({"slot": np.array([NO_SLOT])} | self._pool.initial.status._asdict())
        self._lock = threading.RLock()

    def push(self, samples: Mapping[Any, Any]) -> dict[Any, UpdateT]:
        """Give some streams their next sample, or a chunk of consecutive samples.

        A bad sample or chunk raises nothing. Its stream is left as it was, the problem is logged
        and reported in that update's `error`, and the other streams advance.

        Args:
            samples: A sample or a chunk for each id. With one channel, a sample is a number and a
                chunk is (time,). With more, a sample is (channels,), a chunk is (channels, time),
                and either may be a mapping by channel name. NaN or None is a missing sample.

        Returns:
            The update of each of those streams, by id.
        """
        if not isinstance(samples, Mapping):
            raise ValueError("push takes {id: sample}; for arrays, use push_array(ids, samples)")
        ids = list(samples)
        tick = tick_from_values(list(samples.values()), self._channels, self._channel_names)
        return self._by_id(ids, self._push(ids, tick))

    def push_array(
        self, ids: Iterable[Hashable], samples: ArrayLike, *, counts: ArrayLike | None = None
    ) -> UpdatesT:
        """Do what `push` does with arrays, which is faster for many streams.

        Args:
            ids: The distinct ids of the streams.
            samples: (cases, channels) for a sample each, or (cases, channels, time) for chunks.
                With one channel, (cases,) or (cases, time) will do. With `counts`, it is the
                chunks end to end, as (total, channels).
            counts: (cases,) the length of each chunk, for chunks of different lengths.

        Returns:
            The updates as arrays, in the order of `ids`.

        Raises:
            ValueError: If an id is repeated or a shape is wrong. No stream is then changed.
        """
        listed = ids.tolist() if isinstance(ids, np.ndarray) else list(ids)
        if len(set(listed)) < len(listed):
            twice, _ = Counter(listed).most_common(1)[0]
            raise ValueError(f"the id {twice!r} appears twice: push its samples as one chunk")
        size = len(listed), self._channels
        if counts is None:
            return self._push(listed, tick_from_array(samples, *size))
        return self._push(listed, tick_from_rows(samples, counts, *size))

    def close(self, stream: Hashable) -> UpdateT:
        """End a stream, and free its memory and its id. An undecided classifier is made to decide.

        Args:
            stream: The stream's id.

        Returns:
            Its last update.

        Raises:
            KeyError: If the stream is not open.
        """
        return self.close_all([stream])[stream]

    def close_all(self, ids: Iterable[Hashable] | None = None) -> dict[Any, UpdateT]:
        """Close several streams.

        Args:
            ids: The streams to close. None closes every open stream.

        Returns:
            The last update of each, by id.
        """
        with self._lock:
            listed = list(dict.fromkeys(self if ids is None else ids))
            rows = self._rows(listed)
            self._end(rows)
            self._free_slots(rows)
            updates = self._report(rows)
            self._records.remove(listed)
        return self._by_id(listed, updates)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write every open stream, and `notes`, to one file.

        Args:
            path: A new file, or an earlier save, which is replaced atomically.

        Raises:
            ValueError: If an id is not text, a number or a tuple of those.
            FileExistsError: If `path` is a file of another kind.
        """
        with self._lock:
            ids = list(self)
            rows = self._rows(ids)
            slots = self._records["slot"][rows]
            running = slots != NO_SLOT
            state = self._pool.read(slots[running])._replace(status=self._status(rows))
            snapshot = Snapshot(self._owner, ids, running, state, self.notes)
            write_snapshot(Path(path).expanduser(), snapshot)

    def restore(self, path: str | os.PathLike[str]) -> Self:
        """Reopen the streams that `save` wrote.

        Args:
            path: The saved file.

        Returns:
            This set of streams.

        Raises:
            ValueError: If the file is damaged, belongs to another model or rule, or holds a stream
                that is already open.
        """
        _, ids, running, state, notes = read_snapshot(
            Path(path).expanduser(), self._owner, self._pool.initial, self._version1
        )
        with self._lock:
            if any(stream in self for stream in ids):
                raise ValueError(f"some streams in {path} are already open: restore before pushing")
            self._check_limit(int(running.sum()))
            rows = self._records.add(ids)
            self._set_status(rows, state.status)
            self._records["slot"][rows[running]] = slots = self._pool.take(int(running.sum()))
            self._pool.write(slots, state._replace(status=self._status(rows[running])))
            self.notes |= notes
        return self

    @property
    def nbytes(self) -> int:
        """The bytes of device memory that are allocated for the streams' state."""
        return self._pool.nbytes

    def __getitem__(self, stream: Hashable) -> UpdateT:
        with self._lock:
            return self._by_id([stream], self._report(self._rows([stream])))[stream]

    def __contains__(self, stream: Hashable) -> bool:
        return stream in self._records.row_of

    def __iter__(self) -> Iterator[Hashable]:
        with self._lock:
            return iter(list(self._records.row_of))

    def __len__(self) -> int:
        return len(self._records.row_of)

    def _push(self, ids: list[Hashable], tick: Tick) -> UpdatesT:
        errors = {ids[position]: message for position, message in tick.errors.items()}
        with self._lock:
            updates = self._advance(ids, self._open(ids), tick)
        updates.errors.update(errors)
        for stream, message in errors.items():
            _log.warning("stream %r: sample refused: %s", stream, message)
        return updates

    def _rows(self, ids: list[Hashable]) -> np.ndarray:
        """The streams' rows in the records. It raises KeyError for an id that is not open."""
        return np.fromiter(map(self._records.row_of.__getitem__, ids), np.int64, len(ids))

    def _open(self, ids: list[Hashable]) -> np.ndarray:
        """The streams' rows in the records, after opening those that are new."""
        try:
            return self._rows(ids)
        except KeyError:
            joining = [stream for stream in ids if stream not in self._records.row_of]
        self._check_limit(len(joining))
        rows = self._records.add(joining)
        self._records["slot"][rows] = self._pool.take(len(joining))
        return self._rows(ids)

    def _check_limit(self, joining: int) -> None:
        if self._pool.taken + joining > self.max_running:
            raise ValueError(
                f"{self._pool.taken + joining:,} running streams is past the limit of "
                f"{self.max_running:,}: check the ids, and close streams that have ended"
            )

    def _step(self, rows: np.ndarray, samples: np.ndarray) -> Any:
        """Advance running streams by `samples` (cases, channels), and return their status."""
        records = self._records
        status = self._pool.step(records["slot"][rows], samples, records["seen"][rows] == 0)
        self._set_status(rows, status)
        return status

    def _status(self, rows: np.ndarray) -> Any:
        initial = self._pool.initial.status
        return initial._make(self._records[name][rows] for name in initial._fields)

    def _set_status(self, rows: np.ndarray, status: Any) -> None:
        for name, values in zip(status._fields, status, strict=True):
            self._records[name][rows] = values

    def _free_slots(self, rows: np.ndarray) -> None:
        """Free these streams' network state, keeping their records."""
        slots = self._records["slot"][rows]
        self._pool.release(slots[slots != NO_SLOT])
        self._records["slot"][rows] = NO_SLOT

    def _advance(self, ids: list[Hashable], rows: np.ndarray, tick: Tick) -> UpdatesT:
        """Give open streams their samples, and return their updates."""
        raise NotImplementedError

    def _report(self, rows: np.ndarray) -> UpdatesT:
        """The current updates of these streams, as arrays."""
        raise NotImplementedError

    def _by_id(self, ids: list[Hashable], updates: UpdatesT) -> dict[Any, UpdateT]:
        """Split arrays of updates into one update for each id."""
        raise NotImplementedError

    def _end(self, rows: np.ndarray) -> None:
        """Make the last changes to the records of streams that are closing."""

    @property
    def _owner(self) -> str:
        """The digest of the model and rule, which saved streams must match."""
        raise NotImplementedError

    @property
    def _version1(self) -> Version1Reader | None:
        """How to read a file of format version 1, if this kind of stream had that format."""
        return None
