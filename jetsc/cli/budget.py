"""The options that say how much training to do, for every command that trains."""

import argparse

from jetsc.cli.inputs import count

DEFAULT_TUNE_BUDGET = 12


def add_steps(options: "argparse._ActionsContainer") -> None:
    options.add_argument(
        "--steps", type=count, metavar="N", help="a short budget: at most N gradient steps"
    )


def add_tuning(options: "argparse._ActionsContainer") -> None:
    add = options.add_argument
    add("--tune", action="store_true", help="tune an EA-ConvNet by cross-validation first")
    add(
        "--tune-budget",
        type=count,
        metavar="N",
        help=f"how many candidates to try; implies --tune (default: {DEFAULT_TUNE_BUDGET})",
    )


def tune_budget(args: argparse.Namespace) -> int | None:
    """How many candidates to try, or None for no tuning."""
    return args.tune_budget or (DEFAULT_TUNE_BUDGET if args.tune else None)
