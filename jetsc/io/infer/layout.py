"""A table's Schema, starting from whether its rows are series or samples."""

import re

import numpy as np

from jetsc.io.apply.wide import sample_groups
from jetsc.io.errors import Ambiguous
from jetsc.io.hints import Hints
from jetsc.io.infer.long import infer_long
from jetsc.io.infer.roles import Roles, find_roles, recall
from jetsc.io.infer.wide import infer_wide
from jetsc.io.names import listed, name_key, role_of, select
from jetsc.io.table import Table
from jetsc.series.schema import Schema

_MOST_CHANNELS = 12  # of a tall table whose numbered columns raise the doubt
_CHANNEL_STEM = re.compile(r"ch|chan|channel|sensor|axis|emg|eeg|ecg|acc|gyro?|adc|ai|lead")
_SEVERAL_NUMBERS = re.compile(r"[\[(]*\s*(?:-?\d*\.\d\S*[ ,;]+|-?\d+[\])]?[,;] [\[(]?){2,}-?[\d.]+")


def infer_schema(table: Table, hints: Hints, from_archive: bool = False) -> Schema:
    """The schema of a table of series. `from_archive` says that it is named like the archive's."""
    hints = recall(table.names, table.headed, hints).stating(**table.dialect.settled())
    roles = find_roles(table.names, hints)
    refuse_lists_in_cells(table, roles.values[:100], ", or leave the column out with --ignore")
    layout = "long" if hints.recordings else hints.stated.layout or _layout(table, roles, hints)
    if layout == "long":
        schema = infer_long(table, roles, hints)
    else:
        schema = infer_wide(table, roles, hints, from_archive)
    channels = table.text(table.find(schema, "channel")[0]).words.tolist() if schema.channel else []
    select([*table.names, *channels], hints.stated.ignore, "ignore")  # Refuses any other name.
    mark = table.names[min(table.find(schema, "values"))]
    return schema.replace(layout=layout, width=len(table.names), mark=mark)


def refuse_lists_in_cells(table: Table, columns: list[int], other_fix: str) -> None:
    """Refuse a column whose first cell holds several numbers."""
    for column in columns:
        if _SEVERAL_NUMBERS.match(str(table.columns[column][0].as_py())[:200]):
            fix = "save the file with one in each cell" + other_fix
            raise ValueError(f"{table.place(0, column)} holds several numbers: {fix}")


def _layout(table: Table, roles: Roles, hints: Hints) -> str:
    """Long tables repeat their ids or have a time column; wide ones number their columns."""
    stated, keys = hints.stated, {name_key(table.names[column]) for column in roles.values}
    has_channels = table.headed and not keys.isdisjoint(map(name_key, stated.channels))
    if stated.time is not None or stated.rate or has_channels:
        return "long"
    groups = sample_groups(table.names, roles.values)
    numbered = 2 * sum(map(len, groups.values())) > len(roles.values)
    if not numbered and (roles.channel or roles.time):
        return "long"
    rows = _most_rows(table, roles, stated)
    if numbered and (layout := _numbered_layout(table, roles, list(groups), rows)):
        return layout
    if not numbered and rows > 1:
        return "long"
    if not numbered and stated.values is not None and len(roles.values) > 1:
        return "wide"
    cause = (
        f"cannot tell from the columns ({listed(range(len(table.names)), table.names)}) whether a "
        f"row is a sample or a series{', as ids repeat' if rows > 1 and roles.id else ''}. If "
        "those are not their names, --skip-rows passes over lines above the header. Otherwise,"
    )
    raise Ambiguous("layout", ["long", "wide"], cause)


def _numbered_layout(table: Table, roles: Roles, stems: list[str], rows: int) -> str | None:
    """Numbered columns are samples or channels; None if the table does not show which."""
    like_times = all(stem in ("", "v") or role_of(stem) == "time" for stem in stems)
    tall = rows >= max(2, len(roles.values))
    one_run = not (roles.id or like_times) and len(table.rows) > len(roles.values)
    if roles.time and not roles.id and all(role_of(stem) == "id" for stem in stems):
        cause = (
            f"each of the columns {listed(roles.values, table.names)} seems to be a series: save "
            "them with a series a row. If they are one series' channels,"
        )
        raise Ambiguous("layout", ["long"], cause)
    if roles.time and (tall or one_run):
        return "long"
    if rows == 1 or (roles.channel and not roles.time):
        return "wide"
    if roles.time or roles.id:
        return None
    if not table.runs:
        return "wide" if like_times or not _may_be_recording(table, roles, stems) else None
    if table.headed and like_times:
        return "wide" if roles.label or not tall else None
    if not (table.headed or tall):
        cause = "each file has more columns than rows, so a row may be a series, sample or channel"
        raise Ambiguous("layout", ["wide", "long"], cause, time_axis=1)
    return "long" if tall or one_run else None


def _most_rows(table: Table, roles: Roles, stated: Schema) -> int:
    """The most rows that share an id, or else a file; 0 without either."""
    if not roles.id:
        return int(np.bincount(table.runs.codes).max()) if table.runs else 0
    choices = [[column] for column in roles.id] if stated.id is None else [roles.id]
    return min(np.bincount(table.joined(columns).codes).max() for columns in choices)


def _may_be_recording(table: Table, roles: Roles, stems: list[str]) -> bool:
    """Whether numbered columns may be channels: by their names, or as labels come in stretches."""
    changes = sum(np.count_nonzero(np.diff(table.text(column).codes)) for column in roles.label)
    most = len(table.rows) / 5
    few_and_steady = len(roles.values) <= min(_MOST_CHANNELS, most) and changes < most
    return bool(few_and_steady or any(map(_CHANNEL_STEM.fullmatch, stems)))
