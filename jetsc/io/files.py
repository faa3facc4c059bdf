"""`read_series`: files, folders, data frames or arrays as a Dataset."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import asdict, replace
from pathlib import Path, PurePath
from typing import Any

import numpy as np

from jetsc.io.cells import Text
from jetsc.io.columns import is_like_training, match_channels, remember
from jetsc.io.formats import ARCHIVE_FILE, parse
from jetsc.io.joins import attach, columns_in, folder_roles, join_labels, read_labels
from jetsc.io.layout import read_table
from jetsc.io.options import Reading, ReadOptions, as_keywords, is_path, read_options
from jetsc.io.runs import as_run, describe_files, find_files, read_runs
from jetsc.io.sources import naming
from jetsc.io.table import Table
from jetsc.series.arrays import Dataset, blank_batch, check_finite, time_last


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
    try:
        chosen = read_options(reading, channel_names, use_labels=use_labels, **options)
        return read_source(source, chosen)
    except ValueError as error:
        raise ValueError(as_keywords(str(error))) from None


def read_source(source: Any, options: ReadOptions) -> Dataset:
    """`read_series`, with messages that spell options as flags."""
    sources = list(source) if isinstance(source, list | tuple) else [source]
    if not sources:
        raise ValueError("there is nothing to read: the list is empty")
    name, parsed, files = _gather(sources, options)
    with _naming(options.labels):
        labels = None if options.labels is None else read_labels(options)
    with _naming(sources[0] if len(sources) == 1 else None):
        if isinstance(parsed, Table):
            parsed = _from_table(parsed, bool(ARCHIVE_FILE.fullmatch(name)), files, labels, options)
        data = _match_channels(parsed, options)
        check_finite(data.x)
        if options.every not in (None, "none") and data.clock is None:
            raise ValueError("--every needs a long table's times: name their column with --time")
    if labels is not None:
        with _naming(options.labels):
            data = join_labels(data, labels, options)
    if options.group not in (None, "none") and data.groups is None and options.use_labels:
        raise ValueError("--group needs a column of a table, or of a second one given as --labels")
    return _finished(data, PurePath(name).stem, files is not None, options)


def _naming(source: Any) -> Any:
    return naming(Path(source).expanduser()) if is_path(source) else nullcontext()


def _gather(sources: list[Any], options: ReadOptions) -> tuple[str, Dataset | Table, Table | None]:
    """The sources' name and contents, and a table of the files if each is a run."""
    first, known = sources[0], options.known
    if len(sources) == 1 and not (is_path(first) and Path(first).expanduser().is_dir()):
        with _naming(first):
            name, parsed = parse(first, options, one_run=known.by_file and not known.headed)
            if not (known.by_file and is_path(first) and isinstance(parsed, Table)):
                return name, parsed, None
            run = as_run(parsed, options)
        if not is_like_training(run.names, run.headed, options):
            return name, parsed, None
        files = describe_files([first])
        runs = Text(np.zeros(len(run.rows), dtype=np.int64), files.text(0).words)
        return name, replace(run, runs=runs), files
    if not all(map(is_path, sources)):
        return "", read_runs(sources, list(map(str, range(len(sources)))), options), None
    paths, others = find_files(sources, options.labels)
    files = describe_files(paths)
    table = read_runs(paths, files.text(0).at().tolist(), options)
    name = Path(first).name if len(sources) == 1 else ""
    return name, replace(table, skipped=table.skipped + others), files


def _from_table(
    table: Table,
    from_archive: bool,
    files: Table | None,
    labels: Table | None,
    options: ReadOptions,
) -> Dataset:
    """Read a table, less the roles that its folders or a table of labels play."""
    label, group = ([], []) if files is None else folder_roles(table, files, options)
    elsewhere: dict[str, Any] = {"label": "none"} if label or labels else {}
    grouped = group or (labels and columns_in(labels, options, "group"))
    if grouped and not columns_in(table, options, "group"):
        elsewhere["group"] = "none"
    data, _, series = read_table(table, replace(options, **elsewhere), from_archive)
    if files is None or table.runs is None:
        return data
    runs = np.zeros(len(data.x), dtype=np.int64)
    runs[series.codes] = table.runs.codes
    return attach(data, files, runs, label, group, options)


def _match_channels(data: Dataset, options: ReadOptions) -> Dataset:
    """Pick a model's channels by name, in its order. Unnamed channels go by position."""
    wanted = options.channel_names
    if not wanted or data.channels in (None, wanted):
        return data
    order = np.array(
        match_channels(data.channels or (), options, bool(data.columns.get("channel")))
    )
    x = blank_batch(len(data.x), len(wanted), data.x.shape[2])
    x[:, order >= 0] = data.x[:, order[order >= 0]]
    absent = tuple(np.array(wanted)[order < 0].tolist())
    return replace(data, x=x, channels=wanted, columns=data.columns | {"absent": absent})


def _finished(data: Dataset, name: str, by_file: bool, options: ReadOptions) -> Dataset:
    learned = data.reading or {}
    lacking = np.isnan(data.x).all(axis=2).any(axis=0)
    reading = Reading(
        **learned,
        roles=remember(data.columns, options, wide=learned.get("layout") == "wide"),
        by_file=by_file,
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
    )
    return replace(
        data,
        x=time_last(data.x[:, 0] if data.x.shape[1] == 1 else data.x),
        y=data.y if options.use_labels else None,
        name=name,
        reading=asdict(reading),
        columns={role: names for role, names in data.columns.items() if names},
    )
