"""`jetsc predict`: classify the series in files, or list a monitor's alarms in recordings."""

import argparse
from functools import partial
from typing import TYPE_CHECKING

from jetsc.cli.guarantee import add_model_options, certified_model
from jetsc.cli.inputs import NEW_FILES_HELP, add_files, add_model, chosen_case, read_for, series_ids
from jetsc.cli.monitors import is_monitor
from jetsc.cli.output import (
    DECISION_COLUMNS,
    NOTICE_COLUMNS,
    decision_row,
    notice_rows,
    plot_path,
    save_plot,
    write_csv,
)

if TYPE_CHECKING:
    from jetsc import Monitor, Recordings

DESCRIPTION = (
    "Classify each series as early as the stopping rule allows, or list a monitor's alarms. "
    f"It prints CSV. A classifier's columns are {', '.join(DECISION_COLUMNS)}. "
    f"A monitor's are {', '.join(NOTICE_COLUMNS)}."
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    add_files(parser, NEW_FILES_HELP)
    add = parser.add_argument
    add(
        "--plot",
        type=plot_path,
        metavar="IMAGE",
        help="for a monitor, draw one recording with its alarms (.png, .svg or .pdf)",
    )
    add(
        "--series",
        metavar="ID",
        help="the id of the recording that --plot draws (default: the first)",
    )
    add_model_options(parser, ends=True)


def run(args: argparse.Namespace) -> int:
    model = certified_model(args)
    if (args.plot or args.series) and not is_monitor(model):
        raise ValueError("--plot and --series are for a monitor: see `jetsc explain`")
    data = read_for(model, args.file, args, labelled=False)
    if is_monitor(model):
        return _write_alarms(model, data, args)
    decisions = model.decide(data.x)
    columns = (column.tolist() for column in decisions)
    stamps = map(data.stamp, range(len(data.x)), decisions.time.tolist())
    write_csv([DECISION_COLUMNS, *map(decision_row, series_ids(data), *columns, stamps)])
    return 0


def _write_alarms(monitor: "Monitor", data: "Recordings", args: argparse.Namespace) -> int:
    drawn = chosen_case(data, args.series) if args.plot else 0
    write_csv([NOTICE_COLUMNS])
    for case, name in enumerate(series_ids(data)):
        notices = monitor.notices(data.x[case])
        write_csv(notice_rows(name, notices, partial(data.stamp, case), args.ends))
    if args.plot:
        from jetsc.plots import plot_recording

        save_plot(plot_recording(monitor, data.x[drawn]), args.plot)
    return 0
