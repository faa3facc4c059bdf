"""The rule that minimises the sum of a misclassification cost and a delay cost."""

from dataclasses import dataclass

import numpy as np

from jetsc.series.scores import FORMAT_1_RIVAL_WEIGHT, HeldOut
from jetsc.stopping.costs import CostRule
from jetsc.stopping.least_cost import least_cost
from jetsc.stopping.selection import select_thresholds
from jetsc.stopping.thresholds import Thresholds


@dataclass(frozen=True)
class MinCost(CostRule):
    """Minimise `alpha * error + (1 - alpha) * earliness`, or a cost in your own units.

    `MinCost(alpha)` gives the first, and `MinCost(costs=..., delay=...)` minimises
    `costs[true class][answer] + delay * earliness`. `CostRule` describes these three settings.

    It may stop at any sample, once a score reaches a threshold for that time and answer. The score
    is `p1 - 2/3 * p2` of the two highest probabilities or, with `costs`, one minus the answer's
    rescaled expected cost. The method is jetsc's own. Three things limit overfitting to `N`
    held-out series:

    - An answer's loss is a weighted mean of its observed cost, with weight `w = N / (N + 300)`, and
      its expected cost under the mean of the current and the final probabilities.
    - One set of thresholds has log odds that fall with the square root of time. Its two parameters
      are a posterior mean over a grid.
    - A second set comes from backward induction, as in `CALIMERA`, by regressing the gain from
      waiting on the score and the class. The result is a mean of the two, with weight `w ** 2` on
      the second.

    Examples:
        >>> rule = jetsc.MinCost(costs=[[0, 50], [2, 0]], delay=5)  # A missed fault costs 50.
        >>> proba = [[[0.2, 0.8]], [[0.01, 0.99]]]
        >>> held = jetsc.HeldOut.from_proba(proba, y=["fault", "ok"])
        >>> answers, times = rule.fit(held).replay(held)
        >>> held.classes[answers].tolist()  # A 20% chance of a fault is enough to report one.
        ['fault', 'ok']
    """

    def fit(self, held: HeldOut) -> Thresholds:
        """Fit the thresholds to the calibrated probabilities in `held`."""
        # Stream state saved in format 1 identifies its rule by the thresholds. A model of that
        # format must therefore be fitted by the method of that time, or its streams would not load.
        is_format_1 = np.isclose(held.rival_weight, FORMAT_1_RIVAL_WEIGHT)
        fit = select_thresholds if is_format_1 else least_cost
        return fit(held, *self.objective(held.scores.shape[2]))
