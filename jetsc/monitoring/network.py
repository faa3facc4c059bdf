"""A monitor's network: CausalRocket with no start, and a model of normal on the same state.

The kernels' features are proportions of positive values (PPV) that fade with age, so one head
serves all times.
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
from jetsc.monitoring.levels import MEASURES, Levels, Scales
from jetsc.monitoring.normal import ANOMALY_GAIN, SMOOTHING, VIEWS, NormalModel, Views
from jetsc.monitoring.sensors import Sample
from jetsc.ops.fusion import unfused
from jetsc.series.namespace import namespace
from jetsc.training.network import Examples, Shape

LONGEST_BLOCK = 256  # Samples.
BASELINE_WINDOWS = 8

_GROUPS = 5
_PPV_SPANS = np.array([1 / 8, 1 / 2], np.float32)  # In windows.
_REACH = 1 / 2  # The windows that the widest kernel spans.
_CONTRIBUTION_SPAN = np.array([8], np.float32)  # In samples.
_QUIET_NOISE = 0.1  # A channel's least noise, as a fraction of its usual noise.
_STEPPED_NOISE, _ROUNDING = 1e-3, 1e-5  # The same where it is usually still; and in any case.
_NEVER = -1e4  # A lead that counts for nothing.


class Memory(NamedTuple):
    levels: Levels
    swings: Array  # (cases, reach, channels) the latest, oldest first
    shares: Array  # (cases, 2, ramps) the PPV features
    distances: Array  # (cases, 2, 4) the model of normal's, smoothed
    contributions: Array  # (cases, 1, channels) to those
    freeze: Freeze


class Features(NamedTuple):
    ppv: Any  # (..., 2 * ramps)
    measures: Any  # (..., 18 * channels)


class Outputs(NamedTuple):
    logits: Any  # (..., classes)
    distances: Any  # (..., 2, 4)
    anomaly: Any  # (...) the anomaly score
    contributions: Any  # (..., 2, channels) to the likeliest event's lead; and to the distances


class Mixes(NamedTuple):
    """Ramps of a few measures each, which let a linear head bend and combine them."""

    low: Any  # (measures,) the range in training: beyond it, a measure counts as at its edge
    high: Any
    centre: Any
    mixing: Any  # (measures, mixes), in units of the ramp's width
    biases: Any  # (mixes,)

    def apply(self, measures: Any) -> tuple[Any, Any]:
        """`measures` (rows, measures), limited and centred; and their mixes (rows, mixes)."""
        xp = namespace(measures, *self)
        centred = xp.clip(measures, self.low[None], self.high[None]) - self.centre[None]
        return centred, xp.clip(centred @ self.mixing - self.biases[None], -1, 1)


class MonitorNetwork(nn.Module):
    """Its shape's `horizon` is the window. Series may be of any length.

    Its parameters are each channel's `least_noise` and baseline `spans`, and any of these:

    - With two classes or more: the `bank`, the `mixes`, and a `head` of weights for the PPV
      features (`shares`), the `measures` and the `mixes`, with an `intercept`. The kernels mix
      channels, so it is each class's `profiles` (classes, measures) that say which look like it.
    - With a resting class: the model of `normal`, and the anomaly score to `freeze_at`. Without
      those, the baseline never freezes.
    """

    shape: Shape
    normal: int = NONE  # The resting class's code.

    @nn.nowrap
    def first_parameters(self, pieces: np.ndarray, rng: np.random.Generator) -> dict[str, Any]:
        """All that needs no labels, from scaled pieces of recordings (cases, channels, time)."""
        changes = np.abs(np.diff(pieces)).mean(axis=-1)
        usual = np.median(changes, axis=0)
        least_noise = np.where(usual > 0, _QUIET_NOISE * usual, _STEPPED_NOISE) + _ROUNDING
        spans = np.full(len(usual), BASELINE_WINDOWS * self.shape.horizon, np.float32)
        parameters = {"least_noise": least_noise.astype(np.float32), "spans": spans}
        if self.shape.classes == 1:
            return parameters
        swings = (pieces - pieces.mean(axis=-1, keepdims=True))[..., 1 - self.reach :]
        cases = np.arange(len(swings))
        examples = Examples(swings, np.full_like(cases, swings.shape[-1]), cases, cases)
        bank = draw_bank(_GROUPS, examples, rng)
        # A constant channel teaches the head nothing, so it must not move the head's features.
        is_read = np.tile(changes.any(axis=0), TAPS)[None, :, None]
        return parameters | {"bank": bank._replace(kernels=bank.kernels * is_read).parameters()}

    @property
    def reach(self) -> int:
        """The samples that the kernels read, with one more for a difference."""
        return max(TAPS, int(_REACH * self.shape.horizon)) + 1 if self.shape.classes > 1 else 1

    @property
    def block(self) -> int:
        """The samples between changes of the freeze: one or two windows, and a power of two."""
        return min(1 << self.shape.horizon.bit_length(), LONGEST_BLOCK)

    @nn.nowrap
    def start(self, cases: int) -> Memory:
        def zeros(*shape: int) -> Array:
            return jnp.zeros((cases, *shape), jnp.float32)

        channels = self.shape.channels
        return Memory(
            levels=Levels.blank(cases, channels),
            swings=zeros(self.reach, channels),
            shares=zeros(len(_PPV_SPANS), _GROUPS * BIASES * KERNELS if self.reach > 1 else 1),
            distances=zeros(len(SMOOTHING), VIEWS),
            contributions=zeros(1, channels),
            freeze=Freeze(zeros(), zeros(), zeros()),
        )

    def step(self, state: Memory, sample: Sample, time: Array) -> tuple[Memory, Outputs]:
        """Advance streams that have seen `time` (cases,) samples by one more."""
        if self._has("normal"):
            is_new_block = time % self.block == 0
            state = state._replace(
                freeze=choose(is_new_block, state.freeze.next_block(), state.freeze)
            )
        levels = state.levels.add(self._scales, sample.value, sample.failing, state.freeze.frozen)
        swings = jnp.concatenate([state.swings[:, 1:], levels.swing[:, None]], axis=1)
        ramps = unfused(self._ramps(swings, jnp.full((1, 1), self.reach - 1))[0])
        latest = ramps, *self._distances(sample, state.levels, levels)
        faded = _fade(state[2:5], (latest, self._rates(levels)))[0]
        outputs = self._outputs(levels, *faded)
        freeze = self._freeze(
            state.freeze, jax.tree.map(lambda a: a[None], (outputs, sample.valid))
        )
        return choose(sample.valid, Memory(levels, swings, *faded, freeze), state), outputs

    def advance(self, state: Memory, samples: Sample) -> tuple[Memory, Outputs]:
        """`step` over `samples` (time, cases, ...), which are whole blocks. It is far faster."""

        def take_block(state: Memory, block: Sample) -> tuple[Memory, Outputs]:
            state = state._replace(freeze=state.freeze.next_block())
            state, (_, levels, *faded) = self._take(state, block)
            outputs = _by_rows(self._outputs, levels, *faded)
            return state._replace(
                freeze=self._freeze(state.freeze, (outputs, block.valid))
            ), outputs

        if not self._has("normal"):
            return take_block(state, samples)
        blocks = jax.tree.map(lambda a: a.reshape(-1, self.block, *a.shape[1:]), samples)
        state, outputs = lax.scan(take_block, state, blocks)
        return state, jax.tree.map(lambda a: a.reshape(-1, *a.shape[2:]), outputs)

    def features(self, state: Memory, samples: Sample) -> tuple[Memory, tuple[Features, Views]]:
        """`advance` up to the head and the model of normal, for fitting them."""
        state, (before, levels, ppv, *_) = self._take(state, samples)
        features = Features(ppv.reshape(*samples.valid.shape, -1), levels.measures(self._scales))
        return state, (features, self._views(samples, before, levels))

    def _take(self, state: Memory, samples: Sample) -> tuple[Memory, tuple[Any, ...]]:
        """The state after `samples`; and at each, the levels before and after, and what fades."""
        valid, scales, frozen = samples.valid, self._scales, state.freeze.frozen

        def add(levels: Levels, sample: Sample) -> tuple[Levels, Levels]:
            new = levels.add(scales, sample.value, sample.failing, frozen)
            return (choose(sample.valid, new, levels),) * 2

        last_levels, levels = lax.scan(add, state.levels, samples)
        before = jax.tree.map(lambda a, b: jnp.concatenate([a[None], b[:-1]]), state.levels, levels)
        # Samples that are not valid leave no gap among the swings.
        newest, case = self.reach - 1 + jnp.cumsum(valid, axis=0), jnp.arange(valid.shape[1])
        swings = jnp.pad(state.swings, ((0, 0), (0, len(valid)), (0, 0)))
        swings = swings.at[case[None], newest].add(levels.swing * valid[..., None])
        latest = self._ramps(swings, newest), *_by_rows(self._distances, samples, before, levels)
        rates = tuple(rate * valid[..., None, None] for rate in self._rates(levels))
        last_faded, faded = lax.scan(_fade, state[2:5], (latest, rates))
        kept = swings[case[:, None], newest[-1][:, None] + jnp.arange(1 - self.reach, 1)[None]]
        return Memory(last_levels, kept, *last_faded, state.freeze), (before, levels, *faded)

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

    def _ramps(self, swings: Array, newest: Array) -> Array:
        """(looks, cases, ramps), with the kernels' newest taps at `newest` (looks, cases)."""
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

    def _outputs(self, levels: Levels, ppv: Array, distances: Array, deviating: Array) -> Outputs:
        rows, anomaly = len(ppv), jnp.zeros(len(ppv), jnp.float32)
        logits, leading = anomaly[:, None], jnp.zeros_like(deviating)
        if self._has("normal"):
            anomaly = NormalModel(**self._parameter("normal")).score(distances)
        if self._has("head"):
            head = self._parameter("head")
            measures, mixes = Mixes(**self._parameter("mixes")).apply(levels.measures(self._scales))
            logits = ppv.reshape(rows, -1) @ head["shares"] + measures @ head["measures"]
            logits = soften(logits + mixes @ head["mixes"] + head["intercept"][None])
            events = self._events(logits)
            is_top = (events == events.max(axis=1, keepdims=True)).astype(jnp.float32)
            parts = measures * ((is_top - self._is_rest) @ self._parameter("profiles"))
            leading = parts.reshape(rows, MEASURES, -1).sum(axis=1, keepdims=True)
        return Outputs(logits, distances, anomaly, jnp.concatenate([leading, deviating], axis=1))

    @property
    def _is_rest(self) -> np.ndarray:
        return (np.arange(self.shape.classes) == self.normal).astype(np.float32)[None]

    def _events(self, logits: Array) -> Array:
        """`logits` (rows, classes), with the resting class out of the running."""
        return logits + _NEVER * self._is_rest

    def _freeze(self, freeze: Freeze, block: tuple[Outputs, Array]) -> Freeze:
        """After some samples (time, cases) of one block: their outputs, and which are valid."""
        if not self._has("normal"):
            return freeze
        outputs, valid = block
        logits = outputs.logits.reshape(valid.size, -1)
        leads = (self._events(logits).max(axis=1) - logits[:, self.normal]).reshape(valid.shape)
        leads = jnp.maximum(leads, ANOMALY_GAIN * (outputs.anomaly - self._parameter("freeze_at")))
        return freeze.add(leads, valid, self.shape.horizon)


def choose(chosen: Array, new: Any, old: Any) -> Any:
    """Of two trees of arrays (cases, ...), `new` for the cases that are `chosen` (cases,)."""

    def either(new: Array, old: Array) -> Array:
        return jnp.where(chosen.reshape(-1, *[1] * (new.ndim - 1)), new, old)

    return jax.tree.map(either, new, old)


def _fade(means: Any, now: Any) -> tuple[tuple[Array, Array, Array], Any]:
    """Move fading `means` (cases, spans, n) towards the latest values (cases, n) at their rates."""
    faded: Any = tuple(
        old + rate * (new[:, None] - old) for old, new, rate in zip(means, *now, strict=True)
    )
    return faded, faded


def _by_rows(function: Any, *trees: Any) -> Any:
    """Apply a function of arrays (rows, ...) to arrays (time, cases, ...)."""
    leading = jax.tree.leaves(trees)[0].shape[:2]
    results = function(*jax.tree.map(lambda a: a.reshape(-1, *a.shape[2:]), trees))
    return jax.tree.map(lambda a: a.reshape(*leading, *a.shape[1:]), results)
