"""Inference on batches of series: preprocessing, the network, calibration, and then stopping.

`prefix_proba` and `decide` are pure JAX functions, which users can transform. The other functions
run the same stages on NumPy batches of any size, in blocks of fixed shape, so that memory is
bounded and a new batch size compiles nothing. `jetsc.streaming` runs them a sample at a time.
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
from jaxtyping import Bool, Float, Int
from numpy.typing import ArrayLike

from jetsc.ops.blocks import join, take
from jetsc.ops.memory import working_floats
from jetsc.series.namespace import as_floats, namespace
from jetsc.series.scores import Scored
from jetsc.stopping.calibration import Calibration
from jetsc.stopping.policy import Policy, Stop, UntraceableError, first_stop
from jetsc.training.network import Variables, prefix_logits
from jetsc.training.scoring import Scorer, scorer_for

_MIN_SCORING_CASES = 64  # This many series fill one of the preprocessor's compiled blocks.
# `decide_on_host` takes many series at once, so that the undecided ones still fill the network's
# batches after the others have been dropped.
_MAX_DECIDING_CASES = 2048
_WORTH_COMPILING = 2**19  # With fewer samples in all, a reduction is quicker to run in NumPy.


@struct.dataclass
class Pipeline:
    """The stages from a raw sample to class probabilities, as one JAX pytree.

    Attributes:
        network: A classifier's `Network`, or a monitor's network.
        variables: The network's Flax variables.
        preprocessor: A classifier's `Preprocessor`, or a monitor's `SensorCheck`. Both scale the
            samples and detect faulty sensors.
        calibration: The temperature scaling of the logits.
        priors: (classes,) the probabilities to give before any sample is observed.
    """

    network: Any = struct.field(pytree_node=False)
    variables: Variables
    preprocessor: Any
    calibration: Calibration
    priors: Float[np.ndarray, " classes"]


class _Prefixes(NamedTuple):
    """The network's inputs, and the results at every prefix, for the samples scored so far."""

    scaled: Float[Array | np.ndarray, "cases channels time"]
    proba: Float[Array | np.ndarray, "cases time classes"]
    observed: Bool[Array | np.ndarray, "cases time"]  # False where every channel is missing.
    fault_codes: Int[Array | np.ndarray, "cases time"]


def prefix_proba(pipeline: Pipeline, x: ArrayLike) -> Float[Array, "cases time classes"]:
    """The probabilities of every prefix of raw series, (cases, time) or (cases, channels, time)."""
    batch = _with_channels(pipeline, x)
    proba = jnp.asarray(_score_in_jax(pipeline, batch).proba)
    # Past the horizon, the last row is repeated.
    return proba[:, np.minimum(np.arange(batch.shape[-1]), proba.shape[1] - 1)]


def decide(pipeline: Pipeline, policy: Policy, x: ArrayLike) -> Stop:
    """The decision of `policy` on raw series, (cases, time) or (cases, channels, time)."""
    batch = _with_channels(pipeline, x)
    ends = jnp.minimum(pipeline.preprocessor.scaler.lengths(batch), pipeline.network.shape.horizon)
    _, proba, observed, fault_codes = _score_in_jax(pipeline, batch)
    return first_stop(policy, proba, observed, fault_codes, ends)


def score_chunks(pipeline: Pipeline, batch: np.ndarray) -> Iterator[Scored]:
    """Yield `prefix_proba` up to the horizon as NumPy arrays, a few series at a time."""
    scorer = scorer_for(pipeline.network, pipeline.variables)
    for rows in _blocks(pipeline, scorer, len(batch), max(scorer.cases, _MIN_SCORING_CASES)):
        series = batch[rows]
        prefixes, _ = _score_segment(
            pipeline, scorer, series[..., : pipeline.network.shape.horizon]
        )
        lengths = pipeline.preprocessor.scaler.lengths(series)
        proba, observed, fault_codes = map(np.asarray, prefixes[1:])
        yield Scored(rows, proba, observed, lengths, fault_codes)


def reduce_chunks(
    pipeline: Pipeline, batch: np.ndarray, reduce: Callable[..., Any], by_series: Any, shared: Any
) -> Any:
    """Apply `reduce(chunk, by_series, shared)` to each of `score_chunks`, and join the results.

    `by_series` is a pytree of arrays (cases, ...), of which each call gets the chunk's rows.
    `shared` is passed whole. For a large batch, `reduce` is compiled and runs on the device, so the
    probabilities are never copied to the host.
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
    blocks = list(_blocks(pipeline, scorer, len(batch), max(scorer.cases, _MIN_SCORING_CASES)))
    fixed, parts = jax.device_put((pipeline.calibration, pipeline.priors, shared)), []
    for block in blocks:
        # The last block is filled up with repeated rows, so that it needs no new compilation.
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
    """Calibrate a chunk and `reduce` it. Its `proba` field holds logits from `Scorer.pieces`."""
    cases, time = chunk.observed.shape
    logits = jnp.concatenate([piece[:, :time, : len(priors)] for piece in chunk.proba])[:cases]
    proba = _probabilities(calibration, logits, chunk.observed, 0, priors[None, None])
    return reduce(chunk._replace(proba=proba), by_series, shared)


def decide_on_host(pipeline: Pipeline, policy: Policy, batch: np.ndarray) -> Stop:
    """`decide` for a NumPy batch, which skips most of the work after each series' decision.

    The series are scored in segments that end at the times `scorer.pauses`. After each segment, the
    series that have been decided are dropped.
    """
    scorer = scorer_for(pipeline.network, pipeline.variables, len(batch))
    parts = []
    for rows in _blocks(pipeline, scorer, len(batch), _MAX_DECIDING_CASES):
        series = batch[rows]
        ends = np.minimum(
            pipeline.preprocessor.scaler.lengths(series), pipeline.network.shape.horizon
        )
        waiting, past, start = np.arange(len(series)), None, 0
        for pause in np.unique(np.minimum(scorer.pauses, max(ends.max(), 1))):
            past = _score_segment(pipeline, scorer, series[waiting, :, start:pause], past)
            _, proba, observed, fault_codes = past[0]
            stop = first_stop(policy, proba, observed, fault_codes, ends[waiting])
            continues = stop.forced & (ends[waiting] > pause)
            parts.append(take((rows.start + waiting, stop), ~continues))
            if not continues.any():
                break
            waiting, past, start = waiting[continues], take(past, continues), pause
    positions, stop = join(parts)
    return take(stop, positions.argsort())


def _blocks(pipeline: Pipeline, scorer: Scorer, cases: int, max_cases: int) -> Iterator[slice]:
    """Split the series into blocks that fit in memory, in multiples of the scorer's batch size."""
    channels, horizon, classes = pipeline.network.shape
    size = int(
        np.clip(working_floats(scorer.device) // (horizon * max(classes, channels)), 1, max_cases)
    )
    size = size // scorer.cases * scorer.cases or size
    return (slice(start, min(start + size, cases)) for start in range(0, cases, size))


def _score_in_jax(pipeline: Pipeline, x: Array | np.ndarray) -> _Prefixes:
    """Score raw series (cases, channels, time) up to the horizon, in code that JAX can trace."""
    network, variables = pipeline.network, jax.tree.map(jnp.asarray, pipeline.variables)
    scaled, observed, fault_codes, _ = pipeline.preprocessor.take(
        x[..., : network.shape.horizon], on_host=False
    )
    padded = jnp.pad(scaled, ((0, 0), (0, 0), (0, network.shape.horizon - scaled.shape[-1])))
    logits = prefix_logits(network, variables, padded)[:, : scaled.shape[-1]]
    proba = _probabilities(pipeline.calibration, logits, observed, 0, pipeline.priors[None, None])
    return _Prefixes(scaled, proba, observed, fault_codes)


def _score_segment(
    pipeline: Pipeline, scorer: Scorer, x: np.ndarray, past: tuple[_Prefixes, Any] | None = None
) -> tuple[_Prefixes, Any]:
    """Score the next raw samples `x` (cases, channels, time) of some series on the host.

    Returns the results from the start of the series, and the state of the preprocessor and scorer.
    Pass that pair as `past` to continue with later samples.
    """
    earlier, (preprocessor_state, scorer_state) = past or (None, (None, None))
    scaled, observed, fault_codes, preprocessor_state = pipeline.preprocessor.take(
        x, on_host=True, state=preprocessor_state
    )
    start, last_proba = 0, pipeline.priors[None, None]
    if earlier:
        start, last_proba = earlier.proba.shape[1], np.asarray(earlier.proba)[:, -1:]
        scaled = np.concatenate([earlier.scaled, scaled], axis=-1)
    logits, scorer_state = scorer.score(scaled, start, scorer_state)
    proba = _probabilities(pipeline.calibration, logits, observed, start, last_proba)
    results = proba, observed, fault_codes
    if earlier:
        results = join([earlier[1:], results], axis=1)
    return _Prefixes(scaled, *results), (preprocessor_state, scorer_state)


def _probabilities(
    calibration: Calibration, logits: Any, observed: Any, start: int, last_proba: Any
) -> Any:
    """Calibrate the logits (cases, time, classes) that follow the first `start` samples.

    An unobserved sample repeats the probabilities of the latest observed one, or `last_proba` if
    there is none in this segment. The arrays may be NumPy's or JAX's.
    """
    xp, times = namespace(logits), np.arange(1, observed.shape[1] + 1, dtype=np.int32)
    proba = calibration.apply(logits, start + times)
    if xp is np and observed.all():
        return proba
    last_observed = xp.maximum.accumulate(observed * times[None], axis=1)
    latest = proba[xp.arange(len(proba))[:, None], xp.maximum(last_observed - 1, 0)]
    return xp.where(last_observed[..., None] > 0, latest, last_proba)


def _with_channels(pipeline: Pipeline, x: ArrayLike) -> Array | np.ndarray:
    batch = as_floats(x)
    batch = batch[:, None] if batch.ndim == 2 else batch
    wanted = "x must be (cases, channels, time)"
    channels = pipeline.network.shape.channels
    chex.assert_shape(
        batch, (None, channels, None), custom_message=wanted, exception_type=ValueError
    )
    return batch
