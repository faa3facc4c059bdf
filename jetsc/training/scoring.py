"""Scoring any number of series with a network, in chunks of one size.

One size of chunk needs only one compilation, and bounds the memory.
"""

import functools
import math
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from jetsc.metrics import prefix_times
from jetsc.ops.memory import working_floats
from jetsc.series.scores import HeldOut
from jetsc.series.splits import withheld_fraction
from jetsc.series.times import period
from jetsc.training.network import TRUE_SIZES, Examples, Network, Variables, prefix_logits
from jetsc.training.padding import pad_to, pad_variables, round_up, shared_network

# A chunk is padded to its full size, so one series costs as much as a whole chunk.
_MAX_CHUNK, _MAX_CPU_CHUNK = 512, 64
# To decide early, series are scored up to each of these fractions of the horizon in turn. Each
# needs its own compilation, which pays only for at least `_WORTH_COMPILING` samples.
_RESTARTS = (1 / 8, 1 / 3, 1)
_WORTH_COMPILING = 2**17


@functools.cache
def _compiled_logits(kind: type[Network]) -> Any:
    return jax.jit(prefix_logits, static_argnums=0, compiler_options=kind.compiler_options)


def chunk_size(network: Network, device: jax.Device | None = None) -> int:
    """The number of series that one compiled call scores.

    Args:
        network: The network to score with.
        device: The device whose memory sets the limit. By default, the first local one.

    Returns:
        A size that does not depend on the data, so that all batches share one compilation.
    """
    device = device or jax.local_devices()[0]
    floats = network.floats_per_sample() * network.shape.horizon
    largest = _MAX_CPU_CHUNK if device.platform == "cpu" else _MAX_CHUNK
    return int(np.clip(working_floats(device) // floats, 1, largest))


class Scorer:
    """Scores NumPy series with one network, and can stop at a prefix and continue later.

    This default rescores a series from its start when it continues. A network that can do better
    registers a subclass with `scorer_for`.

    Args:
        network: The network to score with.
        variables: Its variables.
        deciding: The number of series that will be scored and may be decided early.

    Attributes:
        device: The device that holds the variables.
        cases: The number of series in one compiled call.
        pauses: The prefix lengths at which it pays to stop and drop the series that have been
            decided. The last is the horizon.
    """

    def __init__(self, network: Network, variables: Variables, deciding: int = 0) -> None:
        self._classes, self._shared = network.shape.classes, shared_network(network)
        self._variables = jax.device_put(pad_variables(network, variables))
        (self.device,) = self._variables[TRUE_SIZES]["horizon"].devices()
        self.cases = chunk_size(self._shared, self.device)
        fractions = _RESTARTS if deciding * network.shape.horizon >= _WORTH_COMPILING else (1,)
        self._lengths = [math.ceil(fraction * self._shared.shape.horizon) for fraction in fractions]
        self.pauses = np.unique(np.minimum(self._lengths, network.shape.horizon))

    def score(self, x: np.ndarray, start: int = 0, memory: Any = None) -> tuple[np.ndarray, Any]:
        """Score the prefixes of `x` that are longer than `start`.

        Args:
            x: Scaled series (cases, channels, time), from their first sample.
            start: The number of samples that earlier calls have scored.
            memory: What the previous call returned for these series.

        Returns:
            Logits (cases, time - start, classes), and the `memory` for the next call, which is None
                or a tree of arrays (cases, ...).
        """
        cases, _, time = x.shape
        logits = self.pieces(x)
        # This copies nothing, and slicing in NumPy compiles nothing.
        if self.device.platform == "cpu":
            logits = jax.device_get(logits)
        # On an accelerator the padding is cut off first, as it is most of what would be copied.
        parts = [
            chunk[: cases - number * self.cases, start:time, : self._classes]
            for number, chunk in enumerate(logits)
        ]
        return np.concatenate(jax.device_get(parts)), None

    def pieces(self, x: np.ndarray) -> list[Any]:
        """The logits of `score` as a list of chunks, not yet joined. Any axis may be padded."""
        cases, channels, time = x.shape
        shape = self.cases, channels, round_up(time, self._lengths)
        chunks = (pad_to(x[at : at + self.cases], shape) for at in range(0, cases, self.cases))
        score = _compiled_logits(type(self._shared))  # type: ignore[arg-type]
        # The default device must match that in `fit`, or JAX would compile again.
        with jax.default_device(self.device):
            return [score(self._shared, self._variables, chunk) for chunk in chunks]


@functools.singledispatch
def scorer_for(network: Network, variables: Variables, deciding: int = 0) -> Scorer:
    """The scorer for `network`. Other scorers are registered by the network's class."""
    return Scorer(network, variables, deciding)


def logit_chunks(
    network: Network, variables: Variables, x: np.ndarray
) -> Iterator[tuple[slice, np.ndarray]]:
    """Yield the rows and the logits (rows, time, classes) of each chunk of scaled series `x`."""
    scorer = scorer_for(network, variables)
    for start in range(0, len(x), scorer.cases):
        rows = slice(start, min(start + scorer.cases, len(x)))
        yield rows, scorer.score(x[rows])[0]


def held_out_logits(
    network: Network, variables: Variables, data: Examples, rows: np.ndarray, times: np.ndarray
) -> HeldOut:
    """Score some `rows` of `data` at `times`. Past its end, a series keeps its last logits."""
    examples = data.take(rows)
    scores = np.empty((len(rows), len(times), network.shape.classes), np.float32)
    for part, logits in logit_chunks(network, variables, examples.x):
        seen = np.minimum(times, examples.lengths[part, None])
        scores[part] = np.take_along_axis(logits, seen[..., None] - 1, axis=1)
    withheld = withheld_fraction(data.codes, np.isin(np.arange(len(data.x)), rows))[rows]
    return HeldOut(times, scores, examples.codes, examples.lengths, examples.groups, withheld)


def prefix_auc(held: HeldOut) -> float:
    """The mean accuracy over twenty prefixes of each series, each at the last time scored."""
    periods = period(held.times, prefix_times(held.lengths))
    answers = np.take_along_axis(held.scores.argmax(axis=-1), periods, axis=1)
    return float(np.mean(answers == held.codes[:, None]))
