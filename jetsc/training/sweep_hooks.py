"""The optional methods with which a model helps a sweep to schedule, tune and shorten its fits."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, Self

import jax

from jetsc.training.network import Shape
from jetsc.training.schedule import Workload

# These are rough times on two CPU cores. The sweep uses only their proportions.
_SECONDS_TO_START = 1.5
_SECONDS_PER_SAMPLE = 5e-6


class SweepHooks:
    """Optional methods that every `Model` inherits, for the sweep, `tune` and `--steps`.

    The defaults suit any model, and `GradientModel` defines all of these already.
    """

    def guess_seconds(
        self, train_cases: int, test_cases: int, channels: int, length: int, fits: int = 1
    ) -> float:
        """Estimate the time to fit and score `fits` times, by which the sweep orders its jobs."""
        samples = (train_cases + test_cases) * channels * length
        return _SECONDS_TO_START + fits * samples * _SECONDS_PER_SAMPLE

    def programs(self, shape: Shape, cases: int) -> set[Hashable]:
        """A key for each program that `compile_ahead` compiles. Equal keys mean one program."""
        return set()

    def compile_ahead(
        self, shape: Shape, cases: int, seeds: int, devices: Sequence[jax.Device]
    ) -> None:
        """Compile the programs that fitting and scoring will run, from the data's sizes alone.

        Args:
            shape: The sizes of the training data.
            cases: The number of training series.
            seeds: The number of seeds that will be fitted together.
            devices: The devices that the fit will use.
        """

    def workload(self, shape: Shape, cases: int) -> Workload:
        """The gradient training in one fit to `cases` series, as stages of (program, steps)."""
        return []

    def tuning_grid(self) -> Mapping[str, Sequence[Any]]:
        """The values of each setting that `jetsc.tune` may try, if this is a `GradientModel`."""
        return {}

    def with_most_steps(self, steps: int) -> Self:
        """A copy of these settings that takes at most `steps` steps of gradient training."""
        return self
