"""`jetsc fit`."""

import argparse
import dataclasses
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import jetsc
from jetsc.cli.budget import add_steps, add_tuning, tune_budget
from jetsc.cli.inputs import add_file_options, count, read_file
from jetsc.cli.output import (
    check_outside,
    expected_measures,
    note,
    plot_path,
    save_plot,
    write_measures,
)
from jetsc.cli.rules import add_rule_options, chosen_rule

if TYPE_CHECKING:
    import numpy as np

    from jetsc.models import Model
    from jetsc.series.arrays import Dataset
    from jetsc.stopping import Guarantee

DESCRIPTION = (
    "Train a model on labelled series and save it. "
    "It prints the accuracy and earliness to expect on new series."
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("file", type=Path, metavar="FILE", help="labelled series: CSV, Excel, Parquet, .ts, ...")
    add("--out", type=Path, required=True, metavar="MODEL", help="the folder to save the model as")
    add("--model", metavar="NAME", help="convnet, sinn, rocket, ensemble, or a preset")
    add(
        "--normalise",
        choices=("global", "running"),
        default="global",
        help="running makes a series' offset and gain irrelevant (default: global)",
    )
    add("--seed", type=partial(count, least=0), default=0, metavar="N", help="(default: 0)")
    add_steps(parser)
    add_tuning(parser)
    add("--plot", type=plot_path, metavar="IMAGE", help="draw the trade-off on held-out series")
    add("--json", action="store_true", help="print the results as JSON")
    add("--quiet", action="store_true", help="show no progress bars")
    add_rule_options(parser, default="best-hm")
    add = parser.add_argument_group("or stop with a guarantee").add_argument
    add("--guarantee", type=Path, metavar="FILE", help="other labelled series to certify it on")
    add("--gap", type=float, help="the share of series that stopping early may spoil (0.05)")
    add("--delta", type=float, help="the chance that the guarantee fails (0.1)")
    add_file_options(parser)


def run(args: argparse.Namespace) -> int:
    from jetsc.compilation import enable_cache
    from jetsc.series.labels import encode_labels
    from jetsc.storage.folder import check_destination

    # Whatever can be refused is refused before the training.
    check_destination(args.out)
    check_outside(args.out, args.plot, "--plot")
    name, model = _chosen_model(args)
    data = read_file(args.file, args, None, labelled=True)
    classes, _ = encode_labels(data.y, len(data.x))
    rule = chosen_rule(args, classes)
    certifying = _guarantee(args, data, classes)
    if certifying and rule:
        raise ValueError("--guarantee is a stopping rule itself: leave out the other")
    note(_describe(data, classes))

    enable_cache()
    common = {"seed": args.seed, "normalise": args.normalise, "progress": not args.quiet}
    if budget := tune_budget(args):
        model = jetsc.tune(model, data.x, data.y, budget=budget, **common).model
    clf = jetsc.fit(model, data.x, data.y, rule=rule, **common)
    clf = dataclasses.replace(clf, channel_names=data.channels)
    if certifying:
        guarantee, fresh = certifying
        clf = clf.with_rule(clf.certify(guarantee, fresh.x, fresh.y))
    clf.save(args.out)
    note(f"Wrote {args.out}")

    measures = {"model": name, "normalise": args.normalise, "rule": clf.policy.describe()}
    write_measures(measures | expected_measures(clf.expected()), args.json)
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


def _guarantee(
    args: argparse.Namespace, training: "Dataset", classes: "np.ndarray"
) -> "tuple[Guarantee, Dataset] | None":
    """The guarantee asked for, and the series to certify it on."""
    from jetsc.series.arrays import as_batch
    from jetsc.series.fingerprints import check_unseen, fingerprints
    from jetsc.series.labels import label_codes

    settings = {name: vars(args)[name] for name in ("gap", "delta") if vars(args)[name] is not None}
    if args.guarantee is None:
        if settings:
            raise ValueError("--gap and --delta need --guarantee FILE, of series not trained on")
        return None
    if args.guarantee.samefile(args.file):
        raise ValueError("--guarantee needs series that are not trained on: give another file")
    fresh = read_file(args.guarantee, args, training.channels, labelled=True)
    # `certify` makes these checks too, but only once the training is done.
    trained_on = as_batch(training.x)
    check_unseen(as_batch(fresh.x, trained_on.shape[1]), fingerprints(trained_on))
    label_codes(classes, fresh.y, len(fresh.x))
    return jetsc.Guarantee(**settings), fresh


def _describe(data: "Dataset", classes: "np.ndarray") -> str:
    """What was read, so that a misread file shows at once."""
    from jetsc.series.arrays import as_batch

    cases, channels, time = as_batch(data.x).shape
    names = f" ({', '.join(data.channels):.100})" if data.channels else ""
    labels = ", ".join(map(str, classes[:8])) + (", ..." if len(classes) > 8 else "")
    return (
        f"Read {cases} series of up to {time} samples, {channels} channel{'s' * (channels > 1)}"
        f"{names}, {len(classes)} classes ({labels})"
    )
