"""`read_series`: reading files, folders, data frames or arrays as a `Dataset`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from jetsc.io.apply.labels import MONITOR_ADVICE
from jetsc.io.decode.gather import SourceLike, as_sources
from jetsc.io.errors import options_as_keywords
from jetsc.io.hints import Hints, read_hints
from jetsc.io.pipeline import read
from jetsc.series.arrays import Dataset, time_last
from jetsc.series.schema import Schema


def read_series(
    source: SourceLike | Sequence[SourceLike],
    *,
    schema: Schema | None = None,
    reading: Mapping[str, Any] | None = None,
    channel_names: Sequence[str] | None = None,
    use_labels: bool = True,
    **options: Any,
) -> Dataset:
    """Read a set of time series, with at most one label for each.

    A table may be wide (one series a row) or long (one sample a row). The layout, the columns'
    roles and the time format are inferred unless options give them, and the result's `schema` shows
    every decision.

    Args:
        source: A path or an open file in one of these formats: a text table (CSV, TSV, the UCR
            archive's layouts), .ts, .arff, .npy, .npz, .parquet or .xlsx. A path may be compressed
            as .gz, .bz2, .xz or .zip. It may also be a pandas or polars frame, an array, or a
            folder or list with one file or frame for each run.
        schema: The `schema` of an earlier result, edited or not. Each field that is set counts as
            an option, and `options` override it.
        reading: The `reading` of a model's training data. It supplies the options that you leave
            out, where they suit this source.
        channel_names: The channels to keep. Named channels are selected and ordered to match.
        use_labels: Whether to read labels. If False, the label column is skipped, so it may be
            partly empty.
        **options: How to read the source, as the manual's page on data describes. The roles of
            columns are `id`, `time`, `label`, `group`, `channel`, `values` and `ignore`. The
            arrangement of the data is `layout`, `runs` and `time_axis`. Times take `time_format`,
            `time_unit`, `timezone`, `every`, `rate` and `restarts`. Files take `header`,
            `skip_rows`, `sep`, `decimal`, `missing`, `encoding`, `sheet` and `member`. `labels` is
            a second table that holds the labels, with options such as `labels_sep`.

    Returns:
        A `Dataset`. Its `x` is float64, padded with NaN, and has shape (cases, time) for one
            channel or (cases, channels, time) for several. Its `y` has shape (cases,), or is None
            without labels.

    Raises:
        Ambiguous: If the source can be read in several ways. The error names an option that
            resolves it.
        ValueError: If the source is malformed, is too large, or does not fit the options.

    Examples:
        >>> from pathlib import Path
        >>> text = "label,t0,t1,t2\\ngood,0.5,1.2,0.9\\nworn,0.4,2.7,3.1"
        >>> _ = Path("pumps.csv").write_text(text)
        >>> data = jetsc.read_series("pumps.csv")
        >>> data.x.shape, data.y.tolist(), data.schema.layout
        ((2, 3), ['good', 'worn'], 'wide')
    """
    with options_as_keywords():
        hints = read_hints(reading, channel_names, schema=schema, use_labels=use_labels, **options)
        return read_source(source, hints)


def read_source(source: SourceLike | Sequence[SourceLike], hints: Hints) -> Dataset:
    """`read_series` from hints. Its errors name options as command-line flags."""
    if hints.second_option == "events" or hints.stated.unlabelled != hints.known.unlabelled:
        option = "events" if hints.second_option == "events" else "unlabelled"
        raise ValueError(f"--{option} is for recordings{MONITOR_ADVICE}")
    data = read(as_sources(source), hints).data
    return replace(data, x=time_last(data.x[:, 0] if data.x.shape[1] == 1 else data.x))
