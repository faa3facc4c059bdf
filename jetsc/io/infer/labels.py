"""Inferring labels and groups that lie outside the data: in folder names, or in a second table.

A group is the subject or machine that a series came from.
"""

import re

import numpy as np
import pyarrow as pa

from jetsc.io.apply.labels import find_ids, series_ids
from jetsc.io.apply.long import Placement
from jetsc.io.errors import Ambiguous
from jetsc.io.hints import Hints
from jetsc.io.infer.roles import is_group_column, is_like_training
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
from jetsc.io.table import Table, concat_cells
from jetsc.series.arrays import Dataset
from jetsc.series.schema import Schema

_SENSOR = re.compile(
    r"sensor|ch(annel)?|acc(el.*)?|gyr(o.*)?|mag(netometer)?|baro(meter)?|gravity|orientation|gps"
    r"|temp(erature)?|humidity|pressure|flow|voltage|current|power|vibration|speed|light|co"
)


def columns_in(table: Table, hints: Hints, role: str) -> list[int]:
    """The table's columns for a role: those that an option names, or else those from training."""
    if (stated := getattr(hints.stated, role)) is not None:
        return select(table.names, stated, role, strict=False)
    found = find_each(getattr(hints.known, role) or (), table.names)
    return [] if -1 in found else found


def infer_folders(table: Table, files: Table, hints: Hints) -> Schema:
    """The columns of `files` (a row for each file) that give any label or group `table` lacks."""
    label, group = (
        [] if columns_in(table, hints, role) else columns_in(files, hints, role)
        for role in ("label", "group")
    )
    in_table = columns_in(table, hints, "label") or "label" in map(role_of, table.names)
    if hints.second_source is not None or (in_table and hints.stated.label is None):
        label = []
    # By default the label is column 1 of `files`, the folder, if there are several folders.
    elif not (label or hints.recordings or group == [1]) and hints.stated.label is None:
        label = [1] if hints.use_labels and len(files.text(1).words) > 1 else []
        if label and len(files.names) > 2:
            cause = "the files are several folders deep, and any level may hold the labels"
            raise Ambiguous("label", [*files.names[2:6], "none"], cause)
    return Schema(label=files.identify(label), group=files.identify(group))


def refuse_sensors_as_runs(
    files: Table, runs: np.ndarray, placement: Placement, schema: Schema
) -> None:
    """Raise `Ambiguous` if files that were read as separate runs may be the sensors of one run.

    That is so if they share a folder, overlap in time, and are named like sensors; the names of
    runs usually differ only by a number. `runs` (cases,) gives each series' row in `files`.
    """
    if not placement.timeline or schema.id or schema.channel:
        return
    times = placement.timeline.times.values[placement.order]
    first, last = times[placement.starts[:-1]], times[placement.starts[1:] - 1]
    names, folders = (files.text(column).at(runs) for column in (0, 1))
    siblings = np.flatnonzero(folders == folders[0])
    if len(siblings) < 2 or first[siblings].max() > last[siblings].min():
        return
    words = [name_words(re.sub(r"\d", " ", name.rpartition("/")[2])) for name in names[siblings]]
    stems = ["".join(word for word in name_parts if len(word) > 1) for name_parts in words]
    distinct = all(stems) and len(set(stems)) == len(stems)
    lone_value = len(schema.channels) == 1 and is_value(schema.channels[0]) and not schema.label
    named_like_sensors = sum(any(map(_SENSOR.fullmatch, name_parts)) for name_parts in words) > 1
    if (distinct and (lone_value or named_like_sensors)) or (lone_value and named_like_sensors):
        cause = (
            f"the files {listed(siblings.tolist(), names.tolist())} cover the same times. "
            "A run may be a folder, with a file for each sensor, or a file"
        )
        raise Ambiguous("runs", ["folder", "file"], cause)


def second_hints(hints: Hints, table: Table | None = None) -> Hints:
    """The hints for reading the second table, which holds labels or events.

    Without `table`, they are for decoding it. With it, they also include the model's options, if
    the table has the same form as in training.
    """
    stated, known = hints.stated.second_table or Schema(), hints.known.second_table or Schema()
    table_hints = Hints(stated, known, use_labels=hints.use_labels)
    if table is None:
        return table_hints.stating(
            encoding=stated.encoding or known.encoding or hints.stated.encoding
        )
    from_training = (
        known.settled() if is_like_training(table.names, table.has_header, table_hints) else {}
    )
    label, group = (table.identify(columns_in(table, hints, role)) for role in ("label", "group"))
    settled = {"timezone": hints.stated.timezone} | from_training | stated.settled()
    settled["label"] = label or hints.stated.label
    settled["group"] = group or (None if hints.stated.group is None else ())
    return table_hints.stating(**settled | table.dialect.settled())


def without_false_header(table: Table, data: Dataset, hints: Hints) -> Table:
    """A table of labels, with its header turned back into a row if that was really data."""
    one_short = (len(table.rows) + 1, len(table.names)) == (len(data.x), 1)
    repeats = one_short and table.names[0] in table.text(0).words
    is_data = repeats if data.ids is None else table.names[0] in data.ids
    if table.typed or second_hints(hints).stated.header or not (table.has_header and is_data):
        return table
    pairs = zip(table.names, table.columns, strict=True)
    columns = [concat_cells([pa.array([name]), cells]) for name, cells in pairs]
    rows, dialect = np.r_[table.rows[0] - 1, table.rows], table.dialect.replace(header=False)
    return Table(columns, list(map(str, range(len(columns)))), rows, dialect)


def unused_columns(table: Table, stated: Schema, used: list[int]) -> list[int]:
    """The columns that are not in `used`, ignored, or row counters."""
    taken = {*used, *table.find(stated, "ignore")}
    return [
        c for c, name in enumerate(table.names) if c not in taken and role_of(name) != "counter"
    ]


def infer_labels(table: Table, data: Dataset, hints: Hints) -> Schema:
    """The schema of a table of labels with one row a series. `hints` come from `second_hints`."""
    stated = hints.stated
    keys = _id_columns(table, data, stated) if stated.id is None else table.find(stated, "id")
    group, label = table.find(stated, "group"), table.find(stated, "label")
    unused = unused_columns(table, stated, keys + group + label)
    if stated.label is None and hints.use_labels:
        label = [column for column in unused if role_of(table.names[column]) == "label"]
        label = label or [c for c in unused if not is_subject(table.names[c])] or unused
        only_one(label, table.names, "label")
    if stated.group is None and data.groups is None:
        subjects = [c for c in unused if c not in label and is_subject(table.names[c])]
        group = [column for column in subjects if is_group_column(table, column)][:1]
    return stated.replace(
        id=table.identify(keys), label=table.identify(label), group=table.identify(group)
    )


def _id_columns(table: Table, data: Dataset, stated: Schema) -> list[int]:
    """The columns that match the most series ids, or [] if rows are matched by position."""
    ids = series_ids(data)
    if len(table.names) == 1:
        if data.ids is None or (ids == list(map(str, range(len(ids)))) and table.typed):
            return []
        raise ValueError("it needs a column of ids, or a row for each series if they have none")
    same = find_each(data.columns.get("id", ()), table.names)
    if same and -1 not in same:
        return same
    named_like_ids = [c for c, name in enumerate(table.names) if role_of(name) in ("id", "counter")]
    columns = (named_like_ids or [0]) if data.ids is None else range(len(table.names))
    label = stated.label
    label_columns = {*select(table.names, label, "label")}
    columns = [
        c for c in columns if c not in label_columns and role_of(table.names[c]) != "label"
    ] or [0]
    found = {column: find_ids(ids, table.text(column)) for column in columns}
    scores = {c: (np.sum(found[c] >= 0), role_of(table.names[c]) == "id") for c in columns}
    best, *tied = (column for column in columns if scores[column] == max(scores.values()))
    if (found[best] >= 0).all() and (tied := [c for c in tied if any(found[c] != found[best])]):
        cause = f"columns {listed([best, *tied], table.names)} could both hold the series' ids"
        raise Ambiguous("id", [table.names[column] for column in (best, *tied)], cause)
    return [best]
