"""Blocks from the studies of hard data in scripts/trust.py."""

import pandas as pd

from scripts.manual.files import Files
from scripts.manual.pages import in_order, signed


def rare(files: Files) -> pd.DataFrame:
    rows = _rows(files, "rare")
    rows["lost"] = rows.full_recall - rows.recall
    models = rows.groupby("model", sort=False)
    return pd.DataFrame(
        {
            "sets": models.dataset.nunique(),
            "its recall on whole series": models.full_recall.mean(),
            "its early recall": models.recall.mean(),
            "most lost": models.lost.max(),
            "earliness": models.earliness.mean(),
        }
    )


def copies(files: Files) -> pd.DataFrame:
    measures = ["accuracy", "expected"]
    rows = _rows(files, "copies").set_index(["times", "model", "dataset", "seed"])[measures]
    changes = (rows.loc[2] - rows.loc[1]).groupby("model", sort=False)
    table = changes.size().to_frame("fits")
    for measure in measures:
        table[f"{measure}: mean change"] = signed(changes[measure].mean())
        table[f"{measure}: largest"] = changes[measure].agg(lambda change: change.abs().max())
    return table


def interval(files: Files) -> pd.DataFrame:
    rows = pd.concat(
        [
            _rows(files, "interval").assign(training=lambda r: r["size"].map("{} series".format)),
            _rows(files, "subjects").assign(training="12 subjects"),
        ]
    )
    rows["held"] = rows.accuracy.between(rows.expected_low, rows.expected_high)
    rows["width"], rows["gap"] = (
        rows.expected_high - rows.expected_low,
        rows.expected - rows.accuracy,
    )
    cells = in_order(rows).groupby(["model", "training"], sort=False)
    return pd.DataFrame(
        {
            "fits": cells.size(),
            "interval held": cells.held.sum(),
            "its mean width": cells.width.mean(),
            "expected less found": signed(cells.gap.mean()),
        }
    )


def familiar(files: Files) -> str:
    shares = _rows(files, "familiar").set_index("dataset").unfamiliar
    return (
        f"Over {len(shares)} sets, {shares.mean():.2%} of test series were marked unfamiliar by "
        f"their end. {(shares > 0.01).sum()} sets had over 1%; the most was {shares.max():.1%}, on "
        f"{shares.idxmax()}."
    )


def gaps(files: Files) -> pd.DataFrame:
    rows = _rows(files, "gaps").eval("given_away = full_accuracy - accuracy")
    off, on = (rows[rows.limit == limit].groupby("lost", sort=False) for limit in ("off", "on"))
    return pd.DataFrame(
        {
            "sets": on.dataset.nunique(),
            "accuracy at full length": on.full_accuracy.mean(),
            "given away with no limit": off.given_away.mean(),
            "worst with no limit": off.given_away.max(),
            "given away": on.given_away.mean(),
            "worst": on.given_away.max(),
            "earliness with no limit": off.earliness.mean(),
            "earliness": on.earliness.mean(),
            "marked": on.unfamiliar.mean(),
        }
    )


def dropouts(files: Files) -> pd.DataFrame:
    """Each cell is the figure with no penalty, and then with it."""
    rows = files.result("trust_dropouts")

    def pairs(values: pd.Series) -> pd.Series:
        return values.groupby("lost", sort=False).agg(lambda own: "{} → {}".format(*own))

    def summed(some: pd.DataFrame, measure: str) -> pd.Series:
        return pairs(some.groupby(["lost", "limit"], sort=False)[measure].sum())

    table = {name: summed(own, "false_alarms") for name, own in rows.groupby("dataset", sort=False)}
    events = rows.query("lost == 'none' and limit == 'on'").events.sum()
    totals = {"all": summed(rows, "false_alarms"), f"found of {events}": summed(rows, "found")}
    return pd.DataFrame(table | totals)


def icu(files: Files) -> pd.DataFrame:
    rules = _rows(files, "icu").groupby("rule", sort=False)
    names = {
        "recall": "deaths found",
        "false_alarms": "false alarms",
        "hours_to_find": "hourly samples to find one",
        "earliness": "earliness",
    }
    return rules.size().to_frame("seeds").join(rules[list(names)].mean().rename(columns=names))


def _rows(files: Files, study: str) -> pd.DataFrame:
    return in_order(files.result(f"trust_{study}"))
