"""Statistical comparison of models across data sets: mean ranks, pairwise tests and cliques."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy  # `scipy.stats` then loads on first use, which a sweep of one model never reaches.

SIGNIFICANCE = 0.05
TIE_DECIMALS = 9  # Scores that differ only by rounding error count as ties.


class Pair(NamedTuple):
    """A pairwise comparison of two models over the data sets.

    Attributes:
        better: The model with the better mean rank.
        worse: The other model.
        wins: The number of data sets on which `better` has the better score.
        ties: The number on which the scores are equal.
        losses: The number on which `worse` has the better score.
        p_value: From the two-sided Wilcoxon signed-rank test, with Holm's correction.
    """

    better: str
    worse: str
    wins: int
    ties: int
    losses: int
    p_value: float


class Comparison(NamedTuple):
    """The result of `compare`, with all that a critical-difference diagram shows.

    Attributes:
        datasets: The number of data sets compared.
        ranks: Each model's mean rank, best first; 1 is the best possible.
        pairs: Wins, ties, losses and a p-value for each pair of models.
        critical_difference: The Nemenyi test's critical difference. Mean ranks that are further
            apart differ significantly at the 5% level.
        cliques: The maximal groups of models within the critical difference of each other.
    """

    datasets: int
    ranks: dict[str, float]
    pairs: list[Pair]
    critical_difference: float
    cliques: list[list[str]]


def compare(scores: pd.DataFrame, higher_is_better: bool = True) -> Comparison:
    """Compare models by their ranks over data sets.

    Args:
        scores: A table (data sets, models). Rows with a missing value are ignored.
        higher_is_better: False for a measure such as error or cost.

    Returns:
        Mean ranks, pairwise Wilcoxon tests, and the Nemenyi test's critical difference.

    Raises:
        ValueError: If there are fewer than two models or two complete rows.

    Examples:
        >>> import pandas as pd
        >>> from jetsc.sweep import compare
        >>> errors = pd.DataFrame({"a": [0.1, 0.2, 0.3, 0.1], "b": [0.2, 0.3, 0.1, 0.4]})
        >>> compare(errors, higher_is_better=False).ranks
        {'a': 1.25, 'b': 1.75}
    """
    gains = scores.dropna().round(TIE_DECIMALS) * (1 if higher_is_better else -1)
    datasets, models = gains.shape
    if datasets < 2 or models < 2:
        raise ValueError("a comparison needs two models that share two data sets")
    ranks = mean_ranks(gains).sort_values(kind="stable").to_dict()
    quantile = scipy.stats.studentized_range.ppf(1 - SIGNIFICANCE, models, np.inf) / np.sqrt(2)
    difference = float(quantile * np.sqrt(models * (models + 1) / (6 * datasets)))
    return Comparison(
        datasets, ranks, _pairs(gains, ranks), difference, _cliques(ranks, difference)
    )


def mean_ranks(gains: pd.DataFrame) -> pd.Series:
    """Each column's mean rank over the rows, where a row's highest value has rank 1."""
    return gains.round(TIE_DECIMALS).rank(axis=1, ascending=False).mean()


def holm(p_values: Sequence[float]) -> np.ndarray:
    """Adjust p-values for multiple comparisons by Holm's step-down method."""
    order = np.argsort(p_values)
    stepped = np.maximum.accumulate(np.take(p_values, order) * np.arange(len(order), 0, -1))
    return np.minimum(stepped, 1.0)[np.argsort(order)]


def _pairs(gains: pd.DataFrame, ranks: dict[str, float]) -> list[Pair]:
    names = list(itertools.combinations(ranks, 2))
    differences = [(gains[first] - gains[second]).round(TIE_DECIMALS) for first, second in names]
    p_values = [
        scipy.stats.wilcoxon(diff[diff != 0]).pvalue if diff.any() else 1.0 for diff in differences
    ]
    return [
        Pair(*pair, int(sum(diff > 0)), int(sum(diff == 0)), int(sum(diff < 0)), float(p_value))
        for pair, diff, p_value in zip(names, differences, holm(p_values), strict=True)
    ]


def _cliques(ranks: dict[str, float], difference: float) -> list[list[str]]:
    """The maximal groups whose ranks span at most `difference`. `ranks` is sorted, best first."""
    cliques: list[list[str]] = []
    for lowest in ranks.values():
        clique = [model for model, rank in ranks.items() if 0 <= rank - lowest <= difference]
        if len(clique) > 1 and not (cliques and clique[-1] == cliques[-1][-1]):
            cliques.append(clique)
    return cliques
