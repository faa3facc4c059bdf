"""The `jetsc` command. docs/cli.md is the reference.

Each command is a module with `DESCRIPTION`, `add_arguments(parser)` and `run(args)`. They import
nothing heavy until they run, so that `--help` and a mistyped option answer at once.
"""

import argparse
import os
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

from jetsc.cli import datasets, evaluate, explain, fit, predict, stream
from jetsc.cli.output import note
from jetsc.sweep import options as sweep
from jetsc.version import __version__

MISTAKE, INTERRUPTED, BROKEN_PIPE = 2, 130, 141  # exit statuses

_COMMANDS = {
    "fit": fit,
    "predict": predict,
    "evaluate": evaluate,
    "explain": explain,
    "stream": stream,
    "sweep": sweep,
    "datasets": datasets,
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    args = _parser().parse_args(argv)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            status = _COMMANDS[args.command].run(args)
        sys.stdout.flush()
    except BrokenPipeError:
        # Python flushes standard output again as it exits, and would report the pipe then.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return BROKEN_PIPE
    except KeyboardInterrupt:
        note("interrupted")
        return INTERRUPTED
    except (ValueError, OSError, MemoryError) as error:
        note(f"error: {_cause(error)}")
        return MISTAKE
    return status


class _Parser(argparse.ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        # A shell leaves the ~ in --state=~/file. The library expands it, so every check must too.
        self.register("type", Path, lambda text: Path(os.path.expanduser(text)))

    def error(self, message: str) -> NoReturn:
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


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    note(f"warning: {message}")


def _cause(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    return f"out of memory. {error}" if isinstance(error, MemoryError) else str(error)
