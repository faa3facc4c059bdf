"""Gradient training: search on a split, then finish on all the data. See docs/training.md."""

import copy
import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal, Self

import jax
import numpy as np

from jetsc.series.scores import HeldOut
from jetsc.series.splits import FOLDS, Split, groups_in_class, training_folds
from jetsc.series.times import held_out_times
from jetsc.training.lanes import Lanes
from jetsc.training.model import Model, Task, Trained
from jetsc.training.network import Examples, Shape, Variables
from jetsc.training.optimisers import OPTIMISERS, unflatten
from jetsc.training.padding import crop_variables, pad_variables, shared_network
from jetsc.training.schedule import Workload
from jetsc.training.scoring import held_out_logits, prefix_auc, scorer_for
from jetsc.training.step import NEVER_TRUNCATED, Hyperparameters, Program, TrainState, initial_state
from jetsc.training.trainer import Progress, Replica

_WARM_UP = 0.05  # Of the steps.
_FOLD_FINISH = 0.5  # Of the final network's finish.
_FOLD_RATE = 1.5
_VALIDATIONS = 18  # Without a refit.
_PATIENCE = 12  # Validations without a new best score.
_ENOUGH_HELD_OUT = 60  # Series. With fewer in the first fold, more folds are trained.
_SECONDS_TO_COMPILE = 3.5

_first_variables = jax.jit(lambda network, seed: network.first_variables(seed), static_argnums=0)


@dataclass(frozen=True, kw_only=True)
class GradientModel(Model):
    """A model that is trained by gradient descent on truncated series. It needs only a `network`.

    Attributes:
        rho: The mean of the geometric truncation prior, as a fraction of the horizon. Draws past
            a series' end count as its full length. None trains on full lengths only.
        truncation: "expected" averages the loss over the prior; "drawn" cuts each series once.
        steps: The most training steps; by default they grow with the training set.
        augment: The strength of random shifts, stretches and gains; 0 for none.
        optimiser: "muon" takes Muon's steps for the arrays named `kernel`, and Adam's for the rest.
        refit: After half the steps, finish on all the data while the learning rate falls to zero.
            Otherwise stop early, and keep the weights that were best on the validation series.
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

    seconds_a_step: ClassVar[float] = 1.5e-6  # Roughly, for each sample of a batch.

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require("rho", lambda rho: rho is None or 0 < rho < np.inf, "positive, or None")
        self._require("learning_rate", lambda rate: 0 < rate < np.inf, "positive")
        self._require("augment", lambda strength: 0 <= strength <= 5, "between 0 and 5")
        for name in ("dropout", "weight_decay", "label_smoothing"):
            self._require(name, lambda share: 0 <= share < 1, "at least 0 and under 1")
        self._require_count("steps", optional=True)
        self._require_count("batch")
        self._require_choice("truncation", ("expected", "drawn"))
        self._require_choice("optimiser", OPTIMISERS)

    def candidates(self, shape: Shape, codes: np.ndarray) -> list[Self]:
        """Settings with nothing left open, simplest first; `fit` keeps the best on validation."""
        return [replace(self, steps=self.steps or self.default_steps(len(codes)))]

    def default_steps(self, cases: int) -> int:
        """Thirty passes over the data, within limits."""
        return int(np.clip(30 * cases // self.batch, 400, 2000))

    def initial_variables(
        self, shape: Shape, examples: Examples, rng: np.random.Generator
    ) -> Variables:
        """By default, from the network's own initialisers."""
        return jax.device_get(_first_variables(self.network(shape), rng.integers(2**31)))

    def program(self, shape: Shape) -> Program:
        drawn = self.truncation == "drawn"
        network = shared_network(self.network(shape))
        return Program(network, self.batch, self.optimiser, drawn, self.augment > 0)

    def hyperparameters(self) -> Hyperparameters:
        own = (self.dropout, self.weight_decay, self.label_smoothing, self.augment)
        return Hyperparameters(*np.array([self.rho or NEVER_TRUNCATED, *own], np.float32))

    def search_rates(self) -> np.ndarray:
        """A candidate's learning rates before any refit: they warm up, and then stay."""
        assert self.steps is not None
        steps = np.arange(1, math.ceil(self.steps / (1 + self.refit)) + 1)
        return self.learning_rate * np.minimum(steps / (_WARM_UP * self.steps), 1)

    def finish_rates(self, share: float = 1) -> np.ndarray:
        """A `share` of as many rates as the search has, falling to zero."""
        steps = math.ceil(share * len(self.search_rates()))
        return np.linspace(self.learning_rate, 0, steps, endpoint=False)

    def fold_rates(self) -> np.ndarray:
        """For a fold that starts from new weights: a fit's rates in half the steps, and higher."""
        return _FOLD_RATE * np.r_[self.search_rates(), self.finish_rates()][::2]

    def workload(self, shape: Shape, cases: int) -> Workload:
        candidates = self.candidates(shape, np.arange(cases) % shape.classes)
        searches = [(own.program(shape), len(own.search_rates())) for own in candidates]
        if not self.refit:
            return [searches]
        last = candidates[-1]  # Which one wins is not yet known.
        finishes = [last.finish_rates(), last.finish_rates(_FOLD_FINISH)]
        finishes += [last.fold_rates()] * (_folds_for(cases) - 1)
        return [searches, [(searches[-1][0], len(rates)) for rates in finishes]]

    def programs(self, shape: Shape, cases: int) -> set[Hashable]:
        candidates = self.candidates(shape, np.arange(cases) % shape.classes)
        programs = {candidate.program(shape) for candidate in candidates}
        return programs | {program.network for program in programs}

    def compile_ahead(self, shape: Shape, cases: int, seeds: int, devices: Sequence[Any]) -> None:
        lanes = Lanes.on(devices, [self.workload(shape, cases)] * seeds)
        blank = np.zeros((1, shape.channels, shape.horizon), np.float32)
        for candidate in self.candidates(shape, np.arange(cases) % shape.classes):
            network, program = candidate.network(shape), candidate.program(shape)
            lanes.compile(program, self.blank_state(program))
            with jax.default_device(devices[0]):
                scorer_for(network, network.blank_variables()).score(blank)

    def blank_state(self, program: Program) -> TrainState:
        """A replica's state with every weight zero, to compile for."""
        variables = pad_variables(program.network, program.network.blank_variables())
        return initial_state(program, variables, self.hyperparameters())

    def fit(self, task: Task, seeds: Sequence[int]) -> list[Trained]:
        """For each seed, the candidate that validates best, fully trained."""
        return _fit(self, task, seeds)

    def with_most_steps(self, steps: int) -> Self:
        return replace(self, steps=min(steps, self.steps or steps))

    def guess_seconds(
        self, train_cases: int, test_cases: int, channels: int, length: int, fits: int = 1
    ) -> float:
        steps = fits * _steps_in(self.workload(Shape(channels, length, 2), train_cases))
        training = _SECONDS_TO_COMPILE + steps * self.batch * length * self.seconds_a_step
        return training + super().guess_seconds(train_cases, test_cases, channels, length, fits)


class Run:
    """One network's progress. It draws its own batches, so it does not depend on its company."""

    def __init__(
        self, model: GradientModel, shape: Shape, data: Examples, split: Split, seed: int
    ) -> None:
        self.model, self.split = model, split
        self.network, self.program = model.network(shape), model.program(shape)
        self._data, self._rng = data, np.random.default_rng(seed)
        variables = model.initial_variables(shape, data.take(split.train), self._rng)
        padded = pad_variables(self.network, variables)
        self.state = initial_state(self.program, padded, model.hyperparameters())
        self.steps, self.stale, self.best_score = 0, 0, -np.inf
        self.best: Trained

    def twin(self) -> "Run":
        """A run that goes on from here by itself."""
        twin = copy.copy(self)
        (twin._rng,) = self._rng.spawn(1)
        return twin

    def replica(self, rates: np.ndarray, rows: np.ndarray | None = None) -> Replica:
        """A step at each of `rates`, on whole shuffled passes over `rows`, or over its split's."""
        rows, shape = self.split.train if rows is None else rows, (len(rates), self.model.batch)
        passes = np.tile(rows.astype(np.int32), (-(-math.prod(shape) // len(rows)), 1))
        batches = np.resize(self._rng.permuted(passes, axis=1), shape)
        seeds = self._rng.integers(2**31, size=len(rates), dtype=np.int32)
        return Replica(self.program, self.state, self._data, batches, rates, seeds)

    def variables(self, params: np.ndarray) -> Variables:
        """The network's own variables, with one of the state's vectors of parameters."""
        padded = {**self.state.constants, "params": unflatten(self.program.network, params)}
        return crop_variables(self.network, padded)

    def scored(self, params: np.ndarray) -> Trained:
        """The network with these parameters, and its logits on the held-out series."""
        variables, rows = self.variables(params), self.split.held_out
        times = held_out_times(self._data.lengths, self.network.shape.classes)
        held = held_out_logits(self.network, variables, self._data, rows, times)
        return Trained(self.model, variables, held, rows)

    def validate(self) -> None:
        """Score the averaged weights, and keep the latest that are no worse than any before."""
        trained = self.scored(self.state.weights.average)
        score = _validation_score(trained.held_out, self.model) if len(trained.rows) else self.steps
        if score >= self.best_score:
            self.best = trained
        self.stale = 0 if score > self.best_score else self.stale + 1
        self.best_score = max(score, self.best_score)


def _validation_score(held: HeldOut, model: GradientModel) -> float:
    """The prefix AUC; or, for a model that trains on whole series, its accuracy on those."""
    if model.rho is None:
        return float(np.mean(held.scores[:, -1].argmax(axis=-1) == held.codes))
    return prefix_auc(held)


def descend(lanes: Lanes, replicas: Mapping[Run, Replica], progress: Progress) -> None:
    """Take each run through its replica's steps."""
    states = lanes.train(list(replicas.values()), progress)
    for (run, replica), state in zip(replicas.items(), states, strict=True):
        run.state, run.steps = state, run.steps + len(replica.rates)


def search(
    lanes: Lanes, runs: Sequence[Run], share: float = 1, progress: Progress = lambda _: None
) -> None:
    """Train and validate each run until `share` of its search is done, or it stops early."""

    def until_validation(run: Run) -> np.ndarray:
        rates = run.model.search_rates()
        between = len(rates) if run.model.refit else math.ceil(len(rates) / _VALIDATIONS)
        return rates[: math.ceil(share * len(rates))][run.steps :][:between]

    while going := [run for run in runs if run.stale < _PATIENCE and len(until_validation(run))]:
        descend(lanes, {run: run.replica(until_validation(run)) for run in going}, progress)
        for run in going:
            run.validate()


def _fit(model: GradientModel, task: Task, seeds: Sequence[int]) -> list[Trained]:
    shape, data = task.shape, task.data
    workload = model.workload(shape, len(data.x))
    lanes = Lanes.on(task.devices, [workload] * len(seeds))
    progress = task.part(1 / (len(seeds) * _steps_in(workload))).progress
    candidates = model.candidates(shape, data.codes)
    splits = [_scored_folds(data, seed) for seed in seeds]
    rivals = [
        [Run(candidate, shape, data, own[0], seed) for candidate in candidates]
        for own, seed in zip(splits, seeds, strict=True)
    ]
    runs = [run for own in rivals for run in own]
    if model.refit and len(candidates) == 1:  # Validation would have nothing to choose.
        descend(lanes, {run: run.replica(run.model.search_rates()) for run in runs}, progress)
    else:
        search(lanes, runs, progress=progress)
    winners = [max(own, key=lambda run: run.best_score) for own in rivals]
    if not model.refit:
        return [run.best for run in winners]
    others = {
        run: [Run(run.model, shape, data, split, seed + n) for n, split in enumerate(own[1:], 1)]
        for run, own, seed in zip(winners, splits, seeds, strict=True)
    }
    return _finish(lanes, others, np.arange(len(data.x)), progress)


def _finish(
    lanes: Lanes, winners: Mapping[Run, list[Run]], everything: np.ndarray, progress: Progress
) -> list[Trained]:
    """Finish each winner on all the data, and its folds more briefly on their own rows.

    The folds are a twin of the winner, and its other runs, which are new. Their held-out scores
    stand for the winner's.
    """
    replicas, folds = {}, {}
    for run, others in winners.items():
        twin, model = run.twin(), run.model
        folds[run] = [twin, *others]
        replicas[run] = run.replica(model.finish_rates(), everything)
        if len(twin.split.held_out):
            replicas[twin] = twin.replica(model.finish_rates(_FOLD_FINISH))
        replicas |= {fold: fold.replica(model.fold_rates()) for fold in others}
    descend(lanes, replicas, progress)
    finished = []
    for run, own in folds.items():
        parts = [fold.scored(fold.state.weights.params) for fold in own]
        held = HeldOut.join([part.held_out for part in parts])
        rows = np.concatenate([part.rows for part in parts])
        finished.append(Trained(run.model, run.variables(run.state.weights.params), held, rows))
    return finished


def _steps_in(workload: Workload) -> int:
    return sum(steps for stage in workload for _, steps in stage)


def _scored_folds(data: Examples, seed: int) -> list[Split]:
    """Enough folds to calibrate on. A rare class or a few large groups count as little data."""
    splits = training_folds(data.codes, seed, data.groups)
    spread = groups_in_class(data.codes, data.groups)
    evidence = len(spread) / np.mean(1 / spread)
    wanted = _folds_for(min(evidence, data.groups.max() + 1))
    return [split for split in splits if len(split.held_out)][:wanted] or splits[:1]


def _folds_for(cases: float) -> int:
    return min(math.ceil(FOLDS * _ENOUGH_HELD_OUT / cases), FOLDS)
