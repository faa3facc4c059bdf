"""An EA-ConvNet's branches: convolve, pool, convolve, pool, convolve, summarise over time.

A prefix rarely ends on the edge of a pooling window. Its unfinished window counts as a
provisional last position, so answers change with every sample; only finished windows enter a
layer's history, the next pool or the running summary. `truncated` says this plainly, and
`every_prefix`, `windows` and `step` are its fast forms.

The branches' filters lie side by side on the last axis, so that all but the deep convolutions
compile and launch once, not once a branch.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jetsc.models import convolution
from jetsc.models.base import Weighted
from jetsc.models.pooling import max_pool, provisional_pool
from jetsc.models.running import accumulate, delayed, in_windows, reached

FILTERS = (48, 48, 96)
_NORM_FLOOR = 0.1

Convolve = Callable[[Array, Array], Array]
Taps = tuple[tuple[int, ...], ...]  # For each layer, each branch's kernel size.


class Summary(NamedTuple):
    """The last layer's activations over a prefix, each (..., cases, branches * filters)."""

    maximum: Array
    mean: Array
    newest: Array


class TrunkState(NamedTuple):
    """Each kernel's finished inputs, each pool's open maximum, and the finished summary."""

    histories: tuple[tuple[Array, ...], ...]
    open_maxima: tuple[Array, ...]
    maximum: Array
    total: Array

    @classmethod
    def blank(cls, cases: int, inputs: int, taps: Taps) -> "TrunkState":
        def zeros(width: int) -> Array:
            return jnp.zeros((cases, width), jnp.float32)

        first = (zeros((max(taps[0]) - 1) * inputs),)
        deep = (tuple(zeros((n - 1) * FILTERS[k - 1]) for n in taps[k]) for k in (1, 2))
        widths = [len(taps[0]) * filters for filters in FILTERS]
        open_maxima = (zeros(widths[0]), zeros(widths[1]))
        return cls((first, *deep), open_maxima, zeros(widths[2]), zeros(widths[2]))


class Trunk(Weighted):
    inputs: int
    taps: Taps
    pool: int
    channel_norm: bool

    def setup(self) -> None:
        widths, branches = (self.inputs, *FILTERS), range(len(self.taps[0]))
        first, *deep = (
            [self.weight(f"kernel_{k}_{b}", taps[b], widths[k], widths[k + 1]) for b in branches]
            for k, taps in enumerate(self.taps)
        )
        # The first layers share their input, so they run as one kernel.
        padded = [jnp.pad(k, ((max(self.taps[0]) - len(k), 0), (0, 0), (0, 0))) for k in first]
        self.kernels = [[jnp.concatenate(padded, axis=-1)], *deep]
        self.biases = [self.weight(f"bias_{k}", len(branches) * n) for k, n in enumerate(FILTERS)]

    def layers(self, x: Array, lengths: Array, convolve: Convolve) -> list[Array]:
        """Each layer's activations (positions, cases, filters); the last is zero past the end."""
        maps = []
        for layer in range(len(FILTERS)):
            x = self._by_branch(convolve, x, layer)
            if layer < 2:
                x = max_pool(x, lengths, self.pool)
                lengths = -(-lengths // self.pool)
            x = self._activate(x, layer)
            maps.append(x)
        return [*maps[:-1], jnp.where(reached(len(x), lengths), x, 0)]

    def truncated(self, x: Array, lengths: Array, convolve: Convolve) -> Summary:
        """The summary (cases, filters) of each series' first `lengths` samples."""
        last = self.layers(x, lengths, convolve)[-1]
        covered = self._covered(len(last), lengths)
        is_newest = jnp.arange(len(last))[:, None] == ((lengths - 1) // self.pool**2)[None]
        mean = (last * covered).sum(axis=0) / covered.sum(axis=0)
        return Summary(last.max(axis=0), mean, (last * is_newest[..., None]).sum(axis=0))

    def windows(self, x: Array, lengths: Array) -> Summary:
        """The summary (windows, cases, filters) at the end of each of the last layer's windows."""
        last = self.layers(x, lengths, convolution.trainable)[-1]
        covered = self._covered(len(last), lengths)
        mean = accumulate(jnp.add, last * covered) / covered.cumsum(axis=0)
        return Summary(accumulate(jnp.maximum, last), mean, last)

    def every_prefix(self, x: Array) -> Summary:
        """The summary (time, cases, filters) of every prefix, with time rounded up to windows.

        Arrays here are (windows, samples in a window, cases, filters): a window's last sample
        holds its finished value, and the others hold the provisional ones.
        """

        def convolve(pooled: Array, kernel: Array) -> Array:
            history = convolution.exact(delayed(pooled[:, -1]), kernel[:-1])
            return history[:, None] + pooled @ kernel[-1]

        stride = self.pool**2
        x = in_windows(x, stride).reshape(-1, *x.shape[1:])
        z = self._by_branch(convolution.exact, x, 0)[:, None]
        for layer in (0, 1):
            pooled = self._activate(provisional_pool(z, self.pool), layer)
            z = self._by_branch(convolve, pooled, layer + 1)
        newest = self._activate(z, 2)

        finished = delayed(newest[:, -1])[:, None]
        maximum = jnp.maximum(accumulate(jnp.maximum, finished), newest)
        seen = np.arange(1, len(x) + 1, dtype=np.float32).reshape(-1, stride, 1, 1)
        mean = accumulate(jnp.add, finished) * (stride / seen) + newest * (seen[:1] / seen)
        return Summary(*(part.reshape(-1, *part.shape[2:]) for part in (maximum, mean, newest)))

    def step(self, state: TrunkState, x: Array, time: Array) -> tuple[TrunkState, Summary]:
        """Advance streams that have seen `time` (cases,) samples by `x` (cases, inputs)."""
        time = time[:, None]
        histories, open_maxima = [], []
        for layer, kernels in enumerate(self.kernels):
            stride = self.pool**layer
            finishes = (time + 1) % stride == 0
            parts = zip(state.histories[layer], jnp.split(x, len(kernels), -1), strict=True)
            kept, outputs = [], []
            for (history, newest), kernel in zip(parts, kernels, strict=True):
                window = jnp.concatenate([history, newest], axis=-1)
                kept.append(jnp.where(finishes, window[:, newest.shape[-1] :], history))
                outputs.append(window @ kernel.reshape(-1, kernel.shape[-1]))
            histories.append(tuple(kept))
            x = jnp.concatenate(outputs, axis=-1)
            if layer < 2:
                opens = (time // stride) % self.pool == 0
                x = jnp.where(opens, x, jnp.maximum(state.open_maxima[layer], x))
                open_maxima.append(jnp.where(finishes, x, state.open_maxima[layer]))
            x = self._activate(x, layer)

        maximum = jnp.maximum(state.maximum, x)
        total = state.total + x * (time % stride + 1).astype(x.dtype)
        state = TrunkState(
            tuple(histories),
            tuple(open_maxima),
            jnp.where(finishes, maximum, state.maximum),
            jnp.where(finishes, total, state.total),
        )
        return state, Summary(maximum, total / (time + 1).astype(x.dtype), x)

    def _by_branch(self, convolve: Convolve, x: Array, layer: int) -> Array:
        kernels = self.kernels[layer]
        return jnp.concatenate(list(map(convolve, jnp.split(x, len(kernels), -1), kernels)), -1)

    def _activate(self, z: Array, layer: int) -> Array:
        """Bias and ReLU commute with a maximum, so they run after the pool, on fewer values."""
        z = z + jnp.broadcast_to(self.biases[layer], z.shape)
        if self.channel_norm:
            z = z * lax.rsqrt(jnp.square(z).mean(axis=-1, keepdims=True) + _NORM_FLOOR)
        return jax.nn.relu(z)

    def _covered(self, positions: int, lengths: Array) -> Array:
        """(positions, cases, 1): how many of a series' samples each last-layer position holds."""
        stride = self.pool**2
        remaining = lengths[None] - jnp.arange(positions)[:, None] * stride
        return jnp.clip(remaining, 0, stride).astype(jnp.float32)[..., None]
