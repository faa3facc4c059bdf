"""`read_series`: any supported file, or a DataFrame, as a Dataset."""

import io
import os
import re
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path, PurePath
from typing import Any

import pandas as pd

from jetsc.io.binary import read_npy, read_npz, read_parquet
from jetsc.io.columns import Roles, find_named, find_roles, listed, name_key
from jetsc.io.delimited import read_delimited, read_excel
from jetsc.io.long import read_long
from jetsc.io.options import ReadOptions
from jetsc.io.sources import DECOMPRESSORS, find_splits, open_text, read_bytes, read_member
from jetsc.io.table import Table, frame_table
from jetsc.io.ts import read_ts
from jetsc.io.wide import read_wide, sample_groups
from jetsc.series.arrays import Dataset, check_finite

_ARCHIVE_FILE = re.compile(r".*_(TRAIN|TEST)(\.tsv|\.txt)?")
_UNSUPPORTED = (".xls", ".ods", ".json", ".jsonl", ".mat", ".pkl", ".pickle", ".h5", ".feather")


def read_series(
    source: str | os.PathLike[str] | pd.DataFrame,
    *,
    channel_names: Sequence[str] | None = None,
    use_labels: bool = True,
    **options: Any,
) -> Dataset:
    """Read series from a file or a DataFrame. Where that is ambiguous, the error says what to add.

    Args:
        source: a text table (CSV, TSV, the archive's layouts), .ts, .arff, .npy, .npz, .parquet or
            .xlsx file, which may be compressed (.gz, .bz2, .xz, .zip); or a DataFrame.
        channel_names: a model's channels. Named channels are picked and ordered to match.
        use_labels: if false, a label column is set aside unread, so it may be partly empty.
        **options: the fields of `ReadOptions`: layout, id, time, label, values, channel, ignore,
            header, sep, decimal, time_format, encoding, sheet and member.

    Returns:
        A Dataset with x (cases, time) or (cases, channels, time); y is None without labels.
    """
    chosen, wanted = ReadOptions(**options), tuple(channel_names or ())
    if isinstance(source, pd.DataFrame):
        return _dataset(frame_table(source, chosen.decimal), "", chosen, wanted, use_labels)
    path = Path(source).expanduser()
    with _naming(path):
        with _damaged():
            name, data = _unpack(path, chosen.member)
            parsed = _parse(name, data, chosen, use_labels)
        del data
        return _dataset(parsed, name, chosen, wanted, use_labels)


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except UnicodeError:
        raise ValueError(
            f"{path}: the text is not in the expected encoding: save it as UTF-8, or give "
            "--encoding, such as cp1252 or utf-16"
        ) from None
    except ValueError as error:
        raise ValueError(f"{path}: {' '.join(str(error).splitlines())}") from None


@contextmanager
def _damaged() -> Iterator[None]:
    """Each format's library has its own exceptions for bad bytes; make them one."""
    try:
        yield
    except Exception as error:
        if isinstance(error, ValueError | MemoryError) or getattr(error, "filename", None):
            raise
        cause = str(error) or type(error).__name__
        raise ValueError(f"the file cannot be read: {cause:.200}") from error


def _unpack(path: Path, member: str | None) -> tuple[str, bytes]:
    """The name and contents of the file, or of the one compressed inside it."""
    data = read_bytes(path)
    if path.suffix.lower() != ".zip":
        return path.stem if path.suffix.lower() in DECOMPRESSORS else path.name, data
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        names = [name for name in archive.namelist() if not re.search(r"/$|^__MACOSX/", name)]
        pairs = list(find_splits(names).values())
        if member in ("train", "test") and len(pairs) == 1:
            member = pairs[0][member == "test"]
        if member is None and len(names) == 1:
            member = names[0]
        if member is None or member not in names:
            choices = ["train", "test"] if len(pairs) == 1 else names
            raise ValueError(f"choose a file with --member: {', '.join(choices):.200}")
        return PurePath(member).name, read_member(archive, member)


def _parse(name: str, data: bytes, options: ReadOptions, use_labels: bool) -> Dataset | Table:
    match PurePath(name).suffix.lower():
        case ".ts":
            return read_ts(open_text(data, options.encoding), options.time_format)
        case ".arff":
            from jetsc.io.arff import read_arff  # SciPy is slow to import.

            return read_arff(open_text(data, options.encoding))
        case ".npy":
            return read_npy(data, options)
        case ".npz":
            return read_npz(data, options, use_labels)
        case ".parquet" | ".pq":
            return read_parquet(data, options)
        case ".xlsx" | ".xlsm":
            return read_excel(data, options)
        case suffix if suffix in _UNSUPPORTED:
            raise ValueError(f"{suffix} files are not read: save it as .csv, .xlsx or .parquet")
    return read_delimited(data, options, bool(_ARCHIVE_FILE.fullmatch(name)))


def _dataset(
    parsed: Dataset | Table,
    name: str,
    options: ReadOptions,
    channel_names: tuple[str, ...],
    use_labels: bool,
) -> Dataset:
    if isinstance(parsed, Table):
        roles = find_roles(parsed.names, options, channel_names)
        layout = options.layout or _layout(parsed, roles, options, channel_names)
        # With the label and the series' identity accounted for, a column of words is a remark.
        label_is_settled = roles.label or options.label is not None or not use_labels
        if label_is_settled and (layout == "wide" or (roles.id and roles.time)):
            roles = _without_remarks(parsed, roles, options, channel_names)
        if layout == "long":
            parsed = read_long(parsed, roles, options, use_labels, channel_names)
        else:
            from_archive = bool(_ARCHIVE_FILE.fullmatch(name))
            parsed = read_wide(parsed, roles, options, use_labels, from_archive)
    data = _match_channels(parsed, channel_names, by_position=options.values is not None)
    check_finite(data.x)
    return replace(
        data,
        x=data.x[:, 0] if data.x.shape[1] == 1 else data.x,
        y=data.y if use_labels else None,
        name=PurePath(name).stem,
    )


def _without_remarks(
    table: Table, roles: Roles, options: ReadOptions, channel_names: tuple[str, ...]
) -> Roles:
    if options.values is not None or not table.headed:
        return roles
    groups = sample_groups(table.names, roles.values).values()
    numbered = {sample.column for samples in groups for sample in samples}
    channels = set(map(name_key, channel_names))
    return roles._replace(
        values=[
            column
            for column in roles.values
            if column in numbered
            or name_key(table.names[column]) in channels
            or not table.holds_remarks(column)
        ]
    )


def _layout(
    table: Table, roles: Roles, options: ReadOptions, channel_names: tuple[str, ...]
) -> str:
    """Long tables repeat their ids or have a time column; wide ones number their columns."""
    keys = {name_key(table.names[column]) for column in roles.values}
    has_channels = bool(channel_names) and keys >= set(map(name_key, channel_names))
    if options.time is not None or options.channel is not None or has_channels:
        return "long"
    groups = sample_groups(table.names, roles.values)
    numbered = 2 * sum(map(len, groups.values())) > len(roles.values)
    ids = pd.DataFrame({column: table.text(column) for column in roles.id})
    longest = min((ids[column].value_counts().max() for column in ids), default=0)
    if options.id is not None and roles.id:
        longest = ids.value_counts().max()
    if not numbered and (roles.time or longest > 1):
        return "long"
    if numbered and roles.time and longest > 1 and longest >= len(roles.values):
        return "long"
    listed_samples = options.values is not None and len(roles.values) > 1
    if (numbered or listed_samples) and (longest == 1 or not (roles.id or roles.time)):
        return "wide"
    raise ValueError(
        f"cannot tell from the columns ({listed(range(len(table.names)), table.names)}) whether a "
        "row is a series or a sample"
        + (", as ids repeat" if longest > 1 else "")
        + ": give --layout wide, or --layout long (with --id and --time for unusual names)"
    )


def _match_channels(data: Dataset, wanted: tuple[str, ...], by_position: bool) -> Dataset:
    """Pick a model's channels by name, in its order. Unnamed channels go by position."""
    if not wanted or not data.channels:
        return data
    order = find_named(wanted, data.channels)
    # Without ids, a column left over may be what tells the series apart.
    spare_is_safe = data.ids is not None or len(data.channels) == len(wanted)
    if order and spare_is_safe:
        return replace(data, x=data.x[:, order], channels=wanted)
    generic = len(wanted) == 1 and "value" in map(name_key, (*wanted, *data.channels))
    if len(data.channels) == len(wanted) and (by_position or generic):
        return replace(data, channels=wanted)
    raise ValueError(
        f"the channels are {', '.join(data.channels):.200}, but the model takes "
        f"{', '.join(wanted):.200}: list the columns for those, in that order, with --values"
    )
