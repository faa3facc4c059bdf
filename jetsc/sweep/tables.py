"""Results as tables: results.csv, means over seeds, and the summary for a terminal."""

import textwrap
from collections.abc import Sequence

import pandas as pd

from jetsc.io.spreadsheet import as_cell
from jetsc.sweep.results import COST_ALPHAS, Problem, Result, Sweep

LABELS = ("dataset", "model", "seed", "protocol", "synthetic")
HEADLINE = ("accuracy", "earliness", "harmonic_mean", "prefix_auc", "full_error")
MEASURES = (
    *("full_error", "prefix_auc", "threshold_auc", "accuracy", "earliness", "harmonic_mean"),
    *("expected_accuracy", "expected_earliness", *(f"cost_{alpha}" for alpha in COST_ALPHAS)),
    *("fit_s", "compile_s", "score_s", "compilations"),
)


def results_table(results: Sequence[Result]) -> pd.DataFrame:
    rows = [
        {label: getattr(result, label) for label in LABELS}
        | result.measures
        | {name: result.settings[name] for name in ("train_fraction", "tune_budget")}
        | {"steps": result.fitted_model.get("steps")}
        for result in results
    ]
    columns = dict.fromkeys([*LABELS, *MEASURES, *(name for row in rows for name in row)])
    return pd.DataFrame(rows, columns=list(columns))


def results_csv(results: Sequence[Result]) -> str:
    table = results_table(results).map(as_cell).rename(columns=as_cell)
    return table.to_csv(index=False, float_format="%.6g", lineterminator="\n")


def seed_means(table: pd.DataFrame) -> pd.DataFrame:
    """Each measure's mean over seeds, for one protocol, indexed by data set and model."""
    return table.groupby(["dataset", "model"], sort=False)[list(MEASURES)].mean()


def shared_sets(means: pd.DataFrame) -> pd.DataFrame:
    """The rows of the data sets that every model finished, so that models can be compared."""
    finished = means.groupby("dataset")["accuracy"].transform("size")
    return means[finished == len(means.index.unique("model"))]


def summary(sweep: Sweep) -> str:
    """What the command prints: means over seeds for each set, then over the sets."""
    parts = []
    for protocol, table in sweep.table().groupby("protocol", sort=False):
        means = seed_means(table)[[*HEADLINE, "fit_s", "compile_s"]]
        shared = shared_sets(means)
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
    return "\n\n".join(parts)


def describe_problems(problems: Sequence[Problem]) -> list[str]:
    """A line for each failure, and one each for the sets not downloaded and the jobs unfinished."""
    lines = [f"Failed: {p.subject}: {p.reason}" for p in problems if p.kind == "failed"]
    if names := [p.dataset for p in problems if p.kind == "not downloaded"]:
        lines.append(textwrap.fill(f"Not downloaded ({len(names)}): {', '.join(names)}", 100))
    if unfinished := sum(p.kind == "unfinished" for p in problems):
        lines.append(f"Jobs not finished yet: {unfinished}. The report lists them.")
    return lines
