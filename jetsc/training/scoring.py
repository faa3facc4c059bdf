"""Running a network over any number of series with one compilation and bounded memory."""

from collections.abc import Iterator

import jax
import numpy as np

from jetsc.metrics import prefix_times
from jetsc.series.scores import HeldOut
from jetsc.series.splits import withheld_share
from jetsc.series.times import period
from jetsc.training.network import Examples, Network, Variables, prefix_logits

LARGEST_CHUNK = 64

_CHUNK_FLOATS = 6_000_000

_compiled_logits = jax.jit(prefix_logits, static_argnums=0)


def chunk_size(network: Network) -> int:
    """Series to a compiled call. It depends on the network alone, and so does the compilation."""
    floats = network.floats_per_sample() * network.shape.horizon
    return int(np.clip(_CHUNK_FLOATS // floats, 1, LARGEST_CHUNK))


def logit_chunks(
    network: Network, variables: Variables, x: np.ndarray
) -> Iterator[tuple[slice, np.ndarray]]:
    """Logits (rows, time, classes) of scaled series (cases, channels, time), a few rows at a time.

    Short chunks and series are padded to one shape.
    """
    size, time = chunk_size(network), x.shape[-1]
    variables = jax.device_put(variables)
    devices = (device for leaf in jax.tree.leaves(variables) for device in leaf.devices())
    device = next(devices, None)
    for start in range(0, len(x), size):
        part = x[start : start + size]
        padded = np.pad(part, ((0, size - len(part)), (0, 0), (0, network.shape.horizon - time)))
        with jax.default_device(device):  # As in `fit`, or the same program would compile again.
            logits = np.asarray(_compiled_logits(network, variables, padded))
        yield slice(start, start + len(part)), logits[: len(part), :time]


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
