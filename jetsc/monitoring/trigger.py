"""From scores to alarms: Page's cumulative sum (CUSUM) of each class's margin in log odds.

A class's CUSUM statistic is called its *evidence*. A margin of 1 that lasts for a window adds 1 to
it. The resting class needs no alarm, so its slot holds the CUSUM of the anomaly score: an alarm
with the resting class's code is an anomaly.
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

LEVELS = np.geomspace(0.02, 40, 48).astype(np.float32)  # The candidate thresholds on the evidence.
OFF_EVIDENCE = 1.0  # An event's alarm starts with at least this, so a flicker does not end it.
NEVER = 1e9  # A threshold that nothing reaches.

_SURPLUS_KEPT = 0.1  # An alarm keeps this fraction of its further evidence, to outlast lulls.
_MAX_MARGIN = 5.0  # Margins are clipped, so that no single sample is proof.
_ANOMALY_EVIDENCE = 0.25  # Past this, an anomaly will be raised unless the head names an event.
_TIME_TO_NAME = 0.5  # The head has this many windows to do so.
_LOSS_PENALTY = 6.0  # The log odds taken off if all recent readings were lost: gaps mimic events.
_MIN_PROBA = 1e-30
_PRIOR_DISCOUNT = 0.5  # This fraction of the log prior is removed, in favour of rare classes.
_BLOCK = 1024  # The samples in one compiled call.


class Scores(NamedTuple):
    """A monitor's scores before any threshold: for one recording (time,), or streams (cases,)."""

    proba: Any  # (..., classes)
    anomaly: Any  # the anomaly score
    health: Health
    contributions: Any = None  # (..., 2, channels) to the likeliest event, and to the anomaly score
    distances: Any = None  # (..., 2, 4) the smoothed log Mahalanobis distances


class Cusum(NamedTuple):
    evidence: Any  # (cases, classes)
    active: Any  # (cases,) the code of the alarm that is on, or NONE


class Thresholds(NamedTuple):
    """Arrays (n,): one setting of a trigger, or several that run side by side."""

    evidence: Any  # the evidence that raises a class's alarm
    bias: Any  # added to each event's log odds against rest, for a head that is seldom sure
    anomaly: Any  # the CUSUM's reference value: a higher anomaly score adds evidence


class _Margins(NamedTuple):
    """The trigger's inputs that depend on no threshold: arrays (rows, classes) or (rows, 1)."""

    over_rest: Any  # the log odds against rest, with the anomaly score in the resting class's slot
    over_rival: Any  # the log odds against the likeliest other event
    is_named: Any  # whether some event is likelier than rest, so that this is no anomaly
    valid: Any
    extreme: Any  # whether a reading is far outside its training range
    penalty: Any  # the log odds that lost readings take from each alarm that is not on


class Trigger(NamedTuple):
    """Raises an alarm when its evidence reaches a threshold, and ends it when that is back at 0."""

    thresholds: Thresholds
    priors: Any  # (classes,)
    normal: Any  # the resting class's code, or NONE
    window: Any  # the samples in which a margin of 1 gives an evidence of 1
    off_delay: Any  # the most surplus evidence that an alarm may keep

    def start(self, cases: int) -> Cusum:
        evidence = jnp.zeros((cases, len(self.priors)), jnp.float32)
        return Cusum(evidence, jnp.full(cases, NONE, jnp.int32))

    def step(self, cusum: Cusum, scores: Scores) -> Cusum:
        """Update the CUSUM with one sample of each stream."""
        return self._update(cusum, self._margins(scores))

    def replay(self, chunks: Iterable[Scores]) -> Iterator[tuple[Scores, np.ndarray]]:
        """Yield each chunk of a recording, and the alarm that is on (time, n) at each setting."""
        cusum = self.start(len(self.thresholds.evidence))
        for chunk in chunks:
            blocks = []
            for start in range(0, len(chunk.proba), _BLOCK):
                cusum, active = _replay(self, cusum, _block(chunk, start))
                blocks.append(active)
            yield chunk, np.concatenate(blocks)[: len(chunk.proba)]

    def _margins(self, scores: Scores) -> _Margins:
        codes, health = jnp.arange(len(self.priors))[None], scores.health
        resting, odds = codes == self.normal, discounted_logits(scores.proba, self.priors)

        def best(among: Array) -> Array:
            return jnp.where(among, odds, -NEVER).max(axis=1, keepdims=True)

        is_top = codes == jnp.where(resting, -NEVER, odds).argmax(axis=1)[:, None]
        top, rest = best(is_top & ~resting), best(resting)
        return _Margins(
            over_rest=jnp.where(resting, scores.anomaly[:, None], odds - rest),
            over_rival=odds - jnp.where(is_top, best(~is_top & ~resting), top),
            is_named=top > rest,
            valid=health.valid[:, None],
            extreme=health.extreme[:, None],
            penalty=_LOSS_PENALTY * health.loss[:, None],
        )

    def _increment(self, cusum: Cusum, margins: _Margins) -> Array:
        """Give the evidence (cases, classes) that a sample adds."""
        active = cusum.active[:, None]
        codes, has_rest = jnp.arange(len(self.priors))[None], jnp.not_equal(self.normal, NONE)
        is_active, no_event_on = codes == active, (active == NONE) | (active == self.normal)
        over_rest = margins.over_rest + self.thresholds.bias[:, None]
        # To begin, the likeliest event need only beat rest, as its kind may still be ambiguous.
        may_begin = no_event_on & has_rest & (margins.over_rival >= 0)
        event = jnp.where(may_begin, over_rest, jnp.minimum(over_rest, margins.over_rival))
        # Far outside the training range, nothing shows that an event is over.
        event = jnp.where(margins.extreme & ~no_event_on, jnp.maximum(event, 0), event)
        anomaly = ANOMALY_GAIN * (margins.over_rest - self.thresholds.anomaly[:, None])
        anomaly = jnp.where(
            (cusum.evidence >= _ANOMALY_EVIDENCE) & ~is_active, _MAX_MARGIN, anomaly
        )
        anomaly = jnp.where(is_active | (no_event_on & ~margins.is_named), anomaly, -_MAX_MARGIN)
        margin = jnp.clip(
            jnp.where(codes == self.normal, anomaly, event), -_MAX_MARGIN, _MAX_MARGIN
        )
        return (
            jnp.where(margins.valid, margin - jnp.where(is_active, 0, margins.penalty), 0)
            / self.window
        )

    def _update(self, cusum: Cusum, margins: _Margins) -> Cusum:
        codes, active = jnp.arange(len(self.priors))[None], cusum.active[:, None]
        is_active, resting = codes == active, codes == self.normal
        for_anomaly = _ANOMALY_EVIDENCE + _TIME_TO_NAME * _MAX_MARGIN * (len(self.priors) > 1)
        threshold = jnp.where(resting, for_anomaly, self.thresholds.evidence[:, None])
        full, increment = jnp.maximum(threshold, OFF_EVIDENCE), self._increment(cusum, margins)
        evidence = cusum.evidence + increment
        surplus = jnp.maximum(evidence - jnp.maximum(cusum.evidence, full), 0)
        evidence = jnp.clip(
            evidence - (1 - _SURPLUS_KEPT) * surplus, 0, full + self.off_delay * is_active
        )

        # With a resting class, replacing an event's alarm takes as much evidence as ending it.
        is_event_on = (active != NONE) & (active != self.normal) & (self.normal != NONE)
        to_end = jnp.maximum(jnp.where(is_active, evidence, 0).max(axis=1, keepdims=True), full)
        is_ready = (evidence >= jnp.where(is_event_on, to_end, threshold)) & ~is_active
        raised = jnp.where(is_ready, codes, NONE).max(axis=1, keepdims=True)
        lasts = jnp.where((evidence > 0) & is_active, codes, NONE).max(axis=1)
        first = jnp.where(resting, _ANOMALY_EVIDENCE, full)
        evidence = jnp.where(raised == NONE, evidence, jnp.where(codes == raised, first, 0))
        return Cusum(evidence, jnp.where(raised[:, 0] == NONE, lasts, raised[:, 0]))


def discounted_logits(proba: Any, priors: Any) -> Any:
    """Give log probabilities (rows, classes), less a part of the log priors."""
    xp = namespace(proba, priors)
    return xp.log(proba + _MIN_PROBA) - _PRIOR_DISCOUNT * xp.log(priors)[None]


def event_score(scores: Scores, normal: int, anomaly_weight: float) -> Any:
    """Give the log odds (rows,) of any event against rest, plus a weighted anomaly score."""
    xp, is_rest = namespace(scores.proba), np.arange(scores.proba.shape[1])[None] == normal
    if is_rest.all():
        return scores.anomaly
    rest, events = (xp.where(chosen, scores.proba, 0).sum(axis=1) for chosen in (is_rest, ~is_rest))
    odds = xp.log(events + _MIN_PROBA) - xp.log(rest + _MIN_PROBA)
    return odds + anomaly_weight * scores.anomaly


def _block(chunk: Scores, start: int) -> Scores:
    """Cut out the trigger's inputs for one compiled call, padded with invalid samples."""

    def cut(array: np.ndarray) -> np.ndarray:
        block = np.zeros((_BLOCK, *array.shape[1:]), array.dtype)
        block[: len(array) - start] = array[start : start + _BLOCK]
        return block

    return jax.tree.map(cut, Scores(*chunk[:3]))


@jax.jit
def _replay(trigger: Trigger, cusum: Cusum, block: Scores) -> tuple[Cusum, Array]:
    def add(cusum: Cusum, margins: _Margins) -> tuple[Cusum, Array]:
        cusum = trigger._update(cusum, _Margins(*(part[None] for part in margins)))
        return cusum, cusum.active

    return lax.scan(add, cusum, trigger._margins(block))
