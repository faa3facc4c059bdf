"""TEASER (Schäfer and Leser 2020): the same answer several times, each accepted by an SVM."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from jetsc.series.namespace import namespace
from jetsc.stopping.checkpoints import (
    CheckpointPolicy,
    CheckpointRule,
    Trials,
    rbf,
    row,
    top_and_margin,
)
from jetsc.stopping.one_class import one_class_svms

NU = 0.05  # The share of right answers that an SVM may reject.
RUNS = range(1, 6)


@dataclass(frozen=True, eq=False)
class TeaserPolicy(CheckpointPolicy):
    """Stop once the same answer has been accepted at `run` checkpoints in a row."""

    centres: np.ndarray = field(repr=False)  # (P - 1, M, K + 1) the support vectors
    weights: np.ndarray = field(repr=False)  # (P - 1, M)
    levels: np.ndarray = field(repr=False)  # (P - 1,) the least score that is accepted
    gamma: float
    run: np.ndarray  # ()

    def first_state(self) -> tuple[Any, ...]:
        return np.int32(-1), np.int32(0)  # The last answer, and its run.

    def consult(self, state: Any, index: Any, proba: Any, answer: Any) -> tuple[Any, Any]:
        xp, (last, run) = namespace(proba), state
        kernel = rbf(_features(proba), row(self.centres, index), self.gamma)
        accepted = kernel @ row(self.weights, index) >= row(self.levels, index)
        run = xp.where(accepted, xp.where(answer == last, run, 0) + 1, 0)
        return (answer, run), run >= self.run


@dataclass(frozen=True)
class TEASER(CheckpointRule):
    """Stop at a run of equal answers that look like the right ones among held-out series.

    Each checkpoint has a one-class SVM, whose RBF kernel has this `gamma`. The run's length, up
    to 5, is that of least held-out cost.
    """

    gamma: float = field(default=1.0, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_number("gamma", 0, math.inf)

    def fit_trials(self, trials: Trials) -> TeaserPolicy:
        replay = trials.replay
        right = (replay.answer == replay.codes[:, None]) & ~replay.ended
        features = _features(trials.proba[:, :-1]).swapaxes(0, 1)
        svms = one_class_svms(features, right[:, :-1].T, NU, self.gamma)
        policy = TeaserPolicy(*trials.layout, *svms, self.gamma, np.array(1))
        runs, state = np.zeros(right.shape, int), policy.first_state()
        for now in range(len(features)):
            state, _ = policy.consult(state, now, trials.proba[:, now], replay.answer[:, now])
            runs[:, now] = state[1]
        run = min(RUNS, key=lambda run: float(trials.mean_cost(runs >= run)))
        summary = f"stop once TEASER's SVMs accept the same answer in a run of {run}"
        return replace(policy, run=np.array(run), summary=summary)


def _features(proba: Any) -> Any:
    return namespace(proba).concatenate([proba, top_and_margin(proba)[..., 1:]], axis=-1)
