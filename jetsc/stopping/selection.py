"""Choosing between a falling threshold and backward induction by cross-validation.

This is how `BestHarmonicMean` is fitted, and `MinCost` on a model that was saved in format 1.
"""

import math
from collections.abc import Callable

import numpy as np

from jetsc.series.scores import HeldOut
from jetsc.stopping.lookahead import lookahead_thresholds
from jetsc.stopping.replay import Objective, Replay, make_replay, rule_folds, subsample
from jetsc.stopping.search import describe_line, falling_thresholds
from jetsc.stopping.thresholds import Thresholds

LOOKAHEAD_SERIES = 150  # With fewer series, backward induction is not tried.
LOOKAHEAD_STANDARD_ERRORS = 2.0  # It must beat the falling threshold by this many.


def select_thresholds(
    held: HeldOut, objective: Objective, costs: np.ndarray | None = None
) -> Thresholds:
    """Fit a falling threshold, unless cross-validation clearly favours backward induction."""
    replay = objective.linearise(make_replay(subsample(held.coarse()), costs))
    rival_weight = float(held.rival_weight) if costs is None else 0.0

    def fit_falling(part: Replay) -> Thresholds:
        line = falling_thresholds(part, part.smoothed_loss(), objective, rival_weight)
        summary = describe_line(line)
        return Thresholds(part.times, line[:, None], rival_weight, costs, summary=summary)

    if replay.effective_cases < LOOKAHEAD_SERIES:
        return fit_falling(replay)
    loss, earliness = _cross_validate(fit_falling, replay)
    delay = objective.marginal_delay(loss.mean(), earliness.mean())

    def fit_lookahead(part: Replay) -> Thresholds:
        summary = "stop when looking ahead predicts no gain from waiting"
        table = lookahead_thresholds(part, part.smoothed_loss(), delay)
        return Thresholds(part.times, table, costs=costs, summary=summary)

    lookahead_loss, lookahead_earliness = _cross_validate(fit_lookahead, replay)
    gain = objective.cost(loss.mean(), earliness.mean())
    gain -= objective.cost(lookahead_loss.mean(), lookahead_earliness.mean())
    gain_by_series = loss - lookahead_loss + delay * (earliness - lookahead_earliness)
    standard_error = gain_by_series.std() / math.sqrt(replay.effective_cases)
    is_better = gain > LOOKAHEAD_STANDARD_ERRORS * standard_error
    return fit_lookahead(replay) if is_better else fit_falling(replay)


def _cross_validate(
    fit: Callable[[Replay], Thresholds], replay: Replay
) -> tuple[np.ndarray, np.ndarray]:
    """Each series' smoothed loss and earliness (cases,), under a policy fitted without it."""
    stop = np.zeros(replay.cases, int)
    for train, validation in rule_folds(replay.groups):
        stop[validation] = fit(replay.take(train)).stop_index(replay.take(validation))
    at = np.arange(replay.cases), stop
    return replay.smoothed_loss()[at], replay.earliness[at]
