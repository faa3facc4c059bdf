"""Tables that compare stopping rules on one model, averaged over data sets."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from jetsc.sweep.comparison import mean_ranks


class RuleTables(NamedTuple):
    """A comparison of stopping rules for one model, protocol and cost setting.

    Each table has a column for each rule. Seeds and resamples are averaged within each data set
    first, so that all data sets have equal weight.

    Attributes:
        by_set: (data sets, rules) The cost on each data set, averaged over the alphas.
        cost: (alphas, rules) The mean cost over the data sets.
        rank: (alphas, rules) The mean rank by cost; 1 is the cheapest.
        accuracy: (alphas, rules) The mean accuracy.
        earliness: (alphas, rules) The mean earliness.
    """

    by_set: pd.DataFrame
    cost: pd.DataFrame
    rank: pd.DataFrame
    accuracy: pd.DataFrame
    earliness: pd.DataFrame

    def pareto_fronts(self) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Return each rule's Pareto front as two tables, earliness and accuracy, earliest first.

        A dominated point is replaced by the point before it, so that all columns keep one length.
        """
        earliness, accuracy = {}, {}
        for rule in self.accuracy:
            order = np.lexsort((-self.accuracy[rule], self.earliness[rule]))
            accuracy[rule] = np.maximum.accumulate(self.accuracy[rule].to_numpy()[order])
            firsts = np.searchsorted(accuracy[rule], accuracy[rule])
            earliness[rule] = self.earliness[rule].to_numpy()[order][firsts]
        return pd.DataFrame(earliness), pd.DataFrame(accuracy)

    def cost_by_rule(self) -> pd.DataFrame:
        """Return the costs with a row for each rule, cheapest first, and a column of means."""
        table = self.cost.T.rename(columns="{:g}".format).assign(mean=self.cost.mean())
        return table.sort_values("mean", kind="stable").rename_axis(index="rule", columns=None)


def rule_tables(table: pd.DataFrame) -> Iterator[tuple[tuple[str, str, str], RuleTables]]:
    """Summarise the stopping rules' scores for each protocol, model and cost setting.

    A run (one data set, resample and seed) counts only if every rule succeeded on it.

    Args:
        table: The rows of rules.csv, as from `Sweep.rule_table`.

    Yields:
        The key (protocol, model, cost setting), and its tables.
    """
    for key, rows in table.groupby(["protocol", "model", "setting"], sort=False):
        failed = rows["cost"].isna().groupby([rows[k] for k in ("dataset", "resample", "seed")])
        if (complete := rows[~failed.transform("any")]).empty:
            continue
        per_set = complete.pivot_table(
            ["cost", "accuracy", "earliness"], ["alpha", "dataset"], "rule", sort=False
        )
        means = per_set.groupby("alpha").mean()
        ranks = per_set["cost"].groupby("alpha").apply(lambda costs: mean_ranks(-costs))
        by_set = per_set["cost"].groupby("dataset", sort=False).mean()
        yield key, RuleTables(by_set, means["cost"], ranks, means["accuracy"], means["earliness"])
