"""CausalRocket: fixed dilated kernels, running shares above biases, and a head a checkpoint."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np

from jetsc.models.rocket.fitting import fit_heads
from jetsc.models.rocket.kernels import BIASES, KERNELS, fewest_groups
from jetsc.models.rocket.network import VIEWS, RocketNetwork
from jetsc.models.rocket.parts import part_size
from jetsc.series.times import checkpoints
from jetsc.training.model import Model, Task, Trained
from jetsc.training.network import Examples, Shape, Variables
from jetsc.training.scoring import scorer_for


@dataclass(frozen=True, kw_only=True)
class CausalRocket(Model):
    """Thousands of fixed features and closed-form heads: accurate, and fitted in seconds.

    Attributes:
        features: Roughly how many features each head reads, unless the channels need more.
        times: The prefix lengths that get a head, besides the first sample and the horizon. By
            default, `fit` spreads them over the training series' lengths.
        gated: Count how often two kernels fire together, with short kernels among them, and read
            each one's peak. Otherwise MiniRocket's kernels are counted alone.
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
        fewest = fewest_groups(shape.channels) if self.gated else 1
        groups = max(fewest, round(self.features / (VIEWS * BIASES * KERNELS)))
        asked = checkpoints(shape.horizon).tolist() if self.times is None else self.times
        times = {1, shape.horizon} | {time for time in asked if time < shape.horizon}
        return RocketNetwork(shape, groups, tuple(sorted(times)), self.gated)

    def fit_seed(self, task: Task, seed: int) -> Trained:
        model = self
        if self.times is None:
            model = replace(self, times=tuple(checkpoints(task.data.lengths).tolist()))
        return Trained(model, *fit_heads(model.network(task.shape), task.data, seed, task.progress))

    def check(self, shape: Shape, variables: Variables, data: Examples) -> None:
        if type(self).network is not CausalRocket.network:  # Ours is tested, at a fifth of a fit.
            super().check(shape, variables, data)

    def programs(self, shape: Shape, cases: int) -> set[Hashable]:
        own = self.features, self.gated, shape.channels
        return {(*own, "solve", part_size(cases)), (*own, "read out", shape.classes)}

    def compile_ahead(self, shape: Shape, cases: int, seeds: int, devices: Sequence[Any]) -> None:
        # The longest leg, on one part's worth of blank series, compiles what a fit will run.
        rows = np.arange(min(cases, part_size(cases)))
        x = np.zeros((len(rows), shape.channels, shape.horizon), np.float32)
        data = Examples(x, np.ones_like(rows), rows % shape.classes, rows)
        network = self.network(shape)
        longest = int(np.diff(network.times, prepend=0).max())
        network = network.clone(checkpoints=tuple(sorted({1, min(1 + longest, shape.horizon)})))
        with jax.default_device(devices[0]):
            variables, *_ = fit_heads(network, data, 0, lambda _: None)
            scorer_for(network, variables).score(x[:1, :, :1])
