"""The clock of live lines: one format, which holds for as long as most stamps fit it."""

import re
from dataclasses import replace
from typing import Any

import pyarrow as pa

from jetsc.io.errors import Ambiguous
from jetsc.io.hints import Hints
from jetsc.io.infer.clock import infer_clock
from jetsc.io.names import named_unit
from jetsc.io.parse.grid import grid_step
from jetsc.io.parse.times import Times, parse_times
from jetsc.live.form import Form
from jetsc.live.messages import Remarks
from jetsc.series.schema import NANOSECONDS, Schema

_MOST_LEAD = 100  # stamps in a row that the best established format may fail to read
_EPOCH_SECONDS = (10**9, 2**32)  # the years 2001 to 2106
_EPOCH_UNITS = [NANOSECONDS[unit] for unit in ("s", "ms", "us", "ns")]
_SETTLES_ORDER = re.compile("(?!%Y).*%d")  # of day and month, which one stamp may not show


class Clock:
    """Reads stamps as numbers, starting in the format that the `form` has.

    Attributes:
        times: the form's stamp as it reads, which spells other times; None until there is one.
        grid, step: in the times' terms, the grid's step, or else that of training's even times.
    """

    def __init__(self, hints: Hints, form: Form, remarks: Remarks) -> None:
        self.times: Times | None = None
        self.grid: float | None = None
        self.step: float | None = None
        self._schema: Schema | None = None
        self._lead = 0  # the stamps that fit the format, less those that do not
        self._form, self._remarks, stated = form, remarks, hints.stated
        self._hints = hints.stating(
            time_unit=stated.time_unit or form.time_unit, timezone=stated.timezone or form.timezone
        )
        if form.stamp:
            self._infer(pa.array([form.stamp]), form.name, form.decimal)
            self._lead = 1

    def read(self, stamps: list[str], name: str, decimal: str | None) -> tuple[list[Any], Any]:
        """Each stamp as a number, or None if it does not fit; and each one's `Message.fold`."""
        values, folds, advice = [None] * len(stamps), [0] * len(stamps), ""
        if not any(stamps):
            return values, folds
        cells = pa.array([stamp or None for stamp in stamps], pa.string())
        written = len(cells) - cells.null_count
        if times := self._parse(cells, decimal):
            self._lead = min(self._lead + 2 * int(times.valid.sum()) - written, _MOST_LEAD)
        if not times or self._lead < 0 or named_unit(name) != named_unit(self._form.name):
            advice, times = self._infer(cells, name, decimal), self._parse(cells, decimal)
        if times:
            numbers = times.values.astype(object)
            numbers[~times.valid] = None
            values, folds = numbers.tolist(), folds if times.fold is None else times.fold.tolist()
        if not times or times.valid.sum() < written:
            odd = next(s for s, value in zip(stamps, values, strict=True) if s and value is None)
            self._remarks.notice(f"not read as a time{advice}", odd)
        return values, folds

    def is_date(self, time: Any) -> bool:
        """Whether times that began with this one are dates or epochs, which should not go back."""
        if not self.times or self.times.kind != "number":
            return self.times is not None and self.times.kind != "elapsed"
        units, (low, high) = [self.times.unit] if self.times.unit else _EPOCH_UNITS, _EPOCH_SECONDS
        return any(low <= time * unit / NANOSECONDS["s"] < high for unit in units)

    def _parse(self, cells: pa.Array, decimal: str | None) -> Times | None:
        return parse_times(cells, self._schema.replace(decimal=decimal)) if self._schema else None

    def _infer(self, cells: pa.Array, name: str, decimal: str | None) -> str:
        """Take the format that most of the stamps have, or return advice if that is in doubt."""
        stated, form, earlier, self._lead = self._hints.stated, self._form, self._schema, 0
        known = form.time_format or self._hints.known.time_format
        hints = replace(self._hints, known=replace(self._hints.known, time_format=known))
        try:
            schema = infer_clock(cells, name, hints.stating(decimal=decimal))
            if not (schema.time_format and (valid := parse_times(cells, schema).valid).any()):
                return ""
            times = parse_times(stamp := cells.slice(valid.argmax(), 1), schema)
            self.times, self.grid, self._schema = times, grid_step(times, schema), schema
        except Ambiguous as ambiguity:
            # A monitor must see its gaps, or an outage would go unreported.
            has_step = self._hints.recordings and stated.step and not stated.every
            if not earlier and (stated.gridded or has_step):
                raise
            return f" (see --{ambiguity.option.replace('_', '-')})"
        self.step = times.span(stated.step) if stated.step and not stated.every else None
        # One stamp is no evidence for the format that was made to fit it.
        self._lead = min(int(valid.sum()) - (schema.time_format != known), _MOST_LEAD)
        if _SETTLES_ORDER.match(schema.time_format) or not _SETTLES_ORDER.match(known or ""):
            form.time_format = schema.time_format
        form.stamp, form.name = stamp[0].as_py(), name
        form.time_unit, form.timezone = stated.time_unit, stated.timezone
        if earlier and earlier != schema.replace(decimal=earlier.decimal):
            form.usual, shown = None, f"{schema.time_format!r} {schema.time_unit or ''}".strip()
            self._remarks.warnings.append(f"times are now read as {shown}, like {form.stamp!r:.40}")
        return ""
