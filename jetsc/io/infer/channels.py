"""Inferring the channels of a long table (one sample a row): their names, states and units.

A channel's cells may be two states, such as OFF and ON, or numbers with a unit, such as "20 kPa".
"""

import re
from collections.abc import Collection

import numpy as np
import pandas as pd

from jetsc.io.apply.readings import offered_channels, picked_channels
from jetsc.io.errors import Ambiguous
from jetsc.io.hints import Hints
from jetsc.io.infer.roles import Roles, with_roles
from jetsc.io.names import listed, match_channels, only_one, role_of, select
from jetsc.io.parse.cells import MISSING, SAMPLE_LIKE, Text
from jetsc.io.table import Table
from jetsc.series.schema import Schema

# These are the common pairs of states: the word for 0, and the word for 1.
_STATE_PAIRS = {
    "off": "on",
    "closed": "open",
    "no": "yes",
    "n": "y",
    "low": "high",
    "inactive": "active",
}
_WITH_UNIT = re.compile(
    r"[-+\N{MINUS SIGN}]?\d*[.,]?\d+(?:[eE][+-]?\d+)?\s*([^\d\s.,:/+-]\S{0,15})"
)


def infer_channels(table: Table, roles: Roles, hints: Hints) -> Schema:
    """The stated schema with the columns' roles, the channels, and their states and units."""
    stated = hints.stated
    if not roles.values:
        raise ValueError("there are no columns of samples: name them with --values")
    if only_one(roles.channel, table.names, "channel") is None:
        schema = _by_column(table, roles, stated)
    else:
        schema = _by_row(table, roles, stated)
    states, units, picked = dict(stated.states), dict(stated.units), picked_channels(table, schema)
    for index, column in enumerate(table.find(schema, "values")):
        numbers, unreadable, _ = table.parsed(column, schema.missing)
        if not unreadable.any():
            continue
        # Find the channel of each row, and then look at each channel's non-numeric cells.
        row_channel = Text(
            np.zeros(len(numbers), dtype=np.int64), np.array([*picked.values()])[index:]
        )
        if roles.channel:
            codes, words = table.text(roles.channel[0])
            row_channel = Text(
                codes, np.array([picked.get(code, "") for code in range(len(words))])
            )
        has_numbers = {"", *row_channel.words[np.unique(row_channel.codes[~np.isnan(numbers)])]}
        cells = pd.Series(table.text(column).at(unreadable), dtype=object)
        for name, words in cells.groupby(row_channel.at(unreadable)).unique().items():
            if name in {*has_numbers, *states, *units}:
                continue
            if pair := two_states(words, any_words=not hints.known.channels):
                states[str(name)] = pair
            elif unit := _one_unit(words):
                units[str(name)] = unit
    states = {name: pair for name, pair in states.items() if name in schema.channels}
    return schema.replace(states=states, units=units)


def two_states(words: Collection[str], any_words: bool) -> tuple[str, ...] | None:
    """The words for 0 and 1 if `words` are two states, or else None.

    The words must belong to a common pair such as off and on, unless `any_words` is true.
    """
    found = {word.lower() for word in words} - set(MISSING)
    if usual := [pair for pair in _STATE_PAIRS.items() if found and found <= set(pair)]:
        return usual[0]
    if any_words and len(found) == 2 and not any(map(SAMPLE_LIKE.match, found)):
        return tuple(sorted(found, key=lambda word: (word not in _STATE_PAIRS, word)))
    return None


def _one_unit(words: Collection[str]) -> str | None:
    """The unit that follows the number in every one of `words`, or None."""
    units = {match and match[1] for match in map(_WITH_UNIT.fullmatch, words)}
    return units.pop() if len(units) == 1 else None


def _by_column(table: Table, roles: Roles, stated: Schema) -> Schema:
    """The schema for one column a channel. A model's channels are selected, in its order."""
    offered, wanted = [table.names[column] for column in roles.values], stated.channels
    if len(set(offered)) < len(offered):
        raise ValueError(f"columns {listed(roles.values, table.names)} repeat a name")
    if not wanted:
        return with_roles(table, roles, stated).replace(channels=offered)
    # Without ids, an extra column may be what tells the series apart, so it cannot be dropped.
    if len(offered) > len(wanted) and not (roles.id or table.runs or stated.values):
        raise ValueError(
            f"the channels are {', '.join(offered):.200}, but the model takes "
            f"{', '.join(wanted):.200}: name the others with --id or --ignore"
        )
    order = match_channels(offered, stated)
    return with_roles(
        table, roles._replace(values=[roles.values[i] for i in order if i >= 0]), stated
    )


def _by_row(table: Table, roles: Roles, stated: Schema) -> Schema:
    """The schema for one reading a row, with one column for its channel and one for its value."""
    if len(roles.values) > 1:
        cause = (
            f"column {table.names[roles.channel[0]]!r} names the channel, so one has the samples"
        )
        raise Ambiguous("values", [table.names[column] for column in roles.values], cause)
    words = table.required_text(roles.channel, "channel").words.tolist()
    # An id that is logged as a channel, such as RecordID, would let a model memorise the series.
    unused = [word for word in words if role_of(word) == "id" and word[-2:].lower() == "id"]
    unused += [words[code] for code in select(words, stated.ignore, "ignore", strict=False)]
    unused = [word for word in dict.fromkeys(unused) if word not in stated.channels]
    if len(unused) == len(words):
        raise ValueError("every channel is left out: see --channel and --ignore")
    schema = with_roles(table, roles, stated)
    schema = schema.replace(ignore=(*unused, *schema.ignore))
    return schema.replace(channels=stated.channels or [*offered_channels(table, schema).values()])
