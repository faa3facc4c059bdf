"""Finding the label and id in a wide table (one series a row) that has no header.

With no names to go by, the evidence is a column of words, or a first or last column of integers
among fractional samples.
"""

from typing import NamedTuple

import numpy as np

from jetsc.io.errors import Ambiguous
from jetsc.io.infer.roles import Roles
from jetsc.io.names import extend_option
from jetsc.io.table import Table
from jetsc.series.schema import Schema

_MAX_ARCHIVE_LABEL = 100


class _EndColumn(NamedTuple):
    """Statistics of the first, or the last, observed value of each row.

    Attributes:
        whole: Whether all are integers. If not, the other fields keep their defaults.
        stands_out: Whether that is unlikely by chance, given how many other values are integers.
        distinct: The number of distinct values.
        counts_rows: Whether they increase by 1 from row to row.
    """

    whole: bool = False
    stands_out: bool = False
    distinct: int = 0
    counts_rows: bool = False


def headerless_roles(table: Table, roles: Roles, stated: Schema, from_archive: bool) -> Roles:
    """Move the label and id out of the sample columns. An unclear column raises `Ambiguous`."""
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
    _check_end_columns(x, names, stated.label is None and not label, stated)
    if label and values[0] < label[0] < values[-1] and stated.id is None:
        cause = "there is no header, and the label is between columns of numbers, counted from 0"
        raise Ambiguous("id", [names[0], "none"], cause)
    if stated.layout is None and not from_archive and _starts_with_time(x):
        cause = f"there is no header, and column {names[0]} (counting from 0) rises like a time"
        raise Ambiguous("layout", ["wide"], cause, time=names[0])
    return roles._replace(label=label or roles.label, id=ids, values=values)


def refuse_hidden_labels(x: np.ndarray, names: list[str]) -> None:
    """Raise `Ambiguous` if the first or last column of `x` (cases, time) looks like labels."""
    for end, name in (("first", names[0]), ("last", names[-1])):
        edge = _end_column(x, end)
        if edge.stands_out and edge.distinct > 1:
            cause = f"column {name!r} holds whole numbers and the others do not"
            raise Ambiguous("label", [name, "none"], cause, id=name)


def _check_end_columns(
    x: np.ndarray, names: list[str], seeking_label: bool, stated: Schema
) -> None:
    """Raise `Ambiguous` if the first or last column may be a label or an id instead of a sample."""
    for end, name in (("first", names[0]), ("last", names[-1])):
        edge = _end_column(x, end)
        if seeking_label and edge.whole:
            cause = (
                f"there is no header, and the {end} value of each row may be a label, an id or a "
                "sample. To name the labels' column, by its end or its number from 0,"
            )
            raise Ambiguous("label", dict.fromkeys([end, "first", "last", "none"]), cause)
        # Saying that there is no label accounts for a column that repeats, but not for an id.
        accepted = stated.label == () and edge.distinct < len(x)
        suspect = edge.stands_out and edge.distinct > 1 and not accepted
        if (suspect or edge.counts_rows) and stated.id is None:
            cause = f"column {name} (counting from 0) does not look like a sample"
            raise Ambiguous("id", [name, "none"], cause, ignore=extend_option(stated.ignore, name))


def _starts_with_label(x: np.ndarray, from_archive: bool) -> bool:
    first = _end_column(x, "first")
    if from_archive and first.whole and np.nanmax(np.abs(x[:, 0])) <= _MAX_ARCHIVE_LABEL:
        return True
    return (
        first.stands_out and 1 < first.distinct < len(x) and not _end_column(x, "last").stands_out
    )


def _starts_with_time(x: np.ndarray) -> bool:
    """Whether this looks like a long table: tall, with a first column that mostly rises."""
    return len(x) >= max(12, 2 * x.shape[1]) and bool(np.mean(np.diff(x[:, 0]) > 0) > 0.75)


def _end_column(x: np.ndarray, end: str) -> _EndColumn:
    rows = np.arange(len(x))
    observed = ~np.isnan(x)
    at = x.shape[1] - 1 - observed[:, ::-1].argmax(axis=1) if end == "last" else np.zeros_like(rows)
    edge = x[rows, at][observed[rows, at]]
    if x.shape[1] < 2 or len(edge) == 0 or (edge != np.round(edge)).any():
        return _EndColumn()
    whole = x == np.round(x)
    whole_beside = whole[rows, at - 1 if end == "last" else at + 1].mean()
    whole_elsewhere = (whole.sum() - len(edge)) / max(observed.sum() - len(edge), 1)
    # Estimate the probability that this many samples would all be integers.
    chance = max(whole_beside, whole_elsewhere) ** len(edge)
    counts_rows = len(edge) > 2 and bool((np.diff(edge) == 1).all())
    return _EndColumn(True, chance < 1e-3, len(np.unique(edge)), counts_rows)
