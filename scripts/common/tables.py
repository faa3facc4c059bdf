"""From an experiment's results to its CSV file."""

import sys
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from jetsc.io import as_cell
from jetsc.sweep import Result
from scripts.common.experiment import Experiment

PUBLISHED = Path(__file__).parents[1] / "published"
MEASURES = ("full_error", "prefix_auc", "threshold_auc", "accuracy", "earliness", "harmonic_mean")

_DECIMALS = "{:z.4f}".format


def published(name: str) -> pd.DataFrame:
    """A table of scripts/published, whose README gives the sources."""
    return pd.read_csv(PUBLISHED / f"{name}.csv")


def over_seeds(results: Sequence[Result], measures: Sequence[str] = MEASURES) -> pd.DataFrame:
    """`summarise` for each set and model of a sweep's results."""
    rows = [{"dataset": r.dataset, "model": r.model, "seed": r.seed} | r.measures for r in results]
    return summarise(rows, ["dataset", "model"], measures)


def summarise(rows: Sequence[dict], keys: list[str], measures: Sequence[str]) -> pd.DataFrame:
    """Average each measure over the seeds, for each value of `keys`.

    The table also has the number of seeds, and the first measure's sample standard deviation, which
    is blank for one seed.
    """
    if not rows:
        raise ValueError("no job finished, so there is nothing to report")
    groups = pd.DataFrame(rows).drop_duplicates([*keys, "seed"]).groupby(keys, sort=False)
    table = groups[list(measures)].mean()
    table.insert(0, "seeds", groups.size())
    table.insert(2, f"{measures[0]}_std", groups[measures[0]].std())
    return table.reset_index()


def with_change(table: pd.DataFrame, measures: Sequence[str], **base: object) -> pd.DataFrame:
    """Add MEASURE_change: each row's value minus that of the matching row with `base` values."""
    ((column, value),) = base.items()
    keys = [name for name in table.loc[:, :"seeds"].columns[:-1] if name != column]
    counterpart = table[keys].merge(table[table[column] == value], on=keys, how="left")
    changes = {f"{name}_change": table[name] - counterpart[name].to_numpy() for name in measures}
    return table.assign(**changes)


def means(table: pd.DataFrame, by: Sequence[str]) -> pd.DataFrame:
    """Means over the sets for each value of `by`, in the columns that all of those sets have."""
    columns = [name for name in table.select_dtypes("float") if not name.endswith("_std")]
    groups = table.groupby(list(by), sort=False)
    complete = groups[columns].count().eq(groups.size(), axis=0)
    return groups.size().to_frame("sets").join(groups[columns].mean().where(complete))


def write_table(experiment: Experiment, name: str, table: pd.DataFrame) -> None:
    """Write OUT/NAME.csv. Any limit from --steps is recorded in the column `step_cap`."""
    if experiment.args.steps:
        table = table.assign(step_cap=experiment.args.steps)
    path = experiment.args.out / f"{name}.csv"
    path.parent.mkdir(parents=True, exist_ok=True)
    table.map(as_cell).to_csv(path, index=False, float_format=_DECIMALS, lineterminator="\n")
    print(f"Wrote {path}", file=sys.stderr)


def save_table(
    experiment: Experiment, name: str, table: pd.DataFrame, by: Sequence[str] = ("model",)
) -> None:
    """`write_table`, and print the table and its means over the sets for each value of `by`."""
    for shown in (table, means(table, by).reset_index()):
        print(shown.to_string(index=False, na_rep="", float_format=_DECIMALS), end="\n\n")
    write_table(experiment, name, table)
