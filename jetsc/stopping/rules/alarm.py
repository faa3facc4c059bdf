"""A one-sided rule: speak early for one class only, within a budget of false alarms."""

import math
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import expit, logit

from jetsc.series.groups import effective_cases
from jetsc.series.labels import label_codes
from jetsc.series.scores import Fresh, HeldOut
from jetsc.stopping.bounds import LEVELS, groups_needed, lowest_safe_level
from jetsc.stopping.policy import Policy, Rule

_CONVINCING = math.log(
    9
)  # In log odds over the class's prior. Less needs no alarm if none is lost.
_CERTAIN = 0.99  # The threshold when held-out series are too few to set one.


@dataclass(frozen=True, eq=False)
class AlarmThreshold(Policy):
    """Stop once the class `code` has the probability `threshold`; else answer the best other."""

    code: int
    threshold: float

    def step(self, memory: Any, proba: Array, time: Array) -> tuple[Any, Array, Array]:
        raised = proba[self.code] >= np.float32(self.threshold)
        return memory, jnp.where(raised, self.code, proba.at[self.code].set(-1).argmax()), raised


@dataclass(frozen=True)
class Alarm(Rule):
    """Answer `label` as soon as it shows, and otherwise watch each series to its end.

    Attributes:
        false_alarms: The share of other series that may raise the alarm.
        delta: Under `Classifier.certify`, the chance that the share is in fact larger.
    """

    label: Any
    false_alarms: float = 0.05
    delta: float = 0.1

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_chance("false_alarms")
        self._require_chance("delta")

    def watched_class(self, classes: np.ndarray) -> int:
        return int(label_codes(classes, [self.label], 1)[0])

    def fit(self, held: HeldOut) -> AlarmThreshold:
        """A conformal quantile of the highest probability that each other series reaches."""
        code = self.watched_class(held.classes)
        peaks = held.scores[..., code].max(axis=1)
        quiet = held.codes != code
        cases = effective_cases(peaks[quiet], held.groups[quiet])
        share = (1 - self.false_alarms) * (1 + 1 / cases) if cases else math.inf
        if share <= 1:
            level = np.quantile(peaks[quiet], share, method="inverted_cdf")
        else:
            level = peaks[quiet].max(initial=_CERTAIN)
        threshold = max(np.nextafter(np.float32(level), np.float32(2)), _free_level(held, code))
        basis = f"for at most {self.false_alarms:.3g} of other series"
        if share > 1:
            basis = f"{cases:.0f} other series cannot show {self.false_alarms:.3g} false alarms"
        return self._policy(code, threshold, basis)

    def certify(self, fresh: Fresh, held: HeldOut) -> AlarmThreshold:
        code = self.watched_class(held.classes)
        quiet = fresh.codes != code
        peaks = np.concatenate([chunk.proba[..., code].max(axis=1) for chunk in fresh.chunks])
        raised = peaks[quiet, None] >= LEVELS.astype(np.float32)
        promise = f"at most {self.false_alarms:g} false alarms with probability {1 - self.delta:g}"
        level = None
        if quiet.any():
            level = lowest_safe_level(raised, fresh.groups[quiet], self.false_alarms, self.delta)
        if level is None:
            needed = groups_needed(self.false_alarms, self.delta)
            raise ValueError(
                f"no threshold keeps {promise} on these {quiet.sum()} series of other classes: "
                f"that needs at least {needed} independent ones, or a larger budget"
            )
        basis = f"{promise}, certified on {quiet.sum()} other series"
        return self._policy(code, max(level, _free_level(held, code)), basis)

    def _policy(self, code: int, threshold: float, basis: str) -> AlarmThreshold:
        summary = f"raise an alarm once {self.label!r} has probability {threshold:.4g}: {basis}"
        return AlarmThreshold(code, float(threshold), summary=summary)


def _free_level(held: HeldOut, code: int) -> float:
    """A threshold that loses no held-out case, so that a budget is not spent for nothing."""
    peaks = held.scores[held.codes == code][..., code].max(axis=1)
    convincing = expit(logit(held.priors[code]) + _CONVINCING)
    return float(min(convincing, peaks.min() / 2 if len(peaks) else 0))
