"""Tables with a series, or one channel of a series, a row."""

import re
from collections import Counter
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from jetsc.io.cells import Text
from jetsc.io.columns import Roles, listed, name_key, only_one
from jetsc.io.headerless import infer_roles, refuse_hidden_labels
from jetsc.io.options import ReadOptions
from jetsc.io.table import Found, Table, is_one_hot, series_labels
from jetsc.io.times import parse_times
from jetsc.series.arrays import Dataset, blank_batch

_NUMBERED = re.compile(r"(.*?)(\d+(?:[.,]\d+)?(?:e-\d+)?)(\D*)", re.DOTALL)
_DATED = re.compile(r"(\D*)(\d+(?:[-/:]\d+|\.\d+\.\d+)[\d\-/:.+ TZ]*)")


class _Sample(NamedTuple):
    number: float | str  # or a date as written
    column: int


def sample_groups(names: list[str], columns: list[int]) -> dict[str, list[_Sample]]:
    """Runs of numbered names, such as t0, t1, ... or x_0, x_1, ... and y_0, y_1, ..., by stem."""
    groups: dict[str, list[_Sample]] = {}
    for column in columns:
        name = names[column][:200]
        if (match := _DATED.fullmatch(name)) and not (
            match[1] and re.fullmatch(r"\d\d?-\d+", match[2])
        ):
            groups.setdefault(name_key(match[1]), []).append(_Sample(match[2], column))
        elif match := _NUMBERED.fullmatch(name):
            prefix, number, suffix = match[1], float(match[2].replace(",", ".")), match[3]
            stem = "_".join(filter(None, (name_key(prefix), name_key(suffix))))
            number = -number if prefix.endswith("-") else number
            groups.setdefault(stem, []).append(_Sample(number, column))
    return {stem: samples for stem, samples in groups.items() if len(samples) > 1}


def read_wide(table: Table, roles: Roles, options: ReadOptions, from_archive: bool) -> Found:
    """The series of a wide table: (cases, channels, time)."""
    roles = _settled(table, roles, options, from_archive)
    channels = _channels(table, roles, options)
    roles = roles._replace(values=[column for run in channels.values() for column in run])
    x = table.numbers(roles.values, options.sentinels).reshape(len(table.rows), len(channels), -1)
    if table.headed and not roles.label and options.label is None and options.values is None:
        refuse_hidden_labels(x.reshape(len(x), -1), [table.names[c] for c in roles.values])
    _refuse_empty_rows(table, roles, np.isnan(x).all(axis=(1, 2)))
    labelled = bool(roles.label) and options.use_labels
    if roles.channel:
        x, series, names = _by_channel(table, roles, x)
        y = series_labels(table, roles.label[0], series) if labelled else None
        return Found(Dataset(x, y, series.words.astype(str), names), roles, series)
    rows = np.arange(len(x))
    ids = table.joined(roles.id).at().astype(str) if roles.id else None
    if ids is None and table.runs and len(table.runs.words) == len(rows):
        ids = table.runs.words.astype(str)
    y = table.labels(roles.label, rows) if labelled else None
    data = Dataset(x, y, ids, tuple(channels) if len(channels) > 1 else None)
    return Found(data, roles, Text(rows, rows.astype(str) if ids is None else ids))


def _settled(table: Table, roles: Roles, options: ReadOptions, from_archive: bool) -> Roles:
    """The roles, with what only the cells can tell."""
    index = [column for column in roles.counter[:1] if "" not in table.text(column).words]
    label, ids, values = roles.label, roles.id or index, roles.values
    if options.channel is None and len(ids and table.joined(ids).words) == len(table.rows):
        roles = roles._replace(channel=[])  # No series has several rows.
    if options.label is None:
        only_one(label, table.names, "label")
    if options.values is not None:
        return roles._replace(id=ids)
    if not table.headed:
        found, ids, values = infer_roles(table, ids, values, options, from_archive)
        return roles._replace(label=label if found is None else [found], id=ids, values=values)
    if options.label is None and not label:
        label = [column for column in values if table.names[column] in ("y", "Y")][:1]
    # With the label accounted for, a column of words is a remark.
    settled = label or options.label is not None or not options.use_labels
    numbered = {s.column for run in sample_groups(table.names, values).values() for s in run}
    others = [c for c in values if c not in numbered and settled and table.holds_words(c)]
    values = [column for column in values if column not in (*label, *others)]
    return roles._replace(label=label, id=ids, values=values)


def _refuse_empty_rows(table: Table, roles: Roles, empty: np.ndarray) -> None:
    if not empty.any():
        return
    unlabelled = table.label_text(roles.label[0]).blank if roles.label else empty
    if table.headed and not roles.channel and (notes := empty & unlabelled).any():
        raise ValueError(f"{table.place(notes.argmax())} has no samples")  # a footnote, most likely
    if (empty != unlabelled).all():
        raise ValueError(
            f"{table.place(empty.argmax())} has a label and no samples: a label must be on the "
            "same row as its samples"
        )


def _by_channel(
    table: Table, roles: Roles, x: np.ndarray
) -> tuple[np.ndarray, Text, tuple[str, ...]]:
    """Gather rows (rows, 1, time) that each hold one channel of a series."""
    only_one(roles.channel, table.names, "channel")
    if x.shape[1] > 1 or not roles.id:
        raise ValueError("with a channel a row, name the series with --id, and one run of --values")
    series, channel = table.named(roles.id, "id"), table.named(roles.channel, "channel")
    names, codes = np.unique(channel.at(), return_inverse=True)
    firsts = np.unique(series.codes * len(names) + codes, return_index=True)[1]
    if len(firsts) < len(x):
        row = np.setdiff1d(np.arange(len(x)), firsts)[0]
        raise ValueError(f"{table.place(row)} repeats an id and a channel: see --id and --channel")
    batch = blank_batch(len(series.words), len(names), x.shape[2])
    batch[series.codes, codes] = x[:, 0]
    return batch, series, tuple(names)


def _channels(table: Table, roles: Roles, options: ReadOptions) -> dict[str, list[int]]:
    """Each channel's columns, in time order."""
    names, values = table.names, roles.values
    groups = sample_groups(names, values)
    grouped = {sample.column for samples in groups.values() for sample in samples}
    if not values:
        raise ValueError("there are no columns of samples")
    if not groups or (options.values is not None and len(grouped) < len(values)):
        return {"": values}
    if strays := [column for column in values if column not in grouped]:
        raise ValueError(
            f"column {listed(strays[:1], names)} is not numbered like the samples "
            f"({listed(sorted(grouped)[:2], names)}, ...): name it with --label, --id, --group or "
            "--channel, or leave it out with --ignore"
        )
    channels = {stem: _in_order(samples, names, options) for stem, samples in groups.items()}
    for run in (
        channels.values() if len(channels) > 1 and not (roles.label or options.label) else ()
    ):
        if options.values is None and is_one_hot(table.numbers(run, options.sentinels)).all():
            raise ValueError(
                f"columns {listed(run, names)} look like one-hot labels: give --label "
                f"{_span(run, names)}, or --label none if they are samples"
            )
    numbers = {frozenset(sample.number for sample in samples) for samples in groups.values()}
    if len(numbers) > 1 or (len(groups) > len(min(numbers)) and re.search(r"\d", min(groups))):
        firsts = [columns[0] for columns in channels.values()]
        raise ValueError(
            f"columns {listed(firsts, names)} start runs that are not channels of one length, "
            "numbered by time: choose the samples with --values FIRST:LAST, or give --layout long "
            "if each column is a channel"
        )
    return channels


def _in_order(samples: list[_Sample], names: list[str], options: ReadOptions) -> list[int]:
    columns, written = [s.column for s in samples], [s.number for s in samples]
    if options.values is not None:
        return columns
    number, count = Counter(written).most_common(1)[0]
    if count > 1:
        twins = [sample.column for sample in samples if sample.number == number]
        raise ValueError(f"columns {listed(twins, names)} name the same sample")
    if dated := any(isinstance(number, str) for number in written):
        times = parse_times(pa.array(list(map(str, written))), options)
        ways = [way.values for way in times if way.valid.all()]
    else:
        ways = [np.array(written)]
    lags = not dated and (ways[0] <= 0).all() and not names[columns[0]].startswith("-")
    for steps in map(np.diff, ways):
        # The hyphen of t-1, t-2, ... may be a minus sign or not, so keep any steady order.
        if (steps > 0).all() or (lags and (steps < 0).all()):
            return columns
    orders = {tuple(np.argsort(way)) for way in ways}
    if len(orders) == 1 and not lags and _sorting_is_safe(ways[0], [names[c] for c in columns]):
        return [columns[slot] for slot in orders.pop()]
    raise ValueError(
        f"columns {listed(columns, names)} may run forwards or backwards in time, or in another "
        f"order: give --values {_span(columns, names)} for the file's order, or list them from the "
        "earliest"
    )


def _sorting_is_safe(numbers: np.ndarray, names: list[str]) -> bool:
    """Whether the numbers in names are their order, though the file has another."""
    falls = np.diff(numbers) < 0
    if falls.all() or (falls.sum() == 1 and numbers[-1] < numbers[0]):  # as h23, h0, h1 do
        return False
    # Large, uneven numbers may be dates, such as 15012021, unless they were sorted as text.
    gaps, as_text = (
        np.diff(np.sort(numbers)),
        names == sorted(names) and len({*map(len, names)}) > 1,
    )
    return bool(
        _DATED.fullmatch(names[0]) or as_text or numbers.max() < 100 or np.allclose(gaps, gaps[0])
    )


def _span(columns: list[int], names: list[str]) -> str:
    return repr(f"{names[columns[0]]}:{names[columns[-1]]}")
