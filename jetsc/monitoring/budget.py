"""A budget of false alarms, the thresholds that keep it, and their held-out results.

A *level* is a candidate threshold, or its position among the candidates from the lowest up.
"""

import math
from dataclasses import dataclass
from decimal import ROUND_UP, Context
from typing import NamedTuple

import numpy as np

from jetsc.monitoring.tally import Tally
from jetsc.monitoring.trigger import LEVELS, OFF_EVIDENCE
from jetsc.settings import Settings

SECONDS = {"second": 1, "minute": 60, "hour": 3600, "day": 86_400, "week": 604_800}

_DEFAULT_WINDOWS = 50  # The default budget is one false alarm in so many windows.
_ANOMALY_PART = 1 / 3  # Anomalies may take this much of the budget, if there are labelled events.
_HIGH_RECALL = 0.9  # Below this fraction of events detected, all of the budget is spent.
_MAX_SLOWDOWN = 1.05  # A higher threshold may multiply the mean delay by this, and add a sample.
_FEW_MISNAMED = 0.1  # As a fraction of the events.
_MIN_EXPECTED = 3  # The rule of three: no false alarm where three are allowed gives 95% confidence.


@dataclass(frozen=True)
class Budget(Settings):
    """The false alarms to allow in a span of quiet time, which is time with no event.

    Attributes:
        false_alarms: The number of false alarms and anomalies to allow. It may be a fraction.
        per: The span: a number of samples, or "second", "minute", "hour", "day" or "week".
        time_on: The largest fraction of quiet time for which an alarm may be on. The time that an
            alarm takes to end just after its event does not count.
    """

    false_alarms: float = 1.0
    per: int | str = "hour"
    time_on: float = 0.05

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_number("false_alarms", high=math.inf)
        self._require_number("time_on")
        for name in ("false_alarms", "time_on"):
            self._require(name, lambda value: value > 0, "above 0")
        self._require(
            "per",
            lambda per: per in SECONDS or (per >= 1 and float(per).is_integer()),
            f"a whole number of samples, or one of {', '.join(SECONDS)}",
        )
        self._set("per", self.per if isinstance(self.per, str) else int(self.per))

    @property
    def span(self) -> str:
        """`per` in words, such as "an hour" or "in 1,000 samples"."""
        if isinstance(self.per, str):
            return f"{'an' if self.per == 'hour' else 'a'} {self.per}"
        return f"in {self.per:,} samples"

    def __str__(self) -> str:
        return f"{self.false_alarms:g} false alarm{'s' * (self.false_alarms != 1)} {self.span}"


class Choice(NamedTuple):
    """The positions of the thresholds that keep a budget, among the candidates."""

    level: int
    anomaly: int | None  # None if there is no model of normal


class Outlook(NamedTuple):
    """A monitor's cross-validated results on its training recordings, under one budget.

    Attributes:
        budget: The budget that the thresholds were chosen for.
        level: The threshold on the cumulative sum that raises an alarm.
        quiet_samples: The held-out samples with no event.
        needed_samples: The quiet samples that it takes to show that the budget is kept.
        false_alarms: The false alarms and anomalies in the quiet samples.
        rate: The false alarms in the budget's span.
        events: The number of held-out events.
        found: The events met by an alarm with their label.
        delay: The median samples from an event's start to its alarm, of the events found.
        detected: The events met by any alarm or anomaly.
        time_on: The fraction of quiet time under an alarm, as the budget counts it.
        choice: The positions of the thresholds among the candidates.
    """

    budget: Budget
    level: float
    quiet_samples: int
    needed_samples: int
    false_alarms: int
    rate: float
    events: int
    found: int
    delay: float
    detected: int
    time_on: float
    choice: Choice

    @property
    def supported(self) -> bool:
        """Whether there was enough quiet data to show that the budget is kept."""
        is_kept = self.rate <= self.budget.false_alarms and self.time_on <= self.budget.time_on
        return self.quiet_samples >= self.needed_samples and is_kept

    @property
    def caveat(self) -> str:
        """Why the budget is not `supported`, or an empty string."""
        if self.quiet_samples >= self.needed_samples:
            return "" if self.supported else f"No level of alarm kept to {self.budget}."
        return (
            f"There is too little quiet data to support {self.budget}: that takes "
            f"{self.needed_samples:,} held-out quiet samples, and there were "
            f"{self.quiet_samples:,}. Alarms are set cautiously, but may exceed the budget."
        )

    def __str__(self) -> str:
        samples = f"{self.delay:g} sample{'' if self.delay == 1 else 's'}"
        delay = f", with a median delay of {samples}" if self.found else ""
        found = f"{self.found:,} of their {self.events:,} events were found{delay}. "
        return (
            f"With a budget of {self.budget}, held-out recordings had {self.false_alarms:,} in "
            f"{self.quiet_samples:,} quiet samples, or {self.rate:.3g} {self.budget.span}. "
            f"{found if self.events else ''}{self.caveat}"
        ).rstrip()


def default_budget(tally: Tally, window: int, sample_seconds: float | None) -> Budget:
    """Allow one false alarm in 50 windows, or in as long as the held-out `tally` can support.

    With `sample_seconds`, the rate is stated for the shortest unit of time that allows one false
    alarm, and is rounded up to two digits.
    """
    samples = min(_DEFAULT_WINDOWS * window, max(int(tally.quiet_samples) // _MIN_EXPECTED, 1))
    if sample_seconds is None:
        return Budget(1, samples)
    counts = {per: seconds / (samples * sample_seconds) for per, seconds in SECONDS.items()}
    per = next((per for per, count in counts.items() if count >= 1), "week")
    return Budget(float(Context(2, ROUND_UP).create_decimal(f"{counts[per]:.12g}")), per)


def samples_in(budget: Budget, sample_seconds: float | None) -> float:
    """Check a user's `budget`, and give its span in samples."""
    if not isinstance(budget, Budget):
        raise ValueError(f"budget must be such as jetsc.Budget(1, per='hour'), not {budget!r}")
    if not isinstance(budget.per, str):
        return budget.per
    if sample_seconds is None:
        raise ValueError(
            f"a budget for {budget.span} needs the time between samples: fit with "
            "sample_seconds, or give the budget for a number of samples"
        )
    return SECONDS[budget.per] / sample_seconds


def outlook(
    alarms: Tally, anomalies: Tally | None, budget: Budget, sample_seconds: float | None
) -> Outlook:
    """Choose thresholds, from held-out tallies of the head's `alarms` and of the `anomalies`.

    Anomalies may take a part of the budget, and the head has what they leave. The sum of their
    false alarms is a little too high, as they can overlap.
    """
    span, quiet = samples_in(budget, sample_seconds), int(alarms.quiet_samples)
    allowed = np.array([budget.false_alarms / span, budget.time_on]) * max(quiet, 1)
    chosen, anomaly = [], None
    if anomalies is not None:
        part = allowed * (_ANOMALY_PART if alarms.wrongly_on.shape[1] > 1 else 1)
        anomaly = _lowest_within(anomalies, *part)
        chosen.append((anomalies, anomaly))
        spent = np.minimum([anomalies.false_alarms[anomaly] + 1, anomalies.overdue[anomaly]], part)
        allowed = np.maximum(allowed - spent, _ANOMALY_PART * allowed)
    level = _lowest_within(alarms, *allowed)
    # With no resting class some alarm is always on, so the count of detections says nothing.
    may_raise = anomalies is None or alarms.detected[level] >= _HIGH_RECALL * len(alarms.codes)
    raised = _highest_as_good(alarms, level) if may_raise else level
    choice = Choice(max(raised, _best_naming(alarms, level)), anomaly)
    chosen.append((alarms, choice.level))
    false_alarms = int(sum(tally.false_alarms[at] for tally, at in chosen))
    is_detected = np.any([np.isfinite(tally.detections[:, at]) for tally, at in chosen], axis=0)
    return Outlook(
        budget=budget,
        level=float(LEVELS[choice.level]),
        quiet_samples=quiet,
        needed_samples=math.ceil(_MIN_EXPECTED * span / budget.false_alarms),
        false_alarms=false_alarms,
        rate=false_alarms * span / max(quiet, 1),
        events=len(alarms.codes),
        found=int(alarms.found[choice.level]),
        delay=float(alarms.delay[choice.level]),
        detected=int(is_detected.sum()),
        time_on=float(sum(tally.overdue[at] for tally, at in chosen) / max(quiet, 1)),
        choice=choice,
    )


def _lowest_within(tally: Tally, false_alarms: float, samples_on: float) -> int:
    """The lowest level at which `tally` is within both allowances.

    One false alarm is kept in hand, as the next recording may bring it. Where not even one is
    allowed, the level rises a step for each halving of the allowance, while as many events are
    found by name.
    """
    # A low level can have few false alarms only because each one lasts.
    envelope = np.maximum.accumulate(tally.false_alarms[::-1])[::-1]
    is_within = (envelope <= max(false_alarms - 1, 0)) & (tally.overdue <= samples_on)
    level = int(is_within.argmax()) if is_within.any() else len(is_within) - 1
    extra_steps = min(math.ceil(-math.log2(false_alarms)), _keeps_recall(tally, level).sum() - 1)
    return level + int(max(extra_steps, 0))


def _highest_as_good(tally: Tally, level: int) -> int:
    """The highest level from this one up that finds as many events, almost as soon.

    A budget is a limit, and need not be spent where that would gain nothing.
    """
    wait = tally.wait[level:]
    is_as_good = _keeps_recall(tally, level) & (wait <= _MAX_SLOWDOWN * wait[0] + 1)
    return level + int(np.logical_and.accumulate(is_as_good).sum()) - 1


def _best_naming(tally: Tally, level: int) -> int:
    """The lowest level from this one up at which few alarms have the wrong label.

    An event's first samples can look like another's, and a short wait then names it rightly.
    """
    misnamed = tally.misnamed[level : max(level + 1, int(np.searchsorted(LEVELS, OFF_EVIDENCE)))]
    return level + int(np.maximum(misnamed, _FEW_MISNAMED * len(tally.codes)).argmin())


def _keeps_recall(tally: Tally, level: int) -> np.ndarray:
    """For each level from this one up, whether it finds as many events."""
    return np.logical_and.accumulate(tally.found[level:] >= tally.found[level])
