"""`read_recordings`: long tables as recordings, with a label for each sample."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jetsc.io.events import event_labels
from jetsc.io.files import Source, as_sources, finished, named_if_path, open_source
from jetsc.io.joins import join_labels
from jetsc.io.options import Reading, ReadOptions, is_path, read_options, spelled_for_python
from jetsc.io.runs import find_files
from jetsc.io.table import Coded, Rows
from jetsc.io.times import SECOND, Times
from jetsc.series.arrays import Dataset
from jetsc.series.labels import parse_labels
from jetsc.series.recordings import Recordings

_PART_BYTES = 2**26  # of files that are read as one table


class _Part(NamedTuple):
    data: Dataset
    coded: Coded | None
    interval: float | None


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
    first, *others = _parts(source, options)
    parts = [_read_part(source, options, first)]
    data, _, interval = parts[0]
    if others:
        known = Reading(**data.reading or {})
        later = replace(options, known=known, channel_names=data.channels or ())
        parts += [_read_part(source, later, part) for part in others]
    each = [part.data for part in parts]
    owners = [(own, case) for own in each for case in range(len(own.x))]
    return Recordings(
        [x for own in each for x in own.x],
        _decoded(parts, options),
        np.concatenate([own.ids for own in each]),
        data.channels,
        interval,
        data.name,
        groups=None if data.groups is None else np.concatenate([own.groups for own in each]),
        reading=data.reading,
        columns=data.columns,
        clock=partial(_stamp, owners) if data.clock else None,
    )


def _parts(source: Any, options: ReadOptions) -> list[np.ndarray | None]:
    """Masks of the files to read together, as a table takes far more room than its samples."""
    sources = as_sources(source)
    if not all(map(is_path, sources)):
        return [None]
    sizes = np.array([os.path.getsize(path) for path in find_files(sources, options.labels)[0]])
    numbers = (sizes.cumsum() - sizes) // _PART_BYTES
    return [numbers == number for number in np.unique(numbers)]


def _read_part(source: Any, options: ReadOptions, part: np.ndarray | None) -> _Part:
    opened = open_source(source, options, part)
    with named_if_path(options.labels):
        data, coded = _labels(opened, options)
    data = finished(data, opened, options)
    if coded and not (options.values or options.channel_names or "channel" in data.columns):
        _refuse_label_as_channel(data, coded)
    return _Part(data, coded, _interval(opened.rows and opened.rows.times, data.reading or {}))


def _refuse_label_as_channel(data: Dataset, coded: Coded) -> None:
    """A column that changes, but never while a label lasts, may be that label's code."""
    changes = np.zeros((2, len(data.x[0])), dtype=bool)
    lasts = False
    for x, codes in zip(data.x, coded.codes, strict=True):
        moves, within = abs(np.diff(x)) > 0, (np.diff(codes) == 0) & (codes[1:] >= 0)
        changes |= [moves.any(axis=1), (moves & within).any(axis=1)]
        lasts |= within.any()
    if lasts and len(data.x[0]) > 1 and (suspect := changes[0] & ~changes[1]).any():
        raise ValueError(
            f"column {(data.channels or ())[suspect.argmax()]!r} changes only when the label does, "
            "so it may give the answer away: leave it out with --ignore, or list the channels "
            "with --values"
        )


def _stamp(owners: list[tuple[Dataset, int]], case: int, samples: int) -> str | None:
    data, own = owners[case]
    return data.stamp(own, samples)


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
    place = place if place.is_dir() else place.parent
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


def _decoded(parts: list[_Part], options: ReadOptions) -> list[np.ndarray] | None:
    """Each recording's labels. Those from several places are all numbers, or else all text."""
    coded = [part.coded for part in parts if part.coded]
    labels = [label for own in coded for label in own.labels.tolist()]
    rest: Any = options.otherwise
    if len(coded) < len(parts) or not (labels or rest):
        return None
    flags = [False, True] if labels and isinstance(labels[0], bool) else labels
    typed = {str(label).lower(): label for label in flags if not isinstance(label, str)}
    labels += [] if rest is None else [typed.get(rest.lower(), rest)]
    if len({isinstance(label, str) for label in labels}) > 1 or labels == [rest]:
        labels = parse_labels(map(str, labels)).tolist()
    table = np.array(labels + [None] * (rest is None), dtype=object)
    starts = accumulate((len(own.labels) for own in coded), initial=0)
    return [
        table[np.where(codes < 0, -1, codes + start)]
        for own, start in zip(coded, starts, strict=False)
        for codes in own.codes
    ]
