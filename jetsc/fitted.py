"""The fitted fields that classifiers and monitors have in common."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from jetsc.stopping.calibration import Calibration
from jetsc.training.familiarity import TrainingLimits, reasons
from jetsc.training.network import Variables
from jetsc.training.scaling import Scaler


@dataclass(frozen=True, eq=False, kw_only=True)
class Fitted:
    """What a classifier and a monitor both keep of their training."""

    classes: np.ndarray
    priors: np.ndarray = field(repr=False)
    scaler: Scaler = field(repr=False)
    familiar: TrainingLimits = field(repr=False)
    variables: Variables = field(repr=False)
    calibration: Calibration = field(repr=False)
    seen: np.ndarray = field(repr=False)  # Fingerprints of the training series.
    seen_groups: np.ndarray = field(repr=False)  # And of the names of their groups, if given.
    channel_names: tuple[str, ...] | None = None
    reading: dict[str, Any] | None = field(default=None, repr=False)  # How its files were read.

    def reasons(self, fault_codes: np.ndarray) -> np.ndarray:
        """Why series are unfamiliar, as text (n,), from their `fault_codes` (n,)."""
        return reasons(fault_codes, len(self.scaler.centre), self.channel_names)
