"""Column and channel names: guessing a column's role from its name, and looking names up.

A role is what a column is used for: the series' id, the time, the label, and so on.
"""

import re
from collections.abc import Iterable, Sequence

from jetsc.io.errors import Ambiguous
from jetsc.series.schema import NANOSECONDS, Schema

# These names are weak evidence of a time column, because measurements have them too.
_WEAK_TIME_NAMES = "t ts sec ms minute minutes hour hours day days"
_USUAL_NAMES = {
    "id": "id series case instance instances run trial sequence recording name",
    "counter": "index idx row no nr level0",
    "time": "time times timestamp datetime date step timestep timepoint timepoints timeindex "
    f"timeidx tick cycle frame elapsed seconds ds {_WEAK_TIME_NAMES}",
    "label": "label labels class classes classname classval target category activity outcome",
    "channel": "channel variable dimension dim dimid channelid",
}
_ROLES = {name: role for role, names in _USUAL_NAMES.items() for name in names.split()}
# Plural abbreviations are left out, because a name such as elapsed_mins is usually a channel.
_TIME_SUFFIXES = {*NANOSECONDS, "utc"} - {"secs", "mins", "hrs"}
_BRACKETED_UNIT = re.compile(r"\s*[(\[][^()\[\]]*[)\]]$")  # as in "Time (s)"
_SUBJECT = re.compile(
    r"(subj(ect)?|patient|participant|person|user|machine|unit|device)(n[or]|id)?"
)


def name_key(name: str) -> str:
    """A name without letter case, spaces or punctuation, for loose comparison."""
    return re.sub(r"[\W_]", "", name.casefold())


def name_words(name: str) -> list[str]:
    """The words of a name such as "startTime_ms", in lower case."""
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


def role_of(name: str) -> str | None:
    """The usual role of a column with this name: id, counter, time, label, channel or None."""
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
    """The time unit in a column's name, as in "Time (s)" or "seconds_elapsed", or None."""
    words = [word for word in name_words(name) if word != "elapsed"]
    return words[-1] if words and words[-1] in NANOSECONDS else None


def may_be_measurement(name: str) -> bool:
    """Whether a name for time is also common for a measurement, as in "T (K)"."""
    return name_key(_BRACKETED_UNIT.sub("", name)) in _WEAK_TIME_NAMES.split()


def is_subject(name: str, cells: Iterable[str] = ()) -> bool:
    """Whether a column is named as if it identified subjects or machines.

    A column called `unit` may hold units of measurement instead, so it counts only if its `cells`
    are numbered with one prefix, such as U1, U2 and so on.
    """
    if name_key(name) != "unit":
        return bool(_SUBJECT.fullmatch(name_key(name)))
    stems = {re.sub(r"\d+$", "#", cell) for cell in cells}
    return len(stems) <= 1 and all(stem.endswith("#") for stem in stems)


def is_value(name: str) -> bool:
    """Whether a name is a generic one for measurements, such as "value" or "reading"."""
    return bool(re.fullmatch(r"values?|val|reading|result|state", name_key(name)))


def find_each(wanted: Sequence[str], offered: Sequence[str]) -> list[int]:
    """The index in `offered` of each wanted name, matched exactly or else by `name_key`, or -1."""
    by_name, exact = {name: i for i, name in enumerate(offered)}, set(wanted)
    by_key = {name_key(name): i for i, name in enumerate(offered) if name not in exact}
    return [by_name[n] if n in by_name else by_key.pop(name_key(str(n)), -1) for n in wanted]


def match_channels(offered: Sequence[str], schema: Schema, by_row: bool = False) -> list[int]:
    """The index in `offered` of each of the schema's channels, or -1 for an absent one.

    A source may omit the channels that some training series lacked. A source with one reading a row
    (`by_row`) may omit any channels, if it names no unknown ones. Failing that, equal numbers of
    channels are matched by position if the user listed the columns, or if the one channel is called
    "value". Anything else is a ValueError.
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
    """The single candidate column for an option, or None. Several raise `Ambiguous`."""
    if len(columns) > 1:
        cause = f"columns {listed(columns, names)} could be the {option}"
        raise Ambiguous(option, [names[column] for column in columns], cause)
    return columns[0] if columns else None


def listed(columns: Sequence[int], names: list[str]) -> str:
    """The quoted names of the first few columns, for an error message."""
    shown = [f"{names[column]!r:.40}" for column in columns[:6]]
    return ", ".join(shown + ["..."] * (len(columns) > 6))


def extend_option(
    stated: str | int | Sequence[str | int] | None, *more: str
) -> str | tuple[str, ...]:
    """A list option's value with `more` appended, so that advice keeps what the user gave."""
    before = stated.split(",") if isinstance(stated, str) else stated
    entries = (*map(str, [before] if isinstance(before, int) else before or ()), *more)
    return entries[0] if len(entries) == 1 else entries


def select(
    names: list[str],
    wanted: str | int | Iterable[str | int] | None,
    option: str,
    strict: bool = True,
) -> list[int]:
    """The indices of the columns that an option's value names.

    Args:
        names: The table's column names.
        wanted: One entry or several, in a sequence or separated by commas. An entry is a name, an
            integer index, "first", "last", or an inclusive range FIRST:LAST. "none" selects
            nothing.
        option: The option's name, for error messages.
        strict: Whether an entry that matches no column, or several, is an error.
    """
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
            parts = text.split(":")  # Split at the middle colon, as names such as 08:00 have one.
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

    entries = [wanted] if isinstance(wanted, str) or not isinstance(wanted, Iterable) else wanted
    return list(dict.fromkeys(column for name in entries for column in find(name)))
