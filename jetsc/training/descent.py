"""`GradientModel`: models that are fitted by gradient descent, and their training schedule.

A fit has two stages. In the *search*, each candidate trains at a constant learning rate on the
training part of one split, and the best on the validation part is chosen. In the *finish*, the
winner goes on training on all the data while the rate falls to zero. Meanwhile, shorter runs that
each leave out one fold give the held-out scores for calibration. docs/training.md has more.
"""

import copy
import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Literal, Self

import jax
import numpy as np

from jetsc.series.scores import HeldOut
from jetsc.series.splits import FOLDS, Split, groups_in_class, training_folds
from jetsc.series.times import held_out_times
from jetsc.training.lanes import Lanes
from jetsc.training.model import Model, Task, Trained
from jetsc.training.network import Examples, Shape, Variables, init_variables
from jetsc.training.optimisers import OPTIMISERS, unflatten
from jetsc.training.padding import crop_variables, pad_variables, shared_network
from jetsc.training.schedule import Workload
from jetsc.training.scoring import held_out_logits, prefix_auc, scorer_for
from jetsc.training.step import NEVER_TRUNCATED, Hyperparameters, Program, TrainState, initial_state
from jetsc.training.trainer import Progress, Replica

_WARM_UP = 0.05  # The fraction of the steps over which the learning rate rises.
_FOLD_FINISH = 0.5  # The first fold finishes in this fraction of the final network's steps.
_FOLD_RATE = 1.5  # The other folds train at this multiple of the learning rate.
_VALIDATIONS = 18  # The number of validations in a search with early stopping.
_PATIENCE = 12  # A search stops after this many validations without a new best score.
_ENOUGH_HELD_OUT = 60  # More folds are trained until this many series have been held out.
_SECONDS_TO_COMPILE = 3.5

_init_variables = jax.jit(init_variables, static_argnums=0)


@dataclass(frozen=True, kw_only=True)
class GradientModel(Model):
    """A model that is trained by gradient descent on truncated series.

    A subclass needs to define only `network`. It may also override `initial_variables`,
    `default_steps`, `candidates` and `tuning_grid`. The other methods implement the training.

    Attributes:
        rho: The mean of the geometric prior on truncation lengths, as a fraction of the horizon. A
            length past a series' end means the whole series. None trains on whole series only.
        truncation: "expected" averages the loss over the prior. "drawn" cuts each series of a batch
            at one length drawn from it.
        dropout: The probability of dropping a feature. It needs a `jetsc.training.GradientNetwork`
            with a `dropout_width`.
        weight_decay: The strength of weight decay. By default it applies to the arrays that have
            two or more axes; see `GradientNetwork.optimiser_masks`.
        steps: The most training steps. By default they grow with the training set.
        batch: The number of series in each step.
        optimiser: "adam", "rmsprop" or "muon". By default, Muon updates the arrays that have two or
            more axes, and leaves the rest to Adam.
        learning_rate: The peak learning rate.
        label_smoothing: The fraction of each target that is spread evenly over the classes.
        augment: The strength of random shifts, stretches and gains, from 0 (none) to 5.
        refit: If True, train for the second half of the steps on all the data, while the learning
            rate falls to zero. If False, stop early, and keep the weights that were best on the
            validation series.
    """

    rho: float | None = 1.0
    truncation: Literal["expected", "drawn"] = "expected"
    dropout: float = 0.0
    weight_decay: float = 0.0
    steps: int | None = None
    batch: int = 32
    optimiser: Literal["adam", "muon", "rmsprop"] = "adam"
    learning_rate: float = 0.01
    label_smoothing: float = 0.0
    augment: float = 0.0
    refit: bool = True

    seconds_per_sample: ClassVar[float] = 1.5e-6  # A rough time for each sample of a batch.

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require("rho", lambda rho: rho is None or 0 < rho < np.inf, "positive, or None")
        self._require("learning_rate", lambda rate: 0 < rate < np.inf, "positive")
        self._require("augment", lambda strength: 0 <= strength <= 5, "between 0 and 5")
        for name in ("dropout", "weight_decay", "label_smoothing"):
            self._require(name, lambda value: 0 <= value < 1, "at least 0 and under 1")
        self._require_count("steps", optional=True)
        self._require_count("batch")
        self._require_choice("truncation", ("expected", "drawn"))
        self._require_choice("optimiser", OPTIMISERS)

    def candidates(self, shape: Shape, codes: np.ndarray) -> list[Self]:
        """The settings to compare on validation series, simplest first.

        Args:
            shape: The sizes of the training data.
            codes: The class of each training series (cases,).

        Returns:
            Copies of this model with every open setting chosen. By default there is one.
        """
        return [replace(self, steps=self.steps or self.default_steps(len(codes)))]

    def default_steps(self, cases: int) -> int:
        """The steps to take if `steps` is None: 30 epochs of `cases` series, from 400 to 2,000."""
        return int(np.clip(30 * cases // self.batch, 400, 2000))

    def initial_variables(
        self, shape: Shape, examples: Examples, rng: np.random.Generator
    ) -> Variables:
        """The variables that training starts from. By default, Flax's initialisers draw them.

        Args:
            shape: The sizes of the training data.
            examples: The series that the network will train on, without the held-out ones.
            rng: The source of random numbers.

        Returns:
            The variables of `network(shape)`, as NumPy arrays.
        """
        return jax.device_get(_init_variables(self.network(shape), rng.integers(2**31)))

    def program(self, shape: Shape) -> Program:
        """The settings that determine the compiled training step."""
        drawn = self.truncation == "drawn"
        network = shared_network(self.network(shape))
        return Program(network, self.batch, self.optimiser, drawn, self.augment > 0)

    def hyperparameters(self) -> Hyperparameters:
        """The settings that can change without a new compilation."""
        others = (self.dropout, self.weight_decay, self.label_smoothing, self.augment)
        return Hyperparameters(*np.array([self.rho or NEVER_TRUNCATED, *others], np.float32))

    # These schedules are NumPy arrays. Optax's would be compiled for every new number of steps.
    def search_rates(self) -> np.ndarray:
        """The learning rate of each step of the search: a linear warm-up, and then constant."""
        assert self.steps is not None
        steps = np.arange(1, math.ceil(self.steps / (1 + self.refit)) + 1)
        return self.learning_rate * np.minimum(steps / (_WARM_UP * self.steps), 1)

    def finish_rates(self, fraction: float = 1) -> np.ndarray:
        """Rates that fall linearly to zero, over `fraction` times the steps of the search."""
        steps = math.ceil(fraction * len(self.search_rates()))
        return np.linspace(self.learning_rate, 0, steps, endpoint=False)

    def fold_rates(self) -> np.ndarray:
        """The rates for a fold that starts from new weights: a whole fit's, shorter and higher."""
        return _FOLD_RATE * np.r_[self.search_rates(), self.finish_rates()][::2]

    def workload(self, shape: Shape, cases: int) -> Workload:
        candidates = self.candidates(shape, np.arange(cases) % shape.classes)
        searches = [(model.program(shape), len(model.search_rates())) for model in candidates]
        if not self.refit:
            return [searches]
        last = candidates[-1]  # The winner is not known yet, so assume the largest.
        finishes = [last.finish_rates(), last.finish_rates(_FOLD_FINISH)]
        finishes += [last.fold_rates()] * (_folds_for(cases) - 1)
        return [searches, [(searches[-1][0], len(rates)) for rates in finishes]]

    def programs(self, shape: Shape, cases: int) -> set[Hashable]:
        candidates = self.candidates(shape, np.arange(cases) % shape.classes)
        programs = {candidate.program(shape) for candidate in candidates}
        return programs | {program.network for program in programs}

    def compile_ahead(
        self, shape: Shape, cases: int, seeds: int, devices: Sequence[jax.Device]
    ) -> None:
        lanes = Lanes.on(devices, [self.workload(shape, cases)] * seeds)
        blank = np.zeros((1, shape.channels, shape.horizon), np.float32)
        for candidate in self.candidates(shape, np.arange(cases) % shape.classes):
            network, program = candidate.network(shape), candidate.program(shape)
            lanes.compile(program, self.blank_state(program))
            with jax.default_device(devices[0]):
                scorer_for(network, network.blank_variables()).score(blank)

    def blank_state(self, program: Program) -> TrainState:
        """A training state whose weights are all zero, from which to compile `program`."""
        variables = pad_variables(program.network, program.network.blank_variables())
        return initial_state(program, variables, self.hyperparameters())

    def fit(self, task: Task, seeds: Sequence[int]) -> list[Trained]:
        """For each seed, choose the candidate that validates best, and train it to the end."""
        return _fit(self, task, seeds)

    def with_most_steps(self, steps: int) -> Self:
        return replace(self, steps=min(steps, self.steps or steps))

    def guess_seconds(
        self, train_cases: int, test_cases: int, channels: int, length: int, fits: int = 1
    ) -> float:
        steps = fits * _steps_in(self.workload(Shape(channels, length, 2), train_cases))
        training = _SECONDS_TO_COMPILE + steps * self.batch * length * self.seconds_per_sample
        return training + super().guess_seconds(train_cases, test_cases, channels, length, fits)


class Run:
    """One network's training: its state, its stream of random batches, and its best result.

    Each run has its own random generator, so the runs beside it do not affect its batches.

    Args:
        model: The settings, with none left open.
        shape: The sizes of the training data.
        data: All the training series.
        split: The rows of `data` to train on, and those to validate on.
        seed: The seed for the initial weights and the batches.

    Attributes:
        state: The current weights and optimiser state, padded for `program`.
        steps: The number of steps taken.
        best: The network with the best validation score, once `validate` has been called.
        best_score: That score.
        since_best: The number of validations since the score last improved.
    """

    def __init__(
        self, model: GradientModel, shape: Shape, data: Examples, split: Split, seed: int
    ) -> None:
        self.model, self.split = model, split
        self.network, self.program = model.network(shape), model.program(shape)
        self._data, self._rng = data, np.random.default_rng(seed)
        variables = model.initial_variables(shape, data.take(split.train), self._rng)
        padded = pad_variables(self.network, variables)
        self.state = initial_state(self.program, padded, model.hyperparameters())
        self.steps, self.since_best, self.best_score = 0, 0, -np.inf
        self.best: Trained

    def fork(self) -> "Run":
        """A copy that continues from this state with different random batches."""
        fork = copy.copy(self)
        (fork._rng,) = self._rng.spawn(1)
        return fork

    def replica(self, rates: np.ndarray, rows: np.ndarray | None = None) -> Replica:
        """Plan the next steps, for `Lanes.train`.

        Args:
            rates: The learning rate of each step (steps,).
            rows: The series to draw batches from, in shuffled epochs. By default they are the
                split's training rows.

        Returns:
            The current state, with the batches and seeds of those steps.
        """
        rows, shape = self.split.train if rows is None else rows, (len(rates), self.model.batch)
        epochs = np.tile(rows.astype(np.int32), (-(-math.prod(shape) // len(rows)), 1))
        batches = np.resize(self._rng.permuted(epochs, axis=1), shape)
        seeds = self._rng.integers(2**31, size=len(rates), dtype=np.int32)
        return Replica(self.program, self.state, self._data, batches, rates, seeds)

    def variables(self, params: np.ndarray) -> Variables:
        """The network's unpadded variables, with the parameters in the flat vector `params`."""
        padded = {**self.state.constants, "params": unflatten(self.program.network, params)}
        return crop_variables(self.network, padded)

    def scored(self, params: np.ndarray) -> Trained:
        """The network with the flat vector `params`, and its logits on the held-out series."""
        variables, rows = self.variables(params), self.split.held_out
        times = held_out_times(self._data.lengths, self.network.shape.classes)
        held = held_out_logits(self.network, variables, self._data, rows, times)
        return Trained(self.model, variables, held, rows)

    def validate(self) -> None:
        """Score the averaged weights, and keep them as `best` unless earlier ones scored higher."""
        trained = self.scored(self.state.weights.average)
        score = _validation_score(trained.held_out, self.model) if len(trained.rows) else self.steps
        if score >= self.best_score:
            self.best = trained
        self.since_best = 0 if score > self.best_score else self.since_best + 1
        self.best_score = max(score, self.best_score)


def _validation_score(held: HeldOut, model: GradientModel) -> float:
    """The prefix AUC, or the full-length accuracy for a model that trains on whole series."""
    if model.rho is None:
        return float(np.mean(held.scores[:, -1].argmax(axis=-1) == held.codes))
    return prefix_auc(held)


def _advance_runs(lanes: Lanes, replicas: Mapping[Run, Replica], progress: Progress) -> None:
    states = lanes.train(list(replicas.values()), progress)
    for (run, replica), state in zip(replicas.items(), states, strict=True):
        run.state, run.steps = state, run.steps + len(replica.rates)


def search(
    lanes: Lanes, runs: Sequence[Run], fraction: float = 1, progress: Progress = lambda _: None
) -> None:
    """Train and validate each run until `fraction` of its search is done, or it stops early."""

    def until_validation(run: Run) -> np.ndarray:
        rates = run.model.search_rates()
        between = len(rates) if run.model.refit else math.ceil(len(rates) / _VALIDATIONS)
        return rates[: math.ceil(fraction * len(rates))][run.steps :][:between]

    while active := [
        run for run in runs if run.since_best < _PATIENCE and len(until_validation(run))
    ]:
        _advance_runs(lanes, {run: run.replica(until_validation(run)) for run in active}, progress)
        for run in active:
            run.validate()


def _fit(model: GradientModel, task: Task, seeds: Sequence[int]) -> list[Trained]:
    shape, data = task.shape, task.data
    workload = model.workload(shape, len(data.x))
    lanes = Lanes.on(task.devices, [workload] * len(seeds))
    progress = task.part(1 / (len(seeds) * _steps_in(workload))).progress
    candidates = model.candidates(shape, data.codes)
    splits = [_scored_folds(data, seed) for seed in seeds]
    runs_by_seed = [
        [Run(candidate, shape, data, folds[0], seed) for candidate in candidates]
        for folds, seed in zip(splits, seeds, strict=True)
    ]
    runs = [run for seed_runs in runs_by_seed for run in seed_runs]
    if model.refit and len(candidates) == 1:  # Validation would have nothing to choose.
        _advance_runs(lanes, {run: run.replica(run.model.search_rates()) for run in runs}, progress)
    else:
        search(lanes, runs, progress=progress)
    winners = [max(seed_runs, key=lambda run: run.best_score) for seed_runs in runs_by_seed]
    if not model.refit:
        return [run.best for run in winners]
    others = {
        run: [Run(run.model, shape, data, split, seed + n) for n, split in enumerate(folds[1:], 1)]
        for run, folds, seed in zip(winners, splits, seeds, strict=True)
    }
    return _finish(lanes, others, np.arange(len(data.x)), progress)


def _finish(
    lanes: Lanes, winners: Mapping[Run, list[Run]], all_rows: np.ndarray, progress: Progress
) -> list[Trained]:
    """Finish each winner on all the data, and train its folds to get held-out scores.

    `winners` maps each winning run to new runs for its other folds, if it needs any. The first fold
    is a fork of the winner, which keeps to its training rows. The folds' held-out scores stand in
    for those of the final network, which has seen every series.
    """
    replicas, folds = {}, {}
    for run, others in winners.items():
        fork, model = run.fork(), run.model
        folds[run] = [fork, *others]
        replicas[run] = run.replica(model.finish_rates(), all_rows)
        if len(fork.split.held_out):
            replicas[fork] = fork.replica(model.finish_rates(_FOLD_FINISH))
        replicas |= {fold: fold.replica(model.fold_rates()) for fold in others}
    _advance_runs(lanes, replicas, progress)
    finished = []
    for run, fold_runs in folds.items():
        parts = [fold.scored(fold.state.weights.params) for fold in fold_runs]
        held = HeldOut.join([part.held_out for part in parts])
        rows = np.concatenate([part.rows for part in parts])
        finished.append(Trained(run.model, run.variables(run.state.weights.params), held, rows))
    return finished


def _steps_in(workload: Workload) -> int:
    return sum(steps for stage in workload for _, steps in stage)


def _scored_folds(data: Examples, seed: int) -> list[Split]:
    """Enough folds to calibrate on. Rare classes, or few groups, count as less data."""
    splits = training_folds(data.codes, seed, data.groups)
    groups_per_class = groups_in_class(data.codes, data.groups)
    # This is the number of classes times the harmonic mean of their sizes, in groups.
    effective_cases = len(groups_per_class) / np.mean(1 / groups_per_class)
    wanted = _folds_for(min(effective_cases, data.groups.max() + 1))
    return [split for split in splits if len(split.held_out)][:wanted] or splits[:1]


def _folds_for(cases: float) -> int:
    return min(math.ceil(FOLDS * _ENOUGH_HELD_OUT / cases), FOLDS)
