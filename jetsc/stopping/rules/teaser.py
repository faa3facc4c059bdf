"""TEASER (Schäfer and Leser 2020): stop at a run of equal answers that one-class SVMs accept."""

import math
from dataclasses import dataclass, field, replace

import numpy as np
from jaxtyping import Float, Int

from jetsc.series.namespace import AnyArray, namespace
from jetsc.stopping.checkpoints import (
    CheckpointData,
    CheckpointPolicy,
    CheckpointRule,
    State,
    lookup,
    rbf,
    top_and_margin,
)
from jetsc.stopping.one_class import one_class_svms

NU = 0.05  # The fraction of its training points that a one-class SVM may reject.
RUN_LENGTHS = range(1, 6)


@dataclass(frozen=True, eq=False)
class TeaserPolicy(CheckpointPolicy):
    """Stop once the same answer has been accepted at `run` checkpoints in a row.

    Attributes:
        centres: The support vectors of the SVM at each checkpoint but the last.
        weights: Their weights.
        levels: Each SVM's offset, which is the lowest score that it accepts.
        gamma: The RBF kernel's coefficient.
        run: The run length that is required.
    """

    centres: Float[np.ndarray, "times-1 centres features"] = field(repr=False)
    weights: Float[np.ndarray, "times-1 centres"] = field(repr=False)
    levels: Float[np.ndarray, " times-1"] = field(repr=False)
    gamma: float
    run: Int[np.ndarray, ""]

    def initial_state(self) -> State:
        return np.int32(-1), np.int32(0)  # The last answer, and its run length.

    def at_checkpoint(
        self, state: State, index: AnyArray | int, proba: AnyArray, answer: AnyArray
    ) -> tuple[State, AnyArray]:
        xp, (last, run) = namespace(proba), state
        kernel = rbf(_features(proba), lookup(self.centres, index), self.gamma)
        accepted = kernel @ lookup(self.weights, index) >= lookup(self.levels, index)
        run = xp.where(accepted, xp.where(answer == last, run, 0) + 1, 0)
        return (answer, run), run >= self.run


@dataclass(frozen=True)
class TEASER(CheckpointRule):
    """TEASER: stop once the same answer is accepted at several checkpoints in a row.

    Each checkpoint has a one-class SVM (`nu` = 0.05), fitted to the class probabilities and margins
    of the held-out series that were answered correctly there. The required run length is from 1 to
    5, and has the least held-out cost.

    It takes `alpha`, `costs` and `delay` as any `CostRule` does, and may stop only at `checkpoints`
    evenly spaced times (20 by default).

    Departures from the paper:
        - It runs on any classifier's calibrated held-out probabilities, not the paper's own.
        - The run length is chosen for the cost rather than for the harmonic mean.
        - `gamma` is not searched. The paper's search maximises the correct answers accepted, which
          favours wide kernels, and 1 is the widest in its grid.
        - A point on an SVM's boundary is accepted.

    Attributes:
        gamma: The coefficient of the SVMs' kernel, `exp(-gamma * squared distance)`.

    References:
        Schäfer and Leser (2020).
    """

    gamma: float = field(default=1.0, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_number("gamma", 0, math.inf)

    def fit_checkpoints(self, data: CheckpointData) -> TeaserPolicy:
        """Fit the SVMs, and choose the run length."""
        replay = data.replay
        right = (replay.answer == replay.codes[:, None]) & ~replay.ended
        features = _features(data.proba[:, :-1]).swapaxes(0, 1)
        svms = one_class_svms(features, right[:, :-1].T, NU, self.gamma)
        policy = TeaserPolicy(*data.policy_fields, *svms, self.gamma, np.array(1))
        runs, state = np.zeros(right.shape, int), policy.initial_state()
        for now in range(len(features)):
            state, _ = policy.at_checkpoint(state, now, data.proba[:, now], replay.answer[:, now])
            runs[:, now] = state[1]
        run = min(RUN_LENGTHS, key=lambda run: float(data.mean_cost(runs >= run)))
        summary = f"stop once TEASER's SVMs accept the same answer in a run of {run}"
        return replace(policy, run=np.array(run), summary=summary)


def _features(proba: AnyArray) -> AnyArray:
    return namespace(proba).concatenate([proba, top_and_margin(proba)[..., 1:]], axis=-1)
