"""The safe times and reliability thresholds of ECDIRE (Mori et al. 2017)."""

import numpy as np

from jetsc.stopping.replay import Replay


def ecdire_thresholds(replay: Replay, accuracy: float) -> np.ndarray:
    """Margin thresholds (P, K): infinite before a class is safe.

    A class with no held-out series, or none that ends up right, is never answered early.
    """
    thresholds = np.full((len(replay.times), replay.classes), np.inf)
    for code in np.unique(replay.codes):
        members = replay.codes == code
        correct = replay.answer[members] == code
        recall = correct.mean(axis=0)
        if recall[-1] > 0:
            safe = np.minimum.accumulate(recall[::-1])[::-1] >= accuracy * recall[-1]
            least_margin = np.where(correct, replay.margin[members], np.inf).min(axis=0)
            thresholds[safe, code] = least_margin[safe]
    return thresholds
