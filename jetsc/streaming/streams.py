"""`Streams`, which classifies live series as their samples arrive, and its updates."""

from collections.abc import Hashable, Iterable
from functools import cached_property, partial
from itertools import repeat
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int, Shaped

from jetsc.stopping.policy import Rule
from jetsc.streaming import version1
from jetsc.streaming.samples import Tick
from jetsc.streaming.step import Status, Stepper
from jetsc.streaming.storage import Version1Reader, owner
from jetsc.streaming.stream_set import NO_SLOT, StreamSet

if TYPE_CHECKING:
    from jetsc.classifier import Classifier


class Update(NamedTuple):
    """The result for one stream. Once it has decided, only `proba` and `error` can change.

    Attributes:
        label: The predicted label or, before the decision, the best guess so far.
        decided: Whether the stream has decided.
        time: The number of samples seen at the decision or, before it, so far.
        proba: (classes,) the class probabilities, from all the samples so far.
        confidence: The probability of `label` at `time`.
        forced: Whether the horizon or `close` forced the decision before the rule stopped.
        unfamiliar: Whether the stream is unlike the training data, for example because a sensor is
            stuck. Such a stream gets no early decision, except from an `Alarm` rule.
        reason: Why it is unfamiliar, such as "flow is stuck", or empty text.
        error: Why this push's samples were refused, or None if they were accepted.
    """

    label: Any
    decided: bool
    time: int
    proba: Float[np.ndarray, " classes"]
    confidence: float
    forced: bool
    unfamiliar: bool
    reason: str
    error: str | None = None


class Updates(NamedTuple):
    """The fields of `Update` as arrays, for the streams of one `push_array`, in the same order.

    Attributes:
        label: (cases,) the predicted labels, or the best guesses so far.
        decided: (cases,) whether each stream has decided.
        time: (cases,) the number of samples seen at the decision, or so far.
        proba: (cases, classes) the class probabilities, from all the samples so far.
        confidence: (cases,) the probability of `label` at `time`.
        forced: (cases,) whether the decision was forced.
        unfamiliar: (cases,) whether the stream is unlike the training data.
        reason: (cases,) why it is unfamiliar, or empty text.
        errors: Why samples were refused, by the id of each stream concerned.
    """

    label: Shaped[np.ndarray, " cases"]
    decided: Bool[np.ndarray, " cases"]
    time: Int[np.ndarray, " cases"]
    proba: Float[np.ndarray, "cases classes"]
    confidence: Float[np.ndarray, " cases"]
    forced: Bool[np.ndarray, " cases"]
    unfamiliar: Bool[np.ndarray, " cases"]
    reason: Shaped[np.ndarray, " cases"]
    errors: dict[Hashable, str]


class Streams(StreamSet[Update, Updates]):
    """Any number of live series, by id, under one classifier and one stopping rule.

    A stream opens at its first `push` and stays open until `close`. Streams may join late, skip
    pushes and arrive in any order. Each gets the decision that `Classifier.decide` gives its whole
    series, up to rounding in the probabilities. `len`, `in` and iteration cover the open streams,
    and `streams[id]` gives one's current `Update`. Threads may share one object.

    Args:
        clf: The fitted classifier.
        rule: A stopping rule or a fitted policy. None uses the classifier's default.
        follow: Whether `proba` keeps being updated after a stream has decided. If not, a decision
            frees the stream's network state, and its later samples cost nearly nothing.
        max_running: The greatest number of streams that may hold network state. None allows as
            many as fit in 8 GiB.

    Attributes:
        classifier: The classifier.
        policy: The fitted stopping rule.
        notes: A dictionary for the caller's JSON, which `save` writes with the streams.

    Examples:
        >>> train, test = jetsc.load_ucr("DemoBellFunnel")
        >>> clf = jetsc.fit(jetsc.CausalRocket(), train.x, train.y)
        >>> streams = clf.streams()
        >>> for sample in test.x[0]:
        ...     update = streams.push({"pump-7": sample})["pump-7"]
        ...     if update.decided:
        ...         break
        >>> update.label, update.time < clf.horizon
        ('cylinder', True)
        >>> streams.close("pump-7").forced
        False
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

    def lengths(self, ids: Iterable[Hashable]) -> Int[np.ndarray, " cases"]:
        """Give each stream's length without trailing missing samples, up to the horizon.

        This is the `time` of the decision that `close` would force.

        Args:
            ids: The ids of open streams.

        Returns:
            (cases,) the numbers of samples.
        """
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
            self._free_slots(rows[finished])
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
        """Hash the rule's settings where possible, as a refitted policy may round differently."""
        policy = self.policy
        return owner(
            self.classifier, policy if policy.rule is None or policy.certified else policy.rule
        )

    @property
    def _version1(self) -> Version1Reader:
        model: dict[str, Any] = {"clf": self.classifier, "policy": self.policy}
        return Version1Reader(
            partial(version1.owner, **model), partial(version1.upgrade_streams, **model)
        )
