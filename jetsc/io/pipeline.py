"""The reader's steps in turn: decode a source, infer its Schema, and apply it."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from pathlib import PurePath
from typing import Any, NamedTuple

import numpy as np

from jetsc.io.apply.events import (
    Coded,
    column_labels,
    event_cases,
    event_labels,
    with_bounds,
    with_event_groups,
)
from jetsc.io.apply.labels import attach, join_labels, series_groups
from jetsc.io.apply.long import Placed, apply_long
from jetsc.io.apply.readings import series_of
from jetsc.io.apply.spans import bound_columns
from jetsc.io.apply.wide import apply_wide
from jetsc.io.decode.formats import ARCHIVE_FILE
from jetsc.io.decode.gather import Source, decode, decode_table, named_if_path
from jetsc.io.errors import Ambiguous, about_table
from jetsc.io.hints import Hints
from jetsc.io.infer.bounds import infer_bounds
from jetsc.io.infer.events import infer_event_columns, label_times
from jetsc.io.infer.labels import (
    columns_in,
    infer_folders,
    infer_labels,
    refuse_sensors_as_runs,
    second_hints,
    without_false_header,
)
from jetsc.io.infer.layout import infer_schema
from jetsc.io.infer.timeline import sessions_of
from jetsc.io.names import match_channels, role_of
from jetsc.io.table import Table
from jetsc.series.arrays import Dataset, blank_batch, check_finite
from jetsc.series.schema import KEY_ROLES, ROLES, Schema


class Read(NamedTuple):
    """What a source gave.

    Attributes:
        data: x is (cases, channels, time), or for recordings (cases,) arrays of (channels, time).
        placed: where a long table's rows went.
        coded: the labels of recordings' samples.
    """

    data: Dataset
    schema: Schema
    placed: Placed | None = None
    coded: Coded | None = None


def read(sources: list[Any], hints: Hints, part: Sequence[str] = ()) -> Read:
    """The series in some sources, or in a `part` of their files, with labels from anywhere."""
    source, second = decode(sources, hints, part), None
    if hints.second is not None:
        with named_if_path(hints.second), about_table(hints.second_option):
            second = decode_table(hints.second, second_hints(hints))
    with named_if_path(*sources):
        needs_times = hints.stated.gridded > hints.known.gridded
        try:
            if isinstance(source.contents, Table):
                found = _from_table(source, source.contents, second, hints)
            else:
                found = _from_series(source.contents, hints)
        except Ambiguous as error:
            if needs_times and error.others.get("time") == "none":
                del error.others["time"]
            raise
        if found.data.clock is None and needs_times:
            cause = "a grid needs a long table's times. Name their column with --time, or else,"
            raise Ambiguous("every", ["none"], cause)
        data = _with_model_channels(found.data, hints)
    name = PurePath(source.name).stem
    ids = np.array([name or "0"]) if hints.recordings and data.ids is None else data.ids
    found = found._replace(data=replace(data, name=name, ids=ids))
    if second:
        with named_if_path(hints.second), about_table(hints.second_option):
            found = _with_second(found, second, source, hints)
    return _finished(found, hints)


def _from_series(data: Dataset, hints: Hints) -> Read:
    if hints.recordings:
        raise ValueError("this holds whole series: recordings need a table with a sample a row")
    check_finite(data.x)
    return Read(data, data.schema or hints.stated.replace(step=None))


def _from_table(source: Source, table: Table, second: Table | None, hints: Hints) -> Read:
    """Read a table, less the roles that its folders or a second table play."""
    folders = infer_folders(table, source.files, hints) if source.files else Schema()
    elsewhere: dict[str, Any] = {"label": ()} if folders.label or second else {}
    grouped = folders.group or (second and columns_in(second, hints, "group"))
    if grouped and not columns_in(table, hints, "group"):
        elsewhere["group"] = ()
    own, from_archive = hints.stating(**elsewhere), bool(ARCHIVE_FILE.fullmatch(source.name))
    if hints.stated.restarts == "split":  # Neither the step nor the labels can be known before.
        lenient = replace(own.stating(every="none"), use_labels=False)
        whole = infer_schema(table, lenient, from_archive)
        table = replace(table, sessions=sessions_of(table, whole) if whole.time else None)
    schema = infer_schema(table, own, from_archive)
    used, placed = _in_use(schema, hints), None
    if schema.layout == "wide":
        data, series = apply_wide(table, used)
    else:
        (data, placed), series = apply_long(table, used, hints.recordings), series_of(table, used)
    if schema.group and (hints.use_labels or not hints.known.group):
        data = replace(data, groups=series_groups(table, table.find(schema, "group"), series))
    label = table.find(used, "label")
    coded = column_labels(placed, label[0]) if placed and label and hints.recordings else None
    data = replace(data, columns=_described(table, schema))
    if not (source.files and table.runs):
        return Read(data, schema, placed, coded)
    runs = np.zeros(len(data.x), dtype=np.int64)
    runs[series.codes] = table.runs.codes
    if placed and not (hints.stated.runs or hints.known.runs or hints.second is not None):
        refuse_sensors_as_runs(source.files, runs, placed, schema)
    data = attach(data, source.files, runs, _in_use(folders, hints))
    return _noting(Read(data, schema, placed, coded), folders)


def _in_use(schema: Schema, hints: Hints) -> Schema:
    return schema if hints.use_labels else schema.replace(label=())


def _described(table: Table, schema: Schema) -> dict[str, tuple[str, ...]]:
    """A Dataset's `columns`."""
    used = {role: table.find(schema, role) for role in KEY_ROLES}
    used["samples"] = table.find(schema, "values")
    used["left out"] = sorted(set(range(len(table.names))).difference(*used.values()))
    names = {role: tuple(table.names[c] for c in columns) for role, columns in used.items()}
    names["left out"] += tuple(name for name in schema.ignore if name not in table.names)
    words = [f"{name} ({zero} = 0, {one} = 1)" for name, (zero, one) in schema.states.items()]
    units = [f"{name} ({unit})" for name, unit in schema.units.items()]
    return names | {"skipped": table.skipped, "words": tuple(words), "units": tuple(units)}


def _noting(found: Read, beside: Schema) -> Read:
    """Record the columns of another table that gave the labels and the groups."""
    named = {role: own for role in ("label", "group") if (own := getattr(beside, role))}
    columns = found.data.columns | {role: tuple(map(str, own)) for role, own in named.items()}
    data = replace(found.data, columns=columns)
    return found._replace(data=data, schema=found.schema.replace(**named))


def _with_second(found: Read, table: Table, source: Source, hints: Hints) -> Read:
    """Join a table of labels by id or by time, or one of events."""
    data, placed, own = found.data, found.placed, second_hints(hints, table)
    times = hints.recordings and hints.second_option == "labels" and label_times(table, data, own)
    if hints.second_option == "labels" and not times:
        table = without_false_header(table, data, hints)
        schema = infer_labels(table, data, second_hints(hints, table))
        is_split = found.schema.restarts == "split"
        found = found._replace(data=join_labels(data, table, _in_use(schema, hints), is_split))
    elif placed and hints.use_labels:
        own = own.stating(start=table.refer(times), stop=(), by="times") if times else own
        dated = bool(placed.line and placed.line.times.kind in ("date", "utc"))
        schema = infer_event_columns(table, data, own.stated, dated)
        cases = event_cases(table, schema, data, source.paths)
        data = with_event_groups(data, table, schema, cases)
        if (kept := with_bounds(table, schema, cases)).any():
            schema = infer_bounds(table.keep(kept), schema, cases[kept], placed, found.schema)
        coded = event_labels(table, schema, cases, placed, by_time=bool(times))
        found = found._replace(data=data, coded=coded)
    else:
        return found
    return _noting_second(_noting(found, schema), table, schema, hints)


def _noting_second(found: Read, table: Table, schema: Schema, hints: Hints) -> Read:
    """Record a second table's schema. A model keeps only what was stated, and the table's form."""
    bounds = table.refer(list(dict.fromkeys(chain(*bound_columns(table, schema)))))
    used = {*bounds, *schema.id, *schema.label, *schema.group}
    columns = {
        "events": tuple(map(str, schema.id + bounds)) if bounds else (),
        "left out": found.data.columns.get("left out", ())
        + tuple(name for name in table.names if name not in used and role_of(name) != "counter"),
    }
    stated = hints.stated.second_table or Schema()
    schema = schema.replace(label=None, group=None)  # The source's own schema names them.
    inferred = sorted(schema.settled().keys() - {*stated.settled(), "header", "provisional"})
    form = {"width": len(table.names), "mark": table.names[-1], "provisional": inferred}
    data = replace(found.data, columns=found.data.columns | columns)
    return found._replace(
        data=data, schema=found.schema.replace(second_table=schema.replace(**form))
    )


def _with_model_channels(data: Dataset, hints: Hints) -> Dataset:
    """Pick a model's channels by name, in its order. Unnamed channels go by position."""
    wanted, by_row = hints.stated.channels, bool(data.columns.get("channel"))
    if not wanted or data.channels in (None, wanted):
        return data
    order = np.array(match_channels(data.channels or (), hints.stated, by_row))

    def picked(x: np.ndarray) -> np.ndarray:
        batch = blank_batch(len(x), len(order), x.shape[2])
        batch[:, order >= 0] = x[:, order[order >= 0]]
        return batch

    each = (picked(one[None])[0] for one in data.x)
    x = np.fromiter(each, object) if hints.recordings else picked(data.x)
    absent = tuple(np.array(wanted)[order < 0].tolist())
    return replace(data, x=x, channels=wanted, columns=data.columns | {"absent": absent})


def _finished(found: Read, hints: Hints) -> Read:
    """The series with their schema, and the `reading` that later files are read by."""
    data, schema, stated = found.data, found.schema, hints.stated
    if stated.group not in (None, ()) and data.groups is None and hints.use_labels:
        raise ValueError("--group needs a column of a table, or of a second one given as --labels")
    batches = [one[None] for one in data.x] if hints.recordings else [data.x]
    lacking = np.any([np.isnan(x).all(axis=2).any(axis=0) for x in batches], axis=0)
    channels = data.channels or ()
    # A later file may be written otherwise, have a role that this lacks, or have more samples.
    loose = ["skip_rows", "sep", *(role for role in ROLES if not getattr(schema, role))]
    loose = [name for name in loose if getattr(stated, name) is None] + ["member"]
    if stated.values is None if schema.layout == "wide" else not schema.channel:
        loose.append("values")
    loose += ["restarts"] * (schema.restarts == "sort")
    loose += () if schema.layout else ROLES  # They name arrays, not columns.
    # A format or step that was only one of several with the same samples is left open.
    schema = schema.replace(**dict.fromkeys(schema.provisional))
    schema = schema.replace(
        channels=channels,
        sparse=[name for name, lacks in zip(channels, lacking, strict=False) if lacks],
        second_table=schema.second_table if hints.second is not None else None,
        provisional=[name for name in schema.settled() if name in loose],
        measured={"step": schema.step, "channels": [] if stated.channels else [*channels]},
    )
    data = replace(
        data,
        y=data.y if hints.use_labels else None,
        schema=schema,
        reading=schema.lasting().as_dict(),
        columns={role: names for role, names in data.columns.items() if names},
    )
    return found._replace(data=data, schema=schema)
