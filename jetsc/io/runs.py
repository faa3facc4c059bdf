"""Several files or frames, one for each run, as one table."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from jetsc.io.cells import Text
from jetsc.io.columns import find_each
from jetsc.io.formats import parse
from jetsc.io.options import ReadOptions, is_path
from jetsc.io.sources import MAX_COLUMNS, MAX_ROWS, check_limit, naming
from jetsc.io.table import Table, chained
from jetsc.series.arrays import check_size

_SUFFIX = re.compile(
    r"\.(csv|tsv|psv|txt|dat|data|log|npy|parquet|pq|xls[xm]|arff)(\.(gz|bz2|xz|zip))?$", re.I
)
_NOTES = re.compile(r"read_?me|licen[cs]e|~\$", re.IGNORECASE)


def find_files(paths: Sequence[Any], labels: Any) -> tuple[list[Path], tuple[str, ...]]:
    """The files among and below some paths, in the order of their names; and those passed over."""
    files: list[Path] = []
    others: list[Path] = []
    for path in (Path(path).expanduser() for path in paths):
        if not path.is_dir():
            files.append(path)
            continue
        below = {file: file.relative_to(path) for file in path.rglob("*") if file.is_file()}
        for file in sorted(below, key=_natural):
            if not any(part.startswith((".", "__MACOSX")) for part in below[file].parts):
                is_run = _SUFFIX.search(file.name) or not file.suffix
                (files if is_run and not _NOTES.match(file.name) else others).append(file)
    distinct = {os.path.abspath(file): file for file in files}
    distinct.pop(os.path.abspath(os.path.expanduser(labels)) if is_path(labels) else "", None)
    if not distinct:
        raise ValueError(f"{paths[0]}: there are no tables or .npy files in it")
    return list(distinct.values()), tuple(file.name for file in others)


def run_name(file: str) -> str:
    """A file's name without the suffix of its format."""
    return _SUFFIX.sub("", file)


def describe_files(files: Sequence[Path]) -> Table:
    """A row a file: its id, and its folders below the one that holds them all."""
    paths = [Path(os.path.abspath(file)) for file in files]
    depth = len(Path(os.path.commonpath([path.parent for path in paths])).parts)
    parts = [path.parts[depth:] for path in paths]
    choices = ([run_name(p[-1]) for p in parts], [run_name("/".join(p)) for p in parts])
    ids = next((c for c in choices if len(set(c)) == len(c)), ["/".join(p) for p in parts])
    levels = max(map(len, parts)) - 1
    columns = {
        "file": ids,
        "folder": ["/".join(p[:-1]) or paths[0].parent.name * (not levels) for p in parts],
    }
    for level in range(levels if levels > 1 else 0):
        columns[f"folder{level + 1}"] = ["".join(p[:-1][level : level + 1]) for p in parts]
    runs = Text(np.arange(len(ids)), np.array(ids, dtype=object))
    return Table([*map(pa.array, columns.values())], [*columns], np.ones(len(ids), int), runs=runs)


def read_runs(sources: Sequence[Any], ids: Sequence[str], options: ReadOptions) -> Table:
    """The tables one below another, with columns matched by name."""
    tables: list[Table] = []
    names: list[str] = []
    placed, rows = [], 0
    for source, run in zip(sources, ids, strict=True):
        with naming(source if is_path(source) else f"run {run}"):
            table = parse(source, options, one_run=True)[1]
            if not isinstance(table, Table):
                raise ValueError("this holds whole series, so read it on its own")
            alike = table.names == names
            order = list(range(len(names))) if alike else find_each(table.names, names)
            if tables and (max(order) < 0 or table.headed != tables[0].headed):
                raise ValueError(
                    f"it shares no columns with {ids[0]}: move it, or name it with --labels"
                )
            for slot in (slot for slot, column in enumerate(order) if column < 0):
                order[slot], names = len(names), [*names, table.names[slot]]
            check_limit(rows := rows + len(table.rows), MAX_ROWS, "rows")
            check_limit(len(names), MAX_COLUMNS, "columns")
            check_size((rows, len(names)))
        tables.append(table)
        placed.append(dict(zip(order, table.columns, strict=True)))
    counts = [len(table.rows) for table in tables]
    columns = [
        chained([cells.get(column, pa.nulls(n)) for cells, n in zip(placed, counts, strict=True)])
        for column in range(len(names))
    ]
    return replace(
        tables[0],
        columns=[cells.combine_chunks() for cells in columns],
        names=names,
        rows=np.concatenate([table.rows for table in tables]),
        typed=all(table.typed for table in tables),
        runs=Text(np.repeat(np.arange(len(ids)), counts), np.array(ids, dtype=object)),
        skipped=tuple(dict.fromkeys(line for table in tables for line in table.skipped)),
    )


def _natural(path: Path) -> list[Any]:
    """Sorts run2 before run10."""
    return [int(p) if i % 2 else p for i, p in enumerate(re.split(r"([0-9]+)", str(path)))]
