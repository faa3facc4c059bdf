"""The safe times and reliability thresholds of ECDIRE (Mori et al. 2017)."""

from dataclasses import dataclass

import numpy as np

from jetsc.series.scores import HeldOut
from jetsc.stopping.policy import Rule
from jetsc.stopping.replay import Replay, make_replay, sample
from jetsc.stopping.thresholds import Thresholds


@dataclass(frozen=True)
class ECDIRE(Rule):
    """A safe time and a least margin for each class.

    A class is safe once it keeps the share `accuracy` of its full-length accuracy.
    """

    accuracy: float = 1.0

    def __post_init__(self) -> None:
        self._require_number("accuracy")

    def fit(self, held: HeldOut) -> Thresholds:
        summary = f"stop once a class has {self.accuracy:.0%} of its accuracy and a reliable margin"
        replay = make_replay(sample(held.coarse()))
        thresholds = _thresholds(replay, self.accuracy)
        return Thresholds(replay.times, thresholds, rival_weight=1.0, summary=summary)


def _thresholds(replay: Replay, accuracy: float) -> np.ndarray:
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
