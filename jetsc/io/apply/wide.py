"""Building series from a wide table, in which a row holds a series or one channel of a series."""

import re
from typing import NamedTuple

import numpy as np

from jetsc.io.apply.labels import label_text, labels_at, series_labels
from jetsc.io.names import name_key
from jetsc.io.parse.cells import Text
from jetsc.io.table import Table, cached_by
from jetsc.series.arrays import Dataset, blank_batch
from jetsc.series.schema import Schema

DATED = re.compile(r"(\D*)(\d+(?:[-/:]\d+|\.\d+\.\d+)[\d\-/:.+ TZ]*)")
_NUMBERED = re.compile(r"(.*?)(\d+(?:[.,]\d+)?(?:e-\d+)?)(\D*)", re.DOTALL)
_TOTALS_COLUMNS = 50  # This many columns are checked for a last row of totals.


class NumberedColumn(NamedTuple):
    """A column's index, with the number or the date (as written) in its name."""

    number: float | str
    column: int


def sample_groups(names: list[str], columns: list[int]) -> dict[str, list[NumberedColumn]]:
    """Group numbered columns by their stem, so x_0, x_1, y_0, y_1 give the groups x and y.

    A stem with only one column is left out.
    """
    groups: dict[str, list[NumberedColumn]] = {}
    for column in columns:
        name = names[column][:200]
        match = DATED.fullmatch(name)
        if match and not (match[1] and re.fullmatch(r"\d\d?-\d+", match[2])):
            groups.setdefault(name_key(match[1]), []).append(NumberedColumn(match[2], column))
        elif match := _NUMBERED.fullmatch(name):
            prefix, number, suffix = match[1], float(match[2].replace(",", ".")), match[3]
            stem = "_".join(filter(None, (name_key(prefix), name_key(suffix))))
            number = -number if prefix.endswith("-") else number
            groups.setdefault(stem, []).append(NumberedColumn(number, column))
    return {stem: samples for stem, samples in groups.items() if len(samples) > 1}


@cached_by("values missing")
def samples_of(table: Table, schema: Schema) -> np.ndarray:
    """The schema's sample columns as float64 (rows, columns)."""
    return table.numbers(table.find(schema, "values"), schema)


def apply_wide(table: Table, schema: Schema) -> tuple[Dataset, Text]:
    """Build the series, with `x` as (cases, channels, time), and give each row's series."""
    ids, label, values = (table.find(schema, role) for role in ("id", "label", "values"))
    groups = sample_groups(table.names, values)
    stems = tuple(groups) if sum(map(len, groups.values())) == len(values) else ("",)
    x = samples_of(table, schema).reshape(len(table.rows), len(stems), -1)
    _refuse_empty_rows(table, schema, np.isnan(x).all(axis=(1, 2)))
    last = x[-1].ravel()[:_TOTALS_COLUMNS]
    others = x[:-1].reshape(len(x) - 1, x[0].size)[:, :_TOTALS_COLUMNS]
    if len(x) > 3 and last.std() and np.allclose(last, np.nansum(others, axis=0), rtol=1e-3):
        raise ValueError(f"{table.locate(-1)} is the total of the rows above it: remove it")
    if schema.channel:
        x, series, channels = _by_channel(table, schema, x)
        y = series_labels(table, label[0], series) if label else None
        return Dataset(x, y, series.words.astype(str), channels), series
    rows = np.arange(len(x))
    names = table.joined_text(ids).at().astype(str) if ids else None
    if names is None and table.runs and len(table.runs.words) == len(rows):
        names = table.runs.words.astype(str)
    y = labels_at(table, label, rows) if label else None
    data = Dataset(x, y, names, stems if len(stems) > 1 else None)
    return data, Text(rows, rows.astype(str) if names is None else names)


def _refuse_empty_rows(table: Table, schema: Schema, empty: np.ndarray) -> None:
    if not empty.any():
        return
    label = table.find(schema, "label")
    unlabelled = label_text(table, label[0]).blank if label else empty
    if table.has_header and not schema.channel and (notes := empty & unlabelled).any():
        # Such a row is most likely a footnote.
        raise ValueError(f"{table.locate(notes.argmax())} has no samples")
    if (empty != unlabelled).all():
        raise ValueError(
            f"{table.locate(empty.argmax())} has a label and no samples: a label must be on the "
            "same row as its samples"
        )


def _by_channel(
    table: Table, schema: Schema, x: np.ndarray
) -> tuple[np.ndarray, Text, tuple[str, ...]]:
    """Gather rows (rows, 1, time) that each hold one channel of a series."""
    if x.shape[1] > 1 or not schema.id:
        raise ValueError("with a channel a row, name the series with --id, and one run of --values")
    series, channel = (
        table.required_text(table.find(schema, role), role) for role in ("id", "channel")
    )
    names, codes = np.unique(channel.at(), return_inverse=True)
    firsts = np.unique(series.codes * len(names) + codes, return_index=True)[1]
    if len(firsts) < len(x):
        row = np.setdiff1d(np.arange(len(x)), firsts)[0]
        raise ValueError(f"{table.locate(row)} repeats an id and a channel: see --id and --channel")
    batch = blank_batch(len(series.words), len(names), x.shape[2])
    batch[series.codes, codes] = x[:, 0]
    return batch, series, tuple(names)
