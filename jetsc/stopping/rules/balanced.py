"""The default rule: no class pays much for earliness, and with little evidence it waits."""

from dataclasses import dataclass

from jetsc.series.scores import HeldOut
from jetsc.stopping.least_cost import RIVAL_WEIGHT
from jetsc.stopping.policy import Rule
from jetsc.stopping.replay import Objective, make_replay, sample
from jetsc.stopping.search import falling_thresholds
from jetsc.stopping.thresholds import Thresholds


@dataclass(frozen=True)
class Balanced(Rule):
    alpha: float = 0.9

    def __post_init__(self) -> None:
        self._require_number("alpha")

    def fit(self, held: HeldOut) -> Thresholds:
        replay = make_replay(sample(held), priors=held.priors)
        line = falling_thresholds(replay, Objective.of_alpha(self.alpha), RIVAL_WEIGHT)
        return Thresholds(replay.times, line[:, None], RIVAL_WEIGHT, priors=held.priors)
