"""`jetsc predict`."""

import argparse

from jetsc.cli.guarantee import add_guarantee_options, certified_model
from jetsc.cli.inputs import add_file_options, add_files, add_model, read_file, series_ids
from jetsc.cli.output import DECISION_COLUMNS, decision_row, write_csv
from jetsc.cli.rules import add_rule_options

DESCRIPTION = (
    "Decide each series in a file, as early as the rule allows. "
    f"It prints CSV: {','.join(DECISION_COLUMNS)}."
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    add_files(parser, "series, or a folder of runs; any labels are ignored")
    add_rule_options(parser)
    add_guarantee_options(parser)
    add_file_options(parser)


def run(args: argparse.Namespace) -> int:
    clf = certified_model(args)
    data = read_file(args.file, args, clf.channel_names, labelled=False, reading=clf.reading)
    decisions = clf.decide(data.x)
    columns = (column.tolist() for column in decisions)
    stamps = map(data.stamp, range(len(data.x)), decisions.time.tolist())
    write_csv([DECISION_COLUMNS, *map(decision_row, series_ids(data), *columns, stamps)])
    return 0
