"""A table as series: whether its rows are series or samples, and what each column became."""

import re
from dataclasses import replace

import numpy as np

from jetsc.io.cells import find_decimal, is_text
from jetsc.io.columns import KEY_ROLES, Roles, find_roles, listed, name_key, recall, role_of, select
from jetsc.io.header import SAMPLE_ROWS
from jetsc.io.long import read_long
from jetsc.io.options import ReadOptions
from jetsc.io.table import Found, Table, per_series
from jetsc.io.wide import read_wide, sample_groups

_SAMPLE_COLUMNS = 100  # that the decimal mark is found from
_MOST_CHANNELS = 12  # of a tall table whose numbered columns raise the doubt
_CHANNEL_STEM = re.compile(r"ch|chan|channel|sensor|axis|emg|eeg|ecg|acc|gyro?|adc|ai|lead")
_SEVERAL_NUMBERS = re.compile(r"[\[(]?\s*(?:-?\d*\.\d\S*[ ,;]+|-?\d+[,;] ){2,}-?[\d.]+")


def read_table(table: Table, options: ReadOptions, from_archive: bool = False) -> Found:
    """The series in a table, with their reading and columns."""
    options = recall(table.names, table.headed, options)
    decimal = shown_decimal(table, options)
    table = replace(table, decimal=decimal or ".")
    roles = find_roles(table.names, options)
    _refuse_series_in_cells(table, roles)
    layout = "long" if options.recordings else options.layout or _layout(table, roles, options)
    if layout == "long":
        data, roles, series, rows = read_long(table, roles, options)
    else:
        data, roles, series, rows = read_wide(table, roles, options, from_archive)
    channels = table.text(roles.channel[0]).words.tolist() if roles.channel else []
    select(table.names + channels, options.ignore, "ignore")  # Refuses a name that is neither.
    groups = None
    if roles.group and (options.use_labels or "group" not in options.known.roles):
        text = table.named(roles.group, "group")
        groups = text.at(per_series(table, roles.group[0], text, series, "groups")).astype(str)
    learned = {
        "layout": layout,
        "headed": table.headed,
        "width": len(table.names),
        "mark": table.names[min(roles.values)],
        "decimal": decimal,
    }
    columns = _names_by_role(table, roles if layout == "long" else roles._replace(time=[]))
    columns["left out"] += data.columns.pop("left out", ())
    reading, columns = (data.reading or {}) | learned, columns | data.columns
    return Found(
        replace(data, groups=groups, reading=reading, columns=columns), roles, series, rows
    )


def _names_by_role(table: Table, roles: Roles) -> dict[str, tuple[str, ...]]:
    used = {role: getattr(roles, role) for role in KEY_ROLES} | {"samples": roles.values}
    used["left out"] = sorted(set(range(len(table.names))).difference(*used.values()))
    names = {role: tuple(table.names[c] for c in columns) for role, columns in used.items()}
    return names | {"skipped": table.skipped}


def shown_decimal(table: Table, options: ReadOptions) -> str | None:
    """The decimal mark that the table's top and bottom rows show."""
    columns = filter(is_text, table.columns[:: len(table.columns) // _SAMPLE_COLUMNS + 1])
    ends = (part for c in columns for part in (c[:SAMPLE_ROWS], c[SAMPLE_ROWS:][-SAMPLE_ROWS:]))
    cells = (cell for part in ends for cell in part.to_pylist() if cell)
    return find_decimal(cells, table.sep, options)


def _refuse_series_in_cells(table: Table, roles: Roles) -> None:
    for column in roles.values[:_SAMPLE_COLUMNS]:
        if _SEVERAL_NUMBERS.match(str(table.columns[column][0].as_py())[:200]):
            raise ValueError(
                f"{table.place(0, column)} holds several numbers: save the file with one in each "
                "cell, or leave the column out with --ignore"
            )


def _layout(table: Table, roles: Roles, options: ReadOptions) -> str:
    """Long tables repeat their ids or have a time column; wide ones number their columns."""
    keys = {name_key(table.names[column]) for column in roles.values}
    has_channels = table.headed and not keys.isdisjoint(map(name_key, options.channel_names))
    groups = sample_groups(table.names, roles.values)
    numbered = 2 * sum(map(len, groups.values())) > len(roles.values)
    rows = _most_rows(table, roles, options)
    if options.time is not None or has_channels:
        return "long"
    if numbered and (layout := _numbered_layout(table, roles, list(groups), rows)):
        return layout
    if not numbered and (roles.channel or roles.time or rows > 1):
        return "long"
    if not numbered and options.values is not None and len(roles.values) > 1:
        return "wide"
    raise ValueError(
        f"cannot tell from the columns ({listed(range(len(table.names)), table.names)}) whether a "
        f"row is a series or a sample{', as ids repeat' if rows > 1 and roles.id else ''}: give "
        "--layout wide or --layout long, with --id, --time and --channel for unusual names; "
        "--skip-rows passes over lines above the header"
    )


def _numbered_layout(table: Table, roles: Roles, stems: list[str], rows: int) -> str | None:
    """Numbered columns are samples or channels; None if the table does not show which."""
    like_times = all(stem in ("", "v") or role_of(stem) == "time" for stem in stems)
    tall = rows >= max(2, len(roles.values))
    one_run = not (roles.id or like_times) and len(table.rows) > len(roles.values)
    if roles.time and not roles.id and all(role_of(stem) == "id" for stem in stems):
        raise ValueError(
            f"each of the columns {listed(roles.values, table.names)} seems to be a series: save "
            "them with a series a row, or give --layout long if they are one series' channels"
        )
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
        raise ValueError(
            "each file has more columns than rows: give --time-axis 1 if a row is a channel, "
            "--layout wide if it is a series, or --layout long if it is a sample"
        )
    return "long" if tall or one_run else None


def _most_rows(table: Table, roles: Roles, options: ReadOptions) -> int:
    """The most rows that share an id, or else a file; 0 without either."""
    if not roles.id:
        return int(np.bincount(table.runs.codes).max()) if table.runs else 0
    choices = [[column] for column in roles.id] if options.id is None else [roles.id]
    return min(np.bincount(table.joined(columns).codes).max() for columns in choices)


def _may_be_recording(table: Table, roles: Roles, stems: list[str]) -> bool:
    """Whether numbered columns may be channels: by their names, or as labels come in stretches."""
    changes = sum(np.count_nonzero(np.diff(table.text(column).codes)) for column in roles.label)
    most = len(table.rows) / 5
    few_and_steady = len(roles.values) <= min(_MOST_CHANNELS, most) and changes < most
    return bool(few_and_steady or any(map(_CHANNEL_STEM.fullmatch, stems)))
