"""Tables with a sample, or one channel's reading, a row."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa

from jetsc.io.cells import Text, join_text, parse_numbers, parse_samples, two_states
from jetsc.io.columns import (
    Roles,
    listed,
    match_channels,
    name_key,
    only_one,
    role_of,
    select,
    time_columns,
)
from jetsc.io.doubts import refuse_hidden_roles, refuse_hidden_time, varies_within
from jetsc.io.grid import Timeline, fill, in_file_order, place
from jetsc.io.options import ReadOptions
from jetsc.io.table import Found, Table, series_labels
from jetsc.io.times import joined_stamps
from jetsc.series.arrays import Dataset

_CHANNEL_WORDS = ("parameter", "param", "sensor", "signal", "metric", "measurement", "tag", "topic")
_VALUE_WORDS = ("value", "values", "val", "reading", "result")
_PLAIN_SWITCHES = (["off", "on"], ["closed", "open"])  # channels even if they never change


def read_long(table: Table, roles: Roles, options: ReadOptions) -> Found:
    """The series of a long table, in order of first appearance: (cases, channels, time)."""
    series, ids = _series(table, roles, options)
    label = only_one(roles.label, table.names, "label")
    y = series_labels(table, label, series) if label is not None and options.use_labels else None
    if options.values is None:
        roles = _sort_out_words(table, roles, options, series.codes)
    if not roles.values:
        raise ValueError("there are no columns of samples: name them with --values")
    column = only_one(roles.channel, table.names, "channel")
    offered, names, order = _channels(table, roles, options)
    if column is None:
        kept, codes = table, series.codes
        roles = roles._replace(values=[roles.values[i] for i in order if i >= 0])
        channels = [np.broadcast_to(c, len(codes)) for c, i in enumerate(order) if i >= 0]
    else:
        positions = {found: position for position, found in enumerate(order)}
        channel = np.array([positions.get(i, -1) for i in range(len(offered))])
        channel = channel[table.text(column).codes]
        kept, codes = table.keep(channel >= 0), series.codes[channel >= 0]
        channels = [channel[channel >= 0]]
    samples, states = _samples(kept, roles.values, channels, names, options)
    if options.values is None and not options.channel_names:
        refuse_hidden_roles(kept, roles, options, codes, channels[0], samples)
    line = _timeline(kept, roles, options, codes, channels[0], samples)
    readings = list(zip(channels, samples, strict=True))
    x = fill(line, codes, readings, (len(series.words), len(names)), kept.place)
    shown = {
        "absent": tuple(name for name, i in zip(names, order, strict=True) if i < 0),
        "left out": tuple(
            n for i, n in enumerate(offered) if i not in order and column is not None
        ),
        "words": tuple(f"{name} ({zero} = 0, {one} = 1)" for name, (zero, one) in states.items()),
    }
    learned = {**(line.learned or {}), "states": states}
    data = Dataset(x, y, ids, names, reading=learned, columns=shown, clock=line.clock)
    return Found(data, roles, series)


def _series(table: Table, roles: Roles, options: ReadOptions) -> tuple[Text, np.ndarray | None]:
    """Each row's series, and the series' ids (cases,)."""
    if not roles.id:
        lone = Text(np.zeros(len(table.rows), dtype=np.int64), np.array([""], dtype=object))
        return (table.runs, table.runs.words.astype(str)) if table.runs else (lone, None)
    if options.id is None:
        only_one(roles.id, table.names, "id")
    series = table.named(roles.id, "id")
    if table.runs and options.id is None:
        by_run = join_text([table.runs, series])  # Each file may have its own trial 1.
        series = by_run if len(by_run.words) > len(series.words) else series
    if len(series.words) == len(table.rows) > 1 and options.layout is None:
        raise ValueError(
            f"every row has its own {listed(roles.id, table.names)}: name the series' column with "
            "--id, or give --layout wide (a series a row) or --layout long (a sample a row)"
        )
    return series, series.words.astype(str)


def _sort_out_words(table: Table, roles: Roles, options: ReadOptions, series: np.ndarray) -> Roles:
    """A column of words is a two-state channel, the name of each row's channel, or a remark."""
    wanted = set(map(name_key, options.channel_names))
    words = [c for c in roles.values if name_key(table.names[c]) not in wanted]
    words = [c for c in words if table.headed and table.holds_words(c)]
    may_name = options.channel is None and not roles.channel and len(roles.values) == len(words) + 1
    generic = any(name_key(table.names[column]) in _VALUE_WORDS for column in roles.values)
    remarks = []
    for column in words:
        text = table.text(column)
        varies = varies_within(text.codes[~text.blank], series[~text.blank])
        states = two_states(text.words, any_words=bool(text.blank.mean() < 0.5))
        usual = name_key(table.names[column]) in _CHANNEL_WORDS
        if may_name and not text.blank.any() and (usual or varies):
            repeats = _times_repeat(table, roles, series, text)
            if repeats or (usual and varies):
                others = [c for c in roles.values if c != column]
                named = roles._replace(channel=[column], values=others)
                return _sort_out_words(table, named, options, series)
            if varies and generic and not two_states(text.words, any_words=False):
                raise ValueError(
                    f"column {table.names[column]!r} may say which channel each row holds: name it "
                    "with --channel, leave it out with --ignore, or list it with --values"
                )
        if roles.channel or not (states in _PLAIN_SWITCHES or (states and varies)):
            remarks.append(column)
    # With the label and the series' identity accounted for, other words are remarks.
    has_label = roles.label or options.label is not None or not options.use_labels
    if has_label and ((roles.id and roles.time) or table.runs or roles.channel):
        return roles._replace(values=[c for c in roles.values if c not in remarks])
    for column in filter(table.holds_text, remarks):
        raise ValueError(
            f"column {table.names[column]!r} holds words: name it with --label, --id, --time or "
            "--channel, or leave it out with --ignore"
        )
    return roles


def _times_repeat(table: Table, roles: Roles, series: np.ndarray, words: Text) -> bool:
    """Whether most rows share their series and time with a row that has another word."""
    cells = pd.DataFrame({"series": series} | {c: table.text(c).codes for c in roles.time})
    repeats = cells.duplicated().sum() - cells.assign(word=words.codes).duplicated().sum()
    return bool(roles.time and 4 * repeats > len(cells))


def _channels(
    table: Table, roles: Roles, options: ReadOptions
) -> tuple[list[str], tuple[str, ...], list[int]]:
    """The channels that the table offers, the names of those to read, and where each is."""
    wanted = options.channel_names
    if not roles.channel:
        offered = [table.names[column] for column in roles.values]
        if len(set(offered)) < len(offered):
            raise ValueError(f"columns {listed(roles.values, table.names)} repeat a name")
        # Without ids, a column left over may be what tells the series apart.
        if wanted and len(offered) > len(wanted) and not (roles.id or table.runs):
            raise ValueError(
                f"the channels are {', '.join(offered):.200}, but the model takes "
                f"{', '.join(wanted):.200}: name the others with --id or --ignore"
            )
        order = match_channels(offered, options) if wanted else list(range(len(offered)))
        return offered, wanted or tuple(offered), order
    if len(roles.values) > 1:
        raise ValueError(
            f"column {table.names[roles.channel[0]]!r} names the channel, so one column must hold "
            f"the samples: choose among {listed(roles.values, table.names)} with --values"
        )
    offered = table.named(roles.channel, "channel").words.tolist()
    # A record's id, logged among its readings, would let a model learn the series by heart.
    unused = {i for i, n in enumerate(offered) if role_of(n) == "id" and n[-2:].lower() == "id"}
    unused |= set(select(offered, options.ignore, "ignore", strict=False))
    used = [i for i in np.argsort(offered).tolist() if i not in unused or offered[i] in wanted]
    if wanted:
        found = match_channels([offered[i] for i in used], options, by_row=True)
        return offered, wanted, [used[i] if i >= 0 else -1 for i in found]
    return offered, tuple(offered[i] for i in used), used


def _samples(
    table: Table,
    columns: list[int],
    channels: list[np.ndarray],
    names: tuple[str, ...],
    options: ReadOptions,
) -> tuple[list[np.ndarray], dict[str, list[str]]]:
    """Each column's samples (rows,), and the words of the two-state channels."""
    samples, states = [], {}
    parse = partial(parse_numbers, decimal=table.decimal, missing=options.sentinels)
    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        parsed = pool.map(parse, [table.columns[column] for column in columns])
    for column, codes, (numbers, unreadable) in zip(columns, channels, parsed, strict=True):
        for code in np.unique(codes[unreadable]):
            words = set(table.text(column).at(unreadable & (codes == code)))
            only_words = np.isnan(numbers[codes == code]).all()
            found = only_words and two_states(words, any_words=not options.known.channels)
            if found := options.known.states.get(names[code], found):
                states[names[code]] = found
        if unreadable.any():
            channel = Text(codes, np.array(names, dtype=object))
            numbers, unreadable = parse_samples(
                table.columns[column], channel, table.decimal, options.sentinels, states
            )
        samples.append(table.checked(numbers, unreadable, [column]))
    return samples, states


def _timeline(
    table: Table,
    roles: Roles,
    options: ReadOptions,
    series: np.ndarray,
    channel: np.ndarray,
    samples: list[np.ndarray],
) -> Timeline:
    columns = time_columns(roles, table.names, options)
    if options.time is None:
        refuse_hidden_time(table, roles, options, series, channel, samples)
    if not columns:
        return in_file_order(series, channel)
    stamps = joined_stamps([table.columns[column] for column in columns])
    name = table.names[columns[0]]
    return place(
        stamps,
        series,
        channel,
        options,
        lambda row: table.place(row, columns[0]),
        table.decimal,
        name,
    )
