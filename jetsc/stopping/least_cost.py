"""Fitting the thresholds of `MinCost` and `Balanced`, which minimise error cost plus delay cost."""

import numpy as np

from jetsc.series.scores import HeldOut
from jetsc.stopping.lookahead import lookahead_thresholds
from jetsc.stopping.replay import Objective, Replay, make_replay, subsample
from jetsc.stopping.search import describe_line, falling_thresholds
from jetsc.stopping.thresholds import Thresholds

OBSERVED_SERIES = 300  # With this many series, observed and expected losses get equal weight.


def least_cost(held: HeldOut, objective: Objective, costs: np.ndarray | None = None) -> Thresholds:
    """Fit `MinCost`'s policy. `costs` is indexed [true class, answer], and None is the 0-1 loss."""
    held = subsample(held.coarse())
    replay = objective.linearise(make_replay(held, costs))
    errors = 1 - np.eye(replay.classes) if costs is None else costs
    rival_weight = float(held.rival_weight) if costs is None else 0.0
    table = fit_thresholds(replay, estimated_loss(held, replay, errors), objective, rival_weight)
    # Waiting can save no more than the answer's expected cost, which is at most 1 - score. So it
    # never pays once the wait for the next checkpoint costs more than that.
    assert objective.delay is not None
    wait = objective.delay * np.diff(objective.delay_fraction(replay.progress), append=1.0)
    table = np.minimum(table, 1 - wait[:, None])
    return Thresholds(replay.times, table, rival_weight, costs, summary=describe_table(table))


def estimated_loss(held: HeldOut, replay: Replay, costs: np.ndarray) -> np.ndarray:
    """The loss (cases, times) of each answer: a weighted mean of its observed and expected cost.

    The observed cost is unbiased but noisy, so the expected cost gets most of the weight when there
    are few series. The expectation is over the mean of the current and the final probabilities. The
    final ones show what waiting would reveal, without labels, so a few lucky early answers cannot
    make waiting look useless.
    """
    proba = (held.scores + held.scores[:, -1:]) / 2
    expected = np.take_along_axis(proba @ costs.astype(proba.dtype), replay.answer[..., None], 2)
    observed = costs[held.codes[:, None], replay.answer]
    weight = observed_weight(replay)
    return weight * observed + (1 - weight) * expected[..., 0]


def fit_thresholds(
    replay: Replay, loss: np.ndarray, objective: Objective, rival_weight: float
) -> np.ndarray:
    """Fit thresholds (times, classes), given the `loss` (cases, times) of every possible stop.

    They are a weighted mean of two fits. A falling threshold has only two parameters, and so a low
    variance. Backward induction has some for each checkpoint and class, so its weight grows with
    the number of series.
    """
    line = falling_thresholds(replay, loss, objective, rival_weight)[:, None]
    if not replay.cases:
        return line
    assert objective.delay is not None
    lookahead = np.minimum(lookahead_thresholds(replay, loss, objective.delay, rival_weight), 1)
    weight = observed_weight(replay) ** 2
    return (1 - weight) * line + weight * lookahead


def describe_table(table: np.ndarray) -> str:
    """Summarise thresholds (times, classes) by the highest in each row. The last row is unused."""
    return describe_line(table[: max(len(table) - 1, 1)].max(axis=1))


def observed_weight(replay: Replay) -> float:
    """The weight of observed against expected losses, which grows from 0 to 1 with the data."""
    return replay.effective_cases / (replay.effective_cases + OBSERVED_SERIES)
