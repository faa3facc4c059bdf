"""`jetsc explain`: show what drove one decision, or a monitor's alarms in one recording."""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from jetsc.cli.guarantee import add_model_options, certified_model
from jetsc.cli.inputs import NEW_FILES_HELP, add_files, add_model, chosen_case, read_for, series_ids
from jetsc.cli.monitors import is_monitor
from jetsc.cli.output import DECISION_COLUMNS, decision_row, plot_path, save_plot, write_csv

DESCRIPTION = (
    "Show which segments of one series drove its decision. "
    "It prints CSV with a row for each segment, most important first: the decision, then the "
    "segment's start, its stop and its share of the evidence. "
    "For a monitor it prints a row for each channel that drove each alarm."
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    add_files(parser, NEW_FILES_HELP)
    add = parser.add_argument
    add(
        "--series",
        metavar="ID",
        help="the id of the series to explain, as `jetsc predict` prints it (default: the first)",
    )
    add(
        "--background",
        type=Path,
        metavar="FILE",
        help="series, such as the training set, whose samples replace a segment while its effect "
        "is measured (default: a straight line and a typical level replace it)",
    )
    add(
        "--plot",
        type=plot_path,
        metavar="IMAGE",
        help="draw the series and what drove its decision or alarms (.png, .svg or .pdf)",
    )
    add(
        "--model-plot",
        type=plot_path,
        metavar="IMAGE",
        help="draw what a classifier has learned, using the series in FILE (.png, .svg or .pdf)",
    )
    add_model_options(parser)


def run(args: argparse.Namespace) -> int:
    from jetsc.explanation import explain

    model = certified_model(args)
    read = partial(read_for, model, args=args, labelled=False)
    data = read(args.file)
    case = chosen_case(data, args.series)
    background = read(args.background).x if args.background else None
    result = explain(model, data.x[case], background=background)
    rows = _alarm_rows if is_monitor(model) else _decision_rows
    write_csv(rows(result, series_ids(data)[case], partial(data.stamp, case)))
    if args.plot:
        save_plot(result.plot(), args.plot)
    if args.model_plot:
        from jetsc.plots import plot_model

        save_plot(plot_model(model, data.x), args.model_plot)
    return 0


def _decision_rows(result: Any, name: str, stamp: Callable[[int], str | None]) -> list[Any]:
    """Return a header and a row for each segment. `stamp` gives a sample's timestamp."""
    details = result.confidence, result.forced, result.unfamiliar, result.reason
    time = result.time
    decision = decision_row(name, result.label, time, *details, stamp(time))
    rows = [(*decision, start, stop, round(weight, 3)) for start, stop, weight in result.stretches]
    return [(*DECISION_COLUMNS, "start", "stop", "share"), *(rows or [(*decision, "", "", "")])]


def _alarm_rows(result: Any, name: str, stamp: Callable[[int], str | None]) -> list[Any]:
    """Return a header and a row for each of the main channels behind each alarm."""
    from jetsc.monitoring.notices import main_channels

    rows: list[Any] = [("id", "kind", "label", "time", "stop", "stamp", "channel", "share")]
    alarms = zip(result.notices, result.stops, result.channel_importance, strict=True)
    for notice, stop, importance in alarms:
        alarm = name, notice.kind, notice.label, notice.time, int(stop), stamp(notice.time) or ""
        names = result.monitor.named_channels(importance)
        main = zip(names, importance[main_channels(importance)], strict=True)
        rows += [(*alarm, channel, round(float(fraction), 3)) for channel, fraction in main]
    return rows
