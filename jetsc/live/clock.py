"""The clock of live lines: inferred from the first stamps, and applied to all the rest."""

from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa

from jetsc.io.errors import Ambiguous
from jetsc.io.hints import Hints
from jetsc.io.infer.clock import infer_clock
from jetsc.io.parse.grid import grid_step
from jetsc.io.parse.times import Times, parse_times
from jetsc.io.schema import NANOSECONDS, Schema

_UNTIMED = "not read as a time, so only checked for a repeat"
_EPOCH_SECONDS = (10**9, 2**32)  # the years 2001 to 2106
_EPOCH_UNITS = [NANOSECONDS[unit] for unit in ("s", "ms", "us", "ns")]


@dataclass
class Example:
    """A stamp that was read, with its column's name, its format and the options that were given."""

    stamp: str = ""
    name: str = ""
    time_format: str | None = None
    time_unit: str | None = None
    timezone: str | None = None


class Clock:
    """Reads stamps as numbers, as the `example` was read if they allow it.

    Attributes:
        times: the example as it reads, which spells other times; None until there is one.
        grid, step: in the times' terms, the grid's step, or else that of training's even times.
        untimed: what to say of a stamp that is not read.
    """

    def __init__(self, hints: Hints, example: Example, decimal: str | None) -> None:
        self.times: Times | None = None
        self.grid: float | None = None
        self.step: float | None = None
        self._schema: Schema | None = None
        self.example, self.untimed, stated = example, _UNTIMED, hints.stated
        known = replace(hints.known, time_format=example.time_format or hints.known.time_format)
        self._hints = replace(hints, known=known).stating(
            time_unit=stated.time_unit or example.time_unit,
            timezone=stated.timezone or example.timezone,
        )
        if example.stamp:
            self.read([example.stamp], example.name, decimal)
            self._schema = None  # Another source may write its times another way.

    def read(self, stamps: list[str], name: str, decimal: str | None) -> tuple[list[Any], Any]:
        """Each stamp as a number, or None if it does not fit; and each one's `Message.fold`."""
        if any(stamps):
            cells = pa.array([stamp or None for stamp in stamps], pa.string())
            self._schema = self._schema or self._infer(cells, name, decimal)
            if self._schema:
                times = parse_times(cells, replace(self._schema, decimal=decimal))
                folds = [0] * len(stamps) if times.fold is None else times.fold.tolist()
                values = times.values.astype(object)
                values[~times.valid] = None
                return values.tolist(), folds
        return [None] * len(stamps), [0] * len(stamps)

    def is_date(self, time: Any) -> bool:
        """Whether times that began with this one are dates or epochs, which never start again."""
        if not self.times or self.times.kind != "number":
            return self.times is not None and self.times.kind != "elapsed"
        units, (low, high) = [self.times.unit] if self.times.unit else _EPOCH_UNITS, _EPOCH_SECONDS
        return any(low <= time * unit / NANOSECONDS["s"] < high for unit in units)

    def _infer(self, cells: pa.Array, name: str, decimal: str | None) -> Schema | None:
        stated = self._hints.stated
        try:
            schema = infer_clock(cells, name, self._hints.stating(decimal=decimal))
        except Ambiguous as ambiguity:
            # A monitor must see its gaps, or an outage would go unreported.
            if stated.gridded or (self._hints.recordings and stated.step and not stated.every):
                raise
            self.untimed = f"{_UNTIMED} (see --{ambiguity.option.replace('_', '-')})"
            return None
        if not (schema.time_format and (valid := parse_times(cells, schema).valid).any()):
            return None
        stamp = cells.slice(valid.argmax(), 1)
        self.times = times = parse_times(stamp, schema)
        self.grid = grid_step(times, schema)
        self.step = times.span(stated.step) if stated.step and not stated.every else None
        given = schema.time_format, stated.time_unit, stated.timezone
        self.example, self.untimed = Example(stamp[0].as_py(), name, *given), _UNTIMED
        return schema
