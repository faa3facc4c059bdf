"""Reading each series' label and group, from a column or from a second table joined by id."""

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

MONITOR_ADVICE = (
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
    # Among integer labels, NA is how R writes a missing one. Among other labels, it is a class.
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
            location = table.locate(rows[valid.argmin()])
            raise ValueError(f"{location}: of several label columns, one must be 1 and the rest 0")
        return parse_labels(table.names[columns[index]] for index in flags.argmax(axis=1))
    text = label_text(table, columns[0]).at(rows)
    if (text == "").all():
        return None
    if (text == "").any():
        location = table.locate(rows[(text == "").argmax()], columns[0])
        raise ValueError(f"{location}: the label is missing")
    if not table.typed:
        return parse_labels(text)
    cells = table.columns[columns[0]]
    labels = text if is_text(cells) else np.array(cells.take(rows).to_pylist())
    return labels if labels.dtype.kind in "biuf" else text.astype(str)


def is_one_hot(flags: np.ndarray) -> np.ndarray:
    """A mask (rows,) of the rows of `flags` (rows, columns) that hold a single 1 among zeros."""
    return ((flags == 1).sum(axis=1) == 1) & ((flags != 0).sum(axis=1) == 1)


def encode_label_column(table: Table, column: int) -> tuple[np.ndarray, np.ndarray]:
    """Each row's index into a column's distinct labels, or -1 if missing; and those labels."""
    text = label_text(table, column)
    firsts = pd.Series(text.codes).drop_duplicates().index.to_numpy()[text.words != ""]
    if not len(firsts):
        return np.full(len(table.rows), -1), np.array([])
    labels, codes = np.unique(np.asarray(labels_at(table, [column], firsts)), return_inverse=True)
    by_word = np.full(len(text.words), -1)
    by_word[text.codes[firsts]] = codes
    return by_word[text.codes], labels


def row_per_series(table: Table, column: int, text: Text, series: Text, what: str) -> np.ndarray:
    """For each series, the first row that has a value in `text`: (cases,).

    The value may be on any or all of the series' rows, but two different values are an error.
    """
    rows = np.zeros(len(series.words), dtype=np.int64)
    rows[series.codes[::-1]] = np.arange(len(table.rows))[::-1]
    filled = np.flatnonzero(~text.blank) if "" in text.words else slice(None)
    if isinstance(filled, np.ndarray):
        rows[series.codes[filled[::-1]]] = filled[::-1]
    if (differs := (text.codes != text.codes[rows][series.codes])[filled]).any():
        row = np.arange(len(table.rows))[filled][differs.argmax()]
        owner = f"series {series.at(row)!r}" if series.at(row) else "the one series"
        raise ValueError(
            f"{table.locate(row, column)}: {owner} has the {what} "
            f"{text.at(rows[series.codes[row]])!r} and {text.at(row)!r}; --id names the column(s) "
            f"that tell series apart{MONITOR_ADVICE if what == 'labels' else ''}"
        )
    return rows


def series_labels(table: Table, column: int, series: Text) -> np.ndarray | None:
    """Each series' label, from a table with several rows for each; None if there are no labels."""
    rows = row_per_series(table, column, label_text(table, column), series, "labels")
    return labels_at(table, [column], rows)


def series_groups(table: Table, columns: list[int], series: Text) -> np.ndarray:
    """Each series' group (its subject or machine), from a table with one or more rows for each."""
    text = table.required_text(columns, "group")
    return text.at(row_per_series(table, columns[0], text, series, "groups")).astype(str)


def series_ids(data: Dataset) -> list[str]:
    """The series' ids, or else their indices as text, which is how `jetsc predict` names them."""
    return list(map(str, range(len(data.x)))) if data.ids is None else data.ids.tolist()


def join_labels(data: Dataset, table: Table, schema: Schema, is_split: bool) -> Dataset:
    """Add labels and groups from a table, matching its rows by id or else by position.

    `is_split` says that series were split where their clock restarts. A part such as "a/2" with no
    row then takes the row of "a".
    """
    keys, rows = table.find(schema, "id"), np.arange(len(data.x))
    if keys:
        ids = series_ids(data)
        if ((rows := find_ids(ids, text := table.joined_text(keys))) < 0).any() and is_split:
            parents = find_ids([re.sub(r"/\d+$", "", one) for one in ids], text)
            rows = np.where(rows < 0, parents, rows)
        if (rows < 0).any():
            raise ValueError(
                f"column {listed(keys, table.names)} has no row for series {ids[rows.argmin()]!r}"
            )
        for column in table.find(schema, "label")[:1]:
            row_per_series(table, column, label_text(table, column), text, "labels")
    elif len(table.rows) != len(data.x):
        raise ValueError("it needs a column of ids, or a row for each series if they have none")
    return attach_labels(data, table, rows, schema)


def attach_labels(data: Dataset, table: Table, rows: np.ndarray, schema: Schema) -> Dataset:
    """Add labels and groups from a table, given each series' row in `rows` (cases,)."""
    if label := table.find(schema, "label"):
        data = replace(data, y=labels_at(table, label, rows))
    if group := table.find(schema, "group"):
        table.keep(np.isin(np.arange(len(table.rows)), rows)).required_text(group, "group")
        data = replace(data, groups=table.joined_text(group).at(rows).astype(str))
    return data


def find_ids(ids: list[str], keys: Text) -> np.ndarray:
    """The first row of `keys` that matches each id, or -1.

    Matching is loose: a key may be a file's name with its suffix, and 7.0 matches 7 or 007.
    """
    firsts = np.unique(keys.codes, return_index=True)[1].tolist()
    rows: dict[Any, int] = {}
    # Stricter forms come later and take priority. A form that two keys share is dropped.
    for normalise in (_loose_id, run_name, str):
        forms = [normalise(word) for word in keys.words]
        clash = pd.Index(forms, dtype=object).duplicated(keep=False)
        rows |= {
            key: row for key, row, clashes in zip(forms, firsts, clash, strict=True) if not clashes
        }
    return np.array([rows.get(one, rows.get(_loose_id(one), -1)) for one in ids])


def _loose_id(word: str) -> Any:
    """An id without a file's folder and suffix, as a number if it is one."""
    name = run_name(PurePath(word).name) if run_name(word) != word else word
    number = parse_number(name, ".")
    return number if number is not None and abs(number) < 2**53 else name
