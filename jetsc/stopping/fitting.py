"""From a rule to its policy, and what to expect of that policy on new series."""

import math
from functools import partial
from typing import NamedTuple, get_args

import numpy as np
from scipy.special import betaincinv

from jetsc.metrics import harmonic_mean
from jetsc.series.scores import HeldOut
from jetsc.stopping.ecdire import ecdire_thresholds
from jetsc.stopping.lookahead import lookahead_thresholds
from jetsc.stopping.policy import Policy, constant_policy
from jetsc.stopping.replay import Objective, Replay, cross_validate, make_replay, outcome_at
from jetsc.stopping.rules import (
    ECDIRE,
    BestHarmonicMean,
    FixedTime,
    Guarantee,
    MarginTime,
    MinCost,
    Rule,
    Threshold,
)
from jetsc.stopping.search import best_constant, best_time, falling_thresholds, margin_line

RIVAL_WEIGHT = 1 / 3  # between confidence and margin, each of which loses on some data
LOOKAHEAD_SERIES = 150  # fewer cannot show that the look-ahead is better
LOOKAHEAD_PROOF = 2.0  # the standard errors by which it must win


class Expectation(NamedTuple):
    """What to expect on new series like the training ones. NaN if no series was held out."""

    accuracy: float
    earliness: float
    accuracy_low: float  # a 90% interval for the accuracy
    accuracy_high: float
    cases: int  # the held-out series behind these figures

    @property
    def harmonic_mean(self) -> float:
        return harmonic_mean(self.accuracy, self.earliness)


def fit_policy(rule: Rule | Policy | None, held: HeldOut) -> Policy:
    """Fit `rule` to calibrated held-out probabilities. None means `BestHarmonicMean()`."""
    classes = held.scores.shape[2]
    if isinstance(rule, Policy):
        if rule.thresholds.shape[1] not in (1, classes) or (
            rule.costs is not None and len(rule.costs) != classes
        ):
            raise ValueError(f"this policy was not fitted for a model of {classes} classes")
        return rule
    rule = BestHarmonicMean() if rule is None else rule
    check_kind(rule)
    return _given_policy(rule, int(held.times[-1])) or _fitted_policy(
        rule, make_replay(held, _costs(rule, classes)[0])
    )


def check_kind(rule: object) -> None:
    """Refuse what `fit_policy` could not use for any model."""
    if rule is not None and not isinstance(rule, (*get_args(Rule), Policy)):
        raise ValueError(f"{rule!r} is not a stopping rule; pass one such as Threshold(0.9)")
    if isinstance(rule, Guarantee):
        raise ValueError(
            "a Guarantee needs series that no fitting step has seen: "
            "use the rule that clf.certify(guarantee, x_new, y_new) returns"
        )


def expected_outcome(policy: Policy, held: HeldOut) -> Expectation:
    """Estimate a policy's accuracy and earliness from calibrated held-out probabilities.

    A fitted rule is cross-validated, so it gets no credit for the series it was tuned on, and
    Laplace's rule of succession keeps a few lucky series from promising perfection.
    """
    if not len(held.codes):
        return Expectation(math.nan, math.nan, math.nan, math.nan, 0)
    horizon = int(held.times[-1])
    if isinstance(policy.rule, Guarantee) or _given_policy(policy.rule, horizon):
        times = np.union1d(held.times, policy.times[policy.times <= horizon])
        replay = make_replay(held, policy.costs, times)
        outcome = outcome_at(replay, replay.stop_index(policy))
    else:
        replay = make_replay(held, policy.costs)
        outcome = cross_validate(partial(_fitted_policy, policy.rule), replay)
    right, cases = int(outcome.correct.sum()), replay.cases
    low, high = betaincinv(right + 1, cases - right + 1, [0.05, 0.95]).tolist()
    return Expectation((right + 1) / (cases + 2), float(outcome.earliness.mean()), low, high, cases)


def _given_policy(rule: Rule, horizon: int) -> Policy | None:
    """The policy of a rule that leaves nothing to fit, else None."""
    match rule:
        case Threshold(value=float(value)):
            return constant_policy(rule, f"stop at confidence {value:g}", value)
        case FixedTime(samples=int(samples)):
            return _fixed_time(rule, min(samples, horizon))
        case FixedTime(fraction=float(fraction)):
            # Rounded first, or 0.07 * 100 would come to 8 samples.
            return _fixed_time(rule, max(math.ceil(round(fraction * horizon, 6)), 1))
        case MarginTime(start=float(start), end=float(end)):
            return _margin_time(rule, start, end, np.arange(1, horizon + 1))
    return None


def _fitted_policy(rule: Rule, replay: Replay) -> Policy:
    match rule:
        case Threshold():
            value = best_constant(replay)
            return constant_policy(rule, f"stop at confidence {value:.4g}", value)
        case FixedTime():
            return _fixed_time(rule, best_time(replay))
        case MarginTime():
            return _margin_time(rule, *margin_line(replay), replay.times)
        case ECDIRE(accuracy=accuracy):
            summary = f"stop once a class has {accuracy:.0%} of its accuracy and a reliable margin"
            thresholds = ecdire_thresholds(replay, accuracy)
            return Policy(rule, summary, replay.times, thresholds, rival_weight=1.0)
    return _least_cost(rule, replay)


def _fixed_time(rule: Rule, samples: int) -> Policy:
    times = np.unique([1, samples])
    thresholds = np.where(times < samples, np.inf, -np.inf)[:, None]
    return Policy(rule, f"stop at sample {samples}", times, thresholds)


def _margin_time(rule: Rule, start: float, end: float, times: np.ndarray) -> Policy:
    summary = f"stop at a margin that goes from {start:.3g} to {end:.3g} at the horizon"
    thresholds = start + (end - start) * times / times[-1]
    return Policy(rule, summary, times, thresholds[:, None], rival_weight=1.0)


def _least_cost(rule: Rule, replay: Replay) -> Policy:
    """A falling threshold, or the look-ahead where cross-validation shows that to be better."""
    costs, objective = _costs(rule, replay.classes)
    rival_weight = RIVAL_WEIGHT if costs is None else 0.0

    def simple(part: Replay) -> Policy:
        line = falling_thresholds(part, objective, rival_weight)
        summary = (
            f"stop once the answer's score reaches {line[0]:.3g}, easing with time to "
            f"{max(line[-1], 0):.3g} (1 is certainty)"
            if line[0] > 0
            else "stop at the first sample: on held-out series, waiting did not pay"
        )
        return Policy(rule, summary, part.times, line[:, None], rival_weight, costs)

    if replay.cases < LOOKAHEAD_SERIES:
        return simple(replay)
    plain = cross_validate(simple, replay)
    delay = objective.delay_at(plain.loss.mean(), plain.earliness.mean())

    def lookahead(part: Replay) -> Policy:
        summary = "stop when looking ahead predicts no gain from waiting"
        return Policy(rule, summary, part.times, lookahead_thresholds(part, delay), costs=costs)

    ahead = cross_validate(lookahead, replay)
    difference = plain.loss - ahead.loss + delay * (plain.earliness - ahead.earliness)
    noise = difference.std() / math.sqrt(replay.cases)
    is_better = objective.of(plain) - objective.of(ahead) > LOOKAHEAD_PROOF * noise
    return lookahead(replay) if is_better else simple(replay)


def _costs(rule: Rule, classes: int) -> tuple[np.ndarray | None, Objective]:
    """A rule's cost matrix (None for plain errors) and objective, in units of one error."""
    if not isinstance(rule, MinCost):
        return None, Objective()
    if rule.alpha is not None:
        return None, Objective((1 - rule.alpha) / max(rule.alpha, 1e-6))
    assert rule.delay is not None
    costs = np.array(rule.costs)
    if len(costs) != classes:
        raise ValueError(f"costs has {len(costs)} rows, but the model has {classes} classes")
    # Neither step changes a decision; together they keep the least expected cost within [0, 1].
    regret = costs - costs.min(axis=1, keepdims=True)
    unit = regret.max(axis=0).min() or 1.0
    is_plain = np.array_equal(regret / unit, 1 - np.eye(classes))
    return None if is_plain else regret / unit, Objective(rule.delay / unit)
