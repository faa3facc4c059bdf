"""Inferring the schema of a wide table (one series a row): its columns' roles and time order."""

import re
from collections import Counter

import numpy as np
import pyarrow as pa

from jetsc.io.apply.labels import is_one_hot
from jetsc.io.apply.wide import DATED, NumberedColumn, sample_groups, samples_of
from jetsc.io.errors import Ambiguous
from jetsc.io.hints import Hints
from jetsc.io.infer.clock import time_format_choices
from jetsc.io.infer.headerless import headerless_roles, refuse_hidden_labels
from jetsc.io.infer.roles import Roles, with_roles, with_subject_group
from jetsc.io.names import extend_option, listed, only_one
from jetsc.io.parse.cells import Text
from jetsc.io.parse.times import parse_times
from jetsc.io.table import Table
from jetsc.series.schema import Schema


def infer_wide(table: Table, roles: Roles, hints: Hints, from_archive: bool) -> Schema:
    """Infer the rest of a wide table's schema. A row may also hold one channel of a series."""
    stated = hints.stated
    index = [column for column in roles.counter[:1] if "" not in table.text(column).words]
    roles = roles._replace(id=roles.id or index, time=[])
    series = table.joined_text(roles.id) if roles.id else Text(*[np.arange(len(table.rows))] * 2)
    if stated.channel is None and roles.id and len(series.words) == len(table.rows):
        roles = roles._replace(channel=[])  # With one row a series, no column names channels.
    only_one(roles.channel, table.names, "channel")
    if stated.label is None:
        only_one(roles.label, table.names, "label")
    roles = with_subject_group(table, roles, hints, series)
    if stated.values is None and table.has_header:
        roles = _without_free_text(table, roles, hints)
    elif stated.values is None:
        roles = headerless_roles(table, roles, stated, from_archive)
    roles = roles._replace(values=_ordered_samples(table, roles, hints))
    schema = with_roles(table, roles, stated)
    if table.has_header and not roles.label and stated.label is None and stated.values is None:
        refuse_hidden_labels(samples_of(table, schema), [table.names[c] for c in roles.values])
    return schema.replace(step=None)


def _without_free_text(table: Table, roles: Roles, hints: Hints) -> Roles:
    """Take a column called y as the label, and once the label is known, drop columns of words."""
    label, values, stated = roles.label, roles.values, hints.stated
    if stated.label is None and not label:
        label = [column for column in values if table.names[column] in ("y", "Y")][:1]
    label_is_known = label or stated.label is not None or not hints.use_labels
    numbered = {s.column for group in sample_groups(table.names, values).values() for s in group}
    free_text = [c for c in values if c not in numbered and label_is_known and table.holds_words(c)]
    return roles._replace(label=label, values=[c for c in values if c not in (*label, *free_text)])


def _ordered_samples(table: Table, roles: Roles, hints: Hints) -> list[int]:
    """The sample columns, ordered by channel and then by time."""
    names, values, stated = table.names, roles.values, hints.stated
    groups = sample_groups(names, values)
    grouped = {sample.column for samples in groups.values() for sample in samples}
    if not values:
        raise ValueError("there are no columns of samples")
    if not groups or (stated.values is not None and len(grouped) < len(values)):
        return values
    if unnumbered := [names[column] for column in values if column not in grouped]:
        like = listed(sorted(grouped)[:2], names)
        others = {
            role: unnumbered[0] for role in ("label", "id", "group") if not getattr(roles, role)
        }
        cause = f"column {unnumbered[0]!r:.40} is not numbered like the samples ({like}, ...)"
        raise Ambiguous("ignore", [extend_option(stated.ignore, unnumbered[0])], cause, **others)
    channels = [_in_order(samples, names, hints) for samples in groups.values()]
    if len(channels) > 1 and not roles.label and stated.label is None and stated.values is None:
        for columns in (
            columns for columns in channels if is_one_hot(table.numbers(columns, stated)).all()
        ):
            cause = f"columns {listed(columns, names)} look like one-hot labels"
            raise Ambiguous("label", [_format_range(columns, names), "none"], cause)
    numbers = {frozenset(sample.number for sample in samples) for samples in groups.values()}
    if len(numbers) > 1 or (len(groups) > len(min(numbers)) and re.search(r"\d", min(groups))):
        firsts = listed([columns[0] for columns in channels], names)
        cause = f"columns {firsts} start runs that are not channels of one length, numbered by time"
        raise Ambiguous(
            "values", [_format_range(columns, names) for columns in channels], cause, layout="long"
        )
    return [column for columns in channels for column in columns]


def _in_order(samples: list[NumberedColumn], names: list[str], hints: Hints) -> list[int]:
    """One channel's columns in time order, by the numbers or dates in their names."""
    columns, written = [s.column for s in samples], [s.number for s in samples]
    if hints.stated.values is not None:
        return columns
    number, count = Counter(written).most_common(1)[0]
    if count > 1:
        duplicates = [sample.column for sample in samples if sample.number == number]
        raise ValueError(f"columns {listed(duplicates, names)} name the same sample")
    candidates = [np.array(written)]
    if dated := any(isinstance(number, str) for number in written):
        stamps = pa.array(list(map(str, written)))
        times = [parse_times(stamps, clock) for clock in time_format_choices(stamps, "", hints)]
        candidates = [candidate.values for candidate in times if candidate.valid.all()]
    lags = not dated and (candidates[0] <= 0).all() and not names[columns[0]].startswith("-")
    for steps in map(np.diff, candidates):
        # The hyphen in t-1, t-2, ... may or may not be a minus sign, so keep a monotonic order.
        if (steps > 0).all() or (lags and (steps < 0).all()):
            return columns
    orders = {tuple(np.argsort(candidate)) for candidate in candidates}
    if (
        len(orders) == 1
        and not lags
        and _sorting_is_safe(candidates[0], [names[c] for c in columns])
    ):
        return [columns[index] for index in orders.pop()]
    cause = (
        f"columns {listed(columns, names)} may run forwards or backwards in time, or in another "
        "order. To list them from the earliest,"
    )
    raise Ambiguous(
        "values", [_format_range(columns, names), _format_range(columns[::-1], names)], cause
    )


def _sorting_is_safe(numbers: np.ndarray, names: list[str]) -> bool:
    """Whether unsorted columns can be sorted by the numbers in their names.

    They cannot if the numbers run backwards, or wrap round as h23, h0, h1 do.
    """
    falls = np.diff(numbers) < 0
    if falls.all() or (falls.sum() == 1 and numbers[-1] < numbers[0]):  # It wraps round.
        return False
    # Large, uneven numbers may be dates, such as 15012021, unless they were sorted as text.
    gaps = np.diff(np.sort(numbers))
    as_text = names == sorted(names) and len({*map(len, names)}) > 1
    return bool(
        DATED.fullmatch(names[0]) or as_text or numbers.max() < 100 or np.allclose(gaps, gaps[0])
    )


def _format_range(columns: list[int], names: list[str]) -> str:
    return f"{names[columns[0]]}:{names[columns[-1]]}"
