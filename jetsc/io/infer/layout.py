"""The entry point for inference: choosing a table's layout, and then inferring its schema.

A wide table has one series a row, and a long table has one sample a row.
"""

import re

import numpy as np

from jetsc.io.apply.wide import sample_groups
from jetsc.io.errors import Ambiguous
from jetsc.io.hints import Hints
from jetsc.io.infer.long import infer_long
from jetsc.io.infer.roles import Roles, find_roles, with_training_roles
from jetsc.io.infer.wide import infer_wide
from jetsc.io.names import listed, name_key, role_of, select
from jetsc.io.table import Table
from jetsc.series.schema import Schema

# In a tall table, up to this many numbered columns may be channels instead of samples.
_MAX_LIKELY_CHANNELS = 12
_CHANNEL_STEM = re.compile(r"ch|chan|channel|sensor|axis|emg|eeg|ecg|acc|gyro?|adc|ai|lead")
_SEVERAL_NUMBERS = re.compile(r"[\[(]*\s*(?:-?\d*\.\d\S*[ ,;]+|-?\d+[\])]?[,;] [\[(]?){2,}-?[\d.]+")


def infer_schema(table: Table, hints: Hints, from_archive: bool = False) -> Schema:
    """Infer a table's schema. `from_archive` says that its file is named like the UCR archive's."""
    hints = with_training_roles(table.names, table.has_header, hints).stating(
        **table.dialect.settled()
    )
    roles = find_roles(table.names, hints)
    refuse_lists_in_cells(table, roles.values[:100], ", or leave the column out with --ignore")
    layout = "long" if hints.recordings else hints.stated.layout or _layout(table, roles, hints)
    if layout == "long":
        schema = infer_long(table, roles, hints)
    else:
        schema = infer_wide(table, roles, hints, from_archive)
    channels = table.text(table.find(schema, "channel")[0]).words.tolist() if schema.channel else []
    # This raises an error if `ignore` names something that is neither a column nor a channel.
    select([*table.names, *channels], hints.stated.ignore, "ignore")
    mark = table.names[min(table.find(schema, "values"))]
    return schema.replace(layout=layout, width=len(table.names), mark=mark)


def refuse_lists_in_cells(table: Table, columns: list[int], other_fix: str) -> None:
    """Raise ValueError if the first cell of any of the columns holds several numbers."""
    for column in columns:
        if _SEVERAL_NUMBERS.match(str(table.columns[column][0].as_py())[:200]):
            fix = "save the file with one in each cell" + other_fix
            raise ValueError(f"{table.locate(0, column)} holds several numbers: {fix}")


def _layout(table: Table, roles: Roles, hints: Hints) -> str:
    """Choose "long" if ids repeat or there is a time column, or "wide" if columns are numbered."""
    stated, keys = hints.stated, {name_key(table.names[column]) for column in roles.values}
    has_channels = table.has_header and not keys.isdisjoint(map(name_key, stated.channels))
    if stated.time is not None or stated.rate or has_channels:
        return "long"
    groups = sample_groups(table.names, roles.values)
    numbered = 2 * sum(map(len, groups.values())) > len(roles.values)
    if not numbered and (roles.channel or roles.time):
        return "long"
    rows = _max_rows_per_series(table, roles, stated)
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
    """The layout of a table whose numbered columns may be samples or channels, or None if unclear.

    `stems` are the columns' names without their numbers, and `rows` is the most rows in a series.
    """
    named_like_times = all(stem in ("", "v") or role_of(stem) == "time" for stem in stems)
    tall = rows >= max(2, len(roles.values))
    one_run = not (roles.id or named_like_times) and len(table.rows) > len(roles.values)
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
        return "wide" if named_like_times or not _may_be_recording(table, roles, stems) else None
    if table.has_header and named_like_times:
        return "wide" if roles.label or not tall else None
    if not (table.has_header or tall):
        cause = "each file has more columns than rows, so a row may be a series, sample or channel"
        raise Ambiguous("layout", ["wide", "long"], cause, time_axis=1)
    return "long" if tall or one_run else None


def _max_rows_per_series(table: Table, roles: Roles, stated: Schema) -> int:
    """The most rows that share an id, or else a file; 0 if there are neither ids nor files."""
    if not roles.id:
        return int(np.bincount(table.runs.codes).max()) if table.runs else 0
    choices = [[column] for column in roles.id] if stated.id is None else [roles.id]
    return min(np.bincount(table.joined_text(columns).codes).max() for columns in choices)


def _may_be_recording(table: Table, roles: Roles, stems: list[str]) -> bool:
    """Whether numbered columns may be channels: named so, or few with a steady label."""
    changes = sum(np.count_nonzero(np.diff(table.text(column).codes)) for column in roles.label)
    limit = len(table.rows) / 5
    few_and_steady = len(roles.values) <= min(_MAX_LIKELY_CHANNELS, limit) and changes < limit
    return bool(few_and_steady or any(map(_CHANNEL_STEM.fullmatch, stems)))
