"""Which columns of a table are not samples, from their usual names or the user's options."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from jetsc.io.options import Columns, ReadOptions

_USUAL_NAMES = {
    "id": "id series case instance instances run trial sequence recording name",
    "counter": "index idx row no nr level0",
    "time": "time times timestamp datetime date step timestep timepoint timepoints timeindex "
    "timeidx tick cycle frame elapsed seconds ds ts t",
    "label": "label labels class classes classname classval target category activity outcome",
    "channel": "channel variable dimension dim dimid channelid",
}
_ROLES = {name: role for role, names in _USUAL_NAMES.items() for name in names.split()}
_UNITS = ("s", "sec", "seconds", "ms", "us", "ns", "min", "h", "utc")
_BRACKETED_UNIT = re.compile(r"\s*[(\[][^()\[\]]*[)\]]$")  # as in "Time (s)"


class Roles(NamedTuple):
    """Positions of columns.

    Attributes:
        id, time, label, channel: those that the options name, or else all with a usual name.
        counter: row counters, such as the unnamed column that pandas writes.
        values: those that the options name, or else all that are left.
    """

    id: list[int]
    time: list[int]
    label: list[int]
    channel: list[int]
    group: list[int]
    counter: list[int]
    values: list[int]


def name_key(name: str) -> str:
    """A name without letter case, spaces or punctuation."""
    return re.sub(r"[\W_]", "", name.casefold())


def role_of(name: str) -> str | None:
    """The role that a column of this name usually has."""
    if not name or re.fullmatch(r"Unnamed: \d+(\.\d+)?", name):
        return "counter"
    name = _BRACKETED_UNIT.sub("", name)
    words = re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())
    key = "".join(words)
    if key in _ROLES or not words:
        return _ROLES.get(key)
    if words[-1] in ("id", "label", "class"):
        return _ROLES[words[-1]]
    if key.endswith("id") and _ROLES.get(key[:-2]) == "id":
        return "id"
    return "time" if words[-1] in _UNITS and _ROLES.get("".join(words[:-1])) == "time" else None


def may_be_temperature(name: str) -> bool:
    """Whether a name for the time is also a common one for a temperature, as "T (K)" is."""
    return name_key(_BRACKETED_UNIT.sub("", name)) in ("t", "ts")


def find_roles(names: list[str], options: ReadOptions, channel_names: Sequence[str] = ()) -> Roles:
    """Sort the columns by role. Columns called one of `channel_names` are samples."""
    chosen = {
        option: _select(names, getattr(options, option), option)
        for option in ("id", "time", "label", "channel", "values", "ignore")
    }
    chosen["group"] = _select(names, options.group, "group")
    claimed: dict[int, str] = {}
    for option, columns in chosen.items():
        for column in columns:
            if (other := claimed.setdefault(column, option)) != option and option != "group":
                raise ValueError(f"--{other} and --{option} both name column {names[column]!r}")
    channel_keys = set(map(name_key, channel_names))
    usual = {
        column: None if name_key(name) in channel_keys else role_of(name)
        for column, name in enumerate(names)
        if column not in claimed
    }
    # Beside a column that is plainly the time, T is a measurement.
    clocks = [column for column, role in usual.items() if role == "time"]
    if len(clocks) > 1 or options.time is not None:
        usual |= {column: None for column in clocks if may_be_temperature(names[column])}
    for role in ("id", "time", "label", "channel", "counter", None):
        option = role or "values"
        if getattr(options, option, None) is None:
            chosen[option] = [column for column, found in usual.items() if found == role]
    return Roles(*(chosen[field] for field in Roles._fields))


def time_columns(roles: Roles, names: list[str], options: ReadOptions) -> list[int]:
    """The columns whose cells, joined by spaces, spell a row's time."""
    if options.time is None:
        by_name = {name_key(names[column]): column for column in roles.time}
        if len(roles.time) == 2 and by_name.keys() == {"date", "time"}:
            return [by_name["date"], by_name["time"]]
        only_one(roles.time, names, "time")
    return roles.time


def find_named(wanted: Sequence[str], offered: Sequence[str]) -> list[int] | None:
    """Where each wanted name is, spelled exactly or else loosely; None unless all are there."""
    exactly = {name: i for i, name in enumerate(offered)}
    loosely = {name_key(name): i for i, name in enumerate(offered)}
    order = [exactly.get(name, loosely.get(name_key(name), -1)) for name in wanted]
    return order if -1 not in order and len(set(order)) == len(order) else None


def only_one(columns: list[int], names: list[str], option: str) -> int | None:
    """The one column with a role, or None; it is for the user to choose among several."""
    if len(columns) > 1:
        raise ValueError(f"columns {listed(columns, names)} could be the {option}: give --{option}")
    return columns[0] if columns else None


def listed(columns: Sequence[int], names: list[str]) -> str:
    """A few columns' names, for a message."""
    shown = [f"{names[column]!r:.40}" for column in columns[:6]]
    return ", ".join(shown + ["..."] * (len(columns) > 6))


def _select(names: list[str], wanted: Columns, option: str) -> list[int]:
    if wanted is None:
        return []
    positions: dict[str, list[int]] = {}
    for column, name in enumerate(names):
        positions.setdefault(name, []).append(column)
    if isinstance(wanted, str) and wanted not in positions:
        wanted = [] if wanted.lower() == "none" else wanted.split(",")

    def find(name: str | int) -> list[int]:
        text = str(name).strip()
        found = positions.get(text) or {"first": [0], "last": [len(names) - 1]}.get(text.lower())
        if not found and ":" in text:
            first, _, last = text.partition(":")
            start, stop = find(first or "first")[0], find(last or "last")[0]
            return list(range(start, stop + 1) if start <= stop else range(start, stop - 1, -1))
        if not found and isinstance(name, int):
            found = [name % len(names)] if -len(names) <= name < len(names) else []
        elif not found and not text.startswith("-"):
            found = [i for i, other in enumerate(names) if name_key(other) == name_key(text)]
        if not found or len(found) > 1:
            raise ValueError(
                f"--{option}: {'several columns are' if found else 'no column is'} called "
                f"{text!r}; the columns are {listed(range(len(names)), names)}"
            )
        return found

    parts = [wanted] if isinstance(wanted, str | int) else wanted
    return list(dict.fromkeys(column for part in parts for column in find(part)))
