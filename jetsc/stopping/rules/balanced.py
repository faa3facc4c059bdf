"""The default rule: a class-balanced `MinCost` that is more cautious when data are few."""

from dataclasses import dataclass

import numpy as np

from jetsc.series.scores import HeldOut
from jetsc.stopping.least_cost import (
    describe_table,
    estimated_loss,
    fit_thresholds,
    observed_weight,
)
from jetsc.stopping.policy import Rule
from jetsc.stopping.replay import Objective, make_replay, subsample
from jetsc.stopping.search import falling_line
from jetsc.stopping.thresholds import Thresholds

_REVISION_PENALTY = 0.1  # The extra loss, in errors, of an answer that the model later revises.
# The start and the fall, in log odds, of the lowest thresholds allowed. They keep the rule from
# answering early when the top two classes are nearly tied.
_THRESHOLD_FLOOR = (1.0, 3.0)


@dataclass(frozen=True)
class Balanced(Rule):
    """The default rule: minimise `alpha * error + (1 - alpha) * earliness`, with balanced classes.

    It answers the most probable class, and is fitted as `MinCost` is, with these differences:

    - Errors on a rare class are weighted up, as if the classes were equally common.
    - In the score, classes that are rarer than the answer are reweighted as if they were as common.
      So a common class must win on the evidence, and not on its prior alone.
    - With few held-out series, an early answer that differs from the model's answer on the whole
      series has an extra loss of up to 0.1.
    - A class with fewer than three series or groups gives no usable held-out evidence, so all of
      its probability counts as expected loss.
    - It never stops at the first sample, and the thresholds have a floor that falls with time.

    Attributes:
        alpha: The weight of errors against earliness, from 0 to 1. A higher value waits longer.
    """

    alpha: float = 0.9

    def __post_init__(self) -> None:
        self._require_number("alpha")

    def fit(self, held: HeldOut) -> Thresholds:
        """Fit the thresholds to the calibrated probabilities in `held`."""
        # Drop series whose fold left out half of their class: they say little of the final model.
        held = subsample(held.coarse().take(held.withheld < 1 / 2))
        replay = make_replay(held, priors=held.priors)
        class_weights = np.maximum(1 / (len(held.priors) * held.priors), 1)
        weights = class_weights[held.codes]
        if held.cases:  # Unequal weights reduce the effective sample size.
            effective = replay.weights * weights.mean() ** 2 / np.mean(weights**2)
            replay = replay._replace(weights=effective)
        loss = estimated_loss(held, replay, class_weights[:, None] * (1 - np.eye(replay.classes)))
        final = replay.answer[:, -1:]
        revised = (replay.answer != final) * class_weights[final]
        loss += (1 - observed_weight(replay)) * _REVISION_PENALTY * revised
        # Errors on a class with no held-out series cannot be observed, so add their expectation.
        loss += held.scores @ (class_weights * held.unscored)
        rival_weight = float(held.rival_weight)
        table = fit_thresholds(replay, loss, Objective.of_alpha(self.alpha), rival_weight)
        table = np.maximum(table, falling_line(replay, *_THRESHOLD_FLOOR, rival_weight)[:, None])
        summary = describe_table(table)
        table[replay.times == 1] = np.inf  # One sample cannot reveal a stuck sensor.
        return Thresholds(replay.times, table, rival_weight, priors=held.priors, summary=summary)
