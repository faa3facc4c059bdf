"""Figure 4 of the EA-ConvNets paper: sensitivity to the truncation prior.

rho is the prior's mean as a share of the series' length L. The paper's rho is 1 - 1 / (rho * L).
"""

from dataclasses import replace

import numpy as np
from matplotlib import colormaps

import jetsc
from scripts.common.command import main, options
from scripts.common.experiment import Experiment, Variant
from scripts.common.figures import add_legend, draw_curves, panels, save_figure
from scripts.common.tables import mean_rows, over_seeds, save_table

parser = options(__doc__, "Fish,SyntheticControl,CricketX,NonInvasiveFetalECGThorax1")
parser.add_argument(
    "--rho", type=float, nargs="+", default=[0.05, 0.25, 1.0, 4.0], help="default: %(default)s"
)


def run(experiment: Experiment) -> None:
    default = jetsc.EAConvNet()
    variants = {f"rho={rho:g}": Variant(replace(default, rho=rho)) for rho in experiment.args.rho}
    results = experiment.run(variants)
    table = over_seeds(results)
    figure, axes = panels(results)
    colours = colormaps["viridis"](np.linspace(0, 0.85, len(variants)))
    for label, colour in zip(variants, colours, strict=True):
        draw_curves(axes, results, label, "prefix_curve", label=label, color=colour)
    add_legend(figure)
    save_figure(experiment, "figure4", figure)
    save_table(experiment, "figure4", table, mean_rows(table))


if __name__ == "__main__":
    main(parser, run)
