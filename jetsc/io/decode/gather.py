"""A source of any kind, or its second table, decoded."""

import os
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path, PurePath
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jetsc.io.decode.formats import decode_one
from jetsc.io.decode.runs import as_run, describe_files, find_files, read_runs
from jetsc.io.errors import naming
from jetsc.io.hints import Hints, is_path
from jetsc.io.infer.dialect import SAMPLE_ROWS, infer_decimal
from jetsc.io.infer.roles import is_like_training
from jetsc.io.parse.cells import Text, is_text
from jetsc.io.table import Table
from jetsc.series.arrays import Dataset

_SAMPLE_COLUMNS = 100  # that the decimal mark is found from


class Source(NamedTuple):
    """A decoded source.

    Attributes:
        name: its file's or folder's.
        contents: a table, or whole series.
        paths: its files, or its runs' folders, each with whether it was read.
        files: where each file or folder is a run, a row for each with its name and its folders'.
    """

    name: str
    contents: Dataset | Table
    paths: dict[str, bool]
    files: Table | None = None


def as_sources(source: Any) -> list[Any]:
    """One source or several, as a list."""
    if not (sources := list(source) if isinstance(source, list | tuple) else [source]):
        raise ValueError("there is nothing to read: the list is empty")
    return sources


def named_if_path(*sources: Any) -> Any:
    """A context that puts a lone file's name before any complaint about it."""
    is_named = len(sources) == 1 and is_path(sources[0])
    return naming(Path(sources[0]).expanduser()) if is_named else nullcontext()


def decode(sources: list[Any], hints: Hints, part: Sequence[str] = ()) -> Source:
    """The sources as one. If `part` lists some of their files, only those are read."""
    first = sources[0]
    if len(sources) == 1 and not (is_path(first) and Path(first).expanduser().is_dir()):
        with named_if_path(first):
            source = _lone(first, hints)
    elif all(map(is_path, sources)):
        source = _files(sources, hints, part)
    else:
        ids = list(map(str, range(len(sources))))
        source = Source("", read_runs(sources, ids, hints.stating(runs=None)), {})
    if not isinstance(source.contents, Table):
        return source
    with named_if_path(*sources):
        return source._replace(contents=_with_decimal(source.contents, hints))


def _files(sources: list[Any], hints: Hints, part: Sequence[str]) -> Source:
    paths, others = find_files(sources, hints.second)
    hints = hints.stating(runs=hints.stated.runs or hints.known.runs)
    by_folder = hints.stated.runs == "folder"
    runs = {path: os.path.dirname(os.path.abspath(path)) if by_folder else path for path in paths}
    is_read = dict.fromkeys(runs.values(), False) | {runs[path]: True for path in part or paths}
    files = describe_files(list(is_read))
    ids = dict(zip(is_read, files.text(0).at(), strict=True))
    table = read_runs(part or paths, [ids[runs[path]] for path in part or paths], hints)
    dialect = table.dialect.replace(runs=hints.stated.runs or "file")
    table = replace(table, dialect=dialect, skipped=table.skipped + others)
    name = PurePath(sources[0]).name if len(sources) == 1 else ""
    return Source(name, table, is_read, files.keep(np.array([*is_read.values()])))


def _lone(source: Any, hints: Hints) -> Source:
    """A lone file is a run if it is like those of training, where each file was one."""
    known, paths = hints.known, {os.path.expanduser(source): True} if is_path(source) else {}
    may_be_run = (hints.stated.runs or known.runs) == "file" and bool(paths)
    one_run = hints.recordings or (known.runs == "file" and not known.header)
    name, decoded = decode_one(source, hints, one_run)
    if not (isinstance(decoded, Table) and (may_be_run or hints.recordings)):
        return Source(name, decoded, paths)
    run = as_run(decoded, hints)
    if not (may_be_run and (hints.stated.runs or is_like_training(run.names, run.headed, hints))):
        return Source(name, run if hints.recordings else decoded, paths)
    files = describe_files(list(paths))
    runs = Text(np.zeros(len(run.rows), dtype=np.int64), files.text(0).words)
    run = replace(run, runs=runs, dialect=run.dialect.replace(runs="file"))
    return Source(name, run, paths, files)


def decode_table(source: Any, hints: Hints) -> Table:
    """A table beside the series: of labels, events or costs. Labels may be a dict or a list."""
    if isinstance(source, dict | pd.Series):
        source = pd.Series(source).rename_axis("id").rename("label").reset_index()
    elif isinstance(source, list | tuple) or np.ndim(source) == 1:
        source = pd.DataFrame({"label": source})
    table = decode_one(source, hints, one_run=True)[1]
    if not isinstance(table, Table):
        raise ValueError("expected a table, not whole series")
    return _with_decimal(table, hints)


def _with_decimal(table: Table, hints: Hints) -> Table:
    """The table with the decimal mark that its top and bottom rows show."""
    columns = filter(is_text, table.columns[:: len(table.columns) // _SAMPLE_COLUMNS + 1])
    ends = (part for c in columns for part in (c[:SAMPLE_ROWS], c[SAMPLE_ROWS:][-SAMPLE_ROWS:]))
    cells = (cell for part in ends for cell in part.to_pylist() if cell)
    decimal = infer_decimal(cells, table.dialect.sep, hints)
    return replace(table, dialect=table.dialect.replace(decimal=decimal))
