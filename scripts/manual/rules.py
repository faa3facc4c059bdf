"""The tables and the picture that compare stopping rules, from docs/results/rules.csv."""

import pandas as pd
from matplotlib.figure import Figure

from scripts.manual.files import Files
from scripts.manual.pages import Block

OURS = "min-cost"
TARGET_ALPHAS = (0.1, 0.95)  # At 0 and 1, one of the two costs is absent.
_NAMES = {"min-cost": "MinCost", "calimera": "CALIMERA", "economy": "ECONOMY-γ", "sr": "SR"}  # noqa: RUF001
_NAMES |= {"teaser": "TEASER", "ecec": "ECEC"}


def costs(files: Files) -> list[Block]:
    """For each cost setting, the mean cost of each rule at each alpha."""
    blocks: list[Block] = []
    for setting, rows in files.result("rules").groupby("setting", sort=False):
        table = rows.pivot_table("cost", "rule", "alpha").loc[:, slice(*TARGET_ALPHAS)]
        table = table.rename(columns="{:g}".format).assign(mean=table.mean(axis=1))
        digits = "{:.3f}" if setting == "standard" else "{:.2f}"
        table = table.sort_values("mean").map(digits.format).rename(index=_NAMES)
        blocks += [f"Mean cost at each alpha, in the {setting} setting:", table]
    return blocks


def headline(files: Files) -> str:
    """`MinCost` against the best rival in each setting."""
    rows, parts = files.result("rules"), []
    for setting, chosen in rows[rows.alpha.between(*TARGET_ALPHAS)].groupby("setting", sort=False):
        table = chosen.pivot_table("cost", "alpha", "rule")
        rivals = table.drop(columns=OURS).mean()
        change = table[OURS].mean() / rivals.min() - 1
        wins = (table.idxmin(axis=1) == OURS).sum()
        parts.append(
            f"{abs(change):.1%} {'below' if change < 0 else 'above'} {_NAMES[rivals.idxmin()]}'s "
            f"in the {setting} setting (lowest at {wins} of {len(table)} alphas)"
        )
    return (
        f"Against the best of five published stopping rules on {rows.sets.min()} sets, the mean "
        f"cost of `MinCost` is {', and '.join(parts)}."
    )


def picture(rows: pd.DataFrame) -> Figure:
    """Each rule's mean rank against alpha, with a panel for each cost setting."""
    figure, settings = Figure((9, 3.6), layout="constrained"), rows.groupby("setting", sort=False)
    panels = figure.subplots(1, len(settings), sharey=True, squeeze=False)[0]
    for axes, (setting, chosen) in zip(panels, settings, strict=True):
        for rule, ranks in chosen.pivot_table("rank", "alpha", "rule").items():
            axes.plot(ranks, marker=".", linewidth=1 + 1.5 * (rule == OURS), label=_NAMES[rule])
        axes.set(title=f"{setting} setting", xlabel="alpha: the weight of error against delay")
        axes.spines[["top", "right"]].set_visible(False)
    panels[0].set_ylabel("mean rank by cost (1 is best)")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right center", frameon=False)
    return figure
