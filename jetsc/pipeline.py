"""A classifier as pure JAX functions: from raw series to probabilities, and to a decision.

There are three stages: intake, network and calibration. Batches on the host run the same three,
with the network in the program that training compiled. Streams run them a sample at a time.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import chex
import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array

from jetsc.series.namespace import as_floats, namespace
from jetsc.series.scores import Scored
from jetsc.stopping.calibration import Calibration
from jetsc.stopping.policy import Policy, Stop, block_size, first_stop
from jetsc.training.intake import Intake
from jetsc.training.network import Network, Variables, prefix_logits
from jetsc.training.scoring import logit_chunks


@struct.dataclass
class Pipeline:
    """All that stands between a raw sample and a probability, as a JAX tree."""

    network: Network = struct.field(pytree_node=False)
    variables: Variables
    intake: Intake
    calibration: Calibration
    priors: Any  # (classes,): the answer before any sample


def prefix_proba(pipeline: Pipeline, x: Any) -> Array:
    """Probabilities (cases, time, classes) of raw series (cases, [channels,] time)."""
    x = _with_channels(pipeline, x)
    proba, _, _ = _score(pipeline, x, on_host=False)
    return proba[:, np.minimum(np.arange(x.shape[-1]), proba.shape[1] - 1)]


def decide(pipeline: Pipeline, policy: Policy, x: Any) -> Stop:
    """Each raw series' decision under `policy`."""
    x = _with_channels(pipeline, x)
    ends = jnp.minimum(pipeline.intake.scaler.lengths(x), pipeline.network.shape.horizon)
    return first_stop(policy, *_score(pipeline, x, on_host=False), ends)


def score_chunks(pipeline: Pipeline, batch: np.ndarray) -> Iterator[Scored]:
    """`prefix_proba` up to the horizon on the host, a few series at a time, compiling once."""
    channels, horizon, classes = pipeline.network.shape
    size = block_size(horizon, max(classes, channels))
    pipeline = replace(pipeline, variables=jax.device_put(pipeline.variables))
    for start in range(0, len(batch), size):
        series = batch[start : start + size]
        proba, observed, doubts = _score(pipeline, series, on_host=True)
        rows, lengths = slice(start, start + len(series)), pipeline.intake.scaler.lengths(series)
        yield Scored(rows, proba, observed, lengths, doubts)


def _score(pipeline: Pipeline, x: Any, *, on_host: bool) -> tuple[Any, Any, Any]:
    """Up to the horizon: probabilities (cases, time, classes), what was observed, and doubts."""
    scaled, observed, doubts = pipeline.intake.take(
        x[..., : pipeline.network.shape.horizon], on_host=on_host
    )
    run = _network_in_chunks if on_host else _network_pass
    times = np.arange(1, observed.shape[1] + 1, dtype=np.int32)
    proba = pipeline.calibration.apply(run(pipeline.network, pipeline.variables, scaled), times)
    if on_host and observed.all():
        return proba, observed, doubts
    # Where nothing is observed, the last probabilities stand.
    xp = namespace(proba)
    heard = xp.maximum.accumulate(observed * times[None], axis=1)
    latest = proba[xp.arange(len(proba))[:, None], xp.maximum(heard - 1, 0)]
    return xp.where(heard[..., None] > 0, latest, pipeline.priors[None, None]), observed, doubts


def _network_pass(network: Network, variables: Variables, x: Any) -> Array:
    padded = jnp.pad(x, ((0, 0), (0, 0), (0, network.shape.horizon - x.shape[-1])))
    return prefix_logits(network, jax.tree.map(jnp.asarray, variables), padded)[:, : x.shape[-1]]


def _network_in_chunks(network: Network, variables: Variables, x: Any) -> Any:
    return np.concatenate([logits for _, logits in logit_chunks(network, variables, x)])


def _with_channels(pipeline: Pipeline, x: Any) -> Any:
    x = as_floats(x)
    x = x[:, None] if x.ndim == 2 else x
    wanted = "x must be (cases, channels, time)"
    channels = pipeline.network.shape.channels
    chex.assert_shape(x, (None, channels, None), custom_message=wanted, exception_type=ValueError)
    return x
