"""Blocks from the results of the scripts that rerun the two papers' experiments."""

from collections.abc import Sequence

import pandas as pd

from benchmarks.compare import span
from jetsc.datasets import PAPER_SETS
from scripts.manual.files import Files
from scripts.manual.pages import Block

_PAPER_LOSSES = {50: "7%", 25: "14%"}  # as the SINN paper prints them, by the percentage kept


def table2(files: Files) -> list[Block]:
    rows = files.result("table2")
    spread = rows.full_error_std.map(" ± {:.3f}".format, na_action="ignore").fillna("")
    rows["error"] = rows.full_error.map("{:.3f}".format) + spread
    wide = rows.pivot(index="dataset", columns="model", values=["error", "published_error"])
    columns = {
        ("error", "convnet"): "default",
        ("error", "convnet-paper"): "preset",
        ("published_error", "convnet"): "the paper",
        ("error", "convnet-full"): "Full",
        ("published_error", "convnet-full"): "the paper's Full",
    }
    errors = pd.DataFrame({name: wide[key] for key, name in columns.items() if key in wide})
    means = _means(rows, "model", ["full_error", "published_error", "prefix_auc"])
    return [errors, means.rename(columns={"published_error": "the paper's error"})]


def preset_gap(files: Files) -> pd.DataFrame:
    rows = files.result("preset_gap")
    return rows.pivot(index=["dataset", "seeds"], columns="model", values="full_error")


def figure4(files: Files) -> pd.DataFrame:
    means = _means(files.result("figure4"), "model", ["prefix_auc", "full_error"])
    return means.rename_axis("prior")


def figure5(files: Files) -> pd.DataFrame:
    table = files.result("figure5").pivot(
        index=["dataset", "percent_seen"], columns="model", values="accuracy"
    )
    names = {"convnet": "one network", "fixed": "a network for each length", "1-NN": "1-NN"}
    return table.filter(names).rename(columns=names).rename_axis(["set", "% seen"])


def tuning(files: Files) -> pd.DataFrame:
    means = _means(files.result("tuning"), "model", ["prefix_auc", "full_error"])
    return means.rename_axis("settings")


def differences(files: Files) -> list[Block]:
    rows = files.result("differences")
    means = _means(rows, "model", ["prefix_auc", "full_error"]).rename(index="`{}`".format)
    sizes = f"The validation splits have {span(rows.series_scored)} series."
    return [means.rename_axis("change"), sizes]


def gates(files: Files) -> pd.DataFrame:
    means = _means(files.result("gates"), "model", ["harmonic_mean", "prefix_auc", "full_error"])
    return means.rename(index={"default": "rocket", "ungated": "`gated=False`"})


def stopping_constants(files: Files) -> str:
    rows = files.result("stopping_constants")
    grid, held_out = rows.iloc[:-1], rows.iloc[-1]
    best = grid.loc[grid.chosen_for.idxmax()]
    return (
        f"Over {len(grid)} candidates, the mean HM ran from {grid.harmonic_mean.min():.3f} to "
        f"{grid.harmonic_mean.max():.3f}, and the default rule's cost from "
        f"{grid.default_cost.min():.3f} to {grid.default_cost.max():.3f}. One candidate won with "
        f"{best.chosen_for:.0f} of the {held_out.chosen_for:.0f} sets left out, and jetsc uses it: "
        f"it has {best.harmonic_mean:.3f} and {best.default_cost:.3f}. Scoring each set under the "
        f"others' winner gives {held_out.harmonic_mean:.3f} and {held_out.default_cost:.3f}."
    )


def sinn_errors(files: Files) -> pd.DataFrame:
    rows = files.result("sinn_errors")
    rivals = list(rows.filter(regex="^published_"))
    groups = {
        "of the twelve": rows[rows.dataset.isin(PAPER_SETS)],
        "with published rivals": rows.dropna(subset=rivals),
        "all": rows.assign(**dict.fromkeys(rivals, float("nan"))),
    }
    means = {
        name: _means(part, "model", ["full_error", "our_1NN", *rivals])
        for name, part in groups.items()
    }
    table = pd.concat(means, names=["which sets"]).swaplevel().reset_index()
    table = table.drop_duplicates(["model", "sets"]).sort_values("model", kind="stable")
    return table.rename(columns=lambda name: name.removeprefix("published_").replace("_1", " 1-"))


def sinn_little_data(files: Files) -> pd.DataFrame:
    rows = files.result("sinn_little_data").query("percent_kept < 100")
    lost = rows.pivot_table("accuracy_share_lost", "percent_kept", "model").map("{:.1%}".format)
    table = lost.assign(**{"the paper": lost.index.map(_PAPER_LOSSES)}).sort_index(ascending=False)
    return table.rename(index=lambda kept: f"{100 - kept}%").rename_axis("cut by")


def sinn_head(files: Files) -> pd.DataFrame:
    rows = files.result("sinn_head").rename(columns={"percent_kept": "% of series kept"})
    return _means(rows, ["model", "% of series kept"], ["full_error", "prefix_auc"])


def normalisation(files: Files) -> pd.DataFrame:
    rows, keys = files.result("normalisation"), ["model", "protocol"]
    table = _means(rows.query("test_series == 'as stored'"), keys, ["full_error"])
    for version, part in rows.groupby("test_series", sort=False):
        means = _means(part, keys, ["harmonic_mean", "accuracy"])
        table[version] = means.apply("{0.harmonic_mean:.3f} ({0.accuracy:.2f})".format, axis=1)
    return table


def _means(rows: pd.DataFrame, by: str | list[str], measures: Sequence[str]) -> pd.DataFrame:
    """The numbers of sets and seeds, and each measure's mean, for each value of `by`."""
    groups = rows.groupby(by, sort=False)
    sizes = groups.agg(sets=("dataset", "size"), seeds=("seeds", span))
    return sizes.join(groups[list(measures)].mean())
