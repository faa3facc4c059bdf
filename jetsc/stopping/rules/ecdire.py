"""The safe times and reliability thresholds of ECDIRE (Mori et al. 2017)."""

from dataclasses import dataclass

import numpy as np

from jetsc.series.scores import HeldOut
from jetsc.stopping.policy import Rule
from jetsc.stopping.replay import Replay, make_replay, subsample
from jetsc.stopping.thresholds import Thresholds


@dataclass(frozen=True)
class ECDIRE(Rule):
    """ECDIRE: stop once the predicted class is past its safe time and has a reliable margin.

    A class is safe from the time after which its held-out recall stays at or above the fraction
    `accuracy` of its recall on whole series. A margin between the two highest probabilities is
    reliable if it is at least the smallest among that class's correct held-out answers at the time.

    Departures from the paper:
        - It runs on any classifier's calibrated held-out probabilities, not the paper's own.
        - Once a class is safe, every sample is tested.
        - A class with no correct held-out answer on whole series is never answered early.

    Attributes:
        accuracy: The fraction of its full-length recall that each class must keep, from 0 to 1.

    References:
        Mori et al. (2017).
    """

    accuracy: float = 1.0

    def __post_init__(self) -> None:
        self._require_number("accuracy")

    def fit(self, held: HeldOut) -> Thresholds:
        """Fit each class's safe time and margin thresholds to `held`."""
        summary = f"stop once a class has {self.accuracy:.0%} of its accuracy and a reliable margin"
        replay = make_replay(subsample(held.coarse()))
        thresholds = _thresholds(replay, self.accuracy)
        return Thresholds(replay.times, thresholds, rival_weight=1.0, summary=summary)


def _thresholds(replay: Replay, accuracy: float) -> np.ndarray:
    """Margin thresholds (times, classes), which are infinite before a class is safe."""
    thresholds = np.full((len(replay.times), replay.classes), np.inf)
    for code in np.unique(replay.codes):
        members = replay.codes == code
        correct = replay.answer[members] == code
        recall = correct.mean(axis=0)
        if recall[-1] > 0:
            safe = np.minimum.accumulate(recall[::-1])[::-1] >= accuracy * recall[-1]
            min_margin = np.where(correct, replay.margin[members], np.inf).min(axis=0)
            thresholds[safe, code] = min_margin[safe]
    return thresholds
