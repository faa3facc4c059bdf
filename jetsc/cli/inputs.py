"""The arguments that name a saved model and a file of series, and how commands open them."""

import argparse
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jetsc.cli.rules import chosen_rule
from jetsc.io.options import OPTION_HELP

if TYPE_CHECKING:
    from jetsc.classifier import Classifier
    from jetsc.series.arrays import Dataset


def add_model(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, metavar="MODEL", help="a folder that `jetsc fit` wrote")


def add_file_options(parser: argparse.ArgumentParser, names: Iterable[str] = OPTION_HELP) -> None:
    group = parser.add_argument_group("reading the series (each is detected unless given)")
    for name in names:
        group.add_argument(f"--{name.replace('_', '-')}", help=OPTION_HELP[name])


def file_options(args: argparse.Namespace) -> dict[str, Any]:
    return {name: vars(args).get(name) for name in OPTION_HELP}


def load_model(args: argparse.Namespace) -> "Classifier":
    """The saved classifier, with the stopping rule that the options ask for."""
    from jetsc.classifier import load
    from jetsc.compilation import enable_cache

    enable_cache()
    clf = load(args.model)
    rule = chosen_rule(args, clf.classes)
    return clf if rule is None else clf.with_rule(rule)


def read_file(
    path: Path, args: argparse.Namespace, channel_names: Sequence[str] | None, *, labelled: bool
) -> "Dataset":
    """A file's series, with the named channels in that order."""
    from jetsc.io.files import read_series

    data = read_series(path, channel_names=channel_names, use_labels=labelled, **file_options(args))
    if labelled and data.y is None:
        raise ValueError(f"{path} has no labels: if a column holds them, name it with --label")
    return data


def series_ids(data: "Dataset") -> list[str]:
    """The file's ids, or else the series' positions from 0."""
    return [str(one) for one in (range(len(data.x)) if data.ids is None else data.ids)]


def count(text: str, least: int = 1) -> int:
    """An option's type: a whole number."""
    if not text.strip().isdecimal() or int(text) < least:
        raise argparse.ArgumentTypeError(f"needs a whole number from {least}, not {text!r}")
    return int(text)
