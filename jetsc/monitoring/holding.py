"""Which kinds of event hold the baseline: all, or if that makes alarms late, those in need."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jetsc.monitoring.alarms import HOLD, Trigger
from jetsc.monitoring.budget import least_wait
from jetsc.monitoring.judging import Tally
from jetsc.monitoring.parts import Parts
from jetsc.monitoring.step import Watcher

_CLEARLY_LATER = 1.3  # Times the wait with no hold. Chance alone can add a fifth.
_NEEDS = (0.2, 0.5)  # In turn, the least need for which a class keeps a hold that does harm.
_PROLONGED = 16  # Events of each class.
_LEAD_IN, _PROLONGATION = 12, 36  # Windows.


class Trial(NamedTuple):
    """A fit with some classes holding."""

    watcher: Watcher
    strangers: list[Watcher]  # for each part, with the head that never saw it, if there is one
    held_out: Tally


def best_trial(
    attempt: Callable[[np.ndarray], Trial], events: np.ndarray, parts: Parts, patience: float
) -> Trial:
    """`attempt` fits with the classes (classes,) that it is given holding, out of the `events`.

    The hold guards against events longer than any in training, so it has the benefit of doubt. It
    does harm where events crowd together, as activities do: the baseline is then always stale.
    A class whose alarm would mostly end without it keeps it, whatever that costs.
    """
    free = attempt(np.zeros_like(events))
    if not events.any():
        return free
    held, holding = attempt(events), events
    if not _is_later(held, free):
        return held
    needs = np.zeros(len(events))
    needs[events] = [_need(free, held, parts, code, patience) for code in np.flatnonzero(events)]
    for least in _NEEDS:
        if not np.array_equal(holding, needy := needs >= least):
            held, holding = attempt(needy) if needy.any() else free, needy
        if not _is_later(held, free):
            break
    return held


def _is_later(held: Trial, free: Trial) -> bool:
    window = free.watcher.network.shape.horizon
    with_hold, without = (least_wait(own.held_out, window) for own in (held, free))
    return with_hold > _CLEARLY_LATER * without + 1


def _need(free: Trial, held: Trial, parts: Parts, code: int, patience: float) -> float:
    """Of a class's events that keep their alarm when prolonged, the share that need the hold."""
    (stretches, part), network = parts.stretches, free.watcher.network
    window, rows = network.shape.horizon, np.flatnonzero(stretches.code == code)
    trigger = Trigger(
        np.full(1, HOLD, np.float32), free.watcher.priors, network.normal, window, patience
    )
    kept = np.zeros(2)
    for row in rows[:: -(-len(rows) // _PROLONGED)]:
        x = _prolonged(parts.x[part[row]], stretches.start[row], stretches.stop[row], window)
        for number, trial in enumerate((free, held)):
            *_, (_, active) = trigger.replay(trial.strangers[part[row]].hear(x))
            kept[number] += active[-1, 0] == code
    return 1 - kept[0] / kept[1] if kept[1] else 0.0


def _prolonged(x: np.ndarray, start: int, stop: int, window: int) -> np.ndarray:
    """An event and what led up to it, with one of its later windows over and over."""
    stop = min(stop - (stop - start) // 4, start + _PROLONGATION * window)  # Its end may be loose.
    lap = x[:, max(start, stop - window) : stop]
    laps = np.tile(lap, _PROLONGATION * window // lap.shape[1])
    return np.concatenate([x[:, max(start - _LEAD_IN * window, 0) : stop], laps], axis=1)
