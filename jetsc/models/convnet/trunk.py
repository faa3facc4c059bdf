"""The EA-ConvNet's trunk: three branches of three convolutions, summarised over time.

Each of the first two convolutions is followed by max pooling. A prefix rarely ends at the edge of a
pooling window, so its unfinished window counts as a *provisional* last position. The logits can
then change with every sample. Only finished windows enter a layer's history, the next pooling or
the running summary.

`literal.py` has the plain form of this. Here are four fast forms, which all agree with it:

- `truncated` scores one prefix of each series.
- `windows` scores the prefixes that end with a window, for training.
- `every_prefix` scores all prefixes in one pass.
- `step` advances streams by one sample.

The first three run one branch at a time, to avoid copying the largest arrays. A stream's arrays are
small, so `step` concatenates the branches' filters, and has fewer operations to launch.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jetsc.models.convnet.literal import FILTERS
from jetsc.ops import convolution
from jetsc.ops.convolution import Convolve
from jetsc.ops.fusion import unfused
from jetsc.ops.pooling import max_pool, provisional_pool
from jetsc.ops.running import accumulate, delayed, in_windows
from jetsc.training.network import HostInitialised

_NORM_FLOOR = 0.1  # This is added to a mean square, so that quiet positions are not amplified.

Taps = tuple[tuple[int, ...], ...]  # For each layer, each branch's kernel size.


class Summary(NamedTuple):
    """Statistics of the last layer's activations over a prefix, each (..., cases, features)."""

    maximum: Array
    mean: Array
    newest: Array


class TrunkState(NamedTuple):
    """What a stream keeps of the trunk. Each array is (cases, width).

    Attributes:
        histories: For each layer and kernel, the finished inputs under its earlier taps, flattened.
        open_maxima: For each of the two poolings, the maximum so far in its unfinished window.
        maximum: The maximum of the last layer's finished positions.
        total: The sum of those positions, each weighted by the samples that it covers.
    """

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


class Trunk(HostInitialised):
    """The three branches. `taps` holds each layer's kernel size in each branch."""

    inputs: int
    taps: Taps
    pool: int
    channel_norm: bool

    def setup(self) -> None:
        widths, branches = (self.inputs, *FILTERS), range(len(self.taps[0]))
        self.kernels = [
            [self.weight(f"kernel_{k}_{b}", taps[b], widths[k], widths[k + 1]) for b in branches]
            for k, taps in enumerate(self.taps)
        ]
        self.biases = [self.weight(f"bias_{k}", len(branches) * n) for k, n in enumerate(FILTERS)]

    def layers(self, x: Array, lengths: Array, convolve: Convolve) -> list[list[Array]]:
        """The activations (positions, cases, filters) of each layer and branch.

        Positions past a series' end are included, and must be masked by the caller.
        """
        maps = [[x] * len(self.taps[0])]
        for layer, kernels in enumerate(self.kernels):
            size = self.pool if layer < 2 else 1
            pooled = [
                max_pool(convolution.by_window(convolve, part, kernel, size), lengths)
                for part, kernel in zip(maps[-1], kernels, strict=True)
            ]
            maps.append(self._activate(pooled, layer))
            lengths = -(-lengths // size)
        return maps[1:]

    def truncated(self, x: Array, lengths: Array, convolve: Convolve) -> Summary:
        """The summary (cases, filters) of each series' first `lengths` samples."""

        def summarise(last: Array) -> Summary:
            covered = self._covered(len(last), lengths)
            is_newest = jnp.arange(len(last))[:, None] == ((lengths - 1) // self.pool**2)[None]
            maximum = jnp.where(covered > 0, last, 0).max(axis=0)
            mean = (last * covered).sum(axis=0) / covered.sum(axis=0)
            return Summary(maximum, mean, (last * is_newest[..., None]).sum(axis=0))

        branches = map(summarise, self.layers(x, lengths, convolve)[-1])
        return jax.tree.map(lambda *parts: jnp.concatenate(parts, axis=-1), *branches)

    def windows(self, x: Array, lengths: Array) -> Summary:
        """The summary (windows, cases, filters) at the end of each of the last layer's windows."""
        last = jnp.concatenate(self.layers(x, lengths, convolution.trainable)[-1], axis=-1)
        covered = self._covered(len(last), lengths)
        last = jnp.where(covered > 0, last, 0)
        mean = accumulate(jnp.add, last * covered) / covered.cumsum(axis=0)
        return Summary(accumulate(jnp.maximum, last), mean, last)

    def every_prefix(self, x: Array) -> Summary:
        """The summary (time, cases, filters) of every prefix, with time padded to whole windows.

        Inside, arrays are (windows, samples in a window, cases, filters). A window's last sample
        holds its finished value, and the others hold provisional ones. So only the newest tap of
        each deep kernel has to run at every sample.
        """

        def convolve(pooled: Array, kernel: Array) -> Array:
            history = convolution.exact(delayed(pooled[:, -1]), kernel[:-1])
            return history[:, None] + unfused(unfused(pooled) @ kernel[-1])

        stride = self.pool**2
        x = in_windows(x, stride).reshape(-1, *x.shape[1:])
        first = (convolution.by_window(convolution.exact, x, k, self.pool) for k in self.kernels[0])
        parts = [z.reshape(-1, 1, *z.shape[2:]) for z in first]
        for layer in (0, 1):
            pooled = [provisional_pool(in_windows(z, self.pool)) for z in parts]
            pooled = self._activate(pooled, layer)
            parts = list(map(convolve, pooled, self.kernels[layer + 1]))
        (newest,) = self._activate([jnp.concatenate(parts, axis=-1)], 2)

        finished = delayed(newest[:, -1])[:, None]
        maximum = jnp.maximum(accumulate(jnp.maximum, finished), newest)
        seen = np.arange(1, len(x) + 1, dtype=np.float32).reshape(-1, stride, 1, 1)
        mean = accumulate(jnp.add, finished) * (stride / seen) + newest * (seen[:1] / seen)
        summary = map(unfused, (maximum, mean, newest))
        return Summary(*(part.reshape(-1, *part.shape[2:]) for part in summary))

    def step(self, state: TrunkState, x: Array, time: Array) -> tuple[TrunkState, Summary]:
        """Advance streams that have seen `time` (cases,) samples by `x` (cases, inputs)."""
        # The branches' first layers share their input, so they run as one kernel.
        first, *deep = self.kernels
        padded = [jnp.pad(k, ((max(self.taps[0]) - len(k), 0), (0, 0), (0, 0))) for k in first]
        time = time[:, None]
        histories, open_maxima = [], []
        for layer, kernels in enumerate([[jnp.concatenate(padded, axis=-1)], *deep]):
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
            (x,) = self._activate([x], layer)

        maximum = jnp.maximum(state.maximum, x)
        total = state.total + x * (time % stride + 1).astype(x.dtype)
        state = TrunkState(
            tuple(histories),
            tuple(open_maxima),
            jnp.where(finishes, maximum, state.maximum),
            jnp.where(finishes, total, state.total),
        )
        return state, Summary(maximum, total / (time + 1).astype(x.dtype), x)

    def _activate(self, parts: list[Array], layer: int) -> list[Array]:
        """Apply a layer's bias, norm and ReLU to its filters, given in equal-sized `parts`.

        Bias and ReLU commute with a maximum, so they run after the pooling, on fewer values.
        """
        biases = jnp.split(self.biases[layer], len(parts))
        parts = [z + jnp.broadcast_to(b, z.shape) for z, b in zip(parts, biases, strict=True)]
        if self.channel_norm:
            squares = sum(jnp.square(z).mean(axis=-1, keepdims=True) for z in parts) / len(parts)
            parts = [z * lax.rsqrt(squares + _NORM_FLOOR) for z in parts]
        return [jax.nn.relu(z) for z in parts]

    def _covered(self, positions: int, lengths: Array) -> Array:
        """How many of a series' samples each last-layer position covers (positions, cases, 1)."""
        stride = self.pool**2
        remaining = lengths[None] - jnp.arange(positions)[:, None] * stride
        return jnp.clip(remaining, 0, stride).astype(jnp.float32)[..., None]
