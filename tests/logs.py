"""One log, written in many dialects, time formats and zones."""

import random
from datetime import UTC, datetime, timedelta
from typing import NamedTuple
from zoneinfo import ZoneInfo

import numpy as np

CHANNELS = ("flow", "heat")
ROWS = 24

# Each log crosses a change to or from summer time, or else midnight. The day of the month is over
# 12, so that it cannot be mistaken for the month.
_MOMENTS = [
    ("Europe/Berlin", "2023-10-29 01:00"),
    ("Europe/Berlin", "2023-03-26 01:00"),
    ("Europe/London", "2023-10-29 01:00"),
    ("America/New_York", "2006-10-29 06:00"),
    ("America/New_York", "2021-03-14 07:00"),
    ("Australia/Adelaide", "2007-03-24 16:30"),
    ("Asia/Kolkata", "2024-02-29 18:30"),
    ("Asia/Tokyo", "2023-12-31 15:00"),
]
_DAYS = ["%Y-%m-%d", "%Y/%m/%d", "%d.%m.%Y", "%m/%d/%Y", "%d-%b-%Y", "%B %d, %Y", "%a %d %b %Y"]
_CLOCKS = [" %H:%M:%S", "T%H:%M:%S", " %H:%M:%S.000", " - %H:%M", " %I:%M %p", " %Hh%M"]
_OFFSETS = ["%z", " %z", " GMT%z"]
_EPOCH_UNITS = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


class Log(NamedTuple):
    """A file's text, the options that it needs, and what it holds.

    Attributes:
        text: The file's contents.
        options: The options that the reader needs for it.
        x: (channels, time) the samples.
        channels: The channels' names.
        step: The seconds between samples.
        start: The time of the first sample.
    """

    text: str
    options: dict[str, str]
    x: np.ndarray
    channels: tuple[str, ...]
    step: int
    start: datetime


def random_log(seed):
    """Two channels at an even step. The seed picks how they are written."""
    rng = random.Random(seed)
    x = np.random.default_rng(0).normal(size=(len(CHANNELS), ROWS)).round(2)
    (zone, moment), step = rng.choice(_MOMENTS), rng.choice([600, 900, 3600])
    start = datetime.fromisoformat(moment).replace(tzinfo=UTC) - timedelta(seconds=12 * step)
    times = [
        (start + timedelta(seconds=row * step)).astimezone(ZoneInfo(zone)) for row in range(ROWS)
    ]
    name, stamps, options = _stamps(rng, times, zone)
    sep = rng.choice(",;\t|")
    decimal = "." if sep == "," else rng.choice(".,")
    rows = [[name, *CHANNELS]]
    for stamp, sample in zip(stamps, x.T, strict=True):
        rows.append([stamp, *(str(value).replace(".", decimal) for value in sample)])
    return Log(_as_text(rng, rows, sep), options, x, CHANNELS, step, start)


def _stamps(rng, times, zone):
    """The time column's name and cells, and the options that it needs."""
    kind = rng.choice(["utc", "offset", "offset", "local", "local", "named", "epoch"])
    if kind == "epoch":
        unit = rng.choice(list(_EPOCH_UNITS))
        stamps = [str(int(time.timestamp()) * _EPOCH_UNITS[unit]) for time in times]
        return rng.choice([(f"time_{unit}", stamps, {}), ("time", stamps, {"time_unit": unit})])
    suffixes = {"utc": ["Z", " UTC"], "offset": _OFFSETS, "local": [""], "named": [" %Z"]}
    time_format = rng.choice(_DAYS) + rng.choice(_CLOCKS) + rng.choice(suffixes[kind])
    stamps = [f"{time.astimezone(UTC) if kind == 'utc' else time:{time_format}}" for time in times]
    return "time", stamps, {"timezone": zone} if kind in ("local", "named") else {}


def _as_text(rng, rows, sep):
    order, quote_all = rng.sample(range(len(rows[0])), len(rows[0])), rng.random() < 0.3
    rows[0] = list(map(rng.choice([str, str.upper, str.title]), rows[0]))
    cells = ([row[column] for column in order] for row in rows)
    lines = [sep.join(f'"{c}"' if quote_all or sep in c else c for c in row) for row in cells]
    for extra in ("", lines[0]):  # an empty row, and the header again
        if rng.random() < 0.3:
            lines.insert(rng.randrange(2, len(lines)), extra)
    top = rng.choice(["", "", "\ufeff", "Pump log\n\n", "# rig 4\n"])
    return (top + "\n".join(lines) + "\n").replace("\n", rng.choice(["\n", "\r\n"]))
