"""Streams by id: samples in, decisions out, equal to the batch's."""

import logging
import os
import threading
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from jetsc.classifier import Classifier
from jetsc.stopping import Policy, Rule
from jetsc.storage.models import fingerprint
from jetsc.streaming.pool import StatePool
from jetsc.streaming.records import Records
from jetsc.streaming.samples import Tick, tick_from_array, tick_from_values
from jetsc.streaming.storage import Snapshot, read_snapshot, write_snapshot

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
    error: str | None = None  # why this push's sample was refused, if it was


class Updates(NamedTuple):
    """The fields of `Update` for n streams: arrays (n,), and `proba` (n, classes)."""

    label: np.ndarray
    decided: np.ndarray
    time: np.ndarray
    proba: np.ndarray
    confidence: np.ndarray
    forced: np.ndarray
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
    """

    def __init__(
        self,
        clf: Classifier,
        rule: Rule | Policy | None = None,
        *,
        follow: bool = True,
        max_running: int | None = None,
    ) -> None:
        self.classifier = clf
        self.policy = clf.policy_for(rule)
        self._follow = follow
        self._pool = StatePool(clf.network, clf.variables, clf.shape.channels, len(clf.classes))
        self.max_running = max_running or MAX_STATE_BYTES // self._pool.slot_bytes
        self._scaler_columns = {name: f"scaler.{name}" for name in clf.scaler.start(1)}
        self._records = Records(self._blank_record())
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

    def push_array(self, ids: Iterable[Hashable], samples: Any) -> Updates:
        """`push` for large fleets: n distinct ids, and updates as arrays in the same order.

        `samples` is (n, channels), or (n, channels, time) for chunks; with one channel, (n,) or
        (n, time).
        """
        listed = ids.tolist() if isinstance(ids, np.ndarray) else list(ids)
        if len(set(listed)) < len(listed):
            twice, _ = Counter(listed).most_common(1)[0]
            raise ValueError(f"the id {twice!r} appears twice: push its samples as one chunk")
        tick = tick_from_array(samples, len(listed), self.classifier.shape.channels)
        return self._push(listed, tick)

    def close(self, stream: Hashable) -> Update:
        """End a stream: force its decision if it has none, and free its memory and its id."""
        return self.close_all([stream])[stream]

    def close_all(self, ids: Iterable[Hashable] | None = None) -> dict[Any, Update]:
        """`close` these streams, or all of them."""
        with self._lock:
            listed = list(dict.fromkeys(self if ids is None else ids))
            records, rows = self._records, self._rows(listed)
            waiting = rows[~records["decided"][rows]]
            self._decide(waiting, records["length"][waiting], forced=True)
            self._retire(rows)
            updates = self._report(rows, {})
            records.remove(listed)
        return _by_id(listed, updates)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write every open stream to the file `path`, replacing an earlier save atomically."""
        with self._lock:
            ids = list(self)
            rows = self._rows(ids)
            arrays = {name: self._records[name][rows] for name in self._records.blank}
            slots = arrays.pop("slot")
            arrays["running"] = slots != _NO_SLOT
            state = self._pool.read(slots[arrays["running"]])
            arrays |= {f"network.{number}": leaf for number, leaf in enumerate(state)}
            write_snapshot(Path(path).expanduser(), Snapshot(self._owner, ids, arrays))

    def restore(self, path: str | os.PathLike[str]) -> Self:
        """Reopen the streams that `save` wrote under the same model and rule; return self."""
        snapshot = read_snapshot(Path(path).expanduser())
        if snapshot.owner != self._owner:
            raise ValueError(f"the streams in {path} were saved with another model or rule")
        if not self._fits(snapshot):
            raise ValueError(f"{path} is damaged: its arrays do not fit the model")
        with self._lock:
            if any(stream in self for stream in snapshot.ids):
                raise ValueError(f"some streams in {path} are already open: restore before pushing")
            arrays, records = snapshot.arrays, self._records
            self._check_room(int(arrays["running"].sum()))
            rows = records.add(snapshot.ids)
            for name in records.blank.keys() - {"slot"}:
                records[name][rows] = arrays[name]
            running = rows[arrays["running"]]
            records["slot"][running] = slots = self._pool.take(len(running))
            self._pool.write(slots, [arrays[f"network.{n}"] for n in range(len(self._pool.blank))])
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

    def _blank_record(self) -> dict[str, np.ndarray]:
        clf = self.classifier
        scaler = clf.scaler.start(1)
        return {
            "slot": np.array([_NO_SLOT]),
            "seen": np.zeros(1, np.int32),  # samples stepped, missing ones included
            "length": np.zeros(1, np.int32),  # `seen` at the last observed sample
            "proba": np.array([clf.priors], np.float32),
            "decided": np.zeros(1, bool),
            "forced": np.zeros(1, bool),
            "time": np.zeros(1, np.int32),
            "decisive_proba": np.zeros((1, len(clf.classes)), np.float32),
        } | {column: scaler[name] for name, column in self._scaler_columns.items()}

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
        # A stream whose sample at the horizon was missing may have ended before it. Only a later
        # observed sample shows that it had not, and that its decision falls at the horizon.
        overran = (steps < tick.counts) & ~records["decided"][rows]
        for position in np.flatnonzero(overran):
            start = starts[position]
            if not np.isnan(
                tick.values[start + steps[position] : start + tick.counts[position]]
            ).all():
                self._decide(rows[[position]], horizon, forced=True)

    def _step(self, rows: np.ndarray, samples: np.ndarray) -> None:
        """Advance running streams (n,) by one sample (n, channels) each."""
        clf, records = self.classifier, self._records
        scaler = {name: records[column][rows] for name, column in self._scaler_columns.items()}
        scaler, clean = clf.scaler.step(scaler, samples)
        logits = self._pool.step(records["slot"][rows], clean, records["seen"][rows])
        for name, column in self._scaler_columns.items():
            records[column][rows] = scaler[name]
        records["seen"][rows] = seen = records["seen"][rows] + 1

        observed = ~np.isnan(samples).all(axis=1)
        heard, time = rows[observed], seen[observed]
        records["proba"][heard] = proba = clf.calibration.apply(logits[observed], time)
        records["length"][heard] = time
        stops = self.policy.stops(proba, time)
        deciding = (stops | (time == clf.horizon)) & ~records["decided"][heard]
        if deciding.any():
            self._decide(heard[deciding], time[deciding], forced=~stops[deciding])

        finished = (seen == clf.horizon) | (records["decided"][rows] & (not self._follow))
        if finished.any():
            self._retire(rows[finished])

    def _decide(self, rows: np.ndarray, time: np.ndarray | int, forced: np.ndarray | bool) -> None:
        records = self._records
        records["decided"][rows] = True
        records["forced"][rows] = forced
        records["time"][rows] = time
        records["decisive_proba"][rows] = records["proba"][rows]

    def _retire(self, rows: np.ndarray) -> None:
        """Free these streams' network state, keeping their records."""
        slots = self._records["slot"][rows]
        self._pool.release(slots[slots != _NO_SLOT])
        self._records["slot"][rows] = _NO_SLOT

    def _report(self, rows: np.ndarray, errors: dict[Hashable, str]) -> Updates:
        records = self._records
        decided, proba = records["decided"][rows], records["proba"][rows]
        basis = np.where(decided[:, None], records["decisive_proba"][rows], proba)
        codes = self.policy.choose(basis)
        return Updates(
            label=self.classifier.classes[codes],
            decided=decided,
            time=np.where(decided, records["time"][rows], records["seen"][rows]),
            proba=proba,
            confidence=basis[np.arange(len(rows)), codes],
            forced=records["forced"][rows],
            errors=errors,
        )

    @cached_property
    def _owner(self) -> str:
        return fingerprint(replace(self.classifier, policy=self.policy))

    def _fits(self, snapshot: Snapshot) -> bool:
        streams = len(snapshot.ids)
        running = int(np.count_nonzero(snapshot.arrays.get("running", [])))
        blanks = {name: (streams, row) for name, row in self._records.blank.items()}
        blanks |= {f"network.{n}": (running, leaf) for n, leaf in enumerate(self._pool.blank)}
        blanks["running"] = (streams, np.zeros(1, bool))
        del blanks["slot"]
        needed = {name: ((n, *row.shape[1:]), row.dtype) for name, (n, row) in blanks.items()}
        return needed == {name: (a.shape, a.dtype) for name, a in snapshot.arrays.items()}


def _by_id(ids: list[Hashable], updates: Updates) -> dict[Any, Update]:
    fields = zip(
        updates.label.tolist(),
        updates.decided.tolist(),
        updates.time.tolist(),
        updates.proba,
        updates.confidence.tolist(),
        updates.forced.tolist(),
        map(updates.errors.get, ids),
        strict=True,
    )
    return dict(zip(ids, map(Update._make, fields), strict=True))
