"""From probabilities to alarms: Page's cumulative sum of each class's lead, and what it reports."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jetsc.monitoring.sentry import Signs

NONE = -1  # In place of a class's code.
# Evidence is a lead in log odds, times the windows for which it has lasted.
LEVELS = np.geomspace(0.02, 40, 48).astype(np.float32)
HOLD = 1.0  # The least contrary evidence that ends an alarm, so that one event raises one.
MOST_PATIENCE = 8.0  # What a faint alarm may save besides.

_USUAL_SPANS = (64, 128)  # In windows: with no alarm on; and of lulls in one, lest it never end.
_CLARITY_SPAN = 2  # Windows in which the event leads.
_FAINT_LEAD, _CLEAR_LEAD = 2.0, 4.0
_LARGEST_LEAD = 5.0  # So that no single sample is proof.
_LOSS_PENALTY = 6.0  # In log odds, were all recent readings lost: gaps can look like any event.
_LEAST_PROBA = 1e-30
_PRIOR_DISCOUNT = 0.5  # A rare class leads before it is likeliest; the level keeps the budget.
_BLOCK = 1024  # Samples to a compiled call.


class Heard(NamedTuple):
    """Consecutive samples of one recording, as a monitor took them."""

    proba: np.ndarray  # (time, classes)
    signs: Signs  # each (time,)

    @classmethod
    def plainly(cls, proba: np.ndarray, observed: np.ndarray) -> "Heard":
        """Any model's probabilities (time, classes), with no sample in doubt."""
        return cls(proba.astype(np.float32), Signs.plain(observed))


class Tension(NamedTuple):
    evidence: Any  # (cases, classes)
    active: Any  # (cases,) the code of the alarm that is on, or NONE
    usual: Any  # (cases, classes) what a sample has lately added to the evidence at rest
    rested: Any  # (cases, 1) the samples in `usual`, which starts as a window of zeros
    clarity: Any  # (cases, classes) from 0 for a faint or new alarm, to 1 for a clear one


class _Leads(NamedTuple):
    """(rows, classes): the evidence that samples add, and how they count."""

    while_on: Any  # while an alarm is on
    while_off: Any  # the likeliest event is set against rest alone, in case its kind is in doubt
    heard: Any  # (rows, 1), and False throughout if no class is rest
    unrivalled: Any  # `heard`, with no other event likeliest
    penalty: Any  # (rows, 1) what lost readings take from each class whose alarm is not on


class Trigger(NamedTuple):
    """Raises a class's alarm when its evidence reaches `level`, and ends it when that is gone.

    If a class is rest, a faint event must not seem to end at every lull. So its alarm saves more
    evidence, and loses it only once its lead is halfway back to what is usual at rest.
    """

    level: Any  # (1,) or (cases,)
    priors: Any  # (classes,)
    normal: Any  # the resting class's code, or NONE
    window: Any
    patience: Any  # the most that an alarm may save

    def start(self, cases: int) -> Tension:
        evidence = jnp.zeros((cases, len(self.priors)), jnp.float32)
        active, rested = jnp.full(cases, NONE, jnp.int32), jnp.zeros((cases, 1), jnp.float32)
        return Tension(evidence, active, evidence, rested, evidence)

    def step(self, tension: Tension, proba: Array, signs: Signs) -> Tension:
        """After samples (cases,) with the probabilities `proba` (cases, classes)."""
        return self._add(tension, self._leads(proba, signs))

    def replay(self, chunks: Iterable[Heard]) -> Iterator[tuple[Heard, np.ndarray]]:
        """Each chunk of one recording, with the alarm that is on (time, levels) at each level."""
        tension = self.start(len(self.level))
        for chunk in chunks:
            blocks = []
            for start in range(0, len(chunk.proba), _BLOCK):
                tension, active = _replay(self, tension, _block(chunk, start))
                blocks.append(active)
            yield chunk, np.concatenate(blocks)[: len(chunk.proba)]

    def _leads(self, proba: Any, signs: Signs) -> _Leads:
        codes = jnp.arange(proba.shape[1])[None]
        resting = codes == self.normal
        scores = jnp.log(proba + _LEAST_PROBA) - _PRIOR_DISCOUNT * jnp.log(self.priors)[None]
        is_top = codes == scores.argmax(axis=1)[:, None]

        def best(among: Array) -> Array:
            return jnp.where(among, scores, np.finfo(np.float32).min).max(axis=1, keepdims=True)

        def lead(rival: Array) -> Array:
            leads = scores - jnp.where(is_top, rival, best(is_top))
            leads = jnp.clip(leads, -_LARGEST_LEAD, _LARGEST_LEAD) / self.window
            return jnp.where(signs.heard[:, None] & ~resting, leads, 0)

        second, heard = best(~is_top), signs.heard[:, None] & (self.normal != NONE)
        while_off = lead(jnp.where(self.normal == NONE, second, best(resting)))
        while_on, at_rest = lead(second), best(resting) >= best(is_top)
        # Far outside the training range, nothing shows that an event is over.
        while_on = jnp.where(signs.strange[:, None], jnp.maximum(while_on, 0), while_on)
        penalty = jnp.where(signs.heard, _LOSS_PENALTY * signs.loss / self.window, 0)
        return _Leads(while_on, while_off, heard, heard & (is_top | at_rest), penalty[:, None])

    def _add(self, tension: Tension, leads: _Leads) -> Tension:
        codes, level = jnp.arange(tension.usual.shape[1])[None], self.level[:, None]
        full, active = jnp.maximum(level, HOLD), tension.active[:, None]
        is_off, is_own, is_restless = active == NONE, codes == active, jnp.equal(self.normal, NONE)
        usual, rested, clarity = self._remembered(tension, leads, is_off, is_own)
        faintness = jnp.where(is_own, 1 - clarity, 0)
        benefit = jnp.where(leads.unrivalled, faintness * jnp.maximum(-usual / 2, 0), 0)
        evidence = tension.evidence + jnp.where(is_off, leads.while_off, leads.while_on + benefit)
        evidence -= jnp.where(is_own, 0, leads.penalty)
        evidence = jnp.clip(evidence, 0, full + self.patience * faintness)

        # Where events are set apart by rest, renaming one takes as much as ending it.
        to_end = jnp.maximum(evidence.max(axis=1, keepdims=True), full)
        needed = jnp.where(is_off | is_restless, level, to_end)
        raised = jnp.where((evidence >= needed) & ~is_own, codes, NONE).max(axis=1, keepdims=True)
        lasts = jnp.where((evidence > 0) & is_own, codes, NONE).max(axis=1)
        evidence = jnp.where(raised == NONE, evidence, full * (codes == raised))
        active = jnp.where(raised[:, 0] == NONE, lasts, raised[:, 0])
        return Tension(evidence, active, usual, rested, clarity)

    def _remembered(
        self, tension: Tension, leads: _Leads, is_off: Array, is_own: Array
    ) -> tuple[Array, Array, Array]:
        """The new `usual`, `rested` and `clarity`."""
        quiet, lulls = (span * self.window for span in _USUAL_SPANS)
        rested = jnp.minimum(tension.rested + (leads.heard & is_off), quiet)
        change = (leads.while_off - tension.usual) / jnp.where(is_off, rested + self.window, lulls)
        usual = tension.usual + jnp.where(leads.heard & (is_off | (leads.while_on < 0)), change, 0)
        clear = (leads.while_on * self.window - _FAINT_LEAD) / (_CLEAR_LEAD - _FAINT_LEAD)
        change = (jnp.clip(clear, 0, 1) - tension.clarity) / (_CLARITY_SPAN * self.window)
        clarity = tension.clarity + jnp.where(leads.while_on > 0, change, 0)
        return usual, rested, jnp.where(is_own, clarity, 0)


def _block(chunk: Heard, start: int) -> Heard:
    """Padded with samples that are not heard."""

    def cut(array: np.ndarray) -> np.ndarray:
        block = np.zeros((_BLOCK, *array.shape[1:]), array.dtype)
        block[: len(array) - start] = array[start : start + _BLOCK]
        return block

    return jax.tree.map(cut, chunk)


@jax.jit
def _replay(trigger: Trigger, tension: Tension, block: Heard) -> tuple[Tension, Array]:
    def add(tension: Tension, leads: _Leads) -> tuple[Tension, Array]:
        tension = trigger._add(tension, _Leads(*(own[None] for own in leads)))
        return tension, tension.active

    return lax.scan(add, tension, trigger._leads(*block))


class Notice(NamedTuple):
    """Something that a monitor reports, once `time` samples have been seen."""

    kind: str  # an event's "alarm", and that it is "over"; a sensor "broken", and "recovered"
    label: Any  # the event's; None for a sensor
    time: int
    confidence: float  # the label's probability; NaN for a sensor
    reason: str  # which channel is at fault and how, or empty


class Broken(NamedTuple):
    """Spells of trouble with a sensor: the samples seen when each was found and had gone."""

    time: np.ndarray
    stop: np.ndarray  # the recording's length, if it had not gone by then
    reason: np.ndarray


class Alarms(NamedTuple):
    """For each alarm (alarms,): the event, the samples seen, and the event's probability then.

    `reason` is empty, unless a channel was in doubt: the event may then be its sensor's doing.
    """

    label: np.ndarray
    time: np.ndarray
    confidence: np.ndarray
    reason: np.ndarray
    broken: Broken

    @classmethod
    def of(cls, notices: list[Notice], classes: np.ndarray, length: int) -> "Alarms":
        """From all the notices of a recording of `length` samples."""

        def column(rows: list[Notice], name: str, kind: Any) -> np.ndarray:
            return np.array([getattr(row, name) for row in rows], kind)

        raised = [notice for notice in notices if notice.kind == "alarm"]
        sensors = [notice for notice in notices if notice.kind in ("broken", "recovered")]
        times, is_broken = (
            column(sensors, "time", np.int64),
            column(sensors, "kind", str) == "broken",
        )
        spells = times, np.append(times, length)[1:], column(sensors, "reason", str)
        return cls(
            column(raised, "label", classes.dtype),
            column(raised, "time", np.int64),
            column(raised, "confidence", np.float32),
            column(raised, "reason", str),
            Broken(*(part[is_broken] for part in spells)),
        )


def changes(
    before: Any,
    after: Any,
    times: np.ndarray,
    proba: np.ndarray,
    classes: np.ndarray,
    reasons: Callable[[np.ndarray], np.ndarray],
) -> Iterator[tuple[int, Notice]]:
    """The notices of n samples, each with its row, from (active, doubt) before and after them."""
    for row in np.flatnonzero((before[0] != after[0]) | (before[1] != after[1])).tolist():
        time, doubts = int(times[row]), np.array([before[1][row], after[1][row]])
        was_wrong, wrong = map(str, reasons(doubts))
        if doubts[0] != doubts[1]:
            kind = "broken" if wrong else "recovered"
            yield row, Notice(kind, None, time, np.nan, wrong or was_wrong)
        if before[0][row] != after[0][row]:
            for kind, code in (("over", before[0][row]), ("alarm", after[0][row])):
                if code != NONE:
                    label, confidence = classes[code].item(), float(proba[row, code])
                    yield row, Notice(kind, label, time, confidence, wrong)
