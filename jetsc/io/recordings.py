"""`read_recordings`: long tables as recordings, with a label for each sample."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from jetsc.io.events import event_labels
from jetsc.io.files import Source, as_sources, finished, named_if_path, open_source
from jetsc.io.joins import join_labels
from jetsc.io.options import ReadOptions, is_path, read_options, spelled_for_python
from jetsc.io.table import Coded, Rows
from jetsc.io.times import SECOND, Times
from jetsc.series.arrays import Dataset
from jetsc.series.labels import parse_labels
from jetsc.series.recordings import Recordings


def read_recordings(
    source: Any,
    *,
    reading: Mapping[str, Any] | None = None,
    channel_names: Sequence[str] | None = None,
    use_labels: bool = True,
    **options: Any,
) -> Recordings:
    """Read recordings whose label changes along the way, from tables with a sample a row.

    Args:
        source: a file or a data frame; or a folder, or a list of them, with one for each recording.
        reading, channel_names, use_labels: as `read_series` takes them.
        **options: those of `read_series`. `label` names the column of labels. Or `events` is a
            second table of labelled stretches, and `events_by` says whether it counts "rows" or
            "times". `unlabelled` is a label for the samples that have none.

    Returns:
        Recordings, with a (channels, time) array in x and (time,) labels in y for each.
    """
    with spelled_for_python():
        chosen = read_options(reading, channel_names, use_labels=use_labels, **options)
        return read_logs(source, chosen)


def read_logs(source: Any, options: ReadOptions) -> Recordings:
    """`read_recordings`, with messages that spell options as flags."""
    if options.events is not None and options.labels is not None:
        raise ValueError("give --events for labelled stretches, or --labels for whole recordings")
    if options.layout == "wide":
        raise ValueError("recordings need a sample a row, not --layout wide")
    second = options.labels if options.events is None else _beside(options.events, source)
    options = replace(options, recordings=True, labels=second)
    opened = open_source(source, options)
    with named_if_path(second):
        data, coded = _labels(opened, options)
    data = finished(data, opened, options)
    return Recordings(
        list(data.x),
        coded and _decoded(coded, options),
        np.asarray(data.ids),
        data.channels,
        _interval(opened.rows and opened.rows.times, data.reading or {}),
        data.name,
        groups=data.groups,
        reading=data.reading,
        columns=data.columns,
        clock=data.clock,
    )


def _interval(times: Times | None, reading: Mapping[str, Any]) -> float | None:
    span = reading["step"] or reading["every"]
    if not (times and times.unit) or span in (None, "none"):
        return None
    return (times.span(span) or 0) * times.unit / SECOND


def _beside(events: Any, source: Any) -> Any:
    """A file of events that is not in the working folder may be among the recordings, or above."""
    if not is_path(events) or not is_path(first := next(iter(as_sources(source)))):
        return events
    place = Path(first).expanduser().absolute()
    places = [folder / Path(events).expanduser() for folder in (Path(), place, place.parent)]
    return next(filter(Path.exists, places), events)


def _labels(opened: Source, options: ReadOptions) -> tuple[Dataset, Coded | None]:
    """The recordings with their ids and groups, and each sample's label."""
    data, rows = opened.data, opened.rows
    assert rows
    if data.ids is None:
        data = replace(data, ids=np.array([opened.name or "0"]))
    if options.events is not None and opened.labels:
        if not options.use_labels:
            return data, None
        return event_labels(data, rows, opened.labels, opened.paths, options)
    if opened.labels:
        data = join_labels(data, opened.labels, options)
    if not options.use_labels:
        return data, None
    if data.y is not None:
        codes = [np.full(length, case) for case, length in enumerate(rows.lengths)]
        return data, Coded(codes, data.y)
    return data, _from_column(rows)


def _from_column(rows: Rows) -> Coded | None:
    if rows.label is None:
        return None
    codes, labels = rows.table.coded_labels(rows.label)
    return Coded([_by_sample(codes, rows, case) for case in range(len(rows.lengths))], labels)


def _by_sample(codes: np.ndarray, rows: Rows, case: int) -> np.ndarray:
    """One recording's labels (time,), from those of the table's rows.

    On a grid a label lasts until the next row's. A gap has the label that both its ends have.
    """
    own, time = rows.of(case), np.arange(rows.lengths[case])
    found, has_row = np.full(len(time), -1), np.zeros(len(time), dtype=bool)
    labelled = own[codes[own] >= 0]
    found[rows.slots[labelled]], has_row[rows.slots[own]] = codes[labelled], True
    before = found[np.maximum.accumulate(time * has_row)]
    after = found[::-1][np.maximum.accumulate(time * has_row[::-1])][::-1]
    return before if rows.grid else np.where(before == after, before, -1)


def _decoded(coded: Coded, options: ReadOptions) -> list[np.ndarray] | None:
    labels = coded.labels.tolist()
    rest: Any = options.otherwise
    if rest is None and not labels:
        return None
    if rest is not None:
        others = [False, True] if coded.labels.dtype == bool else labels
        spelled = {str(label).lower(): label for label in others if not isinstance(label, str)}
        rest = spelled.get(rest.lower(), rest)
        if isinstance(rest, str):  # They are all numbers, or all text.
            *labels, rest = parse_labels(map(str, [*labels, rest])).tolist()
    table = np.array([*labels, rest], dtype=object)
    return [table[codes] for codes in coded.codes]
