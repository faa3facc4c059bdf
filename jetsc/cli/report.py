"""`jetsc report`: write an HTML report on a saved model's performance."""

import argparse
from pathlib import Path

from jetsc.cli.guarantee import add_model_options, certified_model
from jetsc.cli.inputs import TEST_FILES_HELP, add_files, add_model, read_for
from jetsc.cli.output import check_outside, note

DESCRIPTION = (
    "Write a web page that explains how a model performs on labelled test data. "
    "For a classifier it shows accuracy against earliness, the mistakes, when each class is "
    "decided, calibration, and which channels matter."
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    add_files(parser, TEST_FILES_HELP)
    add = parser.add_argument
    add(
        "--out",
        type=Path,
        metavar="HTML",
        help="the page to write: a new file, or an earlier report to replace (default: "
        "MODEL-report.html in the current folder)",
    )
    add("--title", metavar="TEXT", help="the page's heading (default: the names of MODEL and FILE)")
    add_model_options(parser)


def run(args: argparse.Namespace) -> int:
    from jetsc.reporting import check_report_path, write_report

    model = args.model.resolve().name
    out = args.out or Path(f"{model}-report.html")
    check_outside(args.model, out, "--out")
    check_report_path(out)
    clf = certified_model(args)
    data = read_for(clf, args.file, args, labelled=True)
    source = args.file[0].resolve().name if len(args.file) == 1 else f"{len(args.file):,} files"
    title = args.title or f"{model} on {source}"
    write_report(clf, data.x, data.y, out, groups=data.groups, title=title)
    note(f"Wrote {out}")
    return 0
