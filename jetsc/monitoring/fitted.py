"""All that `fit_monitor` learns: what saving, streams and pictures need of a monitor."""

import logging
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from jetsc.monitoring.alarms import NONE, Trigger
from jetsc.monitoring.budget import Budget, Outlook, outlook
from jetsc.monitoring.judging import Tally
from jetsc.monitoring.network import MonitorNetwork
from jetsc.monitoring.sentry import OUTAGES, Sentry, outage
from jetsc.monitoring.step import Watcher
from jetsc.stopping.calibration import Calibration
from jetsc.training.familiarity import Familiar, reasons
from jetsc.training.network import Shape, Variables
from jetsc.training.scaling import Scaler

_log = logging.getLogger("jetsc")


@dataclass(frozen=True, eq=False)
class FittedMonitor:
    """A monitor's weights, with its scaling, calibration, held-out record and own budget."""

    window: int
    classes: np.ndarray
    normal: Any  # The resting label, or None.
    budget: Budget
    sample_seconds: float | None
    patience: float = field(repr=False)  # The trigger's.
    priors: np.ndarray = field(repr=False)
    scaler: Scaler = field(repr=False)
    familiar: Familiar = field(repr=False)
    variables: Variables = field(repr=False)
    calibration: Calibration = field(repr=False)
    held_out: Tally = field(repr=False)
    seen: np.ndarray = field(repr=False)  # Fingerprints of the training recordings,
    seen_groups: np.ndarray = field(repr=False)  # and of the names of their groups.
    channel_names: tuple[str, ...] | None = None
    reading: dict[str, Any] | None = field(default=None, repr=False)  # How its files were read.

    @property
    def shape(self) -> Shape:
        return Shape(len(self.scaler.centre), self.window, len(self.classes))

    @property
    def holding(self) -> list[Any]:
        """The labels whose long events hold the noise, and the baseline of channels they shift."""
        return self.classes[np.any(self.variables["params"]["holds"], axis=1)].tolist()

    @property
    def watcher(self) -> Watcher:
        network = MonitorNetwork(self.shape, self._normal_code)
        sentry = Sentry(self.scaler, self.familiar, self.window)
        return Watcher(network, self.variables, sentry, self.calibration, self.priors)

    @property
    def _normal_code(self) -> int:
        return NONE if self.normal is None else self.classes.tolist().index(self.normal)

    def expected(self, budget: Budget | None = None) -> Outlook:
        """What held-out training recordings say of `budget`; None is the monitor's own."""
        return outlook(
            self.held_out, self.budget if budget is None else budget, self.sample_seconds
        )

    def trigger_for(self, budget: Budget | None) -> Trigger:
        """What keeps `budget`, with no retraining. Warns if a new one would serve badly."""
        expected = self.expected(budget)
        if budget is not None and not expected.supported:
            _log.warning(expected.caveat)
        if budget is not None and expected.found < expected.events / 2:
            _log.warning(
                f"Only {expected.found:,} of {expected.events:,} held-out events were found under "
                f"{budget}: the monitor needs a larger budget, more recordings or another window."
            )
        level = np.array([expected.level], np.float32)
        return Trigger(level, self.priors, self._normal_code, self.window, self.patience)

    def reasons(self, doubts: np.ndarray) -> np.ndarray:
        """Which sensor is broken and how, as text (n,), from `doubts` (n,)."""
        wide = doubts - outage(self.shape.channels)
        named = reasons(doubts * (wide < 0), self.shape.channels, self.channel_names)
        return np.where(wide < 0, named, np.take(OUTAGES, wide, mode="clip"))
