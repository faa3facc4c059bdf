"""One file or object, parsed by its format into a table or series."""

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

from jetsc.io.arff import read_arff
from jetsc.io.binary import load_array, read_array, read_npz, read_parquet
from jetsc.io.delimited import read_delimited
from jetsc.io.options import ReadOptions, is_path
from jetsc.io.sources import (
    DECOMPRESSORS,
    MAX_BYTES,
    check_limit,
    find_splits,
    open_text,
    read_bytes,
    read_member,
)
from jetsc.io.table import Table, frame_table
from jetsc.io.ts import read_ts
from jetsc.series.arrays import Dataset, as_batch

ARCHIVE_FILE = re.compile(r".*_(TRAIN|TEST)(\.tsv|\.txt)?")

_UNSUPPORTED = re.compile(r"\.(xls|ods|jsonl?|mat|pkl|pickle|h5|feather|tsf)")


def parse(source: Any, options: ReadOptions, one_run: bool = False) -> tuple[str, Dataset | Table]:
    """The name and contents of a file, an open file, a data frame or an array."""
    if isinstance(source, pd.DataFrame):
        return "", frame_table(source, options.recordings)
    if hasattr(source, "dims"):
        return "", Dataset(as_batch(source))
    if isinstance(source, np.ndarray):
        return "", read_array(source, options, one_run)
    if hasattr(source, "__arrow_c_stream__") and hasattr(source, "columns"):  # polars, pyarrow
        return "", frame_table(pa.table(source).to_pandas(), options.recordings)
    if not (is_path(source) or hasattr(source, "read")):
        raise ValueError(f"expected a file, a folder, a data frame or an array: {source!r:.60}")
    with _damaged():
        if is_path(source):
            name, data = _unpack(Path(source).expanduser(), options.member)
        else:
            name, data = PurePath(str(getattr(source, "name", ""))).name, source.read(MAX_BYTES + 1)
            check_limit(len(data), MAX_BYTES, "bytes in a file")
            if isinstance(data, str):
                data, options = data.encode(), replace(options, encoding="utf-8")
        return name, _by_format(name, data, options, one_run)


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


def _by_format(name: str, data: bytes, options: ReadOptions, one_run: bool) -> Dataset | Table:
    match suffix := PurePath(name).suffix.lower():
        case ".npy":
            return read_array(load_array(data), options, one_run)
        case ".npz":
            return read_npz(data, options)
        case ".parquet" | ".pq":
            return read_parquet(data, options)
        case ".xlsx" | ".xlsm":
            from jetsc.io.workbook import sheet_as_csv  # openpyxl is slow to import.

            return read_delimited(sheet_as_csv(data, options), replace(options, sep=","))
    if _UNSUPPORTED.fullmatch(suffix):
        raise ValueError(f"{suffix} files are not read: save it as .csv, .xlsx or .parquet")
    data = data.decode(options.encoding).encode() if options.encoding else data
    content = (line for line in islice(open_text(data), 1000) if line.strip()[:1] not in "#%")
    first = next(content, "").lstrip().lower()
    if suffix == ".arff" or (suffix != ".ts" and first.startswith("@relation")):
        return read_arff(open_text(data), options)
    if suffix == ".ts" or re.match(r"@(problemname|timestamps|univariate|classlabel)\s", first):
        return read_ts(open_text(data), options)
    return read_delimited(data, options, bool(ARCHIVE_FILE.fullmatch(name)))
