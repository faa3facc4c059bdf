"""`read_series`: files, folders, data frames or arrays as a Dataset."""

import os
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import asdict, replace
from itertools import compress, repeat
from pathlib import Path, PurePath
from typing import Any, NamedTuple

import numpy as np

from jetsc.io.cells import Text
from jetsc.io.columns import is_like_training, match_channels, remember
from jetsc.io.formats import ARCHIVE_FILE, parse
from jetsc.io.joins import attach, columns_in, folder_roles, join_labels, read_labels
from jetsc.io.layout import read_table
from jetsc.io.options import (
    RECORDING_OPTIONS,
    Reading,
    ReadOptions,
    is_path,
    read_options,
    spelled_for_python,
)
from jetsc.io.runs import as_run, describe_files, find_files, read_runs
from jetsc.io.sources import naming
from jetsc.io.table import FOR_A_MONITOR, Rows, Table
from jetsc.series.arrays import Dataset, blank_batch, check_finite, time_last

_Gathered = tuple[str, Dataset | Table, list[str], Table | None]


class Source(NamedTuple):
    """A source's series, and what else joining and remembering them needs.

    Attributes:
        data: x is (cases, channels, time), or for recordings (cases,) arrays of (channels, time).
        rows: where a long table's rows went.
        labels: the second table.
        paths, by_file: the files, each with whether it was read; and whether each is a run.
    """

    data: Dataset
    rows: Rows | None
    labels: Table | None
    name: str
    paths: dict[str, bool]
    by_file: bool


def read_series(
    source: Any,
    *,
    reading: Mapping[str, Any] | None = None,
    channel_names: Sequence[str] | None = None,
    use_labels: bool = True,
    **options: Any,
) -> Dataset:
    """Read series. Where the source is ambiguous, the error says what to add.

    Args:
        source: a text table (CSV, TSV, the archive's layouts), .ts, .arff, .npy, .npz, .parquet or
            .xlsx file, which may be compressed (.gz, .bz2, .xz, .zip) or open; a pandas or polars
            frame; an array; or a folder, or a list of files or frames, with one for each run.
        reading: the `reading` of the training data. It stands in for options that are not given.
        channel_names: a model's channels. Named channels are picked and ordered to match.
        use_labels: if false, a label column is set aside unread, so it may be partly empty.
        **options: layout, id, time, label, labels, group, values, channel, ignore, every, missing,
            header, skip_rows, sep, decimal, time_format, time_axis, encoding, sheet and member.

    Returns:
        A Dataset with x (cases, time) or (cases, channels, time); y is None without labels.
    """
    with spelled_for_python():
        chosen = read_options(reading, channel_names, use_labels=use_labels, **options)
        return read_source(source, chosen)


def read_source(source: Any, options: ReadOptions) -> Dataset:
    """`read_series`, with messages that spell options as flags."""
    for name in RECORDING_OPTIONS:
        if getattr(options, name) is not None:
            raise ValueError(f"--{name.replace('_', '-')} is for recordings{FOR_A_MONITOR}")
    opened = open_source(source, options)
    with named_if_path(options.labels):
        data = join_labels(opened.data, opened.labels, options) if opened.labels else opened.data
    data = finished(data, opened, options)
    return replace(data, x=time_last(data.x[:, 0] if data.x.shape[1] == 1 else data.x))


def open_source(source: Any, options: ReadOptions, part: np.ndarray | None = None) -> Source:
    """The series in a source, before a second table is joined. `part` picks among its files."""
    sources = as_sources(source)
    name, parsed, paths, files = _gather(sources, options, part)
    with named_if_path(options.labels):
        labels = None if options.labels is None else read_labels(options)
    with named_if_path(sources[0] if len(sources) == 1 else None):
        rows = None
        if isinstance(parsed, Table):
            from_archive = bool(ARCHIVE_FILE.fullmatch(name))
            parsed, rows = _from_table(parsed, from_archive, files, labels, options)
        elif options.recordings:
            raise ValueError("this holds whole series: recordings need a table with a sample a row")
        else:
            check_finite(parsed.x)
        data = _match_channels(parsed, options)
        if options.every not in (None, "none") and data.clock is None:
            raise ValueError("--every needs a long table's times: name their column with --time")
    read = dict(zip(paths, repeat(True) if part is None else part, strict=False))
    return Source(data, rows, labels, PurePath(name).stem, read, files is not None)


def as_sources(source: Any) -> list[Any]:
    """One source or several, as a list."""
    if not (sources := list(source) if isinstance(source, list | tuple) else [source]):
        raise ValueError("there is nothing to read: the list is empty")
    return sources


def named_if_path(source: Any) -> Any:
    """A context that puts a file's name before any complaint about it."""
    return naming(Path(source).expanduser()) if is_path(source) else nullcontext()


def _gather(sources: list[Any], options: ReadOptions, part: np.ndarray | None) -> _Gathered:
    """The sources' name, contents and paths, and a table of the files if each is a run."""
    first = sources[0]
    if len(sources) == 1 and not (is_path(first) and Path(first).expanduser().is_dir()):
        return _gather_one(first, options)
    if not all(map(is_path, sources)):
        return "", read_runs(sources, list(map(str, range(len(sources)))), options), [], None
    paths, others = find_files(sources, options.labels)
    read, files = paths, describe_files(paths)
    if part is not None:
        read, files = list(compress(paths, part)), files.keep(part)
    table = read_runs(read, files.text(0).at().tolist(), options)
    name = Path(first).name if len(sources) == 1 else ""
    return name, replace(table, skipped=table.skipped + others), paths, files


def _gather_one(source: Any, options: ReadOptions) -> _Gathered:
    """A lone file is a run if it is like those of training, where each file was one."""
    known, paths = options.known, [os.path.expanduser(source)] if is_path(source) else []
    may_be_run = known.by_file and bool(paths)
    with named_if_path(source):
        one_run = options.recordings or (known.by_file and not known.headed)
        name, parsed = parse(source, options, one_run)
        if not (isinstance(parsed, Table) and (may_be_run or options.recordings)):
            return name, parsed, paths, None
        run = as_run(parsed, options)
    if not (may_be_run and is_like_training(run.names, run.headed, options)):
        return name, run if options.recordings else parsed, paths, None
    files = describe_files(paths)
    runs = Text(np.zeros(len(run.rows), dtype=np.int64), files.text(0).words)
    return name, replace(run, runs=runs), paths, files


def _from_table(
    table: Table,
    from_archive: bool,
    files: Table | None,
    labels: Table | None,
    options: ReadOptions,
) -> tuple[Dataset, Rows | None]:
    """Read a table, less the roles that its folders or a table of labels play."""
    label, group = ([], []) if files is None else folder_roles(table, files, options)
    elsewhere: dict[str, Any] = {"label": "none"} if label or labels else {}
    grouped = group or (labels and columns_in(labels, options, "group"))
    if grouped and not columns_in(table, options, "group"):
        elsewhere["group"] = "none"
    data, _, series, rows = read_table(table, replace(options, **elsewhere), from_archive)
    if files is None or table.runs is None:
        return data, rows
    runs = np.zeros(len(data.x), dtype=np.int64)
    runs[series.codes] = table.runs.codes
    return attach(data, files, runs, label, group, options), rows


def _match_channels(data: Dataset, options: ReadOptions) -> Dataset:
    """Pick a model's channels by name, in its order. Unnamed channels go by position."""
    wanted = options.channel_names
    if not wanted or data.channels in (None, wanted):
        return data
    order = np.array(
        match_channels(data.channels or (), options, bool(data.columns.get("channel")))
    )
    if options.recordings:
        x = np.fromiter((_picked(one[None], order)[0] for one in data.x), object)
    else:
        x = _picked(data.x, order)
    absent = tuple(np.array(wanted)[order < 0].tolist())
    return replace(data, x=x, channels=wanted, columns=data.columns | {"absent": absent})


def _picked(x: np.ndarray, order: np.ndarray) -> np.ndarray:
    picked = blank_batch(len(x), len(order), x.shape[2])
    picked[:, order >= 0] = x[:, order[order >= 0]]
    return picked


def finished(data: Dataset, source: Source, options: ReadOptions) -> Dataset:
    """The series with their name, and the `reading` that later files are read by."""
    if options.group not in (None, "none") and data.groups is None and options.use_labels:
        raise ValueError("--group needs a column of a table, or of a second one given as --labels")
    learned = data.reading or {}
    batches = [one[None] for one in data.x] if options.recordings else [data.x]
    lacking = np.any([np.isnan(x).all(axis=2).any(axis=0) for x in batches], axis=0)
    reading = Reading(
        **learned,
        roles=remember(data.columns, options, wide=learned.get("layout") == "wide"),
        by_file=source.by_file,
        channels=list(data.channels or ()),
        sparse=[n for n, lacks in zip(data.channels or (), lacking, strict=False) if lacks],
        missing=options.sentinels,
        time_format=options.time_format,
        time_axis=options.axis,
        header=options.headed or None,
        skip_rows=int(options.skip_rows or 0) or None,
        sep=options.separator,
        encoding=options.encoding,
        sheet=options.sheet,
        unlabelled=options.otherwise,
    )
    return replace(
        data,
        y=data.y if options.use_labels else None,
        name=source.name,
        reading=asdict(reading),
        columns={role: names for role, names in data.columns.items() if names},
    )
