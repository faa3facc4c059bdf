"""Figure 5 of the EA-ConvNets paper: one EA-ConvNet against a model for each truncation length.

At each length, `fixed` is an EA-ConvNet without truncation, trained and tested on prefixes of
that length alone, and `1-NN` is Euclidean. Series must have equal lengths.
"""

from dataclasses import replace

import numpy as np

from jetsc.series import as_batch, series_lengths
from jetsc.sweep import Result
from scripts.common.command import main, options
from scripts.common.experiment import Experiment, ModelPlan, presets
from scripts.common.figures import draw_figure5, mean_curves, save_with_figure
from scripts.common.nearest import nearest_accuracy
from scripts.common.tables import summarise

EARLY, FIXED = presets("convnet", "convnet-full").values()

parser = options(__doc__, "Fish,CricketX,TwoPatterns,NonInvasiveFetalECGThorax1", seeds=1)
parser.add_argument(
    "--percent",
    type=int,
    nargs="+",
    choices=range(5, 101, 5),
    default=[10, 20, 40, 70, 100],
    metavar="P",
    help="the truncation lengths, in multiples of 5%% of the whole (default: %(default)s)",
)


def truncations(experiment: Experiment, dataset: str) -> dict[int, int]:
    """The number of samples at each percentage: the prefixes that `prefix_curve` scores."""
    parts = [series_lengths(as_batch(part.x)) for part in experiment.load(dataset)]
    length, *others = np.unique(np.concatenate(parts)).tolist()
    if others:
        raise ValueError(f"{dataset} has series of unequal lengths, so no fixed truncation")
    return {percent: -(-percent * length // 100) for percent in sorted(experiment.args.percent)}


def fixed_results(
    experiment: Experiment, plan: ModelPlan, dataset: str, lengths: dict[int, int]
) -> list[tuple[int, Result]]:
    """Each percentage with each seed's result. The whole length is Table 2's convnet-full."""
    train, test = experiment.load(dataset)
    names = {p: dataset if p == 100 else f"{dataset}-first{n}" for p, n in lengths.items()}
    sets = {
        names[percent]: (replace(train, x=train.x[..., :n]), replace(test, x=test.x[..., :n]))
        for percent, n in lengths.items()
    }
    results = experiment.sweep_derived(FIXED, plan, sets)
    return [(p, result) for p in lengths for result in results if result.dataset == names[p]]


def run(experiment: Experiment) -> None:
    plans = experiment.plan(["convnet", "fixed"])
    lengths = {name: truncations(experiment, name) for plan in plans for name in plan.datasets}
    early, scores = [], []
    for plan in plans:
        if plan.label == "convnet":
            early += experiment.sweep(EARLY, plan)
            continue
        for name in plan.datasets:
            for percent, r in fixed_results(experiment, plan, name, lengths[name]):
                scores.append((name, "fixed", percent, r.seed, 1 - r.measures["full_error"]))
    for r in early:
        accuracy = r.prefix_curve.accuracy
        scores += [
            (r.dataset, r.model, p, r.seed, accuracy[p // 5 - 1]) for p in lengths[r.dataset]
        ]
    if not scores:
        raise ValueError("no job finished, so there is nothing to report")
    for name in dict.fromkeys(name for name, *_ in scores):
        sets = experiment.load(name)
        scores += [
            (name, "1-NN", p, 0, nearest_accuracy(*sets, n)) for p, n in lengths[name].items()
        ]

    columns = ["dataset", "model", "percent_seen", "seed", "accuracy"]
    rows = [dict(zip(columns, score, strict=True)) for score in scores]
    table = summarise(rows, columns[:3], ["accuracy"]).sort_values(columns[:3])
    curves = mean_curves(early, "threshold", "prefix")
    save_with_figure(experiment, "figure5", table, curves, draw_figure5, ["model", "percent_seen"])


if __name__ == "__main__":
    main(parser, run)
