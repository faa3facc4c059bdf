"""A one-sided rule: speak early for one class only, within a budget of false alarms."""

import math
from dataclasses import dataclass, replace
from typing import Any

import jax.numpy as jnp
import numpy as np
import scipy
from jax import Array

from jetsc.series.groups import effective_cases
from jetsc.series.labels import label_codes
from jetsc.series.namespace import namespace
from jetsc.series.scores import Fresh, HeldOut
from jetsc.stopping.bounds import LEVELS, groups_needed, lowest_safe_level
from jetsc.stopping.policy import Policy, Rule

# A budget is not spent below these odds over the class's prior, or below this share of the weakest
# held-out case's signal, whichever is lower.
_CONVINCING, _OF_THE_WEAKEST = math.log(9), 0.5
_CAUTIONS = (0.0, 1.0, 2.0, 4.0)
_FEWEST_TO_CHOOSE = 20  # Held-out cases of the class, to choose a caution by.
_LATENESS = 0.1  # The share of an alarm's worth that is gone by the horizon.
_ROUNDING = 1e-6  # Of a signal in float32.
_CERTAIN = 0.99  # The threshold when held-out series are too few to set one.


@dataclass(frozen=True, eq=False)
class AlarmThreshold(Policy):
    """Stop once the class `code` has a signal of `threshold`; else answer the best other class.

    The signal is its probability less a `caution`, in log odds, that fades by the `horizon`. That
    saves some of the false alarms for later, when more is known.
    """

    code: int
    threshold: Any  # These two are arrays of one number, so that no new value is compiled.
    caution: Any
    horizon: int

    def signal(self, proba: Any, time: Any) -> Any:
        """Probabilities (..., K) after `time` samples, which broadcasts -> (...)."""
        own = proba[..., self.code]
        against = namespace(proba, time).exp(self.caution * (1 - time / self.horizon))
        return own / (own + (1 - own) * against)

    def may_stop(self, fault_codes: Any) -> Any:
        """A fault beyond any in training makes a series unfamiliar, and must still be heard."""
        return fault_codes >= 0

    def step(self, memory: Any, proba: Array, time: Array) -> tuple[Any, Array, Array]:
        raised = self.signal(proba, time) >= self.threshold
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
        policy = self._best_shape(held)
        basis = f"for at most {self.false_alarms:.3g} of other series"
        if (quiet := np.sum(held.codes != policy.code) + 1) * self.false_alarms < 1:
            basis = f"{quiet - 1} other series cannot show {self.false_alarms:.3g} false alarms"
        return self._described(policy, policy.threshold, held, basis)

    def certify(self, fresh: Fresh, held: HeldOut) -> AlarmThreshold:
        policy, peaks = self._best_shape(held), []
        for chunk in fresh.chunks:
            signal = policy.signal(chunk.proba, np.arange(1, chunk.proba.shape[1] + 1))
            peaks.append(np.where(chunk.observed, signal, 0).max(axis=1) * (1 + _ROUNDING))
        quiet, level = fresh.codes != policy.code, None
        if quiet.any():
            raised = np.concatenate(peaks)[quiet, None] >= LEVELS
            level = lowest_safe_level(raised, fresh.groups[quiet], self.false_alarms, self.delta)
        promise = f"at most {self.false_alarms:g} false alarms with probability {1 - self.delta:g}"
        if level is None:
            needed = groups_needed(self.false_alarms, self.delta)
            raise ValueError(
                f"no threshold keeps {promise} on these {quiet.sum()} series of other classes: "
                f"that needs at least {needed} independent ones, or a larger budget"
            )
        return self._described(policy, level, held, f"{promise}, certified on {quiet.sum()} others")

    def _best_shape(self, held: HeldOut) -> AlarmThreshold:
        """The caution that finds most, with the threshold that spends the budget."""
        code = self.watched_class(held.classes)
        is_case, merits = held.codes == code, {}
        for caution in _CAUTIONS if is_case.sum() >= _FEWEST_TO_CHOOSE else _CAUTIONS[:1]:
            policy = AlarmThreshold(code, None, np.array(caution), held.horizon)
            signal = _held_out_signal(policy, held)
            threshold = self._within_budget(signal[~is_case].max(axis=1), held.groups[~is_case])
            raised = signal[is_case] >= threshold
            lateness = held.times[raised.argmax(axis=1)] / held.horizon
            merit = np.sum(raised.any(axis=1) * (1 - _LATENESS * lateness))
            merits[replace(policy, threshold=threshold)] = merit
        return max(merits, key=merits.__getitem__)

    def _within_budget(self, peaks: np.ndarray, groups: np.ndarray) -> float:
        """Just above a conformal quantile of the highest signal (n,) that other series reach."""
        cases = effective_cases(peaks, groups)
        share = (1 - self.false_alarms) * (1 + 1 / cases) if cases else math.inf
        if share > 1:
            return float(peaks.max(initial=_CERTAIN)) * (1 + _ROUNDING)
        return float(np.quantile(peaks, share, method="inverted_cdf")) * (1 + _ROUNDING)

    def _described(
        self, policy: AlarmThreshold, threshold: float, held: HeldOut, basis: str
    ) -> AlarmThreshold:
        """The threshold is raised as far as loses no held-out case, to spend no budget idly."""
        peaks = _held_out_signal(policy, held)[held.codes == policy.code].max(axis=1)
        convincing = scipy.special.expit(
            scipy.special.logit(held.priors[policy.code]) + _CONVINCING
        )
        threshold = max(threshold, min(convincing, _OF_THE_WEAKEST * min(peaks, default=0)))
        first = scipy.special.expit(scipy.special.logit(min(threshold, 1)) + policy.caution)
        level = f"{first:.3g}, easing to {threshold:.3g}" if policy.caution else f"{threshold:.3g}"
        summary = f"raise an alarm once {self.label!r} has probability {level}: {basis}"
        return replace(policy, threshold=np.array(threshold, float), summary=summary)


def _held_out_signal(policy: AlarmThreshold, held: HeldOut) -> np.ndarray:
    """(N, P): the signal at the end of each period, where it is highest."""
    ends = np.minimum(np.append(held.times[1:] - 1, held.horizon), held.lengths[:, None])
    return policy.signal(held.scores, ends)
