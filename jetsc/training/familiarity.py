"""Noticing, a sample at a time, that a series is unlike anything in training.

A *doubt* is a number for each series and time. It is 0 for an ordinary series, and WAIT while a
channel is fainter, or has been quiet for longer, than usual. Once that has gone on too long, a
value is far out of range, or too much has been lost in gaps, the series is unfamiliar for good: its
doubt is positive, and names the cause.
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
USUAL_LOSS = 0.95  # The quantile of losses in training that is usual. Rarer gaps teach too little.

_BROKEN_SHARE, _FEWEST_TO_DROP = 0.005, 20  # Of the training series; and how many there must be.
_SPELLS, _LEAST_EXTRA, _EXTRA_SHARE = 3, 5, 0.15  # Too long: 3 usual spells, 5 samples, 15% more.
_STILL = 0.02  # A change counts if it is over this share of a quiet series' mean change.
_QUIET_SERIES = 0.05  # The quantile of mean changes that stands for a quiet series.
_MARGIN, _TAIL_MARGIN = 1.0, 4.0  # Beyond the range: in its widths, or those of its tail.
_TAIL = 0.1
_LIVELY = 3  # The longest usual stillness of a channel that moves at nearly every sample.
# Counts of changes at which their sum is known: each up to 16, then eight to a doubling. With wider
# gaps, a faint series' first burst would pass for the quiet before an ordinary one's.
_RUNGS = np.unique(np.r_[:8, (np.arange(8, 17) << np.arange(8)[:, None]).ravel()]).astype(np.int32)
_LAST_RUNG = (np.searchsorted(_RUNGS, np.arange(_RUNGS[-1] + 1), side="right") - 1).astype(np.int32)
# Times fainter than the faintest training series, to wait; and to be a fault, which takes more
# where those series differ among themselves.
_FAINT, _TOO_FAINT = 1.5, 2.5
_FEWEST_FAINT, _FAINT_SHARE = 16, 1 / 4  # Changes, and of the horizon, before that is a fault.
_FEW_CHANNELS = 8  # The limits suit this many. More give an ordinary series more chances to be odd.
_FEWEST_SERIES = 5  # That must have a channel, for its range to be known.
_LOSS_LEEWAY = 1.25  # Times the usual loss.
_HARMLESS_LOSS = 0.03  # Of the median length, beyond the usual loss.


class HealthState(NamedTuple):
    """What is remembered of n series."""

    last: Readings  # (n, channels)
    spells: Any  # (n, 2, channels) samples in a row with no reading; and readings with no change
    changes: Any  # (n, channels) how many there have been from one reading to the next
    travel: Any  # (n, channels) the sum of their sizes
    gap: Any  # (n, channels) samples since the last reading, whatever the other channels had
    lost: Any  # (n, channels) samples in gaps that have ended, less one for each gap
    doubt: Any  # (n,)


class TrainingLimits(NamedTuple):
    """What the training series were like, in the scaler's readings."""

    low: Any  # (channels,)
    high: Any
    least_change: Any
    usual_spells: Any  # (2, channels)
    longest_spells: Any
    least_travel: Any  # (2, rungs, channels): under the first a series waits; the second is a fault
    usual_loss: Any  # (channels,) samples of a series; for a monitor, a share of the recent ones
    harmless_loss: Any  # () samples beyond that, as a mean over the channels

    @classmethod
    def anything(cls, channels: int) -> "TrainingLimits":
        """No series is ever in doubt."""
        endless = np.full((2, channels), np.inf, np.float32)
        zeros = np.zeros((2, len(_RUNGS), channels), np.float32)
        losses = endless[0], np.zeros((), np.float32)
        return cls(-endless[0], endless[0], zeros[0, 0], endless, endless, zeros, *losses)

    @classmethod
    def fit(cls, readings: Readings, kind: Normalisation) -> "TrainingLimits":
        """From training readings (time, cases, channels). Under "running", units are free."""
        horizon, cases, channels = readings.present.shape
        familiar = cls.anything(channels)
        if kind == "global":
            values = np.ma.array(readings.coarse, mask=~readings.present)
            familiar = familiar._replace(**_range(values), least_change=_least_change(values))
        watch, longest = _blank(np, cases, channels), np.zeros((cases, 2, channels), np.int32)
        at_rung = np.full(((horizon > _RUNGS).sum(), cases * channels), np.inf, np.float32)
        for now in zip(*readings, strict=True):
            watch = familiar.counted(watch, Readings(*now))
            longest = np.maximum(longest, watch.spells)
            if kind == "global":
                place = _LAST_RUNG[watch.changes.ravel()], np.arange(cases * channels)
                at_rung[place] = np.minimum(at_rung[place], watch.travel.ravel())
        # The worst few training series may have been broken themselves.
        broken = math.ceil(_BROKEN_SHARE * cases) if cases >= _FEWEST_TO_DROP else 0
        # The share by which extremes would grow, had each further channel brought more series.
        beyond = math.log(max(channels / _FEW_CHANNELS, 1)) / math.log(cases + 1)
        usual = np.floor(np.sort(longest, axis=0)[-1 - broken] * (1 + beyond))
        # A channel that was silent or still right through most series may be so at any length.
        counts = readings.present.sum(axis=0)
        usual[np.mean([counts == 0, longest[:, 1] >= counts - 1], axis=1) > 0.5] = np.inf
        limit = np.maximum(_SPELLS * usual, usual + _EXTRA_SHARE * horizon)
        # A spell must be able to reach its limit, unless the channel is usually mostly silent.
        is_sparse = np.stack([usual[0] > horizon / 2, np.zeros(channels, bool)])
        limit = np.where(is_sparse, limit, np.minimum(limit, (usual + horizon) / 2))
        limit = np.maximum(limit, usual + _LEAST_EXTRA)
        if kind == "global":
            least = _least_travel(at_rung.reshape(-1, cases, channels), horizon, beyond)
            # A channel that moves in rare bursts is not faint for want of one.
            least *= usual[1] <= np.maximum(_RUNGS[:, None] / 4, _LIVELY)
            familiar = familiar._replace(least_travel=np.maximum.accumulate(least, axis=1))
        return familiar._replace(
            usual_spells=usual.astype(np.float32),
            longest_spells=limit.astype(np.float32),
            **_losses(watch, horizon),
        )

    def start(self, cases: int) -> HealthState:
        """A lively channel starts with its usual stillness used up, so it must move at once."""
        watch, usual = _blank(jnp, cases, len(self.low)), jnp.asarray(self.usual_spells)[1]
        used = jnp.where(usual <= _LIVELY, usual, 0).astype(jnp.int32)
        return watch._replace(spells=watch.spells.at[:, 1].set(used[None]))

    def step(self, watch: HealthState, readings: Readings) -> HealthState:
        """The watch after `readings` (cases, channels)."""
        watch = self.counted(watch, readings)
        return self.judge(watch, readings, watch.travel[:, None] < self._least_after(watch.changes))

    def judge(self, watch: HealthState, readings: Readings, faint: Any) -> HealthState:
        """With the doubt of a watch that has counted `readings`.

        `faint` (cases, 2, channels) marks channels faint enough to wait, and to be a fault.
        """
        value = readings.coarse
        outside = readings.present & ((value < self.low[None]) | (value > self.high[None]))
        too_long = watch.spells > self.longest_spells[None]
        excess = jnp.maximum(watch.lost.astype(jnp.float32) - self.usual_loss[None], 0)
        lossy = jnp.minimum(excess, excess.mean(axis=1, keepdims=True)) > self.harmless_loss
        faults = jnp.concatenate([too_long, outside[:, None], faint[:, 1:], lossy[:, None]], axis=1)
        faults = faults.reshape(len(faults), -1)
        waits = (watch.spells > self.usual_spells[None]).any(axis=(1, 2)) | faint[:, 0].any(axis=1)
        doubt = jnp.where(faults.any(axis=1), faults.argmax(axis=1) + 1, WAIT * waits)
        return watch._replace(
            doubt=jnp.where(watch.doubt > 0, watch.doubt, doubt).astype(jnp.int32)
        )

    def _least_after(self, changes: Any) -> Any:
        """(cases, 2, channels): `least_travel` after so many `changes` (cases, channels)."""
        _, rungs, channels = self.least_travel.shape
        first = rungs * channels * np.arange(2)[:, None] + np.arange(channels)
        rung = jnp.take(_LAST_RUNG, changes, mode="clip")
        places = rung[:, None] * channels + first[None].astype(np.int32)
        return jnp.take(self.least_travel.ravel(), places, mode="clip")

    def counted(self, watch: HealthState, readings: Readings) -> HealthState:
        """A sample with no channel at all may be padding, and lengthens no spell.

        A gap counts once a reading ends it. Its first sample is free, as the last value serves well
        for so long.
        """
        xp, present = namespace(*readings), readings.present
        silent, still = watch.spells[:, 0], watch.spells[:, 1]
        again = present & watch.last.present
        change = xp.where(again, xp.abs(readings.less(watch.last)), 0)
        moved = change > self.least_change[None]
        silent = xp.where(present, 0, silent + present.any(axis=1, keepdims=True))
        still = xp.where(moved, 0, still + again)
        last = (xp.where(present, new, old) for new, old in zip(readings, watch.last, strict=True))
        spells, changes = (
            xp.stack([silent, still], axis=1),
            xp.minimum(watch.changes + again, _RUNGS[-1]),
        )
        gap = xp.where(present, 0, watch.gap + 1)
        lost = watch.lost + xp.where(present, xp.maximum(watch.gap - 1, 0), 0)
        travel = watch.travel + change
        return HealthState(Readings(*last), spells, changes, travel, gap, lost, watch.doubt)


def reasons(fault_codes: np.ndarray, channels: int, names: Sequence[str] | None) -> np.ndarray:
    """Each of `fault_codes` (n,) in words, such as "flow is stuck"; empty unless it is unfamiliar."""
    unfamiliar = fault_codes > 0
    words = np.full(len(fault_codes), "", object)
    for row in np.flatnonzero(unfamiliar):
        cause, channel = divmod(int(fault_codes[row]) - 1, channels)
        words[row] = f"{names[channel] if names else f'channel {channel}'} {CAUSES[cause]}"
    return words.astype(str) if unfamiliar.any() else np.zeros(len(fault_codes), str)


def _blank(xp: Any, cases: int, channels: int) -> HealthState:
    zeros = xp.zeros((cases, channels), np.float32)
    spells = xp.zeros((cases, 2, channels), np.int32)
    none = spells[:, 0]
    return HealthState(
        Readings(zeros, zeros, zeros > 0), spells, none, zeros, none, none, none[:, 0]
    )


def _losses(end: HealthState, horizon: int) -> dict[str, np.ndarray]:
    """The limits on lost readings, from the watch at the end of the training series."""
    lengths = np.maximum(horizon - end.gap.min(axis=1), 1)
    lost = end.lost + end.spells[:, 0]  # A sparse channel's last gap might have ended too.
    share = np.quantile(lost / lengths[:, None], USUAL_LOSS, axis=0)
    return {
        "usual_loss": (_LOSS_LEEWAY * share * horizon).astype(np.float32),
        "harmless_loss": np.array(max(_HARMLESS_LOSS * np.median(lengths), 1), np.float32),
    }


def _range(values: np.ma.MaskedArray) -> dict[str, np.ndarray]:
    """Limits well beyond the training values, and further where their tail is long."""
    limits = {}
    width = np.maximum((values.max(axis=(0, 1)) - values.min(axis=(0, 1))).filled(0), 1)
    for name, sign in (("low", -1), ("high", 1)):
        limit = np.full(len(width), np.inf, np.float32)
        for channel, extremes in enumerate((sign * values).max(axis=0).T):
            if len(extremes := extremes.compressed()) >= _FEWEST_SERIES:
                tail = extremes.max() - np.quantile(extremes, 1 - _TAIL)
                limit[channel] = extremes.max() + max(_MARGIN * width[channel], _TAIL_MARGIN * tail)
        limits[name] = sign * limit
    return limits


def _least_change(values: np.ma.MaskedArray) -> np.ndarray:
    """(channels,). Above zero, so that a signal in much smaller units counts as stuck."""
    changes = np.abs(values[1:] - values[:-1]).mean(axis=0).filled(0)
    return (_STILL * np.quantile(changes, _QUIET_SERIES, axis=0)).astype(np.float32)


def _least_travel(at_rung: np.ndarray, horizon: int, beyond: float) -> np.ndarray:
    """(2, rungs, channels), from each series' travel at each rung that it reached, or infinity."""
    at_rung = np.ma.masked_invalid(at_rung, copy=False)
    faintest = at_rung.min(axis=1).filled(0) * (np.ma.count(at_rung, axis=1) >= _FEWEST_SERIES)
    ratio = (faintest / np.ma.median(at_rung, axis=1)).filled(0)
    may_fail = _RUNGS[: len(ratio), None] >= max(_FEWEST_FAINT, _FAINT_SHARE * horizon)
    least = np.zeros((2, len(_RUNGS), at_rung.shape[-1]), np.float32)
    least[0, : len(ratio)] = faintest * ratio**beyond / _FAINT
    least[1, : len(ratio)] = faintest * ratio ** (0.5 + beyond) / _TOO_FAINT * may_fail
    return least
