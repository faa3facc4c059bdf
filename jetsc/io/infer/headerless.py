"""Telling label, id and samples apart by their contents, where no names do it."""

from typing import NamedTuple

import numpy as np

from jetsc.io.errors import Ambiguous
from jetsc.io.infer.roles import Roles
from jetsc.io.names import extended
from jetsc.io.table import Table
from jetsc.series.schema import Schema

_LARGEST_ARCHIVE_LABEL = 100


class _Edge(NamedTuple):
    """What the first, or the last, values of the rows look like."""

    whole: bool = False
    stands_out: bool = False  # whole, which the other values make implausible as chance
    distinct: int = 0
    counts_rows: bool = False


def headerless_roles(table: Table, roles: Roles, stated: Schema, from_archive: bool) -> Roles:
    """Move a wide table's label and id out of its values; ask if a doubtful column is left."""
    ids, values = roles.id, list(roles.values)
    label: list[int] = []
    for column in filter(table.holds_text, dict.fromkeys(values[:2] + values[-2:])):
        repeats = len(table.text(column).words) < len(table.rows)
        if stated.label is None and not label and (repeats or from_archive):
            label = [values.pop(values.index(column))]
        elif not repeats and stated.id is None and not any(table.names[i] for i in ids):
            ids = [values.pop(values.index(column))]
    if not values:
        raise ValueError("there are no columns of numbers")
    x = table.numbers(values, stated)
    if stated.label is None and not label and _starts_with_label(x, from_archive):
        label, x = [values.pop(0)], x[:, 1:]
    names = [table.names[column] for column in values]
    _refuse_doubtful_edges(x, names, stated.label is None and not label, stated)
    if label and values[0] < label[0] < values[-1] and stated.id is None:
        cause = "there is no header, and the label is between columns of numbers, counted from 0"
        raise Ambiguous("id", [names[0], "none"], cause)
    if stated.layout is None and not from_archive and _starts_with_clock(x):
        cause = f"there is no header, and column {names[0]} (counting from 0) rises like a time"
        raise Ambiguous("layout", ["wide"], cause, time=names[0])
    return roles._replace(label=label or roles.label, id=ids, values=values)


def refuse_hidden_labels(x: np.ndarray, names: list[str]) -> None:
    """Refuse (cases, time) if its first or last column varies but is unlike the samples."""
    for end, name in (("first", names[0]), ("last", names[-1])):
        edge = _edge(x, end)
        if edge.stands_out and edge.distinct > 1:
            cause = f"column {name!r} holds whole numbers and the others do not"
            raise Ambiguous("label", [name, "none"], cause, id=name)


def _refuse_doubtful_edges(
    x: np.ndarray, names: list[str], seeking_label: bool, stated: Schema
) -> None:
    for end, name in (("first", names[0]), ("last", names[-1])):
        edge = _edge(x, end)
        if seeking_label and edge.whole:
            cause = (
                f"there is no header, and the {end} value of each row may be a label, an id or a "
                "sample. To name the labels' column, by its end or its number from 0,"
            )
            raise Ambiguous("label", dict.fromkeys([end, "first", "last", "none"]), cause)
        # A user who says there is no label has vouched for a column that repeats, not for an id.
        vouched = stated.label == () and edge.distinct < len(x)
        odd = edge.stands_out and edge.distinct > 1 and not vouched
        if (odd or edge.counts_rows) and stated.id is None:
            cause = f"column {name} (counting from 0) does not look like a sample"
            raise Ambiguous("id", [name, "none"], cause, ignore=extended(stated.ignore, name))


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
