"""Where labels and groups are when they lie beside the series: in folders, or a second table."""

import re

import numpy as np
import pyarrow as pa

from jetsc.io.apply.labels import find_ids, series_ids
from jetsc.io.apply.long import Placed
from jetsc.io.errors import Ambiguous
from jetsc.io.hints import Hints
from jetsc.io.infer.roles import is_like_training, names_groups
from jetsc.io.names import (
    find_each,
    is_subject,
    is_value,
    listed,
    name_words,
    only_one,
    role_of,
    select,
)
from jetsc.io.table import Table, chained
from jetsc.series.arrays import Dataset
from jetsc.series.schema import Schema

_SENSOR = re.compile(
    r"sensor|ch(annel)?|acc(el.*)?|gyr(o.*)?|mag(netometer)?|baro(meter)?|gravity|orientation|gps"
    r"|temp(erature)?|humidity|pressure|flow|voltage|current|power|vibration|speed|light|co"
)


def columns_in(table: Table, hints: Hints, role: str) -> list[int]:
    """The columns that an option names, or that it named in training, if this table has them."""
    if (stated := getattr(hints.stated, role)) is not None:
        return select(table.names, stated, role, strict=False)
    found = find_each(getattr(hints.known, role) or (), table.names)
    return [] if -1 in found else found


def infer_folders(table: Table, files: Table, hints: Hints) -> Schema:
    """The columns of `files` that give the label and the group, where the table has none."""
    label, group = (
        [] if columns_in(table, hints, role) else columns_in(files, hints, role)
        for role in ("label", "group")
    )
    in_table = columns_in(table, hints, "label") or "label" in map(role_of, table.names)
    if hints.second is not None or (in_table and hints.stated.label is None):
        label = []
    elif not (label or hints.recordings or group == [1]) and hints.stated.label is None:
        label = [1] if hints.use_labels and len(files.text(1).words) > 1 else []
        if label and len(files.names) > 2:
            cause = "the files are several folders deep, and any level may hold the labels"
            raise Ambiguous("label", [*files.names[2:6], "none"], cause)
    return Schema(label=files.refer(label), group=files.refer(group))


def refuse_sensors_as_runs(files: Table, runs: np.ndarray, placed: Placed, schema: Schema) -> None:
    """Ask about files in one folder that cover the same time, and are named as sensors may be.

    `runs` (cases,) are the series' rows of `files`. Runs' names usually differ by a number.
    """
    if not placed.line or schema.id or schema.channel:
        return
    times = placed.line.times.values[placed.order]
    first, last = times[placed.starts[:-1]], times[placed.starts[1:] - 1]
    names, folders = (files.text(column).at(runs) for column in (0, 1))
    own = np.flatnonzero(folders == folders[0])
    if len(own) < 2 or first[own].max() > last[own].min():
        return
    words = [name_words(re.sub(r"\d", " ", name.rpartition("/")[2])) for name in names[own]]
    stems = ["".join(word for word in each if len(word) > 1) for each in words]
    distinct = all(stems) and len(set(stems)) == len(stems)
    lone_value = len(schema.channels) == 1 and is_value(schema.channels[0]) and not schema.label
    usual = sum(any(map(_SENSOR.fullmatch, each)) for each in words) > 1
    if (distinct and (lone_value or usual)) or (lone_value and usual):
        cause = (
            f"the files {listed(own.tolist(), names.tolist())} cover the same times. A run may be "
            "a folder, with a file for each sensor, or a file"
        )
        raise Ambiguous("runs", ["folder", "file"], cause)


def second_hints(hints: Hints, table: Table | None = None) -> Hints:
    """The hints of the second table. Once it is decoded, a model's options count if they suit."""
    stated, known = hints.stated.second_table or Schema(), hints.known.second_table or Schema()
    own = Hints(stated, known, use_labels=hints.use_labels)
    if table is None:
        return own.stating(encoding=stated.encoding or known.encoding or hints.stated.encoding)
    recalled = known.settled() if is_like_training(table.names, table.headed, own) else {}
    label, group = (table.refer(columns_in(table, hints, role)) for role in ("label", "group"))
    settled = {"timezone": hints.stated.timezone} | recalled | stated.settled()
    settled["label"] = label or hints.stated.label
    settled["group"] = group or (None if hints.stated.group is None else ())
    return own.stating(**settled | table.dialect.settled())


def without_false_header(table: Table, data: Dataset, hints: Hints) -> Table:
    """A table of labels, with its first row as data if that only looked like a header."""
    one_short = (len(table.rows) + 1, len(table.names)) == (len(data.x), 1)
    repeats = one_short and table.names[0] in table.text(0).words
    is_data = repeats if data.ids is None else table.names[0] in data.ids
    if table.typed or second_hints(hints).stated.header or not (table.headed and is_data):
        return table
    pairs = zip(table.names, table.columns, strict=True)
    columns = [chained([pa.array([name]), cells]) for name, cells in pairs]
    rows, dialect = np.r_[table.rows[0] - 1, table.rows], table.dialect.replace(header=False)
    return Table(columns, list(map(str, range(len(columns)))), rows, dialect)


def free_columns(table: Table, stated: Schema, used: list[int]) -> list[int]:
    """The columns that are not used or ignored, and do not count rows."""
    unfree = {*used, *table.find(stated, "ignore")}
    return [
        c for c, name in enumerate(table.names) if c not in unfree and role_of(name) != "counter"
    ]


def infer_labels(table: Table, data: Dataset, hints: Hints) -> Schema:
    """The schema of a table with a row for each series. `hints` are its own."""
    stated = hints.stated
    keys = _keys(table, data, stated) if stated.id is None else table.find(stated, "id")
    group, label = table.find(stated, "group"), table.find(stated, "label")
    free = free_columns(table, stated, keys + group + label)
    if stated.label is None and hints.use_labels:
        label = [column for column in free if role_of(table.names[column]) == "label"]
        label = label or [c for c in free if not is_subject(table.names[c])] or free
        only_one(label, table.names, "label")
    if stated.group is None and data.groups is None:
        subjects = [c for c in free if c not in label and is_subject(table.names[c])]
        group = [column for column in subjects if names_groups(table, column)][:1]
    return stated.replace(id=table.refer(keys), label=table.refer(label), group=table.refer(group))


def _keys(table: Table, data: Dataset, stated: Schema) -> list[int]:
    """The columns that hold the most of the series' ids; none if the rows go by position."""
    ids = series_ids(data)
    if len(table.names) == 1:
        if data.ids is None or (ids == list(map(str, range(len(ids)))) and table.typed):
            return []
        raise ValueError("it needs a column of ids, or a row for each series if they have none")
    same = find_each(data.columns.get("id", ()), table.names)
    if same and -1 not in same:
        return same
    usual = [c for c, name in enumerate(table.names) if role_of(name) in ("id", "counter")]
    columns, label = (usual or [0]) if data.ids is None else range(len(table.names)), stated.label
    others = {*select(table.names, label, "label")}
    columns = [c for c in columns if c not in others and role_of(table.names[c]) != "label"] or [0]
    found = {column: find_ids(ids, table.text(column)) for column in columns}
    merits = {c: (np.sum(found[c] >= 0), role_of(table.names[c]) == "id") for c in columns}
    best, *rivals = (column for column in columns if merits[column] == max(merits.values()))
    if (found[best] >= 0).all() and (rivals := [c for c in rivals if any(found[c] != found[best])]):
        cause = f"columns {listed([best, *rivals], table.names)} could both hold the series' ids"
        raise Ambiguous("id", [table.names[column] for column in (best, *rivals)], cause)
    return [best]
