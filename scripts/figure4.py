"""Figure 4 of the EA-ConvNets paper: sensitivity to the truncation prior.

rho is the prior's mean as a fraction of the series' length L. The paper's rho is 1 - 1 / (rho * L).
"""

from dataclasses import replace

import jetsc
from scripts.common.command import main, options
from scripts.common.experiment import Experiment, Variant
from scripts.common.figures import draw_figure4, mean_curves, save_with_figure
from scripts.common.tables import over_seeds

parser = options(__doc__, "Fish,SyntheticControl,CricketX,NonInvasiveFetalECGThorax1")
parser.add_argument(
    "--rho", type=float, nargs="+", default=[0.05, 0.25, 1.0, 4.0], help="default: %(default)s"
)


def run(experiment: Experiment) -> None:
    default = jetsc.EAConvNet()
    variants = {f"rho={rho:g}": Variant(replace(default, rho=rho)) for rho in experiment.args.rho}
    results = experiment.run(variants)
    table, curves = over_seeds(results), mean_curves(results, "prefix")
    save_with_figure(experiment, "figure4", table, curves, draw_figure4)


if __name__ == "__main__":
    main(parser, run)
