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

    def read(self, stamps: list[str], decimal: str) -> list[Any]:
        """Each stamp as a number; None if it is empty or cannot be put in order."""
        if not any(stamps):
            return [None] * len(stamps)
        lead = [self.example] * _LEAD if self.example else []
        cells = pa.array([stamp or None for stamp in lead + stamps], pa.string())
        times, *others = parse_times(cells, self.options, decimal, self.name)
        valid = times.valid[len(lead) :]
        if others:
            return self._refuse_order(stamps)
        self._misses = 0 if valid.any() else self._misses + sum(map(bool, stamps))
        if lead and self._misses > _MOST_MISSES:
            self.example = ""
            return self.read(stamps, decimal)
        if valid.any():
            self._settle(times, stamps[np.flatnonzero(valid)[-1]])
        if self.options.spacing in (None, "none") and not valid.all():
            for stamp in filter(None, np.array(stamps, dtype=object)[~valid][:1]):
                self._remarks.notice("not read as a time, so only checked for a repeat", stamp)
        return np.ma.array(times.values[len(lead) :], mask=~valid).tolist()

    def _settle(self, times: Times, example: str) -> None:
        self.grid = grid_step(times, self.options)
        known, self.clock, self.example = self.options.known, times, example
        self.step = times.span(known.step) if known.step and not self.options.spacing else None
        if times.order in ("dmy", "mdy") and known.day_first is None:
            known = replace(known, day_first=times.order == "dmy")
            self.options = replace(self.options, known=known)

    def _refuse_order(self, stamps: list[str]) -> list[Any]:
        """Dates such as 01/02/24 cannot be put in order until one shows which part is the day."""
        stamp, fix = next(filter(None, stamps)), "give --time-format, such as '%d/%m/%Y %H:%M'"
        if self.options.spacing not in (None, "none"):
            raise ValueError(f"{stamp} may have the day or the month first: {fix}")
        self._remarks.notice(f"only checked for a repeat, as the day is in doubt ({fix})", stamp)
        return [None] * len(stamps)
