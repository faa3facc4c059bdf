"""Tables with a sample, or one channel's reading, a row."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa

from jetsc.io.cells import Text, join_text, parse_numbers, parse_samples, two_states
from jetsc.io.columns import Roles, listed, match_channels, only_one, role_of, select, time_columns
from jetsc.io.doubts import find_channel, refuse_hidden_roles, refuse_hidden_time, sort_out_words
from jetsc.io.grid import Placed, Readings, arrange, fill, in_file_order
from jetsc.io.options import ReadOptions
from jetsc.io.table import Found, Rows, Table, series_labels
from jetsc.io.times import joined_stamps, parse_times
from jetsc.series.arrays import Dataset


def read_long(table: Table, roles: Roles, options: ReadOptions) -> Found:
    """The series of a long table, in order of first appearance: (cases, channels, time)."""
    series = _series(table, roles, options)
    label = only_one(roles.label, table.names, "label")
    wanted = options.use_labels and not options.recordings
    y = series_labels(table, label, series) if label is not None and wanted else None
    if table.headed and not roles.channel and options.channel is None:
        roles = find_channel(table, roles, options, series.codes)
    if table.headed and options.values is None:
        roles = sort_out_words(table, roles, options, series.codes)
    if not roles.values:
        raise ValueError("there are no columns of samples: name them with --values")
    codes, unused = series.codes, ()
    if only_one(roles.channel, table.names, "channel") is None:
        names = _channels_by_column(table, roles, options)
        roles, channel = roles._replace(values=list(names)), np.zeros_like(codes)
    else:
        names, named = _channels_by_row(table, roles, options), table.text(roles.channel[0])
        unused = tuple(word for code, word in enumerate(named.words) if code not in names)
        positions = np.full(len(named.words), -1)
        positions[list(names)] = range(len(names))
        kept = positions[named.codes] >= 0
        table, codes, channel = table.keep(kept), codes[kept], positions[named.codes[kept]]
    channels = tuple(names.values())
    samples, states = _samples(table, roles.values, channel, channels, options)
    rows = Readings(codes, channel, samples, table.place)
    refuse_hidden_roles(table, roles, options, rows)
    placed, cases = _in_time(table, roles, options, rows, len(series.words)), len(series.words)
    x = fill(rows, cases, placed, padded=not options.recordings)
    words = tuple(f"{name} ({zero} = 0, {one} = 1)" for name, (zero, one) in states.items())
    data = Dataset(
        x,
        y=y,
        ids=series.words.astype(str) if roles.id or table.runs else None,
        channels=channels,
        reading=placed.reading | {"states": states},
        columns={"left out": unused, "words": words},
        clock=placed.clock,
    )
    kept_rows = _rows(table, label, codes, placed, x) if options.recordings else None
    return Found(data, roles, series, kept_rows)


def _rows(
    table: Table, label: int | None, series: np.ndarray, placed: Placed, x: np.ndarray
) -> Rows:
    slots = np.empty_like(placed.slots)
    slots[placed.order] = placed.slots
    starts = np.searchsorted(series[placed.order], np.arange(len(x) + 1))
    lengths = np.array([one.shape[1] for one in x])
    return Rows(
        table, label, series, slots, placed.order, starts, lengths, placed.times, placed.grid
    )


def _series(table: Table, roles: Roles, options: ReadOptions) -> Text:
    """Each row's series."""
    if not roles.id:
        return table.runs or Text.of(np.zeros(len(table.rows), dtype=np.int64), [""])
    if options.id is None:
        only_one(roles.id, table.names, "id")
    series = table.named(roles.id, "id")
    if table.runs:
        both = join_text([table.runs, series])  # Each file may have its own trial 1.
        series = next(t for t in (series, table.runs, both) if len(t.words) == len(both.words))
        if series is both and len(roles.values) == 1 and not (options.id or roles.channel):
            raise ValueError(
                f"each file has several of {listed(roles.id, table.names)}: name that column with "
                "--id if they are series, or with --channel if they are channels"
            )
    if len(series.words) == len(table.rows) > 1 and options.layout is None:
        raise ValueError(
            f"every row has its own {listed(roles.id, table.names)}: name the series' column with "
            "--id, or give --id none if a file is a series or --layout wide if a row is"
        )
    return series


def _channels_by_column(table: Table, roles: Roles, options: ReadOptions) -> dict[int, str]:
    """The columns to read, with their channels' names."""
    offered, wanted = [table.names[column] for column in roles.values], options.channel_names
    if len(set(offered)) < len(offered):
        raise ValueError(f"columns {listed(roles.values, table.names)} repeat a name")
    # Without ids, a column left over may be what tells the series apart.
    if wanted and len(offered) > len(wanted) and not (roles.id or table.runs):
        raise ValueError(
            f"the channels are {', '.join(offered):.200}, but the model takes "
            f"{', '.join(wanted):.200}: name the others with --id or --ignore"
        )
    return _picked(dict(zip(roles.values, offered, strict=True)), options, by_row=False)


def _channels_by_row(table: Table, roles: Roles, options: ReadOptions) -> dict[int, str]:
    """The codes of the channels to read, with their names."""
    if len(roles.values) > 1:
        raise ValueError(
            f"column {table.names[roles.channel[0]]!r} names the channel, so one column must hold "
            f"the samples: choose among {listed(roles.values, table.names)} with --values"
        )
    words = table.named(roles.channel, "channel").words.tolist()
    # A record's id, logged among its readings, would let a model learn the series by heart.
    unused = {i for i, n in enumerate(words) if role_of(n) == "id" and n[-2:].lower() == "id"}
    unused |= set(select(words, options.ignore, "ignore", strict=False))
    unused -= {i for i in unused if words[i] in options.channel_names}
    if len(unused) == len(words):
        raise ValueError("every channel is left out: see --channel and --ignore")
    offered = {i: words[i] for i in np.argsort(words).tolist() if i not in unused}
    return _picked(offered, options, by_row=True)


def _picked(offered: dict[int, str], options: ReadOptions, by_row: bool) -> dict[int, str]:
    """Those that a model takes, in its order and by its names; all if there is no model."""
    if not options.channel_names:
        return offered
    keys, order = list(offered), match_channels(list(offered.values()), options, by_row)
    return {keys[i]: name for i, name in zip(order, options.channel_names, strict=True) if i >= 0}


def _samples(
    table: Table,
    columns: list[int],
    channel: np.ndarray,
    names: tuple[str, ...],
    options: ReadOptions,
) -> tuple[list[np.ndarray], dict[str, list[str]]]:
    """Each column's samples (rows,), and the words of the two-state channels."""
    samples, states = [], {}
    parse = partial(parse_numbers, decimal=table.decimal, missing=options.sentinels)
    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        parsed = pool.map(parse, [table.columns[column] for column in columns])
    for offset, (column, (numbers, unreadable)) in enumerate(zip(columns, parsed, strict=True)):
        if unreadable.any():
            own = Text(channel + offset, np.array(names, dtype=object))
            has_numbers = set(own.at(~np.isnan(numbers)))
            cells = pd.Series(table.text(column).at(unreadable), dtype=object)
            for name, words in cells.groupby(own.at(unreadable)).unique().items():
                found = name not in has_numbers and two_states(words, not options.known.channels)
                if found := options.known.states.get(name, found):
                    states[name] = found
            numbers, unreadable = parse_samples(
                table.columns[column], own, table.decimal, options.sentinels, states
            )
        samples.append(table.checked(numbers, unreadable, [column]))
    return samples, states


def _in_time(
    table: Table, roles: Roles, options: ReadOptions, rows: Readings, cases: int
) -> Placed:
    columns = time_columns(roles, table.names, options)
    if options.time is None:
        refuse_hidden_time(table, roles, options, rows)
    if not columns:
        return in_file_order(rows)
    stamps = joined_stamps([table.columns[column] for column in columns])
    ways = parse_times(stamps, options, table.decimal, table.names[columns[0]])
    return arrange(rows, cases, stamps, ways, options)
