"""CausalRocket with no start: its shares fade with age, and one head serves all times."""

from collections.abc import Callable
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jetsc.models.rocket.kernels import BIASES, KERNELS, TAPS, Bank, draw_bank, responses
from jetsc.models.rocket.network import soften
from jetsc.monitoring.alarms import NONE
from jetsc.monitoring.levels import Levels
from jetsc.monitoring.sentry import Signs
from jetsc.monitoring.unrest import CERTAIN, Review, Unrest
from jetsc.ops.fusion import unfused
from jetsc.series.namespace import namespace
from jetsc.training.network import Examples, Network

_GROUPS = 5
_SHARE_SPANS = np.array([1 / 8, 1 / 2], np.float32)  # In windows.
_REACH = 1 / 2  # The windows that the widest kernel spans.
LONGEST_ROUND = 256  # Samples.
_QUIET_NOISE = 0.1  # A channel's least noise, as a share of its usual noise.
_STEPPED_NOISE, _ROUNDING = 1e-3, 1e-5  # The same where it is usually still; and in any case.


class Memory(NamedTuple):
    levels: Levels
    swings: Array  # (cases, reach, channels) the latest, oldest first
    shares: Array  # (cases, 2, shares)
    unrest: Unrest


class Features(NamedTuple):
    shares: Any  # (..., 2 * shares)
    measures: Any  # (..., 18 * channels)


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


class MonitorNetwork(Network):
    """Its shape's `horizon` is the window. Series may be of any length, and `time` is not read.

    Its parameters are the `bank`, each channel's `least_noise` and baseline `spans` in samples,
    the `mixes`, and a `head` of weights for the `shares`, `measures` and `mixes`, and an
    `intercept`. Its `holds` (classes, channels + 1) are 1 where a long event holds a channel's
    level, and lastly the noise. Its `climbs` and `reaches`, of that shape, are those of `Moves`.
    """

    normal: int = NONE  # The resting class's code.

    @nn.nowrap
    def first_parameters(self, pieces: np.ndarray, rng: np.random.Generator) -> dict[str, Any]:
        """The kernels and least noise, from scaled pieces of recordings (cases, channels, time)."""
        usual = np.median(np.abs(np.diff(pieces)).mean(axis=-1), axis=0)
        least_noise = np.where(usual > 0, _QUIET_NOISE * usual, _STEPPED_NOISE) + _ROUNDING
        swings = (pieces - pieces.mean(axis=-1, keepdims=True))[..., 1 - self.reach :]
        cases = np.arange(len(swings))
        examples = Examples(swings, np.full_like(cases, swings.shape[-1]), cases, cases)
        bank = draw_bank(_GROUPS, examples, rng)
        return {"bank": bank.parameters(), "least_noise": least_noise.astype(np.float32)}

    @property
    def reach(self) -> int:
        """The samples that the kernels read, with one more for a difference."""
        return max(TAPS, int(_REACH * self.shape.horizon)) + 1

    @property
    def round(self) -> int:
        """In samples: one or two windows, and a power of two, so that rounds fill a block."""
        return min(1 << self.shape.horizon.bit_length(), LONGEST_ROUND)

    @nn.nowrap
    def start(self, cases: int) -> Memory:
        swings = jnp.zeros((cases, self.reach, self.shape.channels), jnp.float32)
        shares = jnp.zeros((cases, len(_SHARE_SPANS), _GROUPS * BIASES * KERNELS), jnp.float32)
        none = jnp.zeros((cases, self.shape.channels + 1), jnp.float32)
        unrest = Unrest(none, none, jnp.zeros(cases, jnp.float32))
        return Memory(Levels.blank(cases, self.shape.channels), swings, shares, unrest)

    def step(self, state: Memory, sample: Array, time: Array) -> tuple[Memory, Array]:
        least_noise, window = self._own("least_noise"), self.shape.horizon
        levels = self._added(state.levels, sample, state.unrest.hold())
        swings = jnp.concatenate([state.swings[:, 1:], levels.swing[:, None]], axis=1)
        above = unfused(self._ramps(swings, jnp.full((1, 1), self.reach - 1))[0])
        shares = _fade(state.shares, above, levels.rates(_SHARE_SPANS * window))
        features = Features(shares.reshape(len(shares), -1), levels.measures(least_noise))
        logits = self._read_out(features)
        place = state.unrest.place + 1
        unrest = self._reviewed(state.unrest, place, logits, *self._moves(levels))
        return Memory(levels, swings, shares, unrest), logits

    def __call__(self, x: Array) -> Array:
        whole = jnp.pad(x, ((0, -len(x) % self.round), (0, 0), (0, 0)))
        signs = Signs.plain(jnp.ones(whole.shape[:2], bool))
        return self.advance(self.start(x.shape[1]), whole, signs)[1][: len(x)]

    def advance(self, state: Memory, x: Array, signs: Signs) -> tuple[Memory, Array]:
        """`step` where `x` is heard, by its `signs` (time, cases). Far faster, for whole rounds.

        It also applies `Levels.doubting`, which a caller of `step` does for itself.
        """

        def read(features: Features) -> tuple[Array, Array]:
            rows = Features(*(part.reshape(-1, part.shape[-1]) for part in features))
            logits = self._read_out(rows).reshape(self.round, x.shape[1], -1)
            return logits, logits

        return self._by_rounds(read, state, x, signs)

    def features(
        self, state: Memory, x: Array, signs: Signs, codes: Array
    ) -> tuple[Memory, Features]:
        """`advance` up to the head. The labels' `codes` (time, cases) answer in its place."""

        def read(features: Features, codes: Array) -> tuple[Features, Array]:
            classes = np.arange(self.shape.classes)[None, None]
            ranks = 2 * (codes[..., None] == classes) + (classes == self.normal)  # Rest is second.
            return features, CERTAIN * ranks

        return self._by_rounds(read, state, x, signs, codes)

    def _by_rounds(self, read: Callable, state: Memory, *series: Any) -> tuple[Memory, Any]:
        """`series` are `x`, `signs`, and any more that `read` needs beside a round's features.

        It returns what to keep, and the logits (time, cases, classes).
        """

        def take_round(state: Memory, now: tuple[Any, ...]) -> tuple[Memory, Any]:
            x, signs, *more = now
            state, levels, features = self._take(state, x, signs)
            (kept, logits), places = read(features, *more), state.unrest.places(signs.heard)
            is_end = (signs.heard & (places == self.round))[..., None]
            reviews = logits, *self._moves(levels)
            at_end = (jnp.where(is_end, own, 0).sum(axis=0) for own in reviews)
            return state._replace(unrest=self._reviewed(state.unrest, places[-1], *at_end)), kept

        rounds = jax.tree.map(lambda own: own.reshape(-1, self.round, *own.shape[1:]), series)
        state, kept = lax.scan(take_round, state, rounds)
        return state, jax.tree.map(lambda own: own.reshape(-1, *own.shape[2:]), kept)

    def _take(self, state: Memory, x: Array, signs: Signs) -> tuple[Memory, Levels, Features]:
        """The levels and features at a round's worth of samples, with no change of `unrest`."""
        least_noise, window, heard = self._own("least_noise"), self.shape.horizon, signs.heard

        def add(levels: Levels, now: tuple[Array, ...]) -> tuple[Levels, Levels]:
            sample, is_heard, in_doubt, is_next_round = now
            new = self._added(levels.doubting(in_doubt), sample, state.unrest.hold(is_next_round))
            return (if_heard(is_heard, new, levels),) * 2

        def fade(shares: Array, now: tuple[Array, Array]) -> tuple[Array, Array]:
            return (_fade(shares, *now),) * 2

        is_next_round = state.unrest.places(heard)[..., None] > self.round
        series = x, heard, signs.doubt > 0, is_next_round
        last_levels, levels = lax.scan(add, state.levels, series)
        # Samples that are not heard leave no gap among the swings.
        newest, case = self.reach - 1 + jnp.cumsum(heard, axis=0), jnp.arange(x.shape[1])
        swings = jnp.pad(state.swings, ((0, 0), (0, len(x)), (0, 0)))
        swings = swings.at[case[None], newest].add(levels.swing * heard[..., None])
        rates = levels.rates(_SHARE_SPANS * window) * heard[..., None, None]
        last_shares, shares = lax.scan(fade, state.shares, (self._ramps(swings, newest), rates))
        kept = newest[-1][:, None] + jnp.arange(1 - self.reach, 1)[None]
        return (
            Memory(last_levels, swings[case[:, None], kept], last_shares, state.unrest),
            levels,
            Features(shares.reshape(*heard.shape, -1), levels.measures(least_noise)),
        )

    def _moves(self, levels: Levels) -> tuple[Array, Array, Array]:
        """What a `Review` has of the levels."""
        least = jnp.broadcast_to(self._own("least_noise"), levels.leap.shape)
        gain = jnp.minimum(_QUIET_NOISE * (levels.calm.noise / least + 1), 1)
        return levels.excursion, levels.leap, gain

    def _reviewed(self, unrest: Unrest, place: Array, logits: Array, *moves: Array) -> Unrest:
        """At a later `place`. If the round ended on the way, it was with the other arguments."""
        if self.normal == NONE:
            return unrest
        review = Review(logits - logits[:, self.normal : self.normal + 1], *moves)
        windows = self.round / self.shape.horizon
        latest = unrest.after(windows, review, *map(self._own, ("holds", "climbs", "reaches")))
        ended = Unrest(unrest.latest, latest, place - self.round)
        return if_heard(place >= self.round, ended, unrest._replace(place=place))

    def _added(self, levels: Levels, sample: Array, hold: Array) -> Levels:
        least_noise, spans = self._own("least_noise"), self._own("spans")
        return levels.add(sample, least_noise, self.shape.horizon, spans, hold)

    def _own(self, name: str) -> Any:
        return jax.tree.map(jnp.asarray, self.get_variable("params", name))

    def _ramps(self, swings: Array, newest: Array) -> Array:
        """(looks, cases, shares), with the kernels' newest taps at `newest` (looks, cases)."""
        bank = Bank(**self._own("bank"))
        outputs = jnp.moveaxis(responses(bank, swings, newest), 0, 2)
        above = jnp.clip(outputs[:, :, :, None] - bank.biases[None, None], -1, 1)
        return above.reshape(len(newest), len(swings), -1)

    def _read_out(self, features: Features) -> Array:
        head = self._own("head")
        measures, mixes = Mixes(**self._own("mixes")).apply(features.measures)
        logits = features.shares @ head["shares"] + measures @ head["measures"]
        return soften(logits + mixes @ head["mixes"] + head["intercept"][None])


def if_heard(heard: Array, new: Any, old: Any) -> Any:
    """Of two trees of arrays (cases, ...), `new` for the cases that are `heard` (cases,)."""

    def choose(new: Array, old: Array) -> Array:
        return jnp.where(heard.reshape(-1, *[1] * (new.ndim - 1)), new, old)

    return jax.tree.map(choose, new, old)


def _fade(shares: Array, above: Array, rates: Array) -> Array:
    return shares + rates * (above[:, None] - shares)
