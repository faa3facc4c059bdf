"""Hyperparameter search: the EA-ConvNet paper's cross-validation, with successive halving."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np
from numpy.typing import ArrayLike

from jetsc.series.arrays import as_batch
from jetsc.series.labels import Labels
from jetsc.series.splits import folds
from jetsc.training.descent import GradientModel, Run, search
from jetsc.training.lanes import Lanes
from jetsc.training.preparation import check_model, check_seeds, prepare, progress_bar
from jetsc.training.scaling import Normalisation
from jetsc.training.scoring import prefix_auc

# After each of these fractions of the training, only the best third of the candidates go on.
_RUNGS = (1 / 3, 2 / 3, 1)


class Tuning(NamedTuple):
    """The result of `tune`.

    Attributes:
        model: The best settings, to pass to `fit`.
        table: A row for each candidate, best first. It has the candidate's settings, its mean
            `prefix_auc` over the folds, and the fraction of the steps that it was `trained` for.
    """

    model: GradientModel
    table: list[dict[str, Any]]


def tune(
    model: GradientModel,
    x: ArrayLike | Sequence[ArrayLike],
    y: Labels,
    *,
    budget: int = 12,
    seed: int = 0,
    groups: ArrayLike | None = None,
    normalise: Normalisation | None = None,
    progress: bool = False,
    devices: Sequence[jax.Device] | None = None,
) -> Tuning:
    """Choose a model's settings by five-fold cross-validation on the prefix AUC.

    The prefix AUC is the mean accuracy over twenty prefix lengths. After each third of the
    training, only the best third of the candidates go on.

    Args:
        model: A model with a `tuning_grid`, such as `jetsc.EAConvNet()`.
        x: Training series (cases, channels, time), or in any other form that `fit` takes.
        y: Their labels (cases,).
        budget: The number of candidates: `model` itself, and random points of its grid.
        seed: The seed for the candidates, the folds and the training.
        groups: Each series' subject or machine (cases,). A group is never split between folds.
        normalise: "global" or "running", as in `fit`. By default it is chosen from the data.
        progress: Whether to show a progress bar.
        devices: The JAX devices to train on. By default, all the local ones.

    Returns:
        The best settings, and a table of every candidate's score.

    Raises:
        ValueError: If the model has nothing to tune, or no series can be held out.
    """
    check_model(model)
    if not model.tuning_grid():
        raise ValueError(f"{type(model).__name__} has no settings to tune; an EAConvNet has")
    if budget < 1:
        raise ValueError(f"budget is the number of candidates, at least 1, not {budget}")
    (seed,), devices = check_seeds([seed]), devices or jax.local_devices()
    data, shape, *_ = prepare(as_batch(x), y, normalise, groups)
    splits = [split for split in folds(data.codes, seed, groups=data.groups) if len(split.held_out)]
    if not splits:
        raise ValueError("tuning needs a class with at least two series or groups, to hold one out")
    alive = {
        candidate: [
            Run(candidate.candidates(shape, data.codes)[0], shape, data, s, seed) for s in splits
        ]
        for candidate in _draw_candidates(model, budget, seed)
    }
    lanes = Lanes.on(devices)
    rows: dict[GradientModel, dict[str, Any]] = {}
    with progress_bar("Tuning", progress) as advance, jax.default_device(devices[0]):
        for rung in _RUNGS:
            search(lanes, list(itertools.chain(*alive.values())), rung)
            advance(1 / len(_RUNGS))
            for candidate, runs in alive.items():
                settings = {name: getattr(candidate, name) for name in model.tuning_grid()}
                score = float(np.mean([prefix_auc(run.best.held_out) for run in runs]))
                rows[candidate] = {**settings, "prefix_auc": score, "trained": rung}
            ranked = sorted(alive, key=lambda candidate: -rows[candidate]["prefix_auc"])
            alive = {candidate: alive[candidate] for candidate in ranked[: -(-len(ranked) // 3)]}
    table = sorted(rows.values(), key=lambda row: (-row["trained"], -row["prefix_auc"]))
    return Tuning(ranked[0], table)


def _draw_candidates(model: GradientModel, budget: int, seed: int) -> list[GradientModel]:
    grid = model.tuning_grid()
    points = [dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values())]
    drawn = (
        replace(model, **points[i]) for i in np.random.default_rng(seed).permutation(len(points))
    )
    return list(dict.fromkeys([model, *drawn]))[:budget]
