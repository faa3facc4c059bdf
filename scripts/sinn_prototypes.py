"""Each class's SINN prototypes and learned weights over time, beside its training series."""

import jetsc
from jetsc.plots import plot_model
from scripts.common.command import main, options
from scripts.common.experiment import Experiment
from scripts.common.figures import save_figure

parser = options(__doc__, "GunPoint", seeds=None)
parser.add_argument("--model", choices=["sinn", "sinn-paper"], default="sinn")


def run(experiment: Experiment) -> None:
    model = experiment.args.model
    for name in experiment.datasets():
        train, _ = experiment.load(name)
        clf = experiment.fit(jetsc.MODELS[model], train)
        save_figure(experiment, f"{model}_prototypes-{name}", plot_model(clf, train.x, train.y))


if __name__ == "__main__":
    main(parser, run)
