"""`jetsc stream`."""

import argparse
from pathlib import Path

from jetsc.cli.inputs import add_file_options, add_model, count, file_options, load_model
from jetsc.cli.output import check_outside
from jetsc.cli.rules import add_rule_options
from jetsc.io.options import ReadOptions

DESCRIPTION = (
    "Read samples on standard input, and write each decision as soon as it is made. "
    'A line is CSV, such as pump-7,0.31, or JSON, such as {"id": "pump-7", "value": 0.31}; '
    "decisions come in the same form."
)
BAD_LINES = 1  # the exit status if some lines could not be used

_FILE_OPTIONS = ("id", "time", "label", "values", "ignore", "header", "sep", "decimal")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    parser.add_argument(
        "--state",
        type=Path,
        metavar="FILE",
        help="resume from this file if it exists, and save open streams to it instead of forcing "
        "their decisions when the input ends",
    )
    parser.add_argument(
        "--save-every",
        type=count,
        default=60,
        metavar="SECONDS",
        help="how often to save --state while samples arrive (default: %(default)s)",
    )
    add_rule_options(parser)
    add_file_options(parser, _FILE_OPTIONS)


def run(args: argparse.Namespace) -> int:
    from jetsc.cli.relay import Relay
    from jetsc.streaming import Streams

    check_outside(args.model, args.state, "--state")
    options = ReadOptions(**file_options(args))
    live = Streams(load_model(args), follow=False)
    if args.state and args.state.exists() and args.state.stat().st_size:
        live.restore(args.state)
    elif args.state:
        live.save(args.state)  # shows now, not at the end, that it can be written
    relay = Relay(live, options)
    relay.run(args.state, args.save_every)
    return BAD_LINES if relay.bad_lines else 0
