"""Stopping rules compared over one model's results, in one cost setting."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from jetsc.sweep.comparison import mean_ranks


class RuleTables(NamedTuple):
    """Means over the data sets, each set's runs being averaged first. Columns are rules."""

    by_set: pd.DataFrame  # each set's cost, as a mean over the alphas
    cost: pd.DataFrame  # This and the rest have a row for each alpha.
    rank: pd.DataFrame
    accuracy: pd.DataFrame
    earliness: pd.DataFrame

    def pareto_fronts(self) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Earliness and accuracy, earliest first. A dominated point repeats the one before it."""
        earliness, accuracy = {}, {}
        for rule in self.accuracy:
            order = np.lexsort((-self.accuracy[rule], self.earliness[rule]))
            accuracy[rule] = np.maximum.accumulate(self.accuracy[rule].to_numpy()[order])
            firsts = np.searchsorted(accuracy[rule], accuracy[rule])
            earliness[rule] = self.earliness[rule].to_numpy()[order][firsts]
        return pd.DataFrame(earliness), pd.DataFrame(accuracy)

    def cost_by_rule(self) -> pd.DataFrame:
        """A row for each rule, cheapest first, with a column for each alpha and for their mean."""
        table = self.cost.T.rename(columns="{:g}".format).assign(mean=self.cost.mean())
        return table.sort_values("mean", kind="stable").rename_axis(index="rule", columns=None)


def rule_tables(table: pd.DataFrame) -> Iterator[tuple[tuple[str, str, str], RuleTables]]:
    """From the rows of rules.csv, the tables for each protocol, model and cost setting.

    Only the runs on which every rule finished count.
    """
    for key, rows in table.groupby(["protocol", "model", "setting"], sort=False):
        failed = rows["cost"].isna().groupby([rows[k] for k in ("dataset", "resample", "seed")])
        if (shared := rows[~failed.transform("any")]).empty:
            continue
        sets = shared.pivot_table(
            ["cost", "accuracy", "earliness"], ["alpha", "dataset"], "rule", sort=False
        )
        means = sets.groupby("alpha").mean()
        ranks = sets["cost"].groupby("alpha").apply(lambda costs: mean_ranks(-costs))
        by_set = sets["cost"].groupby("dataset", sort=False).mean()
        yield key, RuleTables(by_set, means["cost"], ranks, means["accuracy"], means["earliness"])
