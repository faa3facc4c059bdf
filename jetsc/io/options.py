"""What a user can say about a file. Importing this module is cheap."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

Columns = str | int | Sequence[str | int] | None

OPTION_HELP = {
    "layout": "wide (a series a row) or long (a sample a row)",
    "id": "the column(s) that name each series, or none",
    "time": "the column(s) that order a long table, or none for the file's order",
    "label": "the column of labels: its name, first, last or none",
    "group": "the column(s) that name each series' subject or machine",
    "values": "the columns of samples, in order: A,B,C or FIRST:LAST",
    "channel": "the column that says which channel a row of a long table holds",
    "ignore": "columns to leave out: A,B,C or FIRST:LAST",
    "header": "yes or no: whether a row of column names comes first",
    "sep": "the character between cells, or tab or space",
    "decimal": "the decimal mark: . or ,",
    "time_format": "the strptime format of the time column",
    "encoding": "the text encoding (default: utf-8)",
    "sheet": "the sheet of an Excel workbook",
    "member": "the file to read in a zip: its name, train or test",
}


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """The options of `read_series`, described in OPTION_HELP. Messages spell them as `--label`.

    Each is found from the file when left as None, and each takes the text typed at a command line.
    """

    layout: str | None = None
    id: Columns = None
    time: Columns = None
    label: Columns = None
    group: Columns = None
    values: Columns = None
    channel: Columns = None
    ignore: Columns = None
    header: bool | str | None = None
    sep: str | None = None
    decimal: str | None = None
    time_format: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    member: str | None = None

    def __post_init__(self) -> None:
        choices = {
            "layout": ("wide", "long"),
            "header": ("yes", "no", True, False),
            "decimal": (".", ","),
        }
        for name, allowed in choices.items():
            if (value := getattr(self, name)) not in (None, *allowed):
                raise ValueError(f"--{name} must be {allowed[0]!r} or {allowed[1]!r}: {value!r}")
        if self.sep not in (None, "tab", "space") and not re.fullmatch(r'[^"\r\n]', self.sep or ""):
            raise ValueError(f"--sep must be one character, tab or space: {self.sep!r}")

    @property
    def separator(self) -> str | None:
        """The character that `sep` stands for."""
        return self.sep and {"tab": "\t", "space": " "}.get(self.sep, self.sep)
