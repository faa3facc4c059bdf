"""Gradient training: search on a split with early stopping, then finish on all the data."""

import copy
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Literal, NamedTuple, Self

import jax
import numpy as np
import optax

from jetsc.series.scores import HeldOut
from jetsc.series.splits import FOLDS, Split, groups_in_class, training_folds
from jetsc.series.times import coarse_times, held_out_times
from jetsc.training.model import Model, Task, Trained
from jetsc.training.network import Examples, Shape, Variables
from jetsc.training.replicas import Replicas
from jetsc.training.scoring import held_out_logits, prefix_auc
from jetsc.training.step import Knobs, Program, Round, initial_state

_LONGEST_ROUND = 100
_VALIDATIONS, _VALIDATIONS_WITHOUT_REFIT = 6, 18
_PATIENCE, _PATIENCE_WITHOUT_REFIT = 3, 5  # Validations without a new best prefix AUC.
_WARM_UP, _REFIT_SHARE = 0.05, 0.5  # Shares of the steps.
_ENOUGH_HELD_OUT = 70  # Series. With fewer in the first fold, more folds are trained.
_NEVER_TRUNCATED = 1e9  # A mean length, in horizons.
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

    seconds_a_step: ClassVar[float] = 5e-5  # Roughly, for each sample of length.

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
        return Program(self.network(shape), self.optimiser, drawn, self.augment > 0)

    def knobs(self) -> Knobs:
        values = (getattr(self, name) for name in Knobs._fields)
        return Knobs(*(np.float32(_NEVER_TRUNCATED if v is None else v) for v in values))

    def fit(self, task: Task, seeds: Sequence[int]) -> list[Trained]:
        """For each seed, the candidate that validates best, fully trained."""
        return _fit(self, task, seeds)

    def with_most_steps(self, steps: int) -> Self:
        return replace(self, steps=min(steps, self.steps or steps))

    def guess_seconds(
        self, train_cases: int, test_cases: int, channels: int, length: int, fits: int = 1
    ) -> float:
        steps: float = fits * (self.steps or self.default_steps(train_cases))
        steps *= _folds_for(train_cases) + 0.5 if self.refit else 1
        training = _SECONDS_TO_COMPILE + steps * length * self.seconds_a_step
        return training + super().guess_seconds(train_cases, test_cases, channels, length, fits)


class Leg(NamedTuple):
    """A stretch of training on `rows`, at the rates that `schedule` gives for `steps`."""

    rows: np.ndarray
    schedule: optax.Schedule
    steps: range


class Run:
    """One replica's progress. It draws its own batches, so it does not depend on its company."""

    def __init__(
        self, model: GradientModel, shape: Shape, data: Examples, split: Split, seed: int
    ) -> None:
        assert model.steps is not None
        self.model, self.split = model, split
        self.program = model.program(shape)
        self._data, self._rng = data, np.random.default_rng(seed)
        variables = model.initial_variables(shape, data.take(split.train), self._rng)
        self.state = initial_state(self.program, variables)
        self._times = held_out_times(data.lengths, shape.classes)
        self._coarse_times = coarse_times(data.lengths)
        self._warm_up = _WARM_UP * model.steps
        self.most_steps = max(1, round(model.steps * (1 - _REFIT_SHARE * model.refit)))
        self.steps, self.best_score, self._stale = 0, -np.inf, 0

    @property
    def stopped(self) -> bool:
        patience = _PATIENCE if self.model.refit else _PATIENCE_WITHOUT_REFIT
        return self.steps >= self.most_steps or self._stale >= patience

    def twin(self) -> "Run":
        """A run that goes on from here by itself."""
        twin = copy.copy(self)
        (twin._rng,) = self._rng.spawn(1)
        return twin

    def search_leg(self, stop: int | None = None) -> Leg:
        """From here to `stop` or the next validation, at a rate that warms up and then stays."""
        validations = _VALIDATIONS if self.model.refit else _VALIDATIONS_WITHOUT_REFIT
        stop = stop or min(self.steps + -(-self.most_steps // validations), self.most_steps)
        schedule = optax.linear_schedule(0, self.model.learning_rate, self._warm_up)
        return Leg(self.split.train, schedule, range(self.steps + 1, stop + 1))

    def final_leg(self, rows: np.ndarray) -> Leg:
        """As many steps as the search took, at a rate that falls to zero."""
        schedule = optax.linear_schedule(self.model.learning_rate, 0, self.steps)
        return Leg(rows, schedule, range(self.steps))

    def plan(self, leg: Leg) -> Round:
        """The first round of `leg`, on batches from whole shuffled passes over its rows."""
        needed = _LONGEST_ROUND * self.model.batch
        passes = np.tile(leg.rows, (-(-needed // len(leg.rows)), 1))
        drawn = self._rng.permuted(passes, axis=1).ravel()[:needed].astype(np.int32)
        with jax.enable_x64():  # The small rates of a warm-up come from a difference.
            rates = leg.schedule(leg.steps.start + np.arange(_LONGEST_ROUND, dtype=float))
        return Round(
            steps=np.int32(len(leg.steps[:_LONGEST_ROUND])),
            rows=drawn.reshape(_LONGEST_ROUND, -1),
            rates=np.asarray(rates).astype(np.float32),
            seed=self._rng.integers(2**31, dtype=np.int32),
            knobs=self.model.knobs(),
        )

    def score(self, variables: Variables) -> HeldOut:
        rows = self.split.held_out
        return held_out_logits(self.program.network, variables, self._data, rows, self._times)

    def validate(self) -> None:
        """Score the held-out series, and keep the best result."""
        variables: Variables = self.state.variables
        if self.model.refit:
            variables = {**variables, "params": self.state.average}
        held = self.score(variables)
        score = prefix_auc(held.at(self._coarse_times)) if held.cases else self.steps
        if score >= self.best_score:
            self.result = Trained(self.model, variables, held, self.split.held_out)
        self._stale = 0 if score > self.best_score else self._stale + 1
        self.best_score = max(score, self.best_score)


def search(replicas: Replicas, runs: Sequence[Run], progress: Callable[[float], object]) -> None:
    """Train each run that has not stopped up to its next validation, and validate it."""
    legs = {run: run.search_leg() for run in runs if not run.stopped}
    _descend(replicas, legs, lambda run, steps: progress(steps / run.most_steps))
    for run, leg in legs.items():
        run.steps += len(leg.steps)
        run.validate()


def _fit(model: GradientModel, task: Task, seeds: Sequence[int]) -> list[Trained]:
    shape, data = task.shape, task.data
    candidates = model.candidates(shape, data.codes)
    splits = [_scored_folds(data, seed) for seed in seeds]
    halves = len(candidates) + model.refit * 2 * len(splits[0])
    progress = task.part(1 / (len(seeds) * halves)).progress
    searches = []
    for candidate in candidates:
        runs = [
            Run(candidate, shape, data, s[0], seed) for s, seed in zip(splits, seeds, strict=True)
        ]
        replicas = Replicas(runs[0].program, data, len(runs), task.devices)
        while not all(run.stopped for run in runs):
            search(replicas, runs, progress)
        progress(sum(1 - run.steps / run.most_steps for run in runs))
        searches.append(runs)

    winners = [
        max(rivals, key=lambda run: run.best_score) for rivals in zip(*searches, strict=True)
    ]
    if not model.refit:
        return [run.result for run in winners]
    others = {
        run: [Run(run.model, shape, data, split, seed + n) for n, split in enumerate(own[1:], 1)]
        for run, own, seed in zip(winners, splits, seeds, strict=True)
    }
    for program in dict.fromkeys(run.program for run in winners):
        alike = {run: own for run, own in others.items() if run.program == program}
        _finish(alike, task._replace(progress=progress))
    return [run.result for run in winners]


def _scored_folds(data: Examples, seed: int) -> list[Split]:
    """Enough folds to calibrate on. A rare class or a few large groups count as little data."""
    splits = training_folds(data.codes, seed, data.groups)
    spread = groups_in_class(data.codes, data.groups)
    evidence = len(spread) / np.mean(1 / spread)
    wanted = _folds_for(min(evidence, data.groups.max() + 1))
    return [split for split in splits if len(split.held_out)][:wanted] or splits[:1]


def _folds_for(cases: float) -> int:
    return min(math.ceil(FOLDS * _ENOUGH_HELD_OUT / cases), FOLDS)


def _finish(winners: dict[Run, list[Run]], task: Task) -> None:
    """Finish each winner on all the data, and its folds in the same way on their own rows.

    The folds are a twin of the winner, and new runs that first catch up with its search. Their
    held-out scores stand for the winner's.
    """

    def report(run: Run, steps: int) -> None:
        task.progress(steps / max(run.steps, 1))

    count = sum(2 + len(own) for own in winners.values())
    replicas = Replicas(next(iter(winners)).program, task.data, count, task.devices)
    legs = {fold: fold.search_leg(run.steps) for run, own in winners.items() for fold in own}
    for fold, leg in legs.items():
        fold.steps = len(leg.steps)
    _descend(replicas, legs, report)

    folds = {run: [run.twin(), *own] for run, own in winners.items()}
    legs = {run: run.final_leg(np.arange(len(task.data.x))) for run in winners}
    for fold in itertools.chain(*folds.values()):
        if len(fold.split.held_out):
            legs[fold] = fold.final_leg(fold.split.train)
    _descend(replicas, legs, report)
    for run, own in folds.items():
        held = HeldOut.join([fold.score(fold.state.variables) for fold in own])
        rows = np.concatenate([fold.split.held_out for fold in own])
        run.result = Trained(run.model, run.state.variables, held, rows)


def _descend(
    replicas: Replicas, legs: dict[Run, Leg], report: Callable[[Run, int], object]
) -> None:
    """Take each run through its leg, a round at a time."""
    while legs:
        plans = [run.plan(leg) for run, leg in legs.items()]
        states = replicas.advance([run.state for run in legs], plans)
        for run, state, plan in zip(legs, states, plans, strict=True):
            run.state = state
            report(run, int(plan.steps))
        rest = {run: leg._replace(steps=leg.steps[_LONGEST_ROUND:]) for run, leg in legs.items()}
        legs = {run: leg for run, leg in rest.items() if leg.steps}
