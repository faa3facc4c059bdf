"""ECONOMY-gamma (Achenchabe et al. 2021): forecast costs by a Markov chain over confidence."""

import math
from dataclasses import dataclass, field

import numpy as np
from jaxtyping import Bool, Float

from jetsc.series.namespace import AnyArray
from jetsc.stopping.checkpoints import (
    CheckpointData,
    CheckpointPolicy,
    CheckpointRule,
    State,
    lookup,
)
from jetsc.stopping.replay import rule_folds

MAX_BINS = 20


@dataclass(frozen=True, eq=False)
class EconomyPolicy(CheckpointPolicy):
    """Look up whether to stop, by the checkpoint and the bin that the confidence falls in.

    Attributes:
        edges: The lower edge of each bin. The first is minus infinity.
        stops: Whether to stop in each bin.
    """

    edges: Float[np.ndarray, "times bins"] = field(repr=False)
    stops: Bool[np.ndarray, "times bins"] = field(repr=False)

    def at_checkpoint(
        self, state: State, index: AnyArray | int, proba: AnyArray, answer: AnyArray
    ) -> tuple[State, AnyArray]:
        edges = lookup(self.edges, index).reshape((1,) * answer.ndim + (-1,))
        return state, lookup(self.stops, index)[_bin(_confidence(proba), edges)]


@dataclass(frozen=True)
class Economy(CheckpointRule):
    """ECONOMY-gamma: stop once no later checkpoint has a lower forecast cost.

    At each checkpoint, the held-out series are sorted by confidence into bins of equal size. A
    Markov chain over those bins forecasts the cost of stopping at every later checkpoint.

    It takes `alpha`, `costs` and `delay` as any `CostRule` does, and may stop only at `checkpoints`
    evenly spaced times (20 by default).

    Departures from the paper:
        - It runs on any classifier's calibrated held-out probabilities, not the paper's own.
        - The number of bins is chosen by cross-validation rather than on one split.
        - With more than two classes, the confidence is the highest probability. With two, it is the
          probability of the second class.
        - It waits in a bin that no held-out series fell in.
        - Series that have ended move to a separate state of the chain.

    Attributes:
        bins: The number of bins. If None, it is cross-validated, up to the smaller of 20 and the
            square root of the number of series.

    References:
        Achenchabe et al. (2021).
    """

    bins: int | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_count("bins", optional=True)

    def fit_checkpoints(self, data: CheckpointData) -> EconomyPolicy:
        """Choose the number of bins if it was not given, and fit the chain."""
        replay, confidence = data.replay, _confidence(data.proba)
        cost = data.objective.cost(replay.loss, replay.earliness)
        ended = np.pad(replay.ended[:, :-1], [(0, 0), (1, 0)])
        folds = [fold for fold in rule_folds(replay.groups) if len(fold.train)]

        def validated_cost(bins: int) -> float:
            fires = np.zeros(cost.shape, bool)
            for train, rows in folds:
                edges, stops = _fit_chain(confidence[train], cost[train], ended[train], bins)
                fires[rows] = stops[np.arange(len(edges)), _bin(confidence[rows], edges)]
            return float(data.mean_cost(fires))

        counts = range(1, min(math.isqrt(replay.cases), MAX_BINS) + 1)
        bins = self.bins or min(counts, key=validated_cost)
        edges, stops = _fit_chain(confidence, cost, ended, bins)
        summary = f"stop when ECONOMY's chain expects no lower cost later (bins: {bins})"
        return EconomyPolicy(*data.policy_fields, edges, stops, summary=summary)


def _fit_chain(
    confidence: np.ndarray, cost: np.ndarray, ended: np.ndarray, bins: int
) -> tuple[np.ndarray, np.ndarray]:
    """The bins' edges and whether to stop in each bin, both (times, bins).

    The three arrays are (cases, times). `ended` marks series that had ended by the previous
    checkpoint. They share one extra state of the chain.
    """
    (cases, periods), states = cost.shape, bins + 1
    edges = np.sort(confidence, axis=0)[np.arange(bins) * cases // bins].T.copy()
    edges[:, 0] = -np.inf
    state = np.where(ended, bins, _bin(confidence, edges))
    cells = state + states * np.arange(periods)

    counts = _totals(cells, (periods, states))
    inverse_counts = 1 / np.maximum(counts, 1)
    stop_cost = _totals(cells, (periods, states), cost.ravel()) * inverse_counts
    moves = _totals(cells[:, :-1] * states + state[:, 1:], (periods - 1, states, states))
    transitions = moves * inverse_counts[:-1, :, None]
    # After step t, forecasts[s, u] is the expected cost of stopping at checkpoint u >= t, for a
    # series that is in state s at checkpoint t.
    forecasts, stops = stop_cost.T.copy(), counts > 0
    for t in reversed(range(periods - 1)):
        forecasts[:, t + 1 :] = transitions[t] @ forecasts[:, t + 1 :]
        stops[t] &= stop_cost[t] <= forecasts[:, t + 1 :].min(axis=1) + 1e-12
    return edges, stops[:, :bins]


def _totals(
    cells: np.ndarray, shape: tuple[int, ...], values: np.ndarray | None = None
) -> np.ndarray:
    """Sum `values`, or count, into an array of `shape` at the flat indices `cells`."""
    return np.bincount(cells.ravel(), values, math.prod(shape)).reshape(shape)


def _confidence(proba: AnyArray) -> AnyArray:
    return proba[..., 1] if proba.shape[-1] == 2 else proba.max(axis=-1)


def _bin(confidence: AnyArray, edges: AnyArray) -> AnyArray:
    return (confidence[..., None] >= edges).sum(axis=-1) - 1
