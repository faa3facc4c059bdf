"""Accuracy against earliness for CausalRocket, and when its default rule decides."""

import jetsc
from scripts.common.command import main, options
from scripts.common.experiment import Experiment
from scripts.common.figures import save_figure

parser = options(__doc__, "GunPoint", seeds=None)


def run(experiment: Experiment) -> None:
    names = experiment.datasets()
    if len(names) > 1:
        raise ValueError(f"--datasets: the picture shows one set, not {len(names)}")
    train, test = experiment.load(names[0])
    clf = jetsc.fit(jetsc.CausalRocket(), train.x, train.y)
    save_figure(experiment, "tradeoff", jetsc.evaluate(clf, test.x, test.y).plot())


if __name__ == "__main__":
    main(parser, run)
