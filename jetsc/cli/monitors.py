"""The options of a monitor's false-alarm budget, and the check that options suit the model."""

import argparse
import math
import re
from typing import TYPE_CHECKING, TypeGuard

import jetsc
from jetsc.cli.rules import given_options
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
    """Add the options of a monitor's alarm budget. `ends` adds `--ends`, for writing alarms."""
    add = parser.add_argument_group(
        "a monitor's alarms",
        "A monitor sets its alarm thresholds to stay within a budget of false alarms, such as "
        "--false-alarms 2 --per hour. A budget given to `jetsc fit` is saved with the monitor. One "
        "given to another command applies to that run only, with no retraining.",
    ).add_argument
    add(
        "--per",
        type=_span,
        metavar="SPAN",
        help="the period of normal operation in which --false-alarms are allowed: "
        f"{', '.join(_SPANS)}, or a number of samples",
    )
    add(
        "--time-on",
        type=float,
        metavar="FRACTION",
        help="the largest fraction of normal operation for which an alarm may be on; needs --per "
        "(default: 0.05)",
    )
    add(
        "--interval",
        type=_interval,
        metavar="TIME",
        help="the time between samples, such as 20ms, if the files have no times",
    )
    if ends:
        add(
            "--ends",
            action="store_true",
            help="also write a row when an alarm, anomaly or sensor fault ends",
        )


def is_monitor(model: object) -> TypeGuard["Monitor"]:
    return isinstance(model, jetsc.Monitor)


def refuse_other_options(args: argparse.Namespace, monitor: bool) -> None:
    """Raise ValueError for a classifier's option given to a `monitor`, or the reverse."""
    names = (_FOR_CLASSIFIERS if monitor else _FOR_MONITORS).split()
    meant_for = (
        "classifier: a monitor's alarms are set by --false-alarms and --per"
        if monitor
        else "monitor, which `jetsc fit --monitor` trains"
    )
    for name, value in given_options(args, *names).items():
        if value is not False:
            raise ValueError(f"--{name.replace('_', '-')} is for a {meant_for}")


def chosen_budget(args: argparse.Namespace, sample_seconds: float | None) -> "Budget | None":
    """Return the budget that the options give, or None. Samples are `sample_seconds` apart."""
    limits = given_options(args, "false_alarms", "time_on")
    if args.per is None and limits:
        raise ValueError("a budget needs a span, such as --per hour or --per 10000 (samples)")
    if isinstance(args.per, str) and sample_seconds is None:
        raise ValueError(
            f"--per {args.per} needs the time between samples, which the training files did not "
            "give: add --interval, such as --interval 20ms, or give --per a number of samples"
        )
    return args.per and jetsc.Budget(per=args.per, **limits)


def seconds(text: str | None) -> float | None:
    """Parse a duration with its unit, such as 30min, as seconds. Return None if it is not one."""
    match = re.fullmatch(r"(\d*\.?\d+) ?(\w+)", (text or "").strip().lower())
    known = match and match[2] in NANOSECONDS
    return float(match[1]) * NANOSECONDS[match[2]] / 1e9 if match and known else None


def _span(text: str) -> int | str:
    """Parse `--per`: the name of a period, which may be abbreviated, or a number of samples."""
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
