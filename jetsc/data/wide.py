"""Tables with a series a row."""

import re
from collections import Counter
from typing import NamedTuple

import numpy as np

from .columns import Roles, listed, name_key, only_one
from .options import ReadOptions
from .series import Dataset
from .table import Table

_NUMBERED = re.compile(r"(.*?)(\d+(?:[.,]\d+)?(?:e-\d+)?)(\D*)", re.DOTALL)
_DATE_OR_CLOCK = re.compile(r"\d+([-/:]\d+|\.\d+\.\d+)[\d\-/:.+ TZ]*")
_LARGEST_ARCHIVE_LABEL = 100
_NOT_A_SAMPLE = "name it with --label or --id, or leave it out with --ignore"


class _Sample(NamedTuple):
    number: float
    column: int


def sample_groups(names: list[str], columns: list[int]) -> dict[str, list[_Sample]]:
    """Runs of numbered names, such as t0, t1, ... or x_0, x_1, ... and y_0, y_1, ..., by stem."""
    groups: dict[str, list[_Sample]] = {}
    for column in columns:
        name = names[column]
        if _DATE_OR_CLOCK.fullmatch(name):
            groups.setdefault("", []).append(_Sample(column, column))
        elif match := _NUMBERED.fullmatch(name[:200]):
            prefix, number, suffix = match[1], float(match[2].replace(",", ".")), match[3]
            stem = "_".join(filter(None, (name_key(prefix), name_key(suffix))))
            number = -number if prefix.endswith("-") else number
            groups.setdefault(stem, []).append(_Sample(number, column))
    return {stem: samples for stem, samples in groups.items() if len(samples) > 1}


def read_wide(
    table: Table, roles: Roles, options: ReadOptions, use_labels: bool, from_archive: bool
) -> Dataset:
    """The series of a wide table: (cases, channels, time)."""
    label = only_one(roles.label, table.names, "label")
    ids, values = roles.id or roles.index[:1], roles.values
    if options.label is None and label is None and options.values is None:
        label = next((column for column in values if table.names[column] in ("y", "Y")), None)
        values = [column for column in values if column != label]
    if not table.headed and options.values is None:
        label, ids, values = _unnamed_roles(table, label, ids, values, options, from_archive)
    channels = _channels(table, values, options)
    x = table.numbers([column for columns in channels.values() for column in columns])
    if table.headed and label is None and options.label is None and options.values is None:
        refuse_hidden_labels(table.numbers(values), [table.names[column] for column in values])
    x = x.reshape(len(x), len(channels), -1)
    y = table.labels(label, np.arange(len(x))) if label is not None and use_labels else None
    empty = np.isnan(x).all(axis=(1, 2))
    if empty.any() and table.headed:  # a note under the table, most likely
        notes = empty if label is None else empty & (table.label_text(label) == "")
        if notes.any():
            raise ValueError(f"{table.place(int(notes.argmax()))} has no samples")
    return Dataset(
        x,
        y,
        ids=series_names(table, ids).astype(str) if ids else None,
        channels=tuple(channels) if len(channels) > 1 else None,
    )


def series_names(table: Table, columns: list[int], joint: str = "/") -> np.ndarray:
    """The text of some columns, joined: (rows,)."""
    names = table.text(columns[0])
    for column in columns[1:]:
        names = names + joint + table.text(column)
    return names


def refuse_hidden_labels(x: np.ndarray, names: list[str]) -> None:
    """Refuse (cases, time) if its first or last column varies but is unlike the samples."""
    for end, name in (("first", names[0]), ("last", names[-1])):
        edge = _edge(x, end)
        if edge.stands_out and edge.distinct > 1:
            raise ValueError(
                f"column {name!r} holds whole numbers and the others do not: give --label {name} "
                f"or --id {name}, or --label none if it is a sample"
            )


class _Edge(NamedTuple):
    """What the first or the last value of every row looks like."""

    whole: bool
    stands_out: bool  # whole, which by chance is implausible given the other values
    distinct: int
    counts_rows: bool


def _edge(x: np.ndarray, end: str) -> _Edge:
    rows = np.arange(len(x))
    at = x.shape[1] - 1 - np.isnan(x[:, ::-1]).argmin(axis=1) if end == "last" else 0 * rows
    edge = x[rows, at]
    edge = edge[~np.isnan(edge)]
    if x.shape[1] < 2 or len(edge) == 0 or (edge != np.round(edge)).any():
        return _Edge(False, False, 0, False)
    beside = x[rows, at - 1 if end == "last" else at + 1]
    others = ((x == np.round(x)).sum() - len(edge)) / max((~np.isnan(x)).sum() - len(edge), 1)
    chance = max(others, np.mean(beside == np.round(beside))) ** len(edge)
    counts_rows = len(edge) > 2 and bool((np.diff(edge) == 1).all())
    return _Edge(True, chance < 1e-3, len(np.unique(edge)), counts_rows)


def _unnamed_roles(
    table: Table,
    label: int | None,
    ids: list[int],
    values: list[int],
    options: ReadOptions,
    from_archive: bool,
) -> tuple[int | None, list[int], list[int]]:
    """Tell label, id and samples apart by their contents, where that can be done safely."""
    values = list(values)
    for column in dict.fromkeys(values[:2] + values[-2:]):
        if table.holds_text(column):
            repeats = len(set(table.text(column))) < len(table.frame)
            if (repeats or from_archive) and label is None and options.label is None:
                label = column
            elif not repeats and not any(table.names[i] for i in ids) and options.id is None:
                ids = [column]
            else:
                continue
            values.remove(column)
    if not values:
        raise ValueError("there are no columns of numbers")
    x = table.numbers(values)
    if label is None and options.label is None and _starts_with_label(x, from_archive):
        label, x = values.pop(0), x[:, 1:]
    for end, column in (("first", values[0]), ("last", values[-1])):
        edge = _edge(x, end)
        may_be_label = label is None and options.label is None and edge.whole
        odd = edge.stands_out and edge.distinct > (1 if label is not None else max(len(x) - 1, 1))
        if may_be_label:
            raise ValueError(
                f"there is no header, and the {end} value of each row may be a label, an id or a "
                "sample: give --label first, --label last, --label COLUMN (from 0) or --label none"
            )
        if (odd or edge.counts_rows) and options.id is None:
            raise ValueError(
                f"column {table.names[column]} (counting from 0) does not look like a sample: "
                f"{_NOT_A_SAMPLE}; give --id none if it is one"
            )
    if label is not None and values[0] < label < values[-1] and options.id is None:
        raise ValueError("the label is between columns of numbers: give --id or --values")
    return label, ids, values


def _starts_with_label(x: np.ndarray, from_archive: bool) -> bool:
    first, last = _edge(x, "first"), _edge(x, "last")
    if from_archive and first.whole and np.nanmax(np.abs(x[:, 0])) <= _LARGEST_ARCHIVE_LABEL:
        return True
    return first.stands_out and 1 < first.distinct < len(x) and not last.stands_out


def _channels(table: Table, values: list[int], options: ReadOptions) -> dict[str, list[int]]:
    """Each channel's columns, in time order."""
    names = table.names
    groups = sample_groups(names, values)
    grouped = {sample.column for samples in groups.values() for sample in samples}
    if not values:
        raise ValueError("there are no columns of samples")
    if not groups or (options.values is not None and len(grouped) < len(values)):
        return {"": values}
    if strays := [column for column in values if column not in grouped]:
        raise ValueError(
            f"column {listed(strays[:1], names)} is not numbered like the samples "
            f"({listed(sorted(grouped)[:2], names)}, ...): {_NOT_A_SAMPLE}"
        )
    channels = {stem: _in_order(samples, names, options) for stem, samples in groups.items()}
    numbers = {tuple(sorted(sample.number for sample in samples)) for samples in groups.values()}
    if len(numbers) > 1 or (len(groups) > len(min(numbers)) and re.search(r"\d", min(groups))):
        firsts = [columns[0] for columns in channels.values()]
        raise ValueError(
            f"columns {listed(firsts, names)} start runs that are not channels of one length, "
            "numbered by time: choose the samples with --values FIRST:LAST"
        )
    return channels


def _in_order(samples: list[_Sample], names: list[str], options: ReadOptions) -> list[int]:
    columns = [sample.column for sample in samples]
    if options.values is not None:
        return columns
    number, count = Counter(sample.number for sample in samples).most_common(1)[0]
    if count > 1:
        twins = [sample.column for sample in samples if sample.number == number]
        raise ValueError(f"columns {listed(twins, names)} name the same sample")
    numbers = np.array([sample.number for sample in samples])
    if (numbers <= 0).all() and not (numbers.min() < 0 and names[columns[0]].startswith("-")):
        # The hyphen of t-1, t-2, ... may be a minus sign or not, so keep any steady order.
        steady = len(set(np.sign(np.diff(numbers)))) == 1
        ordered = columns if steady else None
    else:
        falling = (np.diff(numbers) < 0).all()
        ordered = None if falling else [sample.column for sample in sorted(samples)]
    if ordered is None:
        raise ValueError(
            f"columns {listed(columns, names)} may run forwards or backwards in time: "
            "give --values EARLIEST:LATEST"
        )
    return ordered
