"""The command line that every experiment has."""

import argparse
import sys
from collections.abc import Callable
from pathlib import Path

from jetsc.cli import INCOMPLETE, add_steps, count, resumable, run_command
from jetsc.compilation import enable_cache
from scripts.common.experiment import Experiment


def options(
    description: str | None, datasets: str, seeds: int | None = 3
) -> argparse.ArgumentParser:
    """A parser with these defaults. `seeds=None` suits a picture of one fitted model."""
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--data-dir", type=Path, metavar="DIR", help="default: $JETSC_DATA, else the cache")
    add(
        "--datasets",
        default=datasets,
        metavar="SETS",
        help="names and groups, joined by commas: all, paper, smaller (the paper's without its "
        "two NonInvasive sets), larger (those two), demo, local (default: %(default)s)",
    )
    if seeds:
        add("--seeds", type=count, default=seeds, metavar="N", help="default: %(default)s")
        add(
            "--only",
            nargs="+",
            action="extend",
            metavar="MODEL[:SETS[:SEEDS]]",
            help="run only these models, each on its own sets and number of seeds if given, "
            "such as convnet:smaller:3 convnet:larger:1",
        )
    add_steps(parser)
    add(
        "--store",
        type=Path,
        default="runs/experiments",
        metavar="DIR",
        help="finished jobs, shared by the scripts and by a sweep with this --out "
        "(default: %(default)s)",
    )
    add("--out", type=Path, default="docs/results", metavar="DIR", help="default: %(default)s")
    return parser


def main(parser: argparse.ArgumentParser, run: Callable[[Experiment], None]) -> None:
    """Run an experiment as a command. Failed jobs are listed once the rest are reported."""
    experiment = Experiment(parser.parse_args())

    def command() -> int:
        enable_cache()
        with resumable():
            run(experiment)
        for problem in experiment.problems:
            print(f"Left out: {problem}", file=sys.stderr)
        return INCOMPLETE if experiment.problems else 0

    if status := run_command(command):
        sys.exit(status)
