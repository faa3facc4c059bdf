"""The simplest stopping rule: a constant threshold on the highest class probability."""

from dataclasses import dataclass

from jetsc.series.scores import HeldOut
from jetsc.stopping.policy import Rule
from jetsc.stopping.replay import make_replay, subsample
from jetsc.stopping.search import best_constant
from jetsc.stopping.thresholds import Thresholds


@dataclass(frozen=True)
class Threshold(Rule):
    """Stop once the highest class probability reaches a constant threshold.

    Attributes:
        value: The threshold, from 0 to 1. If None, it is fitted to the held-out series for the
            harmonic mean of accuracy and `1 - earliness`.

    Examples:
        >>> proba = [[[0.6, 0.4], [0.95, 0.05], [1, 0]], [[0.5, 0.5], [0.3, 0.7], [0.2, 0.8]]]
        >>> held = jetsc.HeldOut.from_proba(proba, y=[0, 1])
        >>> answers, times = jetsc.Threshold(0.9).fit(held).replay(held)
        >>> times.tolist()  # The second series never reaches 0.9, so it is decided at its end.
        [2, 3]

    References:
        *Earliness-Aware Deep Convolutional Networks for Early Time Series Classification*
        (EA-ConvNets) stops in this way.
    """

    value: float | None = None

    def __post_init__(self) -> None:
        if self.value is not None:
            self._require_number("value")

    def fit(self, held: HeldOut) -> Thresholds:
        """Return the constant threshold, first fitting it to `held` if `value` is None."""
        if self.value is not None:
            return Thresholds.constant(self.value, f"stop at confidence {self.value:g}")
        value = best_constant(make_replay(subsample(held.coarse())))
        return Thresholds.constant(value, f"stop at confidence {value:.4g}")
