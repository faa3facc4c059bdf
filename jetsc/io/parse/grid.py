"""Which sample a time belongs to: in even steps, or on a grid that is filled from the past.

Sample k of a grid is at the series' first time plus k steps. It holds each channel's latest reading
at or before then, so it is final once a later reading has come.
"""

import numpy as np

from jetsc.io.errors import Ambiguous
from jetsc.io.parse.times import Times
from jetsc.series.schema import NANOSECONDS, Schema

JITTER = 0.4  # the share of a step by which even times may stray: rounding, or months' lengths

_EPOCHS = (6e17, 4e18)  # nanoseconds from 1970 to about 1990 and 2100


def likely_units(times: Times) -> list[str]:
    """The units that plain numbers may have: the one that makes them an epoch, if any does."""
    units, latest = ["s", "ms", "us", "ns"], float(times.values.max())
    return [unit for unit in units if _EPOCHS[0] < latest * NANOSECONDS[unit] < _EPOCHS[1]] or units


def grid_step(times: Times, schema: Schema) -> float | None:
    """The step that `every` gives, in the times' own terms; None if there is no grid."""
    if not schema.gridded:
        return None
    if (step := times.span(str(schema.every))) is not None:
        return int(step) if step == int(step) and step < 2**62 else step
    if times.kind == "number":
        cause = f"the times are plain numbers, and a step of {schema.every} needs their unit"
        raise Ambiguous("time_unit", likely_units(times), cause)
    choices = [f"{schema.every}{unit}" for unit in ("s", "min", "h")]
    raise Ambiguous("every", choices, "the times are not plain numbers, so the step needs a unit")


def grid_slots(times: np.ndarray, starts: np.ndarray, step: float) -> np.ndarray:
    """The first sample at or after each time, on grids that begin at `starts`: (readings,)."""
    if times.dtype.kind == "i" and isinstance(step, int):
        return -((starts - times) // step)
    rounding = 4 * np.spacing(np.maximum(abs(times), abs(starts)).astype(np.float64))
    return np.ceil((times - starts - rounding) / step).clip(0, 2**62).astype(np.int64)


def even_steps(gaps: np.ndarray, step: float) -> tuple[np.ndarray, np.ndarray]:
    """How many samples each gap between times moves on, and which gaps are no such count."""
    if ((on_step := gaps == step) | (gaps == 0)).all():  # the usual case, and a far quicker one
        return on_step.astype(np.int64), np.zeros_like(on_step)
    exact = gaps / step
    counts = np.rint(exact).clip(0, 2**32)
    return counts.astype(np.int64), (abs(exact - counts) > JITTER) | ((counts == 0) & (gaps != 0))
