"""A table as series: whether its rows are series or samples, and what each column became."""

import re
from dataclasses import replace

import numpy as np

from jetsc.io.cells import find_decimal, is_text
from jetsc.io.columns import (
    ROLE_OPTIONS,
    Roles,
    find_roles,
    listed,
    name_key,
    recall,
    role_of,
    select,
)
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
    layout = options.layout or _layout(table, roles, options)
    if layout == "long":
        data, roles, series = read_long(table, roles, options)
    else:
        data, roles, series = read_wide(table, roles, options, from_archive)
    channels = table.text(roles.channel[0]).words.tolist() if roles.channel else []
    select(table.names + channels, options.ignore, "ignore")  # Refuses a name that is neither.
    groups = None
    if roles.group and (options.use_labels or "group" not in options.known.roles):
        text = table.named(roles.group, "group")
        groups = text.at(per_series(table, roles.group[0], text, series, "groups")).astype(str)
    shown, remembered = _named_roles(table, roles, options, layout)
    shown["left out"] += data.columns.get("left out", ())
    learned = {
        "layout": layout,
        "headed": table.headed,
        "width": len(table.names),
        "mark": table.names[min(roles.values)],
        "roles": remembered,
        "decimal": decimal,
    }
    reading, columns = (data.reading or {}) | learned, shown | (data.columns | shown)
    return Found(replace(data, groups=groups, reading=reading, columns=columns), roles, series)


def _named_roles(
    table: Table, roles: Roles, options: ReadOptions, layout: str
) -> tuple[dict[str, tuple[str, ...]], dict[str, list[str]]]:
    """The columns' names by role: to show, and to remember."""
    used = {option: getattr(roles, option, []) for option in ROLE_OPTIONS}
    used["time"] = roles.time if layout == "long" else []
    taken = {column for columns in used.values() for column in columns}
    used["ignore"] = [column for column in range(len(table.names)) if column not in taken]
    names = {
        option: [table.names[column] for column in columns] for option, columns in used.items()
    }
    titles = {"values": "samples", "ignore": "left out"}
    shown = {titles.get(option, option): tuple(found) for option, found in names.items()}
    # A later file may hold more samples than this one, and channels go by their own names.
    names["ignore"] = [name for name in names["ignore"] if role_of(name) is None]
    if not (roles.channel if layout == "long" else options.values is not None):
        del names["values"]
    if table.runs and options.id is None:
        del names["id"]
    kept = {o: found for o, found in names.items() if found or getattr(options, o) == "none"}
    return shown | {"skipped": table.skipped}, kept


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
    has_channels = not keys.isdisjoint(map(name_key, options.channel_names)) and table.headed
    groups = sample_groups(table.names, roles.values)
    numbered = 2 * sum(map(len, groups.values())) > len(roles.values)
    if options.time is not None or has_channels or (roles.channel and not numbered):
        return "long"
    if roles.channel and not roles.time:
        return "wide"
    parts = [roles.id] if options.id is not None and roles.id else [[c] for c in roles.id]
    longest = min((np.bincount(table.joined(part).codes).max() for part in parts), default=0)
    if table.runs and not roles.id and not (table.headed and numbered and _are_times([*groups])):
        longest = np.bincount(table.runs.codes).max()
    if numbered and roles.time and not roles.id and all(role_of(stem) == "id" for stem in groups):
        raise ValueError(
            f"each of the columns {listed(roles.values, table.names)} seems to be a series: save "
            "them with a series a row, or give --layout long if they are one series' channels"
        )
    one_run = not (roles.id or _are_times([*groups])) and len(table.rows) > len(keys)
    tall = longest >= max(2, len(roles.values)) or one_run
    if (roles.time or longest > 1) and (not numbered or (tall and (roles.time or not roles.id))):
        return "long"
    listed_samples = options.values is not None and len(roles.values) > 1
    lone = not (longest or roles.time) and not _may_be_recording(table, roles, list(groups))
    if (numbered or listed_samples) and (longest == 1 or lone):
        return "wide"
    raise ValueError(
        f"cannot tell from the columns ({listed(range(len(table.names)), table.names)}) whether a "
        f"row is a series or a sample{', as ids repeat' * bool(longest > 1 and roles.id)}: give "
        "--layout wide, or --layout long (with --id and --time for unusual names)"
    )


def _are_times(stems: list[str]) -> bool:
    return all(stem in ("", "v") or role_of(stem) == "time" for stem in stems)


def _may_be_recording(table: Table, roles: Roles, stems: list[str]) -> bool:
    """Whether numbered columns may be channels: by their names, or as labels come in stretches."""
    if not table.headed or _are_times(stems):
        return False
    if any(map(_CHANNEL_STEM.fullmatch, stems)):
        return True
    changes = int(sum((np.diff(table.text(column).codes) != 0).sum() for column in roles.label))
    return len(roles.values) <= min(_MOST_CHANNELS, len(table.rows) / 5) and 5 * changes < len(
        table.rows
    )
