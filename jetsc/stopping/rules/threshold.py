"""One threshold on confidence, as in the EA-ConvNets paper."""

from dataclasses import dataclass

from jetsc.series.scores import HeldOut
from jetsc.stopping.policy import Rule
from jetsc.stopping.replay import make_replay, sample
from jetsc.stopping.search import best_constant
from jetsc.stopping.thresholds import Thresholds


@dataclass(frozen=True)
class Threshold(Rule):
    """Stop once the top probability reaches `value`; None picks it for the harmonic mean."""

    value: float | None = None

    def __post_init__(self) -> None:
        if self.value is not None:
            self._require_number("value")

    def fit(self, held: HeldOut) -> Thresholds:
        if self.value is not None:
            return Thresholds.constant(self.value, f"stop at confidence {self.value:g}")
        value = best_constant(make_replay(sample(held.coarse())))
        return Thresholds.constant(value, f"stop at confidence {value:.4g}")
