"""Telling label, id and samples apart by their contents, where no names do it."""

from typing import NamedTuple

import numpy as np

from jetsc.io.options import ReadOptions
from jetsc.io.table import Table

_LARGEST_ARCHIVE_LABEL = 100


class _Edge(NamedTuple):
    """What the first, or the last, values of the rows look like."""

    whole: bool = False
    stands_out: bool = False  # whole, which the other values make implausible as chance
    distinct: int = 0
    counts_rows: bool = False


def infer_roles(
    table: Table,
    ids: list[int],
    values: list[int],
    options: ReadOptions,
    from_archive: bool,
) -> tuple[int | None, list[int], list[int]]:
    """Move a wide table's label and id out of `values`; refuse if a doubtful column is left."""
    values, label = list(values), None
    seeking_label = options.label is None
    for column in filter(table.holds_text, dict.fromkeys(values[:2] + values[-2:])):
        repeats = len(table.text(column).words) < len(table.rows)
        if seeking_label and (repeats or from_archive):
            label, seeking_label = column, False
            values.remove(column)
        elif not repeats and options.id is None and not any(table.names[i] for i in ids):
            ids = [column]
            values.remove(column)
    if not values:
        raise ValueError("there are no columns of numbers")
    x = table.numbers(values, options.sentinels)
    if seeking_label and _starts_with_label(x, from_archive):
        label, seeking_label, x = values.pop(0), False, x[:, 1:]
    _refuse_doubtful_edges(x, [table.names[column] for column in values], seeking_label, options)
    if label is not None and values[0] < label < values[-1] and options.id is None:
        raise ValueError(
            "there is no header, and the label is between columns of numbers: number them from 0 "
            "with --id, --label and, if each row is a sample, --time"
        )
    if options.layout is None and not from_archive and _starts_with_clock(x):
        raise ValueError(
            f"there is no header, and column {table.names[values[0]]} (counting from 0) rises "
            "like a time: give --layout wide, or name the columns with --id, --time and --label"
        )
    return label, ids, values


def refuse_hidden_labels(x: np.ndarray, names: list[str]) -> None:
    """Refuse (cases, time) if its first or last column varies but is unlike the samples."""
    for end, name in (("first", names[0]), ("last", names[-1])):
        edge = _edge(x, end)
        if edge.stands_out and edge.distinct > 1:
            shown = name if name == end else repr(name)
            raise ValueError(
                f"column {name!r} holds whole numbers and the others do not: give --label {shown} "
                f"or --id {shown}, or --label none if it is a sample"
            )


def _refuse_doubtful_edges(
    x: np.ndarray, names: list[str], seeking_label: bool, options: ReadOptions
) -> None:
    for end, name in (("first", names[0]), ("last", names[-1])):
        edge = _edge(x, end)
        if seeking_label and edge.whole:
            raise ValueError(
                f"there is no header, and the {end} value of each row may be a label, an id or a "
                "sample: give --label first, --label last, --label COLUMN (from 0) or --label none"
            )
        # A user who says there is no label has vouched for a column that repeats, not for an id.
        vouched = options.label == "none" and edge.distinct < len(x)
        odd = edge.stands_out and edge.distinct > 1 and not vouched
        if (odd or edge.counts_rows) and options.id is None:
            raise ValueError(
                f"column {name} (counting from 0) does not look like a sample: name it with "
                "--label, --id or --time, or leave it out with --ignore; --id none keeps it"
            )


def _starts_with_label(x: np.ndarray, from_archive: bool) -> bool:
    first = _edge(x, "first")
    if from_archive and first.whole and np.nanmax(np.abs(x[:, 0])) <= _LARGEST_ARCHIVE_LABEL:
        return True
    return first.stands_out and 1 < first.distinct < len(x) and not _edge(x, "last").stands_out


def _starts_with_clock(x: np.ndarray) -> bool:
    """Whether this looks like a long table: tall, with a first column that mostly rises."""
    return len(x) >= max(12, 2 * x.shape[1]) and bool(np.mean(np.diff(x[:, 0]) > 0) > 0.75)


def _edge(x: np.ndarray, end: str) -> _Edge:
    rows = np.arange(len(x))
    observed = ~np.isnan(x)
    at = x.shape[1] - 1 - observed[:, ::-1].argmax(axis=1) if end == "last" else np.zeros_like(rows)
    edge = x[rows, at][observed[rows, at]]
    if x.shape[1] < 2 or len(edge) == 0 or (edge != np.round(edge)).any():
        return _Edge()
    whole = x == np.round(x)
    whole_beside = whole[rows, at - 1 if end == "last" else at + 1].mean()
    whole_elsewhere = (whole.sum() - len(edge)) / max(observed.sum() - len(edge), 1)
    chance = max(whole_beside, whole_elsewhere) ** len(edge)
    counts_rows = len(edge) > 2 and bool((np.diff(edge) == 1).all())
    return _Edge(True, chance < 1e-3, len(np.unique(edge)), counts_rows)
