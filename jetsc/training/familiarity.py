"""A sensor health check: noticing, as samples arrive, that a series is unlike the training set.

Each series has a *fault code* at every time:

- 0: the series looks normal.
- `WAIT`: a channel is fainter than usual, or has been missing or constant for longer than usual.
  The series *waits*: its early decision is deferred, and the code may return to 0.
- `1 + cause * channels + channel`: that channel has the fault `CAUSES[cause]`. The series is then
  *unfamiliar*, and keeps this code.

Two run lengths are counted for each channel: consecutive samples with no reading, and consecutive
readings with no change. A channel is *faint* if its total variation, the sum of the absolute
changes between its readings, is small.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from jetsc.series.namespace import namespace
from jetsc.training.scaling import Normalisation, Readings

WAIT = -1
CAUSES = (
    "has no readings",
    "is stuck",
    "is far outside its training range",
    "is far fainter than in training",
    "has lost more readings than in training",
)
# The usual fraction of missing samples is this quantile over the training series. A model learns
# too little from rarer gaps.
USUAL_LOSS = 0.95

# With 20 or more training series, this fraction with the longest runs is ignored as outliers.
_BROKEN_FRACTION, _MIN_SERIES_TO_TRIM = 0.005, 20
# A run is a fault once it is 3 times the longest usual one, and longer than that one by at least 5
# samples and by 15% of the horizon.
_RUN_FACTOR, _MIN_EXTRA_SAMPLES, _EXTRA_FRACTION = 3, 5, 0.15
_NO_CHANGE = 0.02  # A change below this fraction of a quiet series' mean change is ignored.
_QUIET_SERIES = 0.05  # The quantile of the mean changes that stands for a quiet series.
# A value is a fault if it is outside the training range by this many widths of that range, and by
# this many widths of the tail, which is the most extreme `_TAIL` of the series.
_MARGIN, _TAIL_MARGIN = 1.0, 4.0
_TAIL = 0.1
_ACTIVE_RUN = 3  # A channel is active if its usual constant runs are no longer than this.
# Total variation is compared with training at these numbers of changes: each up to 16, and then
# eight for each doubling. On a coarser grid, a faint series' first burst would be compared with an
# ordinary series before its burst, and would pass.
_COUNT_GRID = np.unique(np.r_[:8, (np.arange(8, 17) << np.arange(8)[:, None]).ravel()]).astype(
    np.int32
)
# For each number of changes, the index of the last grid point at or below it.
_GRID_INDEX = (
    np.searchsorted(_COUNT_GRID, np.arange(_COUNT_GRID[-1] + 1), side="right") - 1
).astype(np.int32)
# A series waits if it is 1.5 times fainter than the faintest training series. It is a fault at 2.5
# times, or more if the training series differ widely among themselves.
_FAINT, _TOO_FAINT = 1.5, 2.5
# Faintness is a fault only after this many changes, and this fraction of the horizon.
_MIN_CHANGES, _FAINT_FRACTION = 16, 1 / 4
_FEW_CHANNELS = 8  # With more channels than this, false alarms are likelier, so limits are widened.
_MIN_SERIES = 5  # A channel's limits are set only if this many training series have it.
_LOSS_MARGIN = 1.25  # The usual number of missing samples is multiplied by this.
_HARMLESS_LOSS = 0.03  # A series may lose this fraction of the median length beyond the usual.


class HealthState(NamedTuple):
    """The health check's state. Its field names are keys in saved streams.

    Attributes:
        last: Each channel's latest reading (cases, channels).
        spells: The current run lengths (cases, 2, channels): of samples with no reading while
            another channel had one, and of readings with no change.
        changes: The number of pairs of successive readings so far (cases, channels).
        travel: The total variation (cases, channels).
        gap: The samples since the last reading (cases, channels), whatever the other channels had.
        lost: The samples in gaps that have ended, less one for each gap (cases, channels).
        doubt: The fault code (cases,).
    """

    last: Readings
    spells: Any
    changes: Any
    travel: Any
    gap: Any
    lost: Any
    doubt: Any


class TrainingLimits(NamedTuple):
    """The health check's limits, in the units of `Readings`. Its field names are saved keys.

    Attributes:
        low: The lowest value that is not a fault (channels,).
        high: The highest value that is not a fault (channels,).
        least_change: A reading counts as changed if it moves by more than this (channels,).
        usual_spells: The run lengths past which a series waits (2, channels), for missing readings
            and for constant ones.
        longest_spells: The run lengths past which it is a fault (2, channels).
        least_travel: The total variation under which a series waits, and that under which it is a
            fault, at each point of a grid of numbers of changes (2, points, channels).
        usual_loss: The usual number of samples lost in a series' gaps (channels,). For a monitor it
            is a fraction of the recent samples.
        harmless_loss: The samples that may be lost beyond that, as a mean over the channels.
    """

    low: Any
    high: Any
    least_change: Any
    usual_spells: Any
    longest_spells: Any
    least_travel: Any
    usual_loss: Any
    harmless_loss: Any

    @classmethod
    def anything(cls, channels: int) -> "TrainingLimits":
        """Limits that accept every series."""
        infinite = np.full((2, channels), np.inf, np.float32)
        zeros = np.zeros((2, len(_COUNT_GRID), channels), np.float32)
        losses = infinite[0], np.zeros((), np.float32)
        return cls(-infinite[0], infinite[0], zeros[0, 0], infinite, infinite, zeros, *losses)

    @classmethod
    def fit(cls, readings: Readings, kind: Normalisation) -> "TrainingLimits":
        """Set the limits from training readings (time, cases, channels).

        With "running" normalisation the units are arbitrary, so range and faintness are unchecked.
        """
        horizon, cases, channels = readings.present.shape
        limits = cls.anything(channels)
        if kind == "global":
            values = np.ma.array(readings.coarse, mask=~readings.present)
            limits = limits._replace(**_range(values), least_change=_min_change(values))
        state, longest = _blank(np, cases, channels), np.zeros((cases, 2, channels), np.int32)
        variation = np.full(((horizon > _COUNT_GRID).sum(), cases * channels), np.inf, np.float32)
        for now in zip(*readings, strict=True):
            state = limits.counted(state, Readings(*now))
            longest = np.maximum(longest, state.spells)
            if kind == "global":
                place = _GRID_INDEX[state.changes.ravel()], np.arange(cases * channels)
                variation[place] = np.minimum(variation[place], state.travel.ravel())
        # The training series with the longest runs may be broken themselves, so they are skipped.
        broken = math.ceil(_BROKEN_FRACTION * cases) if cases >= _MIN_SERIES_TO_TRIM else 0
        # More channels give more chances of an extreme, as more series would. Extremes grow with
        # the log of the sample size, so the limits are widened by this fraction.
        widening = math.log(max(channels / _FEW_CHANNELS, 1)) / math.log(cases + 1)
        usual = np.floor(np.sort(longest, axis=0)[-1 - broken] * (1 + widening))
        # A channel that was missing or constant throughout most series may be so for ever.
        counts = readings.present.sum(axis=0)
        usual[np.mean([counts == 0, longest[:, 1] >= counts - 1], axis=1) > 0.5] = np.inf
        limit = np.maximum(_RUN_FACTOR * usual, usual + _EXTRA_FRACTION * horizon)
        # A run must be able to reach its limit within the horizon, unless the channel is sparse.
        is_sparse = np.stack([usual[0] > horizon / 2, np.zeros(channels, bool)])
        limit = np.where(is_sparse, limit, np.minimum(limit, (usual + horizon) / 2))
        limit = np.maximum(limit, usual + _MIN_EXTRA_SAMPLES)
        if kind == "global":
            floors = _min_variation(variation.reshape(-1, cases, channels), horizon, widening)
            # A channel that moves only in rare bursts is not faint just because none has come yet.
            floors *= usual[1] <= np.maximum(_COUNT_GRID[:, None] / 4, _ACTIVE_RUN)
            limits = limits._replace(least_travel=np.maximum.accumulate(floors, axis=1))
        return limits._replace(
            usual_spells=usual.astype(np.float32),
            longest_spells=limit.astype(np.float32),
            **_losses(state, horizon),
        )

    def start(self, cases: int) -> HealthState:
        """The state of new series. A series waits until its active channels first change."""
        state, usual = _blank(jnp, cases, len(self.low)), jnp.asarray(self.usual_spells)[1]
        used = jnp.where(usual <= _ACTIVE_RUN, usual, 0).astype(jnp.int32)
        return state._replace(spells=state.spells.at[:, 1].set(used[None]))

    def step(self, state: HealthState, readings: Readings) -> HealthState:
        """The state, with its fault codes, after `readings` (cases, channels)."""
        state = self.counted(state, readings)
        return self.judge(state, readings, state.travel[:, None] < self._floors_at(state.changes))

    def judge(self, state: HealthState, readings: Readings, faint: Any) -> HealthState:
        """Set the fault codes of a `state` that has already counted `readings`.

        `faint` (cases, 2, channels) marks the channels that are faint enough for the series to
        wait, and those that are faint enough to be a fault.
        """
        value = readings.coarse
        outside = readings.present & ((value < self.low[None]) | (value > self.high[None]))
        too_long = state.spells > self.longest_spells[None]
        excess = jnp.maximum(state.lost.astype(jnp.float32) - self.usual_loss[None], 0)
        lossy = jnp.minimum(excess, excess.mean(axis=1, keepdims=True)) > self.harmless_loss
        faults = jnp.concatenate([too_long, outside[:, None], faint[:, 1:], lossy[:, None]], axis=1)
        faults = faults.reshape(len(faults), -1)
        waits = (state.spells > self.usual_spells[None]).any(axis=(1, 2)) | faint[:, 0].any(axis=1)
        code = jnp.where(faults.any(axis=1), faults.argmax(axis=1) + 1, WAIT * waits)
        return state._replace(doubt=jnp.where(state.doubt > 0, state.doubt, code).astype(jnp.int32))

    def _floors_at(self, changes: Any) -> Any:
        """Look up `least_travel` (cases, 2, channels) at numbers of `changes` (cases, channels)."""
        _, points, channels = self.least_travel.shape
        first = points * channels * np.arange(2)[:, None] + np.arange(channels)
        point = jnp.take(_GRID_INDEX, changes, mode="clip")
        places = point[:, None] * channels + first[None].astype(np.int32)
        return jnp.take(self.least_travel.ravel(), places, mode="clip")

    def counted(self, state: HealthState, readings: Readings) -> HealthState:
        """Update the counters of `state` with `readings`, and leave its fault codes unchanged.

        A sample with no reading in any channel may be padding, so it lengthens no run. A gap is
        added to `lost` when a reading ends it. Its first sample is not counted, because the
        previous value is a good substitute for one sample.
        """
        xp, present = namespace(*readings), readings.present
        missing, constant = state.spells[:, 0], state.spells[:, 1]
        has_previous = present & state.last.present
        change = xp.where(has_previous, xp.abs(readings.less(state.last)), 0)
        moved = change > self.least_change[None]
        missing = xp.where(present, 0, missing + present.any(axis=1, keepdims=True))
        constant = xp.where(moved, 0, constant + has_previous)
        last = (xp.where(present, new, old) for new, old in zip(readings, state.last, strict=True))
        runs, changes = (
            xp.stack([missing, constant], axis=1),
            xp.minimum(state.changes + has_previous, _COUNT_GRID[-1]),
        )
        gap = xp.where(present, 0, state.gap + 1)
        lost = state.lost + xp.where(present, xp.maximum(state.gap - 1, 0), 0)
        variation = state.travel + change
        return HealthState(Readings(*last), runs, changes, variation, gap, lost, state.doubt)


def reasons(fault_codes: np.ndarray, channels: int, names: Sequence[str] | None) -> np.ndarray:
    """Describe each of `fault_codes` (cases,), as in "flow is stuck". No fault gives ""."""
    unfamiliar = fault_codes > 0
    words = np.full(len(fault_codes), "", object)
    for row in np.flatnonzero(unfamiliar):
        cause, channel = divmod(int(fault_codes[row]) - 1, channels)
        words[row] = f"{names[channel] if names else f'channel {channel}'} {CAUSES[cause]}"
    return words.astype(str) if unfamiliar.any() else np.zeros(len(fault_codes), str)


def _blank(xp: Any, cases: int, channels: int) -> HealthState:
    zeros = xp.zeros((cases, channels), np.float32)
    runs = xp.zeros((cases, 2, channels), np.int32)
    counts = runs[:, 0]
    return HealthState(
        Readings(zeros, zeros, zeros > 0), runs, counts, zeros, counts, counts, counts[:, 0]
    )


def _losses(end: HealthState, horizon: int) -> dict[str, np.ndarray]:
    """The limits on lost samples, from the state at the end of the training series."""
    lengths = np.maximum(horizon - end.gap.min(axis=1), 1)
    # The last gap counts too: in another series it might have ended.
    lost = end.lost + end.spells[:, 0]
    fraction = np.quantile(lost / lengths[:, None], USUAL_LOSS, axis=0)
    return {
        "usual_loss": (_LOSS_MARGIN * fraction * horizon).astype(np.float32),
        "harmless_loss": np.array(max(_HARMLESS_LOSS * np.median(lengths), 1), np.float32),
    }


def _range(values: np.ma.MaskedArray) -> dict[str, np.ndarray]:
    """`low` and `high`: well beyond the training values, and further where their tail is long."""
    limits = {}
    width = np.maximum((values.max(axis=(0, 1)) - values.min(axis=(0, 1))).filled(0), 1)
    for name, sign in (("low", -1), ("high", 1)):
        limit = np.full(len(width), np.inf, np.float32)
        for channel, extremes in enumerate((sign * values).max(axis=0).T):
            if len(extremes := extremes.compressed()) >= _MIN_SERIES:
                tail = extremes.max() - np.quantile(extremes, 1 - _TAIL)
                limit[channel] = extremes.max() + max(_MARGIN * width[channel], _TAIL_MARGIN * tail)
        limits[name] = sign * limit
    return limits


def _min_change(values: np.ma.MaskedArray) -> np.ndarray:
    """The smallest change (channels,) that counts. A far smaller signal then counts as stuck."""
    changes = np.abs(values[1:] - values[:-1]).mean(axis=0).filled(0)
    return (_NO_CHANGE * np.quantile(changes, _QUIET_SERIES, axis=0)).astype(np.float32)


def _min_variation(variation: np.ndarray, horizon: int, widening: float) -> np.ndarray:
    """`least_travel`, from each training series' total variation (points, cases, channels).

    `variation` is infinite at the grid points that a series did not reach.
    """
    variation = np.ma.masked_invalid(variation, copy=False)
    faintest = variation.min(axis=1).filled(0) * (np.ma.count(variation, axis=1) >= _MIN_SERIES)
    ratio = (faintest / np.ma.median(variation, axis=1)).filled(0)
    may_fail = _COUNT_GRID[: len(ratio), None] >= max(_MIN_CHANGES, _FAINT_FRACTION * horizon)
    floors = np.zeros((2, len(_COUNT_GRID), variation.shape[-1]), np.float32)
    floors[0, : len(ratio)] = faintest * ratio**widening / _FAINT
    floors[1, : len(ratio)] = faintest * ratio ** (0.5 + widening) / _TOO_FAINT * may_fail
    return floors
