"""Whether a SINN head on the ConvNet's features helps with little data, as its paper proposes.

For each seed both heads get the same training series. The changes are from the linear head.
"""

from scripts.common.command import main, options
from scripts.common.experiment import Experiment
from scripts.common.little_data import add_keep, subsample_table
from scripts.common.tables import save_table, with_change

parser = options(__doc__, "smaller")
add_keep(parser)


def run(experiment: Experiment) -> None:
    table = subsample_table(experiment, "convnet", "convnet-sinn")
    table = with_change(table, ["full_error", "prefix_auc"], model="convnet")
    save_table(experiment, "sinn_head", table, by=["model", "percent_kept"])


if __name__ == "__main__":
    main(parser, run)
