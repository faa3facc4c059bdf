"""The stopping rule as options."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import numpy as np

    from jetsc.stopping import Rule

_COST_RULES = ("min-cost", "calimera", "economy", "teaser", "ecec", "sr")
RULE_NAMES = (
    "balanced",
    "best-hm",
    "threshold",
    "fixed-time",
    "margin-time",
    "ecdire",
    *_COST_RULES,
    "alarm",
)
_NEEDS = dict.fromkeys(_COST_RULES, "--alpha, or --costs and --delay") | {"alarm": "--alarm LABEL"}


def add_rule_options(parser: argparse.ArgumentParser, default: str = "the model's own") -> None:
    group = parser.add_argument_group(f"when to stop (default: {default})")
    group.add_argument(
        "--rule",
        choices=RULE_NAMES,
        metavar="NAME",
        help=f"one of {', '.join(RULE_NAMES)}, fitted to the held-out training series",
    )
    add = group.add_mutually_exclusive_group().add_argument
    add("--threshold", type=float, metavar="P", help="once the top probability reaches P")
    add(
        "--fixed-time",
        type=_fixed_time,
        metavar="N",
        help="after N samples, or after a share of the longest training series, such as 30%%",
    )
    add(
        "--margin",
        type=float,
        nargs=2,
        metavar=("START", "END"),
        help="once the top class leads by a margin that goes from START to END over time",
    )
    add(
        "--alpha",
        type=float,
        metavar="A",
        help="minimise A * error + (1 - A) * earliness; with --rule balanced, each class's errors "
        "weigh the same; with a published --rule, such as calimera, by that rule",
    )
    add(
        "--costs",
        type=Path,
        metavar="CSV",
        help="minimise these costs plus --delay: a row for each true label, a column for each "
        "answer, and the labels in the first row and column",
    )
    add("--alarm", metavar="LABEL", help="early only for this label; else watch to the end")
    add = group.add_argument
    add("--delay", type=float, metavar="COST", help="the cost of waiting for a whole series")
    add(
        "--false-alarms",
        type=share,
        metavar="P",
        help="the share of other series that may raise --alarm, such as 0.1 or 10%% (0.05); or how "
        "many a monitor may raise --per some span",
    )


def chosen_rule(args: argparse.Namespace, classes: "np.ndarray") -> "Rule | None":
    """The rule that the options ask for, or None if they ask for none."""
    from jetsc.stopping import RULES

    if (args.costs is None) != (args.delay is None):
        raise ValueError("--costs and --delay go together")
    if args.false_alarms is not None and args.alarm is None:
        raise ValueError("--false-alarms needs --alarm LABEL")
    name, settings = _name_and_settings(args, classes)
    if args.rule not in (None, name):
        raise ValueError(f"--rule {args.rule} does not go with an option of the {name} rule")
    if name in _NEEDS and not settings:
        raise ValueError(f"--rule {name} needs {_NEEDS[name]}")
    return None if name is None else RULES[name](**settings)


def given(args: argparse.Namespace, *names: str) -> dict[str, Any]:
    """Those of the named options that the user gave, so that the others keep a rule's defaults."""
    return {name: value for name in names if (value := vars(args).get(name)) is not None}


def share(text: str) -> float:
    """An option's type: a number, or a percentage."""
    try:
        return float(text[:-1]) / 100 if text.endswith("%") else float(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"needs a share, such as 0.1 or 10%: {text!r}") from None


def _name_and_settings(
    args: argparse.Namespace, classes: "np.ndarray"
) -> tuple[str | None, dict[str, Any]]:
    if args.threshold is not None:
        return "threshold", {"value": args.threshold}
    if args.fixed_time is not None:
        return "fixed-time", args.fixed_time
    if args.margin is not None:
        return "margin-time", {"start": args.margin[0], "end": args.margin[1]}
    minimiser = args.rule if args.rule in _COST_RULES else "min-cost"
    if args.alpha is not None:
        return "balanced" if args.rule == "balanced" else minimiser, {"alpha": args.alpha}
    if args.costs is not None:
        from jetsc.io.costs import read_costs

        costs = read_costs(args.costs, classes, vars(args).get("decimal"))
        return minimiser, {"costs": costs, "delay": args.delay}
    if args.alarm is not None:
        return "alarm", {"label": _class_named(args.alarm, classes)} | given(args, "false_alarms")
    return args.rule, {}


def _fixed_time(text: str) -> dict[str, float]:
    try:
        return {"fraction": share(text)} if text.endswith("%") else {"samples": int(text)}
    except ValueError:
        raise argparse.ArgumentTypeError(f"needs samples, such as 20, or 30%: {text!r}") from None


def _class_named(text: str, classes: "np.ndarray") -> Any:
    from jetsc.series.labels import label_codes

    try:
        return classes.tolist()[label_codes(classes, [text], 1)[0]]
    except ValueError:
        labels = ", ".join(map(str, classes))
        raise ValueError(f"--alarm needs one of the labels ({labels:.200}), not {text!r}") from None
