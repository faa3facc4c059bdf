"""SINN with each class's training series cut by 50% and by 75%.

The paper reports mean losses of 7% and 14%, and does not say whether those are absolute or
relative. `full_error_change` is the first, and `accuracy_share_lost` the second.
"""

from scripts.common.command import main, options
from scripts.common.experiment import Experiment
from scripts.common.little_data import add_keep, subsample_table
from scripts.common.tables import save_table, with_change

parser = options(__doc__, "smaller", seeds=5)
add_keep(parser)


def run(experiment: Experiment) -> None:
    table = subsample_table(experiment, "sinn", "sinn-paper")
    table = with_change(table, ["full_error"], percent_kept=100)
    accuracy_with_all = 1 - (table.full_error - table.full_error_change)
    table["accuracy_share_lost"] = table.full_error_change / accuracy_with_all
    save_table(experiment, "sinn_little_data", table, by=["model", "percent_kept"])


if __name__ == "__main__":
    main(parser, run)
