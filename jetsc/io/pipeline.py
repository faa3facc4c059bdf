"""The reader's main sequence: decode a source into a table, infer its schema, and apply it.

It also joins the labels that lie outside the table: in folder names, or in a second table.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from pathlib import PurePath
from typing import Any, NamedTuple

import numpy as np

from jetsc.io.apply.events import (
    SampleLabels,
    column_labels,
    event_cases,
    event_labels,
    has_bounds,
    with_event_groups,
)
from jetsc.io.apply.labels import attach_labels, join_labels, series_groups
from jetsc.io.apply.long import Placement, apply_long
from jetsc.io.apply.readings import series_of
from jetsc.io.apply.spans import bound_columns
from jetsc.io.apply.wide import apply_wide
from jetsc.io.decode.formats import ARCHIVE_FILE
from jetsc.io.decode.gather import Source, decode, decode_table, prefixing_path
from jetsc.io.errors import Ambiguous, second_table_errors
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


class ReadResult(NamedTuple):
    """The result of reading a source.

    Attributes:
        data: The series. `x` is (cases, channels, time), or for recordings an object array (cases,)
            of (channels, time) arrays.
        schema: How the source was read.
        placement: For a long table, the sample that each row went to.
        sample_labels: For recordings, the label of each sample.
    """

    data: Dataset
    schema: Schema
    placement: Placement | None = None
    sample_labels: SampleLabels | None = None


def read(sources: list[Any], hints: Hints, part: Sequence[str] = ()) -> ReadResult:
    """Read the sources and join their labels. If `part` lists files, only those are read."""
    source, second = decode(sources, hints, part), None
    if hints.second_source is not None:
        with prefixing_path(hints.second_source), second_table_errors(hints.second_option):
            second = decode_table(hints.second_source, second_hints(hints))
    with prefixing_path(*sources):
        needs_times = hints.stated.gridded > hints.known.gridded
        try:
            if isinstance(source.contents, Table):
                result = _from_table(source, source.contents, second, hints)
            else:
                result = _from_series(source.contents, hints)
        except Ambiguous as error:
            # A grid needs times, so do not suggest reading without them.
            if needs_times and error.others.get("time") == "none":
                del error.others["time"]
            raise
        if result.data.clock is None and needs_times:
            cause = "a grid needs a long table's times. Name their column with --time, or else,"
            raise Ambiguous("every", ["none"], cause)
        data = _with_model_channels(result.data, hints)
    name = PurePath(source.name).stem
    ids = np.array([name or "0"]) if hints.recordings and data.ids is None else data.ids
    result = result._replace(data=replace(data, name=name, ids=ids))
    if second:
        with prefixing_path(hints.second_source), second_table_errors(hints.second_option):
            result = _join_second_table(result, second, source, hints)
    return _finish(result, hints)


def _from_series(data: Dataset, hints: Hints) -> ReadResult:
    """Accept whole series from a format that needs no inference, such as .ts or .npz."""
    if hints.recordings:
        raise ValueError("this holds whole series: recordings need a table with a sample a row")
    check_finite(data.x)
    return ReadResult(data, data.schema or hints.stated.replace(step=None))


def _from_table(source: Source, table: Table, second: Table | None, hints: Hints) -> ReadResult:
    """Infer a table's schema and apply it, adding any labels and groups from folder names."""
    folders = infer_folders(table, source.files, hints) if source.files else Schema()
    # Do not look for a label or group column if the folders or a second table supply it.
    elsewhere: dict[str, Any] = {"label": ()} if folders.label or second else {}
    grouped = folders.group or (second and columns_in(second, hints, "group"))
    if grouped and not columns_in(table, hints, "group"):
        elsewhere["group"] = ()
    table_hints = hints.stating(**elsewhere)
    from_archive = bool(ARCHIVE_FILE.fullmatch(source.name))
    # First split series at clock restarts, since the step and labels depend on the split.
    if hints.stated.restarts == "split":
        lenient = replace(table_hints.stating(every="none"), use_labels=False)
        whole = infer_schema(table, lenient, from_archive)
        table = replace(table, sessions=sessions_of(table, whole) if whole.time else None)
    schema = infer_schema(table, table_hints, from_archive)
    used, placement = _without_unused_label(schema, hints), None
    if schema.layout == "wide":
        data, series = apply_wide(table, used)
    else:
        data, placement = apply_long(table, used, hints.recordings)
        series = series_of(table, used)
    if schema.group and (hints.use_labels or not hints.known.group):
        data = replace(data, groups=series_groups(table, table.find(schema, "group"), series))
    label = table.find(used, "label")
    sample_labels = (
        column_labels(placement, label[0]) if placement and label and hints.recordings else None
    )
    data = replace(data, columns=_describe_columns(table, schema))
    if not (source.files and table.runs):
        return ReadResult(data, schema, placement, sample_labels)
    runs = np.zeros(len(data.x), dtype=np.int64)
    runs[series.codes] = table.runs.codes
    if placement and not (hints.stated.runs or hints.known.runs or hints.second_source is not None):
        refuse_sensors_as_runs(source.files, runs, placement, schema)
    data = attach_labels(data, source.files, runs, _without_unused_label(folders, hints))
    return _record_roles(ReadResult(data, schema, placement, sample_labels), folders)


def _without_unused_label(schema: Schema, hints: Hints) -> Schema:
    return schema if hints.use_labels else schema.replace(label=())


def _describe_columns(table: Table, schema: Schema) -> dict[str, tuple[str, ...]]:
    """The table's column names by their use, for `Dataset.columns`."""
    used = {role: table.find(schema, role) for role in KEY_ROLES}
    used["samples"] = table.find(schema, "values")
    used["left out"] = sorted(set(range(len(table.names))).difference(*used.values()))
    names = {role: tuple(table.names[c] for c in columns) for role, columns in used.items()}
    names["left out"] += tuple(name for name in schema.ignore if name not in table.names)
    words = [f"{name} ({zero} = 0, {one} = 1)" for name, (zero, one) in schema.states.items()]
    units = [f"{name} ({unit})" for name, unit in schema.units.items()]
    return names | {"skipped": table.skipped, "words": tuple(words), "units": tuple(units)}


def _record_roles(result: ReadResult, other: Schema) -> ReadResult:
    """Record which columns of another table, with schema `other`, gave the labels and groups."""
    named = {role: names for role in ("label", "group") if (names := getattr(other, role))}
    columns = result.data.columns | {role: tuple(map(str, names)) for role, names in named.items()}
    data = replace(result.data, columns=columns)
    return result._replace(data=data, schema=result.schema.replace(**named))


def _join_second_table(
    result: ReadResult, table: Table, source: Source, hints: Hints
) -> ReadResult:
    """Join a second table: labels by series id, labels by time, or events."""
    data, placement, table_hints = result.data, result.placement, second_hints(hints, table)
    time_columns = (
        hints.recordings
        and hints.second_option == "labels"
        and label_times(table, data, table_hints)
    )
    if hints.second_option == "labels" and not time_columns:
        table = without_false_header(table, data, hints)
        schema = infer_labels(table, data, second_hints(hints, table))
        is_split = result.schema.restarts == "split"
        result = result._replace(
            data=join_labels(data, table, _without_unused_label(schema, hints), is_split)
        )
    elif placement and hints.use_labels:
        # Labels by time are read as events that each cover one sample.
        if time_columns:
            table_hints = table_hints.stating(
                start=table.identify(time_columns), stop=(), by="times"
            )
        dated = bool(placement.timeline and placement.timeline.times.kind in ("date", "utc"))
        schema = infer_event_columns(table, data, table_hints.stated, dated)
        cases = event_cases(table, schema, data, source.paths)
        data = with_event_groups(data, table, schema, cases)
        if (kept := has_bounds(table, schema, cases)).any():
            schema = infer_bounds(table.keep(kept), schema, cases[kept], placement, result.schema)
        sample_labels = event_labels(table, schema, cases, placement, by_time=bool(time_columns))
        result = result._replace(data=data, sample_labels=sample_labels)
    else:
        return result
    return _record_second_table(_record_roles(result, schema), table, schema, hints)


def _record_second_table(
    result: ReadResult, table: Table, schema: Schema, hints: Hints
) -> ReadResult:
    bounds = table.identify(list(dict.fromkeys(chain(*bound_columns(table, schema)))))
    used = {*bounds, *schema.id, *schema.label, *schema.group}
    columns = {
        "events": tuple(map(str, schema.id + bounds)) if bounds else (),
        "left out": result.data.columns.get("left out", ())
        + tuple(name for name in table.names if name not in used and role_of(name) != "counter"),
    }
    stated = hints.stated.second_table or Schema()
    schema = schema.replace(label=None, group=None)  # The main source's schema names them.
    # A model keeps only the stated options and what identifies the table's form.
    inferred = sorted(schema.settled().keys() - {*stated.settled(), "header", "provisional"})
    form = {"width": len(table.names), "mark": table.names[-1], "provisional": inferred}
    data = replace(result.data, columns=result.data.columns | columns)
    return result._replace(
        data=data, schema=result.schema.replace(second_table=schema.replace(**form))
    )


def _with_model_channels(data: Dataset, hints: Hints) -> Dataset:
    """Select and order the channels by the model's names. Unnamed channels stay as they are."""
    wanted, by_row = hints.stated.channels, bool(data.columns.get("channel"))
    if not wanted or data.channels in (None, wanted):
        return data
    order = np.array(match_channels(data.channels or (), hints.stated, by_row))

    def picked(x: np.ndarray) -> np.ndarray:
        batch = blank_batch(len(x), len(order), x.shape[2])
        batch[:, order >= 0] = x[:, order[order >= 0]]
        return batch

    arrays = (picked(one[None])[0] for one in data.x)
    x = np.fromiter(arrays, object) if hints.recordings else picked(data.x)
    absent = tuple(np.array(wanted)[order < 0].tolist())
    return replace(data, x=x, channels=wanted, columns=data.columns | {"absent": absent})


def _finish(result: ReadResult, hints: Hints) -> ReadResult:
    """Complete the schema, and derive from it the `reading` that a model keeps for later files."""
    data, schema, stated = result.data, result.schema, hints.stated
    if stated.group not in (None, ()) and data.groups is None and hints.use_labels:
        raise ValueError("--group needs a column of a table, or of a second one given as --labels")
    batches = [one[None] for one in data.x] if hints.recordings else [data.x]
    lacking = np.any([np.isnan(x).all(axis=2).any(axis=0) for x in batches], axis=0)
    channels = data.channels or ()
    # A model does not keep these fields unless they were stated, because a later file may be
    # formatted differently, have a column that this one lacks, or have more samples.
    provisional = ["skip_rows", "sep", *(role for role in ROLES if not getattr(schema, role))]
    provisional = [name for name in provisional if getattr(stated, name) is None] + ["member"]
    if stated.values is None if schema.layout == "wide" else not schema.channel:
        provisional.append("values")
    provisional += ["restarts"] * (schema.restarts == "sort")
    provisional += () if schema.layout else ROLES  # With no layout, roles name arrays, not columns.
    # If several time formats or steps gave the same samples, record none of them.
    schema = schema.replace(**dict.fromkeys(schema.provisional))
    schema = schema.replace(
        channels=channels,
        sparse=[name for name, lacks in zip(channels, lacking, strict=False) if lacks],
        second_table=schema.second_table if hints.second_source is not None else None,
        provisional=[name for name in schema.settled() if name in provisional],
        measured={"step": schema.step, "channels": [] if stated.channels else [*channels]},
    )
    data = replace(
        data,
        y=data.y if hints.use_labels else None,
        schema=schema,
        reading=schema.lasting().as_dict(),
        columns={role: names for role, names in data.columns.items() if names},
    )
    return result._replace(data=data, schema=schema)
