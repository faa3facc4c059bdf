"""Comparing models across data sets: ranks, wins and losses, and critical differences."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy  # Its parts load on first use, and one model needs no `stats`.

SIGNIFICANCE = 0.05
TIE_DECIMALS = 9  # means over seeds that differ only by rounding are ties


class Pair(NamedTuple):
    """How `better`, the model with the better mean rank, fared against `worse`."""

    better: str
    worse: str
    wins: int
    ties: int
    losses: int
    p_value: float  # two-sided Wilcoxon signed-rank test, with Holm's correction


class Comparison(NamedTuple):
    datasets: int
    ranks: dict[str, float]  # mean rank of each model, best first; 1 is best
    pairs: list[Pair]
    critical_difference: float  # Nemenyi's: mean ranks further apart differ significantly
    cliques: list[list[str]]  # the largest groups with no significant difference inside


def compare(scores: pd.DataFrame, higher_is_better: bool = True) -> Comparison:
    """Compare the columns (models) of `scores` over its complete rows (data sets)."""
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
    """Each column's mean rank over the rows; 1 is the highest gain."""
    return gains.round(TIE_DECIMALS).rank(axis=1, ascending=False).mean()


def holm(p_values: Sequence[float]) -> np.ndarray:
    """P-values adjusted for testing them all."""
    order = np.argsort(p_values)
    stepped = np.maximum.accumulate(np.take(p_values, order) * np.arange(len(order), 0, -1))
    return np.minimum(stepped, 1.0)[np.argsort(order)]


def _pairs(gains: pd.DataFrame, ranks: dict[str, float]) -> list[Pair]:
    names = list(itertools.combinations(ranks, 2))
    leads = [(gains[first] - gains[second]).round(TIE_DECIMALS) for first, second in names]
    p_values = [
        scipy.stats.wilcoxon(lead[lead != 0]).pvalue if lead.any() else 1.0 for lead in leads
    ]
    return [
        Pair(*pair, int(sum(lead > 0)), int(sum(lead == 0)), int(sum(lead < 0)), float(p_value))
        for pair, lead, p_value in zip(names, leads, holm(p_values), strict=True)
    ]


def _cliques(ranks: dict[str, float], difference: float) -> list[list[str]]:
    cliques: list[list[str]] = []
    for lowest in ranks.values():
        clique = [model for model, rank in ranks.items() if 0 <= rank - lowest <= difference]
        if len(clique) > 1 and not (cliques and clique[-1] == cliques[-1][-1]):
            cliques.append(clique)
    return cliques
