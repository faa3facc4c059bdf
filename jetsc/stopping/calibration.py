"""Temperature scaling that varies smoothly with time and is shrunk towards a guess."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from jetsc.ops.minimise import most_probable
from jetsc.series.namespace import namespace
from jetsc.series.scores import HeldOut
from jetsc.series.times import period
from jetsc.training.padding import round_up

KNOTS = 10
LOOKS = 8.0  # prefixes of one series are correlated: together they count as this many cases
LEVEL_SPREAD = 0.5  # prior standard deviation of the mean log inverse_temperature
STEP_SPREAD = 0.4  # the same for its change from one knot to the next
LOG_SHARPNESS_LIMITS = (-7.0, 3.0)
FIT_VALUES = 1_000_000  # logits that the fit reads; larger sets are sampled
ROUND_CLASSES = (8, 16, 64)
APPLY_VALUES = 250_000  # logits calibrated at once, to stay in the processor's cache


class Calibration(NamedTuple):
    """`softmax(s * logits + max(1 - s, 0) * log_priors)`, with a inverse_temperature s for each period.

    As the model's evidence is discounted, the output tends to the class priors.
    """

    times: np.ndarray  # (P,) the start of each period
    inverse_temperature: np.ndarray  # (P,) 1 / temperature
    log_priors: np.ndarray  # (K,)

    def apply(self, logits: Any, time: Any) -> Any:
        """Logits (..., K) after `time` (...) samples -> float32 probabilities (..., K)."""
        xp = namespace(logits, time)
        inverse_temperature = xp.asarray(self.inverse_temperature)[period(self.times, time)]
        scaled = _scaled(xp.asarray(logits, np.float32), inverse_temperature, self.log_priors)
        odds = xp.exp(scaled - scaled.max(axis=-1, keepdims=True))
        return odds / odds.sum(axis=-1, keepdims=True)


def fit_calibration(
    held: HeldOut, priors: ArrayLike, guess: np.ndarray | float = 1.0
) -> tuple[Calibration, HeldOut]:
    """Fit to held-out logits and class `priors` (K,); also return `held` as probabilities.

    `guess` is the inverse_temperature that is expected before any evidence: a number, or one for each
    period of `held.coarse()`.
    """
    if not np.isfinite(held.scores).all():
        raise ValueError("training diverged: the model's held-out scores are not finite")
    log_priors = np.log(np.asarray(priors)).astype(np.float32)
    coarse = held.coarse()
    can_tell = len(np.unique(held.codes)) > 1  # One class alone would only reward certainty.
    guess = np.full(len(coarse.times), guess)
    inverse_temperature = _fit_inverse_temperature(coarse, log_priors, guess) if can_tell else guess
    calibration = Calibration(coarse.times, inverse_temperature.astype(np.float32), log_priors)

    seen = np.minimum(held.times, held.lengths[:, None])
    proba = np.empty(held.scores.shape, np.float32)
    step = max(APPLY_VALUES // (len(held.times) * len(log_priors)), 1)
    for start in range(0, len(proba), step):
        rows = slice(start, start + step)
        proba[rows] = calibration.apply(held.scores[rows], seen[rows])
    return calibration, held._replace(scores=proba)


def _fit_inverse_temperature(
    held: HeldOut, log_priors: np.ndarray, guess: np.ndarray
) -> np.ndarray:
    """The most probable inverse_temperature (P,): `guess` times a factor, log-linear between knots."""
    periods = len(held.times)
    knots = min(KNOTS, periods)
    position = np.linspace(0, knots - 1, periods)
    basis = np.maximum(1 - np.abs(position[:, None] - np.arange(knots)), 0)  # (P, knots)
    steps = np.diff(np.eye(knots), axis=0)
    precision = steps.T @ steps / STEP_SPREAD**2 + 1 / (knots * LEVEL_SPREAD) ** 2

    series, when, weight = _sample_prefixes(held)
    logits = held.scores[series, when]
    truth = weight * np.eye(len(log_priors))[held.codes[series]]
    logits = logits - logits.max(axis=1, keepdims=True)
    # Classes that can never be answered pad these out, so that data sets share a program.
    spare = (0, 0), (0, round_up(len(log_priors), ROUND_CLASSES) - len(log_priors))
    truth, priors = (np.pad(a, spare) for a in (truth, np.broadcast_to(log_priors, logits.shape)))
    rows = np.pad(logits, spare, constant_values=-1e12), truth, priors, basis[when], guess[when]
    return guess * np.exp(basis @ most_probable(_log_loss, rows, precision, LOG_SHARPNESS_LIMITS))


def _sample_prefixes(held: HeldOut) -> tuple[np.ndarray, np.ndarray, float]:
    """The series and period of each prefix to fit to, and the weight that each carries."""
    series, when = np.nonzero(held.times <= np.maximum(held.lengths, 1)[:, None])
    total = LOOKS * len(series) / len(held.times) * held.independent_share()
    limit = FIT_VALUES // max(held.scores.shape[2], KNOTS)
    if len(series) > limit:
        kept = np.random.default_rng(0).choice(len(series), limit, replace=False)
        series, when = series[kept], when[kept]
    return series, when, total / len(series)


def _log_loss(
    at_knots: Array, logits: Array, truth: Array, log_priors: Array, basis: Array, guess: Array
) -> Array:
    """The loss of prefixes with the log factors `at_knots`, given weighted one-hot `truth`."""
    scaled = _scaled(logits, guess * jnp.exp(basis @ at_knots), log_priors)
    return -(truth * jax.nn.log_softmax(scaled)).sum()


def _scaled(logits: Any, inverse_temperature: Any, log_priors: Any) -> Any:
    xp = namespace(logits, inverse_temperature)
    inverse_temperature = xp.broadcast_to(inverse_temperature, logits.shape[:-1])[..., None]
    discount = xp.where(inverse_temperature < 1, 1 - inverse_temperature, 0)
    return inverse_temperature * logits + discount * xp.broadcast_to(log_priors, logits.shape)
