"""`jetsc fit`."""

import argparse
import dataclasses
from collections import Counter
from collections.abc import Collection, Mapping
from functools import partial
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jetsc
from jetsc.cli.budget import add_steps, add_tuning, tune_budget
from jetsc.cli.guarantee import add_guarantee_options, chosen_promise
from jetsc.cli.inputs import add_file_options, add_files, count, describe_columns, read_file
from jetsc.cli.measures import expected_measures, outlook_measures, write_measures
from jetsc.cli.monitors import add_budget_options, chosen_budget, refuse_other_options
from jetsc.cli.output import check_outside, each_note_once, note, plot_path, save_plot
from jetsc.cli.rules import add_rule_options, chosen_rule

if TYPE_CHECKING:
    from jetsc.classifier import Classifier
    from jetsc.models import Model
    from jetsc.series.arrays import Dataset
    from jetsc.stopping import Rule

DESCRIPTION = (
    "Train a model on labelled series or recordings, and save it. "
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
    add = parser.add_argument_group("or watch a signal that has no start or end").add_argument
    add("--monitor", action="store_true", help="train a monitor, on labelled or normal recordings")
    add("--window", type=count, metavar="N", help="roughly how many past samples matter")
    add(
        "--normal", metavar="LABEL", help="the label that raises no alarm, or none (default: found)"
    )
    add_budget_options(parser)
    add_file_options(parser)


def run(args: argparse.Namespace) -> int:
    from jetsc.storage.folder import check_destination

    # Whatever can be refused is refused before the training.
    check_destination(args.out)
    check_outside(args.out, args.plot, "--plot")
    refuse_other_options(args, args.monitor)
    (_fit_monitor if args.monitor else _fit_classifier)(args)
    return 0


def _fit_monitor(args: argparse.Namespace) -> None:
    from jetsc.compilation import enable_cache

    if args.model or args.plot:
        raise ValueError("--model and --plot are for a classifier; `evaluate` draws a monitor")
    data = read_file(args.file, args, None, labelled=True, recordings=True, may_lack_labels=True)
    sample_seconds = args.interval or data.interval
    budget, sizes = chosen_budget(args, sample_seconds), Counter(chain.from_iterable(data.y or ()))
    unlabelled = sizes.pop(None, 0)
    lengths = f"{len(data.x):,} recordings of {sum(x.shape[1] for x in data.x):,} samples in all"
    _describe(data, lengths + f", {unlabelled:,} with no label" * (unlabelled > 0), _merged(sizes))
    if data.y is None:
        note("There are no labels, so all is taken as mostly normal. --label names their column.")
    normal = _resting_label(args, sizes, unlabelled > 0)
    enable_cache()
    with each_note_once():
        monitor = jetsc.fit_monitor(
            data.x,
            data.y,
            window=args.window,
            normal=normal,
            groups=data.groups,
            budget=budget,
            sample_seconds=sample_seconds,
            seed=args.seed,
            progress=not args.quiet,
        )
    _save(_remembering(monitor, data), args.out)
    normal = "none" if monitor.normal is None else monitor.normal
    measures = {"window": monitor.window, "normal": normal, "budget": str(monitor.budget)}
    by_class = {"label": monitor.classes.tolist(), "share": monitor.priors.tolist()}
    write_measures(measures | outlook_measures(monitor.expected()), by_class, "share", args.json)


def _merged(sizes: Counter[Any]) -> Counter[Any]:
    """With labels that differ only in capitals as one, as a monitor takes them."""
    from jetsc.series.labels import usual_spellings

    merged: Counter[Any] = Counter()
    for label, usual in usual_spellings(sizes).items():
        merged[usual] += sizes[label]
    return merged


def _resting_label(args: argparse.Namespace, labels: Collection[Any], has_gaps: bool) -> Any:
    """`fit_monitor`'s `normal`. A log that lists only the faults has no label for rest."""
    from jetsc.series.labels import parse_labels

    normal = args.normal or args.unlabelled or ...
    is_label = normal in labels or parse_labels([str(normal)])[0] in labels
    if has_gaps and not (is_label or (len(labels) > 1 and normal in (..., "none"))):
        raise ValueError(
            "some samples have no label: if they are at rest, give them one, as with "
            f"--unlabelled {args.normal or 'normal'}"
        )
    return None if normal == "none" and not is_label else normal


def _fit_classifier(args: argparse.Namespace) -> None:
    from jetsc.series.labels import encode_labels

    name, model = _chosen_model(args)
    data = read_file(args.file, args, None, labelled=True)
    classes, codes = encode_labels(data.y, len(data.x))
    rule = chosen_rule(args, classes)
    if args.guarantee and any(map(args.guarantee.samefile, args.file)):
        raise ValueError("--guarantee needs series that are not trained on: give another file")
    if promise := chosen_promise(args, classes, data.channels, data.reading):
        promise.check_against(data)
    amount = f"{len(data.x)} series of up to {data.x.shape[-1]} samples"
    _describe(data, amount, Counter(classes[codes].tolist()))

    with each_note_once():
        clf = _train(model, data, rule, args)
        clf = promise.certified(clf) if promise else clf
    _save(clf, args.out)
    _write_expectation(name, clf, args.json)
    if args.plot:
        from jetsc.plots import plot_tradeoff

        save_plot(plot_tradeoff(clf), args.plot)


def _chosen_model(args: argparse.Namespace) -> tuple[str, "Model"]:
    from jetsc.models import DEFAULT_MODEL, model_named

    tuning = args.tune or args.tune_budget
    name = (args.model or ("convnet" if tuning else DEFAULT_MODEL)).lower()
    model = model_named(name)
    if tuning and not model.tuning_grid():
        raise ValueError(f"--tune is for EA-ConvNets, and {name} is not one")
    return name, model.with_most_steps(args.steps) if args.steps else model


def _describe(data: Any, amount: str, sizes: Mapping[Any, int]) -> None:
    """Say what was read, so that a misread file shows at once. `sizes` are the classes'."""
    every = (data.reading or {}).get("every")
    grid = "" if every in (None, "none") else f", one every {every}"
    groups = "" if data.groups is None else f", in {len(set(data.groups))} groups"
    names = f": {', '.join(data.channels)}" if data.channels else ""
    channels = len(data.x[0]) if data.x[0].ndim == 2 else 1
    shown = [f"{label} ({sizes[label]})" for label in sorted(sizes)[:_MOST_LABELS]]
    shown += ["..."] * (len(sizes) > _MOST_LABELS)
    for line in [
        f"Read {amount}{grid}{groups}",
        f"{channels} channel{'s' * (channels > 1)}{names}",
        *([f"{len(sizes)} classes: {', '.join(shown)}"] if sizes else []),
        *(["What the columns became:", *describe_columns(data)] if data.columns else []),
    ]:
        note(line)


def _remembering(model: Any, data: Any) -> Any:
    return dataclasses.replace(model, channel_names=data.channels, reading=data.reading)


def _save(model: Any, folder: Path) -> None:
    model.save(folder)
    note(f"Wrote {folder}")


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
    return _remembering(jetsc.fit(model, data.x, data.y, rule=rule, **common), data)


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
