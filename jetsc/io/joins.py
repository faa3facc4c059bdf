"""Labels and groups from beside the series: a second table joined by id, or the folders."""

from dataclasses import replace
from pathlib import PurePath
from typing import Any

import numpy as np
import pandas as pd

from jetsc.io.cells import Text, parse_number
from jetsc.io.columns import find_each, listed, only_one, role_of, select
from jetsc.io.formats import parse
from jetsc.io.options import ReadOptions
from jetsc.io.runs import run_name
from jetsc.io.table import Table, per_series
from jetsc.series.arrays import Dataset


def columns_in(table: Table, options: ReadOptions, option: str) -> list[int]:
    """The columns that an option names, or that it named in training, if this table has them."""
    if (stated := getattr(options, option)) is not None:
        return select(table.names, stated, option, strict=False)
    found = find_each(options.known.roles.get(option, []), table.names)
    return [] if -1 in found else found


def folder_roles(table: Table, files: Table, options: ReadOptions) -> tuple[list[int], list[int]]:
    """The columns of `files` that give the label and the group, where the table has none."""
    label, group = (
        [] if columns_in(table, options, option) else columns_in(files, options, option)
        for option in ("label", "group")
    )
    if options.labels is not None or options.label is not None:
        return label if options.labels is None else [], group
    if columns_in(table, options, "label") or "label" in map(role_of, table.names):
        return [], group
    if (
        options.recordings
        or label
        or group == [1]
        or len(files.text(1).words) == 1
        or not options.use_labels
    ):
        return label, group
    if len(files.names) > 2:
        raise ValueError(
            "the files are several folders deep: say which level holds the labels, with "
            "--label folder1 for the top one, or give --label none"
        )
    return [1], group


def read_labels(options: ReadOptions, headed: bool | None = None) -> Table:
    """The table that `labels` gives."""
    source = options.labels
    if isinstance(source, dict | pd.Series):
        source = pd.Series(source).rename_axis("id").rename("label").reset_index()
    elif isinstance(source, list | tuple) or np.ndim(source) == 1:
        source = pd.DataFrame({"label": source})
    own = ReadOptions(encoding=options.encoding, header=headed, label="first")
    table = parse(source, own, one_run=True)[1]
    if not isinstance(table, Table):
        raise ValueError("expected a table of ids and labels")
    return table


def join_labels(data: Dataset, table: Table, options: ReadOptions) -> Dataset:
    """The series with the labels, and any groups, that the table has for their ids."""
    one_short = (len(table.rows) + 1, len(table.names)) == (len(data.x), 1)
    repeats = one_short and table.names[0] in table.text(0).words
    if table.headed and (repeats if data.ids is None else table.names[0] in data.ids):
        table = read_labels(options, headed=False)  # Its first row only looked like a header.
    keys, rows = _rows_by_id(table, data, options)
    group, label = columns_in(table, options, "group"), columns_in(table, options, "label")
    others = [column for column in range(len(table.names)) if column not in (*keys, *group)]
    others = [column for column in others if role_of(table.names[column]) != "counter"]
    if options.label is not None:
        label = select(table.names, options.label, "label")
    elif not label and options.use_labels:
        label = [column for column in others if role_of(table.names[column]) == "label"] or others
        only_one(label, table.names, "label")
    for column in label[:1] if keys else ():
        per_series(table, column, table.label_text(column), table.joined(keys), "labels")
    unused = tuple(table.names[column] for column in others if column not in label)
    columns = data.columns | {"left out": data.columns.get("left out", ()) + unused}
    return attach(replace(data, columns=columns), table, rows, label, group, options)


def attach(
    data: Dataset,
    table: Table,
    rows: np.ndarray,
    label: list[int],
    group: list[int],
    options: ReadOptions,
) -> Dataset:
    """The series with the labels and groups in some columns of their `rows` (cases,)."""
    if label and options.use_labels:
        data = replace(data, y=table.labels(label, rows))
    if group:
        table.keep(np.isin(np.arange(len(table.rows)), rows)).named(group, "group")
        data = replace(data, groups=table.joined(group).at(rows).astype(str))
    chosen = {"label": label, "group": group}
    named = {role: tuple(table.names[c] for c in own) for role, own in chosen.items() if own}
    return replace(data, columns=data.columns | named)


def _rows_by_id(table: Table, data: Dataset, options: ReadOptions) -> tuple[list[int], np.ndarray]:
    """The columns that hold the series' ids, and each series' row (cases,)."""
    # Series without ids are called by their positions, as `jetsc predict` calls them.
    positions = list(map(str, range(len(data.x))))
    ids = positions if data.ids is None else data.ids.tolist()
    if len(table.names) == 1:
        by_position = data.ids is None or (ids == positions and table.typed)
        if not by_position or len(table.rows) != len(ids):
            raise ValueError("it needs a column of ids, or a row for each series if they have none")
        return [], np.arange(len(ids))
    same = find_each(data.columns.get("id", ()), table.names)
    labels = columns_in(table, options, "label")
    usual = [c for c, name in enumerate(table.names) if role_of(name) in ("id", "counter")]
    columns = (usual or [0]) if data.ids is None else range(len(table.names))
    choices = [[c] for c in columns if c not in labels and role_of(table.names[c]) != "label"]
    choices = [same] if same and -1 not in same else choices
    found = [(keys, find_ids(ids, table.joined(keys))) for keys in choices or [[0]]]

    def merit(choice: tuple[list[int], np.ndarray]) -> tuple[int, bool]:
        return int((choice[1] >= 0).sum()), role_of(table.names[choice[0][0]]) == "id"

    keys, rows = best = max(found, key=merit)
    if (rows < 0).any():
        raise ValueError(
            f"column {listed(keys, table.names)} has no row for series {ids[rows.argmin()]!r}"
        )
    for rival in found:
        if merit(rival) == merit(best) and (rival[1] != rows).any():
            raise ValueError(
                f"columns {listed(keys + rival[0], table.names)} could both hold the series' ids: "
                "call the right one id"
            )
    return keys, rows


def find_ids(ids: list[str], keys: Text) -> np.ndarray:
    """The first row with each id, or -1. A key may be a file's name, or 7.0 for 7 or 007."""
    firsts = np.unique(keys.codes, return_index=True)[1].tolist()
    rows: dict[Any, int] = {}
    for spell in (_loosely, run_name, str):
        spelled = [spell(word) for word in keys.words]
        clash = pd.Index(spelled, dtype=object).duplicated(keep=False)
        rows |= {key: row for key, row, no in zip(spelled, firsts, clash, strict=True) if not no}
    return np.array([rows.get(one, rows.get(_loosely(one), -1)) for one in ids])


def _loosely(word: str) -> Any:
    name = run_name(PurePath(word).name) if run_name(word) != word else word
    number = parse_number(name, ".")
    return number if number is not None and abs(number) < 2**53 else name
