"""The least cost of errors and waiting together."""

from dataclasses import dataclass

import numpy as np

from jetsc.series.scores import FORMAT_1_RIVAL_WEIGHT, HeldOut
from jetsc.stopping.costs import CostRule
from jetsc.stopping.least_cost import least_cost
from jetsc.stopping.selection import select_thresholds
from jetsc.stopping.thresholds import Thresholds


@dataclass(frozen=True)
class MinCost(CostRule):
    """Minimise `alpha * error + (1 - alpha) * earliness`, or a cost in the user's own units.

    The latter is `costs[true class][answer] + delay * earliness`. `CostRule` has the other forms.
    """

    def fit(self, held: HeldOut) -> Thresholds:
        # Streams of format 1 know their rule by its thresholds, so such a model keeps their fit.
        is_format_1 = np.isclose(held.rival_weight, FORMAT_1_RIVAL_WEIGHT)
        fit = select_thresholds if is_format_1 else least_cost
        return fit(held, *self.objective(held.scores.shape[2]))
