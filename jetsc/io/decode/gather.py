"""The entry points for decoding: any source of series, and tables of labels, events or costs.

A run is the data of one file, frame or folder, in a source that has several of them.
"""

import os
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from pathlib import Path, PurePath
from typing import IO, Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from jetsc.io.decode.formats import decode_one
from jetsc.io.decode.runs import as_run, describe_files, find_files, read_runs
from jetsc.io.errors import prefixing_errors
from jetsc.io.hints import Hints, is_path
from jetsc.io.infer.dialect import SAMPLE_ROWS, infer_decimal
from jetsc.io.infer.roles import is_like_training
from jetsc.io.parse.cells import Text, is_text
from jetsc.io.table import Table
from jetsc.series.arrays import Dataset

# A path, an open file, a data frame or an array.
SourceLike: TypeAlias = str | os.PathLike[str] | IO[Any] | pd.DataFrame | ArrayLike

_SAMPLE_COLUMNS = 100  # The decimal mark is inferred from at most this many columns.


class Source(NamedTuple):
    """A decoded source.

    Attributes:
        name: The name of its file or folder.
        contents: A table, or whole series.
        paths: The path of each run's file or folder, mapped to whether it was read.
        files: If each file or folder is a run, a table of their names and parent folders.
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


def prefixing_path(*sources: Any) -> AbstractContextManager[None]:
    """If the source is a single path, put it before the message of any ValueError."""
    is_named = len(sources) == 1 and is_path(sources[0])
    return prefixing_errors(Path(sources[0]).expanduser()) if is_named else nullcontext()


def decode(sources: list[Any], hints: Hints, part: Sequence[str] = ()) -> Source:
    """Decode the sources into one. If `part` lists some of their files, only those are read."""
    first = sources[0]
    if len(sources) == 1 and not (is_path(first) and Path(first).expanduser().is_dir()):
        with prefixing_path(first):
            source = _decode_single(first, hints)
    elif all(map(is_path, sources)):
        source = _decode_files(sources, hints, part)
    else:
        ids = list(map(str, range(len(sources))))
        source = Source("", read_runs(sources, ids, hints.stating(runs=None)), {})
    if not isinstance(source.contents, Table):
        return source
    with prefixing_path(*sources):
        return source._replace(contents=_with_decimal(source.contents, hints))


def _decode_files(sources: list[Any], hints: Hints, part: Sequence[str]) -> Source:
    """Decode folders or several files into one table, which records each row's run."""
    paths, skipped = find_files(sources, hints.second_source)
    hints = hints.stating(runs=hints.stated.runs or hints.known.runs)
    by_folder = hints.stated.runs == "folder"
    runs = {path: os.path.dirname(os.path.abspath(path)) if by_folder else path for path in paths}
    is_read = dict.fromkeys(runs.values(), False) | {runs[path]: True for path in part or paths}
    files = describe_files(list(is_read))
    ids = dict(zip(is_read, files.text(0).at(), strict=True))
    table = read_runs(part or paths, [ids[runs[path]] for path in part or paths], hints)
    dialect = table.dialect.replace(runs=hints.stated.runs or "file")
    table = replace(table, dialect=dialect, skipped=table.skipped + skipped)
    name = PurePath(sources[0]).name if len(sources) == 1 else ""
    return Source(name, table, is_read, files.keep(np.array([*is_read.values()])))


def _decode_single(source: Any, hints: Hints) -> Source:
    """Decode one file or object.

    A file counts as a run, named after the file, if the `runs` option says so, or if the model was
    trained on one file for each run and this file has the same form.
    """
    known, paths = hints.known, {os.path.expanduser(source): True} if is_path(source) else {}
    may_be_run = (hints.stated.runs or known.runs) == "file" and bool(paths)
    one_run = hints.recordings or (known.runs == "file" and not known.header)
    name, decoded = decode_one(source, hints, one_run)
    if not (isinstance(decoded, Table) and (may_be_run or hints.recordings)):
        return Source(name, decoded, paths)
    run = as_run(decoded, hints)
    if not (
        may_be_run and (hints.stated.runs or is_like_training(run.names, run.has_header, hints))
    ):
        return Source(name, run if hints.recordings else decoded, paths)
    files = describe_files(list(paths))
    runs = Text(np.zeros(len(run.rows), dtype=np.int64), files.text(0).words)
    run = replace(run, runs=runs, dialect=run.dialect.replace(runs="file"))
    return Source(name, run, paths, files)


def decode_table(source: Any, hints: Hints) -> Table:
    """Decode a table of labels, events or costs. Labels may also be a dict or a list."""
    if isinstance(source, dict | pd.Series):
        source = pd.Series(source).rename_axis("id").rename("label").reset_index()
    elif isinstance(source, list | tuple) or np.ndim(source) == 1:
        source = pd.DataFrame({"label": source})
    table = decode_one(source, hints, one_run=True)[1]
    if not isinstance(table, Table):
        raise ValueError("expected a table, not whole series")
    return _with_decimal(table, hints)


def _with_decimal(table: Table, hints: Hints) -> Table:
    """The table with its decimal mark, inferred from its first and last rows."""
    columns = filter(is_text, table.columns[:: len(table.columns) // _SAMPLE_COLUMNS + 1])
    ends = (part for c in columns for part in (c[:SAMPLE_ROWS], c[SAMPLE_ROWS:][-SAMPLE_ROWS:]))
    cells = (cell for part in ends for cell in part.to_pylist() if cell)
    decimal = infer_decimal(cells, table.dialect.sep, hints)
    return replace(table, dialect=table.dialect.replace(decimal=decimal))
