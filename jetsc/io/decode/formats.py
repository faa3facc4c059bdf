"""Detecting the format of one file or in-memory object, and calling the decoder for it."""

import io
import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice
from pathlib import Path, PurePath
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from jetsc.io.decode.arff import read_arff
from jetsc.io.decode.binary import load_array, read_array, read_npz, read_parquet
from jetsc.io.decode.delimited import read_delimited
from jetsc.io.decode.frames import frame_table
from jetsc.io.decode.sources import DECOMPRESSORS, find_splits, open_text, read_bytes, read_member
from jetsc.io.decode.ts import read_ts
from jetsc.io.errors import Ambiguous
from jetsc.io.hints import Hints, is_path
from jetsc.io.limits import MAX_BYTES, check_limit
from jetsc.io.table import Table
from jetsc.series.arrays import Dataset, as_batch

# Files of the UCR archive have names like this, no header, and the label in the first column.
ARCHIVE_FILE = re.compile(r".*_(TRAIN|TEST)(\.tsv|\.txt)?")

_UNSUPPORTED = re.compile(r"\.(xls|ods|jsonl?|mat|pkl|pickle|h5|feather|tsf)")


def decode_one(source: Any, hints: Hints, one_run: bool = False) -> tuple[str, Dataset | Table]:
    """The name and contents of a path, an open file, a data frame or an array.

    With `one_run`, a 2-D array is a table of one run's samples instead of a set of series.
    """
    if isinstance(source, pd.DataFrame):
        return "", frame_table(source, hints.recordings)
    if hasattr(source, "dims"):  # xarray
        return "", Dataset(as_batch(source))
    if isinstance(source, np.ndarray):
        return "", read_array(source, hints, one_run)
    if hasattr(source, "__arrow_c_stream__") and hasattr(source, "columns"):  # polars, pyarrow
        return "", frame_table(pa.table(source).to_pandas(), hints.recordings)
    if not (is_path(source) or hasattr(source, "read")):
        raise ValueError(f"expected a file, a folder, a data frame or an array: {source!r:.60}")
    with _library_errors_as_value_errors():
        if is_path(source):
            name, data = _unpack(Path(source).expanduser(), hints.stated.member)
        else:
            name, data = PurePath(str(getattr(source, "name", ""))).name, source.read(MAX_BYTES + 1)
            check_limit(len(data), MAX_BYTES, "bytes in a file")
            if isinstance(data, str):
                data, hints = data.encode(), hints.stating(encoding=None)
        return name, _by_format(name, data, hints, one_run)


@contextmanager
def _library_errors_as_value_errors() -> Iterator[None]:
    """Convert the various exceptions that format libraries raise for corrupt data to ValueError."""
    try:
        yield
    except Exception as error:
        if isinstance(error, ValueError | MemoryError) or getattr(error, "filename", None):
            raise
        cause = str(error) or type(error).__name__
        raise ValueError(f"the file cannot be read: {cause:.200}") from error


def _unpack(path: Path, member: str | None) -> tuple[str, bytes]:
    """The name and contents of a file, or of the file compressed inside it."""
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
            raise Ambiguous("member", choices, "one of the zip's files must be chosen")
        return PurePath(member).name, read_member(archive, member)


def _by_format(name: str, data: bytes, hints: Hints, one_run: bool) -> Dataset | Table:
    match suffix := PurePath(name).suffix.lower():
        case ".npy":
            return read_array(load_array(data), hints, one_run)
        case ".npz":
            return read_npz(data, hints)
        case ".parquet" | ".pq":
            return read_parquet(data, hints)
        case ".xlsx" | ".xlsm":
            from jetsc.io.decode.workbook import sheet_as_csv  # openpyxl is slow to import.

            table = read_delimited(sheet_as_csv(data, hints), hints.stating(sep=","))
            return replace(table, dialect=table.dialect.replace(sep=None))
    if _UNSUPPORTED.fullmatch(suffix):
        raise ValueError(f"{suffix} files are not read: save it as .csv, .xlsx or .parquet")
    data = data.decode(hints.stated.encoding).encode() if hints.stated.encoding else data
    content = (line for line in islice(open_text(data), 1000) if line.strip()[:1] not in "#%")
    first = next(content, "").lstrip().lower()
    if suffix == ".arff" or (suffix != ".ts" and first.startswith("@relation")):
        return read_arff(open_text(data), hints.stated.missing)
    if suffix == ".ts" or re.match(r"@(problemname|timestamps|univariate|classlabel)\s", first):
        return read_ts(open_text(data), hints)
    return read_delimited(data, hints, bool(ARCHIVE_FILE.fullmatch(name)))
