"""`jetsc stream`: run a saved model on live input. The work is done in `jetsc.live`."""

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
    "Read live samples from standard input or MQTT, and write each decision or alarm at once. "
    "Each line gives a stream's id and its next sample, as CSV, such as pump-7,0.31, or as JSON, "
    'such as {"id": "pump-7", "value": 0.31}. '
    "The output is in the same format, with the columns of `jetsc predict`."
)

_FILE_OPTIONS = (
    "id time label values channel ignore every missing header skip_rows sep decimal time_format "
    "time_unit timezone"
)
_IDLE_SECONDS = 7 * 24 * 3600


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    add = parser.add_argument
    add(
        "--state",
        type=Path,
        metavar="FILE",
        help="save the open streams to this file, and resume from it if it exists. Without it, "
        "every open stream ends when the input does, which forces its decision",
    )
    add(
        "--save-every",
        type=count,
        default=60,
        metavar="SECONDS",
        help="save each change to --state within this many seconds (default: %(default)s)",
    )
    add(
        "--idle",
        type=_idle,
        metavar="TIME",
        help="end a stream that has had no line for this long, such as 30min, or none for never "
        "(default: 7d, or the duration of the longest training series if that is more)",
    )
    _add_mqtt_options(parser)
    _add_operator_options(parser)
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
    """Load the model and any state. Then apply `--acknowledge` and `--accept`, or process input."""
    from jetsc.cli.processors import DecisionProcessor, NoticeProcessor
    from jetsc.cli.service import Service
    from jetsc.live.state import Session
    from jetsc.streaming import Streams

    model, broker = load_model(args), None
    monitors = is_monitor(model)
    options: dict[str, Any] = file_options(args) | {"use_labels": False, "recordings": monitors}
    hints = read_hints(model.reading, model.channel_names, **options)
    streams: Any = model.streams() if monitors else Streams(model, follow=False)
    if args.state and args.state.exists() and args.state.stat().st_size:
        streams.restore(args.state)
    processor = (
        NoticeProcessor(streams, hints, args.ends)
        if monitors
        else DecisionProcessor(streams, hints)
    )
    if isinstance(processor, NoticeProcessor) and (args.accept or args.acknowledge):
        for names, accept in ((args.acknowledge, False), (args.accept, True)):
            for name in names or ():
                processor.command(name, accept)
        processor.save(args.state)
        note(f"Wrote {args.state}")
        return 0
    if args.mqtt:
        from jetsc.live.mqtt import Broker

        state, processor.records.is_json = processor.state, True
        if args.client_id not in (None, "", state.session.client_id):
            state.session = Session(args.client_id)
        broker = Broker(
            args.mqtt, args.subscribe, args.publish, state.session, processor.diagnostics
        )
    step = seconds(hints.stated.every) or seconds(hints.stated.step) or 0
    idle = args.idle or max(_IDLE_SECONDS, step * model.shape.horizon)
    service = Service(processor, args.state, args.save_every, idle, broker)
    service.run()
    return INCOMPLETE if service.bad_lines else 0


def _add_mqtt_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group(
        "MQTT",
        "These read from an MQTT 5 broker instead of standard input. Each message is one JSON "
        "object. They need --state, and jetsc's mqtt extra.",
    ).add_argument
    add(
        "--mqtt",
        metavar="URL",
        help="the broker, as mqtt://[USER@]HOST[:PORT], or with mqtts:// for TLS. Any password is "
        "read from the environment variable JETSC_MQTT_PASSWORD",
    )
    add(
        "--subscribe",
        action="append",
        metavar="TOPIC",
        help="a topic to read samples from. It may be repeated, and may have the wildcards + and "
        "#. With either, a message that has no id takes its topic as the id",
    )
    add(
        "--publish",
        metavar="TOPIC",
        help="the topic to publish decisions or alarms on (default: write them to standard output)",
    )
    add(
        "--client-id",
        metavar="ID",
        help="the name of the session with the broker (default: a random one, kept in --state)",
    )


def _add_operator_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group(
        "responding to a monitor's alarms",
        "These change the streams saved in --state and exit, without reading input. Each may be "
        "repeated.",
    ).add_argument
    add(
        "--acknowledge",
        action="append",
        metavar="ID",
        help="mark this stream's alarm as seen; it stays on until its cause has gone",
    )
    add(
        "--accept",
        action="append",
        metavar="ID",
        help="treat this stream's current readings as normal from now on, which ends any alarm",
    )


def _idle(text: str) -> float:
    """Parse `--idle` as seconds, which is also the unit of a plain number. none is infinity."""
    text = text.strip().lower()
    if length := math.inf if text == "none" else seconds(text) or seconds(f"{text}s"):
        return length
    raise argparse.ArgumentTypeError(f"needs a time such as 90s, 30min or 7d, or none: {text!r}")
