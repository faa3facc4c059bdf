"""A classifier as pure JAX functions: from raw series to probabilities, and to a decision.

There are three stages: preprocessor, network and calibration. Batches on the host run the same three,
a stretch of time at a time, in programs that all data share. Streams run them a sample at a time.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array

from jetsc.ops.blocks import join, take
from jetsc.ops.memory import working_floats
from jetsc.series.namespace import as_floats, namespace
from jetsc.series.scores import Scored
from jetsc.stopping.calibration import Calibration
from jetsc.stopping.policy import Policy, Stop, UntraceableError, first_stop
from jetsc.training.network import Variables, prefix_logits
from jetsc.training.scoring import Scorer, scorer_for

_FEWEST_SCORED = 64  # Series at once, which fill one of the preprocessor's blocks.
_MOST_DECIDING = 2048  # Series at once. The more, the fuller the chunks of those that go on.
_WORTH_COMPILING = 2**19  # Samples.


@struct.dataclass
class Pipeline:
    """All that stands between a raw sample and a probability, as a JAX tree."""

    network: Any = struct.field(pytree_node=False)  # a `Network`, or a monitor's
    variables: Variables
    preprocessor: Any  # an `Preprocessor`, or a monitor's `SensorCheck`
    calibration: Calibration
    priors: Any  # (classes,): the answer before any sample


class _Heard(NamedTuple):
    """Some series up to a time. Every array has the cases first."""

    scaled: Any  # (cases, channels, time)
    proba: Any  # (cases, time, classes)
    observed: Any  # (cases, time)
    fault_codes: Any


def prefix_proba(pipeline: Pipeline, x: Any) -> Array:
    """Probabilities (cases, time, classes) of raw series (cases, [channels,] time)."""
    x = _with_channels(pipeline, x)
    proba = _hear(pipeline, x).proba
    return proba[:, np.minimum(np.arange(x.shape[-1]), proba.shape[1] - 1)]


def decide(pipeline: Pipeline, policy: Policy, x: Any) -> Stop:
    """Each raw series' decision under `policy`."""
    x = _with_channels(pipeline, x)
    ends = jnp.minimum(pipeline.preprocessor.scaler.lengths(x), pipeline.network.shape.horizon)
    return first_stop(policy, *_hear(pipeline, x)[1:], ends)  # type: ignore[call-arg]


def score_chunks(pipeline: Pipeline, batch: np.ndarray) -> Iterator[Scored]:
    """`prefix_proba` up to the horizon on the host, a few series at a time, compiling once."""
    scorer = scorer_for(pipeline.network, pipeline.variables)
    for rows in _blocks(pipeline, scorer, len(batch), max(scorer.cases, _FEWEST_SCORED)):
        series = batch[rows]
        heard, _ = _hear_more(pipeline, scorer, series[..., : pipeline.network.shape.horizon])
        lengths = pipeline.preprocessor.scaler.lengths(series)
        yield Scored(rows, heard.proba, heard.observed, lengths, heard.fault_codes)


def reduce_chunks(
    pipeline: Pipeline, batch: np.ndarray, reduce: Callable[..., Any], by_series: Any, shared: Any
) -> Any:
    """`reduce(chunk, by_series, shared)` of each of `score_chunks`, joined along the series.

    `by_series` is a tree of arrays (cases, ...). For a large batch, `reduce` is compiled and runs
    on the device, so the probabilities never come to the host.
    """
    if len(batch) * min(batch.shape[-1], pipeline.network.shape.horizon) >= _WORTH_COMPILING:
        with suppress(UntraceableError):  # A policy written with NumPy runs on the host.
            return _reduce_on_device(pipeline, batch, reduce, by_series, shared)
    chunks = score_chunks(pipeline, batch)
    return join([reduce(chunk, take(by_series, chunk.rows), shared) for chunk in chunks])


def _reduce_on_device(
    pipeline: Pipeline, batch: np.ndarray, reduce: Callable[..., Any], by_series: Any, shared: Any
) -> Any:
    horizon = pipeline.network.shape.horizon
    scorer = scorer_for(pipeline.network, pipeline.variables)
    blocks = list(_blocks(pipeline, scorer, len(batch), max(scorer.cases, _FEWEST_SCORED)))
    fixed, parts = jax.device_put((pipeline.calibration, pipeline.priors, shared)), []
    for block in blocks:
        # The last block repeats rows, so that all have one shape.
        rows = np.resize(np.arange(block.start, block.stop), blocks[0].stop)
        series = batch[rows]
        scaled, observed, fault_codes, _ = pipeline.preprocessor.take(
            series[..., :horizon], on_host=True
        )
        lengths = pipeline.preprocessor.scaler.lengths(series)
        chunk = Scored(None, scorer.pieces(scaled), observed, lengths, fault_codes)  # type: ignore[arg-type]
        parts.append(_reduce_logits(reduce, chunk, take(by_series, rows), *fixed))
        jax.block_until_ready(parts[-2:-1])  # The host stays one block ahead of the device.
    return take(join(parts), slice(len(batch)))


@partial(jax.jit, static_argnums=0)
def _reduce_logits(
    reduce: Callable[..., Any],
    chunk: Scored,
    by_series: Any,
    calibration: Calibration,
    priors: Array,
    shared: Any,
) -> Any:
    """`reduce`, for a chunk that holds a scorer's `pieces` in place of its probabilities."""
    cases, time = chunk.observed.shape
    logits = jnp.concatenate([piece[:, :time, : len(priors)] for piece in chunk.proba])[:cases]
    proba = _probabilities(calibration, logits, chunk.observed, 0, priors[None, None])
    return reduce(chunk._replace(proba=proba), by_series, shared)


def decide_on_host(pipeline: Pipeline, policy: Policy, batch: np.ndarray) -> Stop:
    """`decide` for NumPy series. At each of the scorer's pauses, those that have answered leave."""
    scorer = scorer_for(pipeline.network, pipeline.variables, len(batch))
    parts = []
    for rows in _blocks(pipeline, scorer, len(batch), _MOST_DECIDING):
        series = batch[rows]
        ends = np.minimum(
            pipeline.preprocessor.scaler.lengths(series), pipeline.network.shape.horizon
        )
        waiting, past, start = np.arange(len(series)), None, 0
        for pause in np.unique(np.minimum(scorer.pauses, max(ends.max(), 1))):
            past = _hear_more(pipeline, scorer, series[waiting, :, start:pause], past)
            stop = first_stop(policy, *past[0][1:], ends[waiting])  # type: ignore[call-arg]
            goes_on = stop.forced & (ends[waiting] > pause)
            parts.append(take((rows.start + waiting, stop), ~goes_on))
            if not goes_on.any():
                break
            waiting, past, start = waiting[goes_on], take(past, goes_on), pause
    places, stop = join(parts)
    return take(stop, places.argsort())


def _blocks(pipeline: Pipeline, scorer: Scorer, cases: int, most: int) -> Iterator[slice]:
    channels, horizon, classes = pipeline.network.shape
    size = int(
        np.clip(working_floats(scorer.device) // (horizon * max(classes, channels)), 1, most)
    )
    size = size // scorer.cases * scorer.cases or size
    return (slice(start, min(start + size, cases)) for start in range(0, cases, size))


def _hear(pipeline: Pipeline, x: Any) -> _Heard:
    network, variables = pipeline.network, jax.tree.map(jnp.asarray, pipeline.variables)
    scaled, observed, fault_codes, _ = pipeline.preprocessor.take(
        x[..., : network.shape.horizon], on_host=False
    )
    padded = jnp.pad(scaled, ((0, 0), (0, 0), (0, network.shape.horizon - scaled.shape[-1])))
    logits = prefix_logits(network, variables, padded)[:, : scaled.shape[-1]]
    proba = _probabilities(pipeline.calibration, logits, observed, 0, pipeline.priors[None, None])
    return _Heard(scaled, proba, observed, fault_codes)


def _hear_more(
    pipeline: Pipeline, scorer: Scorer, x: np.ndarray, past: Any = None
) -> tuple[_Heard, Any]:
    """Series after more raw samples `x`, and their state. The pair is the next call's `past`."""
    was, (preprocessor, memory) = past or (None, (None, None))
    scaled, observed, fault_codes, preprocessor = pipeline.preprocessor.take(
        x, on_host=True, state=preprocessor
    )
    start, standing = 0, pipeline.priors[None, None]
    if was:
        start, standing = was.proba.shape[1], was.proba[:, -1:]
        scaled = np.concatenate([was.scaled, scaled], axis=-1)
    logits, memory = scorer.score(scaled, start, memory)
    new = (
        _probabilities(pipeline.calibration, logits, observed, start, standing),
        observed,
        fault_codes,
    )
    return _Heard(scaled, *(join([was[1:], new], axis=1) if was else new)), (preprocessor, memory)


def _probabilities(
    calibration: Calibration, logits: Any, observed: Any, start: int, before: Any
) -> Any:
    """For the samples after `start`. Where nothing is observed, the last probabilities stand."""
    xp, places = namespace(logits), np.arange(1, observed.shape[1] + 1, dtype=np.int32)
    proba = calibration.apply(logits, start + places)
    if xp is np and observed.all():
        return proba
    heard = xp.maximum.accumulate(observed * places[None], axis=1)
    latest = proba[xp.arange(len(proba))[:, None], xp.maximum(heard - 1, 0)]
    return xp.where(heard[..., None] > 0, latest, before)


def _with_channels(pipeline: Pipeline, x: Any) -> Any:
    x = as_floats(x)
    x = x[:, None] if x.ndim == 2 else x
    wanted = "x must be (cases, channels, time)"
    channels = pipeline.network.shape.channels
    chex.assert_shape(x, (None, channels, None), custom_message=wanted, exception_type=ValueError)
    return x
