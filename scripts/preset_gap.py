"""Test whether uniform initial weights are why the paper's recipe misses Table 2 on some sets.

Each model is the paper's preset with one or two changes. This is a diagnosis on test splits, and
was not used to choose any default.
"""

import jetsc
from scripts.common.command import main, options
from scripts.common.experiment import Experiment, Variant
from scripts.common.tables import over_seeds, save_table

CHANGES: dict[str, dict[str, object]] = {
    "as-printed": {},
    "scaled-weights": {"initialisation": "scaled"},
    "scaled-and-refit": {"initialisation": "scaled", "refit": True},
    "higher-rate": {"learning_rate": 0.003},
    "more-steps": {"steps": 12_000},
}

parser = options(__doc__, "Adiac,CricketX,CricketY,CricketZ,Fish", seeds=1)


def run(experiment: Experiment) -> None:
    variants = {name: Variant(jetsc.EAConvNet.paper(**change)) for name, change in CHANGES.items()}
    table = over_seeds(experiment.run(variants), ["full_error", "prefix_auc"])
    save_table(experiment, "preset_gap", table)


if __name__ == "__main__":
    main(parser, run)
