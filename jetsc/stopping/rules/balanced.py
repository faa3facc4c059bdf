"""The default rule: no class pays much for earliness, and with little evidence it waits."""

from dataclasses import dataclass

import numpy as np

from jetsc.series.scores import HeldOut
from jetsc.stopping.least_cost import describe_table, estimated_loss, fit_thresholds, trust
from jetsc.stopping.policy import Rule
from jetsc.stopping.replay import Objective, make_replay, sample
from jetsc.stopping.search import falling_line
from jetsc.stopping.thresholds import Thresholds

_CHANGE_OF_MIND = 0.1  # The errors that an answer costs for differing from the final one.
_LOWEST_LINE = (1.0, 3.0)  # A level and a fall, in log odds: no coin toss at the start.


@dataclass(frozen=True)
class Balanced(Rule):
    """Minimise `alpha * error + (1 - alpha) * earliness`, with rare classes weighing as the rest.

    It answers the most probable class. A common class must beat a rare one on the evidence, and
    not because it is common.
    """

    alpha: float = 0.9

    def __post_init__(self) -> None:
        self._require_number("alpha")

    def fit(self, held: HeldOut) -> Thresholds:
        # Scored without half of its class, a series says little of the final model.
        held = sample(held.coarse().take(held.withheld < 1 / 2))
        replay = make_replay(held, priors=held.priors)
        class_weights = np.maximum(1 / (len(held.priors) * held.priors), 1)
        own = class_weights[held.codes]
        if held.cases:  # Unequal weights are worth fewer series.
            replay = replay._replace(weights=replay.weights * own.mean() ** 2 / np.mean(own**2))
        loss = estimated_loss(held, replay, class_weights[:, None] * (1 - np.eye(replay.classes)))
        final = replay.answer[:, -1:]
        changes = (replay.answer != final) * class_weights[final]
        loss += (1 - trust(replay)) * _CHANGE_OF_MIND * changes
        # No series speaks for a class that was never held out, so its probability is at stake.
        loss += held.scores @ (class_weights * held.unscored)
        rival_weight = float(held.rival_weight)
        table = fit_thresholds(replay, loss, Objective.of_alpha(self.alpha), rival_weight)
        table = np.maximum(table, falling_line(replay, *_LOWEST_LINE, rival_weight)[:, None])
        summary = describe_table(table)
        table[replay.times == 1] = np.inf  # One sample cannot show that a sensor is alive.
        return Thresholds(replay.times, table, rival_weight, priors=held.priors, summary=summary)
