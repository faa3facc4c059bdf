"""A classifier as pure JAX functions: from raw series to probabilities, and to a decision.

`prefix_proba` is three stages. Batches run the same three one at a time, so that the network's
program is the one that training compiled. Streams take the same steps a sample at a time.
"""

from collections.abc import Iterator
from typing import Any

import chex
import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array

from jetsc.ops.running import accumulate
from jetsc.series.arrays import series_lengths
from jetsc.series.namespace import namespace
from jetsc.series.scores import Scored
from jetsc.stopping.calibration import Calibration
from jetsc.stopping.policy import Policy, Stop, block_size, first_stop
from jetsc.training.network import Network, Variables, prefix_logits
from jetsc.training.scaling import Readings, Scaler, scale_series
from jetsc.training.scoring import logit_chunks


@struct.dataclass
class Pipeline:
    """All that stands between a raw sample and a probability, as a JAX tree."""

    network: Network = struct.field(pytree_node=False)
    variables: Variables
    scaler: Scaler
    calibration: Calibration
    priors: Any  # (classes,): the answer before any sample


def prefix_proba(pipeline: Pipeline, x: Any) -> Array:
    """Probabilities (cases, time, classes) of raw series (cases, [channels,] time)."""
    x = _with_channels(pipeline, x)
    proba, _ = _to_horizon(pipeline, x)
    return proba[:, np.minimum(np.arange(x.shape[-1]), proba.shape[1] - 1)]


def decide(pipeline: Pipeline, policy: Policy, x: Any) -> Stop:
    """Each raw series' decision under `policy`."""
    x = _with_channels(pipeline, x)
    lengths = (~jnp.isnan(x).all(axis=1) * np.arange(1, x.shape[-1] + 1)[None]).max(axis=1)
    ends = jnp.minimum(lengths, pipeline.network.shape.horizon)
    return first_stop(policy, *_to_horizon(pipeline, x), ends)


def score_chunks(pipeline: Pipeline, batch: np.ndarray) -> Iterator[Scored]:
    """`prefix_proba` up to the horizon on the host, a few series at a time, compiling once."""
    channels, horizon, classes = pipeline.network.shape
    size, variables = (
        block_size(horizon, max(classes, channels)),
        jax.device_put(pipeline.variables),
    )
    for start in range(0, len(batch), size):
        series = batch[start : start + size]
        readings = _read(pipeline, series, size)
        scaled = np.asarray(scale_series(pipeline.scaler, readings)).transpose(1, 2, 0)
        logits = np.zeros((size, horizon, classes), np.float32)
        for rows, part in logit_chunks(pipeline.network, variables, scaled[: len(series)]):
            logits[rows] = part
        observed = readings.present.any(axis=-1).T
        proba = np.asarray(_calibrated(pipeline.calibration, pipeline.priors, logits, observed))
        given, rows = np.s_[: len(series), : series.shape[-1]], slice(start, start + len(series))
        yield Scored(rows, proba[given], observed[given], series_lengths(series))


def _to_horizon(pipeline: Pipeline, x: Any) -> tuple[Array, Array]:
    """Probabilities (cases, horizon, classes), and which samples were observed (cases, horizon)."""
    readings = _read(pipeline, x, len(x))
    scaled = scale_series(pipeline.scaler, readings).transpose(1, 2, 0)
    variables, calibration = jax.tree.map(jnp.array, (pipeline.variables, pipeline.calibration))
    logits = prefix_logits(pipeline.network, variables, scaled)
    observed = readings.present.any(axis=-1).T
    return _calibrated(calibration, pipeline.priors, logits, observed), observed


def _with_channels(pipeline: Pipeline, x: Any) -> Any:
    x = namespace(x).asarray(x)
    x = x[:, None] if x.ndim == 2 else x
    wanted = "x must be (cases, channels, time)"
    channels = pipeline.network.shape.channels
    chex.assert_shape(x, (None, channels, None), custom_message=wanted, exception_type=ValueError)
    return x.astype(jnp.promote_types(x.dtype, np.float32)) if x.dtype != np.float64 else x


def _read(pipeline: Pipeline, x: Any, cases: int) -> Readings:
    """Readings (horizon, cases, channels), padded with missing ones."""
    horizon = pipeline.network.shape.horizon
    readings = pipeline.scaler.read(x[..., :horizon].transpose(2, 0, 1))
    padding = [(0, max(0, horizon - x.shape[-1])), (0, cases - len(x)), (0, 0)]
    return Readings(*(namespace(x).pad(part, padding) for part in readings))


@jax.jit
def _calibrated(calibration: Calibration, priors: Array, logits: Array, observed: Array) -> Array:
    """Probabilities (cases, time, classes). Where nothing is `observed`, the last ones stand."""
    times = jnp.arange(1, logits.shape[1] + 1, dtype=jnp.int32)
    proba = calibration.apply(logits, times)
    heard = accumulate(jnp.maximum, observed.T * times[:, None]).T
    latest = proba[jnp.arange(len(proba))[:, None], jnp.maximum(heard - 1, 0)]
    return jnp.where(heard[..., None] > 0, latest, priors[None, None])
