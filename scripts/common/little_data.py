"""Training on a fraction of each class's series, drawn afresh for each seed."""

import argparse

import pandas as pd

import jetsc
from scripts.common.experiment import Experiment, Variant
from scripts.common.tables import over_seeds


def add_keep(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--keep",
        type=int,
        nargs="+",
        choices=range(1, 101),
        default=[100, 50, 25],
        metavar="PERCENT",
        help="how much of each class's training series to keep (default: 100 50 25)",
    )


def subsample_table(experiment: Experiment, *models: str) -> pd.DataFrame:
    """A row for each set, model and percentage kept. The test series are always whole."""
    plans, parts = experiment.plan(models), []
    for percent in dict.fromkeys(experiment.args.keep):
        results = []
        for plan in plans:
            results += experiment.sweep(Variant(jetsc.MODELS[plan.label], percent / 100), plan)
        parts.append(over_seeds(results, ["full_error", "prefix_auc"]))
        parts[-1].insert(2, "percent_kept", percent)
    return pd.concat(parts).sort_values(["dataset", "model"], kind="stable", ignore_index=True)
