"""The `jetsc` command line.

Each command is a module with `DESCRIPTION`, `add_arguments(parser)` and `run(args)`. The first
sentence of `DESCRIPTION` is its summary in `jetsc --help`. The modules import NumPy and JAX only
when they run, so that `--help` and a mistyped option are answered at once.
"""

import argparse
import atexit
import gc
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

from jetsc.cli import datasets, evaluate, explain, export, fit, predict, report, stream, sweep
from jetsc.cli.inputs import count
from jetsc.cli.status import INCOMPLETE, MISTAKE, resumable, run_command
from jetsc.cli.training import add_steps
from jetsc.version import __version__

# The names other than `main` let the scripts in scripts/ behave like these commands.
__all__ = ["INCOMPLETE", "add_steps", "count", "main", "resumable", "run_command"]

# A full garbage collection visits all of JAX's objects. At Python's default threshold, collections
# are frequent enough to halve the throughput of `jetsc stream`.
_GC_THRESHOLD = 200_000

_COMMANDS = {
    "fit": fit,
    "predict": predict,
    "evaluate": evaluate,
    "report": report,
    "explain": explain,
    "stream": stream,
    "export": export,
    "sweep": sweep,
    "datasets": datasets,
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run one `jetsc` command.

    Args:
        argv: The arguments after the program's name. None takes them from `sys.argv`.

    Returns:
        The exit status: 0 for success, 1 if only part of the work was done, 2 for an error in the
        input or a lack of disk or memory, 130 if interrupted, and 141 if the output was closed.
    """
    args, thresholds = _parser().parse_args(argv), gc.get_threshold()
    if argv is None:  # This is the whole process, so process-wide settings may change.
        atexit.register(gc.freeze)  # Skip the slow garbage collection at exit.
        # By default JAX reserves 75% of a GPU's memory, which would shut out a second command.
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    gc.set_threshold(_GC_THRESHOLD)
    try:
        return run_command(lambda: _COMMANDS[args.command].run(args))
    finally:
        gc.set_threshold(*thresholds)


class _Parser(argparse.ArgumentParser):
    """An argument parser that expands `~` in paths, and reports an error in one line."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        # A shell does not expand the ~ in --state=~/file. The library does, so the checks that
        # commands make on paths must see it expanded too.
        self.register("type", Path, lambda text: Path(os.path.expanduser(text)))

    def error(self, message: str) -> NoReturn:
        message = re.sub(
            r"(?s)(\w:)(?!//|\s).*@", r"\1***@", message
        )  # Hide any password in a URL.
        self.exit(MISTAKE, f"error: {message} (see {self.prog} --help)\n")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="jetsc", description="Classify time series early, as they arrive.")
    parser.add_argument("--version", action="version", version=f"jetsc {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, title="commands")
    for name, command in _COMMANDS.items():
        summary = command.DESCRIPTION.split(". ")[0].rstrip(".")
        command.add_arguments(
            commands.add_parser(name, help=summary, description=command.DESCRIPTION)
        )
    return parser
