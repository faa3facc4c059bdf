"""The fitted fields that classifiers and monitors have in common."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from jaxtyping import Float, Int, Shaped

from jetsc.stopping.calibration import Calibration
from jetsc.training.familiarity import TrainingLimits, reasons
from jetsc.training.network import Variables
from jetsc.training.scaling import Scaler


@dataclass(frozen=True, eq=False, kw_only=True)
class Fitted:
    """The base of `Classifier` and `Monitor`: everything that both learn from training data.

    Attributes:
        classes: (classes,) the labels, in the order of the columns of every probability array.
        priors: (classes,) the frequency of each class in training.
        scaler: The standardisation of each channel.
        familiar: The limits that the training data stayed within. A series that passes them, for
            example through a stuck or dead sensor, is reported as unfamiliar.
        variables: The network's Flax variables.
        calibration: The temperature scaling that turns logits into probabilities.
        seen: Hashes of the training series, used to detect their reuse as test data.
        seen_groups: Hashes of the names of the training groups, if any were given.
        channel_names: The channels' names, or None if they are known only by position.
        reading: The `Schema` by which the training files were read, as plain JSON, so that later
            files can be read in the same way. It is None after fitting to arrays.
    """

    classes: Shaped[np.ndarray, " classes"]
    priors: Float[np.ndarray, " classes"] = field(repr=False)
    scaler: Scaler = field(repr=False)
    familiar: TrainingLimits = field(repr=False)
    variables: Variables = field(repr=False)
    calibration: Calibration = field(repr=False)
    seen: np.ndarray = field(repr=False)
    seen_groups: np.ndarray = field(repr=False)
    channel_names: tuple[str, ...] | None = None
    reading: dict[str, Any] | None = field(default=None, repr=False)

    def reasons(self, fault_codes: Int[np.ndarray, " cases"]) -> Shaped[np.ndarray, " cases"]:
        """Put fault codes into words.

        Args:
            fault_codes: (cases,) codes such as the `doubt` field that `as_stepper` reports.

        Returns:
            (cases,) text such as "flow is stuck", which is empty unless the code is positive.
        """
        return reasons(fault_codes, len(self.scaler.centre), self.channel_names)
