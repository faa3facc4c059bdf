"""Permutation importance of a classifier's channels.

Each series is given another series' values in one channel, and the fall in the probability of its
true class is measured. Blanking the channel would not do, as it would be taken for a dead sensor.
"""

from typing import NamedTuple

import numpy as np

from jetsc.classifier import Classifier
from jetsc.evaluation import Evaluation

# A trial permutes one block of neighbouring channels. The channels are first split into at most
# _FIRST_TRIALS blocks. The most important blocks are then halved, up to _MAX_TRIALS trials in all.
_FIRST_TRIALS, _MAX_TRIALS = 48, 128
# The number of series is chosen, within these bounds, so that the trials score about _WORK values.
_MIN_SERIES, _MAX_SERIES = 16, 200
_WORK = 100_000_000
_STEP_WORK = 200  # A sample costs at least as much as this many values, however few its channels.


class Effect(NamedTuple):
    """The permutation importance of a block of neighbouring channels.

    Attributes:
        channels: The channels' indices.
        loss: The mean fall in the probability of the true class, with classes weighted equally.
        error: The standard error of `loss`.
    """

    channels: range
    loss: float
    error: float

    @property
    def is_clear(self) -> bool:
        """Whether the loss is over two standard errors, and is not negligible."""
        return self.loss > max(2 * self.error, 1e-3)


def channel_effects(
    clf: Classifier, batch: np.ndarray, result: Evaluation
) -> tuple[list[Effect], int]:
    """The channels' effects, largest first, and the number of series that they were measured on.

    `batch` is (cases, channels, time), and `result` is its evaluation. Each series is scored at the
    time of its original decision. The list is empty if there is only one channel or one true class.
    """
    channels, horizon, _ = clf.shape
    trials = channels if channels <= _FIRST_TRIALS else _MAX_TRIALS
    affordable = _WORK // (trials * horizon * max(channels, _STEP_WORK))
    rows = _balanced_sample(result, int(np.clip(affordable, _MIN_SERIES, _MAX_SERIES)))
    if channels == 1 or len(set(result.true_codes[rows])) < 2:
        return [], 0
    swaps = _Swaps(clf, batch, result, rows)
    blocks = np.array_split(np.arange(channels), min(channels, _FIRST_TRIALS))
    effects = [swaps.effect(range(block[0], block[-1] + 1)) for block in blocks]
    for _ in range((_MAX_TRIALS - _FIRST_TRIALS) // 2):
        if not (wide := [effect for effect in effects if len(effect.channels) > 1]):
            break
        effects.remove(strongest := max(wide, key=lambda effect: effect.loss))
        block, half = strongest.channels, len(strongest.channels) // 2
        effects += [swaps.effect(block[:half]), swaps.effect(block[half:])]
    return sorted(effects, key=lambda effect: -effect.loss), len(rows)


def _balanced_sample(result: Evaluation, size: int) -> np.ndarray:
    """Up to `size` shuffled rows, taken from each class in turn so that rare ones count."""
    rng = np.random.default_rng(0)
    rows = rng.permutation(np.flatnonzero((result.true_codes >= 0) & (result.decision_times > 0)))
    codes, rank_in_class = result.true_codes[rows], np.empty(len(rows), int)
    for code in np.unique(codes):
        rank_in_class[codes == code] = np.arange((codes == code).sum())
    return rng.permutation(rows[np.argsort(rank_in_class, kind="stable")[:size]])


class _Swaps:
    """Measures effects on the chosen `rows`, each of which takes channels from the row before."""

    def __init__(
        self, clf: Classifier, batch: np.ndarray, result: Evaluation, rows: np.ndarray
    ) -> None:
        self._clf, self._codes, self._times = (
            clf,
            result.true_codes[rows],
            result.decision_times[rows],
        )
        self._series = batch[rows, :, : clf.horizon]
        self._donated = _previous_series(
            self._series, np.minimum(result.lengths[rows], clf.horizon)
        )
        weights = 1 / np.bincount(self._codes)[self._codes]
        self._weights = weights / weights.sum()
        self._unswapped = self._true_class_proba(self._series)

    def effect(self, channels: range) -> Effect:
        swapped = self._series.copy()
        swapped[:, channels] = self._donated[:, channels]
        losses = self._unswapped - self._true_class_proba(swapped)
        loss = self._weights @ losses
        return Effect(channels, float(loss), float(np.linalg.norm(self._weights * (losses - loss))))

    def _true_class_proba(self, batch: np.ndarray) -> np.ndarray:
        """The probability (cases,) of each series' true class, at the time of its decision."""
        parts = [
            proba[np.arange(len(proba)), self._times[rows] - 1, self._codes[rows]]
            for rows, proba, *_ in self._clf.score_chunks(batch)
        ]
        return np.concatenate(parts)


def _previous_series(batch: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """For each series, the one before it, cut or extended by reflection to the same length."""
    donated = np.full(batch.shape, np.nan)
    for row, length in enumerate(lengths):
        donor = batch[row - 1, :, : min(lengths[row - 1], length)]
        donated[row, :, :length] = np.pad(
            donor, ((0, 0), (0, length - donor.shape[1])), "symmetric"
        )
    return donated
