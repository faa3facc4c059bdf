"""`Recordings`: continuous signals with a label for each sample, which monitors are fitted to."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from jaxtyping import Shaped

from jetsc.series.schema import Schema


@dataclass(frozen=True, eq=False)
class Recordings:
    """Continuous recordings with their labels and metadata, as `read_recordings` returns them.

    Unlike a series in a `Dataset`, a recording has no meaningful start, and its label may change
    at any sample.

    Attributes:
        x: A float64 array `(channels, time)` for each recording. NaN is a missing sample.
        y: An object array `(time,)` of labels for each recording, with None for an unlabelled
            sample. It is None if the source has no labels.
        ids: `(recordings,)` the recordings' names as text.
        channels: The channels' names, or None if the source has none.
        interval: The seconds between samples, or None if the source does not say.
        name: The name of the data set or file.
        synthetic: Whether jetsc generated the recordings.
        groups: `(recordings,)` the subject or machine of each recording as text, or None.
        reading: The part of `schema` that also applies to later files, as plain JSON.
        columns: The names of the source's columns by role. Unused ones are under "left out".
        clock: The function behind `stamp`, or None if the source has no times.
        schema: Everything that the reader was told or inferred.
    """

    x: list[np.ndarray]
    y: list[np.ndarray] | None
    ids: Shaped[np.ndarray, " recordings"]
    channels: tuple[str, ...] | None = None
    interval: float | None = None
    name: str = ""
    synthetic: bool = False
    groups: Shaped[np.ndarray, " recordings"] | None = None
    reading: dict[str, Any] | None = None
    columns: dict[str, tuple[str, ...]] = field(default_factory=dict)
    clock: Callable[[int, int], str | None] | None = field(default=None, repr=False)
    schema: Schema | None = field(default=None, repr=False)

    def stamp(self, case: int, samples: int) -> str | None:
        """Look up the timestamp of a sample, such as the one at which an alarm was raised.

        Args:
            case: The recording's index, from 0.
            samples: The number of its samples seen, so 1 is the first.

        Returns:
            The timestamp as text, or None if the source has no times or `samples` is 0.
        """
        return self.clock(case, samples) if self.clock and samples > 0 else None
