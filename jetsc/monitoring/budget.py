"""A budget of false alarms, the level that keeps it, and what held-out recordings say of that."""

import math
from dataclasses import dataclass
from decimal import ROUND_UP, Context
from typing import NamedTuple

import numpy as np

from jetsc.monitoring.judging import Tally
from jetsc.monitoring.trigger import LEVELS, OFF_EVIDENCE
from jetsc.settings import Settings

SECONDS = {"second": 1, "minute": 60, "hour": 3600, "day": 86_400, "week": 604_800}

_USUAL_WINDOWS = 50
_ANOMALY_PART = 1 / 3  # Of the budget, where there are labelled events too.
_MOST_EVENTS = 0.9  # Unless so many are detected, all of the budget is spent.
_LITTLE_LATER = 1.05  # As a multiple of the wait, besides one sample.
_FEW_MISNAMED = 0.1  # As a share of the events.
_LEAST_EXPECTED = 3  # Seeing no false alarm where three are allowed shows the rate, 19 times in 20.


@dataclass(frozen=True)
class Budget(Settings):
    """The false alarms to allow in so much quiet time.

    Attributes:
        per: A number of samples, or "second", "minute", "hour", "day" or "week".
        time_on: The most of the quiet time, as a fraction, for which an alarm may be on. One that
            is ending just after its event does not count.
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
    """The positions of the thresholds that keep a budget, among those that were tried."""

    level: int
    anomaly: int | None  # None if there is no model of normal


class Outlook(NamedTuple):
    """What a monitor did under `budget` on training recordings that were held out from it."""

    budget: Budget
    level: float  # the evidence that raises an alarm
    quiet_samples: int
    needed_samples: int  # the quiet samples that it takes to show that the budget is kept
    false_alarms: int
    rate: float  # the same, in the budget's span
    events: int
    found: int
    delay: float  # the median, in samples
    detected: int  # the events met by any alarm or anomaly
    time_on: float  # the fraction of the quiet time under an alarm, as the budget counts it
    choice: Choice

    @property
    def supported(self) -> bool:
        """Whether there was enough quiet data to show that the budget is kept."""
        is_kept = self.rate <= self.budget.false_alarms and self.time_on <= self.budget.time_on
        return self.quiet_samples >= self.needed_samples and is_kept

    @property
    def caveat(self) -> str:
        """Why the budget is not `supported`, or nothing."""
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


def usual_budget(tally: Tally, window: int, sample_seconds: float | None) -> Budget:
    """One false alarm in 50 windows, or in as long as the held-out `tally` can support.

    If samples have times, it is for the shortest span that allows one, rounded up to two digits.
    """
    samples = min(_USUAL_WINDOWS * window, max(int(tally.quiet_samples) // _LEAST_EXPECTED, 1))
    if sample_seconds is None:
        return Budget(1, samples)
    counts = {per: seconds / (samples * sample_seconds) for per, seconds in SECONDS.items()}
    per = next((per for per, count in counts.items() if count >= 1), "week")
    return Budget(float(Context(2, ROUND_UP).create_decimal(f"{counts[per]:.12g}")), per)


def samples_in(budget: Budget, sample_seconds: float | None) -> float:
    """The span of a user's `budget`, as a number of samples."""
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
    """From held-out tallies of the head's `alarms` and of the `anomalies`, each at every level.

    Anomalies may take a part of the budget, and the head has what they leave. The sum of the two is
    a little too high, as they can overlap.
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
    # Without a model of normal, there is no count of detections apart from the events found.
    if anomalies is None or alarms.detected[level] >= _MOST_EVENTS * len(alarms.codes):
        raised = _highest_as_good(alarms, level)
    else:
        raised = level
    choice = Choice(max(raised, _best_naming(alarms, level)), anomaly)
    chosen.append((alarms, choice.level))
    false_alarms = int(sum(tally.false_alarms[at] for tally, at in chosen))
    is_detected = np.any([np.isfinite(tally.detections[:, at]) for tally, at in chosen], axis=0)
    return Outlook(
        budget=budget,
        level=float(LEVELS[choice.level]),
        quiet_samples=quiet,
        needed_samples=math.ceil(_LEAST_EXPECTED * span / budget.false_alarms),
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
    """The lowest level at which `tally` has no more than are allowed of each.

    One false alarm is kept in hand, as the next recording may bring it. Where not even one is
    allowed, the level rises a step for each halving of the allowance, while that loses no event.
    """
    # A low level can have few false alarms only because each one lasts.
    most = np.maximum.accumulate(tally.false_alarms[::-1])[::-1]
    is_within = (most <= max(false_alarms - 1, 0)) & (tally.overdue <= samples_on)
    level = int(is_within.argmax()) if is_within.any() else len(is_within) - 1
    caution = min(math.ceil(-math.log2(false_alarms)), _loses_none(tally, level).sum() - 1)
    return level + int(max(caution, 0))


def _highest_as_good(tally: Tally, level: int) -> int:
    """The highest level from this one up that finds as many events, almost as soon.

    A budget is a limit, and need not be spent where that would gain nothing.
    """
    wait = tally.wait[level:]
    is_as_good = _loses_none(tally, level) & (wait <= _LITTLE_LATER * wait[0] + 1)
    return level + int(np.logical_and.accumulate(is_as_good).sum()) - 1


def _best_naming(tally: Tally, level: int) -> int:
    """The lowest level from this one up at which few alarms have the wrong label.

    An event's first samples can look like another's, and a short wait then names it rightly.
    """
    misnamed = tally.misnamed[level : max(level + 1, int(np.searchsorted(LEVELS, OFF_EVIDENCE)))]
    return level + int(np.maximum(misnamed, _FEW_MISNAMED * len(tally.codes)).argmin())


def _loses_none(tally: Tally, level: int) -> np.ndarray:
    """For each level from this one up: whether it finds as many events."""
    return np.logical_and.accumulate(tally.found[level:] >= tally.found[level])
