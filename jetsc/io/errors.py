"""The reader's question, and how errors name their file and spell their options."""

import re
import shlex
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from jetsc.io.hints import OPTION_HELP, SECOND_TABLE_OPTIONS

_MOST_CHOICES = 6
_FLAG = re.compile(
    rf"--({'|'.join([*OPTION_HELP, *SECOND_TABLE_OPTIONS]).replace('_', '-')})(?![\w-])"
    r"(?: (none|rows|times|wide|long|yes|no)\b)?"
)


class Ambiguous(ValueError):
    """The source does not settle a question, and an option would.

    Attributes:
        option, choices: the option to give, and its likely values, the likeliest first. With no
            choices, the source gives no clue to the value.
        cause: what is in doubt, and where.
        others: values of other options, each of which settles it another way.
    """

    def __init__(self, option: str, choices: Iterable[Any], cause: str, **others: Any) -> None:
        self.option, self.choices, self.cause = option, tuple(choices)[:_MOST_CHOICES], cause
        self.others = {name: value for name, value in others.items() if value is not None}
        self.spell: Callable[[str, Any], str] = _as_flag
        super().__init__(option, self.choices, cause)

    @property
    def remedies(self) -> list[tuple[str, Any]]:
        """Each option and value that the message offers. A value of ... is the user's to supply."""
        return [(self.option, choice) for choice in self.choices or [...]] + [*self.others.items()]

    def __str__(self) -> str:
        *first, last = (self.spell(*remedy) for remedy in self.remedies)
        joint = "" if self.cause.endswith(",") else ":"  # A cause may lead into its advice.
        return f"{self.cause}{joint} give {', '.join(first)}{' or ' * bool(first)}{last}"


def _as_flag(option: str, value: Any) -> str:
    text = ",".join(value) if isinstance(value, tuple) else str(value)
    shown = option.upper() if value is ... else shlex.quote(text)
    return f"--{option.replace('_', '-')}{'=' if text.startswith('-') else ' '}{shown}"


def _as_keyword(option: str, value: Any) -> str:
    return f"{option}={'...' if value is ... else repr(value)}"


@contextmanager
def reworded(change: Callable[[str], str]) -> Iterator[None]:
    """Change the text of any complaint about the input."""
    try:
        yield
    except Ambiguous as error:
        error.cause = change(error.cause)
        raise
    except UnicodeError:
        cause = change("the text is not in the expected encoding, which is UTF-8 unless stated")
        raise Ambiguous("encoding", ["cp1252", "utf-16"], cause) from None
    except ValueError as error:
        raise ValueError(change(str(error))) from None


def naming(path: Any) -> Any:
    """A context that puts a file's name before any complaint about it, in one line."""
    return reworded(lambda text: f"{path}: {' '.join(text.splitlines())}")


@contextmanager
def spelled_for_python() -> Iterator[None]:
    """Spell each option in an error as a keyword: `--label none` as `label='none'`."""

    def keyword(flag: re.Match[str]) -> str:
        return _as_keyword(flag[1].replace("-", "_"), flag[2] or ...)

    try:
        with reworded(lambda text: _FLAG.sub(keyword, text)):
            yield
    except Ambiguous as error:
        error.spell = _as_keyword
        raise


@contextmanager
def about_table(table: str) -> Iterator[None]:
    """Make errors name the options of a `table` of events or labels, such as `--events-sep`.

    A question about the series' own source asks for an option such as `source_timezone`.
    """

    def own(option: str) -> str:
        prefixed = f"{table}_{option}"
        return prefixed if prefixed in SECOND_TABLE_OPTIONS else option.removeprefix("source_")

    def flag(match: re.Match[str]) -> str:
        return "--" + own(match[1].replace("-", "_")).replace("_", "-")

    try:
        with reworded(lambda text: re.sub(r"--([a-z-]+)", flag, text)):
            yield
    except Ambiguous as error:
        error.option = own(error.option)
        error.others = {own(option): value for option, value in error.others.items()}
        raise
