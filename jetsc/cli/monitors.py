"""A monitor's options: its budget of false alarms, and those of a classifier that it refuses."""

import argparse
import math
import re
from typing import TYPE_CHECKING, Any, TypeGuard

import jetsc
from jetsc.cli.rules import given
from jetsc.series.schema import NANOSECONDS

if TYPE_CHECKING:
    from jetsc import Budget, Monitor

_SPANS = ("second", "minute", "hour", "day", "week")
_FOR_MONITORS = "per interval time_on window normal ends accept acknowledge"
_FOR_CLASSIFIERS = (
    "rule threshold fixed_time margin alpha costs delay alarm guarantee gap per_class delta "
    "normalise steps tune tune_budget background model_plot"
)


def add_budget_options(parser: argparse.ArgumentParser, ends: bool = False) -> None:
    """With `ends`, for a command that writes a monitor's alarms."""
    add = parser.add_argument_group("a monitor's alarms").add_argument
    add(
        "--per",
        type=_span,
        metavar="SPAN",
        help=f"allow --false-alarms (1) for each {', '.join(_SPANS)} or this many samples",
    )
    add(
        "--time-on",
        type=float,
        metavar="FRACTION",
        help="the most of the quiet time for which an alarm may be on, with --per (default: 0.05)",
    )
    add(
        "--interval",
        type=_interval,
        metavar="TIME",
        help="the time between samples, such as 20ms, where the files have no times",
    )
    if ends:
        add("--ends", action="store_true", help="write a row as each alarm or fault ends too")


def is_monitor(model: Any) -> TypeGuard["Monitor"]:
    return isinstance(model, jetsc.Monitor)


def refuse_other_options(args: argparse.Namespace, monitor: bool) -> None:
    """Refuse the options of the other kind of model, which would do nothing."""
    for name, value in given(
        args, *(_FOR_CLASSIFIERS if monitor else _FOR_MONITORS).split()
    ).items():
        if value is not False:
            raise ValueError(
                f"--{name.replace('_', '-')} is for a "
                + (
                    "classifier: a monitor's alarms are set by --false-alarms and --per"
                    if monitor
                    else "monitor, which `jetsc fit --monitor` trains"
                )
            )


def chosen_budget(args: argparse.Namespace, sample_seconds: float | None) -> "Budget | None":
    """The budget that the options ask for, if any, for samples so far apart."""
    limits = given(args, "false_alarms", "time_on")
    if args.per is None and limits:
        raise ValueError("a budget needs a span, such as --per hour or --per 10000 (samples)")
    if isinstance(args.per, str) and sample_seconds is None:
        raise ValueError(
            f"--per {args.per} needs the time between samples, which the training files did not "
            "give: add --interval, such as --interval 20ms, or give --per a number of samples"
        )
    return args.per and jetsc.Budget(per=args.per, **limits)


def seconds(text: str | None) -> float | None:
    """A length of time with its unit, such as 30min."""
    match = re.fullmatch(r"(\d*\.?\d+) ?(\w+)", (text or "").strip().lower())
    known = match and match[2] in NANOSECONDS
    return float(match[1]) * NANOSECONDS[match[2]] / 1e9 if match and known else None


def _span(text: str) -> int | str:
    text = text.strip().lower()
    for name in _SPANS:
        if text in (name, f"{name}s", name[0], name[:3]):
            return name
    if re.fullmatch(r"[1-9]\d{0,17}", text):
        return int(text)
    raise argparse.ArgumentTypeError(f"needs {', '.join(_SPANS)} or a number of samples: {text!r}")


def _interval(text: str) -> float:
    if (length := seconds(text)) and length < math.inf:
        return length
    raise argparse.ArgumentTypeError(f"needs a time with its unit, such as 20ms or 1s: {text!r}")
