"""Labels and groups: from a column, or from a second table that is joined by id."""

import re
from dataclasses import replace
from pathlib import PurePath
from typing import Any

import numpy as np
import pandas as pd

from jetsc.io.decode.sources import run_name
from jetsc.io.names import listed
from jetsc.io.parse.cells import MISSING, Text, is_text, parse_number
from jetsc.io.table import Table
from jetsc.series.arrays import Dataset
from jetsc.series.labels import parse_labels
from jetsc.series.schema import Schema

FOR_A_MONITOR = (
    ". A label that changes over time is a task for a monitor: see `jetsc fit --monitor`, or "
    "read_recordings in Python"
)
_MISSING_LABEL = ("", "?", "nan", "NaN", "#N/A", "<NA>")


def label_text(table: Table, column: int) -> Text:
    """A column of labels as text, with "" for a missing one."""
    codes, words = table.text(column)
    text = pd.Series(words, dtype=object)
    if table.dialect.decimal == ",":
        text = text.str.replace(r"^(-?\d+),(\d+([eE][+-]?\d+)?)$", r"\1.\2", regex=True)
    marked = text.str.lower().isin(set(MISSING) - {"none"})
    # Among plain numbers, NA is how R writes a gap; among words and codes it is a class.
    if table.typed or marked.all() or parse_labels(text[~marked]).dtype.kind != "i":
        marked = text.isin(_MISSING_LABEL)
    text = text.mask(marked, "")
    return Text(codes, words) if (text == words).all() else Text.of(codes, text)


def labels_at(table: Table, columns: list[int], rows: np.ndarray) -> np.ndarray | None:
    """The labels in some rows, or None if all are missing. Typed columns keep their type.

    Several columns are one-hot: the label is the name of the one that holds a 1.
    """
    if len(columns) > 1:
        flags = table.numbers(columns, Schema())[rows]
        if not (valid := is_one_hot(flags)).all():
            place = table.place(rows[valid.argmin()])
            raise ValueError(f"{place}: of several label columns, one must be 1 and the rest 0")
        return parse_labels(table.names[columns[slot]] for slot in flags.argmax(axis=1))
    text = label_text(table, columns[0]).at(rows)
    if (text == "").all():
        return None
    if (text == "").any():
        place = table.place(rows[(text == "").argmax()], columns[0])
        raise ValueError(f"{place}: the label is missing")
    if not table.typed:
        return parse_labels(text)
    cells = table.columns[columns[0]]
    labels = text if is_text(cells) else np.array(cells.take(rows).to_pylist())
    return labels if labels.dtype.kind in "biuf" else text.astype(str)


def is_one_hot(flags: np.ndarray) -> np.ndarray:
    """Which rows of (rows, columns) hold one 1 among zeros: (rows,)."""
    return ((flags == 1).sum(axis=1) == 1) & ((flags != 0).sum(axis=1) == 1)


def coded_labels(table: Table, column: int) -> tuple[np.ndarray, np.ndarray]:
    """Each row's place (rows,) among a column's distinct labels, or -1; and those labels."""
    text = label_text(table, column)
    firsts = pd.Series(text.codes).drop_duplicates().index.to_numpy()[text.words != ""]
    if not len(firsts):
        return np.full(len(table.rows), -1), np.array([])
    labels, codes = np.unique(np.asarray(labels_at(table, [column], firsts)), return_inverse=True)
    by_word = np.full(len(text.words), -1)
    by_word[text.codes[firsts]] = codes
    return by_word[text.codes], labels


def per_series(table: Table, column: int, text: Text, series: Text, what: str) -> np.ndarray:
    """A row that gives each series' one value, which may be on any or all of its rows: (cases,)."""
    rows = np.zeros(len(series.words), dtype=np.int64)
    rows[series.codes[::-1]] = np.arange(len(table.rows))[::-1]
    filled = np.flatnonzero(~text.blank) if "" in text.words else slice(None)
    if isinstance(filled, np.ndarray):
        rows[series.codes[filled[::-1]]] = filled[::-1]
    if (differs := (text.codes != text.codes[rows][series.codes])[filled]).any():
        row = np.arange(len(table.rows))[filled][differs.argmax()]
        owner = f"series {series.at(row)!r}" if series.at(row) else "the one series"
        raise ValueError(
            f"{table.place(row, column)}: {owner} has the {what} "
            f"{text.at(rows[series.codes[row]])!r} and {text.at(row)!r}; --id names the column(s) "
            f"that tell series apart{FOR_A_MONITOR if what == 'labels' else ''}"
        )
    return rows


def series_labels(table: Table, column: int, series: Text) -> np.ndarray | None:
    """One label a series, from a table with several rows for each."""
    rows = per_series(table, column, label_text(table, column), series, "labels")
    return labels_at(table, [column], rows)


def series_groups(table: Table, columns: list[int], series: Text) -> np.ndarray:
    """One group a series, from a table with one or more rows for each."""
    text = table.named(columns, "group")
    return text.at(per_series(table, columns[0], text, series, "groups")).astype(str)


def series_ids(data: Dataset) -> list[str]:
    """The series' ids, or else their positions, by which `jetsc predict` calls them."""
    return list(map(str, range(len(data.x)))) if data.ids is None else data.ids.tolist()


def join_labels(data: Dataset, table: Table, schema: Schema, is_split: bool) -> Dataset:
    """The series with the labels and groups that a table has for their ids, or in their order."""
    keys, rows = table.find(schema, "id"), np.arange(len(data.x))
    if keys:
        ids = series_ids(data)
        if ((rows := find_ids(ids, text := table.joined(keys))) < 0).any() and is_split:
            parents = find_ids([re.sub(r"/\d+$", "", one) for one in ids], text)
            rows = np.where(rows < 0, parents, rows)
        if (rows < 0).any():
            raise ValueError(
                f"column {listed(keys, table.names)} has no row for series {ids[rows.argmin()]!r}"
            )
        for column in table.find(schema, "label")[:1]:
            per_series(table, column, label_text(table, column), text, "labels")
    elif len(table.rows) != len(data.x):
        raise ValueError("it needs a column of ids, or a row for each series if they have none")
    return attach(data, table, rows, schema)


def attach(data: Dataset, table: Table, rows: np.ndarray, schema: Schema) -> Dataset:
    """The series with the labels and groups that a table has in their `rows` (cases,)."""
    if label := table.find(schema, "label"):
        data = replace(data, y=labels_at(table, label, rows))
    if group := table.find(schema, "group"):
        table.keep(np.isin(np.arange(len(table.rows)), rows)).named(group, "group")
        data = replace(data, groups=table.joined(group).at(rows).astype(str))
    return data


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
