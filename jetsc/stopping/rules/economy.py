"""ECONOMY-gamma (Achenchabe et al. 2021): forecast costs by a Markov chain over confidence."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from jetsc.stopping.checkpoints import CheckpointPolicy, CheckpointRule, Trials, row
from jetsc.stopping.replay import rule_folds

MOST_BINS = 20


@dataclass(frozen=True, eq=False)
class EconomyPolicy(CheckpointPolicy):
    """Stop in some bins of confidence."""

    edges: np.ndarray = field(repr=False)  # (P, G) the least confidence of each bin, from -inf
    stops: np.ndarray = field(repr=False)  # (P, G)

    def consult(self, state: Any, index: Any, proba: Any, answer: Any) -> tuple[Any, Any]:
        edges = row(self.edges, index).reshape((1,) * answer.ndim + (-1,))
        return state, row(self.stops, index)[_bin(_confidence(proba), edges)]


@dataclass(frozen=True)
class Economy(CheckpointRule):
    """Stop once no later checkpoint has a lower expected cost.

    At each checkpoint, held-out series are sorted by confidence into `bins` of equal size. Their
    number is cross-validated if left out.
    """

    bins: int | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_count("bins", optional=True)

    def fit_trials(self, trials: Trials) -> EconomyPolicy:
        replay, confidence = trials.replay, _confidence(trials.proba)
        cost = trials.objective.cost(replay.loss, replay.earliness)
        over = np.pad(replay.ended[:, :-1], [(0, 0), (1, 0)])
        folds = [(train, rest) for train, rest in rule_folds(replay.groups) if len(train)]

        def validated_cost(bins: int) -> float:
            fires = np.zeros(cost.shape, bool)
            for train, held_back in folds:
                edges, stops = _plan(confidence[train], cost[train], over[train], bins)
                fires[held_back] = stops[np.arange(len(edges)), _bin(confidence[held_back], edges)]
            return float(trials.mean_cost(fires))

        counts = range(1, min(math.isqrt(replay.cases), MOST_BINS) + 1)
        bins = self.bins or min(counts, key=validated_cost)
        summary = f"stop when ECONOMY's chain expects no lower cost later (bins: {bins})"
        return EconomyPolicy(*trials.layout, *_plan(confidence, cost, over, bins), summary=summary)


def _plan(
    confidence: np.ndarray, cost: np.ndarray, over: np.ndarray, bins: int
) -> tuple[np.ndarray, np.ndarray]:
    """The bins' edges and where to stop, each (P, G), from three arrays (N, P).

    Series that are `over`, having ended by the checkpoint before, share one more bin.
    """
    (cases, periods), states = cost.shape, bins + 1
    edges = np.sort(confidence, axis=0)[np.arange(bins) * cases // bins].T.copy()
    edges[:, 0] = -np.inf
    state = np.where(over, bins, _bin(confidence, edges))
    cells = state + states * np.arange(periods)

    def totals(cells: np.ndarray, shape: tuple[int, ...], values: Any = None) -> np.ndarray:
        return np.bincount(cells.ravel(), values, math.prod(shape)).reshape(shape)

    counts = totals(cells, (periods, states))
    shares = 1 / np.maximum(counts, 1)
    now = totals(cells, (periods, states), cost.ravel()) * shares
    moves = totals(cells[:, :-1] * states + state[:, 1:], (periods - 1, states, states))
    transitions = moves * shares[:-1, :, None]
    # Column u becomes the cost to expect at checkpoint u, from each bin at checkpoint t.
    forecasts, stops = now.T.copy(), counts > 0
    for t in reversed(range(periods - 1)):
        forecasts[:, t + 1 :] = transitions[t] @ forecasts[:, t + 1 :]
        stops[t] &= now[t] <= forecasts[:, t + 1 :].min(axis=1) + 1e-12
    return edges, stops[:, :bins]


def _confidence(proba: Any) -> Any:
    return proba[..., 1] if proba.shape[-1] == 2 else proba.max(axis=-1)


def _bin(confidence: Any, edges: Any) -> Any:
    return (confidence[..., None] >= edges).sum(axis=-1) - 1
