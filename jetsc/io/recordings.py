"""`read_recordings`: long tables as recordings, with a label for each sample."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jetsc.io.apply.events import Coded
from jetsc.io.decode.gather import as_sources
from jetsc.io.decode.runs import find_files
from jetsc.io.errors import Ambiguous, spelled_for_python
from jetsc.io.hints import Hints, is_path, read_hints
from jetsc.io.names import extended
from jetsc.io.parse.times import SECOND
from jetsc.io.pipeline import read
from jetsc.series.arrays import Dataset
from jetsc.series.labels import parse_labels
from jetsc.series.recordings import Recordings
from jetsc.series.schema import Schema

_PART_BYTES = 2**26  # of files that are read as one table


class _Part(NamedTuple):
    data: Dataset
    coded: Coded | None
    interval: float | None


def read_recordings(
    source: Any,
    *,
    schema: Schema | None = None,
    reading: Mapping[str, Any] | None = None,
    channel_names: Sequence[str] | None = None,
    use_labels: bool = True,
    **options: Any,
) -> Recordings:
    """Read recordings whose label changes along the way, from tables with a sample a row.

    Args:
        source: a file or a data frame; or a folder, or a list of them, with one for each recording.
        schema, reading, channel_names, use_labels: as `read_series` takes them.
        **options: those of `read_series`. `label` names the column of labels. Or `events` is a
            second table of labelled stretches, whose own options are events_by, events_start,
            events_sep and so on. `unlabelled` is a label for the samples that have none.

    Returns:
        Recordings, with a (channels, time) array in x and (time,) labels in y for each.
    """
    with spelled_for_python():
        hints = read_hints(reading, channel_names, schema=schema, use_labels=use_labels, **options)
        return read_logs(source, hints)


def read_logs(source: Any, hints: Hints) -> Recordings:
    """`read_recordings`, with messages that spell options as flags."""
    if hints.stated.layout == "wide":
        raise ValueError("recordings need a sample a row, not --layout wide")
    sources = as_sources(source)
    second = _beside(hints.second, sources[0]) if hints.second_option == "events" else hints.second
    hints = replace(hints, recordings=True, second=second)
    first, *others = _parts(sources, hints)
    parts = [_read_part(sources, hints, first)]
    data, _, interval = parts[0]
    later = hints.after(Schema.from_dict(data.reading or {}))
    parts += [_read_part(sources, later, part) for part in others]
    each = [part.data for part in parts]
    owners = [(own, case) for own in each for case in range(len(own.x))]
    return Recordings(
        [x for own in each for x in own.x],
        _decoded(parts, hints.stated.unlabelled),
        np.concatenate([own.ids for own in each]),
        data.channels,
        interval,
        data.name,
        groups=None if data.groups is None else np.concatenate([own.groups for own in each]),
        reading=data.reading,
        columns=data.columns,
        clock=partial(_stamp, owners) if data.clock else None,
        schema=data.schema,
    )


def _beside(events: Any, source: Any) -> Any:
    """A file of events that is not in the working folder may be among the recordings, or above."""
    if not (is_path(events) and is_path(source)):
        return events
    place = Path(source).expanduser().absolute()
    place = place if place.is_dir() else place.parent
    places = [folder / Path(events).expanduser() for folder in (Path(), place, place.parent)]
    return next(filter(Path.exists, places), events)


def _parts(sources: list[Any], hints: Hints) -> list[list[str]]:
    """The files to read together, as a table takes far more room than its samples."""
    if not all(map(is_path, sources)):
        return [[]]
    by_folder, size = (hints.stated.runs or hints.known.runs) == "folder", 0
    parts: dict[int, list[str]] = {}
    numbers: dict[str, int] = {}  # each run's part
    for path in find_files(sources, hints.second)[0]:
        run = os.path.dirname(path) if by_folder else path
        parts.setdefault(numbers.setdefault(run, size // _PART_BYTES), []).append(path)
        size += os.path.getsize(path)
    return list(parts.values())


def _read_part(sources: list[Any], hints: Hints, part: list[str]) -> _Part:
    data, schema, placed, coded = read(sources, hints, part)
    if data.y is not None:
        coded = Coded([np.full(x.shape[1], case) for case, x in enumerate(data.x)], data.y)
    if coded and not (hints.stated.values is not None or hints.stated.channels or schema.channel):
        _refuse_label_as_channel(data, coded, hints)
    span, interval = schema.step or schema.every, None
    if placed and placed.line and (times := placed.line.times).unit and span not in (None, "none"):
        interval = (times.span(str(span)) or 0) * (times.unit or 0) / SECOND
    return _Part(data, coded, interval)


def _refuse_label_as_channel(data: Dataset, coded: Coded, hints: Hints) -> None:
    """A column that changes, but never while a label lasts, may be that label's code."""
    changes, channels = np.zeros((2, len(data.x[0])), dtype=bool), data.channels or ()
    lasts = False
    for x, codes in zip(data.x, coded.codes, strict=True):
        moves, within = abs(np.diff(x)) > 0, (np.diff(codes) == 0) & (codes[1:] >= 0)
        changes |= [moves.any(axis=1), (moves & within).any(axis=1)]
        lasts |= within.any()
    if lasts and len(channels) > 1 and (suspect := changes[0] & ~changes[1]).any():
        name = channels[suspect.argmax()]
        cause = f"column {name!r} changes only when the label does, so it may give the answer away"
        raise Ambiguous("ignore", [extended(hints.stated.ignore, name)], cause, values=channels)


def _stamp(owners: list[tuple[Dataset, int]], case: int, samples: int) -> str | None:
    data, own = owners[case]
    return data.stamp(own, samples)


def _decoded(parts: list[_Part], rest: Any) -> list[np.ndarray] | None:
    """Each recording's labels. Those from several places are all numbers, or else all text."""
    coded = [part.coded for part in parts if part.coded]
    labels = [label for own in coded for label in own.labels.tolist()]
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
