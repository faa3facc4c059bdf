"""The paper's cross-validated tuning against the untuned default.

`jetsc.tune` sees the training file alone, and one tuning serves all seeds. The last columns are
the settings that were fitted, and `fit_s` includes the tuning.
"""

import pandas as pd

import jetsc
from jetsc.cli import count
from scripts.common.command import main, options
from scripts.common.experiment import Experiment, Variant
from scripts.common.tables import over_seeds, save_table, with_change

TUNED = ("rho", "pool", "dropout", "weight_decay")
COMPARED = ("prefix_auc", "full_error", "harmonic_mean")

parser = options(__doc__, "smaller")
parser.add_argument(
    "--budget", type=count, default=12, metavar="N", help="candidates (default: %(default)s)"
)


def run(experiment: Experiment) -> None:
    model, budget = jetsc.EAConvNet(), experiment.args.budget
    variants = {"untuned": Variant(model), "tuned": Variant(model, tune_budget=budget)}
    results = experiment.run(variants)
    table = with_change(over_seeds(results, [*COMPARED, "fit_s"]), COMPARED, model="untuned")
    settings = [
        {"dataset": r.dataset, "model": r.model, "candidates": r.settings["tune_budget"] or 1}
        | {name: str(r.fitted_model[name]).replace("None", "default") for name in TUNED}
        for r in results
    ]
    table = table.merge(pd.DataFrame(settings).drop_duplicates())
    save_table(experiment, "tuning", table)


if __name__ == "__main__":
    main(parser, run)
