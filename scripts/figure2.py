"""Figure 2 of the EA-ConvNets paper: accuracy against earliness as the threshold moves.

The ECTS, EDSC and RelClass points are published figures, and were not run here. ECDIRE is our
reimplementation of its stopping rule, on the probabilities of the same EA-ConvNet.
"""

from scripts.common.command import main, options
from scripts.common.experiment import Experiment, presets
from scripts.common.figures import add_legend, draw_curves, panels, save_figure
from scripts.common.tables import over_seeds, published, save_table

CURVES = {"convnet": ("EA-ConvNets", "C0"), "convnet-full": ("EA-ConvNets-Full", "C1")}
MARKERS = {"ECTS": ("s", "C2"), "EDSC": ("^", "C4"), "RelClass": ("o", "C5")}

parser = options(__doc__, "paper")


def run(experiment: Experiment) -> None:
    results = experiment.run(presets(*CURVES))
    measures = ["threshold_auc", "prefix_auc", "accuracy", "earliness"]
    table = over_seeds(results, [*measures, "ecdire_accuracy", "ecdire_earliness"])
    figure, axes = panels(results)
    for model, (label, colour) in CURVES.items():
        draw_curves(axes, results, model, "threshold_curve", label=label, color=colour)
    for row in table[table.model == "convnet"].itertuples():
        point, label = (row.ecdire_earliness, row.ecdire_accuracy), "ECDIRE (our reimplementation)"
        axes[row.dataset].plot(*point, "*", color="C3", markersize=11, label=label, zorder=3)
    for (dataset, method), points in published("early").groupby(["dataset", "method"]):
        if dataset in axes:
            marker, colour = MARKERS[method]
            xy, label = (points.earliness, points.accuracy), f"{method} (published)"
            axes[dataset].plot(*xy, marker, color=colour, fillstyle="none", ms=5, label=label)
    add_legend(figure)
    save_figure(experiment, "figure2", figure)
    save_table(experiment, "figure2", table)


if __name__ == "__main__":
    main(parser, run)
