"""What each column or key of live lines is."""

from typing import NamedTuple

from jetsc.io.hints import Hints
from jetsc.io.infer.roles import find_roles, is_like_training, recall, time_columns
from jetsc.io.names import find_each, listed, match_channels, name_key, only_one, select
from jetsc.io.parse.cells import any_number

_PLAIN_VALUE_NAMES = {"value", "values", "sample", "x"}


class Columns(NamedTuple):
    """Positions of a line's cells, by role."""

    id: list[int]
    time: list[int]
    channel: int | None  # names the channel of the one value
    values: dict[int, int]  # by the model's channel
    whole: int | None  # may hold anything that `push` takes
    end: int | None
    left_out: list[str]


def find_columns(cells: list[str], channels: int, hints: Hints, is_json: bool) -> Columns:
    """The roles of named cells, for a model of some `channels`."""
    names = cells + _lacking(cells, hints) if is_json else cells
    stated, roles = hints.stated, find_roles(names, hints)
    if stated.id is None:
        only_one(roles.id, names, "id")
    ends = [c for c, name in enumerate(names) if name_key(name) == "end"]
    end = ends[0] if ends and names[ends[0]] not in stated.channels else None
    offered = [column for column in roles.values if column != end]
    known = {*_PLAIN_VALUE_NAMES, *map(name_key, stated.channels)}
    unknown = [c for c in offered if name_key(names[c]) not in known and stated.values is None]
    channel = only_one([c for c in roles.channel if c < len(cells)], names, "channel")
    if channel is None:
        values, whole = _match(offered, names, channels, hints, is_json)
    elif stated.channels:
        offered = [column for column in offered if column not in unknown] or offered
        values, whole = dict(enumerate(offered)), None
        only_one(offered, names, "values")
    else:
        raise ValueError("the model's channels have no names, so a line must hold them all")
    # Without ids, a column of unknown meaning may be what tells the streams apart.
    if unknown and not roles.id and stated.id is None:
        raise ValueError(
            f"none of {listed(range(len(names)), names)} is an id: name it with --id, "
            "or give --id none for a single stream"
        )
    values = {code: column for code, column in sorted(values.items()) if column < len(cells)}
    time = [column for column in time_columns(roles, names, hints) if column < len(cells)]
    if not values and end is None:
        raise ValueError("it has no values: list their columns with --values")
    if values and not time and stated.gridded:
        raise ValueError(
            f"the model's samples are {stated.every} apart, so each line needs a time: name "
            "its column with --time, or give --every none to take each line as the next sample"
        )
    used = {*roles.id, *roles.label, *time, channel, end, *values.values()}
    used |= {*select(names, stated.ignore, "ignore", strict=False)}
    is_told = is_json or (channel is None and len(values) < channels)
    left_out = [name for c, name in enumerate(cells) if is_told and c not in used]
    return Columns(roles.id, time, channel, values, whole if values else None, end, left_out)


def unnamed_columns(row: list[str], channels: int, hints: Hints) -> Columns:
    """The roles of cells with no header: as in training, or else an id and then each channel."""
    names = list(map(str, range(len(row))))
    if hints.known.layout == "long" and is_like_training(row, False, hints):
        hints = recall(names, False, hints)
        hints = hints.stating(id=hints.stated.id or "none")
    elif hints.stated.id is None and hints.stated.values is None:
        if len(row) not in (channels, channels + 1):
            raise ValueError(
                f"the input has {len(row)} columns and no header: a line must hold an id and "
                f"{channels} value(s), or else each start of the command needs its header"
            )
        if len(row) > channels and (any_number(row[0]) or 0) % 1 > 0:
            raise ValueError(
                f"the input has no header, and {row[0]!r:.40} looks like a time or a value, "
                "not an id: give --id first, or --id none with --time or --values"
            )
        hints = hints.stating(id="first" if len(row) > channels else "none")
    return find_columns(names, channels, hints.stating(channels=()), is_json=False)


def _match(
    offered: list[int], names: list[str], channels: int, hints: Hints, is_json: bool
) -> tuple[dict[int, int], int | None]:
    """The column of each channel that a line has, and any that may hold a whole sample."""
    given, stated = [names[column] for column in offered], hints.stated
    order = find_each(stated.channels, given)
    by_name = max(order, default=-1) >= 0
    plain = [column for column in offered if name_key(names[column]) in _PLAIN_VALUE_NAMES]
    plain = offered if stated.values else plain
    if len(plain) == 1 and not by_name and (is_json or channels == len(offered) == 1):
        return {0: plain[0]}, plain[0] if is_json else None
    if not order and given:
        order = list(range(len(given)))
        if len(given) != channels:
            raise ValueError(
                f"the values are {listed(offered, names)}, but the model takes "
                f"{channels} channel(s): list the columns for those with --values"
            )
    elif given and not (is_json and by_name and stated.values is None):
        order = match_channels(given, stated)  # Only a JSON message may lack any channel.
    values = {code: offered[found] for code, found in enumerate(order) if found >= 0}
    return values, values.get(0) if is_json and channels == 1 else None


def _lacking(keys: list[str], hints: Hints) -> list[str]:
    """The keys that options name and a record lacks, as one with some channels or an end does."""
    stated = (hints.stated.time, hints.stated.label, hints.stated.channel, hints.stated.values)
    named = [name.strip() for text in stated if isinstance(text, str) for name in text.split(",")]
    return [n for n in named if n.lower() != "none" and not select(keys, n, "", strict=False)]
