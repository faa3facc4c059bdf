"""Gradient training: search on a split with early stopping, then finish on all the data."""

import copy
import functools
import itertools
import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal, Self

import jax
import numpy as np

from jetsc.series.scores import HeldOut
from jetsc.series.splits import FOLDS, Split, groups_in_class, training_folds
from jetsc.series.times import held_out_times
from jetsc.training.model import Model, Task, Trained
from jetsc.training.network import Examples, Shape, Variables
from jetsc.training.padding import (
    crop_variables,
    pad_to,
    pad_variables,
    padded_cases,
    shared_network,
)
from jetsc.training.replicas import Replicas
from jetsc.training.scoring import held_out_logits
from jetsc.training.step import NEVER_TRUNCATED, Knobs, Leg, Program, initial_state, unflatten

_VALIDATIONS, _VALIDATIONS_WITHOUT_REFIT = 6, 18
# Validations without a new best score. The paper's recipe can dip for half its steps, and recover.
_PATIENCE, _PATIENCE_WITHOUT_REFIT = 3, 12
_ENDLESS_PATIENCE = np.int32(2**30)
_WARM_UP, _REFIT_SHARE = 0.05, 0.5  # Shares of the steps.
_FOLD_FINISH = 0.5  # Of the final network's last leg.
_AVERAGING = 0.04  # The weight of each step in the running average that validation sees.
_ENOUGH_HELD_OUT = 70  # Series. With fewer in the first fold, more folds are trained.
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
        refit: After early stopping, finish on all the data while the learning rate falls to
            zero. Otherwise keep the weights that were best on the validation series.
    """

    rho: float | None = 1.0
    truncation: Literal["expected", "drawn"] = "expected"
    dropout: float = 0.0
    weight_decay: float = 0.0
    steps: int | None = None
    batch: int = 32
    optimiser: Literal["adam", "rmsprop"] = "adam"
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
        self._require_choice("optimiser", ("adam", "rmsprop"))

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

    def programs(self, shape: Shape, cases: int) -> set[Hashable]:
        found: set[Hashable] = set()
        for candidate in self.candidates(shape, np.arange(cases) % shape.classes):
            program = candidate.program(shape)
            rows = padded_cases(program.network, cases)
            found |= {(program, rows), (program.validating, rows), program.network}
        return found

    def compile_ahead(self, shape: Shape, cases: int, seeds: int, devices: Sequence[Any]) -> None:
        # One step on blank series compiles just what a fit will look for.
        codes, rows = np.arange(cases) % shape.classes, np.arange(min(cases, shape.classes))
        x = np.zeros((cases, shape.channels, shape.horizon), np.float32)
        data = Examples(x, np.full(cases, shape.horizon), codes, np.arange(cases))
        with jax.default_device(devices[0]):
            for candidate in self.candidates(shape, codes):
                run = Run(candidate.with_most_steps(1), shape, data, Split(rows, rows[:1]), 0)
                search(_replicas(run.program, data, seeds, devices), [run])
                run.best()

    def knobs(self) -> Knobs:
        rho, averaging = self.rho or NEVER_TRUNCATED, _AVERAGING if self.refit else 1
        own = (self.dropout, self.weight_decay, self.label_smoothing, self.augment)
        return Knobs(*np.array([rho, *own, averaging], np.float32))

    def fit(self, task: Task, seeds: Sequence[int]) -> list[Trained]:
        """For each seed, the candidate that validates best, fully trained."""
        return _fit(self, task, seeds)

    def with_most_steps(self, steps: int) -> Self:
        return replace(self, steps=min(steps, self.steps or steps))

    def guess_seconds(
        self, train_cases: int, test_cases: int, channels: int, length: int, fits: int = 1
    ) -> float:
        steps: float = fits * (self.steps or self.default_steps(train_cases))
        steps *= 0.5 + _folds_for(train_cases) * (1 + _FOLD_FINISH) / 2 if self.refit else 1
        training = _SECONDS_TO_COMPILE + steps * self.batch * length * self.seconds_a_step
        return training + super().guess_seconds(train_cases, test_cases, channels, length, fits)


class Run:
    """One replica's progress. It draws its own batches, so it does not depend on its company."""

    def __init__(
        self, model: GradientModel, shape: Shape, data: Examples, split: Split, seed: int
    ) -> None:
        assert model.steps is not None
        self.model, self.split = model, split
        self.network, self.program = model.network(shape), model.program(shape)
        self._data, self._rng = data, np.random.default_rng(seed)
        variables = model.initial_variables(shape, data.take(split.train), self._rng)
        self.state = initial_state(self.program, pad_variables(self.network, variables))
        self._warm_up = _WARM_UP * model.steps
        self._most_steps = max(1, round(model.steps * (1 - _REFIT_SHARE * model.refit)))

    @property
    def steps(self) -> int:
        return int(self.state.record.steps)

    def twin(self) -> "Run":
        """A run that goes on from here by itself."""
        twin = copy.copy(self)
        (twin._rng,) = self._rng.spawn(1)
        return twin

    def leg(self, rows: np.ndarray, rates: np.ndarray) -> Leg:
        """A step at each of `rates`, on batches from whole shuffled passes over `rows`."""
        shape = (len(rates), self.model.batch)
        passes = np.tile(rows.astype(np.int32), (-(-math.prod(shape) // len(rows)), 1))
        batches = np.resize(self._rng.permuted(passes, axis=1), shape)
        seeds = self._rng.integers(2**31, size=len(rates), dtype=np.int32)
        knobs, rates = self.model.knobs(), rates.astype(np.float32)
        return Leg(batches, rates, seeds, knobs, np.False_, _ENDLESS_PATIENCE)

    def search_leg(self, start: int, stop: int) -> Leg:
        """Steps at a rate that warms up and then stays."""
        warmth = np.minimum(np.arange(start + 1, stop + 1) / self._warm_up, 1)
        return self.leg(self.split.train, self.model.learning_rate * warmth)

    def final_leg(self, rows: np.ndarray, share: float = 1) -> Leg:
        """A `share` of as many steps as the search took, at a rate that falls to zero."""
        steps = math.ceil(share * self.steps)
        return self.leg(rows, np.linspace(self.model.learning_rate, 0, steps, endpoint=False))

    def validation(self) -> Leg:
        """One pass over the held-out series, unchanged and at a rate of zero."""
        held, batch = self.split.held_out.astype(np.int32), self.model.batch
        steps, none = -(-len(held) // batch), np.float32(0)
        rows = (pad_to(held + 1, (steps * batch,)) - 1).reshape(steps, batch)
        knobs = self.model.knobs()._replace(dropout=none, augment=none)
        rates, seeds = np.zeros(steps, np.float32), np.zeros(steps, np.int32)
        return Leg(rows, rates, seeds, knobs, np.True_, _ENDLESS_PATIENCE)

    def search_course(self, share: float) -> list[Leg]:
        """Training and validation in turn, from here until `share` of the search is done."""
        refit = self.model.refit
        between = -(-self._most_steps // (_VALIDATIONS if refit else _VALIDATIONS_WITHOUT_REFIT))
        legs = []
        for start in range(self.steps, math.ceil(share * self._most_steps), between):
            stop = min(start + between, self._most_steps)
            legs += [self.search_leg(start, stop), self.validation()]
        if not len(self.split.held_out):
            return legs
        patience = np.int32(_PATIENCE if refit else _PATIENCE_WITHOUT_REFIT)
        return [leg._replace(patience=patience) for leg in legs]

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

    def best(self) -> Trained:
        return self.scored(self.state.record.best)


Progress = Callable[[float], object]


def descend(
    replicas: Replicas, courses: dict[Run, list[Leg]], progress: Progress = lambda _: None
) -> None:
    """Take each run through its legs."""
    runs = [run for run, legs in courses.items() if legs]
    states = replicas.advance([run.state for run in runs], [courses[run] for run in runs], progress)
    for run, state in zip(runs, states, strict=True):
        run.state = state


def search(
    replicas: Replicas, runs: Sequence[Run], share: float = 1, progress: Progress = lambda _: None
) -> None:
    """Train each run until it stops early, or `share` of its search is done."""
    descend(replicas, {run: run.search_course(share) for run in runs}, progress)


def _fit(model: GradientModel, task: Task, seeds: Sequence[int]) -> list[Trained]:
    shape, data = task.shape, task.data
    candidates = model.candidates(shape, data.codes)
    splits = [_scored_folds(data, seed) for seed in seeds]
    halves = len(candidates) + model.refit * 2 * len(splits[0])
    progress = task.part(1 / (len(seeds) * halves)).progress
    replicas = functools.partial(_replicas, data=data, seeds=len(seeds), devices=task.devices)
    searches = []
    for candidate in candidates:
        runs = [
            Run(candidate, shape, data, s[0], seed) for s, seed in zip(splits, seeds, strict=True)
        ]
        search(replicas(runs[0].program), runs, progress=progress)
        searches.append(runs)

    winners = [
        max(rivals, key=lambda run: run.state.record.most_right)
        for rivals in zip(*searches, strict=True)
    ]
    if not model.refit:
        return [run.best() for run in winners]
    others = {
        run: [Run(run.model, shape, data, split, seed + n) for n, split in enumerate(own[1:], 1)]
        for run, own, seed in zip(winners, splits, seeds, strict=True)
    }
    finished: dict[Run, Trained] = {}
    for program in dict.fromkeys(run.program for run in winners):
        alike = {run: own for run, own in others.items() if run.program == program}
        finished |= _finish(replicas(program), alike, np.arange(len(data.x)), progress)
    return [finished[run] for run in winners]


def _replicas(program: Program, data: Examples, seeds: int, devices: Sequence[Any]) -> Replicas:
    """One layout for the search and the folds, so that both run one program."""
    return Replicas(program, data, seeds, devices[: seeds * (1 + FOLDS)])


def _scored_folds(data: Examples, seed: int) -> list[Split]:
    """Enough folds to calibrate on. A rare class or a few large groups count as little data."""
    splits = training_folds(data.codes, seed, data.groups)
    spread = groups_in_class(data.codes, data.groups)
    evidence = len(spread) / np.mean(1 / spread)
    wanted = _folds_for(min(evidence, data.groups.max() + 1))
    return [split for split in splits if len(split.held_out)][:wanted] or splits[:1]


def _folds_for(cases: float) -> int:
    return min(math.ceil(FOLDS * _ENOUGH_HELD_OUT / cases), FOLDS)


def _finish(
    replicas: Replicas, winners: dict[Run, list[Run]], everything: np.ndarray, progress: Progress
) -> dict[Run, Trained]:
    """Finish each winner on all the data, and its folds more briefly on their own rows.

    The folds are a twin of the winner, and new runs that first catch up with its search. Their
    held-out scores stand for the winner's.
    """
    behind = {fold: [fold.search_leg(0, run.steps)] for run, own in winners.items() for fold in own}
    descend(replicas, behind, progress)

    folds = {run: [run.twin(), *own] for run, own in winners.items()}
    courses = {run: [run.final_leg(everything)] for run in winners}
    for fold in itertools.chain(*folds.values()):
        if len(fold.split.held_out):
            courses[fold] = [fold.final_leg(fold.split.train, _FOLD_FINISH)]
    descend(replicas, courses, progress)
    finished = {}
    for run, own in folds.items():
        parts = [fold.scored(fold.state.weights.params) for fold in own]
        held = HeldOut.join([part.held_out for part in parts])
        rows = np.concatenate([part.rows for part in parts])
        finished[run] = Trained(run.model, run.variables(run.state.weights.params), held, rows)
    return finished
