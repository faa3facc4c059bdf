"""The default rule: no class pays much for earliness, and with little evidence it waits."""

from dataclasses import dataclass

import numpy as np

from jetsc.series.scores import HeldOut
from jetsc.stopping.least_cost import RIVAL_WEIGHT, describe_line
from jetsc.stopping.policy import Rule
from jetsc.stopping.replay import TRUST_SERIES, Objective, Replay, make_replay, sample
from jetsc.stopping.search import falling_thresholds
from jetsc.stopping.thresholds import Thresholds

_CHANGE_OF_MIND = 0.1  # The errors that an answer costs for differing from the final one.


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
        held = sample(held)
        replay = make_replay(held, priors=held.priors)
        class_weights = np.maximum(1 / (len(held.priors) * held.priors), 1)
        own = class_weights[held.codes]
        if held.cases:  # Unequal weights are worth fewer series.
            replay = replay._replace(weights=replay.weights * own.mean() ** 2 / np.mean(own**2))
        trust = replay.evidence / (replay.evidence + TRUST_SERIES)
        forecast = _forecast(replay, held.scores[:, -1], class_weights)
        loss = trust * replay.loss * own[:, None] + (1 - trust) * forecast
        objective = Objective.of_alpha(self.alpha)
        line = falling_thresholds(replay, loss, objective, RIVAL_WEIGHT)
        return Thresholds(
            replay.times,
            line[:, None],
            RIVAL_WEIGHT,
            priors=held.priors,
            summary=describe_line(line),
        )


def _forecast(replay: Replay, final: np.ndarray, class_weights: np.ndarray) -> np.ndarray:
    """(N, P): each answer's loss as the `final` probabilities (N, K) see it.

    It needs no labels, so a few lucky or unlucky series cannot make waiting look useless.
    """
    stakes, last = final * class_weights, replay.answer[:, -1:]
    risk = stakes.sum(axis=1, keepdims=True) - np.take_along_axis(stakes, replay.answer, axis=1)
    return risk + _CHANGE_OF_MIND * (replay.answer != last) * class_weights[last]
