"""MiniRocket's kernels (Dempster, Schmidt and Webb 2021), made causal; short ones; and levels.

Each comparison with a bias is a ramp, not a step, so that rounding cannot make a stream and
a batch disagree.
"""

import itertools
import math
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import numpy as np

from jetsc.series.namespace import namespace
from jetsc.training.network import Examples

TAPS = 9
_PATTERNS = np.array(
    [np.isin(range(TAPS), high) * 3 - 1 for high in itertools.combinations(range(TAPS), 3)]
).T  # (9, 84): three weights of 2 and six of -1.
KERNELS = _PATTERNS.shape[1]
BIASES = 2

_DIFFERENCED_ONE_IN = 3
_SHORT_SHARE, _SHORT_TAPS = 2 / 3, (2, 3, 4, 5)  # Of the kernels of a bank with gates.
_MOST_MIXED_CHANNELS = 4
_BIAS_SAMPLES = 512
_EARLY_LEAN = 1.5  # Bias samples fall at a uniform draw to this power of a series' length.
_RAMP_WIDTH = 0.02  # Of the kernel's interquartile range.
_LEVEL_RAMP_WIDTH = 0.5  # Of its standard deviation: wide, so that a mean ramp measures a level.
_LEVELS_ONE_IN = (6, 3)  # The fewest and most groups that read levels. Many channels need more.
_LEVELS_A_CHANNEL = 12
_PEAK_GAIN = 3.0  # For each standard deviation of a kernel's outputs.
_LEVEL_SPANS = (1, 3, 9)  # Taps.
_LEVEL_DILATION = 1 / 64  # The largest, as a share of the horizon.
_LEAST_RELATIVE_WIDTH, _LEAST_WIDTH = 1e-3, 1e-4  # Both far above float32's rounding.


class Bank(NamedTuple):
    """Groups of 84 kernels that share a dilation, and read the series or its differences."""

    lags: Any  # (groups, taps)
    differenced: Any  # (groups,) 0 or 1
    kernels: Any  # (groups, taps * channels read, kernels), in units of the ramp's width
    biases: Any  # (groups, biases, kernels)
    channels: Any = None  # (groups, channels read); None if every group reads them all
    gates: Any = None  # like `biases`, but the nth is on the outputs of the nth group further on
    peak_gains: Any = None  # (groups, kernels)

    def parameters(self) -> dict[str, Any]:
        return {name: part for name, part in self._asdict().items() if part is not None}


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

    def read(at: Any) -> Any:
        at = xp.clip(at, 0, x.shape[1] - 1)
        if bank.channels is None:
            return x[case, at]
        return x[case[..., None], at[..., None], bank.channels[:, None, None, None]]

    taps, before = read(position), read(position - 1)
    taps = taps - before * bank.differenced[:, None, None, None, None]
    taps = xp.where(position[..., None] >= 0, taps, 0)
    outputs = taps.reshape(len(taps), -1, bank.kernels.shape[1]) @ bank.kernels
    return outputs.reshape(*taps.shape[:3], -1)


def channels_read(channels: int) -> int:
    """By each group of a bank with gates: at most one for each of its kernels."""
    return min(channels, KERNELS)


def fewest_groups(channels: int) -> int:
    """That give each channel a kernel of shape and one of level, if it takes several hands."""
    return 2 * math.ceil(channels / KERNELS) if channels > KERNELS else 1


def draw_bank(
    groups: int, examples: Examples, rng: np.random.Generator, *, gated: bool = False
) -> Bank:
    """Kernels of shape and of level, with biases at quantiles of their outputs."""
    _, channels, horizon = examples.x.shape
    read = channels_read(channels) if gated else channels
    fewest, most = (groups // one_in for one_in in _LEVELS_ONE_IN)
    levels = int(np.clip(round(channels * _LEVELS_A_CHANNEL / KERNELS), fewest, most))
    if read < channels:
        levels = max(levels, fewest_groups(channels) // 2)
    kinds = (
        _shape_kernels(groups - levels, read, horizon, _SHORT_SHARE * gated, rng),
        _level_kernels(levels, read, horizon, rng),
    )
    # Levels go among the shapes, since neighbours gate each other.
    order = np.argsort(
        np.concatenate([(np.arange(n) + 0.5) / n for n in (groups - levels, levels)])
    )
    dilations, differenced, kernels, widths = (
        np.concatenate(parts)[order] for parts in zip(*kinds, strict=True)
    )
    lags = (dilations[:, None] * np.arange(TAPS)).astype(np.int32)
    kernels = kernels.reshape(groups, -1, KERNELS).astype(np.float32)
    every = np.arange(channels, dtype=np.int32)  # Each kind's groups are dealt them in turn.
    dealt = np.concatenate([np.resize(every, (n, read)) for n in (groups - levels, levels)])[order]
    bank = Bank(lags, np.float32(differenced), kernels, None, dealt if read < channels else None)
    return _fit_bank(bank, _sorted_outputs(bank, examples, rng), widths, gated, rng)


def _sorted_outputs(bank: Bank, examples: Examples, rng: np.random.Generator) -> np.ndarray:
    """(groups, samples, kernels), at random places in the series. One group's taps at a time."""
    case = rng.integers(len(examples.x), size=_BIAS_SAMPLES)
    time = (rng.random(_BIAS_SAMPLES) ** _EARLY_LEAN * examples.lengths[case]).astype(int)
    each = (jax.tree.map(itemgetter([group]), bank) for group in range(len(bank.lags)))
    outputs = [responses(own, examples.x.swapaxes(1, 2), time[None], case)[0, 0] for own in each]
    return np.sort(outputs, axis=1)


def _fit_bank(
    bank: Bank, outputs: np.ndarray, widths: np.ndarray, gated: bool, rng: np.random.Generator
) -> Bank:
    """With biases among its sorted `outputs`, in units of ramps that are `widths` of a spread."""
    groups = len(outputs)

    def quantiles() -> np.ndarray:
        strata = rng.random((groups, BIASES, KERNELS)).argsort(axis=1)
        shares = (strata + rng.random(strata.shape)) / BIASES
        return np.take_along_axis(outputs, (shares * _BIAS_SAMPLES).astype(int), axis=1)

    biases, gates = quantiles(), quantiles()
    quartiles = outputs[:, [_BIAS_SAMPLES // 4, 3 * _BIAS_SAMPLES // 4]]
    spread, deviation = np.diff(quartiles, axis=1), outputs.std(axis=1, keepdims=True)
    # On a channel that seldom changes, the quartiles differ only by rounding.
    by_deviation = (spread < _LEAST_WIDTH) | (widths == _LEVEL_RAMP_WIDTH)[:, None, None]
    width = widths[:, None, None] * np.where(by_deviation, deviation, spread)
    width += (
        _LEAST_RELATIVE_WIDTH * np.abs([biases, gates]).max(axis=(0, 2))[:, None] + _LEAST_WIDTH
    )
    if gated:  # A ramp then runs from 0 to 1, and not from -1.
        biases, gates, width = biases - width, gates - width, 2 * width
        gates = np.stack([np.roll((gates / width)[:, b], -1 - b, 0) for b in range(BIASES)], axis=1)
        gains = _PEAK_GAIN * width / (deviation + width)
        bank = bank._replace(gates=np.float32(gates), peak_gains=np.float32(gains[:, 0]))
    return bank._replace(
        kernels=np.float32(bank.kernels / width), biases=np.float32(biases / width)
    )


def _shape_kernels(
    groups: int, channels: int, horizon: int, short_share: float, rng: np.random.Generator
) -> _Kind:
    """MiniRocket's patterns or short ones, on mixes of channels, at dilations of every scale."""
    dilations = np.geomspace(1, max(1, (horizon - 1) / (TAPS - 1)), groups).astype(int)
    patterns = _PATTERNS[:, rng.random((groups, KERNELS)).argsort(axis=1)]
    if short_share:
        is_short = rng.random((groups, KERNELS)) < short_share
        patterns = np.where(is_short, _short_patterns(groups, rng), patterns)
    kernels = np.einsum("tgk,gkc->gtck", patterns, _channel_mixes((groups, KERNELS, channels), rng))
    differenced = np.arange(groups) % _DIFFERENCED_ONE_IN == 1
    return _Kind(dilations, differenced, kernels, np.full(groups, _RAMP_WIDTH))


def _short_patterns(groups: int, rng: np.random.Generator) -> np.ndarray:
    """(taps, groups, kernels): random weights that sum to zero, on the newest few taps.

    A prefix's last samples have passed under only the first taps of a long kernel.
    """
    taps = rng.choice(_SHORT_TAPS, (groups, KERNELS))
    used = np.arange(TAPS)[:, None, None] < taps
    weights = rng.normal(size=used.shape) * used
    weights = (weights - weights.sum(axis=0) / taps) * used
    return weights / np.abs(weights).max(axis=0)


def _level_kernels(groups: int, channels: int, horizon: int, rng: np.random.Generator) -> _Kind:
    """Short moving averages of each channel in turn. The patterns sum to zero, and miss levels."""
    dilations = np.geomspace(1, max(1, horizon * _LEVEL_DILATION), groups).astype(int)
    channel = np.resize(rng.permutation(channels), (groups, 1, 1, KERNELS))
    span = rng.choice(_LEVEL_SPANS, channel.shape)
    averages = (np.arange(TAPS)[:, None, None] < span) / span * rng.choice([-1, 1], span.shape)
    kernels = averages * (np.arange(channels)[:, None] == channel)
    return _Kind(dilations, np.zeros(groups, bool), kernels, np.full(groups, _LEVEL_RAMP_WIDTH))


def _channel_mixes(shape: tuple[int, int, int], rng: np.random.Generator) -> np.ndarray:
    """For each kernel, signs on a few channels and zeros on the rest."""
    used = rng.integers(1, min(shape[-1], _MOST_MIXED_CHANNELS) + 1, size=(*shape[:-1], 1))
    mixed = rng.random(shape).argsort(axis=-1) < used
    # A full hand may be its channels' only one, so none is left to chance.
    if shape[-1] == KERNELS:
        mixed |= np.eye(KERNELS, dtype=bool)
    return mixed * rng.choice([-1.0, 1.0], size=shape)
