"""The baseline rule that stops every series at the same time."""

import math
from dataclasses import dataclass

import numpy as np

from jetsc.series.scores import HeldOut
from jetsc.stopping.policy import Rule
from jetsc.stopping.replay import make_replay, subsample
from jetsc.stopping.search import best_time
from jetsc.stopping.thresholds import Thresholds


@dataclass(frozen=True)
class FixedTime(Rule):
    """Stop every series at the same time, whatever its probabilities.

    Give `samples` or `fraction`. With neither, the time is fitted to the held-out series for the
    harmonic mean of accuracy and `1 - earliness`.

    Attributes:
        samples: The number of samples to see.
        fraction: The same as a fraction of the horizon (the longest training length), rounded up.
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
        """Return thresholds that nothing reaches before the stopping time, and anything after."""
        if self.samples is not None:
            samples = min(self.samples, held.horizon)
        elif self.fraction is not None:
            # Round before the ceiling, or floating-point error would make 0.07 * 100 into 8.
            samples = max(math.ceil(round(self.fraction * held.horizon, 6)), 1)
        else:
            samples = best_time(make_replay(subsample(held.coarse())))
        times = np.unique([1, samples])
        thresholds = np.where(times < samples, np.inf, -np.inf)[:, None]
        return Thresholds(times, thresholds, summary=f"stop at sample {samples}")
