"""`jetsc stream`."""

import argparse
import math
from pathlib import Path
from typing import Any

from jetsc.cli.inputs import add_file_options, add_model, count, file_options, load_model
from jetsc.cli.monitors import add_budget_options, is_monitor, seconds
from jetsc.cli.output import check_outside
from jetsc.cli.rules import add_rule_options
from jetsc.cli.status import INCOMPLETE
from jetsc.io.options import read_options

DESCRIPTION = (
    "Read samples on standard input, and write each decision or alarm as soon as it is made. "
    'A line is CSV, such as pump-7,0.31, or JSON, such as {"id": "pump-7", "value": 0.31}; '
    "answers come in the same form."
)

_FILE_OPTIONS = (
    "id time label values channel ignore every missing header skip_rows sep decimal time_format"
)
_IDLE_SECONDS = 7 * 24 * 3600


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
        help="the longest that a change waits to be saved to --state (default: %(default)s)",
    )
    parser.add_argument(
        "--idle",
        type=_idle,
        metavar="TIME",
        help="end a stream that has had no line for this long, such as 30min, or none (default: "
        "7d, or the span of the longest training series if that is more)",
    )
    add_rule_options(parser)
    add_budget_options(parser, ends=True)
    add_file_options(parser, _FILE_OPTIONS.split())


def run(args: argparse.Namespace) -> int:
    from jetsc.cli.answers import DecisionRelay, NoticeRelay
    from jetsc.cli.service import Service
    from jetsc.streaming import Streams

    check_outside(args.model, args.state, "--state")
    model = load_model(args)
    given = file_options(args) | {"use_labels": False, "recordings": is_monitor(model)}
    options = read_options(model.reading, model.channel_names, **given)
    live: Any = model.streams() if is_monitor(model) else Streams(model, follow=False)
    if args.state and args.state.exists() and args.state.stat().st_size:
        live.restore(args.state)
    step = seconds(options.spacing) or seconds(options.known.step) or 0
    idle = args.idle or max(_IDLE_SECONDS, step * model.shape.horizon)
    relay = (
        NoticeRelay(live, options, args.ends) if is_monitor(model) else DecisionRelay(live, options)
    )
    service = Service(relay, args.state, args.save_every, idle)
    service.run()
    return INCOMPLETE if service.bad_lines else 0


def _idle(text: str) -> float:
    text = text.strip().lower()
    if length := math.inf if text == "none" else seconds(text) or seconds(f"{text}s"):
        return length
    raise argparse.ArgumentTypeError(f"needs a time such as 90s, 30min or 7d, or none: {text!r}")
