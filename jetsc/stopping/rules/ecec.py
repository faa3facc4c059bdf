"""ECEC (Lv et al. 2019): fuse how reliable every answer so far has been."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from jetsc.series.namespace import namespace
from jetsc.stopping.checkpoints import CheckpointPolicy, CheckpointRule, Trials, row

# Evidence is -log(1 - confidence), which adds up and keeps its digits near certainty.
_CERTAIN = 36.0  # Beyond this, a float64 confidence is 1.


@dataclass(frozen=True, eq=False)
class EcecPolicy(CheckpointPolicy):
    """Stop once the answers so far give enough evidence for the current one."""

    evidence: np.ndarray = field(repr=False)  # (P, K, K) that each answer gives for each class
    least: np.ndarray  # ()

    def first_state(self) -> tuple[Any, ...]:
        return (np.zeros(self.classes, np.float32),)

    def consult(self, state: Any, index: Any, proba: Any, answer: Any) -> tuple[Any, Any]:
        total = state[0] + row(self.evidence, index)[answer]
        own = namespace(total).take_along_axis(total, answer[..., None], axis=-1)
        return (total,), own[..., 0] >= self.least


@dataclass(frozen=True)
class ECEC(CheckpointRule):
    """Stop once the fused confidence in the answer reaches the threshold of least held-out cost.

    That confidence is `1 - prod_k (1 - r_k)` over the checkpoints so far, where `r_k` is the share
    of the current answer's class among held-out series that got the same answer at checkpoint k.
    """

    def fit_trials(self, trials: Trials) -> EcecPolicy:
        replay = trials.replay
        periods = np.arange(len(replay.times))
        counts = np.zeros((len(periods), replay.classes, replay.classes))
        np.add.at(counts, (periods, replay.answer, replay.codes[:, None]), ~replay.ended)
        reliability = counts / np.maximum(counts.sum(axis=-1, keepdims=True), 1)
        evidence = -np.log(np.maximum(1 - reliability, np.exp(-_CERTAIN))).astype(np.float32)
        totals = evidence[periods, replay.answer].cumsum(axis=1)
        own = np.take_along_axis(totals, replay.answer[..., None], axis=-1)[..., 0]
        least = _best_level(np.where(replay.ended, np.inf, own), trials)
        summary = f"stop once ECEC's fused confidence is within {np.exp(-least):.2g} of 1"
        return EcecPolicy(*trials.layout, evidence, np.asarray(least), summary=summary)


def _best_level(evidence: np.ndarray, trials: Trials) -> np.float32:
    """The cheapest level midway between two confidences in `evidence` (N, P), or below them all.

    As the level passes a series' best evidence so far, it stops one checkpoint later. So the
    costs of all levels are one running sum.
    """
    fault_codes = np.unique(np.exp(-np.minimum(evidence, _CERTAIN, dtype=float)))[::-1]
    levels = np.append(0, -np.log((fault_codes[1:] + fault_codes[:-1]) / 2)).astype(np.float32)
    cost = trials.objective.cost(trials.replay.loss, trials.replay.earliness)
    passed = np.searchsorted(levels, np.maximum.accumulate(evidence, axis=1)[:, :-1], "right")
    changes = np.bincount(passed.ravel(), np.diff(cost).ravel(), len(levels) + 1)
    return levels[changes[:-1].cumsum().round(9).argmin()]
