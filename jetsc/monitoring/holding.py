"""Which kinds of event hold the baseline: all, but for those that held-out data show to do harm."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jetsc.monitoring.alarms import HOLD, LEVELS
from jetsc.monitoring.budget import least_wait
from jetsc.monitoring.judging import Tally
from jetsc.monitoring.step import Watcher

_CLEARLY_LATER, _FAR_LATER = 1.3, 2.0  # Times the wait with no hold. Chance alone can add a fifth.
_STUCK = 0.05  # The share of quiet time that a harmful hold adds to its own class's alarms.


class Trial(NamedTuple):
    watcher: Watcher
    held_out: Tally


def best_trial(
    attempt: Callable[[np.ndarray], Trial], able: np.ndarray, is_activity: np.ndarray, window: int
) -> Trial:
    """`attempt` fits with the given classes (classes,) holding, out of those that are `able`.

    The hold guards against events longer than any in training, so it has the benefit of doubt. If
    alarms come late with it, the blame goes to activities, whose baseline is always stale, and to
    classes whose alarms it keeps on at rest, as after harmless changes of working point.
    """
    free = attempt(np.zeros_like(able))
    if not able.any():
        return free
    held, wait = attempt(able), least_wait(free.held_out, window)
    if least_wait(held.held_out, window) <= _CLEARLY_LATER * wait + 1:
        return held
    added = (held.held_out.wrongly_on - free.held_out.wrongly_on)[np.searchsorted(LEVELS, HOLD)]
    blameless = able & ~is_activity & (added < _STUCK * free.held_out.quiet_samples)
    if not blameless.any():
        return free
    held = held if np.array_equal(blameless, able) else attempt(blameless)
    return held if least_wait(held.held_out, window) <= _FAR_LATER * wait + 1 else free
