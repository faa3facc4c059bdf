"""The options for training length and hyperparameter tuning, which `fit` and `sweep` share."""

import argparse

from jetsc.cli.inputs import count

DEFAULT_TUNE_BUDGET = 12


def add_steps(options: "argparse._ActionsContainer") -> None:
    """Add the `--steps` option.

    Args:
        options: A parser, or one of its argument groups.
    """
    options.add_argument(
        "--steps",
        type=count,
        metavar="N",
        help="train for N gradient steps, or for a preset's number if that is lower. It has no "
        "effect on rocket (default: set by the model and the size of the data)",
    )


def add_tuning(options: "argparse._ActionsContainer") -> None:
    add = options.add_argument
    add(
        "--tune",
        action="store_true",
        help="choose an EA-ConvNet's hyperparameters by cross-validation before training it",
    )
    add(
        "--tune-budget",
        type=count,
        metavar="N",
        help="the number of hyperparameter settings to try; implies --tune "
        f"(default: {DEFAULT_TUNE_BUDGET})",
    )


def tune_budget(args: argparse.Namespace) -> int | None:
    """Return the number of hyperparameter settings to try, or None for no tuning."""
    return args.tune_budget or (DEFAULT_TUNE_BUDGET if args.tune else None)
