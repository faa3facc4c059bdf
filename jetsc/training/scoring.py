"""Running a network over any number of series with one compilation and bounded memory."""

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

_LARGEST_CHUNK, _LARGEST_CPU_CHUNK = 512, 64  # A lone series costs as much as a whole chunk.
_RESTARTS = (1 / 8, 1 / 3, 1)  # Shares of the horizon. Each is a program of its own.
_WORTH_COMPILING = 2**17  # Samples.


@functools.cache
def _compiled_logits(kind: type[Network]) -> Any:
    return jax.jit(prefix_logits, static_argnums=0, compiler_options=kind.compiler_options)


def chunk_size(network: Network, device: Any = None) -> int:
    """Series to a compiled call on `device`. Like the compilation, it does not depend on data."""
    device = device or jax.local_devices()[0]
    floats = network.floats_per_sample() * network.shape.horizon
    largest = _LARGEST_CPU_CHUNK if device.platform == "cpu" else _LARGEST_CHUNK
    return int(np.clip(working_floats(device) // floats, 1, largest))


class Scorer:
    """Logits of the host's series, a stretch of time at a time. This one starts over for each.

    Attributes:
        cases: Series to a compiled call.
        pauses: The times, up to the horizon, at which it pays to drop series that have answered,
            when `deciding` series may answer early.
    """

    def __init__(self, network: Network, variables: Variables, deciding: int = 0) -> None:
        self._classes, self._shared = network.shape.classes, shared_network(network)
        self._variables = jax.device_put(pad_variables(network, variables))
        (self.device,) = self._variables[TRUE_SIZES]["horizon"].devices()
        self.cases = chunk_size(self._shared, self.device)
        shares = _RESTARTS if deciding * network.shape.horizon >= _WORTH_COMPILING else (1,)
        self._lengths = [math.ceil(share * self._shared.shape.horizon) for share in shares]
        self.pauses = np.unique(np.minimum(self._lengths, network.shape.horizon))

    def score(self, x: np.ndarray, start: int = 0, memory: Any = None) -> tuple[np.ndarray, Any]:
        """Logits (cases, time - start, classes) of scaled series (cases, channels, time).

        Also returns the `memory` with which to go on later: any tree of arrays (cases, ...).
        """
        cases, _, time = x.shape
        logits = self.pieces(x)
        if self.device.platform == "cpu":  # Nothing is copied, and NumPy compiles nothing.
            logits = jax.device_get(logits)
        # An accelerator cuts the padding off first: it is most of what the host would copy.
        parts = [
            own[: cases - number * self.cases, start:time, : self._classes]
            for number, own in enumerate(logits)
        ]
        return np.concatenate(jax.device_get(parts)), None

    def pieces(self, x: np.ndarray) -> list[Any]:
        """`score`'s logits in lots of series, on the device or the host. Any axis may be padded."""
        cases, channels, time = x.shape
        shape = self.cases, channels, round_up(time, self._lengths)
        chunks = (pad_to(x[at : at + self.cases], shape) for at in range(0, cases, self.cases))
        score = _compiled_logits(type(self._shared))  # type: ignore[arg-type]
        with jax.default_device(self.device):  # As in `fit`, or it would compile again.
            return [score(self._shared, self._variables, own) for own in chunks]


@functools.singledispatch
def scorer_for(network: Network, variables: Variables, deciding: int = 0) -> Scorer:
    """A kind of network may register a scorer of its own."""
    return Scorer(network, variables, deciding)


def logit_chunks(
    network: Network, variables: Variables, x: np.ndarray
) -> Iterator[tuple[slice, np.ndarray]]:
    """Logits (rows, time, classes) of scaled series (cases, channels, time), a few rows at once."""
    scorer = scorer_for(network, variables)
    for start in range(0, len(x), scorer.cases):
        rows = slice(start, min(start + scorer.cases, len(x)))
        yield rows, scorer.score(x[rows])[0]


def held_out_logits(
    network: Network, variables: Variables, data: Examples, rows: np.ndarray, times: np.ndarray
) -> HeldOut:
    """The logits of some `rows` of `data` at `times`; past its end, a series repeats its last."""
    examples = data.take(rows)
    scores = np.empty((len(rows), len(times), network.shape.classes), np.float32)
    for part, logits in logit_chunks(network, variables, examples.x):
        seen = np.minimum(times, examples.lengths[part, None])
        scores[part] = np.take_along_axis(logits, seen[..., None] - 1, axis=1)
    withheld = withheld_fraction(data.codes, np.isin(np.arange(len(data.x)), rows))[rows]
    return HeldOut(times, scores, examples.codes, examples.lengths, examples.groups, withheld)


def prefix_auc(held: HeldOut) -> float:
    """Mean accuracy over each series' twenty standard prefixes, to the nearest stored time."""
    periods = period(held.times, prefix_times(held.lengths))
    answers = np.take_along_axis(held.scores.argmax(axis=-1), periods, axis=1)
    return float(np.mean(answers == held.codes[:, None]))
