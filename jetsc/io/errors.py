"""The `Ambiguous` error, and context managers that adapt the reader's error messages.

Messages are written with command-line flags and no file name. The context managers add the name,
and rewrite the flags for Python callers or for a second table (one of labels or events).
"""

import re
import shlex
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from jetsc.io.hints import OPTION_HELP, SECOND_TABLE_OPTIONS

_MAX_CHOICES = 6
_FLAG = re.compile(
    rf"--({'|'.join([*OPTION_HELP, *SECOND_TABLE_OPTIONS]).replace('_', '-')})(?![\w-])"
    r"(?: (none|rows|times|wide|long|yes|no)\b)?"
)


class Ambiguous(ValueError):
    """Raised when a source can be read in several ways, and an option must say which is right.

    The reader raises this instead of making a guess that could be silently wrong. The message lists
    the options that would resolve the ambiguity.

    Attributes:
        option: The name of the option to give, such as `"time_format"`.
        choices: Its likely values, the most likely first, and at most six. Empty if the source
            gives no clue to the value.
        cause: What is ambiguous, and where in the source.
        others: Other options that would also resolve it, each with its value.

    Examples:
        >>> import io
        >>> text = "id,date,flow\\na,01/02/2024,1.5\\na,02/01/2024,2.5"
        >>> try:
        ...     jetsc.read_series(io.StringIO(text))
        ... except jetsc.Ambiguous as error:
        ...     print(error.option, error.choices)
        time_format ('%d/%m/%Y', '%m/%d/%Y')
    """

    def __init__(self, option: str, choices: Iterable[Any], cause: str, **others: Any) -> None:
        self.option, self.choices, self.cause = option, tuple(choices)[:_MAX_CHOICES], cause
        self.others = {name: value for name, value in others.items() if value is not None}
        self._format_option: Callable[[str, Any], str] = _as_flag
        super().__init__(option, self.choices, cause)

    @property
    def remedies(self) -> list[tuple[str, Any]]:
        """Every `(option, value)` that the message offers; `...` is a value for you to supply."""
        return [(self.option, choice) for choice in self.choices or [...]] + [*self.others.items()]

    def __str__(self) -> str:
        *first, last = (self._format_option(*remedy) for remedy in self.remedies)
        # A cause that ends in a comma runs straight on into the advice.
        colon = "" if self.cause.endswith(",") else ":"
        return f"{self.cause}{colon} give {', '.join(first)}{' or ' * bool(first)}{last}"


def _as_flag(option: str, value: Any) -> str:
    text = ",".join(value) if isinstance(value, tuple) else str(value)
    shown = option.upper() if value is ... else shlex.quote(text)
    return f"--{option.replace('_', '-')}{'=' if text.startswith('-') else ' '}{shown}"


def _as_keyword(option: str, value: Any) -> str:
    return f"{option}={'...' if value is ... else repr(value)}"


@contextmanager
def rewording_errors(change: Callable[[str], str]) -> Iterator[None]:
    """Apply `change` to the message of any ValueError raised inside the context.

    A UnicodeError becomes an `Ambiguous` that asks for the encoding.
    """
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


def prefixing_errors(prefix: object) -> AbstractContextManager[None]:
    """Put `prefix`, such as a file's name, before any ValueError's message, on one line."""
    return rewording_errors(lambda text: f"{prefix}: {' '.join(text.splitlines())}")


@contextmanager
def options_as_keywords() -> Iterator[None]:
    """Rewrite the flags in an error as keywords, so `--label none` becomes `label='none'`."""

    def keyword(flag: re.Match[str]) -> str:
        return _as_keyword(flag[1].replace("-", "_"), flag[2] or ...)

    try:
        with rewording_errors(lambda text: _FLAG.sub(keyword, text)):
            yield
    except Ambiguous as error:
        error._format_option = _as_keyword
        raise


@contextmanager
def second_table_errors(table: str) -> Iterator[None]:
    """Rewrite the options in an error for the "events" or "labels" table.

    For example, `--sep` becomes `--events-sep`. To refer to an option of the main source instead,
    an error gives it the prefix `source_`, which is removed here.
    """

    def renamed(option: str) -> str:
        prefixed = f"{table}_{option}"
        return prefixed if prefixed in SECOND_TABLE_OPTIONS else option.removeprefix("source_")

    def flag(match: re.Match[str]) -> str:
        return "--" + renamed(match[1].replace("-", "_")).replace("_", "-")

    try:
        with rewording_errors(lambda text: re.sub(r"--([a-z-]+)", flag, text)):
            yield
    except Ambiguous as error:
        error.option = renamed(error.option)
        error.others = {renamed(option): value for option, value in error.others.items()}
        raise
