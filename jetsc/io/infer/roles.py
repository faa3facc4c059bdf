"""Assigning roles to columns from the options, a model's schema and the columns' names.

A role is what a column is used for: the series' id, the time, the label, the samples, and so on.
`hints.stated` holds the user's options, and `hints.known` the schema of the training data.
"""

import re
from typing import Any, NamedTuple

import numpy as np

from jetsc.io.hints import Hints
from jetsc.io.names import (
    find_each,
    is_subject,
    may_be_measurement,
    name_key,
    only_one,
    role_of,
    select,
)
from jetsc.io.parse.cells import Text
from jetsc.io.table import Table
from jetsc.series.schema import KEY_ROLES, ROLES, Schema

# One column may have several of these roles, as when a subject and an activity together form the
# id.
_COMBINABLE_ROLES = {"id", "label", "group"}
_EVENT_FLAGS = re.compile(r"(is)?(anomaly|changepoint|attack|fault|failure|event|annotation)")


class Roles(NamedTuple):
    """The indices of the columns with each role.

    Attributes:
        id: The series' id. This and the next three hold the stated columns, or else every column
            with a usual name for the role.
        time: The time.
        label: The label.
        channel: The name of each row's channel.
        group: The subject or machine.
        counter: Row counters, such as the unnamed column that pandas writes.
        values: The samples: the stated columns, or else all that are left.
    """

    id: list[int]
    time: list[int]
    label: list[int]
    channel: list[int]
    group: list[int]
    counter: list[int]
    values: list[int]


def is_like_training(names: list[str], has_header: bool, hints: Hints) -> bool:
    """Whether a table matches the training table: by its first sample column, or else by width."""
    known = hints.known
    return has_header == known.header and (
        known.mark in names if has_header else len(names) == known.width
    )


def with_training_roles(names: list[str], has_header: bool, hints: Hints) -> Hints:
    """Give each role that no option sets its columns from training, if the table has them."""
    known, like_training = hints.known, is_like_training(names, has_header, hints)
    if not (like_training or (has_header and known.header)):
        return hints
    stated = {role: value for role, value in hints.stated.settled().items() if role in ROLES}
    taken = {c for role in stated for c in select(names, stated[role], role, role != "ignore")}
    from_training: dict[str, Any] = {
        "layout": hints.stated.layout or (known.layout if like_training else None)
    }
    for role in ROLES:
        if role in stated or (wanted := getattr(known, role)) is None:
            continue
        found = [c for c in find_each(wanted, names) if c >= 0]
        found = [c for c in found if c not in taken or role in _COMBINABLE_ROLES >= stated.keys()]
        allows_subset = role == "ignore" or (role == "values" and known.layout == "wide")
        had_no_column = not wanted and (like_training or role == "time")
        if had_no_column or (found and (allows_subset or len(found) == len(wanted))):
            from_training[role] = tuple(names[column] for column in found)
    return hints.stating(**from_training)


def find_roles(names: list[str], hints: Hints) -> Roles:
    """Assign each column a role. A column named like one of a model's channels holds samples."""
    stated = hints.stated
    # `ignore` is not checked here, because it may name a channel instead of a column.
    chosen = {role: select(names, getattr(stated, role), role, role != "ignore") for role in ROLES}
    ignored = set(chosen["ignore"])
    chosen["values"] = [column for column in chosen["values"] if column not in ignored]
    claimed: dict[int, str] = {}
    for role, columns in chosen.items():
        for column in columns:
            other = claimed.setdefault(column, role)
            if other != role and not {other, role} <= _COMBINABLE_ROLES:
                raise ValueError(f"--{other} and --{role} both name column {names[column]!r}")
    channel_keys = set(map(name_key, stated.channels))
    guesses = {
        column: None if name_key(name) in channel_keys else _usual_role(name, hints.recordings)
        for column, name in enumerate(names)
        if column not in claimed
    }
    if "id" not in guesses.values():  # A group column with an id's usual name is then the id too.
        guesses |= {column: "id" for column in chosen["group"] if role_of(names[column]) == "id"}
    # If another column is clearly the time, a name such as T is a measurement.
    times = [column for column, role in guesses.items() if role == "time"]
    if len(times) > 1 or stated.time is not None:
        ambiguous = [column for column in times if may_be_measurement(names[column])]
        keep_t = ambiguous == times and stated.time is None
        guesses |= {column: None for column in ambiguous if not (keep_t and names[column] == "t")}
    for role in ("id", "time", "label", "channel", "counter", "values"):
        if getattr(stated, role, None) is None:
            chosen[role] = [c for c, found in guesses.items() if (found or "values") == role]
    return Roles(*(chosen[field] for field in Roles._fields))


def _usual_role(name: str, recordings: bool) -> str | None:
    # A flag such as "anomaly" counts as a label, since as a channel it would leak the label.
    return "label" if recordings and _EVENT_FLAGS.fullmatch(name_key(name)) else role_of(name)


def time_columns(roles: Roles, names: list[str], hints: Hints) -> list[int]:
    """The time column, or the date and time columns that together give each row's time."""
    if hints.stated.time is None:
        by_name = {name_key(names[column]): column for column in roles.time}
        if len(roles.time) == 2 and by_name.keys() == {"date", "time"}:
            return [by_name["date"], by_name["time"]]
        only_one(roles.time, names, "time")
    return roles.time


def with_subject_group(table: Table, roles: Roles, hints: Hints, series: Text) -> Roles:
    """Use a column such as `subject` as the group, if it is constant within each series."""
    stated = hints.stated
    if stated.group is not None or stated.channels or len(series.words) == 1:
        return roles
    explicit = [] if stated.values is None else roles.values
    taken = {*explicit, *roles.id, *roles.label, *roles.channel}
    taken |= set(select(table.names, stated.ignore, "ignore", strict=False))
    for column in (
        c for c in range(len(table.names)) if c not in taken and is_group_column(table, c)
    ):
        codes, per_case = table.text(column).codes, np.zeros(len(series.words), dtype=np.int64)
        per_case[series.codes] = codes
        if (per_case[series.codes] == codes).all():
            return roles._replace(group=[column], values=[c for c in roles.values if c != column])
    return roles


def is_group_column(table: Table, column: int) -> bool:
    """Whether a column names a subject or machine in every row, and not the same one in all."""
    name = table.names[column]
    words = table.text(column).words if is_subject(name) else ()
    return len(words) > 1 and "" not in words and is_subject(name, words)


def with_roles(table: Table, roles: Roles, stated: Schema) -> Schema:
    """Add `roles` to a schema. Unused columns go in `ignore`, unless they have a role's name."""
    used = {role: getattr(roles, role) for role in (*KEY_ROLES, "values")}
    others = table.identify(sorted(set(range(len(table.names))).difference(*used.values())))
    ignore = [name for name in others if isinstance(name, str) and not role_of(name)]
    return stated.replace(
        **{role: table.identify(columns) for role, columns in used.items()}, ignore=ignore
    )
