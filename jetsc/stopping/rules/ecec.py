"""ECEC (Lv et al. 2019): a threshold on the fused reliability of all the answers so far.

The code works with evidence, `-log(1 - confidence)`. That turns ECEC's product into a sum, and
stays precise when the confidence is near 1.
"""

from dataclasses import dataclass, field

import numpy as np
from jaxtyping import Float

from jetsc.series.namespace import AnyArray, namespace
from jetsc.stopping.checkpoints import (
    CheckpointData,
    CheckpointPolicy,
    CheckpointRule,
    State,
    lookup,
)

_MAX_EVIDENCE = 36.0  # Beyond this, a confidence rounds to 1 in float64.


@dataclass(frozen=True, eq=False)
class EcecPolicy(CheckpointPolicy):
    """Stop once the evidence for the current answer, summed over checkpoints, reaches a threshold.

    Attributes:
        evidence: The evidence for each class, as [checkpoint, answer there, class].
        least: The threshold.
    """

    evidence: Float[np.ndarray, "times classes classes"] = field(repr=False)
    least: Float[np.ndarray, ""]

    def initial_state(self) -> State:
        return (np.zeros(self.classes, np.float32),)

    def at_checkpoint(
        self, state: State, index: AnyArray | int, proba: AnyArray, answer: AnyArray
    ) -> tuple[State, AnyArray]:
        total = state[0] + lookup(self.evidence, index)[answer]
        for_answer = namespace(total).take_along_axis(total, answer[..., None], axis=-1)
        return (total,), for_answer[..., 0] >= self.least


@dataclass(frozen=True)
class ECEC(CheckpointRule):
    """ECEC: stop once the fused confidence in the current answer reaches a threshold.

    The fused confidence is `1 - prod_k (1 - r_k)` over the checkpoints so far. The reliability
    `r_k` is the fraction that belong to the current answer's class, among the held-out series that
    got the same answer as this one at checkpoint `k`. The threshold has the least held-out cost.

    It takes `alpha`, `costs` and `delay` as any `CostRule` does, and may stop only at `checkpoints`
    evenly spaced times (20 by default).

    Departures from the paper:
        - It runs on any classifier's calibrated held-out probabilities, not the paper's own.
        - A threshold of 0, which stops at the first checkpoint, is always a candidate.

    References:
        Lv et al. (2019).
    """

    def fit_checkpoints(self, data: CheckpointData) -> EcecPolicy:
        """Count the reliabilities, and choose the threshold."""
        replay = data.replay
        periods = np.arange(len(replay.times))
        counts = np.zeros((len(periods), replay.classes, replay.classes))
        np.add.at(counts, (periods, replay.answer, replay.codes[:, None]), ~replay.ended)
        reliability = counts / np.maximum(counts.sum(axis=-1, keepdims=True), 1)
        evidence = -np.log(np.maximum(1 - reliability, np.exp(-_MAX_EVIDENCE))).astype(np.float32)
        totals = evidence[periods, replay.answer].cumsum(axis=1)
        for_answer = np.take_along_axis(totals, replay.answer[..., None], axis=-1)[..., 0]
        least = _best_threshold(np.where(replay.ended, np.inf, for_answer), data)
        summary = f"stop once ECEC's fused confidence is within {np.exp(-least):.2g} of 1"
        return EcecPolicy(*data.policy_fields, evidence, np.asarray(least), summary=summary)


def _best_threshold(evidence: np.ndarray, data: CheckpointData) -> np.float32:
    """The threshold of least cost on `evidence` (cases, times).

    The candidates are 0 and the midpoints between the observed confidences. Each time the threshold
    passes a series' running maximum, that series stops one checkpoint later. So the costs of all
    candidates come from one cumulative sum of those changes.
    """
    risks = np.unique(np.exp(-np.minimum(evidence, _MAX_EVIDENCE, dtype=float)))[::-1]
    candidates = np.append(0, -np.log((risks[1:] + risks[:-1]) / 2)).astype(np.float32)
    cost = data.objective.cost(data.replay.loss, data.replay.earliness)
    passed = np.searchsorted(candidates, np.maximum.accumulate(evidence, axis=1)[:, :-1], "right")
    changes = np.bincount(passed.ravel(), np.diff(cost).ravel(), len(candidates) + 1)
    return candidates[changes[:-1].cumsum().round(9).argmin()]
