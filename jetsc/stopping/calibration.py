"""Temperature scaling that varies smoothly with time and is shrunk towards a guess."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import minimize

from jetsc.series.scores import HeldOut, period

KNOTS = 10
LOOKS = 8.0  # prefixes of one series are correlated: together they count as this many cases
LEVEL_SPREAD = 0.5  # prior standard deviation of the mean log sharpness
STEP_SPREAD = 0.4  # the same for its change from one knot to the next
LOG_SHARPNESS_LIMITS = (-7.0, 3.0)
FIT_VALUES = 1_000_000  # logits that the fit reads; larger sets are sampled
APPLY_VALUES = 250_000  # logits calibrated at once, to stay in the processor's cache


class Calibration(NamedTuple):
    """`softmax(s * logits + max(1 - s, 0) * log_priors)`, with a sharpness s for each period.

    As the model's evidence is discounted, the output tends to the class priors.
    """

    times: np.ndarray  # (P,) the start of each period
    sharpness: np.ndarray  # (P,) 1 / temperature
    log_priors: np.ndarray  # (K,)

    def apply(self, logits: ArrayLike, time: ArrayLike) -> np.ndarray:
        """Logits (..., K) after `time` (...) samples -> float32 probabilities (..., K)."""
        sharpness = self.sharpness[period(self.times, time)][..., None]
        scaled = sharpness * np.asarray(logits, np.float32)
        scaled += np.maximum(1 - sharpness, 0) * self.log_priors
        scaled -= scaled.max(axis=-1, keepdims=True)
        np.exp(scaled, out=scaled)
        scaled /= scaled.sum(axis=-1, keepdims=True)
        return scaled


def fit_calibration(
    held: HeldOut, priors: ArrayLike, guess: np.ndarray | float = 1.0
) -> tuple[Calibration, HeldOut]:
    """Fit to held-out logits and class `priors` (K,); also return `held` as probabilities.

    `guess` is the sharpness, for all periods or for each, that is expected before any evidence.
    """
    if not np.isfinite(held.scores).all():
        raise ValueError("training diverged: the model's held-out scores are not finite")
    log_priors = np.log(np.maximum(np.asarray(priors), 1e-12)).astype(np.float32)
    guess = np.full(len(held.times), guess)
    sharpness = _fit_sharpness(held, log_priors, guess) if len(held.codes) else guess
    calibration = Calibration(np.asarray(held.times), sharpness.astype(np.float32), log_priors)

    seen = np.minimum(held.times, held.lengths[:, None])
    proba = np.empty(held.scores.shape, np.float32)
    step = max(APPLY_VALUES // (len(held.times) * len(log_priors)), 1)
    for start in range(0, len(proba), step):
        rows = slice(start, start + step)
        proba[rows] = calibration.apply(held.scores[rows], seen[rows])
    return calibration, held._replace(scores=proba)


def _fit_sharpness(held: HeldOut, log_priors: np.ndarray, guess: np.ndarray) -> np.ndarray:
    """The most probable sharpness (P,): `guess` times a factor, log-linear between knots."""
    periods = len(held.times)
    knots = min(KNOTS, periods)
    position = np.linspace(0, knots - 1, periods)
    basis = np.maximum(1 - np.abs(position[:, None] - np.arange(knots)), 0)  # (P, knots)
    steps = np.diff(np.eye(knots), axis=0)
    precision = steps.T @ steps / STEP_SPREAD**2 + 1 / (knots * LEVEL_SPREAD) ** 2

    series, when, weight = _sample_prefixes(held)
    logits = np.ascontiguousarray(held.scores[series, when].T, np.float32)  # (K, prefixes)
    logits -= logits.max(axis=0)
    codes = held.codes[series]

    def objective(at_knots: np.ndarray) -> tuple[float, np.ndarray]:
        sharpness = guess * np.exp(basis @ at_knots)
        loss, slope = _log_loss(sharpness[when].astype(np.float32), logits, codes, log_priors)
        gradient = basis.T @ (np.bincount(when, slope, periods) * sharpness)
        pull = precision @ at_knots
        return weight * loss + at_knots @ pull / 2, weight * gradient + pull

    bounds = [LOG_SHARPNESS_LIMITS] * knots
    options = {"maxfun": 40, "ftol": 1e-6}
    best = minimize(objective, np.zeros(knots), jac=True, bounds=bounds, options=options)
    return guess * np.exp(basis @ best.x)


def _sample_prefixes(held: HeldOut) -> tuple[np.ndarray, np.ndarray, float]:
    """The series and period of each prefix to fit to, and the weight that each carries."""
    series, when = np.nonzero(held.times <= np.maximum(held.lengths, 1)[:, None])
    total = LOOKS * len(series) / len(held.times)
    limit = FIT_VALUES // max(held.scores.shape[2], 10)
    if len(series) > limit:
        kept = np.random.default_rng(0).choice(len(series), limit, replace=False)
        series, when = series[kept], when[kept]
    return series, when, total / len(series)


def _log_loss(
    sharpness: np.ndarray, logits: np.ndarray, codes: np.ndarray, log_priors: np.ndarray
) -> tuple[float, np.ndarray]:
    """The summed log loss of `logits` (K, n), and its derivative in each `sharpness` (n,)."""
    truth = codes, np.arange(len(codes))
    direction = logits - (sharpness < 1) * log_priors[:, None]
    scaled = sharpness * direction + (sharpness < 1) * log_priors[:, None]
    odds = np.exp(scaled)
    total = odds.sum(axis=0)
    loss = np.sum(np.log(total) - scaled[truth], dtype=np.float64)
    return float(loss), np.einsum("kn,kn->n", odds, direction) / total - direction[truth]
