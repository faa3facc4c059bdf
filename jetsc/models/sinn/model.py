"""Shepard Interpolation Neural Networks: the settings, and the first prototypes."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from jetsc.models.shepard import class_centres, initial_shepard
from jetsc.models.sinn.network import SINNNetwork
from jetsc.training.descent import GradientModel
from jetsc.training.network import Examples, Shape, Variables

_NODE_CHOICES = (1, 4, 16)
_MOST_NODES = 256
_TRUSTED_SHARE = 0.5  # Of a series: before it, the logits are usually too sharp.


@dataclass(frozen=True, kw_only=True)
class SINN(GradientModel):
    """Learned prototypes, each with its own weighted distance. Small, quick and easy to read.

    Attributes:
        nodes: Prototypes for each class; by default 1, 4 or 16, whichever validates best.
    """

    nodes: int | None = None
    learning_rate: float = 0.02
    augment: float = 1.0

    seconds_a_step: ClassVar[float] = 5e-8

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_count("nodes", optional=True)

    @classmethod
    def paper(cls, **changes: Any) -> Self:
        """As published: one node a class, trained on whole series with no augmentation."""
        return replace(cls(nodes=1, rho=None, augment=0.0), **changes)

    def candidates(self, shape: Shape, codes: np.ndarray) -> list[Self]:
        most = max(1, min(len(codes), _MOST_NODES) // shape.classes)
        choices = [self.nodes] if self.nodes else sorted({min(n, most) for n in _NODE_CHOICES})
        (settled,) = super().candidates(shape, codes)
        return [replace(settled, nodes=nodes) for nodes in choices]

    def network(self, shape: Shape) -> "SINNNetwork":
        return SINNNetwork(shape, (self.nodes or 1) * shape.classes)

    def usual_inverse_temperature(self, fraction_seen: np.ndarray) -> np.ndarray:
        # Only ratios of distances count, so the logits are as sure after one sample as after all.
        return np.minimum(1, fraction_seen / _TRUSTED_SHARE)

    def initial_variables(
        self, shape: Shape, examples: Examples, rng: np.random.Generator
    ) -> Variables:
        count = self.nodes or 1
        points = examples.x.reshape(len(examples.x), -1)
        centres = class_centres(points, examples.codes, shape.classes, count, rng)
        centres = centres.reshape(-1, shape.channels, shape.horizon).transpose(2, 1, 0)
        shepard = initial_shepard(shape.classes, count)
        scales = np.zeros_like(centres)
        return {"params": {"centres": centres, "log_scales": scales, "shepard": shepard}}
