"""Grid searches over thresholds with one or two parameters: a start, and a fall over time.

On a few series, the best point of a grid is mostly luck. So the searches return a posterior mean:
the average of the grid, weighted by a prior and by the exponential of minus the held-out cost. That
is the prior's guess with no data, and nearly the best point with plenty.
"""

import numpy as np
import scipy

from jetsc.stopping.replay import Objective, Replay, first_reaching

EVIDENCE = 5.0  # The log weight that a candidate loses for each held-out error.
# The prior assumes that seeing this further fraction of a series resolves an uncertain answer.
RESOLVING_FRACTION = 0.25
TYPICAL_OUTCOME = (0.2, 0.2)  # The error and earliness at which the prior linearises the objective.
PRIOR_RISK_LIMITS = (1e-5, 0.9)  # Bounds on the probability of error at which the prior stops.
_MIN_RISK = 1e-9  # Probabilities are kept this far from 0 and 1, so that log odds are finite.

# The grid for a threshold in log odds: its value at time 0, and how far it falls by the horizon.
# Each prior is Gaussian, and a SPREAD is its standard deviation.
STARTS, THRESHOLD_SPREAD = np.arange(-4, 14.01, 0.25), 2.5
FALLS, FALL_MEAN, FALL_SPREAD = np.array([0.0, 1, 2, 4, 6, 9, 13, 18]), 3.0, 4.0

# The same for a threshold on the margin.
MARGIN_STARTS, MARGIN_MEAN, MARGIN_SPREAD = np.linspace(0, 2, 81), 0.5, 0.3
MARGIN_FALLS = np.array([0.0, 0.25, 0.5, 1, 1.5, 2, 3])


def falling_thresholds(
    replay: Replay, loss: np.ndarray, objective: Objective, rival_weight: float
) -> np.ndarray:
    """Fit thresholds (times,) whose log odds fall linearly in the square root of time.

    `loss` (cases, times) is the loss of stopping each series at each checkpoint. The thresholds
    apply to the score `confidence - rival_weight * runner_up`.
    """
    score = _log_odds(replay.confidence - rival_weight * replay.runner_up, rival_weight)
    root_time = np.sqrt(replay.progress)
    # The prior is on the fall, and on the threshold at RESOLVING_FRACTION of the horizon.
    partway = STARTS - FALLS[:, None] * np.sqrt(RESOLVING_FRACTION)
    log_prior = _log_gaussian(partway, _prior_threshold(objective), THRESHOLD_SPREAD)
    log_prior += _log_gaussian(FALLS[:, None], FALL_MEAN, FALL_SPREAD)
    log_likelihood = [
        _log_likelihood(replay, loss, objective, score + fall * root_time, STARTS) for fall in FALLS
    ]
    start, fall = _posterior_mean(log_prior + log_likelihood, STARTS, FALLS)
    return falling_line(replay, start, fall, rival_weight)


def falling_line(replay: Replay, start: float, fall: float, rival_weight: float) -> np.ndarray:
    """The thresholds (times,) whose log odds are `start - fall * sqrt(time / horizon)`."""
    unit_threshold = scipy.special.expit(start - fall * np.sqrt(replay.progress))
    return unit_threshold * (1 + rival_weight) - rival_weight


def describe_line(line: np.ndarray) -> str:
    """Summarise falling thresholds (times,) for `Policy.describe`."""
    if line[0] <= 0:
        return "stop at the first sample: on held-out series, waiting did not pay"
    return (
        f"stop once the answer's score reaches {line[0]:.3g}, easing with time to "
        f"{max(line[-1], 0):.3g} (1 is certainty)"
    )


def best_constant(replay: Replay) -> float:
    """Fit one confidence threshold for the harmonic mean."""
    objective, score = Objective(), _log_odds(replay.confidence, 0.0)
    log_prior = _log_gaussian(STARTS, _prior_threshold(objective), THRESHOLD_SPREAD)
    log_likelihood = _log_likelihood(replay, replay.smoothed_loss(), objective, score, STARTS)
    weight = scipy.special.softmax(log_prior + log_likelihood)
    return float(scipy.special.expit(weight @ STARTS))


def margin_line(replay: Replay) -> tuple[float, float]:
    """Fit the margins to require at time 0 and at the horizon, for the harmonic mean."""
    partway = MARGIN_STARTS - MARGIN_FALLS[:, None] * RESOLVING_FRACTION
    log_prior = _log_gaussian(partway, MARGIN_MEAN, MARGIN_SPREAD)
    loss = replay.smoothed_loss()
    scores = (replay.margin + fall * replay.progress for fall in MARGIN_FALLS)
    log_likelihood = [_log_likelihood(replay, loss, Objective(), s, MARGIN_STARTS) for s in scores]
    start, fall = _posterior_mean(log_prior + log_likelihood, MARGIN_STARTS, MARGIN_FALLS)
    return start, start - fall


def best_time(replay: Replay) -> int:
    """The fixed stopping time with the best harmonic mean, or the horizon if there is no data."""
    if not replay.cases:
        return int(replay.times[-1])
    cost = Objective().cost(replay.smoothed_loss().mean(axis=0), replay.earliness.mean(axis=0))
    return int(replay.times[cost.argmin()])


def _log_likelihood(
    replay: Replay, loss: np.ndarray, objective: Objective, score: np.ndarray, starts: np.ndarray
) -> np.ndarray:
    """The data's log weight for stopping once `score` (cases, times) reaches each of `starts`."""
    if not replay.cases:
        return np.zeros(len(starts))
    stops = first_reaching(np.where(replay.ended, np.inf, score), starts)
    loss, earliness = (
        np.take_along_axis(part, stops, axis=1).mean(axis=0) for part in (loss, replay.earliness)
    )
    return -EVIDENCE * replay.effective_cases * objective.cost(loss, earliness)


def _posterior_mean(
    log_weight: np.ndarray, starts: np.ndarray, falls: np.ndarray
) -> tuple[float, float]:
    """The mean start and the mean fall under `log_weight` (falls, starts)."""
    weight = scipy.special.softmax(log_weight)
    return float(weight.sum(axis=0) @ starts), float(weight.sum(axis=1) @ falls)


def _prior_threshold(objective: Objective) -> float:
    """The log odds at which the risk of an error equals the cost of waiting to resolve it."""
    now, resolved = RESOLVING_FRACTION, 2 * RESOLVING_FRACTION
    wait = objective.delay_fraction(resolved) - objective.delay_fraction(now)
    risk = np.clip(wait * objective.marginal_delay(*TYPICAL_OUTCOME), *PRIOR_RISK_LIMITS)
    return -scipy.special.logit(risk)


def _log_odds(score: np.ndarray, rival_weight: float) -> np.ndarray:
    """Map a score, which runs from `-rival_weight` to 1, onto the whole real line."""
    unit_score = (score + rival_weight) / (1 + rival_weight)
    return scipy.special.logit(np.clip(unit_score, _MIN_RISK, 1 - _MIN_RISK))


def _log_gaussian(values: np.ndarray, mean: float, spread: float) -> np.ndarray:
    return -(((values - mean) / spread) ** 2) / 2
