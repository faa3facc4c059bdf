"""Combining several files or frames into one table. Each is a run: one experiment or log."""

import glob
import os
import re
from codecs import BOM_UTF8
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from jetsc.io.decode.delimited import read_delimited
from jetsc.io.decode.formats import decode_one
from jetsc.io.decode.frames import frame_table
from jetsc.io.decode.sources import TABLE_SUFFIX, run_name
from jetsc.io.errors import Ambiguous, prefixing_errors
from jetsc.io.hints import Hints, is_path
from jetsc.io.limits import MAX_COLUMNS, MAX_ROWS, check_limit
from jetsc.io.names import find_each, name_key, role_of, select
from jetsc.io.parse.cells import Text
from jetsc.io.table import Table, concat_cells
from jetsc.series.arrays import check_size
from jetsc.series.schema import KEY_ROLES, Schema

_TEXT = re.compile(r"\.(csv|tsv|psv|txt|dat|data|log)$", re.IGNORECASE)
# Below this many bytes, finding a file's header takes longer than reading its rows.
_SMALL_FILE = 2**17
_MAX_JOINED_FILES = 500
_NOTES = re.compile(r"read_?me|licen[cs]e|~\$", re.IGNORECASE)


def find_files(paths: Sequence[Any], labels: Any) -> tuple[list[str], tuple[str, ...]]:
    """The data files in and below `paths`, and the names of the files that were skipped.

    A folder's files are in natural order. The file of `labels`, if it is among them, is left out.
    """
    files: dict[str, str] = {}
    skipped: list[str] = []
    for path in map(os.path.expanduser, paths):
        if not os.path.isdir(path):
            files[os.path.abspath(path)] = path
            continue
        # glob skips hidden files and folders.
        for below in sorted(glob.glob("**", root_dir=path, recursive=True), key=_natural_sort_key):
            file, name = os.path.join(path, below), os.path.basename(below)
            if not os.path.isfile(file) or "__MACOSX" in below:
                continue
            if (TABLE_SUFFIX.search(name) or "." not in name) and not _NOTES.match(name):
                files[os.path.abspath(file)] = file
            else:
                skipped.append(name)
    files.pop(os.path.abspath(os.path.expanduser(labels)) if is_path(labels) else "", None)
    if not files:
        raise ValueError(f"{paths[0]}: there are no tables or .npy files in it")
    return list(files.values()), tuple(skipped)


def describe_files(files: Sequence[Any]) -> Table:
    """A table with one row for each file, from which labels and groups can be taken.

    The column "file" is the shortest unique id of: the name, the relative path, and that path with
    its suffix. "folder" is the folder, and "folder1", "folder2", ... are its levels if it has
    several.
    """
    paths = [os.path.abspath(file) for file in files]
    top = os.path.commonpath([os.path.dirname(path) for path in paths])
    parts = [path[len(top) :].lstrip(os.sep).split(os.sep) for path in paths]
    choices = ([run_name(p[-1]) for p in parts], [run_name("/".join(p)) for p in parts])
    ids = next((c for c in choices if len(set(c)) == len(c)), ["/".join(p) for p in parts])
    levels = max(map(len, parts)) - 1
    columns = {
        "file": ids,
        "folder": ["/".join(p[:-1]) if levels else os.path.basename(top) for p in parts],
    }
    for level in range(levels if levels > 1 else 0):
        columns[f"folder{level + 1}"] = ["".join(p[:-1][level : level + 1]) for p in parts]
    runs = Text(np.arange(len(ids)), np.array(ids, dtype=object))
    return Table([*map(pa.array, columns.values())], [*columns], np.ones(len(ids), int), runs=runs)


def as_run(decoded: Any, hints: Hints) -> Table:
    """A decoded file as one run's table, transposed if it has no header and `time_axis` is 1."""
    if not isinstance(decoded, Table):
        raise ValueError("this holds whole series, so read it on its own")
    if decoded.has_header or hints.stated.time_axis not in (1, -1):
        return decoded
    samples = decoded.numbers(range(len(decoded.names)), hints.stated)
    return replace(frame_table(pd.DataFrame(samples.T), hints.recordings), typed=False)


def read_runs(sources: Sequence[Any], ids: Sequence[str], hints: Hints) -> Table:
    """Stack the sources' tables, matching columns by name. `ids` names the run of each source."""
    tables: list[Table] = []
    names: list[str] = []
    columns_by_table, runs, rows = [], [], 0
    for table, codes in _read_each(sources, hints):
        if tables and not {*table.names} <= {*names}:
            _refuse_unrelated_table(table, tables, sources[codes[0] - 1 : codes[0] + 1], hints)
        order = list(range(len(names))) if table.names == names else find_each(table.names, names)
        for index in (index for index, column in enumerate(order) if column < 0):
            order[index] = len(names)
            names.append(table.names[index])
        check_limit(rows := rows + len(table.rows), MAX_ROWS, "rows")
        check_limit(len(names), MAX_COLUMNS, "columns")
        check_size((rows, len(names)))
        tables.append(table)
        runs.append(codes)
        columns_by_table.append(dict(zip(order, table.columns, strict=True)))
    columns = [
        concat_cells(
            [
                present.get(column, pa.nulls(len(r)))
                for present, r in zip(columns_by_table, runs, strict=True)
            ]
        )
        for column in range(len(names))
    ]
    shared = set.intersection(*({*table.dialect.settled().items()} for table in tables))
    headings = [np.zeros_like(t.rows) if t.headings is None else t.headings for t in tables]
    return Table(
        [cells.combine_chunks() for cells in columns],
        names,
        np.concatenate([table.rows for table in tables]),
        Schema(**dict(shared)),
        typed=all(table.typed for table in tables),
        runs=Text.of(np.concatenate(runs), ids),
        skipped=tuple(dict.fromkeys(line for table in tables for line in table.skipped)),
        headings=np.concatenate(headings) if any(map(np.any, headings)) else None,
    )


def _refuse_unrelated_table(
    table: Table, above: list[Table], sources: Sequence[Any], hints: Hints
) -> None:
    """Raise if a table shares no channels with those above: it may be labels or a sensor."""
    keys = set(map(name_key, {name for other in above for name in other.names}))
    names = " and ".join(str(one) if is_path(one) else "a frame" for one in sources)
    second_table = f"--{'events' if hints.recordings else 'labels'}"
    if table.has_header != above[0].has_header or keys.isdisjoint(map(name_key, table.names)):
        raise ValueError(
            f"{names} share no columns: move the one that is no run, or name it with {second_table}"
        )
    channel_keys = [name_key(table.names[column]) for column in _channel_columns(table, hints)]
    same_folder = all(map(is_path, sources)) and len({*map(os.path.dirname, sources)}) == 1
    if same_folder and channel_keys and keys.isdisjoint(channel_keys) and not hints.stated.runs:
        cause = (
            f"{names} share no channels. If one holds labels, name it with {second_table}. "
            "Otherwise a run may be a folder, with a file for each sensor, or a file"
        )
        raise Ambiguous("runs", ["folder", "file"], cause)


def _channel_columns(table: Table, hints: Hints) -> list[int]:
    """The columns that have no other role, and so are presumably channels."""
    given = [getattr(schema, role) for role in KEY_ROLES for schema in (hints.stated, hints.known)]
    keys = {column for wanted in given for column in select(table.names, wanted, "", strict=False)}
    return [c for c, name in enumerate(table.names) if c not in keys and not role_of(name)]


def _read_each(sources: Sequence[Any], hints: Hints) -> Iterator[tuple[Table, np.ndarray]]:
    """Yield tables, each with the source index (rows,) of its rows. Small files are batched."""
    stated, by_sensor = hints.stated, hints.stated.runs == "folder"
    done, may_join = 0, not (stated.encoding or stated.time_axis or by_sensor)
    while done < len(sources):
        source = sources[done]
        with prefixing_errors(source if is_path(source) else f"run {done}"):
            table = as_run(decode_one(source, hints, one_run=True)[1], hints)
        codes = np.zeros(len(table.rows), dtype=np.int64)
        # Prefix each channel with its sensor's name, since several sensors may have an x.
        if by_sensor:
            sensor, channels = run_name(Path(source).name), _channel_columns(table, hints)
            names = [
                f"{sensor} {name}" if c in channels else name for c, name in enumerate(table.names)
            ]
            table = replace(table, names=names)
        elif may_join:
            try:
                table, codes = _join_small_files(
                    table, sources[done : done + _MAX_JOINED_FILES], hints
                )
            except ValueError:  # Read one at a time, so that the error names the right file.
                may_join = False
        yield table, done + codes
        done += int(codes[-1]) + 1


def _join_small_files(
    first: Table, sources: Sequence[Any], hints: Hints
) -> tuple[Table, np.ndarray]:
    """Read consecutive small text files with the same header as one table, which is faster.

    `first` is the table of `sources[0]`. Returns the table and the source index of each row.
    """
    above, tops, bodies = int(first.rows[0]) - 1, [], []
    for source in takewhile(_is_small_text, sources):
        text = Path(source).read_bytes().removeprefix(BOM_UTF8).rstrip(b"\r\n") + b"\n"
        *top, body = text.split(b"\n", above)
        # Without a header, compare the files' first rows with their numbers masked.
        tops.append(top or [re.sub(rb"[-+.\de]+", b"0", body.partition(b"\n")[0])])
        if tops[-1] != tops[0] or body.count(b'"') % 2:
            break
        bodies.append(body)
    if len(bodies) < 2:
        return first, np.zeros(len(first.rows), dtype=np.int64)
    table = read_delimited(b"\n".join([*tops[0][:above], b"".join(bodies)]), hints)
    starts = np.cumsum([0, *(len(body.splitlines()) for body in bodies)])
    codes = np.searchsorted(starts, table.rows - above) - 1
    every_file = table.rows[0] == above + 1 and np.bincount(codes, minlength=len(bodies)).all()
    if not (every_file and table.names == first.names):
        raise ValueError("the files differ")
    return replace(table, rows=table.rows - starts[codes]), codes


def _is_small_text(source: Any) -> bool:
    return is_path(source) and bool(_TEXT.search(source)) and os.stat(source).st_size < _SMALL_FILE


def _natural_sort_key(path: str) -> list[Any]:
    """A key that sorts run2 before run10."""
    return [int(p) if i % 2 else p for i, p in enumerate(re.split(r"([0-9]+)", path))]
