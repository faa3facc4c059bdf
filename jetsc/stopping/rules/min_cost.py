"""The least cost of errors and waiting together."""

from dataclasses import dataclass

from jetsc.series.scores import HeldOut
from jetsc.stopping.costs import CostRule
from jetsc.stopping.least_cost import least_cost
from jetsc.stopping.thresholds import Thresholds


@dataclass(frozen=True)
class MinCost(CostRule):
    """Minimise `alpha * error + (1 - alpha) * earliness`, or a cost in the user's own units.

    The latter is `costs[true class][answer] + delay * earliness`. `CostRule` has the other forms.
    """

    def fit(self, held: HeldOut) -> Thresholds:
        return least_cost(held, *self.objective(held.scores.shape[2]))
