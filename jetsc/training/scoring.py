"""Running a network over any number of series with one compilation and bounded memory."""

import itertools
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from jetsc.metrics import prefix_times
from jetsc.ops.memory import working_floats
from jetsc.series.scores import HeldOut
from jetsc.series.splits import withheld_share
from jetsc.series.times import period
from jetsc.training.network import TRUE_SIZES, Examples, Network, Variables, prefix_logits
from jetsc.training.padding import pad_to, pad_variables, shared_network

_LARGEST_CHUNK, _LARGEST_CPU_CHUNK = 512, 64  # A lone series costs as much as a whole chunk.

_compiled_logits = jax.jit(prefix_logits, static_argnums=0)


def chunk_size(network: Network, device: Any = None) -> int:
    """Series to a compiled call on `device`. Like the compilation, it does not depend on data."""
    device = device or jax.local_devices()[0]
    floats = network.floats_per_sample() * network.shape.horizon
    largest = _LARGEST_CPU_CHUNK if device.platform == "cpu" else _LARGEST_CHUNK
    return int(np.clip(working_floats(device) // floats, 1, largest))


def logit_chunks(
    network: Network, variables: Variables, x: np.ndarray
) -> Iterator[tuple[slice, np.ndarray]]:
    """Logits (rows, time, classes) of scaled series (cases, channels, time), a few rows at a time.

    Short chunks and series are padded to one shape. The device works a chunk ahead of the host.
    """
    shared, time = shared_network(network), x.shape[-1]
    variables = jax.device_put(pad_variables(network, variables))
    (device,) = variables[TRUE_SIZES]["horizon"].devices()
    size = chunk_size(shared, device)

    def dispatch(start: int) -> jax.Array:
        chunk = pad_to(x[start : start + size], (size, x.shape[1], shared.shape.horizon))
        with jax.default_device(device):  # As in `fit`, or the same program would compile again.
            return _compiled_logits(shared, variables, jax.device_put(chunk))

    starts = range(0, len(x), size)
    pending = itertools.pairwise(itertools.chain(map(dispatch, starts), [None]))
    for start, (logits, _) in zip(starts, pending, strict=True):
        rows = slice(start, min(start + size, len(x)))
        yield rows, jax.device_get(logits)[: rows.stop - start, :time, : network.shape.classes]


def held_out_logits(
    network: Network, variables: Variables, data: Examples, rows: np.ndarray, times: np.ndarray
) -> HeldOut:
    """The logits of some `rows` of `data` at `times`; past its end, a series repeats its last."""
    examples = data.take(rows)
    scores = np.empty((len(rows), len(times), network.shape.classes), np.float32)
    for part, logits in logit_chunks(network, variables, examples.x):
        seen = np.minimum(times, examples.lengths[part, None])
        scores[part] = np.take_along_axis(logits, seen[..., None] - 1, axis=1)
    withheld = withheld_share(data.codes, np.isin(np.arange(len(data.x)), rows))[rows]
    return HeldOut(times, scores, examples.codes, examples.lengths, examples.groups, withheld)


def prefix_auc(held: HeldOut) -> float:
    """Mean accuracy over each series' twenty standard prefixes, to the nearest stored time."""
    periods = period(held.times, prefix_times(held.lengths))
    answers = np.take_along_axis(held.scores.argmax(axis=-1), periods, axis=1)
    return float(np.mean(answers == held.codes[:, None]))
