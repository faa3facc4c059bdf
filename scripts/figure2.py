"""Figure 2 of the EA-ConvNets paper: accuracy against earliness as the threshold moves.

The ECTS, EDSC and RelClass points are published figures, and were not run here. ECDIRE is our
reimplementation of its stopping rule, on the probabilities of the same EA-ConvNet.
"""

from scripts.common.command import main, options
from scripts.common.experiment import Experiment, presets
from scripts.common.figures import draw_figure2, mean_curves, save_with_figure
from scripts.common.tables import over_seeds

parser = options(__doc__, "paper")


def run(experiment: Experiment) -> None:
    results = experiment.run(presets("convnet", "convnet-full"))
    measures = ["threshold_auc", "prefix_auc", "accuracy", "earliness"]
    table = over_seeds(results, [*measures, "ecdire_accuracy", "ecdire_earliness"])
    save_with_figure(experiment, "figure2", table, mean_curves(results, "threshold"), draw_figure2)


if __name__ == "__main__":
    main(parser, run)
