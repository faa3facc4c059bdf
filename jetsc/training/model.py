"""`Model`, the base class of every model's settings, with the input and output of a fit."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float, Int

from jetsc.series.scores import HeldOut
from jetsc.series.splits import folds
from jetsc.series.times import held_out_times
from jetsc.settings import Settings
from jetsc.training.causality import check_causal
from jetsc.training.lanes import Lanes
from jetsc.training.network import Examples, Network, Shape, Variables
from jetsc.training.scoring import held_out_logits
from jetsc.training.sweep_hooks import SweepHooks


class Task(NamedTuple):
    """The data that a model is fitted to, and the devices to use.

    Attributes:
        shape: The sizes of the data.
        data: The training series.
        devices: The JAX devices to train on.
        progress: A function to call with the fraction of the task that has just been done. Over
            the whole task, the fractions add up to 1.
    """

    shape: Shape
    data: Examples
    devices: Sequence[jax.Device]
    progress: Callable[[float], object]

    def part(self, fraction: float) -> "Task":
        """A subtask, whose progress counts as `fraction` of this task's."""
        return self._replace(progress=lambda done: self.progress(fraction * done))


class Trained(NamedTuple):
    """The result of a fit: the network's variables, and held-out scores to calibrate it with.

    Attributes:
        model: The settings that were used, with every one that was left as None now chosen.
        variables: The variables of `model.network(shape)`.
        held_out: Logits (cases, times, classes) of training series, each from a network that was
            not fitted to that series. The calibration and the stopping rule are fitted to them.
        rows: The index of each of those series in the training data (cases,).
    """

    model: "Model"
    variables: Variables
    held_out: HeldOut
    rows: Int[np.ndarray, " cases"]


@dataclass(frozen=True, kw_only=True)
class Model(Settings, SweepHooks):
    """The base class of models. A model is a frozen dataclass of settings, with no fitted state.

    **Required**

    - `network`: the Flax module to fit.
    - One way to fit it. `train` is the simplest. Define `fit_seed` instead if the model has
      cheaper held-out scores than cross-validation, or `fit` to train several seeds together.
      A subclass of `GradientModel` needs none of the three.

    **Optional**

    - `check`: replaces the test that the fitted network is causal.
    - `usual_inverse_temperature`: a prior for the calibration.
    - The methods of `jetsc.training.SweepHooks`, which help the sweep and `jetsc.tune`.
    """

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if isinstance(value, np.ndarray):
                self._set(name, value.tolist())
        super().__post_init__()

    def network(self, shape: Shape) -> Network:
        """The network that these settings describe, for data of this `shape`."""
        raise NotImplementedError(f"{type(self).__name__} must define network")

    def train(self, shape: Shape, data: Examples, seed: int) -> Variables:
        """Fit the network to all of `data`.

        Args:
            shape: The sizes of the training data.
            data: The series to fit: one fold's training series, or all of them.
            seed: The seed for any random choices.

        Returns:
            The variables of `network(shape)`.
        """
        raise NotImplementedError(f"{type(self).__name__} must define train, fit_seed or fit")

    def fit_seed(self, task: Task, seed: int) -> Trained:
        """Fit one seed. By default, `train` runs on five folds and then on all the data."""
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
        """Fit each of `seeds`. By default, `fit_seed` runs for each, on the devices in turn."""
        part = task.part(1 / len(seeds))
        return Lanes.on(task.devices).each(lambda seed: self.fit_seed(part, seed), seeds)

    def check(self, shape: Shape, variables: Variables, data: Examples) -> None:
        """Raise ValueError if the fitted network reads later samples, or other series."""
        check_causal(self.network(shape), variables, data)

    def usual_inverse_temperature(
        self, fraction_seen: Float[np.ndarray, " times"]
    ) -> Float[np.ndarray, " times"]:
        """The factor that usually calibrates this model's logits. Calibration shrinks towards it.

        Args:
            fraction_seen: Prefix lengths (times,), as fractions of the shortest training series.

        Returns:
            The factor at each of those lengths (times,). By default it is 1.
        """
        return np.ones_like(fraction_seen)
