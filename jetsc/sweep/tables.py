"""Summaries of results as tables, for a terminal and for the report."""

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
    """`set_means` over the splits that every model finished, so that models can be compared."""
    finished = table.groupby(["dataset", "resample"])["model"].transform("nunique")
    return set_means(table[finished == table["model"].nunique()])


def beside_published(table: pd.DataFrame) -> pd.DataFrame:
    """Full-length error by set: our models' and then published ones, where the two compare."""
    with resources.files("jetsc.sweep").joinpath("published.csv").open("rb") as file:
        published = pd.read_csv(file, index_col="dataset", comment="#")
    alike = table.query("protocol == 'archive' and resample == 0 and train_fraction == 1")
    ours = set_means(alike)["full_error"].unstack("model", sort=False)
    return pd.concat([ours, published.add_suffix(" (published)")], axis=1, join="inner")


def summary(sweep: Sweep) -> str:
    """What the command prints: the means for each set, then over the sets."""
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
    """A line for each failure, and one each for the sets not downloaded and the jobs unfinished."""
    lines = [f"Failed: {p.subject}: {p.reason}" for p in problems if p.kind == "failed"]
    if names := [p.dataset for p in problems if p.kind == "not downloaded"]:
        lines.append(textwrap.fill(f"Not downloaded ({len(names)}): {', '.join(names)}", 100))
    if unfinished := sum(p.kind == "unfinished" for p in problems):
        lines.append(f"Jobs not finished yet: {unfinished}. The report lists them.")
    return lines
