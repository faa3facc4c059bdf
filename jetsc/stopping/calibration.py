"""Temperature scaling with a temperature that varies smoothly with the number of samples seen.

The inverse temperature is a prior guess times a factor, whose logarithm is piecewise linear over
the checkpoints. Its values at the knots are fitted to held-out logits by log loss under a Gaussian
prior, which keeps a few perfectly separated series from making the model certain.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int
from numpy.typing import ArrayLike

from jetsc.ops.minimise import map_estimate
from jetsc.series.namespace import AnyArray, namespace
from jetsc.series.scores import HeldOut
from jetsc.series.times import period
from jetsc.training.padding import round_up

KNOTS = 10
CASES_PER_SERIES = 8.0  # A series' prefixes are correlated, so together they count as this many.
MEAN_SPREAD = 0.5  # The prior standard deviation of the mean log factor.
STEP_SPREAD = 0.4  # The prior standard deviation of its change from one knot to the next.
LOG_FACTOR_LIMITS = (-7.0, 3.0)
FIT_VALUES = 1_000_000  # The most logits to fit to. Larger sets are subsampled.
ROUND_CLASSES = (8, 16, 64)  # The number of classes is padded up to these sizes.
APPLY_VALUES = 250_000  # Logits that are calibrated at once, few enough to stay in the CPU's cache.


class Calibration(NamedTuple):
    """The map from logits to probabilities, `softmax(s * logits + max(1 - s, 0) * log_priors)`.

    The inverse temperature `s` depends on the time. As it falls towards 0, the model's evidence is
    discounted and the probabilities tend to the class priors.

    Attributes:
        times: `(times,)` the checkpoints, as numbers of samples seen.
        inverse_temperature: `(times,)` the value of `s` from each checkpoint until the next.
        log_priors: `(classes,)` the logarithm of each class's fraction of the training series.
    """

    times: Int[AnyArray, " times"]
    inverse_temperature: Float[AnyArray, " times"]
    log_priors: Float[AnyArray, " classes"]

    def apply(
        self, logits: Float[AnyArray, "*batch classes"], time: Int[AnyArray, "..."] | int
    ) -> Float[AnyArray, "*batch classes"]:
        """Convert logits to calibrated probabilities.

        Args:
            logits: `(..., classes)`, in NumPy or JAX.
            time: The number of samples seen, which must broadcast to `(...)`.

        Returns:
            `(..., classes)` float32 probabilities.
        """
        xp = namespace(logits, time)
        inverse_temperature = xp.asarray(self.inverse_temperature)[period(self.times, time)]
        scaled = _scaled(xp.asarray(logits, np.float32), inverse_temperature, self.log_priors)
        odds = xp.exp(scaled - scaled.max(axis=-1, keepdims=True))
        return odds / odds.sum(axis=-1, keepdims=True)


def fit_calibration(
    held: HeldOut, priors: ArrayLike, guess: Float[np.ndarray, "..."] | float = 1.0
) -> tuple[Calibration, HeldOut]:
    """Fit a time-varying temperature to held-out logits.

    Args:
        held: A model's logits `(cases, times, classes)` on held-out series.
        priors: `(classes,)` each class's fraction of the training series.
        guess: The inverse temperature to expect before any evidence, as one number or as one for
            each checkpoint of `held.coarse()`.

    Returns:
        calibration: The fitted map.
        calibrated: `held`, with probabilities in place of its logits.

    Raises:
        ValueError: The logits are not finite, which means that training diverged.
    """
    if not np.isfinite(held.scores).all():
        raise ValueError("training diverged: the model's held-out scores are not finite")
    log_priors = np.log(np.asarray(priors)).astype(np.float32)
    coarse = held.coarse()
    inverse_temperature = np.full(len(coarse.times), guess)
    if len(np.unique(held.codes)) > 1:  # With only one class, the loss would just reward certainty.
        inverse_temperature = _fit_inverse_temperature(coarse, log_priors, inverse_temperature)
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
    """The maximum a posteriori inverse temperature (times,) at each checkpoint."""
    checkpoints = len(held.times)
    knots = min(KNOTS, checkpoints)
    position = np.linspace(0, knots - 1, checkpoints)
    basis = np.maximum(1 - np.abs(position[:, None] - np.arange(knots)), 0)  # (times, knots)
    steps = np.diff(np.eye(knots), axis=0)
    precision = steps.T @ steps / STEP_SPREAD**2 + 1 / (knots * MEAN_SPREAD) ** 2

    series, when, weight = _sample_prefixes(held)
    logits = held.scores[series, when]
    truth = weight * np.eye(len(log_priors))[held.codes[series]]
    logits = logits - logits.max(axis=1, keepdims=True)
    # Pad with classes of zero probability, so that different data sets share one compiled program.
    padding = (0, 0), (0, round_up(len(log_priors), ROUND_CLASSES) - len(log_priors))
    truth, priors = (np.pad(a, padding) for a in (truth, np.broadcast_to(log_priors, logits.shape)))
    rows = np.pad(logits, padding, constant_values=-1e12), truth, priors, basis[when], guess[when]
    return guess * np.exp(basis @ map_estimate(_log_loss, rows, precision, LOG_FACTOR_LIMITS))


def _sample_prefixes(held: HeldOut) -> tuple[np.ndarray, np.ndarray, float]:
    """The series and checkpoint index of each prefix to fit to, and the weight of one prefix."""
    series, when = np.nonzero(held.times <= np.maximum(held.lengths, 1)[:, None])
    total = CASES_PER_SERIES * len(series) / len(held.times) * held.effective_fraction()
    limit = FIT_VALUES // max(held.scores.shape[2], KNOTS)
    if len(series) > limit:
        kept = np.random.default_rng(0).choice(len(series), limit, replace=False)
        series, when = series[kept], when[kept]
    return series, when, total / len(series)


def _log_loss(
    at_knots: Array, logits: Array, truth: Array, log_priors: Array, basis: Array, guess: Array
) -> Array:
    """The total log loss under the log factors `at_knots`. `truth` holds weighted one-hot rows."""
    scaled = _scaled(logits, guess * jnp.exp(basis @ at_knots), log_priors)
    return -(truth * jax.nn.log_softmax(scaled)).sum()


def _scaled(logits: AnyArray, inverse_temperature: AnyArray, log_priors: AnyArray) -> AnyArray:
    xp = namespace(logits, inverse_temperature)
    inverse_temperature = xp.broadcast_to(inverse_temperature, logits.shape[:-1])[..., None]
    discount = xp.where(inverse_temperature < 1, 1 - inverse_temperature, 0)
    return inverse_temperature * logits + discount * xp.broadcast_to(log_priors, logits.shape)
