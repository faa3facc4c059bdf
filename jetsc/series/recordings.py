"""Recordings: signals with no set start, whose label may change at any sample."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from jetsc.series.schema import Schema


@dataclass(frozen=True, eq=False)
class Recordings:
    """Recordings, with what their source says about them.

    Attributes:
        x: a float64 (channels, time) array for each recording; NaN is a missing sample.
        y: a (time,) array of objects for each: its labels, with None where it has none. None if the
            source has no labels.
        ids: (recordings,) their names, as text.
        interval: the seconds between samples, or None if the source does not say.
        The others are as a `Dataset`'s.
    """

    x: list[np.ndarray]
    y: list[np.ndarray] | None
    ids: np.ndarray
    channels: tuple[str, ...] | None = None
    interval: float | None = None
    name: str = ""
    synthetic: bool = False
    groups: np.ndarray | None = None
    reading: dict[str, Any] | None = None
    columns: dict[str, tuple[str, ...]] = field(default_factory=dict)
    clock: Callable[[int, int], str | None] | None = field(default=None, repr=False)
    schema: Schema | None = field(default=None, repr=False)

    def stamp(self, case: int, samples: int) -> str | None:
        """The time of a recording once `samples` of it are seen, or None if the source has none."""
        return self.clock(case, samples) if self.clock and samples > 0 else None
