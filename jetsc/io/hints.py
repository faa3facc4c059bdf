"""The reader's options, and `Hints`, which combines them with a trained model's schema.

The command line imports this module at start-up, so it must not import pandas or pyarrow.
"""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from jetsc.series.schema import Schema

OPTION_HELP = {
    "layout": "wide if each row holds a whole series, or long if each row holds one sample",
    "id": "the columns that identify each series, or none if no column does",
    "time": "the columns that hold the time, or none to take the rows in the file's order",
    "label": "the name of the column of labels. It may also be first, last, folder (to use each "
    "file's folder name) or none",
    "labels": "a separate table of labels, which is joined to the data by id or by time",
    "group": "the columns that identify each series' subject or machine, so that validation "
    "never splits one. It may also be folder or none",
    "values": "the columns that hold samples, in order, as a list (a,b,c) or a range (a:c)",
    "channel": "the column that names each row's channel, if each row holds only one channel",
    "ignore": "the columns or channels to leave out, as a list (a,b,c) or a range (a:c)",
    "runs": "file if each file is one series, or folder if each folder is one series whose files "
    "hold different channels",
    "every": "resample to a regular grid with this step, such as 1h or 0.5, or none for no grid",
    "restarts": "what to do where the time goes back: split the series there, or sort its rows",
    "rate": "the sampling rate in Hz, if the rows have no times",
    "missing": "the numbers or words that stand for a missing sample, such as -1",
    "header": "whether the table starts with a row of column names: yes or no",
    "skip_rows": "the number of lines to skip before the table",
    "sep": "the separator between cells: a character, or the word tab or space",
    "decimal": "the decimal mark: a point (.) or a comma (,)",
    "time_format": "how times are written: a strptime format, or the word number or duration",
    "time_unit": "the unit of times that are plain numbers: ns, us, ms, s, min, h or d",
    "timezone": "the time zone of local times, such as Europe/Berlin",
    "time_axis": "which axis of an array is time, counting from 0",
    "encoding": "the text encoding (default: utf-8)",
    "sheet": "the sheet to read from an Excel workbook",
    "member": "the file to read from a zip archive: its name, or train or test for that split",
    "events": "a separate table of labelled events, with each one's id, start, stop and label",
    "unlabelled": "the label to give a recording's unlabelled samples, such as normal",
}
# A second table (one of labels or events) has its own copy of these options, called events_sep,
# labels_sep and so on. `label` and `group` have no copy, as they may name a column of either table.
_TABLE_OPTIONS = (
    "id ignore header skip_rows sep decimal time_format time_unit timezone encoding sheet member"
)
SECOND_TABLE_OPTIONS = [
    f"{table}_{name}"
    for table, specific in {"events": "by start stop duration", "labels": "time"}.items()
    for name in f"{specific} {_TABLE_OPTIONS}".split()
]
# These fields of a model's schema apply to every later file, whatever its layout.
_CARRIED_OVER = (
    "encoding missing unlabelled timezone time_axis restarts rate every states units step "
    "channels sparse"
)
# These fields are measured from a source and are not options, so they may be out of date in a
# schema that the user has edited.
_MEASURED = ("step", "channels", "sparse", "width", "mark", "provisional", "measured")


@dataclass(frozen=True)
class Hints:
    """What is known about a source before it is opened.

    Attributes:
        stated: The fields that the source must fit: the user's options, and the fields that always
            carry over from a model.
        known: The schema of the model's training data. Its other fields are used only where they
            suit the source.
        second_source: The source of the second table, which holds labels or events, or None.
        second_option: The option that gave the second table: "labels" or "events".
        recordings: Whether the source holds recordings, whose label may change over time.
        use_labels: Whether labels are read.
    """

    stated: Schema = field(default_factory=Schema)
    known: Schema = field(default_factory=Schema)
    second_source: Any = None
    second_option: str = "labels"
    recordings: bool = False
    use_labels: bool = True

    def stating(self, **fields: Any) -> "Hints":
        """A copy in which these fields of `stated` are set."""
        return replace(self, stated=self.stated.replace(**fields))

    def after(self, known: Schema) -> "Hints":
        """The hints for a later source, given the schema `known` of an earlier one."""
        carried = {name: getattr(known, name) for name in _CARRIED_OVER.split()}
        return replace(self, stated=Schema(**carried | self.stated.settled()), known=known)


def read_hints(
    reading: Mapping[str, Any] | None = None,
    channel_names: Sequence[str] | None = None,
    *,
    schema: Schema | None = None,
    recordings: bool = False,
    use_labels: bool = True,
    **options: Any,
) -> Hints:
    """Check the reader's options and build its hints. The arguments are as for `read_series`."""
    if unknown := options.keys() - {*OPTION_HELP, *SECOND_TABLE_OPTIONS}:
        raise TypeError(f"there is no option called {min(unknown)!r}")
    given = {name: value for name, value in options.items() if value is not None}
    if "events" in given and "labels" in given:
        raise ValueError("give --events for labelled segments, or --labels for whole recordings")
    option = "events" if "events" in given else "labels"
    second_source, second_options = given.pop(option, None), {}
    for name in sorted(given.keys() & set(SECOND_TABLE_OPTIONS)):
        table, _, field_name = name.partition("_")
        second_options[field_name] = given.pop(name)
        if use_labels and (second_source is None or table != option):
            raise ValueError(f"--{name.replace('_', '-')} needs a table given as --{table}")
    stated = _options_of(schema) | given
    stated["channels"] = channel_names or stated.get("channels", ())
    try:
        stated["second_table"] = Schema(**_options_of(stated.get("second_table")) | second_options)
    except ValueError as error:
        raise ValueError(str(error).replace("--", f"--{option}-", 1)) from None
    hints = Hints(Schema(**stated), Schema(), second_source, option, recordings, use_labels)
    hints = hints.after(Schema.from_dict(reading or {}))
    return hints.stating(missing=given["missing"]) if "missing" in given else hints


def _options_of(schema: Schema | None) -> dict[str, Any]:
    """A schema's fields as options. `channels` and `step` count only if the user edited them."""
    if schema is None:
        return {}
    options = {name: value for name, value in schema.settled().items() if name not in _MEASURED}
    if list(schema.channels) != schema.measured.get("channels"):
        options["channels"] = schema.channels
    if schema.step and schema.step != schema.measured.get("step"):
        options["every" if schema.measured else "step"] = schema.step
    return options


def is_path(source: object) -> bool:
    """Whether a source names a file or folder."""
    return isinstance(source, str | os.PathLike)
