"""The options that choose a classifier's stopping rule."""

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


def add_rule_options(parser: argparse.ArgumentParser, default: str = "the saved rule") -> None:
    """Add the options that `chosen_rule` reads. `default` is shown in the help."""
    group = parser.add_argument_group(
        "stopping rule",
        f"These set when a classifier gives its answer (default: {default}). A rule given to "
        "`jetsc fit` is saved with the model. One given to another command applies to that run "
        "only, with no retraining. Earliness is the fraction of a series seen before the answer.",
    )
    group.add_argument(
        "--rule",
        choices=RULE_NAMES,
        metavar="NAME",
        help=f"a rule to fit to the held-out training series: {', '.join(RULE_NAMES)}. The rules "
        f"from {_COST_RULES[0]} to {_COST_RULES[-1]} need --alpha, or --costs and --delay",
    )
    add = group.add_mutually_exclusive_group().add_argument
    add(
        "--threshold",
        type=float,
        metavar="P",
        help="stop once the most likely class has a probability of at least P",
    )
    add(
        "--fixed-time",
        type=_fixed_time,
        metavar="N",
        help="stop after N samples, or after a percentage of the longest training series, such as "
        "30%%",
    )
    add(
        "--margin",
        type=float,
        nargs=2,
        metavar=("START", "END"),
        help="stop once the top class's probability leads the next by a margin, which changes "
        "linearly from START to END over the length of the longest training series",
    )
    add(
        "--alpha",
        type=float,
        metavar="A",
        help="stop so as to minimise A * error + (1 - A) * earliness, for A from 0 to 1. This uses "
        "min-cost unless --rule names balanced, which weighs each class's errors equally, or "
        "another rule that takes a cost, such as calimera",
    )
    add(
        "--costs",
        type=Path,
        metavar="CSV",
        help="stop so as to minimise misclassification costs plus --delay. The file has a row for "
        "each true label and a column for each answer, with the labels in its first row and column",
    )
    add(
        "--alarm",
        metavar="LABEL",
        help="stop early only to answer LABEL, and otherwise wait for the end of the series",
    )
    add = group.add_argument
    add(
        "--delay",
        type=float,
        metavar="COST",
        help="the cost of waiting for a whole series, in the units of --costs",
    )
    add(
        "--false-alarms",
        type=fraction,
        metavar="P",
        help="with --alarm, the fraction of other classes' series that may raise it, such as 0.1 "
        "or 10%% (default: 0.05). For a monitor, the number allowed in each --per (default: 1)",
    )


def chosen_rule(args: argparse.Namespace, classes: "np.ndarray") -> "Rule | None":
    """Return the rule that the options ask for, or None if they ask for none."""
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


def given_options(args: argparse.Namespace, *names: str) -> dict[str, Any]:
    """Return those of the named options that the user gave, so the rest keep their defaults."""
    return {name: value for name in names if (value := vars(args).get(name)) is not None}


def fraction(text: str) -> float:
    """Parse a number or a percentage, as an option's `type`."""
    try:
        return float(text[:-1]) / 100 if text.endswith("%") else float(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"needs a number, such as 0.1 or 10%: {text!r}") from None


def _name_and_settings(
    args: argparse.Namespace, classes: "np.ndarray"
) -> tuple[str | None, dict[str, Any]]:
    """Return the name of the rule that the options imply, and its keyword arguments."""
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
        return "alarm", {"label": _class_named(args.alarm, classes)} | given_options(
            args, "false_alarms"
        )
    return args.rule, {}


def _fixed_time(text: str) -> dict[str, float]:
    """Parse `--fixed-time` as keyword arguments of `FixedTime`."""
    try:
        return {"fraction": fraction(text)} if text.endswith("%") else {"samples": int(text)}
    except ValueError:
        raise argparse.ArgumentTypeError(f"needs samples, such as 20, or 30%: {text!r}") from None


def _class_named(text: str, classes: "np.ndarray") -> Any:
    """Return the class label that `text` spells, which may be a number."""
    from jetsc.series.labels import label_codes

    try:
        return classes.tolist()[label_codes(classes, [text], 1)[0]]
    except ValueError:
        labels = ", ".join(map(str, classes))
        raise ValueError(f"--alarm needs one of the labels ({labels:.200}), not {text!r}") from None
