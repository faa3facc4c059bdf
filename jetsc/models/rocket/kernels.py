"""CausalRocket's random kernels, and the biases that their outputs are compared with.

*Shape* kernels sum to zero. They are MiniRocket's (Dempster, Schmidt and Webb 2021) made causal, or
short random ones. *Level* kernels are short moving averages, which see the offset that the shape
kernels cannot.

An output is compared with its bias by a narrow linear ramp rather than a step, so that a rounding
error cannot make a stream disagree with a batch.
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
KERNELS = _PATTERNS.shape[1]  # The kernels in a group.
BIASES = 2  # The biases of each kernel.

_DIFFERENCED_ONE_IN = 3  # One in this many groups of shape kernels reads first differences.
# With gates, this fraction of the shape kernels is short, with one of these numbers of taps.
_SHORT_FRACTION, _SHORT_TAPS = 2 / 3, (2, 3, 4, 5)
_MAX_MIXED_CHANNELS = 4
_BIAS_SAMPLES = 512  # The outputs from whose quantiles a kernel's biases are drawn.
_EARLY_POWER = 1.5  # Those outputs favour early times: they are at `length * uniform ** 1.5`.
_RAMP_WIDTH = 0.02  # A shape kernel's ramp, as a fraction of its outputs' interquartile range.
# A level kernel's ramp, in standard deviations. It is wide, so that its mean measures the level.
_LEVEL_RAMP_WIDTH = 0.5
# From a sixth to a third of the groups have level kernels, depending on the number of channels.
_LEVELS_ONE_IN = (6, 3)
_LEVELS_PER_CHANNEL = 12
_PEAK_GAIN = 3.0  # A peak is scaled to this many units for each standard deviation of outputs.
_LEVEL_SPANS = (1, 3, 9)  # The lengths of the moving averages, in taps.
_LEVEL_DILATION = 1 / 64  # Their largest dilation, as a fraction of the horizon.
# A ramp is never narrower than these, which are far above float32's rounding error.
_MIN_RELATIVE_WIDTH, _MIN_WIDTH = 1e-3, 1e-4


class Bank(NamedTuple):
    """Groups of 84 kernels. Those of a group share a dilation and an input.

    Attributes:
        lags: How many samples back each tap reads (groups, taps).
        differenced: 1 if a group reads first differences, and 0 if it reads the series (groups,).
        kernels: The weights (groups, taps * channels read, kernels), divided by the ramp's width.
        biases: The thresholds (groups, biases, kernels), in the same units.
        channels: The channels that each group reads (groups, channels read), or None for all.
        gates: Thresholds shaped like `biases`, or None for no gates. The gate for bias `b` of group
            `g` applies to the same kernel of group `g + b + 1`, wrapping around.
        peak_gains: The scale of each kernel's maximum (groups, kernels), or None for no gates.
    """

    lags: Any
    differenced: Any
    kernels: Any
    biases: Any
    channels: Any = None
    gates: Any = None
    peak_gains: Any = None

    def parameters(self) -> dict[str, Any]:
        """The arrays that are not None, by name, as they are stored in a network's variables."""
        return {name: part for name, part in self._asdict().items() if part is not None}


class _Kind(NamedTuple):
    """Groups of shape kernels, or of level kernels, before their biases are drawn."""

    dilations: np.ndarray  # (groups,)
    differenced: np.ndarray  # (groups,)
    kernels: np.ndarray  # (groups, taps, channels, kernels)
    ramp_widths: np.ndarray  # (groups,)


def responses(bank: Bank, x: Any, time: Any, case: Any = None) -> Any:
    """Every kernel's output at some positions of some series, with NumPy or with JAX.

    Args:
        bank: The kernels.
        x: The series (series, time, channels).
        time: The positions of the kernels' newest tap (samples, cases), or (samples, 1) for all
            cases.
        case: The series to read for each case (cases,). By default, each series in order.

    Returns:
        The outputs (groups, samples, cases, kernels).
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
    """The channels that each group of a gated bank reads: at most one for each kernel."""
    return min(channels, KERNELS)


def min_groups(channels: int) -> int:
    """The groups that it takes to give every channel a shape kernel and a level kernel."""
    return 2 * math.ceil(channels / KERNELS) if channels > KERNELS else 1


def draw_bank(
    groups: int, examples: Examples, rng: np.random.Generator, *, gated: bool = False
) -> Bank:
    """Draw shape and level kernels, with biases at random quantiles of their outputs on data."""
    _, channels, horizon = examples.x.shape
    read = channels_read(channels) if gated else channels
    min_levels, max_levels = (groups // one_in for one_in in _LEVELS_ONE_IN)
    levels = int(np.clip(round(channels * _LEVELS_PER_CHANNEL / KERNELS), min_levels, max_levels))
    if read < channels:
        levels = max(levels, min_groups(channels) // 2)
    kinds = (
        _shape_kernels(groups - levels, read, horizon, _SHORT_FRACTION * gated, rng),
        _level_kernels(levels, read, horizon, rng),
    )
    # The level groups are spread among the shape groups, because neighbours gate each other.
    order = np.argsort(
        np.concatenate([(np.arange(n) + 0.5) / n for n in (groups - levels, levels)])
    )
    dilations, differenced, kernels, widths = (
        np.concatenate(parts)[order] for parts in zip(*kinds, strict=True)
    )
    lags = (dilations[:, None] * np.arange(TAPS)).astype(np.int32)
    kernels = kernels.reshape(groups, -1, KERNELS).astype(np.float32)
    # If a group cannot read every channel, the groups of each kind get them round-robin.
    every = np.arange(channels, dtype=np.int32)
    assigned = np.concatenate([np.resize(every, (n, read)) for n in (groups - levels, levels)])[
        order
    ]
    bank = Bank(lags, np.float32(differenced), kernels, None, assigned if read < channels else None)
    return _fit_bank(bank, _sorted_outputs(bank, examples, rng), widths, gated, rng)


def _sorted_outputs(bank: Bank, examples: Examples, rng: np.random.Generator) -> np.ndarray:
    """Sorted outputs (groups, samples, kernels) at random places, computed a group at a time."""
    case = rng.integers(len(examples.x), size=_BIAS_SAMPLES)
    time = (rng.random(_BIAS_SAMPLES) ** _EARLY_POWER * examples.lengths[case]).astype(int)
    each = (jax.tree.map(itemgetter([group]), bank) for group in range(len(bank.lags)))
    outputs = [
        responses(group_bank, examples.x.swapaxes(1, 2), time[None], case)[0, 0]
        for group_bank in each
    ]
    return np.sort(outputs, axis=1)


def _fit_bank(
    bank: Bank, outputs: np.ndarray, widths: np.ndarray, gated: bool, rng: np.random.Generator
) -> Bank:
    """Draw biases from the sorted `outputs`, and divide the bank by the widths of its ramps.

    `widths` (groups,) are relative to the spread of each kernel's outputs.
    """
    groups = len(outputs)

    def quantiles() -> np.ndarray:
        strata = rng.random((groups, BIASES, KERNELS)).argsort(axis=1)
        fractions = (strata + rng.random(strata.shape)) / BIASES
        return np.take_along_axis(outputs, (fractions * _BIAS_SAMPLES).astype(int), axis=1)

    biases, gates = quantiles(), quantiles()
    quartiles = outputs[:, [_BIAS_SAMPLES // 4, 3 * _BIAS_SAMPLES // 4]]
    spread, deviation = np.diff(quartiles, axis=1), outputs.std(axis=1, keepdims=True)
    # On a channel that seldom changes, the quartiles differ only by rounding.
    by_deviation = (spread < _MIN_WIDTH) | (widths == _LEVEL_RAMP_WIDTH)[:, None, None]
    width = widths[:, None, None] * np.where(by_deviation, deviation, spread)
    width += _MIN_RELATIVE_WIDTH * np.abs([biases, gates]).max(axis=(0, 2))[:, None] + _MIN_WIDTH
    if gated:  # A gated ramp runs from 0 to 1, rather than from -1 to 1.
        biases, gates, width = biases - width, gates - width, 2 * width
        gates = np.stack([np.roll((gates / width)[:, b], -1 - b, 0) for b in range(BIASES)], axis=1)
        gains = _PEAK_GAIN * width / (deviation + width)
        bank = bank._replace(gates=np.float32(gates), peak_gains=np.float32(gains[:, 0]))
    return bank._replace(
        kernels=np.float32(bank.kernels / width), biases=np.float32(biases / width)
    )


def _shape_kernels(
    groups: int, channels: int, horizon: int, short_fraction: float, rng: np.random.Generator
) -> _Kind:
    """MiniRocket's patterns or short ones, on mixes of channels, at geometric dilations."""
    dilations = np.geomspace(1, max(1, (horizon - 1) / (TAPS - 1)), groups).astype(int)
    patterns = _PATTERNS[:, rng.random((groups, KERNELS)).argsort(axis=1)]
    if short_fraction:
        is_short = rng.random((groups, KERNELS)) < short_fraction
        patterns = np.where(is_short, _short_patterns(groups, rng), patterns)
    kernels = np.einsum("tgk,gkc->gtck", patterns, _channel_mixes((groups, KERNELS, channels), rng))
    differenced = np.arange(groups) % _DIFFERENCED_ONE_IN == 1
    return _Kind(dilations, differenced, kernels, np.full(groups, _RAMP_WIDTH))


def _short_patterns(groups: int, rng: np.random.Generator) -> np.ndarray:
    """Random weights (taps, groups, kernels) that sum to zero, on only the newest few taps.

    They respond quickly, whereas a prefix's newest samples have reached only part of a long kernel.
    """
    taps = rng.choice(_SHORT_TAPS, (groups, KERNELS))
    used = np.arange(TAPS)[:, None, None] < taps
    weights = rng.normal(size=used.shape) * used
    weights = (weights - weights.sum(axis=0) / taps) * used
    return weights / np.abs(weights).max(axis=0)


def _level_kernels(groups: int, channels: int, horizon: int, rng: np.random.Generator) -> _Kind:
    """Short moving averages, each of one channel."""
    dilations = np.geomspace(1, max(1, horizon * _LEVEL_DILATION), groups).astype(int)
    channel = np.resize(rng.permutation(channels), (groups, 1, 1, KERNELS))
    span = rng.choice(_LEVEL_SPANS, channel.shape)
    averages = (np.arange(TAPS)[:, None, None] < span) / span * rng.choice([-1, 1], span.shape)
    kernels = averages * (np.arange(channels)[:, None] == channel)
    return _Kind(dilations, np.zeros(groups, bool), kernels, np.full(groups, _LEVEL_RAMP_WIDTH))


def _channel_mixes(shape: tuple[int, int, int], rng: np.random.Generator) -> np.ndarray:
    """For each kernel, random signs on a few channels and zeros on the rest."""
    used = rng.integers(1, min(shape[-1], _MAX_MIXED_CHANNELS) + 1, size=(*shape[:-1], 1))
    mixed = rng.random(shape).argsort(axis=-1) < used
    # A group that reads 84 channels may be the only one to read them, so each must get a kernel.
    if shape[-1] == KERNELS:
        mixed |= np.eye(KERNELS, dtype=bool)
    return mixed * rng.choice([-1.0, 1.0], size=shape)
