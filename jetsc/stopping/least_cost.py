"""The thresholds that minimise a cost of errors and waiting, for `MinCost` and `Balanced`."""

import numpy as np

from jetsc.series.scores import HeldOut
from jetsc.stopping.lookahead import lookahead_thresholds
from jetsc.stopping.replay import Objective, Replay, make_replay, sample
from jetsc.stopping.search import describe_line, falling_thresholds
from jetsc.stopping.thresholds import Thresholds

OBSERVED_SERIES = 300  # With this many, observed and expected losses weigh the same.


def least_cost(held: HeldOut, objective: Objective, costs: np.ndarray | None = None) -> Thresholds:
    """The thresholds for errors that cost 1, or as `costs` (K, K) [true class, answer] say."""
    held = sample(held.coarse())
    replay = objective.accrue(make_replay(held, costs))
    errors = 1 - np.eye(replay.classes) if costs is None else costs
    rival_weight = float(held.rival_weight) if costs is None else 0.0
    table = fit_thresholds(replay, estimated_loss(held, replay, errors), objective, rival_weight)
    return Thresholds(replay.times, table, rival_weight, costs, summary=describe_table(table))


def estimated_loss(held: HeldOut, replay: Replay, costs: np.ndarray) -> np.ndarray:
    """(N, P): each answer's observed loss, blended with its expected loss under `costs` (K, K).

    Observed loss is unbiased but noisy, so the expected loss leads where series are few. That is
    taken under the mean of the present and the final probabilities. The final ones show what
    waiting would reveal, and need no labels, so a few lucky series cannot make it look useless.
    """
    proba = (held.scores + held.scores[:, -1:]) / 2
    expected = np.take_along_axis(proba @ costs.astype(proba.dtype), replay.answer[..., None], 2)
    observed = costs[held.codes[:, None], replay.answer]
    return trust(replay) * observed + (1 - trust(replay)) * expected[..., 0]


def fit_thresholds(
    replay: Replay, loss: np.ndarray, objective: Objective, rival_weight: float
) -> np.ndarray:
    """Thresholds (P, K) for the `loss` (N, P) of stopping each series at each time.

    They are a weighted mean of a falling line, which has two parameters, and of a look-ahead, which
    has some for each time and class. The look-ahead's weight grows with the evidence.
    """
    line = falling_thresholds(replay, loss, objective, rival_weight)[:, None]
    if not replay.cases:
        return line
    assert objective.delay is not None
    ahead = np.minimum(lookahead_thresholds(replay, loss, objective.delay, rival_weight), 1)
    weight = trust(replay) ** 2
    return (1 - weight) * line + weight * ahead


def describe_table(table: np.ndarray) -> str:
    """Thresholds (P, K) in words: each time's highest, but for the horizon's, which is unused."""
    return describe_line(table[: max(len(table) - 1, 1)].max(axis=1))


def trust(replay: Replay) -> float:
    """The weight of observed losses against expected ones."""
    return replay.evidence / (replay.evidence + OBSERVED_SERIES)
