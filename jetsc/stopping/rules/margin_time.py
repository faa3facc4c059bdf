"""A rule with a threshold on the margin between the two top classes that is linear in time."""

import math
from dataclasses import dataclass

import numpy as np

from jetsc.series.scores import HeldOut
from jetsc.stopping.policy import Rule
from jetsc.stopping.replay import make_replay, subsample
from jetsc.stopping.search import margin_line
from jetsc.stopping.thresholds import Thresholds


@dataclass(frozen=True)
class MarginTime(Rule):
    """Stop once the margin `p1 - p2` reaches a threshold that changes linearly with time.

    `p1` and `p2` are the two highest class probabilities. Give both `start` and `end`, or neither.
    With neither, they are fitted to the held-out series for the harmonic mean of accuracy and
    `1 - earliness`.

    Attributes:
        start: The margin required at time 0. Above 1, no series can stop at first.
        end: The margin required at the horizon, at most 1. Below 0, it sets a deadline: every
            series stops once the threshold has fallen to 0.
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
        """Return the line of thresholds, first fitting its ends to `held` if they are None."""
        if self.start is None or self.end is None:
            replay = make_replay(subsample(held.coarse()))
            (start, end), times = margin_line(replay), replay.times
        else:
            start, end, times = self.start, self.end, np.arange(1, held.horizon + 1)
        summary = f"stop at a margin that goes from {start:.3g} to {end:.3g} at the horizon"
        thresholds = start + (end - start) * times / times[-1]
        return Thresholds(times, thresholds[:, None], rival_weight=1.0, summary=summary)
