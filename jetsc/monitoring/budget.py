"""A budget of false alarms, the level that keeps it, and what held-out recordings say of that."""

import math
from dataclasses import dataclass
from decimal import ROUND_UP, Context
from typing import NamedTuple

import numpy as np

from jetsc.monitoring.alarms import HOLD, LEVELS
from jetsc.monitoring.judging import Tally
from jetsc.settings import Settings

SECONDS = {"second": 1, "minute": 60, "hour": 3600, "day": 86_400, "week": 604_800}

_USUAL_WINDOWS = 50
_NEAR_USUAL = 2.0 ** np.arange(-1, 4)  # As multiples of the usual budget.
_LITTLE_LATER = 1.05  # As a multiple of the wait, besides one sample.
_FEW_MISNAMED = 0.1  # As a share of the events.
_LEAST_EXPECTED = 3  # Seeing no false alarm where three are allowed shows the rate, 19 times in 20.


@dataclass(frozen=True)
class Budget(Settings):
    """The false alarms to allow in so much quiet time.

    Attributes:
        per: A number of samples, or "second", "minute", "hour", "day" or "week".
    """

    false_alarms: float = 1.0
    per: int | str = "hour"

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_number("false_alarms", high=math.inf)
        self._require("false_alarms", lambda count: count > 0, "above 0")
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

    @property
    def supported(self) -> bool:
        """Whether there was enough quiet data to show that the budget is kept."""
        return self.quiet_samples >= self.needed_samples and self.rate <= self.budget.false_alarms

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
        return (
            f"With a budget of {self.budget}, held-out recordings had {self.false_alarms:,} in "
            f"{self.quiet_samples:,} quiet samples, or {self.rate:.3g} {self.budget.span}. "
            f"{self.found:,} of their {self.events:,} events were found{delay}. {self.caveat}"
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


def least_wait(tally: Tally, window: int) -> float:
    """To compare monitors: the shortest wait within a budget, averaged over several budgets."""
    allowed = _NEAR_USUAL * tally.quiet_samples / (_USUAL_WINDOWS * window)
    return float(tally.wait[list(map(tally.soonest, allowed))].mean())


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


def outlook(tally: Tally, budget: Budget, sample_seconds: float | None) -> Outlook:
    """From a held-out `tally` at each of LEVELS."""
    span, quiet = samples_in(budget, sample_seconds), int(tally.quiet_samples)
    level = level_for(tally, budget.false_alarms * max(quiet, 1) / span)
    false_alarms = int(tally.false_alarms[level])
    return Outlook(
        budget=budget,
        level=float(LEVELS[level]),
        quiet_samples=quiet,
        needed_samples=math.ceil(_LEAST_EXPECTED * span / budget.false_alarms),
        false_alarms=false_alarms,
        rate=false_alarms * span / max(quiet, 1),
        events=len(tally.codes),
        found=int(tally.found[level]),
        delay=float(tally.delay[level]),
    )


def level_for(tally: Tally, allowed: float) -> int:
    """The position in LEVELS to use, if `tally` may hold `allowed` false alarms.

    One is kept in hand, as the next recording may bring it. Where not even one is allowed, the
    level rises a step for each halving of the allowance, for as long as that loses no event.
    """
    # A low level can have few false alarms only because each one lasts.
    most = np.maximum.accumulate(tally.false_alarms[::-1])[::-1]
    level = min(int((most > max(allowed - 1, 0)).sum()), len(LEVELS) - 1)
    found, wait = tally.found[level:], tally.wait[level:]
    loses_none = np.logical_and.accumulate(found >= found[0])
    caution = min(math.ceil(-math.log2(allowed)), loses_none.sum() - 1)
    # A budget is a limit: it is not spent where that would hardly bring alarms any sooner.
    thrift = np.logical_and.accumulate(loses_none & (wait <= _LITTLE_LATER * wait[0] + 1)).sum() - 1
    # An event's first samples can look like another's, and a short wait then names it rightly.
    misnamed = tally.misnamed[level : max(level + 1, int(np.searchsorted(LEVELS, HOLD)))]
    naming = np.maximum(misnamed, _FEW_MISNAMED * len(tally.codes)).argmin()
    return level + int(max(caution, thrift, naming))
