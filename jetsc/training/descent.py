"""Gradient training: search on a split with early stopping, then finish on all the data."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jetsc.models.base import Examples, GradientModel, Shape, Variables
from jetsc.series.splits import Split, validation_split
from jetsc.series.times import held_out_times
from jetsc.training.replicas import Replicas
from jetsc.training.scoring import Trained, held_out_logits, prefix_auc
from jetsc.training.step import Knobs, Program, Round, initial_state

Progress = Callable[[float], object]  # Told the share of the whole fit that was just done.

_LONGEST_ROUND = 100
_VALIDATIONS = 6
_PATIENCE = 3  # Validations without a new best prefix AUC.
_PATIENCE_WITHOUT_REFIT = 5
_WARM_UP = 0.05
_REFIT_SHARE = 0.5


class Run:
    """One replica's progress. It draws its own batches, so it does not depend on its company."""

    def __init__(
        self, model: GradientModel, shape: Shape, data: Examples, split: Split, seed: int
    ) -> None:
        assert model.steps is not None
        self.model, self.split = model, split
        self.program = Program.of(model, shape)
        self._rng = np.random.default_rng(seed)
        variables = model.initial_variables(shape, data.take(split.train), self._rng)
        self.state = initial_state(self.program, variables)
        self._validation = data.take(split.held_out)
        self._times = held_out_times(data.lengths)
        self._warm_up = _WARM_UP * model.steps
        self.most_steps = max(1, round(model.steps * (1 - _REFIT_SHARE * model.refit)))
        self.steps, self.best_score, self._stale = 0, -np.inf, 0

    @property
    def stopped(self) -> bool:
        patience = _PATIENCE if self.model.refit else _PATIENCE_WITHOUT_REFIT
        return self.steps >= self.most_steps or self._stale >= patience

    def search_rates(self) -> np.ndarray:
        """The learning rates from here to the next validation."""
        stretch = -(-self.most_steps // (_VALIDATIONS * (1 if self.model.refit else 3)))
        steps = np.arange(self.steps, min(self.steps + stretch, self.most_steps))
        return self.model.learning_rate * np.minimum(1, (steps + 1) / self._warm_up)

    def refit_rates(self) -> np.ndarray:
        """As many steps as the search took, at a rate that falls to zero."""
        return np.linspace(self.model.learning_rate, 0, self.steps, endpoint=False)

    def plan(self, rows: np.ndarray, rates: np.ndarray) -> Round:
        """A round at `rates`, on batches from whole shuffled passes over `rows`."""
        needed = _LONGEST_ROUND * self.model.batch
        passes = np.tile(rows, (-(-needed // len(rows)), 1))
        drawn = self._rng.permuted(passes, axis=1).ravel()[:needed].astype(np.int32)
        return Round(
            steps=np.int32(len(rates)),
            rows=drawn.reshape(_LONGEST_ROUND, -1),
            rates=np.pad(rates, (0, _LONGEST_ROUND - len(rates))).astype(np.float32),
            seed=self._rng.integers(2**31, dtype=np.int32),
            knobs=Knobs.of(self.model),
        )

    def validate(self) -> None:
        """Score the held-out series; keep the latest result to refit from, else the best."""
        variables: Variables = self.state.variables
        if self.model.refit:
            variables = {**variables, "params": self.state.average}
        held = held_out_logits(self.program.network, variables, self._validation, self._times)
        score = prefix_auc(held) if len(held.codes) else self.steps
        if self.model.refit or score >= self.best_score:
            self.result = Trained(self.model, variables, held, self.split.held_out)
        self._stale = 0 if score > self.best_score else self._stale + 1
        self.best_score = max(score, self.best_score)


def fit_by_descent(
    model: GradientModel,
    shape: Shape,
    data: Examples,
    seeds: Sequence[int],
    devices: Sequence[Any],
    progress: Progress,
) -> list[Trained]:
    """For each seed, the candidate of `model` that validates best, fully trained."""
    candidates = model.candidates(shape, data.codes)
    splits = [validation_split(data.codes, seed) for seed in seeds]
    share = 1 / (len(seeds) * (len(candidates) + model.refit))
    searches = []
    for candidate in candidates:
        runs = [Run(candidate, shape, data, *pair) for pair in zip(splits, seeds, strict=True)]
        replicas = Replicas(runs[0].program, data, len(runs), devices)
        while not all(run.stopped for run in runs):
            search(replicas, runs, lambda done: progress(share * done))
        progress(share * sum(1 - run.steps / run.most_steps for run in runs))
        searches.append((replicas, runs))

    by_seed = zip(*(runs for _, runs in searches), strict=True)
    winners = [max(rivals, key=lambda run: run.best_score) for rivals in by_seed]
    if not model.refit:
        return [run.result for run in winners]
    for replicas, runs in searches:
        chosen = [run for run in runs if run in winners]
        work = [(run, np.arange(len(data.x)), run.refit_rates()) for run in chosen]
        _descend(replicas, work, lambda run, steps: progress(share * steps / run.steps))
    return [run.result._replace(variables=run.state.variables) for run in winners]


def search(replicas: Replicas, runs: Sequence[Run], progress: Progress) -> None:
    """Train each run that has not stopped up to its next validation, and validate it."""
    work = [(run, run.split.train, run.search_rates()) for run in runs if not run.stopped]
    _descend(replicas, work, lambda run, steps: progress(steps / run.most_steps))
    for run, _, rates in work:
        run.steps += len(rates)
        run.validate()


def _descend(
    replicas: Replicas,
    work: list[tuple[Run, np.ndarray, np.ndarray]],
    report: Callable[[Run, int], object],
) -> None:
    """Step each run through its learning rates on its rows, a round at a time."""
    while work:
        plans = [run.plan(rows, rates[:_LONGEST_ROUND]) for run, rows, rates in work]
        states = replicas.advance([run.state for run, _, _ in work], plans)
        for (run, _, _), state, plan in zip(work, states, plans, strict=True):
            run.state = state
            report(run, int(plan.steps))
        work = [(run, rows, rates[_LONGEST_ROUND:]) for run, rows, rates in work]
        work = [(run, rows, rates) for run, rows, rates in work if len(rates)]
