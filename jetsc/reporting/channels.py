"""Which channels matter: give each series another's channel, and see what the decisions lose.

A channel is swapped, not hidden, because a model takes an empty channel for a broken sensor.
"""

from typing import NamedTuple

import numpy as np

from jetsc.classifier import Classifier
from jetsc.results import Measures

# More channels than the first are swapped in blocks, and the weightiest blocks are then halved.
_FIRST_TRIALS, _MOST_TRIALS = 48, 128
_FEWEST_SERIES, _MOST_SERIES = 16, 200
_WORK = 100_000_000  # Values scored in all trials, unless that leaves too few series.
_STEP_WORK = 200  # A model's work for a sample, however few its channels, counted in values.


class Effect(NamedTuple):
    """What swapping some neighbouring channels does."""

    channels: range
    loss: float  # of probability given to the true class, as a mean over classes
    error: float  # its standard error

    @property
    def is_clear(self) -> bool:
        return self.loss > max(2 * self.error, 1e-3)


def channel_effects(
    clf: Classifier, batch: np.ndarray, result: Measures
) -> tuple[list[Effect], int]:
    """The effects, largest first, and how many of the series in `batch` they were measured on.

    `batch` is (cases, channels, time), and `result` its evaluation. Each series is judged at the
    time of its own decision. There are no effects with one channel, or one class of series.
    """
    channels, horizon, _ = clf.shape
    trials = channels if channels <= _FIRST_TRIALS else _MOST_TRIALS
    affordable = _WORK // (trials * horizon * max(channels, _STEP_WORK))
    rows = _even_sample(result, int(np.clip(affordable, _FEWEST_SERIES, _MOST_SERIES)))
    if channels == 1 or len(set(result.true_codes[rows])) < 2:
        return [], 0
    swaps = _Swaps(clf, batch, result, rows)
    blocks = np.array_split(np.arange(channels), min(channels, _FIRST_TRIALS))
    effects = [swaps.effect(range(block[0], block[-1] + 1)) for block in blocks]
    for _ in range((_MOST_TRIALS - _FIRST_TRIALS) // 2):
        if not (wide := [effect for effect in effects if len(effect.channels) > 1]):
            break
        effects.remove(weightiest := max(wide, key=lambda effect: effect.loss))
        block, half = weightiest.channels, len(weightiest.channels) // 2
        effects += [swaps.effect(block[:half]), swaps.effect(block[half:])]
    return sorted(effects, key=lambda effect: -effect.loss), len(rows)


def _even_sample(result: Measures, size: int) -> np.ndarray:
    """Rows in a random order, taken from each class in turn so that rare ones count."""
    rng = np.random.default_rng(0)
    rows = rng.permutation(np.flatnonzero((result.true_codes >= 0) & (result.decision_times > 0)))
    codes, turn = result.true_codes[rows], np.empty(len(rows), int)
    for code in np.unique(codes):
        turn[codes == code] = np.arange((codes == code).sum())
    return rng.permutation(rows[np.argsort(turn, kind="stable")[:size]])


class _Swaps:
    """Some series, each of which borrows from the one before it."""

    def __init__(
        self, clf: Classifier, batch: np.ndarray, result: Measures, rows: np.ndarray
    ) -> None:
        self._clf, self._codes, self._times = (
            clf,
            result.true_codes[rows],
            result.decision_times[rows],
        )
        self._own = batch[rows, :, : clf.horizon]
        self._lent = _lent(self._own, np.minimum(result.lengths[rows], clf.horizon))
        weights = 1 / np.bincount(self._codes)[self._codes]
        self._weights = weights / weights.sum()
        self._unswapped = self._belief(self._own)

    def effect(self, channels: range) -> Effect:
        swapped = self._own.copy()
        swapped[:, channels] = self._lent[:, channels]
        losses = self._unswapped - self._belief(swapped)
        loss = self._weights @ losses
        return Effect(channels, float(loss), float(np.linalg.norm(self._weights * (losses - loss))))

    def _belief(self, batch: np.ndarray) -> np.ndarray:
        """(cases,): the probability of each series' true class at the time of its decision."""
        parts = [
            proba[np.arange(len(proba)), self._times[rows] - 1, self._codes[rows]]
            for rows, proba, *_ in self._clf.score_chunks(batch)
        ]
        return np.concatenate(parts)


def _lent(batch: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """For each series, the one before it, cut or mirrored at its end to the borrower's length."""
    lent = np.full(batch.shape, np.nan)
    for row, length in enumerate(lengths):
        lender = batch[row - 1, :, : min(lengths[row - 1], length)]
        lent[row, :, :length] = np.pad(lender, ((0, 0), (0, length - lender.shape[1])), "symmetric")
    return lent
