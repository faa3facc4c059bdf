"""Fitting small families of thresholds: a level, and the rate at which it falls with time.

The best member on a few series is mostly luck. So each search returns the average member, weighted
by a prior and by held-out cost: a safe guess with no data, and nearly the best member with plenty.
"""

import numpy as np
import scipy

from jetsc.stopping.replay import Objective, Replay, first_reaching

EVIDENCE = 5.0  # the log weight that a member loses for each held-out error
RESOLVING_SHARE = 0.25  # a prior guess at how much more of a series settles a doubt
USUAL_OUTCOME = (0.2, 0.2)  # the error and earliness at which the prior prices waiting
SAFE_RISKS = (1e-5, 0.9)  # the limits of the risk that the prior accepts
_CERTAIN = 1e-9  # a risk below this counts as this

# Candidates in log odds, and the standard deviations of their priors.
LEVELS, LEVEL_SPREAD = np.arange(-4, 14.01, 0.25), 2.5
FALLS, USUAL_FALL, FALL_SPREAD = np.array([0.0, 1, 2, 4, 6, 9, 13, 18]), 3.0, 4.0

MARGINS, USUAL_MARGIN, MARGIN_SPREAD = np.linspace(0, 2, 81), 0.5, 0.3
MARGIN_FALLS = np.array([0.0, 0.25, 0.5, 1, 1.5, 2, 3])


def falling_thresholds(
    replay: Replay, loss: np.ndarray, objective: Objective, rival_weight: float
) -> np.ndarray:
    """Thresholds (P,) whose log odds fall with the square root of time.

    `loss` (N, P) is that of stopping each series at each time.
    """
    signal = _log_odds(replay.confidence - rival_weight * replay.rival, rival_weight)
    pace = np.sqrt(replay.progress)
    midway = LEVELS - FALLS[:, None] * np.sqrt(RESOLVING_SHARE)
    log_prior = _bell(midway, _safe_level(objective), LEVEL_SPREAD)
    log_prior += _bell(FALLS[:, None], USUAL_FALL, FALL_SPREAD)
    evidence = [_evidence(replay, loss, objective, signal + fall * pace, LEVELS) for fall in FALLS]
    level, fall = _average_line(log_prior + evidence, LEVELS, FALLS)
    return falling_line(replay, level, fall, rival_weight)


def falling_line(replay: Replay, level: float, fall: float, rival_weight: float) -> np.ndarray:
    """One member (P,) of that family."""
    return (
        scipy.special.expit(level - fall * np.sqrt(replay.progress)) * (1 + rival_weight)
        - rival_weight
    )


def describe_line(line: np.ndarray) -> str:
    """Falling thresholds (P,) in words."""
    if line[0] <= 0:
        return "stop at the first sample: on held-out series, waiting did not pay"
    return (
        f"stop once the answer's score reaches {line[0]:.3g}, easing with time to "
        f"{max(line[-1], 0):.3g} (1 is certainty)"
    )


def best_constant(replay: Replay) -> float:
    """One confidence threshold, for the best harmonic mean."""
    evidence = _evidence(
        replay, replay.steady_loss(), Objective(), _log_odds(replay.confidence, 0), LEVELS
    )
    weight = scipy.special.softmax(_bell(LEVELS, _safe_level(Objective()), LEVEL_SPREAD) + evidence)
    return float(scipy.special.expit(weight @ LEVELS))


def margin_line(replay: Replay) -> tuple[float, float]:
    """The margin to require at time 0 and at the horizon, for the best harmonic mean."""
    midway = MARGINS - MARGIN_FALLS[:, None] * RESOLVING_SHARE
    evidence = [
        _evidence(
            replay,
            replay.steady_loss(),
            Objective(),
            replay.margin + fall * replay.progress,
            MARGINS,
        )
        for fall in MARGIN_FALLS
    ]
    log_prior = _bell(midway, USUAL_MARGIN, MARGIN_SPREAD)
    level, fall = _average_line(log_prior + evidence, MARGINS, MARGIN_FALLS)
    return level, level - fall


def best_time(replay: Replay) -> int:
    """The fixed time with the best harmonic mean; the horizon if there are no series."""
    if not replay.cases:
        return int(replay.times[-1])
    cost = Objective().cost(replay.steady_loss().mean(axis=0), replay.earliness.mean(axis=0))
    return int(replay.times[cost.argmin()])


def _evidence(
    replay: Replay, loss: np.ndarray, objective: Objective, signal: np.ndarray, levels: np.ndarray
) -> np.ndarray:
    """The log weight (G,) of stopping once `signal` (N, P) reaches each of `levels` (G,)."""
    if not replay.cases:
        return np.zeros(len(levels))
    stops = first_reaching(np.where(replay.ended, np.inf, signal), levels)
    loss, earliness = (
        np.take_along_axis(part, stops, axis=1).mean(axis=0) for part in (loss, replay.earliness)
    )
    return -EVIDENCE * replay.evidence * objective.cost(loss, earliness)


def _average_line(
    log_weight: np.ndarray, levels: np.ndarray, falls: np.ndarray
) -> tuple[float, float]:
    weight = scipy.special.softmax(log_weight)  # (falls, levels)
    return float(weight.sum(axis=0) @ levels), float(weight.sum(axis=1) @ falls)


def _safe_level(objective: Objective) -> float:
    """The log odds at which the risk equals the cost of the wait that would remove it."""
    wait = objective.accrued(2 * RESOLVING_SHARE) - objective.accrued(RESOLVING_SHARE)
    return -scipy.special.logit(np.clip(wait * objective.delay_at(*USUAL_OUTCOME), *SAFE_RISKS))


def _log_odds(signal: np.ndarray, rival_weight: float) -> np.ndarray:
    """A signal, whose range is -`rival_weight` to 1, on the whole real line."""
    return scipy.special.logit(
        np.clip((signal + rival_weight) / (1 + rival_weight), _CERTAIN, 1 - _CERTAIN)
    )


def _bell(values: np.ndarray, centre: float, spread: float) -> np.ndarray:
    return -(((values - centre) / spread) ** 2) / 2
