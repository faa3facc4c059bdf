"""`read_recordings`: reading long tables (one sample a row), with a label for each sample."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jetsc.io.apply.events import SampleLabels
from jetsc.io.decode.gather import SourceLike, as_sources
from jetsc.io.decode.runs import find_files
from jetsc.io.errors import Ambiguous, options_as_keywords
from jetsc.io.hints import Hints, is_path, read_hints
from jetsc.io.names import extend_option
from jetsc.io.parse.times import SECOND
from jetsc.io.pipeline import read
from jetsc.series.arrays import Dataset
from jetsc.series.labels import parse_labels
from jetsc.series.recordings import Recordings
from jetsc.series.schema import Schema

# A large folder is read in parts of about this size, since a table of text takes far more memory
# than the samples in it.
_PART_BYTES = 2**26


class _Part(NamedTuple):
    """The recordings in one group of files, and the seconds between their samples if known."""

    data: Dataset
    sample_labels: SampleLabels | None
    interval: float | None


def read_recordings(
    source: SourceLike | Sequence[SourceLike],
    *,
    schema: Schema | None = None,
    reading: Mapping[str, Any] | None = None,
    channel_names: Sequence[str] | None = None,
    use_labels: bool = True,
    **options: Any,
) -> Recordings:
    """Read recordings, whose label may change at any sample, to fit or test a monitor.

    The source is one or more long tables, with one sample a row. The labels come from one of its
    columns, or from a second table of events, in which each row labels a segment of a recording.

    Args:
        source: A file or a data frame, or a folder or list with one for each recording. The file
            formats are the table formats of `read_series`.
        schema: The `schema` of an earlier result, edited or not. Each field that is set counts as
            an option, and `options` override it.
        reading: The `reading` of a monitor's training data. It supplies the options that you leave
            out, where they suit this source.
        channel_names: The channels to keep. Named channels are selected and ordered to match.
        use_labels: Whether to read labels.
        **options: The options of `read_series`, in which `label` names the column of labels, and
            two more. `events` is the table of events, which has options such as `events_start`,
            `events_stop`, `events_by` and `events_sep`. `unlabelled` is the label to give the
            samples that have none.

    Returns:
        A `Recordings`. Its `x` lists a float64 (channels, time) array for each recording. Its `y`
            lists a (time,) array of labels for each, with None at unlabelled samples, or is itself
            None without labels.

    Raises:
        Ambiguous: If the source can be read in several ways. The error names an option that
            resolves it.
        ValueError: If the source is malformed, is too large, or does not fit the options.

    Examples:
        >>> import pandas as pd
        >>> log = pd.DataFrame({"flow": [0.5, 0.6, 2.1, 2.3, 0.4]})
        >>> events = pd.DataFrame({"start": [2], "stop": [4], "label": ["leak"]})
        >>> recordings = jetsc.read_recordings(log, events=events, unlabelled="ok")
        >>> recordings.x[0].shape, recordings.y[0].tolist()
        ((1, 5), ['ok', 'ok', 'leak', 'leak', 'ok'])
    """
    with options_as_keywords():
        hints = read_hints(reading, channel_names, schema=schema, use_labels=use_labels, **options)
        return read_recording_source(source, hints)


def read_recording_source(source: SourceLike | Sequence[SourceLike], hints: Hints) -> Recordings:
    """`read_recordings` from hints. Its errors name options as command-line flags."""
    if hints.stated.layout == "wide":
        raise ValueError("recordings need a sample a row, not --layout wide")
    sources = as_sources(source)
    second = hints.second_source
    if hints.second_option == "events":
        second = _find_events_file(second, sources[0])
    hints = replace(hints, recordings=True, second_source=second)
    first, *others = _split_into_parts(sources, hints)
    parts = [_read_part(sources, hints, first)]
    data, _, interval = parts[0]
    # The first part fixes the channels, and how the other parts are read.
    later = hints.after(Schema.from_dict(data.reading or {}))
    parts += [_read_part(sources, later, part) for part in others]
    datasets = [part.data for part in parts]
    origins = [(dataset, case) for dataset in datasets for case in range(len(dataset.x))]
    return Recordings(
        [x for dataset in datasets for x in dataset.x],
        _decode_labels(parts, hints.stated.unlabelled),
        np.concatenate([dataset.ids for dataset in datasets]),
        data.channels,
        interval,
        data.name,
        groups=None
        if data.groups is None
        else np.concatenate([dataset.groups for dataset in datasets]),
        reading=data.reading,
        columns=data.columns,
        clock=partial(_stamp, origins) if data.clock else None,
        schema=data.schema,
    )


def _find_events_file(events: Any, source: Any) -> Any:
    """Look for the events in the working folder, then the recordings' folder, then its parent."""
    if not (is_path(events) and is_path(source)):
        return events
    home = Path(source).expanduser().absolute()
    home = home if home.is_dir() else home.parent
    candidates = [folder / Path(events).expanduser() for folder in (Path(), home, home.parent)]
    return next(filter(Path.exists, candidates), events)


def _split_into_parts(sources: list[Any], hints: Hints) -> list[list[str]]:
    """Split the files into groups of about `_PART_BYTES`, keeping each run's files together."""
    if not all(map(is_path, sources)):
        return [[]]
    by_folder, size = (hints.stated.runs or hints.known.runs) == "folder", 0
    parts: dict[int, list[str]] = {}
    part_of_run: dict[str, int] = {}
    for path in find_files(sources, hints.second_source)[0]:
        run = os.path.dirname(path) if by_folder else path
        parts.setdefault(part_of_run.setdefault(run, size // _PART_BYTES), []).append(path)
        size += os.path.getsize(path)
    return list(parts.values())


def _read_part(sources: list[Any], hints: Hints, part: list[str]) -> _Part:
    data, schema, placement, sample_labels = read(sources, hints, part)
    # A label for a whole recording applies to each of its samples.
    if data.y is not None:
        sample_labels = SampleLabels(
            [np.full(x.shape[1], case) for case, x in enumerate(data.x)], data.y
        )
    channels_named = hints.stated.values is not None or hints.stated.channels or schema.channel
    if sample_labels and not channels_named:
        _refuse_label_as_channel(data, sample_labels, hints)
    span, interval = schema.step or schema.every, None
    if (
        placement
        and placement.timeline
        and (times := placement.timeline.times).unit
        and span not in (None, "none")
    ):
        interval = (times.span(str(span)) or 0) * (times.unit or 0) / SECOND
    return _Part(data, sample_labels, interval)


def _refuse_label_as_channel(data: Dataset, sample_labels: SampleLabels, hints: Hints) -> None:
    """Raise `Ambiguous` for a channel that changes only when the label does, as it may leak it."""
    # The two rows say whether each channel ever changes, and whether it does under one label.
    changes, channels = np.zeros((2, len(data.x[0])), dtype=bool), data.channels or ()
    has_segment = False
    for x, codes in zip(data.x, sample_labels.codes, strict=True):
        changed, same_label = abs(np.diff(x)) > 0, (np.diff(codes) == 0) & (codes[1:] >= 0)
        changes |= [changed.any(axis=1), (changed & same_label).any(axis=1)]
        has_segment |= same_label.any()
    if has_segment and len(channels) > 1 and (suspect := changes[0] & ~changes[1]).any():
        name = channels[suspect.argmax()]
        cause = f"column {name!r} changes only when the label does, so it may give the answer away"
        raise Ambiguous(
            "ignore", [extend_option(hints.stated.ignore, name)], cause, values=channels
        )


def _stamp(origins: list[tuple[Dataset, int]], case: int, samples: int) -> str | None:
    """A recording's time stamp, from `origins`: each recording's part and its index there."""
    data, index = origins[case]
    return data.stamp(index, samples)


def _decode_labels(parts: list[_Part], unlabelled: str | None) -> list[np.ndarray] | None:
    """Each recording's (time,) labels. If numbers and text are mixed, one type is used for all."""
    encoded = [part.sample_labels for part in parts if part.sample_labels]
    labels = [label for one in encoded for label in one.labels.tolist()]
    if len(encoded) < len(parts) or not (labels or unlabelled):
        return None
    # `unlabelled` is text, so convert it to the number or Boolean label that it names, if any.
    candidates = [False, True] if labels and isinstance(labels[0], bool) else labels
    typed = {str(label).lower(): label for label in candidates if not isinstance(label, str)}
    labels += [] if unlabelled is None else [typed.get(unlabelled.lower(), unlabelled)]
    if len({isinstance(label, str) for label in labels}) > 1 or labels == [unlabelled]:
        labels = parse_labels(map(str, labels)).tolist()
    # The last entry is for unlabelled samples, whose code is -1.
    lookup = np.array(labels + [None] * (unlabelled is None), dtype=object)
    starts = accumulate((len(one.labels) for one in encoded), initial=0)
    return [
        lookup[np.where(codes < 0, -1, codes + start)]
        for one, start in zip(encoded, starts, strict=False)
        for codes in one.codes
    ]
