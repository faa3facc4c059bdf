"""`jetsc evaluate`: measure a saved classifier or monitor on labelled data."""

import argparse
from typing import TYPE_CHECKING, Any

import jetsc
from jetsc.cli.guarantee import add_model_options, certified_model
from jetsc.cli.inputs import TEST_FILES_HELP, add_files, add_model, read_for
from jetsc.cli.measures import expected_measures, outlook_measures, write_measures
from jetsc.cli.monitors import is_monitor
from jetsc.cli.output import note, plot_path, save_plot

if TYPE_CHECKING:
    from jetsc import Classifier, Dataset, Monitor, Recordings
    from jetsc.evaluation import Evaluation

DESCRIPTION = (
    "Measure a model on labelled test data. "
    "For a classifier it prints the accuracy, the earliness and each class's recall. "
    "For a monitor it prints the events found, the detection delay and the false alarms."
)

_MEASURES = (
    "accuracy",
    "balanced_accuracy",
    "majority_accuracy",
    "earliness",
    "harmonic_mean",
    "full_error",
    "prefix_auc",
    "threshold_auc",
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    add_files(parser, TEST_FILES_HELP)
    add = parser.add_argument
    add(
        "--plot",
        type=plot_path,
        metavar="IMAGE",
        help="draw accuracy against earliness, or for a monitor delay against false alarms "
        "(.png, .svg or .pdf)",
    )
    add("--json", action="store_true", help="print the results as JSON")
    add_model_options(parser)


def run(args: argparse.Namespace) -> int:
    model = certified_model(args)
    data = read_for(model, args.file, args, labelled=True)
    result = (_score_monitor if is_monitor(model) else _score_classifier)(model, data, args.json)
    if args.plot:
        save_plot(result.plot(), args.plot)
    return 0


def _score_monitor(monitor: "Monitor", data: "Recordings", as_json: bool) -> Any:
    """Print a monitor's measures, and return the evaluation for plotting."""
    from jetsc.reporting.monitors import class_columns, monitor_caveats

    result = jetsc.evaluate_monitor(monitor, data.x, data.y)
    for caveat in monitor_caveats(monitor, data.x, data.y, data.groups, result):
        note(f"warning: {caveat}")
    measures = {"recordings": len(data.x), "budget": str(result.budget), **result.summary()}
    measures |= outlook_measures(result.expected)
    write_measures(measures, class_columns(result), "recall", as_json)
    return result


def _score_classifier(clf: "Classifier", data: "Dataset", as_json: bool) -> Any:
    """Print a classifier's measures, and return the evaluation for plotting."""
    from jetsc.reporting.findings import caveats, class_sizes

    assert data.y is not None
    result = jetsc.evaluate(clf, data.x, data.y)
    for caveat in caveats(clf, data.x, data.groups, result):
        note(f"warning: {caveat}")
    by_class = {
        "label": clf.classes.tolist(),
        "series": class_sizes(result).tolist(),
        "recall": result.recall.tolist(),
        "full_recall": result.full_recall.tolist(),
        "expected_recall": list(result.expected.recall),
        "earliness": result.class_earliness.tolist(),
    }
    measures = _measures(result) | expected_measures(result.expected, clf.priors)
    write_measures(measures, by_class, "recall", as_json)
    return result


def _measures(result: "Evaluation") -> dict[str, Any]:
    """Return a classifier's overall measures, under the names that are printed."""
    from jetsc.reporting.findings import reason_counts

    measures: dict[str, Any] = {
        "series": len(result.lengths),
        "normalise": result.normalise,
        "rule": result.policy.describe(),
    }
    if (alarm := result.alarm) is not None:
        measures["alarm_recall"], measures["false_alarms"] = alarm.recall, alarm.false_alarms
        measures["alarm_time"], measures["alarm_earliness"] = alarm.time, alarm.earliness
    measures |= {name: float(getattr(result, name)) for name in _MEASURES}
    if (cost := result.rule_cost) is not None:
        measures["average_cost"] = cost
    measures["unfamiliar"] = int(result.unfamiliar.sum())
    measures["unfamiliar_reasons"] = reason_counts(result)
    return measures
