"""Table 2 of the EA-ConvNets paper: full-length test errors beside the published ones.

`gap` is our mean error less the published one. `flagged` marks a gap above 0.04, or above 0.05
for the printed recipe.
"""

from scripts.common.command import main, options
from scripts.common.experiment import Experiment, presets
from scripts.common.tables import mean_rows, over_seeds, published, save_table

# Each model's column in the paper, and the gap that it is allowed.
COUNTERPARTS = {
    "convnet": ("EA-ConvNets", 0.04),
    "convnet-full": ("EA-ConvNets-Full", 0.04),
    "convnet-paper": ("EA-ConvNets", 0.05),
}
RIVALS = ["1NN", "DTW", "BOSS", "PROP", "LTS", "COTE", "MCNN"]

parser = options(__doc__, "paper")


def run(experiment: Experiment) -> None:
    table = over_seeds(experiment.run(presets(*COUNTERPARTS)), ["full_error", "prefix_auc"])
    paper = published("table2").set_index("dataset").reindex(table.dataset).reset_index()
    table["published_error"] = table["published_error_std"] = table["gap"] = float("nan")
    table["flagged"] = ""
    for model, (column, allowed) in COUNTERPARTS.items():
        rows = table.model == model
        table.loc[rows, "published_error"] = paper[column]
        table.loc[rows, "published_error_std"] = paper[f"{column}_std"]
        table.loc[rows, "gap"] = table.full_error - paper[column]
        table.loc[rows & (table.gap.round(9) > allowed), "flagged"] = f"above {allowed}"
    table = table.join(paper[RIVALS].add_prefix("published_"))
    save_table(experiment, "table2", table, mean_rows(table))


if __name__ == "__main__":
    main(parser, run)
