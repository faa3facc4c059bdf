"""`Schema`: the file format and column roles with which a data source is read.

It imports neither pandas nor PyArrow, so that loading a model, which stores a schema, stays fast.
"""

import re
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field, fields, replace
from datetime import UTC, datetime, timedelta, tzinfo
from textwrap import indent
from typing import Any
from zoneinfo import ZoneInfo

NANOSECONDS = {
    unit: length
    for length, units in {
        1: "ns",
        10**3: "us \N{MICRO SIGN}s",
        10**6: "ms",
        10**9: "s sec secs second seconds",
        60 * 10**9: "min mins minute minutes",
        3600 * 10**9: "h hr hrs hour hours",
        86400 * 10**9: "d day days",
    }.items()
    for unit in units.split()
}
# What a column may be used for. The key roles say which sample a row's values belong to.
KEY_ROLES = ("id", "time", "label", "group", "channel")
ROLES = (*KEY_ROLES, "values", "ignore")

# For each checked field: the pattern that its value must match, and how an error describes it.
_ALLOWED = {
    "layout": ("wide|long", "'wide' or 'long'"),
    "runs": ("file|folder", "'file' or 'folder'"),
    "restarts": ("split|sort", "'split' or 'sort'"),
    "by": ("rows|times", "'rows' or 'times'"),
    "header": ("yes|no|True|False", "'yes' or 'no'"),
    "decimal": ("[.,]", "'.' or ','"),
    "sep": (r'tab|space|[^"\r\n]', "one character, tab or space"),
    "skip_rows": (r"\d{1,9}", "a whole number from 0"),
    "time_axis": ("[012]|-[12]", "0, 1 or 2"),
    "time_unit": ("|".join(NANOSECONDS), "ns, us, ms, s, min, h or d"),
    "time_format": ("number|duration|ISO8601|mixed|.*%.*", "a strptime format, number or duration"),
    "rate": (r"(?=.*[1-9])\d*\.?\d+(e-?\d+)?", "a number of samples a second"),
}


@dataclass(frozen=True, kw_only=True, repr=False)
class Schema:
    """How a data source is read: its file format, the role of each column, and its time axis.

    The readers return the schema that they inferred as `Dataset.schema`. It can be edited with
    `replace`, and passed back as `read_series(..., schema=)`. A field that is None is inferred.

    The fields from `encoding` to `every` are the readers' options, and take the same values. An
    inferred schema gives columns as tuples of names, with `()` for no column.

    Attributes:
        encoding: The text encoding, such as "cp1252".
        member: The file to read from a zip.
        sheet: The sheet to read from a workbook.
        skip_rows: The number of lines to skip before the table.
        sep: The separator between cells.
        header: Whether the table has a row of column names.
        decimal: The decimal mark, "." or ",".
        layout: "wide" for one series in each row, or "long" for one sample in each row.
        runs: Whether each "file" or each "folder" is a series, if the source has several files.
        id: The columns that identify a series.
        time: The columns that hold the time.
        label: The column that holds the label.
        group: The columns that name each series' subject or machine.
        channel: The column that names each row's channel.
        values: The columns that hold samples.
        ignore: The columns or channels to leave out.
        missing: Numbers or words that stand for a missing sample.
        unlabelled: The label to give a recording's unlabelled samples.
        time_format: A `strptime` format, "number", "duration", "ISO8601" or "mixed".
        time_unit: The unit of times that are plain numbers, such as "ms".
        timezone: The zone of local dates, such as "Europe/Berlin".
        time_axis: Which axis of an array is time.
        restarts: Whether to "split" a series or "sort" its rows where its clock goes back.
        rate: Samples per second, if the rows have no times.
        every: The step of a regular grid to resample to, such as "15min", or "none".
        by: In a table of events, whether events are located by "rows" or by "times".
        start: In a table of events, the column with each event's start.
        stop: In a table of events, the column with each event's end.
        duration: In a table of events, the column with each event's duration.
        second_table: The schema of the separate table of labels or events, if there is one.
        states: For each channel of two words, such as off and on, the words for 0 and for 1.
        units: For each channel whose cells end in a unit, that unit.
        step: The time between samples, if they are evenly spaced without resampling.
        channels: The channels' names.
        sparse: The channels that some series lack.
        width: The number of columns. It identifies a later file of the same form with no header.
        mark: The name of the first column of samples. It identifies a later file's header.
        provisional: The fields that apply to this source only, which a model does not store.
        measured: `step` and `channels` as the reader found them, so that edits can be detected.
    """

    encoding: str | None = None
    member: str | None = None
    sheet: str | None = None
    skip_rows: int | None = None
    sep: str | None = None
    header: bool | None = None
    decimal: str | None = None
    layout: str | None = None
    runs: str | None = None
    id: Any = None
    time: Any = None
    label: Any = None
    group: Any = None
    channel: Any = None
    values: Any = None
    ignore: Any = None
    missing: tuple[str, ...] = ()
    unlabelled: str | None = None
    time_format: str | None = None
    time_unit: str | None = None
    timezone: str | None = None
    time_axis: int | None = None
    restarts: str | None = None
    rate: float | None = None
    every: str | None = None
    by: str | None = None
    start: Any = None
    stop: Any = None
    duration: Any = None
    second_table: "Schema | None" = None
    states: dict[str, tuple[str, ...]] = field(default_factory=dict)
    units: dict[str, str] = field(default_factory=dict)
    step: str | None = None
    channels: tuple[str, ...] = ()
    sparse: tuple[str, ...] = ()
    width: int = 0
    mark: str | None = None
    provisional: tuple[str, ...] = ()
    measured: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for name, (pattern, allowed) in _ALLOWED.items():
            if (value := getattr(self, name)) is not None and not re.fullmatch(pattern, str(value)):
                raise ValueError(f"--{name.replace('_', '-')} must be {allowed}: {value!r}")
        for name, convert in _CONVERTERS.items():
            if (value := getattr(self, name)) is not None:
                object.__setattr__(self, name, convert(value))
        if self.timezone:
            zone_named(self.timezone)

    def __repr__(self) -> str:
        settled = self.replace(measured={}).settled()
        shown = "".join(f"{name}={value!r:.2000},\n" for name, value in settled.items())
        return f"Schema(\n{indent(shown, '    ')})"

    @property
    def gridded(self) -> bool:
        """Whether readings are resampled to a regular grid."""
        return self.every not in (None, "none")

    def replace(self, **changes: Any) -> "Schema":
        """Return a copy with the fields named in `changes` set to new values."""
        return replace(self, **changes)

    def settled(self) -> dict[str, Any]:
        """Return the fields that have been set, by name."""
        return {name: v for name, v in vars(self).items() if v != getattr(_DEFAULTS, name)}

    def lasting(self) -> "Schema":
        """Return the part that also applies to later files, without the `provisional` fields."""
        unset = {name: getattr(_DEFAULTS, name) for name in (*self.provisional, "provisional")}
        second = self.second_table and self.second_table.lasting()
        return replace(self, **unset, second_table=second, measured={})

    def as_dict(self) -> dict[str, Any]:
        """Return the fields as plain JSON values."""
        return _with_lists(asdict(self))

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> "Schema":
        """Rebuild a schema from `as_dict`, or from the `reading` of a model saved in format 2."""
        stored = _upgraded(stored) if "roles" in stored else dict(stored)
        if not stored.keys() <= {one.name for one in fields(cls)}:
            raise ValueError("the reading is not one that this version of jetsc made")
        if stored.get("second_table"):
            stored["second_table"] = cls.from_dict(stored["second_table"])
        return cls(**stored)


def zone_named(name: str) -> tzinfo:
    """The zone with a name such as Europe/Berlin, UTC or +02:00."""
    try:
        if name[0] in "+-":
            return datetime.strptime(name, "%z").tzinfo or UTC
        return UTC if name.upper() == "UTC" else ZoneInfo(name)
    except (ValueError, KeyError, OSError):
        raise ValueError(
            f"--timezone must be a name such as Europe/Berlin, UTC or +02:00: {name!r}"
        ) from None


def _columns(value: Any) -> Any:
    """Normalise a choice of columns: "none" becomes (), and a list becomes a tuple."""
    if isinstance(value, str):
        return () if value.lower() == "none" else value
    return tuple(value) if isinstance(value, Iterable) else value


def _words(value: Any) -> tuple[str, ...]:
    parts = value.split(",") if isinstance(value, str) else value
    words = (str(part).strip() for part in (parts if isinstance(parts, Iterable) else [parts]))
    return tuple(filter(None, words))


def _duration_text(value: Any) -> str:
    text = f"{value.total_seconds()}s" if isinstance(value, timedelta) else str(value)
    return text.strip().lower()


_CONVERTERS: dict[str, Any] = {
    **dict.fromkeys((*ROLES, "start", "stop", "duration"), _columns),
    **dict.fromkeys(("sparse", "provisional"), tuple),
    "channels": lambda names: tuple(names.split(",") if isinstance(names, str) else names),
    "skip_rows": int,
    "time_axis": int,
    "rate": float,
    "unlabelled": str,
    "sep": lambda sep: {"tab": "\t", "space": " "}.get(sep, sep),
    "header": lambda header: header in (True, "yes", "True"),
    "missing": _words,
    "every": _duration_text,
    "step": _duration_text,
    "states": lambda states: {name: tuple(map(str.lower, pair)) for name, pair in states.items()},
}
_DEFAULTS = Schema()


def _with_lists(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _with_lists(part) for key, part in value.items()}
    return list(value) if isinstance(value, tuple) else value


def _upgraded(reading: Mapping[str, Any]) -> dict[str, Any]:
    """Convert the `reading` of a model saved in format 2 to a schema's fields."""
    old = dict(reading)
    order = {True: "%d/%m/%Y", False: "%m/%d/%Y", None: None}[old.pop("day_first", None)]
    new = {
        **old.pop("roles"),
        "header": old.pop("headed", True),
        "runs": "file" if old.pop("by_file", False) else None,
        "time_format": old.get("time_format") or order,
    }
    return old | new
