"""`jetsc fit`."""

import argparse
import dataclasses
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import jetsc
from jetsc.cli.budget import add_steps, add_tuning, tune_budget
from jetsc.cli.guarantee import add_guarantee_options, chosen_promise
from jetsc.cli.inputs import add_file_options, add_files, count, describe_columns, read_file
from jetsc.cli.measures import expected_measures, write_measures
from jetsc.cli.output import check_outside, each_note_once, note, plot_path, save_plot
from jetsc.cli.rules import add_rule_options, chosen_rule

if TYPE_CHECKING:
    import numpy as np

    from jetsc.classifier import Classifier
    from jetsc.models import Model
    from jetsc.series.arrays import Dataset
    from jetsc.stopping import Rule

DESCRIPTION = (
    "Train a model on labelled series and save it. "
    "It prints the accuracy, earliness and recall of each class to expect on new series."
)

_MOST_LABELS = 8


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_files(parser, "labelled series: CSV, Excel, Parquet, .ts, ..., or a folder of runs")
    add = parser.add_argument
    add("--out", type=Path, required=True, metavar="MODEL", help="the folder to save the model as")
    add("--model", metavar="NAME", help="convnet, sinn, rocket, ensemble, or a preset")
    add(
        "--normalise",
        choices=("global", "running"),
        help="running makes a series' offset and gain irrelevant (default: global, unless every "
        "series is z-normalised whole)",
    )
    add("--seed", type=partial(count, least=0), default=0, metavar="N", help="(default: 0)")
    add_steps(parser)
    add_tuning(parser)
    add("--plot", type=plot_path, metavar="IMAGE", help="draw the trade-off on held-out series")
    add("--json", action="store_true", help="print the results as JSON")
    add("--quiet", action="store_true", help="show no progress bars")
    add_rule_options(parser, default="balanced")
    add_guarantee_options(parser)
    add_file_options(parser)


def run(args: argparse.Namespace) -> int:
    from jetsc.series.labels import encode_labels
    from jetsc.storage.folder import check_destination

    # Whatever can be refused is refused before the training.
    check_destination(args.out)
    check_outside(args.out, args.plot, "--plot")
    name, model = _chosen_model(args)
    data = read_file(args.file, args, None, labelled=True)
    classes, codes = encode_labels(data.y, len(data.x))
    rule = chosen_rule(args, classes)
    if args.guarantee and any(map(args.guarantee.samefile, args.file)):
        raise ValueError("--guarantee needs series that are not trained on: give another file")
    if promise := chosen_promise(args, classes, data.channels, data.reading):
        promise.check_against(data)
    for line in _describe(data, classes, codes):
        note(line)

    with each_note_once():
        clf = _train(model, data, rule, args)
        clf = promise.certified(clf) if promise else clf
    clf.save(args.out)
    note(f"Wrote {args.out}")
    _write_expectation(name, clf, args.json)
    if args.plot:
        from jetsc.plots import plot_tradeoff

        save_plot(plot_tradeoff(clf), args.plot)
    return 0


def _chosen_model(args: argparse.Namespace) -> tuple[str, "Model"]:
    from jetsc.models import DEFAULT_MODEL, model_named

    tuning = args.tune or args.tune_budget
    name = (args.model or ("convnet" if tuning else DEFAULT_MODEL)).lower()
    model = model_named(name)
    if tuning and not model.tuning_grid():
        raise ValueError(f"--tune is for EA-ConvNets, and {name} is not one")
    return name, model.with_most_steps(args.steps) if args.steps else model


def _describe(data: "Dataset", classes: "np.ndarray", codes: "np.ndarray") -> list[str]:
    """What was read, so that a misread file shows at once."""
    from jetsc.series.arrays import as_batch

    cases, channels, time = as_batch(data.x).shape
    every = (data.reading or {}).get("every")
    grid = "" if every in (None, "none") else f", one every {every}"
    groups = "" if data.groups is None else f", in {len(set(data.groups))} groups"
    names = f": {', '.join(data.channels)}" if data.channels else ""
    sizes = [f"{one} ({(codes == code).sum()})" for code, one in enumerate(classes[:_MOST_LABELS])]
    return [
        f"Read {cases} series of up to {time} samples{grid}{groups}",
        f"{channels} channel{'s' * (channels > 1)}{names}",
        f"{len(classes)} classes: {', '.join(sizes + ['...'] * (len(classes) > _MOST_LABELS))}",
        *(["What the columns became:", *describe_columns(data)] if data.columns else []),
    ]


def _train(
    model: "Model", data: "Dataset", rule: "Rule | None", args: argparse.Namespace
) -> "Classifier":
    from jetsc.compilation import enable_cache

    enable_cache()
    common = {
        "seed": args.seed,
        "groups": data.groups,
        "normalise": args.normalise,
        "progress": not args.quiet,
    }
    if budget := tune_budget(args):
        model = jetsc.tune(model, data.x, data.y, budget=budget, **common).model
    clf = jetsc.fit(model, data.x, data.y, rule=rule, **common)
    return dataclasses.replace(clf, channel_names=data.channels, reading=data.reading)


def _write_expectation(name: str, clf: "Classifier", as_json: bool) -> None:
    expected = clf.expected()
    measures = {
        "model": name,
        "normalise": clf.scaler.kind,
        "rule": clf.policy.describe(),
        **expected_measures(expected, clf.priors),
        "majority_accuracy": float(clf.priors.max()),
    }
    by_class = {
        "label": clf.classes.tolist(),
        "expected_recall": list(expected.recall),
        "recall_low": list(expected.recall_low),
        "recall_high": list(expected.recall_high),
        "expected_earliness": list(expected.class_earliness),
    }
    write_measures(measures, by_class, "expected_recall", as_json)
