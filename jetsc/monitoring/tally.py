"""Matching a recording's alarms to its labelled events, at many thresholds (*levels*) at once."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from jetsc.monitoring.events import NONE, Segments
from jetsc.monitoring.trigger import Scores, Trigger

_TOLERANCE = 0.5  # Labels are seldom exact: an alarm this many windows from its event is not false.
_DECAY = 2  # An alarm may then take this many windows to end.


class Tally(NamedTuple):
    """Detections and false alarms at each threshold. The field names are keys in saved models."""

    quiet_samples: np.ndarray  # () the valid ones at rest; all labelled ones, if no class is rest
    codes: np.ndarray  # (events,)
    lengths: np.ndarray  # (events,)
    delays: np.ndarray  # (events, levels) samples until an alarm with the right label, or NaN
    detections: np.ndarray  # (events, levels) samples until any alarm or anomaly, or NaN
    false_alarms: np.ndarray  # (levels,) alarms and anomalies raised in quiet samples, for no event
    misnamed: np.ndarray  # (levels,) alarms raised in an event, under another event's label
    repeats: np.ndarray  # (levels,) further alarms for an event that already had one
    overdue: np.ndarray  # (levels,) the samples of `wrongly_on` that were not just after an event
    wrongly_on: np.ndarray  # (levels, classes) quiet samples for which each alarm was wrongly on

    @staticmethod
    def join(parts: Iterable["Tally"]) -> "Tally":
        quiet, codes, lengths, delays, detections, *counts = zip(*parts, strict=True)
        by_event = map(np.concatenate, (codes, lengths, delays, detections))
        return Tally(
            np.asarray(sum(quiet)), *by_event, *(np.sum(count, axis=0) for count in counts)
        )

    def at_levels(self, levels: slice) -> "Tally":
        by_event, counts = self[3:5], self[5:]
        return Tally(*self[:3], *(a[:, levels] for a in by_event), *(a[levels] for a in counts))

    @property
    def detected(self) -> np.ndarray:
        """(levels,) the number of events met by any alarm or anomaly."""
        return np.isfinite(self.detections).sum(axis=0)

    @property
    def found(self) -> np.ndarray:
        """(levels,) the number of events met by an alarm with their label."""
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


def grace(window: int, alarm_window: int) -> int:
    """The samples after an event for which its alarm may stay on, at no cost to the budget."""
    return int(_TOLERANCE * window) + _DECAY * alarm_window


def median_delay(delays: np.ndarray) -> float:
    found = delays[np.isfinite(delays)]
    return float(np.median(found)) if len(found) else np.nan


def judge(trigger: Trigger, chunks: Iterable[Scores], labels: Segments, window: int) -> Tally:
    """Tally the alarms in one recording, given as `chunks`, at each of the trigger's settings.

    `window` is the time scale of the monitor's features, in samples.
    """
    normal, levels = int(trigger.normal), len(trigger.thresholds.evidence)
    is_event = (labels.code != normal) | (normal == NONE)
    events = labels.take(is_event)
    tolerance = int(_TOLERANCE * window)
    in_grace = events._replace(stop=events.stop + grace(window, trigger.window))
    previous, seen, quiet, switches = np.full((1, levels), NONE), 0, 0, []
    wrongly_on = np.zeros((levels, len(trigger.priors)), np.int64)
    overdue = np.zeros(levels, np.int64)
    for chunk, active in trigger.replay(chunks):
        times = seen + np.arange(len(active))
        labelled, codes = labels.at(times)
        is_quiet = chunk.health.valid & labelled & ((codes == normal) | (normal == NONE))
        is_mismatch = (active != codes[:, None]) | (normal != NONE)
        is_wrong = is_quiet[:, None] & (active != NONE) & is_mismatch
        cells = (active + len(trigger.priors) * np.arange(levels))[is_wrong]
        wrongly_on += np.bincount(cells, minlength=wrongly_on.size).reshape(levels, -1)
        # With no resting label, every sample is in an event, so no alarm is overdue.
        overdue += is_wrong[~in_grace.at(times)[0]].sum(axis=0)
        time, level = np.nonzero(active != np.concatenate([previous, active[:-1]]))
        switches.append(np.stack([level, seen + time, active[time, level]]))
        previous, seen, quiet = active[-1:], seen + len(active), quiet + is_quiet.sum()
    level, time, code = np.concatenate(switches, axis=1)
    results = []
    for number in range(levels):
        times, codes = time[level == number], code[level == number]
        alarms = Segments(times, np.append(times, seen)[1:], codes).take(codes != NONE)
        results.append(_tally_alarms(alarms, labels, normal, tolerance))
    delays, detections, false_alarms, misnamed, repeats = map(np.array, zip(*results, strict=True))
    by_event = events.code, events.lengths, delays.T[is_event], detections.T[is_event]
    return Tally(np.asarray(quiet), *by_event, false_alarms, misnamed, repeats, overdue, wrongly_on)


def _tally_alarms(alarms: Segments, labels: Segments, normal: int, tolerance: int) -> Sequence:
    """Give each segment's two delays, and the counts of false, misnamed and repeated alarms."""
    is_named = alarms.code != normal
    delays, is_true, repeats = _match(alarms.take(is_named), labels, tolerance)
    # For detection, any alarm matches any event, so all of them take the code 1.
    any_event = labels._replace(code=((labels.code != normal) | (normal == NONE)).astype(int))
    any_alarm = alarms._replace(code=np.ones_like(alarms.code))
    detections, is_near, _ = _match(any_alarm, any_event, tolerance)
    wrong = np.r_[alarms.start[is_named][~is_true], alarms.start[~is_named & ~is_near]]
    labelled, truth = labels.at(wrong)
    is_quiet = (truth == normal) | (normal == NONE)
    return delays, detections, (labelled & is_quiet).sum(), (labelled & ~is_quiet).sum(), repeats


def _match(
    alarms: Segments, labels: Segments, tolerance: int
) -> tuple[np.ndarray, np.ndarray, int]:
    """Give each segment's delay to an alarm of its code, the true alarms' mask, and the repeats.

    An alarm that is already on finds an event, unless it came on before another label had ended.
    """
    delays, repeats = np.full(len(labels.code), np.nan, np.float32), 0
    is_true = np.zeros(len(alarms.code), bool)
    ends_before = np.append(0, labels.stop)[:-1]
    other_ended = np.maximum.accumulate(ends_before * (np.diff(labels.code, prepend=-1) != 0))
    for code in np.intersect1d(alarms.code, labels.code):
        same, rows = alarms.take(alarms.code == code), np.flatnonzero(labels.code == code)
        events = labels.take(rows)
        widened = Segments(events.start - tolerance, events.stop + tolerance, events.code)
        is_true[alarms.code == code] = widened.at(same.start)[0]
        first = np.maximum(
            np.searchsorted(same.stop, events.start, side="right"),
            np.searchsorted(same.start, other_ended[rows] - tolerance),
        )
        raised = np.append(same.start, np.inf)[first]
        delays[rows] = np.where(raised < widened.stop, np.maximum(raised - events.start, 0), np.nan)
        repeats += np.maximum(np.searchsorted(same.start, events.stop) - first - 1, 0).sum()
    return delays, is_true, repeats
