"""What a model must do: name its network, and fit it. docs/extending.md is the guide."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from jetsc.series.scores import HeldOut
from jetsc.series.splits import folds
from jetsc.series.times import held_out_times
from jetsc.settings import Settings
from jetsc.training.causality import check_causal
from jetsc.training.lanes import Lanes
from jetsc.training.network import Examples, Network, Shape, Variables
from jetsc.training.schedule import Workload
from jetsc.training.scoring import held_out_logits

# Rough seconds on two CPU cores. Only their proportions matter to the sweep.
_SECONDS_TO_START = 1.5
_SECONDS_A_SAMPLE = 5e-6


class Task(NamedTuple):
    """What a model is fitted to, and where."""

    shape: Shape
    data: Examples
    devices: Sequence[Any]
    progress: Callable[[float], object]  # To be told each share of the task as it is done.

    def part(self, share: float) -> "Task":
        """The same task, for work that is `share` of this one."""
        return self._replace(progress=lambda done: self.progress(share * done))


class Trained(NamedTuple):
    """A fitted network, with its logits on training series that it was not fitted to.

    `rows` says which series those are, and `model` has no setting left open.
    """

    model: "Model"
    variables: Variables
    held_out: HeldOut
    rows: np.ndarray


@dataclass(frozen=True, kw_only=True)
class Model(Settings):
    """A model's settings. Those left as None are chosen from the training data.

    A subclass defines `network`, and one of `train`, `fit_seed` and `fit`: each of the later two
    takes over more of the work.
    """

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if isinstance(value, np.ndarray):
                self._set(name, value.tolist())
        super().__post_init__()

    def network(self, shape: Shape) -> Network:
        raise NotImplementedError(f"{type(self).__name__} must define network")

    def train(self, shape: Shape, data: Examples, seed: int) -> Variables:
        """The network's variables, fitted to all of `data`."""
        raise NotImplementedError(f"{type(self).__name__} must define train, fit_seed or fit")

    def fit_seed(self, task: Task, seed: int) -> Trained:
        """Train on everything, with held-out scores from cross-validation."""
        shape, data = task.shape, task.data
        splits = folds(data.codes, seed, groups=data.groups)
        times = held_out_times(data.lengths, shape.classes)
        parts = []
        for split in splits:
            variables = self.train(shape, data.take(split.train), seed)
            parts.append(
                held_out_logits(self.network(shape), variables, data, split.held_out, times)
            )
            task.progress(1 / len(splits))
        rows = np.concatenate([split.held_out for split in splits])
        return Trained(self, self.train(shape, data, seed), HeldOut.join(parts), rows)

    def fit(self, task: Task, seeds: Sequence[int]) -> list[Trained]:
        """One fitted network for each seed, with the seeds dealt to the task's devices."""
        part = task.part(1 / len(seeds))
        return Lanes.on(task.devices).each(lambda seed: self.fit_seed(part, seed), seeds)

    def check(self, shape: Shape, variables: Variables, data: Examples) -> None:
        """Raise ValueError if the fitted network reads the future, or other series."""
        check_causal(self.network(shape), variables, data)

    def workload(self, shape: Shape, cases: int) -> Workload:
        """The gradient training that one fit to `cases` series will ask of the lanes."""
        return []

    def programs(self, shape: Shape, cases: int) -> set[Hashable]:
        """A name for each program that `compile_ahead` makes. Fits with the same one share it."""
        return set()

    def compile_ahead(self, shape: Shape, cases: int, seeds: int, devices: Sequence[Any]) -> None:
        """Compile what fitting `cases` series with so many `seeds`, and then scoring, will run."""

    def usual_inverse_temperature(self, fraction_seen: np.ndarray) -> np.ndarray:
        """The factor that usually calibrates the logits, after each share of a series."""
        return np.ones_like(fraction_seen)

    def tuning_grid(self) -> Mapping[str, Sequence[Any]]:
        """The values of each setting that `jetsc.tune` may try, if this is a `GradientModel`."""
        return {}

    def with_most_steps(self, steps: int) -> Self:
        """These settings with at most `steps` steps of gradient training."""
        return self

    def guess_seconds(
        self, train_cases: int, test_cases: int, channels: int, length: int, fits: int = 1
    ) -> float:
        """A first guess, from sizes alone, at the time to fit and score `fits` times."""
        samples = (train_cases + test_cases) * channels * length
        return _SECONDS_TO_START + fits * samples * _SECONDS_A_SAMPLE
