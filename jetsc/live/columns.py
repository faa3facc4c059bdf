"""Finds the role of each CSV column or JSON key of live input: id, time, value and so on."""

from typing import NamedTuple

from jetsc.io.hints import Hints
from jetsc.io.infer.roles import find_roles, is_like_training, time_columns, with_training_roles
from jetsc.io.names import find_each, listed, match_channels, name_key, only_one, select
from jetsc.io.parse.cells import any_number

_GENERIC_VALUE_NAMES = {"value", "values", "sample", "x"}


class Columns(NamedTuple):
    """The positions of a line's cells, by role.

    Attributes:
        id: The columns that together give the stream id.
        time: The columns that together give the timestamp.
        channel: The column that names the channel, if each line holds a single reading.
        values: The column of each channel, by the model's channel index. With a `channel` column
            there is at most one entry, and its key means nothing.
        whole: The JSON key that may hold a whole sample or chunk, as a list or an object.
        end: The column that says whether the run ends at this line.
        left_out: The names of the unused columns that the user should be told about.
    """

    id: list[int]
    time: list[int]
    channel: int | None
    values: dict[int, int]
    whole: int | None
    end: int | None
    left_out: list[str]


def find_columns(cells: list[str], channels: int, hints: Hints, is_json: bool) -> Columns:
    """Find the roles of the columns named `cells`, for a model with this many `channels`.

    Raises ValueError, with advice, if the columns do not fit the model or are ambiguous.
    """
    names = cells + _absent_keys(cells, hints) if is_json else cells
    stated, roles = hints.stated, find_roles(names, hints)
    if stated.id is None:
        only_one(roles.id, names, "id")
    ends = [c for c, name in enumerate(names) if name_key(name) == "end"]
    end = ends[0] if ends and names[ends[0]] not in stated.channels else None
    candidates = [column for column in roles.values if column != end]
    known = {*_GENERIC_VALUE_NAMES, *map(name_key, stated.channels)}
    unknown = [c for c in candidates if name_key(names[c]) not in known and stated.values is None]
    channel = only_one([c for c in roles.channel if c < len(cells)], names, "channel")
    if channel is None:
        values, whole = _match_values(candidates, names, channels, hints, is_json)
    elif stated.channels:
        candidates = [column for column in candidates if column not in unknown] or candidates
        values, whole = dict(enumerate(candidates)), None
        only_one(candidates, names, "values")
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
    reports_unused = is_json or (channel is None and len(values) < channels)
    left_out = [name for c, name in enumerate(cells) if reports_unused and c not in used]
    return Columns(roles.id, time, channel, values, whole if values else None, end, left_out)


def unnamed_columns(row: list[str], channels: int, hints: Hints) -> Columns:
    """Find the roles of CSV columns that have no header, given their first `row`.

    If the training file had no header and the same width, its roles apply. Otherwise, unless
    options say more, a line holds an optional id and then one value for each channel.
    """
    names = list(map(str, range(len(row))))
    if hints.known.layout == "long" and is_like_training(row, False, hints):
        hints = with_training_roles(names, False, hints)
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


def _match_values(
    candidates: list[int], names: list[str], channels: int, hints: Hints, is_json: bool
) -> tuple[dict[int, int], int | None]:
    """Match candidate columns to the channels. Return `Columns.values` and `Columns.whole`."""
    headings, stated = [names[column] for column in candidates], hints.stated
    order = find_each(stated.channels, headings)
    by_name = max(order, default=-1) >= 0
    generic = [c for c in candidates if name_key(names[c]) in _GENERIC_VALUE_NAMES]
    generic = candidates if stated.values else generic
    if len(generic) == 1 and not by_name and (is_json or channels == len(candidates) == 1):
        return {0: generic[0]}, generic[0] if is_json else None
    if not order and headings:
        order = list(range(len(headings)))
        if len(headings) != channels:
            raise ValueError(
                f"the values are {listed(candidates, names)}, but the model takes "
                f"{channels} channel(s): list the columns for those with --values"
            )
    elif headings and not (is_json and by_name and stated.values is None):
        # This refuses a missing channel, so it is not used for JSON keys that match by name.
        order = match_channels(headings, stated)
    values = {code: candidates[found] for code, found in enumerate(order) if found >= 0}
    return values, values.get(0) if is_json and channels == 1 else None


def _absent_keys(keys: list[str], hints: Hints) -> list[str]:
    """Return the keys that options name but this JSON record lacks.

    A record may hold only some channels, or only an end flag. Adding the absent keys lets its roles
    be found as for a complete record.
    """
    stated = (hints.stated.time, hints.stated.label, hints.stated.channel, hints.stated.values)
    named = [name.strip() for text in stated if isinstance(text, str) for name in text.split(",")]
    return [n for n in named if n.lower() != "none" and not select(keys, n, "", strict=False)]
