"""CausalRocket on the host's series, in chunks of one shape, so all data share its programs."""

import itertools
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jetsc.models.rocket.features import LONGEST_LEG, Totals, advance, views
from jetsc.models.rocket.kernels import KERNELS, TAPS, Bank
from jetsc.models.rocket.network import Phase, RocketNetwork, soften
from jetsc.ops.blocks import join, take
from jetsc.ops.memory import working_floats
from jetsc.series.times import period
from jetsc.training.network import Examples, Variables
from jetsc.training.padding import pad_to, round_up
from jetsc.training.scoring import Scorer, scorer_for

_CHUNKS, _CPU_CHUNKS = (512, 256, 128, 64, 32), (64, 32, 16, 8)
_CPU_LOOKS = 8  # What a CPU holds at once, in samples; an accelerator holds a whole leg.
_ROUND_LENGTHS, _MOST_PADDED_VALUES = (1024, 4096), 2**24
_PAUSES = np.array([0.0125, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.55, 0.75, 1])  # Of the horizon.

_advance = jax.jit(advance, static_argnums=5, donate_argnums=1)


def chunk_size(network: RocketNetwork, device: Any) -> int:
    """Series to a compiled call."""
    on_cpu = device.platform == "cpu"
    each_look = 2 * network.groups * (KERNELS + TAPS * network.channels_read)
    most = working_floats(device) // (each_look * (_CPU_LOOKS if on_cpu else network.longest_leg))
    sizes = _CPU_CHUNKS if on_cpu else _CHUNKS
    return next((size for size in sizes if size <= most), sizes[-1])


def totals_at_checkpoints(
    network: RocketNetwork, bank: Bank, data: Examples, rows: np.ndarray, size: int
) -> Iterator[list[Totals]]:
    """Each checkpoint's totals for `rows`, in chunks of `size`. The next ones replace them."""
    lots = np.resize(rows, (-(-len(rows) // size), size))
    chunks = jax.device_put(
        [
            (_as_chunk(network, data.x[own], size, lots.size), np.int32(data.lengths[own]))
            for own in lots
        ]
    )
    totals = jax.device_put([network.blank_totals(size) for _ in lots])
    for _, legs in itertools.groupby(network.legs, lambda leg: leg.head):
        own_legs = jax.device_put([leg[:3] for leg in legs])
        totals = [
            _take_legs(network, bank, own, x, lengths, own_legs)
            for own, (x, lengths) in zip(totals, chunks, strict=True)
        ]
        yield totals


def _take_legs(
    network: RocketNetwork, bank: Bank, totals: Totals, x: Array, lengths: Array, legs: list[Any]
) -> Totals:
    (device,) = x.devices()  # A CPU skips what a leg does not need, so one program serves all.
    longest = LONGEST_LEG if device.platform == "cpu" else network.longest_leg
    for leg in legs:
        totals = _advance(bank, totals, x, lengths, leg, longest)
    return totals


def _as_chunk(network: RocketNetwork, x: np.ndarray, size: int, cases: int) -> np.ndarray:
    """Series (rows, channels, time) as (size, time, channels), for `cases` in memory at once."""
    channels, horizon, _ = network.shape
    length = round_up(horizon, _ROUND_LENGTHS)
    length = length if max(cases, size) * length * channels <= _MOST_PADDED_VALUES else horizon
    return pad_to(x.swapaxes(1, 2), (size, length, channels))


@scorer_for.register(RocketNetwork)
class RocketScorer(Scorer):
    """It goes on from its totals, so a pause wastes nothing."""

    def __init__(self, network: RocketNetwork, variables: Variables, deciding: int = 0) -> None:
        self._network, self._legs = network, network.legs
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
        totals, standing = memory or (None, np.zeros((cases, 0, network.shape.classes), np.float32))
        legs = [leg for leg in self._legs if start < network.times[leg.head] <= stop]
        if legs:
            lots = (slice(at, at + self.cases) for at in range(0, cases, self.cases))
            with jax.default_device(self.device):  # As in `fit`, or it would compile again.
                done = [self._score_legs(x[rows], take(totals, rows), legs) for rows in lots]
            fresh = np.stack(join([logits for _, logits in done]), axis=1)[:cases]
            standing = np.concatenate([standing, soften(fresh)], axis=1)
            is_over = stop == network.shape.horizon
            totals = None if is_over else take(join([own for own, _ in done]), slice(cases))
        heads = period(network.times, np.arange(start + 1, stop + 1))
        return standing[:, heads - heads[-1] - 1], (totals, standing[:, -1:])

    def pieces(self, x: np.ndarray) -> list[Any]:
        return [self.score(x)[0]]

    def _score_legs(
        self, x: np.ndarray, totals: Any, legs: list[Phase]
    ) -> tuple[Totals, list[Array]]:
        """The totals after `legs`, and the logits at each checkpoint on the way."""
        network, size = self._network, self.cases
        totals = totals or network.blank_totals(size)
        totals = jax.tree.map(lambda total: pad_to(total, (size, total.shape[1])), totals)
        lengths = np.full(size, network.shape.horizon, np.int32)
        chunk = _as_chunk(network, x, size, size)
        totals, series, ends = jax.device_put((totals, chunk, lengths))
        logits = []
        for head, own in itertools.groupby(legs, lambda leg: leg.head):
            totals = _take_legs(network, self._bank, totals, series, ends, [leg[:3] for leg in own])
            logits.append(_read_out(totals, *self._heads[head]))
        return totals, logits


@jax.jit
def _read_out(totals: Totals, centre: Array, weights: Array, intercept: Array) -> Array:
    return jnp.matmul(views(totals, centre), weights, precision="highest") + intercept[None]
