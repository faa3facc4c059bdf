"""Which columns are not samples, from the options, a model's schema and the usual names."""

import re
from typing import Any, NamedTuple

import numpy as np

from jetsc.io.hints import Hints
from jetsc.io.names import (
    find_each,
    is_subject,
    may_be_measured,
    name_key,
    only_one,
    role_of,
    select,
)
from jetsc.io.parse.cells import Text
from jetsc.io.table import Table
from jetsc.series.schema import KEY_ROLES, ROLES, Schema

_MAY_SHARE = {"id", "label", "group"}  # A subject and an activity can together name a series.
_MARKS = re.compile(r"(is)?(anomaly|changepoint|attack|fault|failure|event|annotation)")


class Roles(NamedTuple):
    """Positions of columns.

    Attributes:
        id, time, label, channel: those that are stated, or else all with a usual name.
        group: those that are stated.
        counter: row counters, such as the unnamed column that pandas writes.
        values: those that are stated, or else all that are left.
    """

    id: list[int]
    time: list[int]
    label: list[int]
    channel: list[int]
    group: list[int]
    counter: list[int]
    values: list[int]


def is_like_training(names: list[str], headed: bool, hints: Hints) -> bool:
    """Whether a table has the form of the one that the model was trained on."""
    known = hints.known
    return headed == known.header and (known.mark in names if headed else len(names) == known.width)


def recall(names: list[str], headed: bool, hints: Hints) -> Hints:
    """The hints with the roles that these columns had in training, where none is stated."""
    known, alike = hints.known, is_like_training(names, headed, hints)
    if not (alike or (headed and known.header)):
        return hints
    stated = {role: value for role, value in hints.stated.settled().items() if role in ROLES}
    taken = {c for role in stated for c in select(names, stated[role], role, role != "ignore")}
    recalled: dict[str, Any] = {"layout": hints.stated.layout or (known.layout if alike else None)}
    for role in ROLES:
        if role in stated or (wanted := getattr(known, role)) is None:
            continue
        found = [c for c in find_each(wanted, names) if c >= 0]
        found = [c for c in found if c not in taken or role in _MAY_SHARE >= stated.keys()]
        some_will_do = role == "ignore" or (role == "values" and known.layout == "wide")
        is_none = not wanted and (alike or role == "time")
        if is_none or (found and (some_will_do or len(found) == len(wanted))):
            recalled[role] = tuple(names[column] for column in found)
    return hints.stating(**recalled)


def find_roles(names: list[str], hints: Hints) -> Roles:
    """Sort the columns by role. Columns called one of the model's channels are samples."""
    stated = hints.stated
    # What is to be ignored may be a channel that rows name, and not a column.
    chosen = {role: select(names, getattr(stated, role), role, role != "ignore") for role in ROLES}
    ignored = set(chosen["ignore"])
    chosen["values"] = [column for column in chosen["values"] if column not in ignored]
    claimed: dict[int, str] = {}
    for role, columns in chosen.items():
        for column in columns:
            other = claimed.setdefault(column, role)
            if other != role and not {other, role} <= _MAY_SHARE:
                raise ValueError(f"--{other} and --{role} both name column {names[column]!r}")
    channel_keys = set(map(name_key, stated.channels))
    usual = {
        column: None if name_key(name) in channel_keys else _usual_role(name, hints.recordings)
        for column, name in enumerate(names)
        if column not in claimed
    }
    if "id" not in usual.values():  # A group can be a series too.
        usual |= {column: "id" for column in chosen["group"] if role_of(names[column]) == "id"}
    # Beside a column that is plainly the time, T is a measurement.
    clocks = [column for column, role in usual.items() if role == "time"]
    if len(clocks) > 1 or stated.time is not None:
        weak = [column for column in clocks if may_be_measured(names[column])]
        has_t = weak == clocks and stated.time is None
        usual |= {column: None for column in weak if not (has_t and names[column] == "t")}
    for role in ("id", "time", "label", "channel", "counter", "values"):
        if getattr(stated, role, None) is None:
            chosen[role] = [c for c, found in usual.items() if (found or "values") == role]
    return Roles(*(chosen[field] for field in Roles._fields))


def _usual_role(name: str, recordings: bool) -> str | None:
    # As a recording's channel, a mark such as "anomaly" would give the label away.
    return "label" if recordings and _MARKS.fullmatch(name_key(name)) else role_of(name)


def time_columns(roles: Roles, names: list[str], hints: Hints) -> list[int]:
    """The columns whose cells, joined by spaces, spell a row's time."""
    if hints.stated.time is None:
        by_name = {name_key(names[column]): column for column in roles.time}
        if len(roles.time) == 2 and by_name.keys() == {"date", "time"}:
            return [by_name["date"], by_name["time"]]
        only_one(roles.time, names, "time")
    return roles.time


def with_subject(table: Table, roles: Roles, hints: Hints, series: Text) -> Roles:
    """Take a column such as `subject` for the group, if it has one of several for each series."""
    stated = hints.stated
    if stated.group is not None or stated.channels or len(series.words) == 1:
        return roles
    vouched = [] if stated.values is None else roles.values
    taken = {*vouched, *roles.id, *roles.label, *roles.channel}
    taken |= set(select(table.names, stated.ignore, "ignore", strict=False))
    for column in (c for c in range(len(table.names)) if c not in taken and names_groups(table, c)):
        codes, own = table.text(column).codes, np.zeros(len(series.words), dtype=np.int64)
        own[series.codes] = codes
        if (own[series.codes] == codes).all():
            return roles._replace(group=[column], values=[c for c in roles.values if c != column])
    return roles


def names_groups(table: Table, column: int) -> bool:
    """Whether a column has a subject or machine in each row, and not the same in all."""
    name = table.names[column]
    words = table.text(column).words if is_subject(name) else ()
    return len(words) > 1 and "" not in words and is_subject(name, words)


def with_roles(table: Table, roles: Roles, stated: Schema) -> Schema:
    """The stated schema with these roles. It ignores the other columns that have unusual names."""
    used = {role: getattr(roles, role) for role in (*KEY_ROLES, "values")}
    others = table.refer(sorted(set(range(len(table.names))).difference(*used.values())))
    ignore = [name for name in others if isinstance(name, str) and not role_of(name)]
    return stated.replace(**{role: table.refer(own) for role, own in used.items()}, ignore=ignore)
