"""Setting a recording's alarms against its labels, at many levels at once."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from jetsc.monitoring.alarms import NONE, Heard, Trigger
from jetsc.monitoring.events import Stretches

_SLACK = 0.5  # Labels are seldom exact: an alarm this many windows from its event is not false.


class Tally(NamedTuple):
    """How alarms fared on some recordings, at each level of a trigger."""

    quiet_samples: np.ndarray  # () those heard at rest; all labelled ones, if no class is rest
    codes: np.ndarray  # (events,)
    lengths: np.ndarray  # (events,)
    delays: np.ndarray  # (events, levels) samples from the start to the alarm; NaN if missed
    false_alarms: np.ndarray  # (levels,) raised in quiet samples, for no event
    misnamed: np.ndarray  # (levels,) raised in an event, under another event's label
    repeats: np.ndarray  # (levels,) raised in an event that had had its alarm
    wrongly_on: np.ndarray  # (levels, classes) quiet samples of another label with its alarm on

    @staticmethod
    def join(parts: Iterable["Tally"]) -> "Tally":
        quiet, codes, lengths, delays, *counts = zip(*parts, strict=True)
        by_event = map(np.concatenate, (codes, lengths, delays))
        return Tally(np.asarray(sum(quiet)), *by_event, *(np.sum(own, axis=0) for own in counts))

    @property
    def found(self) -> np.ndarray:
        """(levels,) the number of events found."""
        return np.isfinite(self.delays).sum(axis=0)

    @property
    def delay(self) -> np.ndarray:
        """(levels,) the median delay of the events that were found."""
        return np.array([median_delay(delays) for delays in self.delays.T])

    @property
    def wait(self) -> np.ndarray:
        """(levels,) the mean delay, with a missed event counted at its whole length."""
        waits = np.fmin(self.delays, self.lengths[:, None])
        return waits.mean(axis=0) if len(waits) else np.full(waits.shape[1], np.nan)

    def soonest(self, allowed: float) -> int:
        """The level with the least wait within `allowed` false alarms, or else the fewest."""
        is_within = self.false_alarms <= max(allowed, self.false_alarms.min())
        return int(np.where(is_within, self.wait, np.inf).argmin())


def median_delay(delays: np.ndarray) -> float:
    found = delays[np.isfinite(delays)]
    return float(np.median(found)) if len(found) else np.nan


def judge(trigger: Trigger, chunks: Iterable[Heard], labels: Stretches) -> Tally:
    """The tally of one recording, given as `chunks`, at each of the trigger's levels."""
    normal, slack = int(trigger.normal), int(_SLACK * trigger.window)
    previous, seen, quiet, switches = np.full((1, len(trigger.level)), NONE), 0, 0, []
    wrongly_on = np.zeros((len(trigger.level), len(trigger.priors)), np.int64)
    for chunk, active in trigger.replay(chunks):
        labelled, codes = labels.at(seen + np.arange(len(active)))
        is_quiet = chunk.signs.heard & labelled & ((codes == normal) | (normal == NONE))
        quiet += is_quiet.sum()
        for own, on in zip(wrongly_on, active.T, strict=True):
            own += np.bincount(on[is_quiet & (on != NONE) & (on != codes)], minlength=len(own))
        time, level = np.nonzero(active != np.concatenate([previous, active[:-1]]))
        switches.append(np.stack([level, seen + time, active[time, level]]))
        previous, seen = active[-1:], seen + len(active)
    level, time, code = np.concatenate(switches, axis=1)
    is_event = (labels.code != normal) | (normal == NONE)
    judged = []
    for number in range(len(trigger.level)):
        times, codes = time[level == number], code[level == number]
        alarms = Stretches(times, np.append(times, seen)[1:], codes).take(codes != NONE)
        judged.append(_judge_alarms(alarms, labels, normal, slack))
    delays, false_alarms, misnamed, repeats = (np.array(part) for part in zip(*judged, strict=True))
    events = labels.take(is_event)
    counts = false_alarms, misnamed, repeats, wrongly_on
    return Tally(np.asarray(quiet), events.code, events.lengths, delays.T[is_event], *counts)


def _judge_alarms(alarms: Stretches, labels: Stretches, normal: int, slack: int) -> Sequence:
    """Each labelled stretch's delay; and the numbers of false, misnamed and repeated alarms.

    An alarm that is already on finds an event, unless it came on before another label had ended.
    """
    delays, repeats = np.full(len(labels.code), np.nan, np.float32), 0
    is_true = np.zeros(len(alarms.code), bool)
    ends_before = np.append(0, labels.stop)[:-1]
    other_ended = np.maximum.accumulate(ends_before * (np.diff(labels.code, prepend=-1) != 0))
    for code in np.intersect1d(alarms.code, labels.code):
        own, rows = alarms.take(alarms.code == code), np.flatnonzero(labels.code == code)
        events = labels.take(rows)
        widened = Stretches(events.start - slack, events.stop + slack, events.code)
        is_true[alarms.code == code] = widened.at(own.start)[0]
        first = np.maximum(
            np.searchsorted(own.stop, events.start, side="right"),
            np.searchsorted(own.start, other_ended[rows] - slack),
        )
        raised = np.append(own.start, np.inf)[first]
        delays[rows] = np.where(raised < widened.stop, np.maximum(raised - events.start, 0), np.nan)
        repeats += np.maximum(np.searchsorted(own.start, events.stop) - first - 1, 0).sum()
    labelled, truth = labels.at(alarms.start[~is_true])
    is_quiet = (truth == normal) | (normal == NONE)
    return delays, (labelled & is_quiet).sum(), (labelled & ~is_quiet).sum(), repeats
