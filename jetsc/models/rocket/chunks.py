"""CausalRocket's features and logits for NumPy series, in compiled calls of fixed shapes.

Series are padded into chunks of rounded sizes, so that data sets share the compiled programs.
"""

import itertools
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jetsc.models.rocket.features import MAX_SEGMENT, Totals, advance, head_features
from jetsc.models.rocket.kernels import KERNELS, TAPS, Bank
from jetsc.models.rocket.network import RocketNetwork, Segment, soften
from jetsc.ops.blocks import join, take
from jetsc.ops.memory import working_floats
from jetsc.series.times import period
from jetsc.training.network import Examples, Variables
from jetsc.training.padding import pad_to, round_up
from jetsc.training.scoring import Scorer, scorer_for

_CHUNKS, _CPU_CHUNKS = (512, 256, 128, 64, 32), (64, 32, 16, 8)
_CPU_SAMPLES = 8  # A CPU holds this many samples' outputs at once, and an accelerator a segment's.
_ROUND_LENGTHS, _MAX_PADDED_VALUES = (1024, 4096), 2**24
# The fractions of the horizon at which series that have been decided are dropped.
_PAUSES = np.array([0.0125, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.55, 0.75, 1])

_advance = jax.jit(advance, static_argnums=5, donate_argnums=1)


def chunk_size(network: RocketNetwork, device: jax.Device) -> int:
    """The number of series in one compiled call."""
    on_cpu = device.platform == "cpu"
    floats_per_sample = 2 * network.groups * (KERNELS + TAPS * network.channels_read)
    samples = _CPU_SAMPLES if on_cpu else network.longest_segment
    most = working_floats(device) // (floats_per_sample * samples)
    sizes = _CPU_CHUNKS if on_cpu else _CHUNKS
    return next((size for size in sizes if size <= most), sizes[-1])


def totals_at_checkpoints(
    network: RocketNetwork, bank: Bank, data: Examples, rows: np.ndarray, size: int
) -> Iterator[list[Totals]]:
    """Yield the totals of `rows` at each checkpoint, as a list of chunks of `size` series.

    The buffers are reused, so each list is valid only until the next is requested.
    """
    batches = np.resize(rows, (-(-len(rows) // size), size))
    chunks = jax.device_put(
        [
            (_as_chunk(network, data.x[batch], size, batches.size), np.int32(data.lengths[batch]))
            for batch in batches
        ]
    )
    totals = jax.device_put([network.blank_totals(size) for _ in batches])
    for _, segments in itertools.groupby(network.segments, lambda segment: segment.head):
        on_device = jax.device_put([segment[:3] for segment in segments])
        totals = [
            _add_segments(network, bank, total, x, lengths, on_device)
            for total, (x, lengths) in zip(totals, chunks, strict=True)
        ]
        yield totals


def _add_segments(
    network: RocketNetwork,
    bank: Bank,
    totals: Totals,
    x: Array,
    lengths: Array,
    segments: list[Any],
) -> Totals:
    # A CPU skips the samples past a segment's end, so one program serves every length.
    (device,) = x.devices()
    longest = MAX_SEGMENT if device.platform == "cpu" else network.longest_segment
    for segment in segments:
        totals = _advance(bank, totals, x, lengths, segment, longest)
    return totals


def _as_chunk(network: RocketNetwork, x: np.ndarray, size: int, cases: int) -> np.ndarray:
    """Pad series (rows, channels, time) to (size, time, channels).

    Time is padded to a rounded length too, unless `cases` such series would take too much memory.
    """
    channels, horizon, _ = network.shape
    length = round_up(horizon, _ROUND_LENGTHS)
    length = length if max(cases, size) * length * channels <= _MAX_PADDED_VALUES else horizon
    return pad_to(x.swapaxes(1, 2), (size, length, channels))


@scorer_for.register(RocketNetwork)
class RocketScorer(Scorer):
    """Continues from its running totals, so pausing at a checkpoint wastes no work."""

    def __init__(self, network: RocketNetwork, variables: Variables, deciding: int = 0) -> None:
        self._network, self._segments = network, network.segments
        params = dict(jax.device_get(variables["params"]))
        heads = zip(*map(params.pop, ("centres", "weights", "intercepts")), strict=True)
        self._heads, self._bank = jax.device_put((list(heads), Bank(**params)))
        (self.device,) = self._bank.lags.devices()
        self.cases = chunk_size(network, self.device)
        self.pauses = np.unique(
            network.times[period(network.times, np.ceil(_PAUSES * network.shape.horizon))]
        )

    def score(self, x: np.ndarray, start: int = 0, memory: Any = None) -> tuple[np.ndarray, Any]:
        network, (cases, _, stop) = self._network, x.shape
        totals, known = memory or (None, np.zeros((cases, 0, network.shape.classes), np.float32))
        segments = [
            segment for segment in self._segments if start < network.times[segment.head] <= stop
        ]
        if segments:
            batches = (slice(at, at + self.cases) for at in range(0, cases, self.cases))
            with jax.default_device(self.device):  # As in `fit`, or it would compile again.
                done = [
                    self._score_segments(x[rows], take(totals, rows), segments) for rows in batches
                ]
            fresh = np.stack(join([logits for _, logits in done]), axis=1)[:cases]
            known = np.concatenate([known, soften(fresh)], axis=1)
            is_finished = stop == network.shape.horizon
            totals = None if is_finished else take(join([part for part, _ in done]), slice(cases))
        heads = period(network.times, np.arange(start + 1, stop + 1))
        return known[:, heads - heads[-1] - 1], (totals, known[:, -1:])

    def pieces(self, x: np.ndarray) -> list[Any]:
        return [self.score(x)[0]]

    def _score_segments(
        self, x: np.ndarray, totals: Any, segments: list[Segment]
    ) -> tuple[Totals, list[Array]]:
        """The totals after `segments`, and the logits at each checkpoint on the way."""
        network, size = self._network, self.cases
        totals = totals or network.blank_totals(size)
        totals = jax.tree.map(lambda total: pad_to(total, (size, total.shape[1])), totals)
        lengths = np.full(size, network.shape.horizon, np.int32)
        chunk = _as_chunk(network, x, size, size)
        totals, series, ends = jax.device_put((totals, chunk, lengths))
        logits = []
        for head, group in itertools.groupby(segments, lambda segment: segment.head):
            spans = [segment[:3] for segment in group]
            totals = _add_segments(network, self._bank, totals, series, ends, spans)
            logits.append(_read_out(totals, *self._heads[head]))
        return totals, logits


@jax.jit
def _read_out(totals: Totals, centre: Array, weights: Array, intercept: Array) -> Array:
    return jnp.matmul(head_features(totals, centre), weights, precision="highest") + intercept[None]
