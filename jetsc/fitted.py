"""All that `fit` learns: what saving, streams and pictures need of a classifier."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from jetsc.pipeline import Pipeline
from jetsc.series.scores import HeldOut
from jetsc.stopping.calibration import Calibration
from jetsc.stopping.policy import Policy, Rule, fit_policy
from jetsc.training.familiarity import Familiar, reasons
from jetsc.training.intake import Intake
from jetsc.training.model import Model
from jetsc.training.network import Network, Shape, Variables
from jetsc.training.scaling import Scaler


@dataclass(frozen=True, eq=False, kw_only=True)
class Learned:
    """What a classifier and a monitor both keep of their training."""

    classes: np.ndarray
    priors: np.ndarray = field(repr=False)
    scaler: Scaler = field(repr=False)
    familiar: Familiar = field(repr=False)
    variables: Variables = field(repr=False)
    calibration: Calibration = field(repr=False)
    seen: np.ndarray = field(repr=False)  # Fingerprints of the training series.
    seen_groups: np.ndarray = field(repr=False)  # And of the names of their groups, if given.
    channel_names: tuple[str, ...] | None = None
    reading: dict[str, Any] | None = field(default=None, repr=False)  # How its files were read.

    def reasons(self, doubts: np.ndarray) -> np.ndarray:
        """Why series are unfamiliar, as text (n,), from their `doubts` (n,)."""
        return reasons(doubts, len(self.scaler.centre), self.channel_names)


@dataclass(frozen=True, eq=False, kw_only=True)
class Fitted(Learned):
    """A model's weights, with its scaling, calibration and own stopping policy."""

    model: Model
    shape: Shape
    held_out: HeldOut = field(repr=False)
    policy: Policy

    def __post_init__(self) -> None:
        # Rules need the classes and priors too, which a saved model stores only once.
        held_out = self.held_out._replace(classes=self.classes, priors=self.priors)
        object.__setattr__(self, "held_out", held_out)

    @cached_property
    def network(self) -> Network:
        return self.model.network(self.shape)

    @property
    def pipeline(self) -> Pipeline:
        return Pipeline(
            self.network,
            self.variables,
            Intake(self.scaler, self.familiar),
            self.calibration,
            self.priors,
        )

    @property
    def horizon(self) -> int:
        """The longest training length, at which a decision is forced."""
        return self.shape.horizon

    @property
    def evidence(self) -> HeldOut:
        """What a rule is fitted to."""
        return self.held_out

    def scaled(self, batch: np.ndarray) -> np.ndarray:
        """Raw series (cases, channels, time) as the network reads them, up to the horizon."""
        return self.pipeline.intake.take(batch[..., : self.horizon], on_host=True)[0]

    def policy_for(self, rule: Rule | None) -> Policy:
        """`rule` fitted to the held-out probabilities, with no retraining; None is its own."""
        return self.policy if rule is None else fit_policy(rule, self.evidence)
