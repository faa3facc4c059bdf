"""A one-sided rule, which stops early for one class only and limits the false alarm rate."""

import math
from dataclasses import dataclass, replace

import jax.numpy as jnp
import numpy as np
import scipy
from jax import Array
from jaxtyping import Float, PyTree

from jetsc.series.groups import effective_cases
from jetsc.series.labels import label_codes
from jetsc.series.namespace import AnyArray, namespace
from jetsc.series.scores import Fresh, HeldOut
from jetsc.stopping.bounds import CANDIDATES, groups_needed, lowest_safe_threshold
from jetsc.stopping.policy import Policy, Rule

# The threshold has a floor, so that clearly separated classes do not use up the false alarm budget.
# It is the lower of two probabilities: the one at nine times the label's prior odds, and half of
# the lowest peak signal among held-out series with the label.
_FLOOR_LOG_ODDS, _FLOOR_PEAK_FRACTION = math.log(9), 0.5
_CAUTIONS = (0.0, 1.0, 2.0, 4.0)  # The candidates for `AlarmThreshold.caution`.
_MIN_POSITIVES = 20  # With fewer held-out series that have the label, the caution is 0.
_LATENESS_PENALTY = 0.1  # In choosing the caution, an alarm at the horizon is worth this much less.
_ROUNDING = 1e-6  # A relative margin for the rounding of a signal in float32.
_FALLBACK_THRESHOLD = 0.99  # The lowest threshold if there are too few series for a quantile.


@dataclass(frozen=True, eq=False)
class AlarmThreshold(Policy):
    """`Alarm`'s policy: stop once one class's signal reaches a threshold.

    The signal is the class's probability, with its log odds lowered by a penalty that falls
    linearly to 0 at the horizon. That saves some of the false alarm budget for later, when more is
    known. Until the alarm is raised, the answer is the most probable other class.

    Attributes:
        code: The index of the class to raise an alarm for.
        threshold: The signal that raises it.
        caution: The penalty at time 0. Like `threshold`, it is kept as an array, so that a new
            value needs no recompilation.
        horizon: The time at which the penalty reaches 0.
    """

    code: int
    threshold: Float[np.ndarray, ""]
    caution: Float[np.ndarray, ""]
    horizon: int

    def signal(
        self, proba: Float[AnyArray, "*batch classes"], time: AnyArray | int
    ) -> Float[AnyArray, "*batch"]:
        """The penalised probability of the class after `time` samples, which is broadcast."""
        probability = proba[..., self.code]
        odds_factor = namespace(proba, time).exp(self.caution * (1 - time / self.horizon))
        return probability / (probability + (1 - probability) * odds_factor)

    def may_stop(self, fault_codes: AnyArray) -> AnyArray:
        """Allow unfamiliar series too, since an event larger than any in training makes one."""
        return fault_codes >= 0

    def step(
        self, memory: PyTree, proba: AnyArray, time: AnyArray | int
    ) -> tuple[PyTree, Array, Array]:
        raised = self.signal(proba, time) >= self.threshold
        return memory, jnp.where(raised, self.code, proba.at[self.code].set(-1).argmax()), raised


@dataclass(frozen=True)
class Alarm(Rule):
    """Answer one label as early as possible, within a limit on the false alarm rate.

    A series that raises no alarm runs to its end, and is then given the most probable other class.
    Unlike other rules, it may stop on a series that is marked unfamiliar.

    The threshold on the label's probability is a conformal quantile of the peak probability of
    held-out series of the other classes, so the limit holds on average. It is raised further where
    the classes are clearly separated. With 20 or more held-out series of the label, it may start
    higher and fall with time, if that detects more of them. With too few other series for the
    quantile, it is at least 0.99.

    `Classifier.certify` instead sets the threshold on unseen series by Learn-then-Test, as for a
    `Guarantee`, so that the limit holds with probability `1 - delta`.

    Attributes:
        label: The class to raise an alarm for.
        false_alarms: The fraction of series of other classes that may raise the alarm.
        delta: Under `Classifier.certify`, the probability that the true fraction is larger.
    """

    label: str | int | float | np.generic
    false_alarms: float = 0.05
    delta: float = 0.1

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_probability("false_alarms")
        self._require_probability("delta")

    def watched_class(self, classes: np.ndarray) -> int:
        """Return the index of `label` in `classes`, or raise `ValueError` if it is not there."""
        return int(label_codes(classes, [self.label], 1)[0])

    def fit(self, held: HeldOut) -> AlarmThreshold:
        """Fit a threshold to `held` that keeps to `false_alarms` on average."""
        policy = self._fit_threshold(held)
        basis = f"for at most {self.false_alarms:.3g} of other series"
        negatives = np.sum(held.codes != policy.code)
        if (negatives + 1) * self.false_alarms < 1:
            basis = f"{negatives} other series cannot show {self.false_alarms:.3g} false alarms"
        return self._finish(policy, float(policy.threshold), held, basis)

    def certify(self, fresh: Fresh, held: HeldOut) -> AlarmThreshold:
        """Set the threshold on `fresh` series, or raise `ValueError` if none can be certified."""
        policy, peaks = self._fit_threshold(held), []
        for chunk in fresh.chunks:
            signal = policy.signal(chunk.proba, np.arange(1, chunk.proba.shape[1] + 1))
            peaks.append(np.where(chunk.observed, signal, 0).max(axis=1) * (1 + _ROUNDING))
        negative, threshold = fresh.codes != policy.code, None
        if negative.any():
            raised = np.concatenate(peaks)[negative, None] >= CANDIDATES
            groups = fresh.groups[negative]
            threshold = lowest_safe_threshold(raised, groups, self.false_alarms, self.delta)
        promise = f"at most {self.false_alarms:g} false alarms with probability {1 - self.delta:g}"
        if threshold is None:
            needed = groups_needed(self.false_alarms, self.delta)
            raise ValueError(
                f"no threshold keeps {promise} on these {negative.sum()} series of other classes: "
                f"that needs at least {needed} independent ones, or a larger budget"
            )
        basis = f"{promise}, certified on {negative.sum()} others"
        return self._finish(policy, threshold, held, basis)

    def _fit_threshold(self, held: HeldOut) -> AlarmThreshold:
        """Find each caution's conformal threshold, and keep the pair that detects the most."""
        code = self.watched_class(held.classes)
        positive, detections = held.codes == code, {}
        for caution in _CAUTIONS if positive.sum() >= _MIN_POSITIVES else _CAUTIONS[:1]:
            policy = AlarmThreshold(code, np.array(np.inf), np.array(caution), held.horizon)
            signal = _held_out_signal(policy, held)
            peaks = signal[~positive].max(axis=1)
            threshold = self._conformal_threshold(peaks, held.groups[~positive])
            raised = signal[positive] >= threshold
            lateness = held.times[raised.argmax(axis=1)] / held.horizon
            detected = np.sum(raised.any(axis=1) * (1 - _LATENESS_PENALTY * lateness))
            detections[replace(policy, threshold=np.array(threshold))] = detected
        return max(detections, key=detections.__getitem__)

    def _conformal_threshold(self, peaks: np.ndarray, groups: np.ndarray) -> float:
        """A threshold just above the conformal quantile of negative series' peak signals."""
        cases = effective_cases(peaks, groups)
        quantile = (1 - self.false_alarms) * (1 + 1 / cases) if cases else math.inf
        if quantile > 1:
            return float(peaks.max(initial=_FALLBACK_THRESHOLD)) * (1 + _ROUNDING)
        return float(np.quantile(peaks, quantile, method="inverted_cdf")) * (1 + _ROUNDING)

    def _finish(
        self, policy: AlarmThreshold, threshold: float, held: HeldOut, basis: str
    ) -> AlarmThreshold:
        """Raise `threshold` to its floor, and describe the policy. `basis` ends the description."""
        peaks = _held_out_signal(policy, held)[held.codes == policy.code].max(axis=1)
        prior_log_odds = scipy.special.logit(held.priors[policy.code])
        from_prior = scipy.special.expit(prior_log_odds + _FLOOR_LOG_ODDS)
        threshold = max(threshold, min(from_prior, _FLOOR_PEAK_FRACTION * min(peaks, default=0)))
        first = scipy.special.expit(scipy.special.logit(min(threshold, 1)) + policy.caution)
        shown = f"{first:.3g}, easing to {threshold:.3g}" if policy.caution else f"{threshold:.3g}"
        summary = f"raise an alarm once {self.label!r} has probability {shown}: {basis}"
        return replace(policy, threshold=np.array(threshold, float), summary=summary)


def _held_out_signal(policy: AlarmThreshold, held: HeldOut) -> np.ndarray:
    """(cases, times): the signal just before each next checkpoint, where the penalty is least."""
    ends = np.minimum(np.append(held.times[1:] - 1, held.horizon), held.lengths[:, None])
    return policy.signal(held.scores, ends)
