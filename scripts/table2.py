"""Table 2 of the EA-ConvNets paper: full-length test errors beside the published ones.

`gap` is our mean error less the published one.
"""

from scripts.common.command import main, options
from scripts.common.experiment import Experiment, presets
from scripts.common.tables import over_seeds, published, save_table

# Each model's column in the paper.
COUNTERPARTS = {
    "convnet": "EA-ConvNets",
    "convnet-full": "EA-ConvNets-Full",
    "convnet-paper": "EA-ConvNets",
}
RIVALS = ["1NN", "DTW", "BOSS", "PROP", "LTS", "COTE", "MCNN"]

parser = options(__doc__, "paper")


def run(experiment: Experiment) -> None:
    table = over_seeds(experiment.run(presets(*COUNTERPARTS)), ["full_error", "prefix_auc"])
    paper = published("table2").set_index("dataset").reindex(table.dataset).reset_index()
    table["published_error"] = table["published_error_std"] = float("nan")
    for model, column in COUNTERPARTS.items():
        rows = table.model == model
        table.loc[rows, "published_error"] = paper[column]
        table.loc[rows, "published_error_std"] = paper[f"{column}_std"]
    table["gap"] = table.full_error - table.published_error
    table = table.join(paper[RIVALS].add_prefix("published_"))
    save_table(experiment, "table2", table)


if __name__ == "__main__":
    main(parser, run)
