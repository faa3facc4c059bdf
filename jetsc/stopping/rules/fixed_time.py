"""The same stopping time for every series."""

import math
from dataclasses import dataclass

import numpy as np

from jetsc.series.scores import HeldOut
from jetsc.stopping.policy import Rule
from jetsc.stopping.replay import make_replay, sample
from jetsc.stopping.search import best_time
from jetsc.stopping.thresholds import Thresholds


@dataclass(frozen=True)
class FixedTime(Rule):
    """Stop after a number of `samples`, or a `fraction` of the trained horizon.

    With neither, the time is picked for the harmonic mean.
    """

    samples: int | None = None
    fraction: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.samples is not None and self.fraction is not None:
            raise ValueError("FixedTime takes samples or a fraction, not both")
        if self.fraction is not None:
            self._require_number("fraction")
        self._require(
            "samples",
            lambda samples: samples is None or (isinstance(samples, int) and samples >= 1),
            "a whole number from 1 (give a share of the series as fraction)",
        )

    def fit(self, held: HeldOut) -> Thresholds:
        if self.samples is not None:
            samples = min(self.samples, held.horizon)
        elif self.fraction is not None:
            # Rounded first, or 0.07 * 100 would come to 8 samples.
            samples = max(math.ceil(round(self.fraction * held.horizon, 6)), 1)
        else:
            samples = best_time(make_replay(sample(held.coarse())))
        times = np.unique([1, samples])
        thresholds = np.where(times < samples, np.inf, -np.inf)[:, None]
        return Thresholds(times, thresholds, summary=f"stop at sample {samples}")
