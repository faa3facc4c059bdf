"""Running a network over any number of series with one compilation and bounded memory."""

import functools
from collections.abc import Iterator
from typing import NamedTuple

import jax
import numpy as np

from jetsc.metrics import prefix_times
from jetsc.models.base import Examples, Model, Network, Variables
from jetsc.stopping import HeldOut, period

_CHUNK_FLOATS = 6_000_000
_LARGEST_CHUNK = 64


class Trained(NamedTuple):
    """A fitted network, with its logits on training series that it was not fitted to.

    `rows` says which series those are, and `model` has no setting left open.
    """

    model: Model
    variables: Variables
    held_out: HeldOut
    rows: np.ndarray


@functools.partial(jax.jit, static_argnums=0)
def _every_prefix(network: Network, variables: Variables, x: jax.Array) -> jax.Array:
    with jax.default_matmul_precision("highest"):
        return network.apply(variables, x.transpose(2, 0, 1)).swapaxes(0, 1)  # type: ignore[union-attr]


def chunk_size(network: Network) -> int:
    """Series to a compiled call. It depends on the network alone, and so does the compilation."""
    floats = network.floats_per_sample() * network.shape.horizon
    return int(np.clip(_CHUNK_FLOATS // floats, 1, _LARGEST_CHUNK))


def logit_chunks(
    network: Network, variables: Variables, x: np.ndarray
) -> Iterator[tuple[slice, np.ndarray]]:
    """Logits (rows, time, classes) of scaled series (cases, channels, time), a few rows at a time.

    Short chunks and series are padded to one shape.
    """
    size, time = chunk_size(network), x.shape[-1]
    variables = jax.device_put(variables)
    (device,) = jax.tree.leaves(variables)[0].devices()
    for start in range(0, len(x), size):
        part = x[start : start + size]
        padded = np.pad(part, ((0, size - len(part)), (0, 0), (0, network.shape.horizon - time)))
        with jax.default_device(device):  # As in `fit`, or the same program would compile again.
            logits = np.asarray(_every_prefix(network, variables, padded))
        yield slice(start, start + len(part)), logits[: len(part), :time]


def held_out_logits(
    network: Network, variables: Variables, examples: Examples, times: np.ndarray
) -> HeldOut:
    """The logits of `examples` at `times`; past its end, a series repeats its last."""
    scores = np.empty((len(examples.x), len(times), network.shape.classes), np.float32)
    for rows, logits in logit_chunks(network, variables, examples.x):
        seen = np.minimum(times, examples.lengths[rows, None])
        scores[rows] = np.take_along_axis(logits, seen[..., None] - 1, axis=1)
    return HeldOut(times, scores, examples.codes, examples.lengths)


def prefix_auc(held: HeldOut) -> float:
    """Mean accuracy over each series' twenty standard prefixes, to the nearest stored time."""
    periods = period(held.times, prefix_times(held.lengths))
    answers = np.take_along_axis(held.scores.argmax(axis=-1), periods, axis=1)
    return float(np.mean(answers == held.codes[:, None]))
