"""The rule that maximises the harmonic mean of accuracy and 1 - earliness."""

from dataclasses import dataclass

from jetsc.series.scores import HeldOut
from jetsc.stopping.policy import Rule
from jetsc.stopping.replay import Objective
from jetsc.stopping.selection import select_thresholds
from jetsc.stopping.thresholds import Thresholds


@dataclass(frozen=True)
class BestHarmonicMean(Rule):
    """Maximise the harmonic mean of accuracy and `1 - earliness`, by which papers often compare.

    It stops once the score `p1 - 2/3 * p2`, of the two highest probabilities, reaches a threshold
    whose log odds fall with the square root of time. The two parameters are a posterior mean over a
    grid, which guards against overfitting a few series. With 150 or more held-out series, it also
    fits confidence thresholds by backward induction, and uses those if they win a cross-validation
    by two standard errors.

    The harmonic mean rewards answering at the first sample when later ones add little, or when one
    class is common. So use this rule to compare methods, and `Balanced` or `MinCost` to act on.
    """

    def fit(self, held: HeldOut) -> Thresholds:
        """Fit the thresholds to the calibrated probabilities in `held`."""
        return select_thresholds(held, Objective())
