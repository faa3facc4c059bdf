"""Figure 3 of the EA-ConvNets paper: filters, feature maps and features by class.

A second picture shows the segments that drove the decision on one test series.
"""

import jetsc
from jetsc.plots import plot_explanation, plot_model
from scripts.common.command import main, options
from scripts.common.experiment import Experiment
from scripts.common.figures import save_figure

parser = options(__doc__, "Trace", seeds=None)
parser.add_argument(
    "--series", type=int, default=0, metavar="ROW", help="the test series to explain (default: 0)"
)


def run(experiment: Experiment) -> None:
    row = experiment.args.series
    for name in experiment.datasets():
        train, test = experiment.load(name)
        if not 0 <= row < len(test.x):
            raise ValueError(f"--series: {name} has test series 0 to {len(test.x) - 1}, not {row}")
        clf = experiment.fit(jetsc.EAConvNet(), train)
        save_figure(experiment, f"figure3-{name}", plot_model(clf, train.x, train.y))
        explanation = jetsc.explain(clf, test.x[row], background=train.x)
        save_figure(experiment, f"figure3-{name}-decision", plot_explanation(explanation))


if __name__ == "__main__":
    main(parser, run)
