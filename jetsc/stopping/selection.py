"""A falling threshold or a look-ahead, chosen by cross-validation."""

import math
from collections.abc import Callable

import numpy as np

from jetsc.series.scores import HeldOut
from jetsc.stopping.lookahead import lookahead_thresholds
from jetsc.stopping.replay import Objective, Outcome, Replay, make_replay, rule_folds, sample
from jetsc.stopping.search import describe_line, falling_thresholds
from jetsc.stopping.thresholds import Thresholds

LOOKAHEAD_SERIES = 150  # fewer cannot show that the look-ahead is better
LOOKAHEAD_PROOF = 2.0  # the standard errors by which it must win


def select_thresholds(
    held: HeldOut, objective: Objective, costs: np.ndarray | None = None
) -> Thresholds:
    """A falling threshold, or the look-ahead where cross-validation shows that to be better."""
    replay = objective.accrue(make_replay(sample(held.coarse()), costs))
    rival_weight = float(held.rival_weight) if costs is None else 0.0

    def simple(part: Replay) -> Thresholds:
        line = falling_thresholds(part, part.steady_loss(), objective, rival_weight)
        summary = describe_line(line)
        return Thresholds(part.times, line[:, None], rival_weight, costs, summary=summary)

    if replay.evidence < LOOKAHEAD_SERIES:
        return simple(replay)
    plain = _cross_validate(simple, replay)
    delay = objective.delay_at(plain.loss.mean(), plain.earliness.mean())

    def lookahead(part: Replay) -> Thresholds:
        summary = "stop when looking ahead predicts no gain from waiting"
        table = lookahead_thresholds(part, part.steady_loss(), delay)
        return Thresholds(part.times, table, costs=costs, summary=summary)

    ahead = _cross_validate(lookahead, replay)
    difference = plain.loss - ahead.loss + delay * (plain.earliness - ahead.earliness)
    noise = difference.std() / math.sqrt(replay.evidence)
    is_better = objective.of(plain) - objective.of(ahead) > LOOKAHEAD_PROOF * noise
    return lookahead(replay) if is_better else simple(replay)


def _cross_validate(fit: Callable[[Replay], Thresholds], replay: Replay) -> Outcome:
    """The result of stopping each series by a policy that was fitted without it."""
    stop = np.zeros(replay.cases, int)
    for train, held_back in rule_folds(replay.groups):
        stop[held_back] = fit(replay.take(train)).stop_index(replay.take(held_back))
    at = np.arange(replay.cases), stop
    return Outcome(replay.steady_loss()[at], replay.earliness[at])
