"""`read_series`: files, folders, data frames or arrays as a Dataset."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from jetsc.io.apply.labels import FOR_A_MONITOR
from jetsc.io.decode.gather import as_sources
from jetsc.io.errors import spelled_for_python
from jetsc.io.hints import Hints, read_hints
from jetsc.io.pipeline import read
from jetsc.series.arrays import Dataset, time_last
from jetsc.series.schema import Schema


def read_series(
    source: Any,
    *,
    schema: Schema | None = None,
    reading: Mapping[str, Any] | None = None,
    channel_names: Sequence[str] | None = None,
    use_labels: bool = True,
    **options: Any,
) -> Dataset:
    """Read series. The result's `schema` shows what was inferred.

    Args:
        source: a text table (CSV, TSV, the archive's layouts), .ts, .arff, .npy, .npz, .parquet or
            .xlsx file, which may be compressed (.gz, .bz2, .xz, .zip) or open; a pandas or polars
            frame; an array; or a folder, or a list of files or frames, with one for each run.
        schema: a result's `schema`, edited or not. Each field that it settles counts as an option.
        reading: the `reading` of the training data. It stands in for options where it suits.
        channel_names: a model's channels. Named channels are picked and ordered to match.
        use_labels: if false, a label column is set aside unread, so it may be partly empty.
        **options: layout, id, time, label, labels, group, values, channel, ignore, runs, every,
            restarts, rate, missing, header, skip_rows, sep, decimal, time_format, time_unit,
            timezone, time_axis, encoding, sheet and member. The table of labels has labels_sep and
            so on.

    Returns:
        A Dataset with x (cases, time) or (cases, channels, time); y is None without labels.

    Raises:
        Ambiguous: the source leaves a question open. The error names an option that settles it.
    """
    with spelled_for_python():
        hints = read_hints(reading, channel_names, schema=schema, use_labels=use_labels, **options)
        return read_source(source, hints)


def read_source(source: Any, hints: Hints) -> Dataset:
    """`read_series`, with messages that spell options as flags."""
    if hints.second_option == "events" or hints.stated.unlabelled != hints.known.unlabelled:
        option = "events" if hints.second_option == "events" else "unlabelled"
        raise ValueError(f"--{option} is for recordings{FOR_A_MONITOR}")
    data = read(as_sources(source), hints).data
    return replace(data, x=time_last(data.x[:, 0] if data.x.shape[1] == 1 else data.x))
