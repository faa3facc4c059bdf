"""Several files or frames, one for each run, as one table."""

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
from jetsc.io.errors import Ambiguous, naming
from jetsc.io.hints import Hints, is_path
from jetsc.io.limits import MAX_COLUMNS, MAX_ROWS, check_limit
from jetsc.io.names import find_each, name_key, role_of, select
from jetsc.io.parse.cells import Text
from jetsc.io.table import Table, chained
from jetsc.series.arrays import check_size
from jetsc.series.schema import KEY_ROLES, Schema

_TEXT = re.compile(r"\.(csv|tsv|psv|txt|dat|data|log)$", re.IGNORECASE)
_SMALL_FILE = 2**17  # bytes; below this, finding the header takes longer than reading the rows
_MOST_JOINED = 500
_NOTES = re.compile(r"read_?me|licen[cs]e|~\$", re.IGNORECASE)


def find_files(paths: Sequence[Any], labels: Any) -> tuple[list[str], tuple[str, ...]]:
    """The files among and below some paths, in the order of their names; and those passed over."""
    files: dict[str, str] = {}
    others: list[str] = []
    for path in map(os.path.expanduser, paths):
        if not os.path.isdir(path):
            files[os.path.abspath(path)] = path
            continue
        # This passes over hidden files and folders.
        for below in sorted(glob.glob("**", root_dir=path, recursive=True), key=_natural):
            file, name = os.path.join(path, below), os.path.basename(below)
            if not os.path.isfile(file) or "__MACOSX" in below:
                continue
            if (TABLE_SUFFIX.search(name) or "." not in name) and not _NOTES.match(name):
                files[os.path.abspath(file)] = file
            else:
                others.append(name)
    files.pop(os.path.abspath(os.path.expanduser(labels)) if is_path(labels) else "", None)
    if not files:
        raise ValueError(f"{paths[0]}: there are no tables or .npy files in it")
    return list(files.values()), tuple(others)


def describe_files(files: Sequence[Any]) -> Table:
    """A row a file: its id, and its folders below the one that holds them all."""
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
    """A decoded file as one run's table, turned if it has no header and time runs across it."""
    if not isinstance(decoded, Table):
        raise ValueError("this holds whole series, so read it on its own")
    if decoded.headed or hints.stated.time_axis not in (1, -1):
        return decoded
    samples = decoded.numbers(range(len(decoded.names)), hints.stated)
    return replace(frame_table(pd.DataFrame(samples.T), hints.recordings), typed=False)


def read_runs(sources: Sequence[Any], ids: Sequence[str], hints: Hints) -> Table:
    """The tables one below another, with columns matched by name. `ids` are each one's run."""
    tables: list[Table] = []
    names: list[str] = []
    placed, runs, rows = [], [], 0
    for table, codes in _read_each(sources, hints):
        if tables and not {*table.names} <= {*names}:
            _refuse_unlike(table, tables, sources[codes[0] - 1 : codes[0] + 1], hints)
        order = list(range(len(names))) if table.names == names else find_each(table.names, names)
        for slot in (slot for slot, column in enumerate(order) if column < 0):
            order[slot] = len(names)
            names.append(table.names[slot])
        check_limit(rows := rows + len(table.rows), MAX_ROWS, "rows")
        check_limit(len(names), MAX_COLUMNS, "columns")
        check_size((rows, len(names)))
        tables.append(table)
        runs.append(codes)
        placed.append(dict(zip(order, table.columns, strict=True)))
    columns = [
        chained([own.get(column, pa.nulls(len(r))) for own, r in zip(placed, runs, strict=True)])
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


def _refuse_unlike(table: Table, above: list[Table], sources: Sequence[Any], hints: Hints) -> None:
    """Refuse a table that is no run like those above. It may hold another sensor, or labels."""
    keys = set(map(name_key, {name for other in above for name in other.names}))
    names = " and ".join(str(one) if is_path(one) else "a frame" for one in sources)
    second_table = f"--{'events' if hints.recordings else 'labels'}"
    if table.headed != above[0].headed or keys.isdisjoint(map(name_key, table.names)):
        raise ValueError(
            f"{names} share no columns: move the one that is no run, or name it with {second_table}"
        )
    own = [name_key(table.names[column]) for column in _channels(table, hints)]
    beside = all(map(is_path, sources)) and len({*map(os.path.dirname, sources)}) == 1
    if beside and own and keys.isdisjoint(own) and not hints.stated.runs:
        cause = (
            f"{names} share no channels. If one holds labels, name it with {second_table}. "
            "Otherwise a run may be a folder, with a file for each sensor, or a file"
        )
        raise Ambiguous("runs", ["folder", "file"], cause)


def _channels(table: Table, hints: Hints) -> list[int]:
    """The columns that have no other role."""
    given = [getattr(schema, role) for role in KEY_ROLES for schema in (hints.stated, hints.known)]
    keys = {column for wanted in given for column in select(table.names, wanted, "", strict=False)}
    return [c for c, name in enumerate(table.names) if c not in keys and not role_of(name)]


def _read_each(sources: Sequence[Any], hints: Hints) -> Iterator[tuple[Table, np.ndarray]]:
    """Tables, with each row's source (rows,). Small files with the same top are read as one."""
    stated, by_sensor = hints.stated, hints.stated.runs == "folder"
    done, may_join = 0, not (stated.encoding or stated.time_axis or by_sensor)
    while done < len(sources):
        source = sources[done]
        with naming(source if is_path(source) else f"run {done}"):
            table = as_run(decode_one(source, hints, one_run=True)[1], hints)
        codes = np.zeros(len(table.rows), dtype=np.int64)
        if by_sensor:  # Sensors' columns may share a name, such as x.
            sensor, own = run_name(Path(source).name), _channels(table, hints)
            names = [f"{sensor} {name}" if c in own else name for c, name in enumerate(table.names)]
            table = replace(table, names=names)
        elif may_join:
            try:
                table, codes = _with_next(table, sources[done : done + _MOST_JOINED], hints)
            except ValueError:  # Read alone, the file at fault gets its own message.
                may_join = False
        yield table, done + codes
        done += int(codes[-1]) + 1


def _with_next(first: Table, sources: Sequence[Any], hints: Hints) -> tuple[Table, np.ndarray]:
    """The first source's table, with the rows of those after it that start with the same lines."""
    above, tops, bodies = int(first.rows[0]) - 1, [], []
    for source in takewhile(_is_small_text, sources):
        text = Path(source).read_bytes().removeprefix(BOM_UTF8).rstrip(b"\r\n") + b"\n"
        *top, body = text.split(b"\n", above)
        # Without a header, the first rows must be alike but for their numbers.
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


def _natural(path: str) -> list[Any]:
    """Sorts run2 before run10."""
    return [int(p) if i % 2 else p for i, p in enumerate(re.split(r"([0-9]+)", path))]
