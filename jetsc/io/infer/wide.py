"""The roles of a wide table's columns, and the order of its samples."""

import re
from collections import Counter

import numpy as np
import pyarrow as pa

from jetsc.io.apply.labels import is_one_hot
from jetsc.io.apply.wide import DATED, Sample, sample_groups, samples_of
from jetsc.io.errors import Ambiguous
from jetsc.io.hints import Hints
from jetsc.io.infer.clock import clock_choices
from jetsc.io.infer.headerless import headerless_roles, refuse_hidden_labels
from jetsc.io.infer.roles import Roles, with_roles, with_subject
from jetsc.io.names import extended, listed, only_one
from jetsc.io.parse.cells import Text
from jetsc.io.parse.times import parse_times
from jetsc.io.table import Table
from jetsc.series.schema import Schema


def infer_wide(table: Table, roles: Roles, hints: Hints, from_archive: bool) -> Schema:
    """The schema of a table with a series, or one channel of a series, a row."""
    stated = hints.stated
    index = [column for column in roles.counter[:1] if "" not in table.text(column).words]
    roles = roles._replace(id=roles.id or index, time=[])
    series = table.joined(roles.id) if roles.id else Text(*[np.arange(len(table.rows))] * 2)
    if stated.channel is None and roles.id and len(series.words) == len(table.rows):
        roles = roles._replace(channel=[])  # No series has several rows.
    only_one(roles.channel, table.names, "channel")
    if stated.label is None:
        only_one(roles.label, table.names, "label")
    roles = with_subject(table, roles, hints, series)
    if stated.values is None and table.headed:
        roles = _without_remarks(table, roles, hints)
    elif stated.values is None:
        roles = headerless_roles(table, roles, stated, from_archive)
    roles = roles._replace(values=_ordered_samples(table, roles, hints))
    schema = with_roles(table, roles, stated)
    if table.headed and not roles.label and stated.label is None and stated.values is None:
        refuse_hidden_labels(samples_of(table, schema), [table.names[c] for c in roles.values])
    return schema.replace(step=None)


def _without_remarks(table: Table, roles: Roles, hints: Hints) -> Roles:
    """With the label accounted for, a column of words is a remark."""
    label, values, stated = roles.label, roles.values, hints.stated
    if stated.label is None and not label:
        label = [column for column in values if table.names[column] in ("y", "Y")][:1]
    settled = label or stated.label is not None or not hints.use_labels
    numbered = {s.column for run in sample_groups(table.names, values).values() for s in run}
    others = [c for c in values if c not in numbered and settled and table.holds_words(c)]
    return roles._replace(label=label, values=[c for c in values if c not in (*label, *others)])


def _ordered_samples(table: Table, roles: Roles, hints: Hints) -> list[int]:
    """The columns of samples, by channel and then in time order."""
    names, values, stated = table.names, roles.values, hints.stated
    groups = sample_groups(names, values)
    grouped = {sample.column for samples in groups.values() for sample in samples}
    if not values:
        raise ValueError("there are no columns of samples")
    if not groups or (stated.values is not None and len(grouped) < len(values)):
        return values
    if strays := [names[column] for column in values if column not in grouped]:
        like = listed(sorted(grouped)[:2], names)
        others = {role: strays[0] for role in ("label", "id", "group") if not getattr(roles, role)}
        cause = f"column {strays[0]!r:.40} is not numbered like the samples ({like}, ...)"
        raise Ambiguous("ignore", [extended(stated.ignore, strays[0])], cause, **others)
    runs = [_in_order(samples, names, hints) for samples in groups.values()]
    if len(runs) > 1 and not roles.label and stated.label is None and stated.values is None:
        for run in (run for run in runs if is_one_hot(table.numbers(run, stated)).all()):
            cause = f"columns {listed(run, names)} look like one-hot labels"
            raise Ambiguous("label", [_span(run, names), "none"], cause)
    numbers = {frozenset(sample.number for sample in samples) for samples in groups.values()}
    if len(numbers) > 1 or (len(groups) > len(min(numbers)) and re.search(r"\d", min(groups))):
        firsts = listed([run[0] for run in runs], names)
        cause = f"columns {firsts} start runs that are not channels of one length, numbered by time"
        raise Ambiguous("values", [_span(run, names) for run in runs], cause, layout="long")
    return [column for run in runs for column in run]


def _in_order(samples: list[Sample], names: list[str], hints: Hints) -> list[int]:
    columns, written = [s.column for s in samples], [s.number for s in samples]
    if hints.stated.values is not None:
        return columns
    number, count = Counter(written).most_common(1)[0]
    if count > 1:
        twins = [sample.column for sample in samples if sample.number == number]
        raise ValueError(f"columns {listed(twins, names)} name the same sample")
    ways = [np.array(written)]
    if dated := any(isinstance(number, str) for number in written):
        stamps = pa.array(list(map(str, written)))
        times = [parse_times(stamps, clock) for clock in clock_choices(stamps, "", hints)]
        ways = [way.values for way in times if way.valid.all()]
    lags = not dated and (ways[0] <= 0).all() and not names[columns[0]].startswith("-")
    for steps in map(np.diff, ways):
        # The hyphen of t-1, t-2, ... may be a minus sign or not, so keep any steady order.
        if (steps > 0).all() or (lags and (steps < 0).all()):
            return columns
    orders = {tuple(np.argsort(way)) for way in ways}
    if len(orders) == 1 and not lags and _sorting_is_safe(ways[0], [names[c] for c in columns]):
        return [columns[slot] for slot in orders.pop()]
    cause = (
        f"columns {listed(columns, names)} may run forwards or backwards in time, or in another "
        "order. To list them from the earliest,"
    )
    raise Ambiguous("values", [_span(columns, names), _span(columns[::-1], names)], cause)


def _sorting_is_safe(numbers: np.ndarray, names: list[str]) -> bool:
    """Whether the numbers in names are their order, though the file has another."""
    falls = np.diff(numbers) < 0
    if falls.all() or (falls.sum() == 1 and numbers[-1] < numbers[0]):  # as h23, h0, h1 do
        return False
    # Large, uneven numbers may be dates, such as 15012021, unless they were sorted as text.
    gaps = np.diff(np.sort(numbers))
    as_text = names == sorted(names) and len({*map(len, names)}) > 1
    return bool(
        DATED.fullmatch(names[0]) or as_text or numbers.max() < 100 or np.allclose(gaps, gaps[0])
    )


def _span(columns: list[int], names: list[str]) -> str:
    return f"{names[columns[0]]}:{names[columns[-1]]}"
