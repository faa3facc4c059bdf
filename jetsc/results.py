"""What `evaluate` and `explain` find, as plain data that pictures and reports are drawn from."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from jetsc.metrics import Curve, average_cost
from jetsc.stopping.expectation import Expectation
from jetsc.stopping.policy import Policy


@dataclass(frozen=True, eq=False)
class Measures:
    """A classifier's results on labelled series under one rule."""

    accuracy: float  # of the early decisions
    earliness: float  # mean of samples seen / series length
    harmonic_mean: float
    full_error: float  # of the most probable class after whole series
    prefix_auc: float  # mean of the prefix curve
    threshold_auc: float  # area under the threshold curve
    normalise: str  # the classifier's: "global" or "running"
    expected: Expectation = field(repr=False)  # what the training data predicted
    policy: Policy = field(repr=False)
    prefix_curve: Curve = field(repr=False)  # at 20 fixed shares of each series
    threshold_curve: Curve = field(repr=False)  # at each of a fixed list of thresholds
    classes: np.ndarray = field(repr=False)  # (K,) the labels that codes index
    true_codes: np.ndarray = field(repr=False)  # (cases,) -1 for a label not in `classes`
    decision_codes: np.ndarray = field(repr=False)  # (cases,)
    decision_times: np.ndarray = field(repr=False)  # (cases,) samples seen
    forced: np.ndarray = field(repr=False)  # (cases,)
    lengths: np.ndarray = field(repr=False)  # (cases,)
    final_proba: np.ndarray = field(repr=False)  # (cases, K) after whole series

    def cost(self, alpha: float) -> float:
        """The average cost `alpha * error + (1 - alpha) * earliness`."""
        return average_cost(self.accuracy, self.earliness, alpha)


class Stretch(NamedTuple):
    """The samples `series[..., start:stop]`, and their share of all positive importance."""

    start: int
    stop: int
    share: float


@dataclass(frozen=True, eq=False)
class Attribution:
    """One decision, as `Classifier.decide` makes it, and what drove it.

    Attributes:
        stretches: The runs of samples that did most for the answer, strongest first.
        importance: (length,) the log odds that the answer loses for each hidden sample. It is
            negative where a sample spoke against the answer, and zero after the decision.
        channel_importance: (channels,) the log odds that it loses if a whole channel is hidden.
        series: (channels, length), without padding.
        proba: (length, classes) at every prefix.
    """

    label: Any
    time: int
    confidence: float
    forced: bool
    stretches: tuple[Stretch, ...]
    importance: np.ndarray = field(repr=False)
    channel_importance: np.ndarray = field(repr=False)
    series: np.ndarray = field(repr=False)
    proba: np.ndarray = field(repr=False)
    classes: np.ndarray = field(repr=False)
    channel_names: tuple[str, ...] | None = field(repr=False)
