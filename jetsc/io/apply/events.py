"""Labelling each sample of a recording, from a label column or from a table of events.

An event covers the samples from its start up to, but not including, its stop. An event of zero
length labels one sample.
"""

import logging
from collections.abc import Mapping
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from jetsc.io.apply.labels import encode_label_column, find_ids, series_groups, series_ids
from jetsc.io.apply.long import Placement
from jetsc.io.apply.spans import Spans, bound_columns, event_spans
from jetsc.io.decode.sources import run_name
from jetsc.io.errors import Ambiguous
from jetsc.io.names import listed
from jetsc.io.parse.cells import Text
from jetsc.io.table import Table
from jetsc.series.arrays import Dataset
from jetsc.series.labels import plain_label
from jetsc.series.schema import Schema

_DEFAULT_LABEL = "event"  # Events have this label if their table has no label column.

_log = logging.getLogger("jetsc")


class SampleLabels(NamedTuple):
    """Integer-coded labels for the samples of recordings.

    Attributes:
        codes: For each recording, (time,) indices into `labels`, with -1 for no label.
        labels: The label that each code stands for.
    """

    codes: list[np.ndarray]
    labels: np.ndarray


def column_labels(placement: Placement, column: int) -> SampleLabels:
    """Label the samples from a column of the recordings.

    On a resampling grid, a label lasts until the next row. Otherwise, a gap in the times is
    labelled only if the rows at both its ends have the same label.
    """
    codes, labels = encode_label_column(placement.rows.table, column)
    sample_labels = SampleLabels([], labels)
    for case, length in enumerate(placement.lengths):
        (rows, sample_index), time = placement.of_case(case), np.arange(length)
        found, has_row = np.full(length, -1), np.zeros(length, dtype=bool)
        found[sample_index[codes[rows] >= 0]] = codes[rows][codes[rows] >= 0]
        has_row[sample_index] = True
        # Fill the samples that have no row, both forwards and backwards.
        before = found[np.maximum.accumulate(time * has_row)]
        after = found[::-1][np.maximum.accumulate(time * has_row[::-1])][::-1]
        sample_labels.codes.append(
            before if placement.grid else np.where(before == after, before, -1)
        )
    return sample_labels


def event_cases(
    events: Table, schema: Schema, data: Dataset, paths: Mapping[str, bool]
) -> np.ndarray:
    """The index of each event's recording, (events,), or -1 if it names a nearby, unread file."""
    ids, keys = series_ids(data), events.find(schema, "id")
    if not keys:
        if len(ids) > 1:
            raise ValueError(
                f"it needs a column, id, that names each row's recording: {ids[0]!r}..."
            )
        return np.zeros(len(events.rows), dtype=np.int64)
    names = events.required_text(keys, "recording")
    if not (paths or data.columns.get("id")) and len(names.words) == len(ids) == 1:
        return names.codes  # A lone data frame has no name to match.
    firsts, cases = find_ids(ids, names), np.full(len(names.words), -1)
    cases[names.codes[firsts[firsts >= 0]]] = np.flatnonzero(firsts >= 0)
    near = _files_near(paths) if -1 in cases else {}
    for code in np.flatnonzero(cases < 0):
        parts = run_name(names.words[code]).split("/")
        # An unmatched id is an error, unless it names a nearby file that was not read.
        if near.get("/".join(parts[-2:]), near.get(parts[-1], True)):
            cause = (
                f"{events.locate((names.codes == code).argmax(), keys[0])}: there is no recording "
                f"{names.words[code]!r}; they are called {listed(range(len(ids)), ids)}"
            )
            if len(ids) == 1 and firsts[0] < 0:
                raise Ambiguous("id", ["none"], f"{cause}. If the column only numbers its events,")
            raise ValueError(cause)
    return cases[names.codes]


def _files_near(paths: Mapping[str, bool]) -> dict[str, bool]:
    """Map each file name in the recordings' folders, or their siblings, to whether it was read."""
    read = {Path(path).absolute() for path, is_read in paths.items() if is_read}
    names: dict[str, bool] = {}
    for top in {Path(path).absolute().parent.parent for path in paths}:
        for file in top.glob("*/*"):
            for name in map(run_name, (file.name, f"{file.parent.name}/{file.name}")):
                names[name] = names.get(name, False) or file in read
    return names


def with_event_groups(data: Dataset, events: Table, schema: Schema, cases: np.ndarray) -> Dataset:
    """The recordings with their groups, if the events have a group column.

    A recording that no event names is an error if they have one, and otherwise gets a warning.
    """
    ids, group = series_ids(data), events.find(schema, "group")
    if unlisted := np.setdiff1d(np.arange(len(ids)), cases).tolist():
        if group:
            cause = f"no row gives the {events.names[group[0]]} of recording {ids[unlisted[0]]!r}"
            raise Ambiguous("group", ["none"], f"{cause}. Add one with no bounds, or else,")
        names = listed(unlisted, ids)
        _log.warning(f"No row of the events names these recordings, so they have none: {names}.")
    if not group:
        return data
    owners = Text(cases[cases >= 0], np.array(ids, dtype=object))
    return replace(data, groups=series_groups(events.keep(cases >= 0), group, owners))


def has_bounds(events: Table, schema: Schema, cases: np.ndarray) -> np.ndarray:
    """A mask of the rows that have a start, stop or duration and belong to a recording being read.

    A row with none of those only lists a recording that has no events.
    """
    columns = chain(*bound_columns(events, schema))
    return ~np.all([events.text(column).blank for column in columns], axis=0) & (cases >= 0)


def event_labels(
    events: Table, schema: Schema, cases: np.ndarray, placement: Placement, by_time: bool
) -> SampleLabels:
    """Label the samples from a table of events. `cases` gives each event's recording.

    With `by_time`, the table has one label for each time, and its rows may be unlabelled or lie
    outside their recordings.
    """
    sample_codes = [np.full(length, -1) for length in placement.lengths]
    if not (kept := has_bounds(events, schema, cases)).any():
        return SampleLabels(sample_codes, np.array([]))
    events, cases = events.keep(kept), cases[kept]
    spans = event_spans(events, schema, cases, placement)
    if not (spans.fit.any() if by_time else spans.fit.all()):
        raise ValueError(spans.problem)
    codes, labels = np.zeros(len(cases), dtype=np.int64), np.array([_DEFAULT_LABEL])
    for column in events.find(schema, "label"):
        codes, labels = encode_label_column(events, column)
        if (codes < 0).any() and not (by_time or schema.stop == "next"):
            raise ValueError(f"{events.locate(codes.argmin(), column)}: the label is missing")
    if (unknown := spans.unknown).any():
        _log.warning(
            f"{events.locate(unknown.argmax())} of the events has no length: it labels a sample."
        )
    _write_labels(sample_codes, events, spans, cases, SampleLabels([codes], labels))
    return SampleLabels(sample_codes, labels)


def _write_labels(
    sample_codes: list[np.ndarray],
    events: Table,
    spans: Spans,
    cases: np.ndarray,
    event_codes: SampleLabels,
) -> None:
    """Write the events' label codes into each recording's `sample_codes`.

    Events may overlap only if they have the same label. An event of zero length overrides others.
    """
    (codes,), labels = event_codes
    order = np.argsort(spans.order, kind="stable")
    order = order[(spans.fit & (codes >= 0))[order]]
    furthest: dict[int, int] = {}  # For each recording, the event that ends latest so far.
    for event in order[~spans.instant[order]]:
        (start, stop), other = spans.samples[event], furthest.setdefault(cases[event], event)
        if other != event and start < spans.samples[other, 1]:
            if plain_label(labels[codes[other]]) != plain_label(labels[codes[event]]):
                raise ValueError(
                    f"{events.locate(other)} and {events.locate(event)} give one sample two "
                    "labels: an event must stop at or before the start of the next"
                )
            start = spans.samples[other, 1]
        sample_codes[cases[event]][start:stop] = codes[event]
        furthest[cases[event]] = event if stop > spans.samples[other, 1] else other
    instants = order[spans.instant[order]]
    for case, indices in pd.Series(instants).groupby(cases[instants]).indices.items():
        sample_codes[case][spans.samples[instants[indices], 0]] = codes[instants[indices]]
