"""`jetsc stream`."""

import argparse
import io
import math
import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from jetsc.cli.inputs import add_file_options, add_model, count, file_options, load_model
from jetsc.cli.monitors import add_budget_options, is_monitor, seconds
from jetsc.cli.output import check_outside, note
from jetsc.cli.rules import add_rule_options
from jetsc.cli.status import INCOMPLETE
from jetsc.io.hints import read_hints

DESCRIPTION = (
    "Read samples on standard input or by MQTT, and write each decision or alarm at once. "
    'A line is CSV, such as pump-7,0.31, or JSON, such as {"id": "pump-7", "value": 0.31}; '
    "answers come in the same form."
)

_FILE_OPTIONS = (
    "id time label values channel ignore every missing header skip_rows sep decimal time_format "
    "time_unit timezone"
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
    add = parser.add_argument_group("MQTT, in place of standard input").add_argument
    add(
        "--mqtt",
        metavar="URL",
        help="the broker: mqtt://[USER@]HOST[:PORT], or mqtts:// for TLS. The password is read "
        "from JETSC_MQTT_PASSWORD",
    )
    add(
        "--subscribe", action="append", metavar="TOPIC", help="a topic of readings; may be repeated"
    )
    add("--publish", metavar="TOPIC", help="the topic for the rows (default: standard output)")
    add("--client-id", metavar="ID", help="the session's name (default: one kept in --state)")
    add = parser.add_argument_group("change a monitor's --state, and read no input").add_argument
    add("--acknowledge", action="append", metavar="ID", help="mark this stream's alarm as seen")
    add("--accept", action="append", metavar="ID", help="take this stream's present as normal")
    add_rule_options(parser)
    add_budget_options(parser, ends=True)
    add_file_options(parser, _FILE_OPTIONS.split())


def run(args: argparse.Namespace) -> int:
    from jetsc.live.state import locked

    check_outside(args.model, args.state, "--state")
    if args.mqtt and not (args.subscribe and args.state):
        raise ValueError("--mqtt needs --subscribe, and --state to make the readings safe")
    if not args.mqtt and (args.subscribe or args.publish or args.client_id):
        raise ValueError("--subscribe, --publish and --client-id need a broker: give --mqtt")
    if (args.accept or args.acknowledge) and not (args.state and args.state.exists()):
        raise ValueError("--accept and --acknowledge need the --state that holds the stream")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    with locked(args.state) if args.state else nullcontext():
        return _serve(args)


def _serve(args: argparse.Namespace) -> int:
    from jetsc.cli.answers import DecisionProcessor, NoticeProcessor
    from jetsc.cli.service import Service
    from jetsc.live.state import Session
    from jetsc.streaming import Streams

    model, broker = load_model(args), None
    monitors = is_monitor(model)
    given: dict[str, Any] = file_options(args) | {"use_labels": False, "recordings": monitors}
    hints = read_hints(model.reading, model.channel_names, **given)
    live: Any = model.streams() if monitors else Streams(model, follow=False)
    if args.state and args.state.exists() and args.state.stat().st_size:
        live.restore(args.state)
    processor = (
        NoticeProcessor(live, hints, args.ends) if monitors else DecisionProcessor(live, hints)
    )
    if isinstance(processor, NoticeProcessor) and (args.accept or args.acknowledge):
        for names, accepts in ((args.acknowledge, False), (args.accept, True)):
            for name in names or ():
                processor.command(name, accepts)
        processor.save(args.state)
        note(f"Wrote {args.state}")
        return 0
    if args.mqtt:
        from jetsc.live.mqtt import Broker

        state, processor.records.is_json = processor.state, True
        if args.client_id not in (None, "", state.session.client_id):
            state.session = Session(args.client_id)
        broker = Broker(args.mqtt, args.subscribe, args.publish, state.session, processor.remarks)
    step = seconds(hints.stated.every) or seconds(hints.stated.step) or 0
    idle = args.idle or max(_IDLE_SECONDS, step * model.shape.horizon)
    service = Service(processor, args.state, args.save_every, idle, broker)
    service.run()
    return INCOMPLETE if service.bad_lines else 0


def _idle(text: str) -> float:
    text = text.strip().lower()
    if length := math.inf if text == "none" else seconds(text) or seconds(f"{text}s"):
        return length
    raise argparse.ArgumentTypeError(f"needs a time such as 90s, 30min or 7d, or none: {text!r}")
