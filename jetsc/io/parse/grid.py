"""Mapping times to sample indices, for evenly spaced times or by resampling on to a grid.

Sample k of a grid lies at the series' first time plus k steps. It holds each channel's latest
reading at or before that time, so it never depends on the future, and is final once a later reading
has arrived.
"""

import numpy as np

from jetsc.io.errors import Ambiguous
from jetsc.io.parse.times import Times
from jetsc.series.schema import NANOSECONDS, Schema

# Times count as evenly spaced if each gap is within this fraction of a step of a whole number of
# steps. This allows for rounding, and for months of different lengths.
JITTER = 0.4

_UNIX_TIME_RANGE = (6e17, 4e18)  # nanoseconds from 1970 to about 1990 and 2100


def likely_units(times: Times) -> list[str]:
    """The likely units of numeric times: one that makes them a recent Unix time, or else all."""
    units, latest = ["s", "ms", "us", "ns"], float(times.values.max())
    low, high = _UNIX_TIME_RANGE
    return [unit for unit in units if low < latest * NANOSECONDS[unit] < high] or units


def grid_step(times: Times, schema: Schema) -> float | None:
    """The grid step that the `every` option gives, in the times' units, or None for no grid."""
    if not schema.gridded:
        return None
    if (step := times.span(str(schema.every))) is not None:
        return int(step) if step == int(step) and step < 2**62 else step
    if times.kind == "number":
        cause = f"the times are plain numbers, and a step of {schema.every} needs their unit"
        raise Ambiguous("time_unit", likely_units(times), cause)
    choices = [f"{schema.every}{unit}" for unit in ("s", "min", "h")]
    raise Ambiguous("every", choices, "the times are not plain numbers, so the step needs a unit")


def grid_indices(times: np.ndarray, starts: np.ndarray, step: float) -> np.ndarray:
    """The index of the first grid point at or after each time, for grids beginning at `starts`."""
    if times.dtype.kind == "i" and isinstance(step, int):
        return -((starts - times) // step)
    # Allow for floating-point error, so that a time on a grid point stays at that point.
    rounding = 4 * np.spacing(np.maximum(abs(times), abs(starts)).astype(np.float64))
    return np.ceil((times - starts - rounding) / step).clip(0, 2**62).astype(np.int64)


def even_steps(gaps: np.ndarray, step: float) -> tuple[np.ndarray, np.ndarray]:
    """Each gap as a whole number of steps, and a mask of the gaps that are not close to one."""
    # Exact steps are the usual case, and far quicker to check.
    if ((on_step := gaps == step) | (gaps == 0)).all():
        return on_step.astype(np.int64), np.zeros_like(on_step)
    exact = gaps / step
    counts = np.rint(exact).clip(0, 2**32)
    return counts.astype(np.int64), (abs(exact - counts) > JITTER) | ((counts == 0) & (gaps != 0))
