"""The literature's measure as a rule."""

from dataclasses import dataclass

from jetsc.series.scores import HeldOut
from jetsc.stopping.policy import Rule
from jetsc.stopping.replay import Objective
from jetsc.stopping.selection import select_thresholds
from jetsc.stopping.thresholds import Thresholds


@dataclass(frozen=True)
class BestHarmonicMean(Rule):
    """Aim for the best harmonic mean of accuracy and 1 - earliness."""

    def fit(self, held: HeldOut) -> Thresholds:
        return select_thresholds(held, Objective())
