"""Live time stamps as numbers, read alike however the lines come in batches."""

from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from jetsc.io.grid import grid_step
from jetsc.io.messages import Remarks
from jetsc.io.options import ReadOptions
from jetsc.io.times import Times, parse_times

_LEAD = 32  # copies of a good stamp that lead each batch, as its first cells decide their kind
_MOST_MISSES = 8  # stamps in a row of another kind, before that kind is taken up


class StampReader:
    """Reads stamps as the kind that the earlier ones had.

    Attributes:
        name, example: the time's column, and the last stamp that could be read.
        clock: how they are read.
        grid, step: in the clock's terms, the grid's step, or else that of training's even times.
    """

    def __init__(self, options: ReadOptions, remarks: Remarks) -> None:
        self.name = self.example = ""
        self.clock: Times | None = None
        self.grid: float | None = None
        self.step: float | None = None
        self.options, self._remarks, self._misses = options, remarks, 0
        self._example_time: Any = None

    @property
    def are_dates(self) -> bool:
        """Whether the times are dates, which unlike a count do not start again."""
        return self.clock is not None and self.clock.kind in ("date", "utc")

    def read(self, stamps: list[str], decimal: str) -> list[Any]:
        """Each stamp as a number; None if it is empty or cannot be put in order."""
        if not any(stamps):
            return [None] * len(stamps)
        lead = [self.example] * _LEAD if self.example else []
        cells = pa.array([stamp or None for stamp in lead + stamps], pa.string())
        times, *others = parse_times(cells, self.options, decimal, self.name)
        values = np.ma.array(times.values, mask=~times.valid).tolist()
        if lead and (others or values[0] != self._example_time):
            # Some stamp changes how the rest are read. Halving finds it.
            if half := len(stamps) // 2:
                return self.read(stamps[:half], decimal) + self.read(stamps[half:], decimal)
            values[-1] = None
        elif others:
            return self._refuse_order(stamps)
        values = values[len(lead) :]
        last = next((i for i in reversed(range(len(values))) if values[i] is not None), None)
        self._misses = self._misses + sum(map(bool, stamps)) if last is None else 0
        if lead and self._misses > _MOST_MISSES:
            self.example = ""
            return self.read(stamps, decimal)
        if last is not None:
            self.example, self._example_time = stamps[last], values[last]
            self._settle(times)
        if not self.options.gridded and None in values:
            for stamp in [s for s, v in zip(stamps, values, strict=True) if s and v is None][:1]:
                self._remarks.notice("not read as a time, so only checked for a repeat", stamp)
        return values

    def _settle(self, times: Times) -> None:
        self.grid = grid_step(times, self.options)
        known, self.clock = self.options.known, times
        self.step = times.span(known.step) if known.step and not self.options.spacing else None
        if times.order in ("dmy", "mdy") and known.day_first is None:
            known = replace(known, day_first=times.order == "dmy")
            self.options = replace(self.options, known=known)

    def _refuse_order(self, stamps: list[str]) -> list[Any]:
        """Dates such as 01/02/24 cannot be put in order until one shows which part is the day."""
        stamp, fix = next(filter(None, stamps)), "give --time-format, such as '%d/%m/%Y %H:%M'"
        options = self.options
        # A monitor must see its gaps, or an outage would go unreported.
        if options.gridded or (options.recordings and options.known.step and not options.spacing):
            raise ValueError(f"{stamp} does not show where its day and month are: {fix}")
        self._remarks.notice(f"only checked for a repeat, as the day is in doubt ({fix})", stamp)
        return [None] * len(stamps)
