"""Summary tables of a sweep's results, for the terminal and for the report."""

import textwrap
from collections.abc import Sequence
from importlib import resources

import pandas as pd

from jetsc.sweep.results import RULE_MEASURES, Problem, Sweep
from jetsc.sweep.rule_comparison import rule_tables

HEADLINE = (*RULE_MEASURES, "prefix_auc", "full_error", "fit_s", "compile_s")


def set_means(table: pd.DataFrame) -> pd.DataFrame:
    """Each measure's mean over seeds and resamples, indexed by data set and model."""
    return table.groupby(["dataset", "model"], sort=False).mean(numeric_only=True)


def shared_means(table: pd.DataFrame) -> pd.DataFrame:
    """`set_means` over only the splits that every model finished, for a fair comparison."""
    finished = table.groupby(["dataset", "resample"])["model"].transform("nunique")
    return set_means(table[finished == table["model"].nunique()])


def beside_published(table: pd.DataFrame) -> pd.DataFrame:
    """Tabulate a sweep's full-length errors beside published errors on the UCR archive.

    Only comparable results count: those under the "archive" protocol, on the default split, with
    the whole training set. The published errors are tsml-eval's, and cover 112 data sets.

    Args:
        table: The rows of results.csv, as from `Sweep.table`.

    Returns:
        A row for each data set in both sources. There is a column for each of the sweep's models,
        averaged over seeds, and then one named "NAME (published)" for each published classifier.
    """
    with resources.files("jetsc.sweep").joinpath("published.csv").open("rb") as file:
        published = pd.read_csv(file, index_col="dataset", comment="#")
    comparable = table.query("protocol == 'archive' and resample == 0 and train_fraction == 1")
    ours = set_means(comparable)["full_error"].unstack("model", sort=False)
    return pd.concat([ours, published.add_suffix(" (published)")], axis=1, join="inner")


def summary(sweep: Sweep) -> str:
    """The text that the command prints: means for each data set and overall, then rule costs."""
    parts = []
    for protocol, table in sweep.table().groupby("protocol", sort=False):
        means, shared = set_means(table)[list(HEADLINE)], shared_means(table)[list(HEADLINE)]
        synthetic = {name: f"{name} (synthetic)" for name in table.dataset[table.synthetic]}
        means = means.rename(index=synthetic, level="dataset")
        if (count := len(shared.index.unique("dataset"))) > 1:
            overall = shared.groupby("model", sort=False).mean()
            means = pd.concat([means, pd.concat({f"mean of {count} sets": overall})])
        seconds = dict.fromkeys(("fit_s", "compile_s"), "{:.1f}".format)
        text = means.rename_axis(["dataset", "model"]).reset_index()
        parts.append(
            f"Protocol: {protocol}\n"
            + text.to_string(index=False, float_format="{:.3f}".format, formatters=seconds)
        )
    for (protocol, model, setting), tables in rule_tables(sweep.rule_table()):
        parts.append(
            f"Mean cost at each alpha over {len(tables.by_set)} of the sets: "
            f"{model}, {protocol}, {setting} costs\n"
            + tables.cost_by_rule().reset_index().to_string(index=False, float_format="%.3f")
        )
    return "\n\n".join(parts)


def describe_problems(problems: Sequence[Problem]) -> list[str]:
    """One line for each failure, one for all missing downloads, and one for unfinished jobs."""
    lines = [f"Failed: {p.subject}: {p.reason}" for p in problems if p.kind == "failed"]
    if names := [p.dataset for p in problems if p.kind == "not downloaded"]:
        lines.append(textwrap.fill(f"Not downloaded ({len(names)}): {', '.join(names)}", 100))
    if unfinished := sum(p.kind == "unfinished" for p in problems):
        lines.append(f"Jobs not finished yet: {unfinished}. The report lists them.")
    return lines
