"""Columns' and channels' names: what they usually mean, and which ones an option picks."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

from jetsc.io.errors import Ambiguous
from jetsc.series.schema import NANOSECONDS, Schema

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
_TIME_SUFFIXES = {*NANOSECONDS, "utc"} - {"secs", "mins", "hrs"}  # elapsed_mins is a channel.
_BRACKETED_UNIT = re.compile(r"\s*[(\[][^()\[\]]*[)\]]$")  # as in "Time (s)"
_SUBJECT = re.compile(
    r"(subj(ect)?|patient|participant|person|user|machine|unit|device)(n[or]|id)?"
)


def name_key(name: str) -> str:
    """A name without letter case, spaces or punctuation."""
    return re.sub(r"[\W_]", "", name.casefold())


def name_words(name: str) -> list[str]:
    """The words of a name such as "startTime_ms", in lower case."""
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


def role_of(name: str) -> str | None:
    """The role that a column of this name usually has."""
    if not name or re.fullmatch(r"Unnamed: \d+(\.\d+)?", name):
        return "counter"
    words = name_words(_BRACKETED_UNIT.sub("", name))
    key = "".join(words)
    if key in _ROLES or not words:
        return _ROLES.get(key)
    if words[-1] in ("id", "label", "class"):
        return _ROLES[words[-1]]
    if key.endswith("id") and _ROLES.get(key[:-2]) == "id":
        return "id"
    suffixed = words[-1] in _TIME_SUFFIXES
    return "time" if suffixed and _ROLES.get("".join(words[:-1])) == "time" else None


def named_unit(name: str) -> str | None:
    """The unit of time in a column's name, as "Time (s)" and "seconds_elapsed" have."""
    words = [word for word in name_words(name) if word != "elapsed"]
    return words[-1] if words and words[-1] in NANOSECONDS else None


def may_be_measured(name: str) -> bool:
    """Whether a name for the time is also a common one for a measurement, as "T (K)" is."""
    return name_key(_BRACKETED_UNIT.sub("", name)) in _WEAK_TIMES.split()


def is_subject(name: str, cells: Iterable[str] = ()) -> bool:
    """Whether a name is a usual one for a column of subjects or machines.

    A `unit` may be one of measurement, so its `cells` must be numbered alike: U1, U2 and so on.
    """
    if name_key(name) != "unit":
        return bool(_SUBJECT.fullmatch(name_key(name)))
    stems = {re.sub(r"\d+$", "#", cell) for cell in cells}
    return len(stems) <= 1 and all(stem.endswith("#") for stem in stems)


def is_value(name: str) -> bool:
    """Whether a name says only that its column holds readings, and not of what."""
    return bool(re.fullmatch(r"values?|val|reading|result|state", name_key(name)))


def find_each(wanted: Sequence[str], offered: Sequence[str]) -> list[int]:
    """Where each wanted name is, spelled exactly or else loosely; -1 where it is not."""
    exactly, claimed = {name: i for i, name in enumerate(offered)}, set(wanted)
    loosely = {name_key(name): i for i, name in enumerate(offered) if name not in claimed}
    return [exactly[n] if n in exactly else loosely.pop(name_key(str(n)), -1) for n in wanted]


def match_channels(offered: Sequence[str], schema: Schema, by_row: bool = False) -> list[int]:
    """Which offered channel is each of the schema's; -1 for one that a source may lack.

    It may lack those that some training series lacked. With one reading a row it may lack any, if
    it names no unknown ones.
    """
    wanted = schema.channels
    order = find_each(wanted, offered)
    absent = {name for name, found in zip(wanted, order, strict=True) if found < 0}
    all_known = len(wanted) - len(absent) == len(offered)
    if len(absent) < len(wanted) and (absent <= {*schema.sparse} or (by_row and all_known)):
        return order
    generic = len(wanted) == 1 and "value" in map(name_key, (*wanted, *offered))
    if len(offered) == len(wanted) and (generic or (schema.values is not None and not by_row)):
        return list(range(len(wanted)))
    fix = "rename them" if by_row else "list the columns for those, in that order, with --values"
    raise ValueError(
        f"the channels are {', '.join(offered):.200}, but the model takes "
        f"{', '.join(wanted):.200}: {fix}"
    )


def only_one(columns: list[int], names: list[str], option: str) -> int | None:
    """The one column with a role, or None. It is for the user to choose among several."""
    if len(columns) > 1:
        cause = f"columns {listed(columns, names)} could be the {option}"
        raise Ambiguous(option, [names[column] for column in columns], cause)
    return columns[0] if columns else None


def listed(columns: Sequence[int], names: list[str]) -> str:
    """A few columns' names, for a message."""
    shown = [f"{names[column]!r:.40}" for column in columns[:6]]
    return ", ".join(shown + ["..."] * (len(columns) > 6))


def extended(stated: Any, *more: str) -> Any:
    """An option's list with more entries, so that advice keeps what the user has given."""
    before = stated.split(",") if isinstance(stated, str) else stated
    entries = (*map(str, [before] if isinstance(before, int) else before or ()), *more)
    return entries[0] if len(entries) == 1 else entries


def select(names: list[str], wanted: Any, option: str, strict: bool = True) -> list[int]:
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
