"""CausalRocket with and without its gates, short kernels and peaks.

Each trains on two thirds of each class of the training file, and is scored on the rest.
"""

import jetsc
from scripts.common.command import main, options
from scripts.common.experiment import Experiment, Variant
from scripts.common.tables import save_table
from scripts.common.validation import against_default

MODELS = {"default": jetsc.CausalRocket(), "ungated": jetsc.CausalRocket(gated=False)}

parser = options(__doc__, "smaller")


def run(experiment: Experiment) -> None:
    models = {label: Variant(model) for label, model in MODELS.items()}
    save_table(experiment, "gates", against_default(experiment, models))


if __name__ == "__main__":
    main(parser, run)
