"""Tables with a series a row."""

import re
from collections import Counter
from typing import NamedTuple

import numpy as np
import pandas as pd

from jetsc.io.columns import Roles, listed, name_key, only_one
from jetsc.io.headerless import infer_roles, refuse_hidden_labels
from jetsc.io.options import ReadOptions
from jetsc.io.table import Table
from jetsc.io.times import time_ranks
from jetsc.series.arrays import Dataset

_NUMBERED = re.compile(r"(.*?)(\d+(?:[.,]\d+)?(?:e-\d+)?)(\D*)", re.DOTALL)
_DATE_OR_CLOCK = re.compile(r"\d+([-/:]\d+|\.\d+\.\d+)[\d\-/:.+ TZ]*")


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
    index = [column for column in roles.counter[:1] if table.text(column).all()]
    ids, values = roles.id or index, roles.values
    if options.label is None and label is None and options.values is None:
        label = next((column for column in values if table.names[column] in ("y", "Y")), None)
        values = [column for column in values if column != label]
    if not table.headed and options.values is None:
        label, ids, values = infer_roles(table, label, ids, values, options, from_archive)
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
        ids=table.joined(ids, "/").astype(str) if ids else None,
        groups=table.joined(roles.group, "/").astype(str) if roles.group else None,
        channels=tuple(channels) if len(channels) > 1 else None,
    )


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
            f"({listed(sorted(grouped)[:2], names)}, ...): name it with --label or --id, "
            "or leave it out with --ignore"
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
    if all(_DATE_OR_CLOCK.fullmatch(names[column]) for column in columns):
        stamps = pd.Series([names[column] for column in columns])
        ranks = time_ranks(stamps, np.zeros(len(columns)), lambda _: "header", options.time_format)
        samples = [_Sample(rank + 1, column) for rank, column in zip(ranks, columns, strict=True)]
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
