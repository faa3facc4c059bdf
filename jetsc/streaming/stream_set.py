"""Streams by id, under any stepper: opening, checking, stepping, closing and saving them."""

import logging
import os
import threading
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Generic, Self, TypeVar

import numpy as np

from jetsc.streaming.pool import StatePool
from jetsc.streaming.records import Records
from jetsc.streaming.samples import Tick, tick_from_array, tick_from_rows, tick_from_values
from jetsc.streaming.step import BaseStepper
from jetsc.streaming.storage import Released, Snapshot, read_snapshot, write_snapshot

MAX_STATE_BYTES = 8 * 2**30  # sets the default limit on running streams
NO_SLOT = -1

One = TypeVar("One")  # a stream's update
Many = TypeVar("Many", bound=Any)  # the same for several, as a named tuple of arrays and `errors`

_log = logging.getLogger("jetsc.streaming")


class StreamSet(Generic[One, Many]):
    """What a classifier's streams and a monitor's share.

    A stream opens at its first push and stays open until `close`. `len`, `in`, iteration and
    `live[id]` show the open streams. Threads may share one object.

    Attributes:
        notes: the caller's own JSON, such as a place in its source. `save` writes it in the same
            file as the streams, so the two always agree.
    """

    def __init__(self, stepper: BaseStepper, names: Sequence[str] | None, most: int | None) -> None:
        self.notes: dict[str, Any] = {}
        self._channels, self._channel_names = len(stepper.scaler.centre), names
        self._pool = StatePool(stepper)
        self.max_running = most or MAX_STATE_BYTES // self._pool.slot_bytes
        self._records = Records({"slot": np.array([NO_SLOT])} | self._pool.blank.status._asdict())
        self._lock = threading.RLock()

    def push(self, samples: Mapping[Any, Any]) -> dict[Any, One]:
        """Give some streams their next sample, or a chunk of samples; return their updates.

        With one channel, a sample is a number and a chunk is (time,). With more, a sample is
        (channels,), a chunk is (channels, time), and either may be a mapping by channel name.
        NaN or None is a missing sample. A bad sample or chunk leaves its stream as it was, sets
        that update's `error` and is logged; the other streams advance.
        """
        if not isinstance(samples, Mapping):
            raise ValueError("push takes {id: sample}; for arrays, use push_array(ids, samples)")
        ids = list(samples)
        tick = tick_from_values(list(samples.values()), self._channels, self._channel_names)
        return self._by_id(ids, self._push(ids, tick))

    def push_array(self, ids: Iterable[Hashable], samples: Any, *, counts: Any = None) -> Many:
        """`push` for large fleets: n distinct ids, and updates as arrays in the same order.

        `samples` is (n, channels), or (n, channels, time) for chunks; with one channel, (n,) or
        (n, time). For chunks of different lengths, give those as `counts` (n,), and the chunks end
        to end as `samples` (total, channels).
        """
        listed = ids.tolist() if isinstance(ids, np.ndarray) else list(ids)
        if len(set(listed)) < len(listed):
            twice, _ = Counter(listed).most_common(1)[0]
            raise ValueError(f"the id {twice!r} appears twice: push its samples as one chunk")
        size = len(listed), self._channels
        if counts is None:
            return self._push(listed, tick_from_array(samples, *size))
        return self._push(listed, tick_from_rows(samples, counts, *size))

    def close(self, stream: Hashable) -> One:
        """End a stream, and free its memory and its id. A classifier that is undecided decides."""
        return self.close_all([stream])[stream]

    def close_all(self, ids: Iterable[Hashable] | None = None) -> dict[Any, One]:
        """`close` these streams, or all of them."""
        with self._lock:
            listed = list(dict.fromkeys(self if ids is None else ids))
            rows = self._rows(listed)
            self._end(rows)
            self._retire(rows)
            updates = self._report(rows)
            self._records.remove(listed)
        return self._by_id(listed, updates)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write every open stream to the file `path`, replacing an earlier save atomically."""
        with self._lock:
            ids = list(self)
            rows = self._rows(ids)
            slots = self._records["slot"][rows]
            running = slots != NO_SLOT
            state = self._pool.read(slots[running])._replace(status=self._status(rows))
            snapshot = Snapshot(self._owner, ids, running, state, self.notes)
            write_snapshot(Path(path).expanduser(), snapshot)

    def restore(self, path: str | os.PathLike[str]) -> Self:
        """Reopen the streams that `save` wrote under the same model and rule; return self."""
        _, ids, running, state, notes = read_snapshot(
            Path(path).expanduser(), self._owner, self._pool.blank, self._version1
        )
        with self._lock:
            if any(stream in self for stream in ids):
                raise ValueError(f"some streams in {path} are already open: restore before pushing")
            self._check_room(int(running.sum()))
            rows = self._records.add(ids)
            self._set_status(rows, state.status)
            self._records["slot"][rows[running]] = slots = self._pool.take(int(running.sum()))
            self._pool.write(slots, state._replace(status=self._status(rows[running])))
            self.notes |= notes
        return self

    @property
    def nbytes(self) -> int:
        """The memory held for network state."""
        return self._pool.nbytes

    def __getitem__(self, stream: Hashable) -> One:
        with self._lock:
            return self._by_id([stream], self._report(self._rows([stream])))[stream]

    def __contains__(self, stream: Hashable) -> bool:
        return stream in self._records.row_of

    def __iter__(self) -> Iterator[Hashable]:
        with self._lock:
            return iter(list(self._records.row_of))

    def __len__(self) -> int:
        return len(self._records.row_of)

    def _push(self, ids: list[Hashable], tick: Tick) -> Many:
        errors = {ids[position]: message for position, message in tick.errors.items()}
        with self._lock:
            updates = self._advance(ids, self._open(ids), tick)
        updates.errors.update(errors)
        for stream, message in errors.items():
            _log.warning("stream %r: sample refused: %s", stream, message)
        return updates

    def _rows(self, ids: list[Hashable]) -> np.ndarray:
        """The rows of open streams; KeyError for any other id."""
        return np.fromiter(map(self._records.row_of.__getitem__, ids), np.int64, len(ids))

    def _open(self, ids: list[Hashable]) -> np.ndarray:
        try:
            return self._rows(ids)
        except KeyError:
            joining = [stream for stream in ids if stream not in self._records.row_of]
        self._check_room(len(joining))
        rows = self._records.add(joining)
        self._records["slot"][rows] = self._pool.take(len(joining))
        return self._rows(ids)

    def _check_room(self, joining: int) -> None:
        if self._pool.taken + joining > self.max_running:
            raise ValueError(
                f"{self._pool.taken + joining:,} running streams is past the limit of "
                f"{self.max_running:,}: check the ids, and close streams that have ended"
            )

    def _step(self, rows: np.ndarray, samples: np.ndarray) -> Any:
        """Advance running streams (n,) by one sample (n, channels) each; return their status."""
        records = self._records
        status = self._pool.step(records["slot"][rows], samples, records["seen"][rows] == 0)
        self._set_status(rows, status)
        return status

    def _status(self, rows: np.ndarray) -> Any:
        blank = self._pool.blank.status
        return blank._make(self._records[name][rows] for name in blank._fields)

    def _set_status(self, rows: np.ndarray, status: Any) -> None:
        for name, values in zip(status._fields, status, strict=True):
            self._records[name][rows] = values

    def _retire(self, rows: np.ndarray) -> None:
        """Free these streams' network state, keeping their records."""
        slots = self._records["slot"][rows]
        self._pool.release(slots[slots != NO_SLOT])
        self._records["slot"][rows] = NO_SLOT

    def _advance(self, ids: list[Hashable], rows: np.ndarray, tick: Tick) -> Many:
        """Give open streams their samples, and report on them."""
        raise NotImplementedError

    def _report(self, rows: np.ndarray) -> Many:
        raise NotImplementedError

    def _by_id(self, ids: list[Hashable], updates: Many) -> dict[Any, One]:
        raise NotImplementedError

    def _end(self, rows: np.ndarray) -> None:
        """Settle the records of streams that are closing."""

    @property
    def _owner(self) -> str:
        """A digest of what gives the streams' state its meaning."""
        raise NotImplementedError

    @property
    def _version1(self) -> Released | None:
        return None
