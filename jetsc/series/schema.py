"""The Schema: all that is needed to read a source with no guess. Cheap to import."""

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
KEY_ROLES = ("id", "time", "label", "group", "channel")
ROLES = (*KEY_ROLES, "values", "ignore")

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
    """How a source is read. None leaves a field open, to be inferred.

    The fields down to `duration` are the options of `read_series`, and take the same values. An
    inferred schema gives columns as tuples of names, with () for none.

    Attributes:
        by, start, stop, duration: those of a table of events.
        second_table: the schema of the table of labels or events.
        states: for a channel of words, the word for 0 and the word for 1.
        units: for a channel whose cells end in a unit, that unit.
        step: the time between samples, where they are evenly spaced without a grid.
        channels: the channels' names; `sparse` are those that some series lack.
        width, mark: the number of columns and the name of the first with samples, by which a later
            file is known to have the same form.
        provisional: the fields that hold for this source only, and that a model does not keep.
        measured: the step and the channels as the reader found them, by which an edit is known.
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
        """Whether readings go on a grid."""
        return self.every not in (None, "none")

    def replace(self, **changes: Any) -> "Schema":
        """A copy with some fields changed."""
        return replace(self, **changes)

    def settled(self) -> dict[str, Any]:
        """The fields that are not open."""
        return {name: value for name, value in vars(self).items() if value != getattr(_OPEN, name)}

    def lasting(self) -> "Schema":
        """What holds for later files too."""
        opened = {name: getattr(_OPEN, name) for name in (*self.provisional, "provisional")}
        second = self.second_table and self.second_table.lasting()
        return replace(self, **opened, second_table=second, measured={})

    def as_dict(self) -> dict[str, Any]:
        """The schema as plain JSON."""
        return _with_lists(asdict(self))

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> "Schema":
        """The inverse of `as_dict`. It also takes the `reading` of model format 2."""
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
    if isinstance(value, str):
        return () if value.lower() == "none" else value
    return tuple(value) if isinstance(value, Iterable) else value


def _words(value: Any) -> tuple[str, ...]:
    parts = value.split(",") if isinstance(value, str) else value
    words = (str(part).strip() for part in (parts if isinstance(parts, Iterable) else [parts]))
    return tuple(filter(None, words))


def _span(value: Any) -> str:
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
    "every": _span,
    "step": _span,
    "states": lambda states: {name: tuple(map(str.lower, pair)) for name, pair in states.items()},
}
_OPEN = Schema()


def _with_lists(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _with_lists(part) for key, part in value.items()}
    return list(value) if isinstance(value, tuple) else value


def _upgraded(reading: Mapping[str, Any]) -> dict[str, Any]:
    """A schema's fields from the `reading` of model format 2."""
    old = dict(reading)
    order = {True: "%d/%m/%Y", False: "%m/%d/%Y", None: None}[old.pop("day_first", None)]
    new = {
        **old.pop("roles"),
        "header": old.pop("headed", True),
        "runs": "file" if old.pop("by_file", False) else None,
        "time_format": old.get("time_format") or order,
    }
    return old | new
