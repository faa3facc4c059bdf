"""`jetsc fit`: train a classifier or a monitor, and save it."""

import argparse
import dataclasses
from collections import Counter
from collections.abc import Collection, Mapping
from functools import partial
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jetsc
from jetsc.cli.guarantee import add_guarantee_options, chosen_certification
from jetsc.cli.inputs import (
    MODELS_HELP,
    add_file_options,
    add_files,
    count,
    describe_columns,
    read_file,
)
from jetsc.cli.measures import expected_measures, outlook_measures, write_measures
from jetsc.cli.monitors import add_budget_options, chosen_budget, refuse_other_options
from jetsc.cli.output import check_outside, each_note_once, note, plot_path, save_plot
from jetsc.cli.rules import add_rule_options, chosen_rule
from jetsc.cli.training import add_steps, add_tuning, tune_budget

if TYPE_CHECKING:
    from jetsc import Classifier, Dataset, Monitor, Recordings
    from jetsc.models import Model
    from jetsc.stopping import Rule

DESCRIPTION = (
    "Train a classifier or a monitor, and save it. "
    "For a classifier it prints the accuracy, earliness and recall of each class to expect on new "
    "series. For a monitor it prints the events found and the false alarms on held-out recordings."
)

_MAX_LABELS = 8  # The summary of the data lists at most this many classes.


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_files(
        parser,
        "the training data: files (CSV, Excel, Parquet, .ts and others), or a folder with one file "
        "for each series",
    )
    add = parser.add_argument
    add(
        "--out",
        type=Path,
        required=True,
        metavar="MODEL",
        help="the folder to save the model in: a new or empty one, or a model to replace",
    )
    add(
        "--model",
        metavar="NAME",
        help=f"the classifier to train: {MODELS_HELP} (default: rocket, or convnet with --tune)",
    )
    add(
        "--normalise",
        choices=("global", "running"),
        help="global scales each channel by statistics of the training set; running scales each "
        "series by its samples so far, so that its offset and gain do not matter (default: global, "
        "or running if every series is already z-normalised)",
    )
    add(
        "--seed",
        type=partial(count, minimum=0),
        default=0,
        metavar="N",
        help="the random seed (default: 0)",
    )
    add_steps(parser)
    add_tuning(parser)
    add(
        "--plot",
        type=plot_path,
        metavar="IMAGE",
        help="draw accuracy against earliness on held-out training series (.png, .svg or .pdf)",
    )
    add("--json", action="store_true", help="print the results as JSON")
    add("--quiet", action="store_true", help="show no progress bars")
    add_rule_options(parser, default="--rule balanced")
    add_guarantee_options(parser)
    _add_monitor_options(parser)
    add_budget_options(parser)
    add_file_options(parser)


def run(args: argparse.Namespace) -> int:
    from jetsc.storage.folder import check_destination

    # Check the options first, so that a mistake does not waste a long training run.
    check_destination(args.out)
    check_outside(args.out, args.plot, "--plot")
    refuse_other_options(args, args.monitor)
    (_fit_monitor if args.monitor else _fit_classifier)(args)
    return 0


def _add_monitor_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group(
        "training a monitor",
        "A monitor raises alarms on a continuous signal, which has no set start or end.",
    ).add_argument
    add(
        "--monitor",
        action="store_true",
        help="train a monitor instead of a classifier, on recordings that have labelled events or "
        "are mostly normal",
    )
    add(
        "--window",
        type=count,
        metavar="N",
        help="roughly how many past samples the monitor uses (default: chosen from the data)",
    )
    add(
        "--normal",
        metavar="LABEL",
        help="the label that raises no alarm, or none (default: a label such as 0 or normal)",
    )


def _fit_monitor(args: argparse.Namespace) -> None:
    from jetsc.compilation import enable_cache

    if args.model or args.plot:
        raise ValueError("--model and --plot are for a classifier; `evaluate` draws a monitor")
    data = read_file(args.file, args, None, labelled=True, recordings=True, may_lack_labels=True)
    sample_seconds = args.interval or data.interval
    budget, sizes = chosen_budget(args, sample_seconds), Counter(chain.from_iterable(data.y or ()))
    unlabelled = sizes.pop(None, 0)
    count, samples = len(data.x), sum(x.shape[1] for x in data.x)
    lengths = f"{count:,} recording{'s' * (count != 1)} of {samples:,} samples in all"
    _describe(data, lengths + f", {unlabelled:,} with no label" * (unlabelled > 0), _merged(sizes))
    if data.y is None:
        note("There are no labels, so all is taken as mostly normal. --label names their column.")
    normal = _normal_label(args, sizes, unlabelled > 0)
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
    _save(_with_reading(monitor, data), args.out)
    normal = "none" if monitor.normal is None else monitor.normal
    measures = {"window": monitor.window, "normal": normal, "budget": str(monitor.budget)}
    by_class = {"label": monitor.classes.tolist(), "share": monitor.priors.tolist()}
    write_measures(measures | outlook_measures(monitor.expected()), by_class, "share", args.json)


def _merged(sizes: Counter[Any]) -> Counter[Any]:
    """Merge the counts of labels that differ only in case, as a monitor does."""
    from jetsc.series.labels import usual_spellings

    merged: Counter[Any] = Counter()
    for label, usual in usual_spellings(sizes).items():
        merged[usual] += sizes[label]
    return merged


def _normal_label(args: argparse.Namespace, labels: Collection[Any], has_gaps: bool) -> Any:
    """Return the `normal` argument of `fit_monitor`, where `...` leaves it to be detected.

    `has_gaps` says that some samples have no label. If a log labels only its faults, it then has no
    normal class at all, which is an error.
    """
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
    if certification := chosen_certification(args, classes, data.channels, data.reading):
        certification.check_against(data)
    amount = f"{len(data.x)} series of up to {data.x.shape[-1]} samples"
    _describe(data, amount, Counter(classes[codes].tolist()))

    with each_note_once():
        clf = _train(model, data, rule, args)
        clf = certification.certified(clf) if certification else clf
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


def _describe(data: "Dataset | Recordings", amount: str, sizes: Mapping[Any, int]) -> None:
    """Summarise the data, so that a misread file shows at once. `sizes` counts each class."""
    every = (data.reading or {}).get("every")
    grid = "" if every in (None, "none") else f", one every {every}"
    groups = "" if data.groups is None else f", in {len(set(data.groups))} groups"
    names = f": {', '.join(data.channels)}" if data.channels else ""
    channels = len(data.x[0]) if data.x[0].ndim == 2 else 1
    shown = [f"{label} ({sizes[label]})" for label in sorted(sizes)[:_MAX_LABELS]]
    shown += ["..."] * (len(sizes) > _MAX_LABELS)
    for line in [
        f"Read {amount}{grid}{groups}",
        f"{channels} channel{'s' * (channels > 1)}{names}",
        *([f"{len(sizes)} classes: {', '.join(shown)}"] if sizes else []),
        *(["What the columns became:", *describe_columns(data)] if data.columns else []),
    ]:
        note(line)


def _with_reading(model: Any, data: "Dataset | Recordings") -> Any:
    """Return the model with the data's channel names and reading options, for later files."""
    return dataclasses.replace(model, channel_names=data.channels, reading=data.reading)


def _save(model: "Classifier | Monitor", folder: Path) -> None:
    model.save(folder)
    note(f"Wrote {folder}")


def _train(
    model: "Model", data: "Dataset", rule: "Rule | None", args: argparse.Namespace
) -> "Classifier":
    from jetsc.compilation import enable_cache

    assert data.y is not None
    enable_cache()
    common = {
        "seed": args.seed,
        "groups": data.groups,
        "normalise": args.normalise,
        "progress": not args.quiet,
    }
    if budget := tune_budget(args):
        tunable: Any = model  # `_chosen_model` has refused any model that cannot be tuned.
        model = jetsc.tune(tunable, data.x, data.y, budget=budget, **common).model
    return _with_reading(jetsc.fit(model, data.x, data.y, rule=rule, **common), data)


def _write_expectation(name: str, clf: "Classifier", as_json: bool) -> None:
    """Print the performance that the held-out training series predict."""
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
