"""The `jetsc` command. docs/cli.md is the reference.

Each command is a module with `DESCRIPTION`, `add_arguments(parser)` and `run(args)`. They import
nothing heavy until they run, so that `--help` and a mistyped option answer at once.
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
from jetsc.cli.budget import add_steps
from jetsc.cli.inputs import count
from jetsc.cli.status import INCOMPLETE, MISTAKE, resumable, run_command
from jetsc.version import __version__

# All but `main` are for the experiment scripts, which behave like these commands.
__all__ = ["INCOMPLETE", "add_steps", "count", "main", "resumable", "run_command"]

# Each search for garbage goes through all JAX's objects, and frequent ones halve `stream`'s rate.
_OBJECTS_A_COLLECTION = 200_000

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
    """Run one command, and return its exit status."""
    args, usual = _parser().parse_args(argv), gc.get_threshold()
    if argv is None:  # The process is this command's own.
        atexit.register(gc.freeze)  # It need not search for garbage as it exits.
        # JAX would take three quarters of a GPU's memory at once, and leave none for a second.
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    gc.set_threshold(_OBJECTS_A_COLLECTION)
    try:
        return run_command(lambda: _COMMANDS[args.command].run(args))
    finally:
        gc.set_threshold(*usual)


class _Parser(argparse.ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        # A shell leaves the ~ in --state=~/file. The library expands it, so every check must too.
        self.register("type", Path, lambda text: Path(os.path.expanduser(text)))

    def error(self, message: str) -> NoReturn:
        message = re.sub(r"(?s)(\w:)(?!//|\s).*@", r"\1***@", message)  # a URL's password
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
