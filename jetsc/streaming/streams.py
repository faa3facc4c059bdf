"""A classifier's streams: samples in, decisions out, equal to the batch's."""

from collections.abc import Hashable, Iterable
from functools import cached_property, partial
from itertools import repeat
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from jetsc.stopping.policy import Rule
from jetsc.streaming import version1
from jetsc.streaming.samples import Tick
from jetsc.streaming.step import Status, Stepper
from jetsc.streaming.storage import Released, owner
from jetsc.streaming.stream_set import NO_SLOT, StreamSet

if TYPE_CHECKING:
    from jetsc.classifier import Classifier


class Update(NamedTuple):
    """Where one stream stands. Once it has decided, only `proba` and `error` can change."""

    label: Any  # the decision; before that, the best guess so far
    decided: bool
    time: int  # samples seen at the decision; before that, so far
    proba: np.ndarray  # (classes,) from all the samples so far
    confidence: float  # the label's probability at `time`
    forced: bool  # the horizon or `close` decided, not the rule
    unfamiliar: bool  # it is unlike the training series, so it gets no early answer but an alarm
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


class Streams(StreamSet[Update, Updates]):
    """Any number of live series, by id, under one classifier and one stopping rule.

    Args:
        clf: the fitted classifier.
        rule: a stopping rule or policy; by default the classifier's own.
        follow: whether `proba` keeps following a stream that has decided. If not, a decision
            frees the stream's network state, and its later samples cost nearly nothing.
        max_running: the most streams that may hold network state; by default, as fill 8 GiB.
    """

    def __init__(
        self,
        clf: "Classifier",
        rule: Rule | None = None,
        *,
        follow: bool = True,
        max_running: int | None = None,
    ) -> None:
        self.classifier = clf
        self.policy = clf.policy_for(rule)
        self._follow = follow
        super().__init__(Stepper(clf.pipeline, self.policy), clf.channel_names, max_running)

    def lengths(self, ids: Iterable[Hashable]) -> np.ndarray:
        """Each open stream's samples up to its last observed one: the time that `close` forces."""
        with self._lock:
            return self._records["length"][self._rows(list(ids))]

    def _advance(self, ids: list[Hashable], rows: np.ndarray, tick: Tick) -> Updates:
        records, horizon = self._records, self.classifier.horizon
        starts = np.cumsum(tick.counts) - tick.counts
        steps = np.minimum(tick.counts, horizon - records["seen"][rows])
        for offset in range(steps.max(initial=0)):
            due = (steps > offset) & (records["slot"][rows] != NO_SLOT)
            if not due.any():
                break
            self._step(rows[due], tick.values[starts[due] + offset])
        # Past the horizon, only the first observed sample matters: it forces the decision.
        for position in np.flatnonzero((steps < tick.counts) & ~records["decided"][rows]):
            late = tick.values[starts[position] :][steps[position] : tick.counts[position]]
            if len(observed := late[self.classifier.scaler.usable(late).any(axis=1)]):
                self._step(rows[[position]], observed[:1])
        return self._report(rows)

    def _step(self, rows: np.ndarray, samples: np.ndarray) -> Status:
        status = super()._step(rows, samples)
        finished = status.decided & ((status.seen == self.classifier.horizon) | (not self._follow))
        if finished.any():
            self._retire(rows[finished])
        return status

    def _end(self, rows: np.ndarray) -> None:
        records = self._records
        waiting = rows[~records["decided"][rows]]
        records["decided"][waiting] = records["forced"][waiting] = True
        records["time"][waiting] = records["length"][waiting]

    def _report(self, rows: np.ndarray) -> Updates:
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
            errors={},
        )

    def _by_id(self, ids: list[Hashable], updates: Updates) -> dict[Any, Update]:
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

    @cached_property
    def _owner(self) -> str:
        """A fitted rule counts as it was asked for: rounding may fit it a little differently."""
        policy = self.policy
        return owner(
            self.classifier, policy if policy.rule is None or policy.certified else policy.rule
        )

    @property
    def _version1(self) -> Released:
        own: dict[str, Any] = {"clf": self.classifier, "policy": self.policy}
        return Released(partial(version1.owner, **own), partial(version1.upgrade_streams, **own))
