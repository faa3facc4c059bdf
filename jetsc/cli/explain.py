"""`jetsc explain`."""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from jetsc.cli.guarantee import add_model_options, certified_model
from jetsc.cli.inputs import add_files, add_model, chosen_case, read_for, series_ids
from jetsc.cli.monitors import is_monitor
from jetsc.cli.output import DECISION_COLUMNS, decision_row, plot_path, save_plot, write_csv

DESCRIPTION = (
    "Show the stretches of one series that drove its decision. "
    "It prints CSV: the decision, with a row for each stretch, strongest first. "
    "For a monitor, it has a row for each channel that drove each alarm."
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    add_files(parser, "series, or a folder of runs; any labels are ignored")
    add = parser.add_argument
    add("--series", metavar="ID", help="its id, as `jetsc predict` prints it (default: the first)")
    add(
        "--background",
        type=Path,
        metavar="FILE",
        help="series, such as the training set, whose samples stand in for hidden ones",
    )
    add("--plot", type=plot_path, metavar="IMAGE", help="draw the decision and its stretches")
    add("--model-plot", type=plot_path, metavar="IMAGE", help="draw what the model has learned")
    add_model_options(parser)


def run(args: argparse.Namespace) -> int:
    from jetsc.explanation import explain

    clf = certified_model(args)
    read = partial(read_for, clf, args=args, labelled=False)
    data = read(args.file)
    case = chosen_case(data, args.series)
    background = read(args.background).x if args.background else None
    why = explain(clf, data.x[case], background=background)
    rows = _alarm_rows if is_monitor(clf) else _decision_rows
    write_csv(rows(why, series_ids(data)[case], partial(data.stamp, case)))
    if args.plot:
        save_plot(why.plot(), args.plot)
    if args.model_plot:
        from jetsc.plots import plot_model

        save_plot(plot_model(clf, data.x), args.model_plot)
    return 0


def _decision_rows(why: Any, name: str, stamp: Callable[[int], str | None]) -> list[Any]:
    answer = why.label, why.time, why.confidence, why.forced, why.unfamiliar, why.reason
    decision = decision_row(name, *answer, stamp(why.time))
    rows = [(*decision, start, stop, round(share, 3)) for start, stop, share in why.stretches]
    return [(*DECISION_COLUMNS, "start", "stop", "share"), *(rows or [(*decision, "", "", "")])]


def _alarm_rows(why: Any, name: str, stamp: Callable[[int], str | None]) -> list[Any]:
    from jetsc.monitoring.notices import main_channels

    rows: list[Any] = [("id", "kind", "label", "time", "stop", "stamp", "channel", "share")]
    for notice, stop, shares in zip(why.notices, why.stops, why.channel_importance, strict=True):
        alarm = name, notice.kind, notice.label, notice.time, int(stop), stamp(notice.time) or ""
        named = zip(why.monitor.named_channels(shares), shares[main_channels(shares)], strict=True)
        rows += [(*alarm, channel, round(float(share), 3)) for channel, share in named]
    return rows
