"""What `evaluate` and `explain` find, as plain data that pictures and reports are drawn from."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from jetsc.metrics import Curve, average_cost, fraction_seen
from jetsc.stopping.costs import CostRule
from jetsc.stopping.expectation import Expectation
from jetsc.stopping.policy import Policy, Rule


class AlarmMeasures(NamedTuple):
    """How an alarm did. Each is NaN if no series bears on it."""

    recall: float  # the share of the watched class that raised it
    false_alarms: float  # the share of other series that did
    time: float  # the mean samples seen at a true alarm
    earliness: float  # the same, as a share of the series


@dataclass(frozen=True, eq=False)
class Measures:
    """A classifier's results on labelled series under one rule."""

    accuracy: float  # of the early decisions
    earliness: float  # mean of samples seen / series length
    harmonic_mean: float
    full_error: float  # of the most probable class after whole series
    prefix_auc: float  # mean of the prefix curve
    threshold_auc: float  # area under the threshold curve
    normalise: str  # the classifier's: "global" or "running"; "unknown" from `evaluate_scores`
    majority_accuracy: float  # of always answering the commonest training class
    estimate: Callable[[], Expectation] = field(repr=False)  # gives `expected`
    policy: Policy = field(repr=False)
    prefix_curve: Curve = field(repr=False)  # at 20 fixed shares of each series
    threshold_curve: Curve = field(repr=False)  # at each of a fixed list of thresholds
    classes: np.ndarray = field(repr=False)  # (K,) the labels that codes index
    true_codes: np.ndarray = field(repr=False)  # (cases,) -1 for a label not in `classes`
    decision_codes: np.ndarray = field(repr=False)  # (cases,)
    decision_times: np.ndarray = field(repr=False)  # (cases,) samples seen
    forced: np.ndarray = field(repr=False)  # (cases,)
    confidence: np.ndarray = field(repr=False)  # (cases,)
    unfamiliar: np.ndarray = field(repr=False)  # (cases,)
    reason: np.ndarray = field(repr=False)  # (cases,) why, or empty
    lengths: np.ndarray = field(repr=False)  # (cases,)
    final_proba: np.ndarray = field(repr=False)  # (cases, K) after whole series

    @cached_property
    def expected(self) -> Expectation:
        """What the training data predicted."""
        return self.estimate()

    def cost(self, alpha: float | None = None, costs: Any = None, delay: Any = None) -> float:
        """The average cost `alpha * error + (1 - alpha) * earliness`, or any of `CostRule`'s."""
        if alpha is not None and costs is None and delay is None:
            return average_cost(self.accuracy, self.earliness, alpha)
        rule = CostRule(alpha, costs, delay)
        rule.check_classes(len(self.classes))
        return rule.cost(self.true_codes, self.decision_codes, self._seen)

    @property
    def confusion(self) -> np.ndarray:
        """(true class, answer) counts, in the order of `classes`. Unknown labels are left out."""
        count, known = len(self.classes), self.true_codes >= 0
        cells = (self.true_codes * count + self.decision_codes)[known]
        return np.bincount(cells, minlength=count**2).reshape(count, count)

    @property
    def recall(self) -> np.ndarray:
        """(classes,): the share of each class that was answered rightly; NaN if it has none."""
        return self._by_class(self.decision_codes == self.true_codes)

    @property
    def full_recall(self) -> np.ndarray:
        """`recall` for the most probable class after whole series."""
        return self._by_class(self.final_proba.argmax(axis=-1) == self.true_codes)

    @property
    def balanced_accuracy(self) -> float:
        """The mean recall of the classes that have series."""
        return float(np.nanmean(self.recall))

    @property
    def class_earliness(self) -> np.ndarray:
        """(classes,): the earliness within each true class."""
        return self._by_class(self._seen)

    @property
    def rule_cost(self) -> float | None:
        """The mean cost in the rule's own terms, if it has any."""
        return self._rule.cost(self.true_codes, self.decision_codes, self._seen)

    @property
    def alarm(self) -> AlarmMeasures | None:
        """How the alarm did, if the rule is one."""
        if (code := self._rule.watched_class(self.classes)) is None:
            return None
        raised, is_case = self.decision_codes == code, self.true_codes == code
        parts = (
            raised[is_case],
            raised[~is_case],
            self.decision_times[raised & is_case],
            self._seen[raised & is_case],
        )
        return AlarmMeasures(*(float(part.mean()) if len(part) else np.nan for part in parts))

    @property
    def _rule(self) -> Rule:
        return self.policy.rule or self.policy

    @property
    def _seen(self) -> np.ndarray:
        return fraction_seen(self.decision_times, self.lengths)

    def _by_class(self, values: np.ndarray) -> np.ndarray:
        known = self.true_codes >= 0
        codes, count = self.true_codes[known], len(self.classes)
        cases = np.bincount(codes, minlength=count)
        return np.bincount(codes, values[known], count) / np.where(cases, cases, np.nan)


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
    unfamiliar: bool
    reason: str
    stretches: tuple[Stretch, ...]
    importance: np.ndarray = field(repr=False)
    channel_importance: np.ndarray = field(repr=False)
    series: np.ndarray = field(repr=False)
    proba: np.ndarray = field(repr=False)
    classes: np.ndarray = field(repr=False)
    channel_names: tuple[str, ...] | None = field(repr=False)
