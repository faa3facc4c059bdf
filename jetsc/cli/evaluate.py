"""`jetsc evaluate`."""

import argparse
from pathlib import Path

import jetsc
from jetsc.cli.inputs import add_file_options, add_model, load_model, read_file
from jetsc.cli.output import expected_measures, note, plot_path, save_plot, write_measures
from jetsc.cli.rules import add_rule_options

DESCRIPTION = "Measure a model's accuracy and earliness on labelled series."

_MEASURES = ("accuracy", "earliness", "harmonic_mean", "full_error", "prefix_auc", "threshold_auc")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    add = parser.add_argument
    add("file", type=Path, metavar="FILE", help="labelled series that the model was not fitted on")
    add("--plot", type=plot_path, metavar="IMAGE", help="draw accuracy against earliness")
    add("--json", action="store_true", help="print the results as JSON")
    add_rule_options(parser)
    add_file_options(parser)


def run(args: argparse.Namespace) -> int:
    from jetsc.series.arrays import as_batch
    from jetsc.series.fingerprints import fingerprints

    clf = load_model(args)
    data = read_file(args.file, args, clf.channel_names, labelled=True)
    result = jetsc.evaluate(clf, data.x, data.y)
    if unknown := int((result.true_codes < 0).sum()):
        note(f"warning: {unknown} series have labels that the model lacks, and count as errors")
    trained_on = set(clf.seen.tolist())
    if reused := sum(one in trained_on for one in fingerprints(as_batch(data.x)).tolist()):
        note(f"warning: {reused} series are in the training set, which flatters the results")
    measures = {"series": len(data.x), "normalise": result.normalise, "rule": clf.policy.describe()}
    measures |= {name: float(getattr(result, name)) for name in _MEASURES}
    if (alpha := getattr(clf.policy.rule, "alpha", None)) is not None:
        measures["average_cost"] = float(result.cost(alpha))
    write_measures(measures | expected_measures(result.expected), args.json)
    if args.plot:
        save_plot(result.plot(), args.plot)
    return 0
