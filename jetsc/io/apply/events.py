"""Each sample's label: from a column of the recordings, or from a table of events.

An event runs from its start up to but not including its stop. One with no length labels one sample.
"""

import logging
from collections.abc import Mapping
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from jetsc.io.apply.labels import coded_labels, find_ids, series_groups, series_ids
from jetsc.io.apply.long import Placed
from jetsc.io.apply.spans import Spans, bound_columns, event_spans
from jetsc.io.decode.sources import run_name
from jetsc.io.errors import Ambiguous
from jetsc.io.names import listed
from jetsc.io.parse.cells import Text
from jetsc.io.table import Table
from jetsc.series.arrays import Dataset
from jetsc.series.labels import plain_label
from jetsc.series.schema import Schema

_LONE_LABEL = "event"  # of a table that has no column of labels

_log = logging.getLogger("jetsc")


class Coded(NamedTuple):
    """Labels for each sample: a (time,) array for each recording of places in `labels`, or -1."""

    codes: list[np.ndarray]
    labels: np.ndarray


def column_labels(placed: Placed, column: int) -> Coded:
    """The samples' labels, from those of their rows.

    On a grid a label lasts until the next row's. A gap has the label that both its ends have.
    """
    codes, labels = coded_labels(placed.rows.table, column)
    coded = Coded([], labels)
    for case, length in enumerate(placed.lengths):
        (own, slots), time = placed.of(case), np.arange(length)
        found, has_row = np.full(length, -1), np.zeros(length, dtype=bool)
        found[slots[codes[own] >= 0]], has_row[slots] = codes[own][codes[own] >= 0], True
        before = found[np.maximum.accumulate(time * has_row)]
        after = found[::-1][np.maximum.accumulate(time * has_row[::-1])][::-1]
        coded.codes.append(before if placed.grid else np.where(before == after, before, -1))
    return coded


def event_cases(
    events: Table, schema: Schema, data: Dataset, paths: Mapping[str, bool]
) -> np.ndarray:
    """Each event's recording (events,); -1 for a file that lies beside those that were read."""
    ids, keys = series_ids(data), events.find(schema, "id")
    if not keys:
        if len(ids) > 1:
            raise ValueError(
                f"it needs a column, id, that names each row's recording: {ids[0]!r}..."
            )
        return np.zeros(len(events.rows), dtype=np.int64)
    names = events.named(keys, "recording")
    if not (paths or data.columns.get("id")) and len(names.words) == len(ids) == 1:
        return names.codes  # A lone data frame has no name to match.
    firsts, cases = find_ids(ids, names), np.full(len(names.words), -1)
    cases[names.codes[firsts[firsts >= 0]]] = np.flatnonzero(firsts >= 0)
    near = _files_near(paths) if -1 in cases else {}
    for code in np.flatnonzero(cases < 0):
        parts = run_name(names.words[code]).split("/")
        if near.get("/".join(parts[-2:]), near.get(parts[-1], True)):
            cause = (
                f"{events.place((names.codes == code).argmax(), keys[0])}: there is no recording "
                f"{names.words[code]!r}; they are called {listed(range(len(ids)), ids)}"
            )
            if len(ids) == 1 and firsts[0] < 0:
                raise Ambiguous("id", ["none"], f"{cause}. If the column only numbers its events,")
            raise ValueError(cause)
    return cases[names.codes]


def _files_near(paths: Mapping[str, bool]) -> dict[str, bool]:
    """Names for the files in and beside the recordings' folders, and whether any was read."""
    read = {Path(path).absolute() for path, is_read in paths.items() if is_read}
    names: dict[str, bool] = {}
    for top in {Path(path).absolute().parent.parent for path in paths}:
        for file in top.glob("*/*"):
            for name in map(run_name, (file.name, f"{file.parent.name}/{file.name}")):
                names[name] = names.get(name, False) or file in read
    return names


def with_event_groups(data: Dataset, events: Table, schema: Schema, cases: np.ndarray) -> Dataset:
    """The recordings with any groups that the events give."""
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


def with_bounds(events: Table, schema: Schema, cases: np.ndarray) -> np.ndarray:
    """Which rows are events of the recordings: (rows,). One with no bound only lists its own."""
    columns = chain(*bound_columns(events, schema))
    return ~np.all([events.text(column).blank for column in columns], axis=0) & (cases >= 0)


def event_labels(
    events: Table, schema: Schema, cases: np.ndarray, placed: Placed, by_time: bool
) -> Coded:
    """The samples' labels. Labels `by_time` may be empty, or lie outside their recordings."""
    painted = [np.full(length, -1) for length in placed.lengths]
    if not (kept := with_bounds(events, schema, cases)).any():
        return Coded(painted, np.array([]))
    events, cases = events.keep(kept), cases[kept]
    spans = event_spans(events, schema, cases, placed)
    if not (spans.fit.any() if by_time else spans.fit.all()):
        raise ValueError(spans.fault)
    codes, labels = np.zeros(len(cases), dtype=np.int64), np.array([_LONE_LABEL])
    for column in events.find(schema, "label"):
        codes, labels = coded_labels(events, column)
        if (codes < 0).any() and not (by_time or schema.stop == "next"):
            raise ValueError(f"{events.place(codes.argmin(), column)}: the label is missing")
    if (unknown := spans.unknown).any():
        _log.warning(
            f"{events.place(unknown.argmax())} of the events has no length: it labels a sample."
        )
    _paint(painted, events, spans, cases, Coded([codes], labels))
    return Coded(painted, labels)


def _paint(
    painted: list[np.ndarray], events: Table, spans: Spans, cases: np.ndarray, coded: Coded
) -> None:
    """Events of one label may overlap. One with no length takes its sample from any other."""
    (codes,), labels = coded
    order = np.argsort(spans.order, kind="stable")
    order = order[(spans.fit & (codes >= 0))[order]]
    furthest: dict[int, int] = {}  # in each recording, the event that reaches furthest so far
    for event in order[~spans.instant[order]]:
        (start, stop), other = spans.samples[event], furthest.setdefault(cases[event], event)
        if other != event and start < spans.samples[other, 1]:
            if plain_label(labels[codes[other]]) != plain_label(labels[codes[event]]):
                raise ValueError(
                    f"{events.place(other)} and {events.place(event)} give one sample two labels: "
                    "an event must stop at or before the start of the next"
                )
            start = spans.samples[other, 1]
        painted[cases[event]][start:stop] = codes[event]
        furthest[cases[event]] = event if stop > spans.samples[other, 1] else other
    instants = order[spans.instant[order]]
    for case, own in pd.Series(instants).groupby(cases[instants]).indices.items():
        painted[case][spans.samples[instants[own], 0]] = codes[instants[own]]
