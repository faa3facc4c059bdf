"""A table of events, each from its start up to but not including its stop, as samples' labels."""

import logging
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from jetsc.io.bounds import date_columns, find_bounds, with_dates_joined
from jetsc.io.cells import Text
from jetsc.io.columns import find_each, listed, name_key, only_one, role_of, select
from jetsc.io.doubts import SUBJECT
from jetsc.io.joins import attach, columns_in, find_ids
from jetsc.io.layout import shown_decimal
from jetsc.io.options import ReadOptions
from jetsc.io.runs import run_name
from jetsc.io.spans import find_spans
from jetsc.io.table import Coded, Rows, Table, per_series
from jetsc.series.arrays import Dataset
from jetsc.series.labels import plain_label

_RECORDING = re.compile(r"file(name)?|path|record|log|session|experiment")
_LABEL = re.compile(r"(event|trial|fault)?(type|kind|name|label)|event|fault|state|annotation")
_LONE_LABEL = "event"  # of a table that has no column of labels

_log = logging.getLogger("jetsc")


def event_labels(
    data: Dataset, rows: Rows, events: Table, paths: Mapping[str, bool], options: ReadOptions
) -> tuple[Dataset, Coded]:
    """The recordings with any groups that `events` gives, and each sample's label."""
    events = replace(events, decimal=shown_decimal(events, replace(options, decimal=None)) or ".")
    if rows.times and rows.times.kind in ("date", "utc"):
        events = with_dates_joined(events)
    bounds = find_bounds(events.names)
    free = [column for column in range(len(events.names)) if column not in bounds]
    keys, cases = _recordings(events, free, data, paths, options)
    group = columns_in(events, options, "group")
    if options.group is None and data.groups is None and not group:
        group = [c for c in free if SUBJECT.fullmatch(name_key(events.names[c]).removesuffix("id"))]
    unlisted = np.setdiff1d(np.arange(len(rows.lengths)), cases).tolist()
    data = _grouped(data, events, cases, unlisted, group, options)
    used = keys + group + date_columns(events.names)
    free = [c for c in free if c not in used and role_of(events.names[c]) != "counter"]
    label = _label_column(events, free, options)
    names = {
        "events": tuple(events.names[column] for column in (*keys, *bounds)),
        "label": () if label is None else (events.names[label],),
        "left out": data.columns["left out"] + tuple(events.names[c] for c in free if c != label),
    }
    if unlisted:
        ids = listed(unlisted, np.asarray(data.ids).tolist())
        _log.warning(f"No row of the events names these recordings, so they have none: {ids}.")
    # A row with neither bound only lists its recording.
    filled = ~(events.text(bounds[0]).blank & events.text(bounds[1]).blank) & (cases >= 0)
    coded = Coded([np.full(length, -1) for length in rows.lengths], np.array([]))
    if filled.any():
        events, cases = events.keep(filled), cases[filled]
        coded = _paint(events, label, cases, find_spans(events, bounds, cases, rows, options), rows)
    return replace(data, columns=data.columns | names), coded


def _recordings(
    events: Table, free: list[int], data: Dataset, paths: Mapping[str, bool], options: ReadOptions
) -> tuple[list[int], np.ndarray]:
    """The columns that name the recordings, and each event's (events,); -1 for a file not read."""
    ids, label = np.asarray(data.ids).tolist(), columns_in(events, options, "label")
    free = [c for c in free if c not in label and not _is_label(events.names[c])]
    usual = [c for c in free if _names_recordings(events.names[c])]
    same = find_each(data.columns.get("id", ()), events.names)
    choices = [same] if same and -1 not in same else [[c] for c in usual or free]
    if len(ids) == 1 and not (usual or choices == [same]):
        return [], np.zeros(len(events.rows), dtype=np.int64)
    found = [(keys, find_ids(ids, events.joined(keys))) for keys in choices]
    keys, firsts = max(found, key=lambda one: (one[1] >= 0).sum(), default=([], np.array([-1])))
    if not (usual or (firsts >= 0).any()):
        raise ValueError(f"it needs a column, id, that names each event's recording: {ids[0]!r}...")
    names = events.named(keys, "recording")
    if not (paths or data.columns.get("id")) and len(names.words) == len(ids) == 1:
        return keys, names.codes  # A lone data frame has no name to match.
    cases = np.full(len(names.words), -1)
    cases[names.codes[firsts[firsts >= 0]]] = np.flatnonzero(firsts >= 0)
    near = _files_near(paths) if -1 in cases else {}
    for code in np.flatnonzero(cases < 0):
        parts = run_name(names.words[code]).split("/")
        if near.get("/".join(parts[-2:]), near.get(parts[-1], True)):
            raise ValueError(
                f"{events.place((names.codes == code).argmax(), keys[0])}: there is no recording "
                f"{names.words[code]!r}; they are called {listed(range(len(ids)), ids)}"
            )
    return keys, cases[names.codes]


def _names_recordings(name: str) -> bool:
    key = name_key(name)
    return bool(_RECORDING.fullmatch(key) or (role_of(name) == "id" and "event" not in key))


def _is_label(name: str) -> bool:
    return role_of(name) == "label" or (
        name_key(name) != "name" and bool(_LABEL.fullmatch(name_key(name)))
    )


def _files_near(paths: Mapping[str, bool]) -> dict[str, bool]:
    """Names for the files in and beside the recordings' folders, and whether any was read."""
    read = {Path(path).absolute() for path, is_read in paths.items() if is_read}
    names: dict[str, bool] = {}
    for top in {Path(path).absolute().parent.parent for path in paths}:
        for file in top.glob("*/*"):
            for name in map(run_name, (file.name, f"{file.parent.name}/{file.name}")):
                names[name] = names.get(name, False) or file in read
    return names


def _grouped(
    data: Dataset,
    events: Table,
    cases: np.ndarray,
    unlisted: list[int],
    group: list[int],
    options: ReadOptions,
) -> Dataset:
    if not group:
        return data
    ids = np.asarray(data.ids).astype(object)
    if unlisted:
        raise ValueError(
            f"no row gives the {events.names[group[0]]} of recording {ids[unlisted[0]]!r}: add one "
            "with no start or stop, or give --group none"
        )
    events, owners = events.keep(cases >= 0), Text(cases[cases >= 0], ids)
    firsts = per_series(events, group[0], events.joined(group), owners, "groups")
    return attach(data, events, firsts, [], group, options)


def _label_column(events: Table, free: list[int], options: ReadOptions) -> int | None:
    if options.label is not None:
        return only_one(select(events.names, options.label, "label"), events.names, "label")
    usual = [column for column in free if _is_label(events.names[column])]
    return only_one(columns_in(events, options, "label") or usual or free, events.names, "label")


def _paint(
    events: Table, label: int | None, cases: np.ndarray, spans: np.ndarray, rows: Rows
) -> Coded:
    """Each sample's label, from the events' `spans` (events, 2). Those of one label may overlap."""
    codes, labels = np.zeros(len(cases), dtype=np.int64), np.array([_LONE_LABEL])
    if label is not None:
        codes, labels = events.coded_labels(label)
        if (codes < 0).any():
            raise ValueError(f"{events.place(codes.argmin(), label)}: the label is missing")
    painted = [np.full(length, -1) for length in rows.lengths]
    furthest: dict[int, int] = {}  # in each recording, the event that reaches furthest so far
    for event in np.argsort(spans[:, 0], kind="stable"):
        (start, stop), other = spans[event], furthest.setdefault(cases[event], event)
        if other != event and start < spans[other, 1]:
            if plain_label(labels[codes[other]]) != plain_label(labels[codes[event]]):
                raise ValueError(
                    f"{events.place(other)} and {events.place(event)} give one sample two labels: "
                    "an event must stop at or before the start of the next"
                )
            start = spans[other, 1]
        painted[cases[event]][start:stop] = codes[event]
        furthest[cases[event]] = event if stop > spans[other, 1] else other
    return Coded(painted, labels)
