"""Ranks, pairwise tests and critical differences between models."""

import itertools

import numpy as np
import pandas as pd
import pytest

from jetsc.sweep import compare
from jetsc.sweep.comparison import holm


def test_ranks_and_records_of_a_table_worked_by_hand():
    errors = pd.DataFrame(
        {"b": [0.2, 0.1 + 0.2, 0.1, 0.5], "a": [0.1, 0.3, 0.2, np.nan], "c": [0.3, 0.4, 0.15, 0.1]}
    )
    comparison = compare(errors, higher_is_better=False)
    assert comparison.datasets == 3
    assert comparison.ranks == pytest.approx({"b": 4.5 / 3, "a": 5.5 / 3, "c": 8 / 3})
    assert [pair[:5] for pair in comparison.pairs] == [
        ("b", "a", 1, 1, 1),
        ("b", "c", 3, 0, 0),
        ("a", "c", 2, 0, 1),
    ]


def test_critical_difference_matches_demsars_example():
    scores = pd.DataFrame(np.random.default_rng(0).random((14, 4)))
    assert compare(scores).critical_difference == pytest.approx(1.25, abs=0.005)


def test_winning_every_set_gives_the_exact_p_value_and_tying_gives_one():
    wins = pd.DataFrame({"a": np.arange(1.0, 9), "b": 0.0})
    assert compare(wins).pairs[0].p_value == pytest.approx(2 / 2**8)
    assert compare(wins).cliques == []
    assert compare(wins * 0).pairs[0][2:] == (0, 8, 0, 1.0)


def test_holm():
    assert holm([0.04, 0.01, 0.03, 0.9]) == pytest.approx([0.09, 0.04, 0.09, 0.9])


@pytest.mark.parametrize("seed", range(5))
def test_cliques_are_the_largest_groups_within_the_critical_difference(seed):
    scores = np.random.default_rng(seed).normal(np.arange(5) / 2, 1, (25, 5))
    found = compare(pd.DataFrame(scores, columns=list("abcde")))
    close = [
        frozenset(group)
        for size in range(2, 6)
        for group in itertools.combinations(found.ranks, size)
        if np.ptp([found.ranks[model] for model in group]) <= found.critical_difference
    ]
    largest = [group for group in close if not any(group < other for other in close)]
    assert sorted(map(sorted, found.cliques)) == sorted(map(sorted, largest))


def test_one_data_set_is_too_few():
    with pytest.raises(ValueError, match="two data sets"):
        compare(pd.DataFrame({"a": [1.0], "b": [2.0]}))
