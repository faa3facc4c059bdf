"""Which columns of a table are not samples, from their usual names or the user's options."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from jetsc.io.options import Columns, ReadOptions

_WEAK_TIMES = "t ts sec ms minute minutes hour hours day days"  # Measurements are called these too.
_USUAL_NAMES = {
    "id": "id series case instance instances run trial sequence recording name",
    "counter": "index idx row no nr level0",
    "time": "time times timestamp datetime date step timestep timepoint timepoints timeindex "
    f"timeidx tick cycle frame elapsed seconds ds {_WEAK_TIMES}",
    "label": "label labels class classes classname classval target category activity outcome",
    "channel": "channel variable dimension dim dimid channelid",
}
_ROLES = {name: role for role, names in _USUAL_NAMES.items() for name in names.split()}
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
_TIME_SUFFIXES = {*NANOSECONDS, "utc"} - {"secs", "mins", "hrs"}  # elapsed_mins is a channel.
KEY_ROLES = ("id", "time", "label", "group", "channel")
_ROLE_OPTIONS = (*KEY_ROLES, "values", "ignore")
_MAY_SHARE = {"id", "label", "group"}  # A subject and an activity can together name a series.
_MARKS = re.compile(r"(is)?(anomaly|changepoint|attack|fault|failure|event|annotation)")
_BRACKETED_UNIT = re.compile(r"\s*[(\[][^()\[\]]*[)\]]$")  # as in "Time (s)"


class Roles(NamedTuple):
    """Positions of columns.

    Attributes:
        id, time, label, channel: those that the options name, or else all with a usual name.
        group: those that the options name.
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
    words = _words(_BRACKETED_UNIT.sub("", name))
    key = "".join(words)
    if key in _ROLES or not words:
        return _ROLES.get(key)
    if words[-1] in ("id", "label", "class"):
        return _ROLES[words[-1]]
    if key.endswith("id") and _ROLES.get(key[:-2]) == "id":
        return "id"
    suffixed = words[-1] in _TIME_SUFFIXES
    return "time" if suffixed and _ROLES.get("".join(words[:-1])) == "time" else None


def time_unit(name: str) -> int | None:
    """The nanoseconds in the unit that a time column's name ends with, as "Time (s)" does."""
    return NANOSECONDS.get("".join(_words(name)[-1:]))


def may_be_measured(name: str) -> bool:
    """Whether a name for the time is also a common one for a measurement, as "T (K)" is."""
    return name_key(_BRACKETED_UNIT.sub("", name)) in _WEAK_TIMES.split()


def is_like_training(names: list[str], headed: bool, options: ReadOptions) -> bool:
    """Whether a table has the form of the one that the model was trained on."""
    known = options.known
    return headed == known.headed and (known.mark in names if headed else len(names) == known.width)


def remember(
    shown: Mapping[str, Sequence[str]], options: ReadOptions, wide: bool
) -> dict[str, Any]:
    """`Reading.roles`, from what the columns became."""
    roles = {role: list(shown.get(role, ())) for role in KEY_ROLES}
    # A later file may hold more samples than this one, and channels go by their own names.
    if options.values is not None if wide else roles["channel"]:
        roles["values"] = list(shown.get("samples", ()))
    used = {name for role, names in shown.items() if role != "left out" for name in names}
    roles["ignore"] = [n for n in shown.get("left out", ()) if n not in used and not role_of(n)]
    return {
        role: names for role, names in roles.items() if names or getattr(options, role) == "none"
    }


def recall(names: list[str], headed: bool, options: ReadOptions) -> ReadOptions:
    """Options with the roles that these columns had in training, where none is stated."""
    known, alike = options.known, is_like_training(names, headed, options)
    if not (alike or (headed and known.headed)):
        return options
    stated = {o: getattr(options, o) for o in _ROLE_OPTIONS if getattr(options, o) is not None}
    taken = {c for o in stated.keys() - {"ignore"} for c in select(names, stated[o], o)}
    taken |= set(select(names, options.ignore, "ignore", strict=False))
    recalled: dict[str, Any] = {"layout": options.layout or (known.layout if alike else None)}
    for option, wanted in known.roles.items():
        found = [c for c in find_each(wanted, names) if c >= 0]
        found = [c for c in found if c not in taken or option in _MAY_SHARE >= stated.keys()]
        some_will_do = option == "ignore" or (option == "values" and known.layout == "wide")
        if option in stated or not (some_will_do or len(found) == len(wanted)):
            continue
        if found or (not wanted and (alike or option == "time")):
            recalled[option] = [names[column] for column in found] or "none"
    return replace(options, **recalled)


def find_roles(names: list[str], options: ReadOptions) -> Roles:
    """Sort the columns by role. Columns called one of the model's channels are samples."""
    # What is to be ignored may be a channel that rows name, and not a column.
    chosen = {o: select(names, getattr(options, o), o, o != "ignore") for o in _ROLE_OPTIONS}
    claimed: dict[int, str] = {}
    for option, columns in chosen.items():
        for column in columns:
            other = claimed.setdefault(column, option)
            if other != option and not {other, option} <= _MAY_SHARE:
                raise ValueError(f"--{other} and --{option} both name column {names[column]!r}")
    channel_keys = set(map(name_key, options.channel_names))
    usual = {
        column: None if name_key(name) in channel_keys else role_of(name)
        for column, name in enumerate(names)
        if column not in claimed
    }
    if options.recordings:  # As channels, these would give the label away.
        marks = (c for c in usual if _MARKS.fullmatch(name_key(names[c])))
        usual |= {c: "label" for c in marks if name_key(names[c]) not in channel_keys}
    if "id" not in usual.values():  # A group can be a series too.
        usual |= {column: "id" for column in chosen["group"] if role_of(names[column]) == "id"}
    # Beside a column that is plainly the time, T is a measurement.
    clocks = [column for column, role in usual.items() if role == "time"]
    if len(clocks) > 1 or options.time is not None:
        weak = [column for column in clocks if may_be_measured(names[column])]
        has_t = weak == clocks and options.time is None
        usual |= {column: None for column in weak if not (has_t and names[column] == "t")}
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


def find_each(wanted: Sequence[str], offered: Sequence[str]) -> list[int]:
    """Where each wanted name is, spelled exactly or else loosely; -1 where it is not."""
    exactly, claimed = {name: i for i, name in enumerate(offered)}, set(wanted)
    loosely = {name_key(name): i for i, name in enumerate(offered) if name not in claimed}
    return [exactly[n] if n in exactly else loosely.pop(name_key(n), -1) for n in wanted]


def match_channels(offered: Sequence[str], options: ReadOptions, by_row: bool = False) -> list[int]:
    """Which offered channel is each of the model's; -1 for one that a source may lack.

    It may lack those that some training series lacked, and any if it has a channel a row and
    brings no new names.
    """
    wanted = options.channel_names
    order = find_each(wanted, offered)
    absent = {name for name, found in zip(wanted, order, strict=True) if found < 0}
    all_known = len(wanted) - len(absent) == len(offered)
    if len(absent) < len(wanted) and (absent <= {*options.known.sparse} or (by_row and all_known)):
        return order
    generic = len(wanted) == 1 and "value" in map(name_key, (*wanted, *offered))
    if len(offered) == len(wanted) and (generic or (options.values is not None and not by_row)):
        return list(range(len(wanted)))
    fix = "rename them" if by_row else "list the columns for those, in that order, with --values"
    raise ValueError(
        f"the channels are {', '.join(offered):.200}, but the model takes "
        f"{', '.join(wanted):.200}: {fix}"
    )


def only_one(columns: list[int], names: list[str], option: str) -> int | None:
    """The one column with a role, or None; it is for the user to choose among several."""
    if len(columns) > 1:
        raise ValueError(f"columns {listed(columns, names)} could be the {option}: give --{option}")
    return columns[0] if columns else None


def listed(columns: Sequence[int], names: list[str]) -> str:
    """A few columns' names, for a message."""
    shown = [f"{names[column]!r:.40}" for column in columns[:6]]
    return ", ".join(shown + ["..."] * (len(columns) > 6))


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


def select(names: list[str], wanted: Columns, option: str, strict: bool = True) -> list[int]:
    """The columns that an option names. Unless `strict`, a name that none has is passed over."""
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
            parts = text.split(":")  # Names such as 08:00 have colons of their own.
            first, last = ":".join(parts[: len(parts) // 2]), ":".join(parts[len(parts) // 2 :])
            start, stop = [*find(first or "first"), -1][0], [*find(last or "last"), -1][0]
            if min(start, stop) < 0:
                return []
            return list(range(start, stop + 1) if start <= stop else range(start, stop - 1, -1))
        if not found and not isinstance(name, str):
            found = [name % len(names)] if -len(names) <= name < len(names) else []
        elif not found and not text.startswith("-"):
            found = [i for i, other in enumerate(names) if name_key(other) == name_key(text)]
        if strict and len(found or ()) != 1:
            raise ValueError(
                f"--{option}: {'several columns are' if found else 'no column is'} called "
                f"{text!r}; the columns are {listed(range(len(names)), names)}"
            )
        return found or []

    each = [wanted] if isinstance(wanted, str) or not isinstance(wanted, Iterable) else wanted
    return list(dict.fromkeys(column for name in each for column in find(name)))
