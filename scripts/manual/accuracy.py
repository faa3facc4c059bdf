"""Blocks from the sweep's rows and the baseline's."""

import pandas as pd

from benchmarks import compare
from jetsc.datasets import PAPER_SETS
from jetsc.sweep import beside_published
from scripts.manual.files import Files
from scripts.manual.pages import Block, in_order, signed

_HEADLINE = ["accuracy", "earliness", "harmonic_mean", "prefix_auc", "full_error"]
_DEFAULT_RULE = "balanced_rule_"


def headline(files: Files) -> pd.DataFrame:
    """The methods that have all twelve of the paper's sets."""
    table = _means(files, compare.TWELVE).drop("minirocket+our-rule", errors="ignore")
    return table.loc[table.sets == len(PAPER_SETS), ["seeds", *_HEADLINE]]


def twelve(files: Files) -> pd.DataFrame:
    return _against_baseline(_means(files, compare.TWELVE))


def others(files: Files) -> pd.DataFrame:
    table = _means(files, compare.OTHERS)
    results = _results(files)
    clean = results[(results.group == compare.OTHERS) & (results.dataset != "Fungi")]
    table["lead without Fungi"] = signed(clean.groupby("method").lead.mean())
    return _against_baseline(table)


def teaser(files: Files) -> pd.DataFrame:
    rows = files.benchmark("baseline").query("method == 'teaser'").set_index("dataset")
    ours = _sweep(files).query("model == 'rocket'").groupby("dataset").harmonic_mean.mean()
    columns = {"TEASER's HM": rows.harmonic_mean, "CausalRocket's HM": ours, "note": rows.note}
    return pd.DataFrame(columns).loc[rows.index]


def all_sets(files: Files) -> pd.DataFrame:
    models = _sweep(files).groupby(["model", "dataset"], sort=False)[_HEADLINE].mean()
    grouped = models.groupby("model", sort=False)
    return grouped.size().to_frame("sets").join(grouped.mean())


def published(files: Files) -> pd.DataFrame:
    """Mean full-length errors, over the sets that have published figures and all those models."""
    rows = _sweep(files).query("model != 'ensemble'").assign(train_fraction=1, resample=0)
    errors = beside_published(rows).dropna()
    table = {"sets": len(errors), "full_error": errors.mean().sort_values()}
    return pd.DataFrame(table).rename_axis("model")


def each_set(files: Files) -> pd.DataFrame:
    results = _results(files)
    return compare.by_set(results)[results.method.unique()]


def default_rule(files: Files) -> list[Block]:
    """What `Balanced` gives up for its earliness; nothing if no sweep has recorded that rule."""
    rows = _sweep(files)
    if f"{_DEFAULT_RULE}accuracy" not in rows:
        return []
    rows = rows.assign(
        lost=1 - rows.full_error - rows[f"{_DEFAULT_RULE}accuracy"],
        earliness=rows[f"{_DEFAULT_RULE}earliness"],
    ).dropna(subset="lost")
    sets = rows.groupby(["model", "dataset"], sort=False)[["lost", "earliness"]].mean()
    models = sets.reset_index("dataset").groupby("model", sort=False)
    table = {
        "sets": models.size(),
        "mean accuracy lost": models.lost.mean(),
        "most lost": models.lost.max(),
        "on": sets.lost.groupby("model").idxmax().str[1],
        "mean earliness": models.earliness.mean(),
    }
    about = (
        "The default rule, `Balanced`, waits longer to stay accurate. Accuracy lost is the accuracy"
        " on whole series less the accuracy of its early answers."
    )
    return [about, pd.DataFrame(table).loc[models.size().index]]


def expected(files: Files) -> pd.DataFrame:
    rows = _sweep(files).dropna(subset="expected_accuracy")
    gap = rows.expected_accuracy - rows.accuracy
    late = rows.expected_earliness - rows.earliness
    gaps = rows.assign(gap=gap, size=gap.abs(), late=late, late_size=late.abs())
    models = gaps.groupby("model", sort=False)
    table = {
        "sets": models.dataset.nunique(),
        "accuracy: mean gap": signed(models.gap.mean()),
        "mean absolute": models["size"].mean(),
        "worst overestimate": models.gap.max(),
        "earliness: mean gap": signed(models.late.mean()),
        "its mean absolute": models.late_size.mean(),
    }
    return pd.DataFrame(table)


def _sweep(files: Files) -> pd.DataFrame:
    return in_order(files.result("sweep").query("protocol == 'archive'"))


def _results(files: Files) -> pd.DataFrame:
    """Our models and the baseline. TEASER, which finishes few sets, has its own table."""
    baseline = files.benchmark("baseline").query("method != 'teaser' and train_used == train_total")
    return in_order(compare.side_by_side(_sweep(files), baseline), "method")


def _means(files: Files, group: str) -> pd.DataFrame:
    results = _results(files)
    return compare.means(results[results.group == group]).rename_axis("model")


def _against_baseline(means: pd.DataFrame) -> pd.DataFrame:
    return means.drop(columns=means.filter(regex="^cost_").columns).assign(lead=signed(means.lead))
