"""SINN's full-length test errors, beside our 1-NN and seven of its paper's nine rivals.

The rivals' errors are published figures, and were not run here. The SINN paper's own mean, 0.188,
is over 49 sets that we cannot identify, so it is context only. The default sets are those of
scripts/published/sinn_rivals.csv.
"""

import pandas as pd

from scripts.common.command import main, options
from scripts.common.experiment import Experiment, presets
from scripts.common.nearest import nearest_accuracy
from scripts.common.tables import over_seeds, published, save_table

RIVALS = published("sinn_rivals").set_index("dataset").add_prefix("published_")

parser = options(__doc__, ",".join(RIVALS.index))


def run(experiment: Experiment) -> None:
    table = over_seeds(experiment.run(presets("sinn", "sinn-paper")), ["full_error"])
    errors = {name: 1 - nearest_accuracy(*experiment.load(name)) for name in set(table.dataset)}
    table = table.join(pd.Series(errors, name="our_1NN"), on="dataset").join(RIVALS, on="dataset")
    save_table(experiment, "sinn_errors", table)


if __name__ == "__main__":
    main(parser, run)
