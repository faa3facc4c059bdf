"""What a user can say about a file, and what a model remembers of one. Cheap to import."""

# `_option` is a `field`, which the linter cannot see.
# ruff: noqa: RUF009

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, fields
from datetime import timedelta
from typing import Any

Columns = str | int | Sequence[str | int] | None

_CHOICES = {
    "layout": ("wide", "long"),
    "header": ("yes", "no", True, False),
    "decimal": (".", ","),
    "events_by": ("rows", "times"),
}


@dataclass(frozen=True, kw_only=True)
class Reading:
    """How the training data were read. `Dataset.reading` is this as a dict.

    Attributes:
        layout, headed, width, mark: the table's form; `mark` names its first column of samples.
        roles: column names by option; an empty list stands for a stated "none".
        by_file: whether each file was a series.
        channels: the channels' names; `sparse` are those that some series lacked.
        states: for a channel of words, the word for 0 and the word for 1.
        every: the grid's step, or "none".
        step: the time between samples, where they were evenly spaced without a grid.
        day_first, decimal: what the file showed; they settle later files that do not show it.
        The others are the options as stated.
    """

    layout: str | None = None
    headed: bool = True
    width: int = 0
    mark: str | None = None
    roles: dict[str, list[str]] = field(default_factory=dict)
    by_file: bool = False
    channels: list[str] = field(default_factory=list)
    sparse: list[str] = field(default_factory=list)
    states: dict[str, list[str]] = field(default_factory=dict)
    every: str | None = None
    step: str | None = None
    day_first: bool | None = None
    decimal: str | None = None
    missing: list[str] = field(default_factory=list)
    time_format: str | None = None
    time_axis: int | None = None
    header: bool | None = None
    skip_rows: int | None = None
    sep: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    unlabelled: str | None = None


def _option(about: str) -> Any:
    return field(default=None, metadata={"help": about})


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """The user's options, each as Python gives it or as a command line's text.

    One that is None is taken from `known` if that suits the file, and else found from the file.
    Messages spell options as flags; `spelled_for_python` respells them.
    """

    layout: str | None = _option("wide (a series a row) or long (a sample a row)")
    id: Columns = _option("the column(s) that name each series, or none")
    time: Columns = _option("the column(s) of times, or none for the file's order")
    label: Columns = _option("the column of labels: its name, first, last, folder or none")
    labels: Any = _option("a second table that holds the labels, joined by id")
    group: Columns = _option("the column(s) that name each subject or machine, or folder")
    values: Columns = _option("the columns of samples, in order: A,B,C or FIRST:LAST")
    channel: Columns = _option("the column that says which channel a row holds")
    ignore: Columns = _option("columns or channels to leave out: A,B,C or FIRST:LAST")
    every: str | float | timedelta | None = _option("a grid's step, such as 1h or 0.5, or none")
    missing: Any = _option("what stands for a missing sample, such as -1")
    header: bool | str | None = _option("yes or no: whether column names come first")
    skip_rows: int | str | None = _option("how many lines to pass over at the top")
    sep: str | None = _option("the character between cells, or tab or space")
    decimal: str | None = _option("the decimal mark: . or ,")
    time_format: str | None = _option("the strptime format of the time column")
    time_axis: int | str | None = _option("which axis of an array is time, from 0")
    encoding: str | None = _option("the text encoding (default: utf-8)")
    sheet: str | None = _option("the sheet of an Excel workbook")
    member: str | None = _option("the file to read in a zip: its name, train or test")
    events: Any = _option("a second table of labelled stretches: id, start, stop and label")
    events_by: str | None = _option("rows or times: what the events' starts and stops are")
    unlabelled: Any = _option("the label of the samples that have none, such as normal")
    recordings: bool = False  # whether a label may change within a series
    channel_names: tuple[str, ...] = ()
    use_labels: bool = True
    known: Reading = field(default_factory=Reading)

    def __post_init__(self) -> None:
        for name, allowed in _CHOICES.items():
            if (value := getattr(self, name)) not in (None, *allowed):
                flag = f"--{name.replace('_', '-')}"
                raise ValueError(f"{flag} must be {allowed[0]!r} or {allowed[1]!r}: {value!r}")
        if self.sep not in (None, "tab", "space") and not re.fullmatch(r'[^"\r\n]', self.sep or ""):
            raise ValueError(f"--sep must be one character, tab or space: {self.sep!r}")
        if not re.fullmatch(r"None|\d{1,9}", str(self.skip_rows)):
            raise ValueError(f"--skip-rows must be a whole number from 0: {self.skip_rows!r}")
        if not re.fullmatch(r"None|[012]|-[12]", str(self.time_axis)):
            raise ValueError(f"--time-axis must be 0, 1 or 2: {self.time_axis!r}")

    @property
    def separator(self) -> str | None:
        """The character that `sep` stands for."""
        return self.sep and {"tab": "\t", "space": " "}.get(self.sep, self.sep)

    @property
    def headed(self) -> bool | None:
        """What `header` says."""
        return None if self.header is None else self.header in (True, "yes")

    @property
    def sentinels(self) -> list[str]:
        """The further spellings of a missing sample, stated or remembered."""
        if self.missing is None:
            return self.known.missing
        parts = self.missing.split(",") if isinstance(self.missing, str) else self.missing
        return [str(part).strip() for part in (parts if isinstance(parts, Iterable) else [parts])]

    @property
    def spacing(self) -> str | None:
        """`every` as text, stated or remembered."""
        if isinstance(self.every, timedelta):
            return f"{self.every.total_seconds()}s"
        return self.known.every if self.every is None else str(self.every).strip().lower()

    @property
    def axis(self) -> int | None:
        """`time_axis`, stated or remembered."""
        return self.known.time_axis if self.time_axis is None else int(self.time_axis)

    @property
    def otherwise(self) -> str | None:
        """`unlabelled` as text, stated or remembered."""
        return self.known.unlabelled if self.unlabelled is None else str(self.unlabelled)

    @property
    def gridded(self) -> bool:
        """Whether readings go on a grid."""
        return self.spacing not in (None, "none")


OPTION_HELP = {one.name: one.metadata["help"] for one in fields(ReadOptions) if one.metadata}
RECORDING_OPTIONS = ("events", "events_by", "unlabelled")
_FLAG = re.compile(
    rf"--({'|'.join(OPTION_HELP).replace('_', '-')})(?![\w-])"
    r"(?: (?:(first|last|none|yes|no|wide|long|rows|times|folder\d?|\d+[a-z]+|[A-Z:]{3,})\b"
    r"|('.*?'|\d+)))?"
)


def read_options(
    reading: Mapping[str, Any] | None = None,
    channel_names: Sequence[str] | None = None,
    **options: Any,
) -> ReadOptions:
    """Options with what a model remembers, and its channels, behind them."""
    try:
        known = Reading(**reading or {})
    except TypeError:
        raise ValueError("the reading is not one that this version of jetsc made") from None
    options["encoding"] = options.get("encoding") or known.encoding
    return ReadOptions(known=known, channel_names=tuple(channel_names or known.channels), **options)


def is_path(source: Any) -> bool:
    """Whether a source names a file or folder."""
    return isinstance(source, str | os.PathLike)


@contextmanager
def spelled_for_python() -> Iterator[None]:
    """Spell each flag in an error as the keyword: `--label first` as `label='first'`."""

    def keyword(flag: re.Match[str]) -> str:
        return f"{flag[1].replace('-', '_')}={repr(flag[2]) if flag[2] else flag[3] or '...'}"

    try:
        yield
    except ValueError as error:
        raise ValueError(_FLAG.sub(keyword, str(error))) from None
