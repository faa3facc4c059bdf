"""MiniRocket's kernels (Dempster, Schmidt and Webb 2021), made causal, and kernels of level.

Each comparison with a bias is a ramp, not a step, so that rounding cannot make a stream and
a batch disagree.
"""

import itertools
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jetsc.series.namespace import namespace
from jetsc.training.network import Examples

TAPS = 9
_PATTERNS = np.array(
    [np.isin(range(TAPS), high) * 3 - 1 for high in itertools.combinations(range(TAPS), 3)]
).T  # (9, 84): three weights of 2 and six of -1.
KERNELS = _PATTERNS.shape[1]
BIASES = 2

_DIFFERENCED_ONE_IN = 3
_MOST_MIXED_CHANNELS = 4
_BIAS_SAMPLES = 512
_EARLY_LEAN = 1.5  # Bias samples fall at a uniform draw to this power of a series' length.
_RAMP_WIDTH = 0.02  # Of the kernel's interquartile range.
_LEVEL_RAMP_WIDTH = 0.5  # Of its standard deviation: wide, so that a mean ramp measures a level.
_LEVELS_ONE_IN = (6, 3)  # The fewest and most groups that read levels. Many channels need more.
_LEVELS_A_CHANNEL = 12
_LEVEL_SPANS = (1, 3, 9)  # Taps.
_LEVEL_DILATION = 1 / 64  # The largest, as a share of the horizon.
_LEAST_RELATIVE_WIDTH, _LEAST_WIDTH = 1e-3, 1e-4  # Both far above float32's rounding.


class Bank(NamedTuple):
    """Groups of 84 kernels that share a dilation, and read the series or its differences."""

    lags: Any  # (groups, taps)
    differenced: Any  # (groups,) 0 or 1
    kernels: Any  # (groups, taps * channels, kernels), in units of the ramp's width
    biases: Any  # (groups, biases, kernels)


class _Kind(NamedTuple):
    """Groups of kernels of one kind, before they are fitted to the data."""

    dilations: np.ndarray  # (groups,)
    differenced: np.ndarray  # (groups,)
    kernels: np.ndarray  # (groups, taps, channels, kernels)
    ramp_widths: np.ndarray  # (groups,)


def responses(bank: Bank, x: Any, time: Any, case: Any = None) -> Any:
    """(groups, looks, cases, kernels): each kernel's output on `x` (series, time, channels).

    `time` (looks, cases) or (looks, 1) holds the positions of the kernels' newest taps, and `case`
    (cases,) the series to read; by default, each in turn.
    """
    xp = namespace(x, time, *bank)
    position = time[None, :, :, None] - bank.lags[:, None, None, :]
    case = (xp.arange(len(x)) if case is None else case)[None, None, :, None]
    taps, before = (x[case, xp.clip(at, 0, x.shape[1] - 1)] for at in (position, position - 1))
    taps = taps - before * bank.differenced[:, None, None, None, None]
    taps = xp.where(position[..., None] >= 0, taps, 0)
    outputs = taps.reshape(len(taps), -1, bank.kernels.shape[1]) @ bank.kernels
    return outputs.reshape(*taps.shape[:3], -1)


def ramps(bank: Bank, outputs: Array) -> Array:
    """(groups, cases, kernels) -> (cases, groups, biases, kernels), from -1 to 1."""
    return jnp.clip(outputs.swapaxes(0, 1)[:, :, None] - bank.biases[None], -1, 1)


def draw_bank(groups: int, examples: Examples, rng: np.random.Generator) -> Bank:
    """Kernels of shape and of level, with biases at quantiles of their outputs."""
    _, channels, horizon = examples.x.shape
    fewest, most = (groups // one_in for one_in in _LEVELS_ONE_IN)
    levels = int(np.clip(round(channels * _LEVELS_A_CHANNEL / KERNELS), fewest, most))
    kinds = (
        _shape_kernels(groups - levels, channels, horizon, rng),
        _level_kernels(levels, channels, horizon, rng),
    )
    dilations, differenced, kernels, widths = map(np.concatenate, zip(*kinds, strict=True))
    lags = (dilations[:, None] * np.arange(TAPS)).astype(np.int32)
    bank = Bank(lags, differenced.astype(np.float32), kernels.reshape(groups, -1, KERNELS), None)

    case = rng.integers(len(examples.x), size=_BIAS_SAMPLES)
    time = (rng.random(_BIAS_SAMPLES) ** _EARLY_LEAN * examples.lengths[case]).astype(int)
    outputs = np.sort(responses(bank, examples.x.swapaxes(1, 2), time[None], case)[:, 0], axis=1)

    shares = (np.arange(BIASES)[:, None] + rng.random((groups, BIASES, KERNELS))) / BIASES
    biases = np.take_along_axis(outputs, (shares * _BIAS_SAMPLES).astype(int), axis=1)
    quartiles = outputs[:, [_BIAS_SAMPLES // 4, 3 * _BIAS_SAMPLES // 4]]
    spread, deviation = np.diff(quartiles, axis=1), outputs.std(axis=1, keepdims=True)
    # On a channel that seldom changes, the quartiles differ only by rounding.
    by_deviation = (spread < _LEAST_WIDTH) | (np.arange(groups) >= groups - levels)[:, None, None]
    spread = np.where(by_deviation, deviation, spread)
    width = widths[:, None, None] * spread
    width = width + _LEAST_RELATIVE_WIDTH * np.abs(biases).max(axis=1)[:, None] + _LEAST_WIDTH
    kernels, biases = ((part / width).astype(np.float32) for part in (bank.kernels, biases))
    return bank._replace(kernels=kernels, biases=biases)


def _shape_kernels(groups: int, channels: int, horizon: int, rng: np.random.Generator) -> _Kind:
    """MiniRocket's patterns on mixes of channels, at dilations that span the horizon."""
    dilations = np.geomspace(1, max(1, (horizon - 1) / (TAPS - 1)), groups).astype(int)
    kernels = np.einsum("tk,gkc->gtck", _PATTERNS, _channel_mixes((groups, KERNELS, channels), rng))
    differenced = np.arange(groups) % _DIFFERENCED_ONE_IN == 1
    return _Kind(dilations, differenced, kernels, np.full(groups, _RAMP_WIDTH))


def _level_kernels(groups: int, channels: int, horizon: int, rng: np.random.Generator) -> _Kind:
    """Short moving averages of each channel in turn. The patterns sum to zero, and miss levels."""
    dilations = np.geomspace(1, max(1, horizon * _LEVEL_DILATION), groups).astype(int)
    channel = np.resize(rng.permutation(channels), (groups, 1, 1, KERNELS))
    span = rng.choice(_LEVEL_SPANS, channel.shape)
    averages = (np.arange(TAPS)[:, None, None] < span) / span
    kernels = averages * (np.arange(channels)[:, None] == channel)
    return _Kind(dilations, np.zeros(groups, bool), kernels, np.full(groups, _LEVEL_RAMP_WIDTH))


def _channel_mixes(shape: tuple[int, int, int], rng: np.random.Generator) -> np.ndarray:
    """For each kernel, signs on a few channels and zeros on the rest."""
    used = rng.integers(1, min(shape[-1], _MOST_MIXED_CHANNELS) + 1, size=(*shape[:-1], 1))
    return (rng.random(shape).argsort(axis=-1) < used) * rng.choice([-1.0, 1.0], size=shape)
