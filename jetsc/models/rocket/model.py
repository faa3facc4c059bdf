"""`CausalRocket`: the settings, and how they become a network and a fit."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace

import jax
import numpy as np

from jetsc.models.rocket.fitting import fit_heads
from jetsc.models.rocket.kernels import BIASES, KERNELS, min_groups
from jetsc.models.rocket.network import FEATURES_PER_PPV, RocketNetwork
from jetsc.models.rocket.parts import part_size
from jetsc.series.times import checkpoints
from jetsc.training.model import Model, Task, Trained
from jetsc.training.network import Examples, Shape, Variables
from jetsc.training.scoring import scorer_for


@dataclass(frozen=True, kw_only=True)
class CausalRocket(Model):
    """Random convolutional features with linear heads: accurate, and fitted in seconds.

    It is a causal variant of MiniRocket (Dempster, Schmidt and Webb 2021). Its features are each
    kernel's proportion of positive values (PPV) and its maximum, updated at every sample. At each
    of about 30 prefix lengths, the checkpoints, a ridge regression and a linear discriminant turn
    them into logits. The ridge has exact leave-one-out scores, so no series is held back for
    calibration.

    Attributes:
        features: Roughly how many features each head reads. Very many channels may need more.
        times: The checkpoints, in samples, besides the first sample and the horizon. By default,
            `fit` spreads them over the lengths of the training series.
        gated: If True, a PPV counts the samples at which two kernels are positive together, the
            kernels include short random ones, and each kernel's maximum is a feature. If False, the
            PPVs are those of single MiniRocket kernels.

    Examples:
        >>> train, test = jetsc.load_ucr("DemoBellFunnel")
        >>> clf = jetsc.fit(jetsc.CausalRocket(), train.x, train.y)
        >>> clf.predict(test.x).shape == test.y.shape
        True
    """

    features: int = 9000
    times: tuple[int, ...] | None = None
    gated: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_count("features")
        self._require(
            "times",
            lambda times: times is None or all(isinstance(t, int) and t > 0 for t in times),
            "whole numbers of samples, from 1",
        )

    def network(self, shape: Shape) -> RocketNetwork:
        minimum = min_groups(shape.channels) if self.gated else 1
        groups = max(minimum, round(self.features / (FEATURES_PER_PPV * BIASES * KERNELS)))
        requested = checkpoints(shape.horizon).tolist() if self.times is None else self.times
        times = {1, shape.horizon} | {time for time in requested if time < shape.horizon}
        return RocketNetwork(shape, groups, tuple(sorted(times)), self.gated)

    def fit_seed(self, task: Task, seed: int) -> Trained:
        """Draw the kernels and fit the heads. The held-out scores are leave-one-out."""
        model = self
        if self.times is None:
            model = replace(self, times=tuple(checkpoints(task.data.lengths).tolist()))
        return Trained(model, *fit_heads(model.network(task.shape), task.data, seed, task.progress))

    def check(self, shape: Shape, variables: Variables, data: Examples) -> None:
        """Check only a subclass's network. The built-in one is covered by jetsc's tests."""
        if type(self).network is not CausalRocket.network:  # The check costs a fifth of a fit.
            super().check(shape, variables, data)

    def programs(self, shape: Shape, cases: int) -> set[Hashable]:
        sizes = self.features, self.gated, shape.channels
        return {(*sizes, "solve", part_size(cases)), (*sizes, "read out", shape.classes)}

    def compile_ahead(
        self, shape: Shape, cases: int, seeds: int, devices: Sequence[jax.Device]
    ) -> None:
        # A dummy fit compiles all that a real one will run. It needs only as many series as one
        # ridge solve takes (`part_size`), and only the longest interval between checkpoints.
        rows = np.arange(min(cases, part_size(cases)))
        x = np.zeros((len(rows), shape.channels, shape.horizon), np.float32)
        data = Examples(x, np.ones_like(rows), rows % shape.classes, rows)
        network = self.network(shape)
        longest = int(np.diff(network.times, prepend=0).max())
        network = network.clone(checkpoints=tuple(sorted({1, min(1 + longest, shape.horizon)})))
        with jax.default_device(devices[0]):
            variables, *_ = fit_heads(network, data, 0, lambda _: None)
            scorer_for(network, variables).score(x[:1, :, :1])
