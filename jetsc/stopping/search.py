"""Searches over small families of thresholds: a level, and a rate at which it falls with time."""

import numpy as np
from scipy.special import expit, logit, softmax

from .policy import first_reaching
from .replay import Objective, Replay

LOG_ODDS = np.arange(-4, 12.01, 0.25)
LOG_ODDS_FALLS = np.array([0.0, 1, 2, 4, 6, 9, 13, 18])
MARGINS = np.linspace(0, 2, 81)
MARGIN_FALLS = np.array([0.0, 0.25, 0.5, 1, 1.5, 2, 3])
RESOLVING_SHARE = 0.25  # a prior guess at how much more of a series settles a doubt


def confidence_line(replay: Replay, objective: Objective, falls: np.ndarray) -> np.ndarray:
    """Confidence thresholds (P,) whose log odds fall linearly, at one of the rates `falls`."""
    log_odds = logit(np.clip(replay.confidence, 1e-9, 1 - 1e-9))
    # With no data, stop when the risk is less than the cost of the wait that would remove it.
    safe = -logit(np.clip(RESOLVING_SHARE * objective.delay_at(0.2, 0.2), 1e-5, 0.9))
    log_prior = -(((LOG_ODDS - falls[:, None] * RESOLVING_SHARE - safe) / 2) ** 2) / 2
    level, fall = _best_line(replay, objective, log_odds, LOG_ODDS, falls, log_prior)
    return expit(level - fall * replay.progress)


def margin_line(replay: Replay) -> tuple[float, float]:
    """The margin to require at time 0 and at the horizon, for the best harmonic mean."""
    log_prior = -(((MARGINS - MARGIN_FALLS[:, None] * RESOLVING_SHARE - 0.6) / 0.4) ** 2) / 2
    level, fall = _best_line(replay, Objective(), replay.margin, MARGINS, MARGIN_FALLS, log_prior)
    return level, level - fall


def best_time(replay: Replay) -> int:
    """The fixed time with the best harmonic mean; the horizon if there are no series."""
    if not replay.cases:
        return int(replay.times[-1])
    cost = Objective().cost(replay.steady_loss().mean(axis=0), replay.earliness.mean(axis=0))
    return int(replay.times[cost.argmin()])


def _best_line(
    replay: Replay,
    objective: Objective,
    signal: np.ndarray,
    levels: np.ndarray,
    falls: np.ndarray,
    log_prior: np.ndarray,
) -> tuple[float, float]:
    """The average level and fall, each pair weighted by its prior and its held-out cost.

    The single best pair is mostly luck on few series. The average moves from the prior towards
    it as the evidence grows.
    """
    evidence = np.zeros((len(falls), len(levels)))
    if replay.cases:
        loss = replay.steady_loss()
        signal = np.where(replay.ended, np.inf, signal)
        rows = np.arange(replay.cases)[:, None]
        for index, fall in enumerate(falls):
            at = rows, first_reaching(signal + fall * replay.progress, levels)
            cost = objective.cost(loss[at].mean(axis=0), replay.earliness[at].mean(axis=0))
            evidence[index] = -4 * replay.cases * cost
    weight = softmax(log_prior + evidence)
    return float(weight.sum(axis=0) @ levels), float(weight.sum(axis=1) @ falls)
