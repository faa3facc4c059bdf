"""A monitor's network: a classifier head and a model of normal, on one running state.

The head reads ROCKET-style features, which are the proportions of positive values (PPV) of random
convolution kernels, and statistics of each channel. All are exponentially weighted, so they do not
depend on when a stream began.
"""

from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jetsc.models.rocket.kernels import BIASES, KERNELS, TAPS, Bank, draw_bank, responses
from jetsc.models.rocket.network import soften
from jetsc.monitoring.events import NONE
from jetsc.monitoring.freezing import Freeze
from jetsc.monitoring.levels import STATISTICS, Levels, Scales
from jetsc.monitoring.normal import ANOMALY_GAIN, SMOOTHING, VIEWS, NormalModel, Views
from jetsc.monitoring.sensors import Sample
from jetsc.ops.fusion import unfused
from jetsc.series.namespace import namespace
from jetsc.training.network import Examples, Shape

MAX_BLOCK = 256  # In samples.
BASELINE_WINDOWS = 8  # The span of each channel's baseline.

_KERNEL_GROUPS = 5
_PPV_SPANS = np.array([1 / 8, 1 / 2], np.float32)  # In windows.
_RECEPTIVE_FIELD = 1 / 2  # The widest kernel spans this many windows.
_CONTRIBUTION_SPAN = np.array([8], np.float32)  # In samples.
_NOISE_FLOOR = 0.1  # A channel's noise is at least this fraction of its median in training.
_FLAT_NOISE_FLOOR, _ROUNDING = 1e-3, 1e-5  # The floor if that median is 0, and a margin on both.
_MASKED_LOGIT = -1e4


class Memory(NamedTuple):
    """The network's state. Its field names are keys in saved streams."""

    levels: Levels
    swings: Array  # (cases, receptive field, channels) the latest detrended samples, oldest first
    shares: Array  # (cases, 2, kernel features) the PPV features, over two spans
    distances: Array  # (cases, 2, 4) the smoothed log Mahalanobis distances
    contributions: Array  # (cases, 1, channels) each channel's part in those distances
    freeze: Freeze


class Features(NamedTuple):
    ppv: Any  # (..., 2 * kernel features)
    statistics: Any  # (..., 18 * channels)


class Outputs(NamedTuple):
    logits: Any  # (..., classes)
    distances: Any  # (..., 2, 4)
    anomaly: Any  # (...) the anomaly score
    contributions: Any  # (..., 2, channels) to the likeliest event's log odds, and to the distances


class Mixes(NamedTuple):
    """Random features: clipped sums of a few statistics each, which make the head nonlinear."""

    low: Any  # (statistics,) each statistic is clipped to its range in training
    high: Any
    centre: Any
    mixing: Any  # (statistics, mixes)
    biases: Any  # (mixes,)

    def apply(self, statistics: Any) -> tuple[Any, Any]:
        """Give the clipped, centred statistics (rows, n) and the random features (rows, mixes)."""
        xp = namespace(statistics, *self)
        centred = xp.clip(statistics, self.low[None], self.high[None]) - self.centre[None]
        return centred, xp.clip(centred @ self.mixing - self.biases[None], -1, 1)


class MonitorNetwork(nn.Module):
    """The network, for signals of any length. Its shape's `horizon` is the window.

    Every monitor has the parameters `least_noise` and `spans`: each channel's noise floor, and the
    span of its baseline. The others are optional:

    - With two classes or more, there are the kernels (`bank`), the random features (`mixes`) and
      the `head`. The head has an `intercept`, and weights for the PPV features (`shares`), the
      statistics (`measures`) and the `mixes`. The kernels mix channels, so alarms are attributed
      to channels by a diagonal discriminant on the statistics (`profiles`).
    - With a resting class, there are the model of `normal` and the anomaly score above which the
      baseline freezes (`freeze_at`). Without them, the baseline never freezes.
    """

    shape: Shape
    normal: int = NONE  # The resting class's code.

    @nn.nowrap
    def initial_parameters(self, excerpts: np.ndarray, rng: np.random.Generator) -> dict[str, Any]:
        """Set the parameters that need no labels, from scaled excerpts (cases, channels, time)."""
        changes = np.abs(np.diff(excerpts)).mean(axis=-1)
        median = np.median(changes, axis=0)
        least_noise = np.where(median > 0, _NOISE_FLOOR * median, _FLAT_NOISE_FLOOR) + _ROUNDING
        spans = np.full(len(median), BASELINE_WINDOWS * self.shape.horizon, np.float32)
        parameters = {"least_noise": least_noise.astype(np.float32), "spans": spans}
        if self.shape.classes == 1:
            return parameters
        swings = (excerpts - excerpts.mean(axis=-1, keepdims=True))[..., 1 - self.receptive_field :]
        cases = np.arange(len(swings))
        examples = Examples(swings, np.full_like(cases, swings.shape[-1]), cases, cases)
        bank = draw_bank(_KERNEL_GROUPS, examples, rng)
        # A constant channel teaches the head nothing, so it must not move the head's features.
        varies = np.tile(changes.any(axis=0), TAPS)[None, :, None]
        return parameters | {"bank": bank._replace(kernels=bank.kernels * varies).parameters()}

    @property
    def receptive_field(self) -> int:
        """The kernels' receptive field in samples, with one more for a difference."""
        width = max(TAPS, int(_RECEPTIVE_FIELD * self.shape.horizon))
        return width + 1 if self.shape.classes > 1 else 1

    @property
    def block(self) -> int:
        """The samples between updates of the freeze: a power of two, of up to two windows."""
        return min(1 << self.shape.horizon.bit_length(), MAX_BLOCK)

    @nn.nowrap
    def start(self, cases: int) -> Memory:
        def zeros(*shape: int) -> Array:
            return jnp.zeros((cases, *shape), jnp.float32)

        channels = self.shape.channels
        return Memory(
            levels=Levels.blank(cases, channels),
            swings=zeros(self.receptive_field, channels),
            shares=zeros(
                len(_PPV_SPANS),
                _KERNEL_GROUPS * BIASES * KERNELS if self.receptive_field > 1 else 1,
            ),
            distances=zeros(len(SMOOTHING), VIEWS),
            contributions=zeros(1, channels),
            freeze=Freeze(zeros(), zeros(), zeros()),
        )

    def step(self, state: Memory, sample: Sample, time: Array) -> tuple[Memory, Outputs]:
        """Advance streams that have seen `time` (cases,) samples by one more sample."""
        if self._has("normal"):
            is_new_block = time % self.block == 0
            state = state._replace(
                freeze=choose(is_new_block, state.freeze.next_block(), state.freeze)
            )
        levels = state.levels.add(self._scales, sample.value, sample.failing, state.freeze.frozen)
        swings = jnp.concatenate([state.swings[:, 1:], levels.swing[:, None]], axis=1)
        activations = unfused(
            self._activations(swings, jnp.full((1, 1), self.receptive_field - 1))[0]
        )
        latest = activations, *self._distances(sample, state.levels, levels)
        means = _update_means(state[2:5], (latest, self._rates(levels)))[0]
        outputs = self._outputs(levels, *means)
        freeze = self._freeze(
            state.freeze, *jax.tree.map(lambda a: a[None], (outputs, sample.valid))
        )
        return choose(sample.valid, Memory(levels, swings, *means, freeze), state), outputs

    def advance(self, state: Memory, samples: Sample) -> tuple[Memory, Outputs]:
        """A far faster equivalent of `step`, for `samples` (time, cases, ...) in whole blocks."""

        def advance_block(state: Memory, block: Sample) -> tuple[Memory, Outputs]:
            state = state._replace(freeze=state.freeze.next_block())
            state, (_, levels, *means) = self._scan_block(state, block)
            outputs = _by_rows(self._outputs, levels, *means)
            freeze = self._freeze(state.freeze, outputs, block.valid)
            return state._replace(freeze=freeze), outputs

        if not self._has("normal"):
            return advance_block(state, samples)
        blocks = jax.tree.map(lambda a: a.reshape(-1, self.block, *a.shape[1:]), samples)
        state, outputs = lax.scan(advance_block, state, blocks)
        return state, jax.tree.map(lambda a: a.reshape(-1, *a.shape[2:]), outputs)

    def features(self, state: Memory, samples: Sample) -> tuple[Memory, tuple[Features, Views]]:
        """Like `advance`, but give the inputs of the head and the model of normal, for fitting."""
        state, (before, levels, ppv, *_) = self._scan_block(state, samples)
        features = Features(ppv.reshape(*samples.valid.shape, -1), levels.statistics(self._scales))
        return state, (features, self._views(samples, before, levels))

    def _scan_block(self, state: Memory, samples: Sample) -> tuple[Memory, tuple[Any, ...]]:
        """Give the final state and, for each sample, the levels around it and the running means."""
        valid, scales, frozen = samples.valid, self._scales, state.freeze.frozen

        def add(levels: Levels, sample: Sample) -> tuple[Levels, Levels]:
            new = levels.add(scales, sample.value, sample.failing, frozen)
            return (choose(sample.valid, new, levels),) * 2

        last_levels, levels = lax.scan(add, state.levels, samples)
        before = jax.tree.map(lambda a, b: jnp.concatenate([a[None], b[:-1]]), state.levels, levels)
        # Invalid samples are skipped, so they leave no gap in the kernels' input.
        newest, case = (
            self.receptive_field - 1 + jnp.cumsum(valid, axis=0),
            jnp.arange(valid.shape[1]),
        )
        swings = jnp.pad(state.swings, ((0, 0), (0, len(valid)), (0, 0)))
        swings = swings.at[case[None], newest].add(levels.swing * valid[..., None])
        latest = (
            self._activations(swings, newest),
            *_by_rows(self._distances, samples, before, levels),
        )
        rates = tuple(rate * valid[..., None, None] for rate in self._rates(levels))
        last_means, means = lax.scan(_update_means, state[2:5], (latest, rates))
        kept = swings[
            case[:, None], newest[-1][:, None] + jnp.arange(1 - self.receptive_field, 1)[None]
        ]
        return Memory(last_levels, kept, *last_means, state.freeze), (before, levels, *means)

    def _has(self, name: str) -> bool:
        return self.has_variable("params", name)

    def _parameter(self, name: str) -> Any:
        return jax.tree.map(jnp.asarray, self.get_variable("params", name))

    @property
    def _scales(self) -> Scales:
        return Scales(self.shape.horizon, self._parameter("least_noise"), self._parameter("spans"))

    def _rates(self, levels: Levels) -> tuple[Array, ...]:
        spans = _PPV_SPANS * self.shape.horizon, SMOOTHING, _CONTRIBUTION_SPAN
        return tuple(map(levels.rates, spans))

    def _activations(self, swings: Array, newest: Array) -> Array:
        """Threshold the kernels' outputs softly, at the positions `newest` (time, cases)."""
        if not self._has("bank"):
            return jnp.zeros((len(newest), len(swings), 1), jnp.float32)
        bank = Bank(**self._parameter("bank"))
        outputs = jnp.moveaxis(responses(bank, swings, newest), 0, 2)
        above = jnp.clip(outputs[:, :, :, None] - bank.biases[None, None], -1, 1)
        return above.reshape(len(newest), len(swings), -1)

    def _views(self, sample: Sample, before: Levels, after: Levels) -> Views:
        value = jnp.where(sample.blind, after.last, sample.value)
        return Views.of(value, before, after, self._scales)

    def _distances(self, sample: Sample, before: Levels, after: Levels) -> tuple[Array, Array]:
        if not self._has("normal"):
            return jnp.zeros((len(after.age), VIEWS), jnp.float32), jnp.zeros_like(after.last)
        model = NormalModel(**self._parameter("normal"))
        return model.distances(self._views(sample, before, after), sample.blind)

    def _outputs(self, levels: Levels, ppv: Array, distances: Array, by_distance: Array) -> Outputs:
        rows, anomaly = len(ppv), jnp.zeros(len(ppv), jnp.float32)
        logits, by_head = anomaly[:, None], jnp.zeros_like(by_distance)
        if self._has("normal"):
            anomaly = NormalModel(**self._parameter("normal")).score(distances)
        if self._has("head"):
            head = self._parameter("head")
            statistics, mixes = Mixes(**self._parameter("mixes")).apply(
                levels.statistics(self._scales)
            )
            logits = ppv.reshape(rows, -1) @ head["shares"] + statistics @ head["measures"]
            logits = soften(logits + mixes @ head["mixes"] + head["intercept"][None])
            events = self._event_logits(logits)
            is_top = (events == events.max(axis=1, keepdims=True)).astype(jnp.float32)
            parts = statistics * ((is_top - self._is_rest) @ self._parameter("profiles"))
            by_head = parts.reshape(rows, STATISTICS, -1).sum(axis=1, keepdims=True)
        return Outputs(logits, distances, anomaly, jnp.concatenate([by_head, by_distance], axis=1))

    @property
    def _is_rest(self) -> np.ndarray:
        return (np.arange(self.shape.classes) == self.normal).astype(np.float32)[None]

    def _event_logits(self, logits: Array) -> Array:
        """Mask the resting class out of `logits` (rows, classes)."""
        return logits + _MASKED_LOGIT * self._is_rest

    def _freeze(self, freeze: Freeze, outputs: Outputs, valid: Array) -> Freeze:
        """Add the evidence for an event in the `outputs` (time, cases, ...) of one block."""
        if not self._has("normal"):
            return freeze
        logits = outputs.logits.reshape(valid.size, -1)
        margins = (self._event_logits(logits).max(axis=1) - logits[:, self.normal]).reshape(
            valid.shape
        )
        margins = jnp.maximum(
            margins, ANOMALY_GAIN * (outputs.anomaly - self._parameter("freeze_at"))
        )
        return freeze.add(margins, valid, self.shape.horizon)


def choose(chosen: Array, new: Any, old: Any) -> Any:
    """Merge two trees of arrays (cases, ...): `new` where `chosen` (cases,), and else `old`."""

    def either(new: Array, old: Array) -> Array:
        return jnp.where(chosen.reshape(-1, *[1] * (new.ndim - 1)), new, old)

    return jax.tree.map(either, new, old)


def _update_means(means: Any, now: Any) -> tuple[tuple[Array, Array, Array], Any]:
    """Update exponential `means` (cases, spans, n). `now` holds their new values and rates."""
    updated: Any = tuple(
        old + rate * (new[:, None] - old) for old, new, rate in zip(means, *now, strict=True)
    )
    return updated, updated


def _by_rows(function: Any, *trees: Any) -> Any:
    """Apply a function of arrays (rows, ...) to arrays (time, cases, ...)."""
    by_head = jax.tree.leaves(trees)[0].shape[:2]
    results = function(*jax.tree.map(lambda a: a.reshape(-1, *a.shape[2:]), trees))
    return jax.tree.map(lambda a: a.reshape(*by_head, *a.shape[1:]), results)
