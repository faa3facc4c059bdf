"""A margin over the runner-up that eases with time."""

import math
from dataclasses import dataclass

import numpy as np

from jetsc.series.scores import HeldOut
from jetsc.stopping.policy import Rule
from jetsc.stopping.replay import make_replay, sample
from jetsc.stopping.search import margin_line
from jetsc.stopping.thresholds import Thresholds


@dataclass(frozen=True)
class MarginTime(Rule):
    """Stop once the top class leads the next by a margin that changes linearly with time.

    The margin goes from `start` at time 0 to `end` at the horizon; a negative `end` sets a
    deadline. With neither, both are picked for the harmonic mean.
    """

    start: float | None = None
    end: float | None = None

    def __post_init__(self) -> None:
        if (self.start is None) != (self.end is None):
            raise ValueError("MarginTime takes both start and end, or neither")
        if self.start is not None:
            self._require_number("start", 0, math.inf)
            self._require_number("end", -math.inf, 1)

    def fit(self, held: HeldOut) -> Thresholds:
        if self.start is None or self.end is None:
            (start, end), times = (
                margin_line(make_replay(sample(held.coarse()))),
                held.coarse().times,
            )
        else:
            start, end, times = self.start, self.end, np.arange(1, held.horizon + 1)
        summary = f"stop at a margin that goes from {start:.3g} to {end:.3g} at the horizon"
        thresholds = start + (end - start) * times / times[-1]
        return Thresholds(times, thresholds[:, None], rival_weight=1.0, summary=summary)
