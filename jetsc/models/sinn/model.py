"""`SINN`: the settings of a Shepard Interpolation Neural Network, and its initial prototypes."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from jetsc.models.shepard import class_centres, initial_shepard
from jetsc.models.sinn.network import SINNNetwork
from jetsc.training.descent import GradientModel
from jetsc.training.network import Examples, Shape, Variables

_NODE_CHOICES = (1, 4, 16)
_MAX_NODES = 256
_OVERCONFIDENT_UNTIL = 0.5  # The logits are usually overconfident before this fraction of a series.


@dataclass(frozen=True, kw_only=True)
class SINN(GradientModel):
    """A Shepard Interpolation Neural Network: small, quick to train and easy to interpret.

    It learns prototype series, called nodes, each with a weighted L1 distance and a class
    distribution. The prediction for a prefix is the mean of those distributions, weighted by an
    inverse power of the prefix's distance from each node. It suits series that are aligned in time.

    It follows the paper on *Shepard Interpolation Neural Networks* for time series classification,
    extended from whole series to every prefix. `SINN.paper()` is the published recipe. The other
    settings are those of `GradientModel`.

    Attributes:
        nodes: The prototypes for each class. By default it is 1, 4 or 16, whichever validates best.

    Examples:
        >>> jetsc.SINN(nodes=4, steps=200).nodes
        4
        >>> jetsc.SINN.paper().nodes
        1
    """

    nodes: int | None = None
    learning_rate: float = 0.02
    augment: float = 1.0

    seconds_per_sample: ClassVar[float] = 5e-8

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_count("nodes", optional=True)

    @classmethod
    def paper(cls, **changes: Any) -> Self:
        """The published recipe: one node a class, trained on whole series with no augmentation.

        Args:
            **changes: Settings to use in place of the paper's.

        Returns:
            The settings.
        """
        return replace(cls(nodes=1, rho=None, augment=0.0), **changes)

    def candidates(self, shape: Shape, codes: np.ndarray) -> list[Self]:
        """One candidate for each number of nodes that is worth trying."""
        most = max(1, min(len(codes), _MAX_NODES) // shape.classes)
        choices = [self.nodes] if self.nodes else sorted({min(n, most) for n in _NODE_CHOICES})
        (settled,) = super().candidates(shape, codes)
        return [replace(settled, nodes=nodes) for nodes in choices]

    def network(self, shape: Shape) -> "SINNNetwork":
        return SINNNetwork(shape, (self.nodes or 1) * shape.classes)

    def usual_inverse_temperature(self, fraction_seen: np.ndarray) -> np.ndarray:
        # Only ratios of distances matter, so the logits are as confident after one sample as at the
        # end.
        return np.minimum(1, fraction_seen / _OVERCONFIDENT_UNTIL)

    def initial_variables(
        self, shape: Shape, examples: Examples, rng: np.random.Generator
    ) -> Variables:
        """Start the nodes at each class's k-means centres, with equal weights on every sample."""
        count = self.nodes or 1
        points = examples.x.reshape(len(examples.x), -1)
        centres = class_centres(points, examples.codes, shape.classes, count, rng)
        centres = centres.reshape(-1, shape.channels, shape.horizon).transpose(2, 1, 0)
        shepard = initial_shepard(shape.classes, count)
        scales = np.zeros_like(centres)
        return {"params": {"centres": centres, "log_scales": scales, "shepard": shepard}}
