"""From scores to alarms: Page's cumulative sum (CUSUM) of each class's lead in log odds.

The resting class has no alarm of its own, so its place serves the anomaly score: an alarm with the
resting class's code is an anomaly.
"""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jetsc.monitoring.events import NONE
from jetsc.monitoring.normal import ANOMALY_GAIN
from jetsc.monitoring.sensors import Health
from jetsc.series.namespace import namespace

# The thresholds to choose from. Evidence is a lead, times the windows for which it has lasted.
LEVELS = np.geomspace(0.02, 40, 48).astype(np.float32)
OFF_EVIDENCE = 1.0  # The least contrary evidence that ends an alarm, so that one event raises one.
NEVER = 1e9  # A threshold that nothing reaches.

_SAVED = 0.1  # The fraction of further evidence that an alarm saves, to outlast lulls.
_LARGEST_LEAD = 5.0  # So that no single sample is proof.
_ANOMALY_EVIDENCE = 0.25  # That makes an anomaly certain to be raised, unless the head names it.
_TIME_TO_NAME = 0.5  # The windows that a head has for that.
_LOSS_PENALTY = 6.0  # In log odds, were all recent readings lost: gaps can look like any event.
_LEAST_PROBA = 1e-30
_PRIOR_DISCOUNT = 0.5  # A rare class leads before it is likeliest; the threshold keeps the budget.
_BLOCK = 1024  # Samples to a compiled call.


class Scores(NamedTuple):
    """What a monitor makes of some samples: of one recording (time,), or of streams (cases,)."""

    proba: Any  # (..., classes)
    anomaly: Any  # the anomaly score
    health: Health
    contributions: Any = None  # (..., 2, channels), as the network gives them
    distances: Any = None  # (..., 2, 4)

    @classmethod
    def of_proba(cls, proba: np.ndarray, observed: np.ndarray) -> "Scores":
        """Any model's probabilities (time, classes), with healthy sensors and no anomaly."""
        zeros = np.zeros(len(observed), np.float32)
        health = Health(observed, zeros > 0, zeros.astype(np.int32), zeros)
        return cls(proba.astype(np.float32), zeros, health)


class Cusum(NamedTuple):
    evidence: Any  # (cases, classes)
    active: Any  # (cases,) the code of the alarm that is on, or NONE


class Thresholds(NamedTuple):
    """Arrays (n,): one setting of a trigger, or several that run side by side."""

    evidence: Any  # that raises a class's alarm
    bias: Any  # added to each event's lead over rest, for a head that is seldom sure
    anomaly: Any  # the anomaly score beyond which evidence gathers


class _Leads(NamedTuple):
    """Arrays (rows, classes) or (rows, 1), before any threshold."""

    over_rest: Any  # In the resting class's place, the anomaly score.
    over_rival: Any  # over the likeliest other event
    is_named: Any  # whether some event leads rest, so that this is no anomaly
    valid: Any
    extreme: Any
    penalty: Any  # what lost readings take from each alarm that is not on


class Trigger(NamedTuple):
    """Raises an alarm when its evidence reaches a threshold, and ends it when that is gone."""

    thresholds: Thresholds
    priors: Any  # (classes,)
    normal: Any  # the resting class's code, or NONE
    window: Any  # the samples in which a lead of 1 gives an evidence of 1
    off_delay: Any  # the most evidence that an alarm may save

    def start(self, cases: int) -> Cusum:
        evidence = jnp.zeros((cases, len(self.priors)), jnp.float32)
        return Cusum(evidence, jnp.full(cases, NONE, jnp.int32))

    def step(self, cusum: Cusum, scores: Scores) -> Cusum:
        """After one sample of each stream."""
        return self._add(cusum, self._leads(scores))

    def replay(self, chunks: Iterable[Scores]) -> Iterator[tuple[Scores, np.ndarray]]:
        """Each chunk of one recording, with the alarm that is on (time, n) under each setting."""
        cusum = self.start(len(self.thresholds.evidence))
        for chunk in chunks:
            blocks = []
            for start in range(0, len(chunk.proba), _BLOCK):
                cusum, active = _replay(self, cusum, _block(chunk, start))
                blocks.append(active)
            yield chunk, np.concatenate(blocks)[: len(chunk.proba)]

    def _leads(self, scores: Scores) -> _Leads:
        codes, health = jnp.arange(len(self.priors))[None], scores.health
        resting, odds = codes == self.normal, discounted_logits(scores.proba, self.priors)

        def best(among: Array) -> Array:
            return jnp.where(among, odds, -NEVER).max(axis=1, keepdims=True)

        is_top = codes == jnp.where(resting, -NEVER, odds).argmax(axis=1)[:, None]
        top, rest = best(is_top & ~resting), best(resting)
        return _Leads(
            over_rest=jnp.where(resting, scores.anomaly[:, None], odds - rest),
            over_rival=odds - jnp.where(is_top, best(~is_top & ~resting), top),
            is_named=top > rest,
            valid=health.valid[:, None],
            extreme=health.extreme[:, None],
            penalty=_LOSS_PENALTY * health.loss[:, None],
        )

    def _gain(self, cusum: Cusum, leads: _Leads) -> Array:
        """(cases, classes): the evidence that a sample adds."""
        active = cusum.active[:, None]
        codes, has_rest = jnp.arange(len(self.priors))[None], jnp.not_equal(self.normal, NONE)
        is_own, is_free = codes == active, (active == NONE) | (active == self.normal)
        over_rest = leads.over_rest + self.thresholds.bias[:, None]
        # The likeliest event need only lead rest to begin, in case its kind is in doubt.
        is_first = is_free & has_rest & (leads.over_rival >= 0)
        event = jnp.where(is_first, over_rest, jnp.minimum(over_rest, leads.over_rival))
        # Far outside the training range, nothing shows that an event is over.
        event = jnp.where(leads.extreme & ~is_free, jnp.maximum(event, 0), event)
        anomaly = ANOMALY_GAIN * (leads.over_rest - self.thresholds.anomaly[:, None])
        anomaly = jnp.where((cusum.evidence >= _ANOMALY_EVIDENCE) & ~is_own, _LARGEST_LEAD, anomaly)
        anomaly = jnp.where(is_own | (is_free & ~leads.is_named), anomaly, -_LARGEST_LEAD)
        lead = jnp.clip(
            jnp.where(codes == self.normal, anomaly, event), -_LARGEST_LEAD, _LARGEST_LEAD
        )
        return jnp.where(leads.valid, lead - jnp.where(is_own, 0, leads.penalty), 0) / self.window

    def _add(self, cusum: Cusum, leads: _Leads) -> Cusum:
        codes, active = jnp.arange(len(self.priors))[None], cusum.active[:, None]
        is_own, resting = codes == active, codes == self.normal
        for_anomaly = _ANOMALY_EVIDENCE + _TIME_TO_NAME * _LARGEST_LEAD * (len(self.priors) > 1)
        threshold = jnp.where(resting, for_anomaly, self.thresholds.evidence[:, None])
        full, gain = jnp.maximum(threshold, OFF_EVIDENCE), self._gain(cusum, leads)
        evidence = cusum.evidence + gain
        surplus = jnp.maximum(evidence - jnp.maximum(cusum.evidence, full), 0)
        evidence = jnp.clip(evidence - (1 - _SAVED) * surplus, 0, full + self.off_delay * is_own)

        # Where events are set apart by rest, renaming one takes as much as ending it.
        is_held = (active != NONE) & (active != self.normal) & (self.normal != NONE)
        to_end = jnp.maximum(jnp.where(is_own, evidence, 0).max(axis=1, keepdims=True), full)
        is_ready = (evidence >= jnp.where(is_held, to_end, threshold)) & ~is_own
        raised = jnp.where(is_ready, codes, NONE).max(axis=1, keepdims=True)
        lasts = jnp.where((evidence > 0) & is_own, codes, NONE).max(axis=1)
        first = jnp.where(resting, _ANOMALY_EVIDENCE, full)
        evidence = jnp.where(raised == NONE, evidence, jnp.where(codes == raised, first, 0))
        return Cusum(evidence, jnp.where(raised[:, 0] == NONE, lasts, raised[:, 0]))


def discounted_logits(proba: Any, priors: Any) -> Any:
    """Log probabilities (rows, classes), with a part of the classes' priors taken out."""
    xp = namespace(proba, priors)
    return xp.log(proba + _LEAST_PROBA) - _PRIOR_DISCOUNT * xp.log(priors)[None]


def event_score(scores: Scores, normal: int, anomaly_weight: float) -> Any:
    """(rows,): the log odds of any event against rest, plus a multiple of the anomaly score."""
    xp, is_rest = namespace(scores.proba), np.arange(scores.proba.shape[1])[None] == normal
    if is_rest.all():
        return scores.anomaly
    rest, events = (xp.where(chosen, scores.proba, 0).sum(axis=1) for chosen in (is_rest, ~is_rest))
    odds = xp.log(events + _LEAST_PROBA) - xp.log(rest + _LEAST_PROBA)
    return odds + anomaly_weight * scores.anomaly


def _block(chunk: Scores, start: int) -> Scores:
    """What the trigger reads of some samples, padded with others that are not valid."""

    def cut(array: np.ndarray) -> np.ndarray:
        block = np.zeros((_BLOCK, *array.shape[1:]), array.dtype)
        block[: len(array) - start] = array[start : start + _BLOCK]
        return block

    return jax.tree.map(cut, Scores(*chunk[:3]))


@jax.jit
def _replay(trigger: Trigger, cusum: Cusum, block: Scores) -> tuple[Cusum, Array]:
    def add(cusum: Cusum, leads: _Leads) -> tuple[Cusum, Array]:
        cusum = trigger._add(cusum, _Leads(*(part[None] for part in leads)))
        return cusum, cusum.active

    return lax.scan(add, cusum, trigger._leads(block))
