"""Streams by id: samples in, decisions out, equal to the batch's."""

import logging
import os
import threading
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping
from functools import cached_property
from itertools import repeat
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from jetsc.fitted import Fitted
from jetsc.stopping.policy import Rule
from jetsc.streaming.pool import StatePool
from jetsc.streaming.records import Records
from jetsc.streaming.samples import Tick, tick_from_array, tick_from_rows, tick_from_values
from jetsc.streaming.step import Status, Stepper
from jetsc.streaming.storage import Snapshot, owner, read_snapshot, write_snapshot

MAX_STATE_BYTES = 8 * 2**30  # sets the default limit on running streams

_NO_SLOT = -1
_log = logging.getLogger("jetsc.streaming")


class Update(NamedTuple):
    """Where one stream stands. Once it has decided, only `proba` and `error` can change."""

    label: Any  # the decision; before that, the best guess so far
    decided: bool
    time: int  # samples seen at the decision; before that, so far
    proba: np.ndarray  # (classes,) from all the samples so far
    confidence: float  # the label's probability at `time`
    forced: bool  # the horizon or `close` decided, not the rule
    unfamiliar: bool  # it is unlike the training series, so it gets no early answer
    reason: str  # why, naming the channel; else empty
    error: str | None = None  # why this push's sample was refused, if it was


class Updates(NamedTuple):
    """The fields of `Update` for n streams: arrays (n,), and `proba` (n, classes)."""

    label: np.ndarray
    decided: np.ndarray
    time: np.ndarray
    proba: np.ndarray
    confidence: np.ndarray
    forced: np.ndarray
    unfamiliar: np.ndarray
    reason: np.ndarray
    errors: dict[Hashable, str]  # by id, for the streams whose samples were refused


class Streams:
    """Any number of live series, by id, under one classifier and one stopping rule.

    A stream opens at its first push and stays open until `close`. `len`, `in`, iteration and
    `live[id]` show the open streams. Threads may share one object.

    Args:
        clf: the fitted classifier.
        rule: a stopping rule or policy; by default the classifier's own.
        follow: whether `proba` keeps following a stream that has decided. If not, a decision
            frees the stream's network state, and its later samples cost nearly nothing.
        max_running: the most streams that may hold network state; by default, as fill 8 GiB.

    Attributes:
        notes: the caller's own JSON, such as a place in its source. `save` writes it in the same
            file as the streams, so the two always agree.
    """

    def __init__(
        self,
        clf: Fitted,
        rule: Rule | None = None,
        *,
        follow: bool = True,
        max_running: int | None = None,
    ) -> None:
        self.classifier = clf
        self.policy = clf.policy_for(rule)
        self.notes: dict[str, Any] = {}
        self._follow = follow
        self._pool = StatePool(Stepper(clf.pipeline, self.policy))
        self.max_running = max_running or MAX_STATE_BYTES // self._pool.slot_bytes
        self._records = Records({"slot": np.array([_NO_SLOT])} | self._pool.blank.status._asdict())
        self._lock = threading.RLock()

    def push(self, samples: Mapping[Any, Any]) -> dict[Any, Update]:
        """Give some streams their next sample, or a chunk of samples; return their updates.

        With one channel, a sample is a number and a chunk is (time,). With more, a sample is
        (channels,), a chunk is (channels, time), and either may be a mapping by channel name.
        NaN or None is a missing sample. A bad sample or chunk leaves its stream as it was, sets
        that update's `error` and is logged; the other streams advance.
        """
        if not isinstance(samples, Mapping):
            raise ValueError("push takes {id: sample}; for arrays, use push_array(ids, samples)")
        clf, ids = self.classifier, list(samples)
        tick = tick_from_values(list(samples.values()), clf.shape.channels, clf.channel_names)
        return _by_id(ids, self._push(ids, tick))

    def push_array(self, ids: Iterable[Hashable], samples: Any, *, counts: Any = None) -> Updates:
        """`push` for large fleets: n distinct ids, and updates as arrays in the same order.

        `samples` is (n, channels), or (n, channels, time) for chunks; with one channel, (n,) or
        (n, time). For chunks of different lengths, give those as `counts` (n,), and the chunks end
        to end as `samples` (total, channels).
        """
        listed = ids.tolist() if isinstance(ids, np.ndarray) else list(ids)
        if len(set(listed)) < len(listed):
            twice, _ = Counter(listed).most_common(1)[0]
            raise ValueError(f"the id {twice!r} appears twice: push its samples as one chunk")
        size = len(listed), self.classifier.shape.channels
        if counts is None:
            return self._push(listed, tick_from_array(samples, *size))
        return self._push(listed, tick_from_rows(samples, counts, *size))

    def lengths(self, ids: Iterable[Hashable]) -> np.ndarray:
        """Each open stream's samples up to its last observed one: the time that `close` forces."""
        with self._lock:
            return self._records["length"][self._rows(list(ids))]

    def close(self, stream: Hashable) -> Update:
        """End a stream: force its decision if it has none, and free its memory and its id."""
        return self.close_all([stream])[stream]

    def close_all(self, ids: Iterable[Hashable] | None = None) -> dict[Any, Update]:
        """`close` these streams, or all of them."""
        with self._lock:
            listed = list(dict.fromkeys(self if ids is None else ids))
            records, rows = self._records, self._rows(listed)
            waiting = rows[~records["decided"][rows]]
            records["decided"][waiting] = records["forced"][waiting] = True
            records["time"][waiting] = records["length"][waiting]
            self._retire(rows)
            updates = self._report(rows, {})
            records.remove(listed)
        return _by_id(listed, updates)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write every open stream to the file `path`, replacing an earlier save atomically."""
        with self._lock:
            ids = list(self)
            rows = self._rows(ids)
            slots = self._records["slot"][rows]
            running = slots != _NO_SLOT
            state = self._pool.read(slots[running])._replace(status=self._status(rows))
            snapshot = Snapshot(self._owner, ids, running, state, self.notes)
            write_snapshot(Path(path).expanduser(), snapshot)

    def restore(self, path: str | os.PathLike[str]) -> Self:
        """Reopen the streams that `save` wrote under the same model and rule; return self."""
        _, ids, running, state, notes = read_snapshot(
            Path(path).expanduser(), self.classifier, self.policy, self._pool.blank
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

    def __getitem__(self, stream: Hashable) -> Update:
        with self._lock:
            return _by_id([stream], self._report(self._rows([stream]), {}))[stream]

    def __contains__(self, stream: Hashable) -> bool:
        return stream in self._records.row_of

    def __iter__(self) -> Iterator[Hashable]:
        with self._lock:
            return iter(list(self._records.row_of))

    def __len__(self) -> int:
        return len(self._records.row_of)

    def _push(self, ids: list[Hashable], tick: Tick) -> Updates:
        errors = {ids[position]: message for position, message in tick.errors.items()}
        with self._lock:
            rows = self._open(ids)
            self._advance(rows, tick)
            updates = self._report(rows, errors)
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

    def _advance(self, rows: np.ndarray, tick: Tick) -> None:
        records, horizon = self._records, self.classifier.horizon
        starts = np.cumsum(tick.counts) - tick.counts
        steps = np.minimum(tick.counts, horizon - records["seen"][rows])
        for offset in range(steps.max(initial=0)):
            due = (steps > offset) & (records["slot"][rows] != _NO_SLOT)
            if not due.any():
                break
            self._step(rows[due], tick.values[starts[due] + offset])
        # Past the horizon, only the first observed sample matters: it forces the decision.
        for position in np.flatnonzero((steps < tick.counts) & ~records["decided"][rows]):
            late = tick.values[starts[position] :][steps[position] : tick.counts[position]]
            if len(observed := late[self.classifier.scaler.usable(late).any(axis=1)]):
                self._step(rows[[position]], observed[:1])

    def _step(self, rows: np.ndarray, samples: np.ndarray) -> None:
        """Advance running streams (n,) by one sample (n, channels) each."""
        records = self._records
        status = self._pool.step(records["slot"][rows], samples, records["seen"][rows] == 0)
        self._set_status(rows, status)
        finished = status.decided & ((status.seen == self.classifier.horizon) | (not self._follow))
        if finished.any():
            self._retire(rows[finished])

    def _status(self, rows: np.ndarray) -> Status:
        return Status(*(self._records[name][rows] for name in Status._fields))

    def _set_status(self, rows: np.ndarray, status: Status) -> None:
        for name, values in zip(Status._fields, status, strict=True):
            self._records[name][rows] = values

    def _retire(self, rows: np.ndarray) -> None:
        """Free these streams' network state, keeping their records."""
        slots = self._records["slot"][rows]
        self._pool.release(slots[slots != _NO_SLOT])
        self._records["slot"][rows] = _NO_SLOT

    def _report(self, rows: np.ndarray, errors: dict[Hashable, str]) -> Updates:
        status = self._status(rows)
        return Updates(
            label=self.classifier.classes[status.answer],
            decided=status.decided,
            time=status.time,
            proba=status.proba,
            confidence=status.confidence,
            forced=status.forced,
            unfamiliar=status.doubt > 0,
            reason=self.classifier.reasons(status.doubt),
            errors=errors,
        )

    @cached_property
    def _owner(self) -> str:
        return owner(self.classifier, self.policy)


def _by_id(ids: list[Hashable], updates: Updates) -> dict[Any, Update]:
    fields = zip(
        updates.label.tolist(),
        updates.decided.tolist(),
        updates.time.tolist(),
        updates.proba,
        updates.confidence.tolist(),
        updates.forced.tolist(),
        updates.unfamiliar.tolist(),
        updates.reason.tolist(),
        map(updates.errors.get, ids),
        strict=True,
    )
    # This is `Update._make` without a Python call for each stream.
    return dict(zip(ids, map(tuple.__new__, repeat(Update), fields), strict=True))
