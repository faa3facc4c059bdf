"""Parses the timestamps of live lines, in a format that is inferred as they arrive.

One format is in use at a time. It is replaced once more timestamps have failed to fit it than have
fitted it, so a single odd timestamp affects only its own line.
"""

import re
from dataclasses import replace

import pyarrow as pa

from jetsc.io.errors import Ambiguous
from jetsc.io.hints import Hints
from jetsc.io.infer.clock import infer_time_format
from jetsc.io.names import named_unit
from jetsc.io.parse.grid import grid_step
from jetsc.io.parse.times import Times, parse_times
from jetsc.live.input_format import InputFormat
from jetsc.live.messages import Diagnostics, Time
from jetsc.series.schema import NANOSECONDS, Schema

_MAX_SUPPORT = 100  # Even a long-established format is replaced after this many failures in a row.
_EPOCH_SECONDS = (10**9, 2**32)  # Unix times in the years 2001 to 2106
_EPOCH_UNITS = [NANOSECONDS[unit] for unit in ("s", "ms", "us", "ns")]
# Matches a format that fixes the order of day and month, which a date like 01/02/24 leaves open.
_FIXES_DAY_ORDER = re.compile("(?!%Y).*%d")


class TimeParser:
    """Parses timestamps as numbers, and records the format that it infers in `input_format`.

    Attributes:
        example: One parsed timestamp, which gives the kind, unit and zone of them all. None until
            a format has been inferred.
        grid: The step of the time grid (`--every`) in the unit of the parsed times, or None.
        step: The sampling interval of the training series in that unit. None if they were not
            evenly spaced, or if `--every` is set.
    """

    def __init__(self, hints: Hints, input_format: InputFormat, diagnostics: Diagnostics) -> None:
        self.example: Times | None = None
        self.grid: float | None = None
        self.step: float | None = None
        self._schema: Schema | None = None
        self._support = 0  # timestamps that fitted the format, minus those that did not
        self._format, self._diagnostics, stated = input_format, diagnostics, hints.stated
        self._hints = hints.stating(
            time_unit=stated.time_unit or input_format.time_unit,
            timezone=stated.timezone or input_format.timezone,
        )
        if input_format.stamp:
            self._infer(pa.array([input_format.stamp]), input_format.name, input_format.decimal)
            self._support = 1

    def parse(
        self, stamps: list[str], name: str, decimal: str | None
    ) -> tuple[list[Time], list[int]]:
        """Return `Message.time` and `Message.fold` for each timestamp of the column `name`."""
        values, folds, advice = [None] * len(stamps), [0] * len(stamps), ""
        if not any(stamps):
            return values, folds
        cells = pa.array([stamp or None for stamp in stamps], pa.string())
        present = len(cells) - cells.null_count
        if times := self._parse(cells, decimal):
            self._support = min(self._support + 2 * int(times.valid.sum()) - present, _MAX_SUPPORT)
        if not times or self._support < 0 or named_unit(name) != named_unit(self._format.name):
            advice, times = self._infer(cells, name, decimal), self._parse(cells, decimal)
        if times:
            numbers = times.values.astype(object)
            numbers[~times.valid] = None
            values, folds = numbers.tolist(), folds if times.fold is None else times.fold.tolist()
        if not times or times.valid.sum() < present:
            bad = next(s for s, value in zip(stamps, values, strict=True) if s and value is None)
            self._diagnostics.note(f"not read as a time{advice}", bad)
        return values, folds

    def is_date(self, time: Time) -> bool:
        """Whether `time` is a date or a Unix time, and not a counter that may start again."""
        if not self.example or self.example.kind != "number":
            return self.example is not None and self.example.kind != "elapsed"
        units = [self.example.unit] if self.example.unit else _EPOCH_UNITS
        low, high = _EPOCH_SECONDS
        return any(low <= time * unit / NANOSECONDS["s"] < high for unit in units)

    def _parse(self, cells: pa.Array, decimal: str | None) -> Times | None:
        return parse_times(cells, self._schema.replace(decimal=decimal)) if self._schema else None

    def _infer(self, cells: pa.Array, name: str, decimal: str | None) -> str:
        """Adopt the format that most of `cells` have.

        If they are ambiguous, return advice that names the option to give. Otherwise return "".
        """
        stated, saved, previous, self._support = self._hints.stated, self._format, self._schema, 0
        known = saved.time_format or self._hints.known.time_format
        hints = replace(self._hints, known=replace(self._hints.known, time_format=known))
        try:
            schema = infer_time_format(cells, name, hints.stating(decimal=decimal))
            if not (schema.time_format and (valid := parse_times(cells, schema).valid).any()):
                return ""
            times = parse_times(stamp := cells.slice(valid.argmax(), 1), schema)
            self.example, self.grid, self._schema = times, grid_step(times, schema), schema
        except Ambiguous as ambiguity:
            # A grid cannot work without times, and a monitor needs them to report an outage.
            has_step = self._hints.recordings and stated.step and not stated.every
            if not previous and (stated.gridded or has_step):
                raise
            return f" (see --{ambiguity.option.replace('_', '-')})"
        self.step = times.span(stated.step) if stated.step and not stated.every else None
        # A new format is bound to fit one timestamp, which is therefore not counted.
        self._support = min(int(valid.sum()) - (schema.time_format != known), _MAX_SUPPORT)
        if _FIXES_DAY_ORDER.match(schema.time_format) or not _FIXES_DAY_ORDER.match(known or ""):
            saved.time_format = schema.time_format
        saved.stamp, saved.name = stamp[0].as_py(), name
        saved.time_unit, saved.timezone = stated.time_unit, stated.timezone
        if previous and previous != schema.replace(decimal=previous.decimal):
            saved.usual, shown = None, f"{schema.time_format!r} {schema.time_unit or ''}".strip()
            self._diagnostics.warnings.append(
                f"times are now read as {shown}, like {saved.stamp!r:.40}"
            )
        return ""
